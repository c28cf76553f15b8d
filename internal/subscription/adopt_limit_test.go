package subscription

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
)

func TestAnotherClustersAcksAreBounded(t *testing.T) {
	s, east := NewSet(&tenEntries{}, slog.New(slog.DiscardHandler)), replica.Origin{Cluster: "east"}
	update := func(start, from, end uint64) replica.Update {
		return replica.Update{Whole: true, Starts: replica.Starts{east: start}, Acks: replica.Acks{east: {Runs: []ackset.Run{{From: from, End: end}}}}}
	}
	receive := func(start, from, end uint64) error {
		_, _, err := s.Receive("s", update(start, from, end))
		return err
	}
	require.ErrorIs(t, receive(0, 1, ackset.Limit), ErrInvalid)
	require.NoError(t, receive(1, 1, ackset.Limit), "a run from the start only moves the floor")
	installed, err := s.Install("s", update(0, 1, 1<<20), ackset.List{}, NoGate)
	require.NoError(t, err)
	require.True(t, installed)

	require.ErrorContains(t, receive(1, 1, ackset.Limit), "64 MiB", "a start counts only with a new generation")
	require.NoError(t, receive(0, 1<<30, 1<<35))
	require.ErrorIs(t, receive(0, 1<<36, 1<<36+1<<35), ErrInvalid, "earlier updates count")
	require.NoError(t, receive(0, 1, 1<<21))
	require.NoError(t, receive(0, 0, ackset.Limit))
}

func TestAcksOfEveryShapeCountTowardsTheBound(t *testing.T) {
	east := replica.Origin{Cluster: "east"}
	shapes := map[string]func(i uint64) replica.Acks{
		"scattered": func(i uint64) replica.Acks {
			at := i<<16 + 1
			return replica.Acks{east: {Runs: []ackset.Run{{From: at, End: at + 1}, {From: at + 2, End: at + 4096}}}}
		},
		"batches": func(i uint64) replica.Acks {
			return replica.Acks{east: {Parts: []ackset.Part{{At: i, Unacked: slices.Repeat([]int64{1}, 1024)}}}}
		},
		"origins": func(i uint64) replica.Acks {
			acks := replica.Acks{}
			for j := range 32 {
				acks[replica.Origin{Cluster: fmt.Sprint(i, "-", j)}] = ackset.List{}
			}
			return acks
		},
	}
	for name, shape := range shapes {
		t.Run(name, func(t *testing.T) {
			var s replica.State
			require.NoError(t, s.Admit(shape(0)))
			const each = 8 << 10 // bytes, at least
			for i := range uint64(replica.MaxBytes / each) {
				s.Add(shape(i))
			}
			require.ErrorContains(t, s.Admit(shape(replica.MaxBytes/each)), "64 MiB")
		})
	}
}
