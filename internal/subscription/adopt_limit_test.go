package subscription

import (
	"log/slog"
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

	require.ErrorContains(t, receive(1, 1, ackset.Limit), "17179869184", "a start counts only with a new generation")
	require.ErrorIs(t, receive(0, 1<<30, 1<<30+replica.MaxAhead), ErrInvalid, "earlier updates count")
	require.NoError(t, receive(0, 1, 1<<21))
	require.NoError(t, receive(0, 0, ackset.Limit))
}
