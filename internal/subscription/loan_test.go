package subscription

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// tenEntries is a host that is never read, and whose changes are saved at once.
type tenEntries struct {
	set   *Set
	saved []byte
}

func (*tenEntries) Bounds() (uint64, uint64) { return 0, 10 }
func (*tenEntries) Changed()                 {}

func (*tenEntries) Read(ctx context.Context, _ uint64, _ int, _ []entry.Entry) ([]entry.Entry, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

func (h *tenEntries) Sync(done func(error)) {
	h.saved = h.set.AppendChanges(h.saved)
	done(nil)
}

// recovered is the floor that a new owner would find.
func (h *tenEntries) recovered(t *testing.T) uint64 {
	h.Sync(func(error) {})
	next := NewSet(&tenEntries{}, slog.Default())
	require.NoError(t, next.Apply(h.saved))
	floor, _ := next.Floor()
	return floor
}

type borrower struct {
	*Loan
	set                *Set
	consumer           *Consumer
	recalled, unlearnt error
}

func (b *borrower) Recalled(reason error) { b.recalled = reason }
func (b *borrower) Tell(changes []byte)   { b.unlearnt = errors.Join(b.unlearnt, b.set.Learn(changes)) }

func lendTo(t *testing.T, owner *Set, home string) *borrower {
	b, o := &borrower{}, Options{Subscription: "s", Durable: true}
	loan, cursor, err := owner.Lend(t.Context(), o, home, nil, b)
	require.NoError(t, err)
	b.Loan = loan
	b.set, err = owner.Borrow(&tenEntries{}, cursor)
	require.NoError(t, err)
	b.consumer, err = b.set.Attach(t.Context(), o, nil)
	require.NoError(t, err)
	return b
}

func (b *borrower) ackThrough(offset uint64) error {
	b.consumer.AckCumulative(Position{Offset: offset})
	return b.Update(b.set.AppendChanges(nil))
}

func newOwner() *tenEntries {
	h := &tenEntries{}
	h.set = NewSet(h, slog.Default())
	return h
}

func TestAHomesAcksAreSavedByTheOwner(t *testing.T) {
	owner := newOwner()
	west := lendTo(t, owner.set, "west")
	require.NoError(t, west.ackThrough(2))
	require.EqualValues(t, 3, owner.recovered(t))
	for range 2 * maxAbsorbed {
		require.NoError(t, west.Update(west.set.AppendCheckpoint(nil)))
	}
	require.NoError(t, west.ackThrough(4))
	require.EqualValues(t, 5, owner.recovered(t))

	var elsewhere *ElsewhereError
	_, err := owner.set.Attach(t.Context(), Options{Subscription: "s", Durable: true}, nil)
	require.ErrorAs(t, err, &elsewhere)
	require.Equal(t, "west", elsewhere.Home)
}

func TestAFormerHomeChangesNothingButOffersItsAcks(t *testing.T) {
	owner := newOwner()
	west := lendTo(t, owner.set, "west")
	require.NoError(t, west.Return())
	lendTo(t, owner.set, "central")
	require.ErrorIs(t, west.ackThrough(5), ErrRecalled)
	require.ErrorIs(t, west.Seek(t.Context(), Position{Offset: 9}), ErrRecalled)
	require.ErrorIs(t, west.Delete(t.Context()), ErrRecalled)
	require.Zero(t, owner.recovered(t))

	_, _, err := owner.set.Lend(t.Context(), Options{Subscription: "s"}, "west", west.set.AppendCheckpoint(nil), nil)
	require.ErrorAs(t, err, new(*ElsewhereError))
	require.EqualValues(t, 6, owner.recovered(t))
}

func TestAcksFromBeforeASeekAreDropped(t *testing.T) {
	owner := newOwner()
	west := lendTo(t, owner.set, "west")
	require.NoError(t, west.ackThrough(7))
	held := west.set.AppendCheckpoint(nil)
	require.NoError(t, owner.set.Seek(t.Context(), "s", Position{Offset: 1}))
	require.ErrorIs(t, west.recalled, ErrSeek)

	_, cursor, err := owner.set.Lend(t.Context(), Options{Subscription: "s"}, "west", held, &borrower{})
	require.NoError(t, err)
	require.NotEqual(t, held, cursor)
	require.EqualValues(t, 1, owner.recovered(t))
}

func (*tenEntries) Policy() *policy.Effective { return &policy.Builtin }
func (*tenEntries) Terminated() bool          { return false }

func TestAHomeLearnsWhatItsOwnerDecides(t *testing.T) {
	owner := newOwner()
	west := lendTo(t, owner.set, "west")
	ackIn := func(b *borrower, a TxnAck) (err error) {
		b.AckInTxn(a, func(result error) { err = result })
		return err
	}
	agree := func(b *borrower) {
		t.Helper()
		require.NoError(t, b.unlearnt)
		require.Equal(t, cursors(owner.set, 10), cursors(b.set, 10))
	}
	first := TxnAck{Txn: txn(1), Acks: []Position{{Offset: 3}, {Offset: 2}}}
	require.NoError(t, ackIn(west, first))
	require.ErrorIs(t, ackIn(west, first), ErrTxnConflict)
	first.Repeated = true
	require.NoError(t, ackIn(west, first))
	require.NoError(t, ackIn(west, TxnAck{Txn: txn(2), Acks: []Position{{Offset: 4}}}))
	require.NoError(t, owner.set.Skip(t.Context(), "s", 2))
	agree(west)

	// The home has lost its line, and nothing happened meanwhile.
	held := west.set.AppendCheckpoint(nil)
	_, cursor, err := owner.set.Lend(t.Context(), Options{Subscription: "s"}, "west", held, west)
	require.NoError(t, err)
	require.True(t, SameCursor(held, cursor))
	require.NoError(t, owner.set.subs["s"].loan.Return())

	central := lendTo(t, owner.set, "central")
	require.NoError(t, owner.set.EndTxn(t.Context(), txn(1), true))
	require.NoError(t, owner.set.EndTxn(t.Context(), txn(2), false))
	agree(central)
	require.EqualValues(t, 4, owner.recovered(t))
	require.False(t, SameCursor(held, central.set.AppendCheckpoint(nil)))
}
