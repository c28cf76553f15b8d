package subscription

import (
	"context"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// TxnAck is an ack that takes effect when its transaction commits.
type TxnAck struct {
	Txn  entry.Txn
	Acks []Position
	// Cumulative covers every earlier entry too. It goes with exactly one position.
	Cumulative bool
	// Repeated says that the ack may have arrived before, so that it does not
	// conflict with itself.
	Repeated bool
}

// CheckTxnAck says why the consumer may not make an ack in a transaction.
func (c *Consumer) CheckTxnAck(a TxnAck) error {
	c.sub.mu.Lock()
	defer c.sub.mu.Unlock()
	switch {
	case c.member.left:
		return ErrConsumerClosed
	case !c.sub.durable:
		return fmt.Errorf("%w: a non-durable subscription cannot ack in a transaction", ErrInvalid)
	case a.Cumulative && !c.member.Type.ordered():
		return fmt.Errorf("%w: a %v subscription cannot ack cumulatively", ErrInvalid, c.member.Type)
	}
	return nil
}

// AckInTxn acks entries, or parts of batches, when a transaction commits. Until
// it ends they are not delivered again. done, which must not block, runs once that
// is durable. If one ack is refused, as with ErrTxnConflict, none is made. On a
// borrowed subscription use the Loan's AckInTxn instead.
func (c *Consumer) AckInTxn(txn entry.Txn, acks []Position, cumulative bool, done func(error)) {
	a, set := TxnAck{Txn: txn, Acks: acks, Cumulative: cumulative}, c.sub.set
	set.mu.Lock()
	err := c.CheckTxnAck(a)
	if err == nil {
		err = set.ackInTxn(c.sub, &a)
	}
	set.mu.Unlock()
	if err != nil {
		done(err)
		return
	}
	set.host.Sync(done)
}

// AckInTxn is Consumer.AckInTxn for a consumer at the home, which has passed
// CheckTxnAck there.
func (l *Loan) AckInTxn(a TxnAck, done func(error)) {
	if err := l.while(func() error { return l.sub.set.ackInTxn(l.sub, &a) }); err != nil {
		done(err)
		return
	}
	l.sub.set.host.Sync(done)
}

// ackInTxn is called under the Set's lock.
func (s *Set) ackInTxn(sub *subscription, a *TxnAck) error {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	end := sub.bounds()
	switch {
	case slices.Contains(s.ended.All(), a.Txn):
		return fmt.Errorf("%w: %v", ErrTxnEnded, a.Txn)
	case slices.ContainsFunc(a.Acks, func(p Position) bool { return p.Offset >= end }):
		return fmt.Errorf("%w: the acked message does not exist", ErrInvalid)
	case len(a.Acks) == 0:
		return nil
	case sub.unsavedNotes() > maxUnsavedTxnAcks:
		return fmt.Errorf("%w: earlier acks in transactions are still waiting to be saved", ErrInvalid)
	}
	if err := sub.pending.check(a, &sub.acks, s.limits.pendingBytes); err != nil {
		return err
	}
	sub.addPending(a)
	sub.note(recordPending, a.encode())
	return nil
}

func (s *subscription) addPending(a *TxnAck) {
	s.pending.add(a)
	for _, at := range a.Acks {
		if s.dispatcher != nil && s.dispatcher.thinned(at.Offset) {
			s.kick()
		}
	}
}

// unsavedNotes is the memory of the records that the host has not taken.
func (s *subscription) unsavedNotes() (bytes int) {
	for _, r := range s.notes {
		bytes += stakeBytes + len(r.body)
	}
	return bytes
}

// note queues a record for the host, and sends it to the home if there is one.
// The caller holds both locks, and syncs afterwards.
func (s *subscription) note(kind byte, body []byte) {
	s.notes = append(s.notes, s.record(kind, body))
	s.loan.tell(kind, body)
}

// EndTxn applies or drops a transaction's acks on every subscription, and waits
// until that is durable. It may be repeated.
func (s *Set) EndTxn(ctx context.Context, txn entry.Txn, commit bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil {
		return s.closed
	}
	if s.ended.Push(txn); s.ended.Len() > endedTxns {
		s.ended.Pop()
	}
	for _, sub := range s.subs {
		sub.mu.Lock()
		if sub.pending.txns[txn] != nil {
			sub.endTxn(txn, commit)
			sub.note(recordEnded, appendTxn(nil, txn, commit))
		}
		sub.mu.Unlock()
	}
	// Even with nothing to end: an earlier call may not be durable yet.
	return s.sync(ctx)
}

func (s *subscription) endTxn(txn entry.Txn, commit bool) {
	individual, through := s.pending.take(txn)
	if commit && through != nil {
		s.ackBelow(through.Offset)
		s.ack(*through)
	}
	for _, at := range individual {
		if commit {
			s.ack(at)
		}
		if s.dispatcher != nil {
			s.dispatcher.released(at.Offset, !commit)
		}
	}
	s.kick()
}

// PendingTxns lists the transactions that have acks waiting.
func (s *Set) PendingTxns() []entry.Txn {
	s.mu.Lock()
	defer s.mu.Unlock()
	var txns []entry.Txn
	for _, sub := range s.subs {
		for txn := range sub.pending.txns {
			txns = append(txns, txn)
		}
	}
	slices.SortFunc(txns, compareTxns)
	return slices.Compact(txns)
}

// PendingAcks describes what a transaction has acked on a subscription.
type PendingAcks struct {
	Txn entry.Txn
	// Cumulative says that it has acked all up to the offset Through.
	Cumulative bool
	Through    uint64
}

// PendingOf lists the transactions that have acks waiting on a subscription.
func (s *Set) PendingOf(name string) (all []PendingAcks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub := s.subs[name]; sub != nil {
		for txn, t := range sub.pending.txns {
			p := PendingAcks{Txn: txn}
			if t.through != nil {
				p.Cumulative, p.Through = true, t.through.Offset
			}
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b PendingAcks) int { return compareTxns(a.Txn, b.Txn) })
	return all
}
