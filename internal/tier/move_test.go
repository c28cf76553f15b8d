package tier

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
)

func TestAnUploadSurvivesTheLossOfItsLastAnswer(t *testing.T) {
	w := newWorld(t, metatest.Start(t), 1)
	id, completions := w.newLog(3, 400, 2<<10), 0
	s := w.node(func(op string, do func() error) error {
		err := do()
		if op == "Complete" {
			if completions++; completions == 1 && err == nil {
				return errors.New("connection reset")
			}
		}
		return err
	})
	s.patience = patience
	require.NoError(t, moveAll(t.Context(), s, id, 1))
	require.Greater(t, completions, 1)
	records, err := readAll(s, w.sealed(id), 1<<20)
	require.NoError(t, err)
	require.Len(t, records, len(w.recordsOf(id)))
}

func TestAnIndexDoesNotMakeTheLastPartTheLargest(t *testing.T) {
	w := newWorld(t, metatest.Start(t), 1)
	w.bucket.MinPart = 16 // An index is longer, and the bucket refuses a part that is larger than the first.
	id := w.newLog(1, 5, 100)
	require.NoError(t, moveAll(t.Context(), w.node(nil), id, 1))
	require.True(t, w.sealed(id)[0].Offloaded())
}
