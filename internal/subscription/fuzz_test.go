package subscription

import (
	"log/slog"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzSaved(f *testing.F) {
	var acks ackset.Set
	acks.AckBelow(2)
	acks.Ack(5)
	acks.AckPart(7, []int64{6})
	delayed, err := roaring64.BitmapOf(3, 4).ToBytes()
	require.NoError(f, err)
	pending := TxnAck{Txn: entry.Txn{Coordinator: 1, Sequence: 2}, Acks: []Position{{Offset: 6}, {Offset: 8, Unacked: []int64{1}}}}
	cursor := record{recordCursor, 1, "s", acks.AppendState(nil)}.append(nil)
	seeds := [][]byte{cursor}
	for kind, body := range map[byte][]byte{
		recordProfile: (&profile{replicated: true, properties: map[string]string{"k": "v"}}).encode(),
		recordPending: pending.encode(), recordEnded: appendTxn(nil, pending.Txn, true), recordTrace: (&trace{begin: 1, settled: 2}).encode(),
		recordDelays: varint.Append(varint.AppendBlob(nil, delayed), 1e12), recordDeletion: nil,
		recordReplica: replica.Update{Whole: true, Acks: replica.Acks{{Cluster: "east"}: acks.List(0, ackset.All)}}.Encode(),
	} {
		seeds = append(seeds, record{kind, 1, "s", body}.append(nil))
	}
	fresh := func() *Set { return NewSet(&tenEntries{}, slog.New(slog.DiscardHandler)) }
	fuzztest.Run(f, seeds, func(t *testing.T, changes []byte) {
		s, again := fresh(), fresh()
		require.NoError(t, s.Apply(cursor))
		if s.Apply(changes) != nil {
			return
		}
		require.NoError(t, again.Restore(s.AppendCheckpoint(nil)))
		require.Len(t, again.subs, len(s.subs))
		for name, sub := range s.subs {
			require.Equal(t, sub.acks.List(0, ackset.All), again.subs[name].acks.List(0, ackset.All))
			require.Equal(t, sub.profile.properties, again.subs[name].profile.properties)
		}
	})
}
