package netmap

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzProbe(f *testing.F) {
	now := time.Now()
	c := card{
		sections:  [sectionCount][]byte{[]byte(`{"instance":"i","report":{}}`), []byte(`{"west":{}}`), []byte(`["b"]`)},
		checksums: [sectionCount]uint64{1, 2, 3}, roster: []*contact{{heard: now}},
	}
	fuzztest.Run(f, [][]byte{c.answer(nil, now, time.Millisecond), {1, 2, 3}},
		func(t *testing.T, answer []byte) {
			var e echo
			if e.update(answer) != nil {
				require.Zero(t, e)
			}
			require.Len(t, e.ages, len(e.roster))
		},
		func(t *testing.T, question []byte) {
			require.NoError(t, new(echo).update(c.answer(question, now, 0)))
		})
}
