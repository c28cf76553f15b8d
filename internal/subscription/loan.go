package subscription

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// maxAbsorbed is how many changes from a home may wait for the host before the
// whole cursor is saved in their place.
const maxAbsorbed = 64

// ErrRecalled is the error of a Loan that has ended.
var ErrRecalled = errors.New("the subscription has another home now")

// ElsewhereError says that a subscription's consumers must attach at its home.
type ElsewhereError struct {
	// Home names the borrower. It is empty for the Set itself.
	Home string
}

func (e *ElsewhereError) Error() string { return "the subscription is dispatched by another broker" }

// Loan is the right of one other broker, the subscription's home, to dispatch
// it. The home only adds acks. Creating, seeking and deleting stay with the Set,
// and end the loan, so acks of one generation never reach the next. Once a loan
// has ended nothing more is taken from it. Transactions, and acks made for an
// administrator or a policy, are decided by the Set too, which tells the home.
type Loan struct {
	sub  *subscription
	home string
	to   Borrower
	// stats is the home's last report. The Set's lock guards it.
	stats Stats
}

// Borrower is the way to a home. Its methods run under the Set's lock.
type Borrower interface {
	// Tell sends changes, in order, for the home's Learn.
	Tell(changes []byte)
	// Recalled says that the loan has ended other than by Return.
	Recalled(reason error)
}

// Lend makes home the home of a durable subscription that has no consumers,
// creating it as Attach would, and returns the cursor for Borrow. If it has
// consumers here or another home, the error is an *ElsewhereError.
//
// A home that lost its loan passes its last AppendCheckpoint as held. Its acks
// are added, whoever has the subscription now, unless there was a seek since. If
// the result is the SameCursor as held, the home can carry on as it was.
func (s *Set) Lend(ctx context.Context, o Options, home string, held []byte, to Borrower) (*Loan, []byte, error) {
	if err := o.prepare(); err != nil {
		return nil, nil, err
	}
	defer s.host.Changed()
	s.mu.Lock()
	defer s.mu.Unlock()
	o.Durable = true
	sub, err := s.openStored(ctx, &o)
	if err != nil {
		return nil, nil, err
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	switch err := sub.absorb(held); {
	case err != nil:
		return nil, nil, err
	case len(sub.consumers) > 0:
		return nil, nil, &ElsewhereError{}
	case sub.loan != nil && sub.loan.home != home:
		return nil, nil, &ElsewhereError{Home: sub.loan.home}
	}
	sub.recall(ErrRecalled)
	sub.dispatcher = nil
	sub.loan = &Loan{sub: sub, home: home, to: to}
	sub.noteUse()
	return sub.loan, sub.appendCursor(record{kind: recordCheckpoint, generation: sub.generation}.append(nil)), nil
}

// SameCursor reports whether two cursors of a loan have the same acks, in
// transactions and out of them.
func SameCursor(a, b []byte) bool {
	var acks [2][]byte
	for i, cursor := range [...][]byte{a, b} {
		if eachRecord(cursor, func(r record) error {
			if r.kind != recordDelays {
				acks[i] = r.append(acks[i])
			}
			return nil
		}) != nil {
			return false
		}
	}
	return bytes.Equal(acks[0], acks[1])
}

// Borrow returns a Set that holds only a lent subscription, and shares the topic's
// dispatch rate with s. Its host sends what AppendChanges gives to the Loan's Update.
func (s *Set) Borrow(host Host, cursor []byte) (*Set, error) {
	home := NewSet(host, s.logger).Within(s.pool)
	home.rate, home.borrowed = s.rate, true
	return home, home.Restore(cursor)
}

// tell passes a change on to the home, if there is a loan.
func (l *Loan) tell(kind byte, body []byte) {
	if l != nil {
		l.to.Tell(l.sub.record(kind, body).append(nil))
	}
}

// Learn applies to a borrowed subscription what its owner has told.
func (s *Set) Learn(changes []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return eachRecord(changes, func(r record) error {
		sub := s.subs[r.name]
		if sub == nil || sub.generation != r.generation {
			return fmt.Errorf("a change is for %q in generation %d, which is not borrowed", r.name, r.generation)
		}
		sub.mu.Lock()
		defer sub.mu.Unlock()
		return sub.learn(r)
	})
}

func (s *subscription) learn(r record) error {
	d := varint.Decoder{Rest: r.body}
	switch r.kind {
	case recordPending:
		a, err := decodeTxnAck(r.body)
		if err != nil {
			return err
		}
		s.addPending(&a)
	case recordEnded:
		s.endTxn(readTxn(&d))
	case recordFloor:
		s.ackBelow(d.Number())
	case recordAcks:
		s.ackList(ackset.ReadList(&d))
	default:
		d.Fail()
	}
	return d.Err
}

// absorb adds a home's acks of the current generation, and the delayed entries
// that it has found, under both locks.
func (s *subscription) absorb(changes []byte) error {
	err := eachRecord(changes, func(r record) (err error) {
		switch {
		case r.name != s.name || r.generation != s.generation:
		case r.kind == recordDelays:
			err = s.postponed.merge(r.body, true)
		case r.kind == recordCursor:
			if err = s.acks.Merge(r.body); len(s.absorbed) == maxAbsorbed {
				s.absorbed, s.appended = nil, 0
			} else if err == nil {
				s.absorbed = append(s.absorbed, slices.Clone(r.body))
			}
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("acks for subscription %q: %w", s.name, err)
	}
	return nil
}

func (s *subscription) recall(reason error) {
	if loan := s.loan; loan != nil {
		s.loan = nil
		loan.to.Recalled(reason)
	}
}

// while runs f under the Set's lock, unless the loan has ended.
func (l *Loan) while(f func() error) error {
	l.sub.set.mu.Lock()
	defer l.sub.set.mu.Unlock()
	if l.sub.loan != l {
		return ErrRecalled
	}
	return f()
}

// Update adds the home's acks. They are saved like the Set's own.
func (l *Loan) Update(changes []byte) error {
	defer l.sub.set.host.Changed()
	return l.while(func() error {
		l.sub.mu.Lock()
		defer l.sub.mu.Unlock()
		return l.sub.absorb(changes)
	})
}

// Sync calls done, which must not block, once the updates so far are durable.
func (l *Loan) Sync(done func(error)) {
	if err := l.while(func() error { return nil }); err != nil {
		done(err)
	} else {
		l.sub.set.host.Sync(done)
	}
}

// Seek is Consumer.Seek for a consumer at the home. It ends the loan.
func (l *Loan) Seek(ctx context.Context, to Position) error {
	return l.while(func() error { return l.sub.set.seekFound(ctx, l.sub, to) })
}

// Delete removes the subscription for a consumer at the home, which has made
// sure that it may.
func (l *Loan) Delete(ctx context.Context) error {
	return l.while(func() error { return l.sub.set.deleteFound(ctx, l.sub, nil) })
}

// Report passes on the home's stats, for those of the Set.
func (l *Loan) Report(stats Stats) error {
	return l.while(func() error {
		l.stats = stats
		return nil
	})
}

// Return ends the loan. It fails if that has ended before, and so may have lost
// an update.
func (l *Loan) Return() error {
	defer l.sub.set.host.Changed()
	return l.while(func() error {
		l.sub.loan = nil
		l.sub.noteUse()
		return nil
	})
}

// complete adds to a subscription's own stats what only its home knows.
func (l *Loan) complete(own Stats) Stats {
	if l == nil {
		return own
	}
	stats := l.stats
	stats.Name, stats.Durable, stats.Home = own.Name, true, l.home
	stats.Floor, stats.Next, stats.Backlog, stats.AckedBeyondFloor = own.Floor, max(stats.Next, own.Floor), own.Backlog, own.AckedBeyondFloor
	stats.AckHoles, stats.PendingAcks, stats.Expired, stats.LastExpired = own.AckHoles, own.PendingAcks, own.Expired, own.LastExpired
	return stats
}

// Dismiss detaches a subscription's consumers, so that it can find a new home.
func (s *Set) Dismiss(name string, reason error) {
	defer s.host.Changed()
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub := s.subs[name]; sub != nil && sub.durable {
		sub.mu.Lock()
		defer sub.mu.Unlock()
		s.vacate(sub, reason, nil)
	}
}
