package backup

import (
	"crypto/sha256"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/store"
)

// As a file, the input gets a good checksum.
func FuzzFormats(f *testing.F) {
	sample, err := (&File{Cluster: "east", Metadata: meta.Snapshot{Entries: []meta.Entry{{Key: "k", Value: []byte("v")}}}}).Encode()
	require.NoError(f, err)
	inventory := make([]store.Inventoried, 3)
	survey, err := answerSurvey("s", inventory, []byte{1})
	require.NoError(f, err)
	fuzztest.Run(f, [][]byte{sample[:len(sample)-sha256.Size], survey}, func(t *testing.T, data []byte) {
		sum := sha256.Sum256(data)
		file, err := Decode(append(data, sum[:]...))
		if err != nil {
			return
		}
		if data, err = file.Encode(); err != nil {
			return // JSON reads times that it will not write.
		}
		again, err := Decode(data)
		require.NoError(t, err)
		require.Equal(t, file.Metadata.Entries, again.Metadata.Entries)
	}, func(t *testing.T, answer []byte) {
		id, _, page, err := readSurvey(answer)
		if err != nil || len(page) > surveyPage {
			return
		}
		answer, err = answerSurvey(id, page, []byte{0})
		require.NoError(t, err)
		sameID, total, samePage, err := readSurvey(answer)
		require.NoError(t, err)
		require.Equal(t, []any{id, uint64(len(page)), page}, []any{sameID, total, samePage})
	}, func(t *testing.T, request []byte) {
		if answer, err := answerSurvey("s", inventory, request); err == nil {
			_, total, _, err := readSurvey(answer)
			require.NoError(t, err)
			require.EqualValues(t, len(inventory), total)
		}
	})
}
