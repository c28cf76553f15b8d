package subscription

import (
	"log/slog"
	"slices"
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
		recordFloor: varint.Append(nil, 4), recordAcks: acks.List(0, ackset.All).AppendTo(nil),
		recordReplica: replica.Update{Whole: true, Acks: replica.Acks{{Cluster: "east"}: acks.List(0, ackset.All)}}.Encode(),
	} {
		seeds = append(seeds, record{kind, 1, "s", body}.append(nil))
	}
	fresh := func() *Set { return NewSet(&tenEntries{}, slog.New(slog.DiscardHandler)) }
	fuzztest.Run(f, seeds, func(t *testing.T, changes []byte) {
		s, again := fresh(), fresh()
		require.NoError(t, s.Apply(cursor))
		if hasLongRun(changes) || s.Apply(changes) != nil {
			return
		}
		require.NoError(t, again.Restore(s.AppendCheckpoint(nil)))
		require.Len(t, again.subs, len(s.subs))
		for name, sub := range s.subs {
			require.Equal(t, sub.acks.List(0, ackset.All), again.subs[name].acks.List(0, ackset.All))
			require.Equal(t, sub.profile.properties, again.subs[name].profile.properties)
		}
	}, func(t *testing.T, changes []byte) {
		// What a home sends to the owner, and what the owner tells the home.
		owner := fresh()
		require.NoError(t, owner.Apply(cursor))
		loan, lent, err := owner.Lend(t.Context(), Options{Subscription: "s", Durable: true}, "home", nil, deafBorrower{})
		require.NoError(t, err)
		home, err := owner.Borrow(&tenEntries{}, lent)
		require.NoError(t, err)
		if loan.Update(changes) == nil {
			require.NoError(t, fresh().Restore(owner.AppendCheckpoint(nil)))
		}
		if !hasLongRun(changes) && home.Learn(changes) == nil {
			require.NoError(t, loan.Update(home.AppendChanges(nil)))
		}
		for _, s := range []*Set{owner, home} {
			require.True(t, s.subs["s"].acks.Has(5), "acks only accumulate")
		}
	})
}

type deafBorrower struct{}

func (deafBorrower) Recalled(error) {}
func (deafBorrower) Tell([]byte)    {}

// hasLongRun finds a run of acks that rightly takes far more memory than its few bytes.
// Those from other clusters are bounded by replica.MaxBytes.
func hasLongRun(changes []byte) (found bool) {
	_ = eachRecord(changes, func(r record) error { // The records before a bad one count.
		var lists replica.Acks
		switch r.kind {
		case recordReplica:
			u, _ := replica.Decode(r.body)
			lists = u.Acks
		case recordAcks:
			lists = replica.Acks{{}: ackset.ReadList(&varint.Decoder{Rest: r.body})}
		}
		for _, l := range lists {
			found = found || slices.ContainsFunc(l.Runs, func(r ackset.Run) bool { return r.End-r.From > 1<<22 })
		}
		return nil
	})
	return found
}
