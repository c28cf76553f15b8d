package topic

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

func FuzzRecords(f *testing.F) {
	origin := Origin{Cluster: "east", Log: 1}
	fresh := func() *state {
		return &state{origin: origin, subscriptions: subscription.NewSet((*host)(&Topic{}), nil)}
	}
	run := appendEntry(new(state).startOwnRun(ownRun{producer: "p", first: data("x")}, 0), data("x"), 1, 0)
	s := fresh()
	require.NoError(f, s.replay(&segment.Record{Entries: 1, Body: run}))
	// The first byte of an input is the record's count of entries.
	seeds := [][]byte{append([]byte{1}, run...), s.checkpoint([]byte{0}, 0), {0, 1, 1, 2, 9, 3}}
	for k := range byte(16) {
		seeds = append(seeds, append([]byte{0, formatVersion, k}, bytes.Repeat([]byte{1}, 40)...))
	}
	recordOf := func(input []byte) segment.Record {
		if len(input) == 0 {
			return segment.Record{}
		}
		return segment.Record{Entries: uint32(input[0]), Body: input[1:]}
	}
	fuzztest.Run(f, seeds,
		func(t *testing.T, input []byte) {
			s, restored := fresh(), fresh()
			if s.replay(new(recordOf(input))) != nil {
				return
			}
			require.NoError(t, restored.replay(&segment.Record{Body: s.checkpoint(nil, 0)}))
			require.Equal(t, s.own, restored.own)
			require.Equal(t, s.holds, restored.holds)
		},
		func(t *testing.T, input []byte) {
			var aborted Aborted
			_ = aborted.Apply(input)
			r := recordOf(input)
			if entries, err := aborted.Unpack(nil, []segment.Record{r}, 0, math.MaxInt); err == nil {
				require.Len(t, entries, int(r.Entries))
			}
		})
}
