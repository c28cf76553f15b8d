package subscription

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// index acks one message of a batch, as the Java client does.
func index(offset uint64, i int, size int32) Position {
	unacked := wholeBatch(size, int(size+63)/64)
	unacked[i/64] &^= 1 << (i % 64)
	if last := len(unacked) - 1; unacked[last] == 0 {
		unacked = unacked[:last]
	}
	return Position{Offset: offset, Unacked: unacked, BatchSize: size}
}

func TestTransactionsShareABatch(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.publish(message{batch: 65})
		o := Options{Type: Shared, Durable: true}
		c := h.join(o, 100)
		c.expect(t, 0)
		c.Ack([]Position{index(0, 0, 65)})
		require.NoError(t, c.ackIn(1, false, index(0, 1, 65)))
		require.NoError(t, c.ackIn(2, false, index(0, 64, 65)))
		require.EqualValues(t, 62, c.Stats().Unacked)
		for _, taken := range []Position{index(0, 0, 65), index(0, 1, 65), index(0, 64, 65), {}} {
			require.ErrorIs(t, c.ackIn(2, false, taken), ErrTxnConflict)
		}
		// The Go client names all that it has acked, and not the size.
		require.NoError(t, c.ackIn(2, false, Position{Unacked: []int64{^0b101, 1}}))

		h.takeOver()
		require.Equal(t, []entry.Txn{txn(1), txn(2)}, h.PendingTxns())
		c = h.join(o, 1000)
		require.Equal(t, []int64{^0b111}, c.take()[0].Unacked)
		require.NoError(t, h.EndTxn(t.Context(), txn(2), true))
		c.expect(t)
		require.NoError(t, h.EndTxn(t.Context(), txn(1), false))
		require.Equal(t, []Delivery{{Entry: h.entries[0], Unacked: []int64{^0b101}, Redeliveries: 1}}, c.take())
		require.ErrorIs(t, c.ackIn(1, false, Position{}), ErrTxnEnded)
		require.Empty(t, h.PendingTxns())
	})
}

func TestCumulativeAckInATransaction(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(5, message{batch: 2})
		c := h.join(Options{Durable: true}, 100)
		c.expect(t, 0, 1, 2, 3, 4)
		require.NoError(t, c.ackIn(1, false, Position{Offset: 3}))
		require.ErrorIs(t, c.ackIn(2, true, Position{Offset: 3}), ErrTxnConflict)
		require.NoError(t, c.ackIn(2, true, Position{Offset: 1}))
		require.ErrorIs(t, c.ackIn(3, true, Position{Offset: 2}), ErrTxnConflict)
		require.ErrorIs(t, c.ackIn(3, false, Position{Offset: 4}, Position{Offset: 1}), ErrTxnConflict)
		require.Equal(t, []PendingAcks{{Txn: txn(1)}, {Txn: txn(2), Cumulative: true, Through: 1}}, h.PendingOf("s"))

		// A new consumer starts where the outcome leaves it, so that order is kept.
		h.takeOver()
		c = h.join(Options{Durable: true}, 100)
		c.expect(t)
		require.NoError(t, h.EndTxn(t.Context(), txn(2), false))
		c.expect(t, 0, 1, 2, 4)
		require.NoError(t, c.ackIn(1, true, index(2, 0, 2)))
		require.NoError(t, h.EndTxn(t.Context(), txn(1), true))
		h.takeOver()
		require.Equal(t, []Delivery{{Entry: h.entries[2], Unacked: []int64{0b10}}, {Entry: h.entries[4]}}, h.join(Options{Durable: true}, 100).take())
	})
}

func TestAcksThatNoTransactionMayMake(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(2, message{})
		c := h.join(Options{Type: Shared, Durable: true}, 0)
		c.ack(0)
		require.ErrorIs(t, c.ackIn(1, false, Position{Offset: 0}), ErrTxnConflict)
		require.ErrorIs(t, c.ackIn(1, false, Position{Offset: 2}), ErrInvalid)
		require.ErrorIs(t, c.ackIn(1, true, Position{Offset: 1}), ErrInvalid)
		require.ErrorIs(t, h.join(Options{Subscription: "reader"}, 0).ackIn(1, false, Position{Offset: 1}), ErrInvalid)
		require.Empty(t, h.PendingTxns())
	})
}

func TestATransactionMayAckMoreThanTheUnackedLimit(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.rule(func(p *policy.Effective) { p.MaxUnackedPerConsumer = 1 })
		h.fill(3, message{})
		c := h.join(Options{Type: Shared, Durable: true}, 100)
		for offset := range uint64(3) {
			c.expect(t, offset)
			require.NoError(t, c.ackIn(1, false, Position{Offset: offset}))
		}
	})
}

func TestPendingAcksAreBoundedInBytes(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(2, message{})
		c := h.join(Options{Type: Shared, Durable: true}, 0)
		h.limit(func(l *limits) { l.pendingBytes = 1500 })
		unacked := make([]int64, 100)
		unacked[0] = 1
		require.NoError(t, c.ackIn(1, false, Position{Offset: 0, Unacked: unacked}))
		require.ErrorIs(t, c.ackIn(2, false, Position{Offset: 1, Unacked: unacked}), ErrInvalid)
		require.NoError(t, c.ackIn(2, false, Position{Offset: 1}))
		require.NoError(t, h.EndTxn(t.Context(), h.PendingTxns()[0], false))
		require.NoError(t, c.ackIn(3, false, Position{Offset: 0, Unacked: unacked}))
	})
}
