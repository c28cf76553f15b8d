package subscription

import (
	"fmt"
	"math"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
)

// NoGate lets a subscription dispatch all of its topic.
const NoGate uint64 = math.MaxUint64

// Verdict is what Receive made of another cluster's update.
type Verdict uint8

const (
	// Merged: the state has the update. Its news are for AckReplicated.
	Merged Verdict = iota
	// Outdated: the other cluster must learn this one's state.
	Outdated
	// Incomplete: the update is a piece of a generation that is not known here.
	Incomplete
	// Newer: the update is for Install.
	Newer
)

// Receive takes another cluster's update of a subscription. Call Sync before
// confirming it.
func (s *Set) Receive(name string, u replica.Update) (verdict Verdict, news replica.Acks, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub, r := s.subs[name], s.sharing.replicas[name]
	switch {
	case s.closed != nil:
		return 0, nil, s.closed
	case sub != nil && !sub.durable:
		return 0, nil, fmt.Errorf("%w: %q is in use as a non-durable subscription", ErrInvalid, name)
	case r == nil && !u.Active():
		return Merged, nil, nil // Whatever has that name here was never replicated.
	case r == nil && sub == nil && u.Whole:
		return Newer, nil, admitNewer(u)
	case r == nil && !u.Whole:
		return Incomplete, nil, nil
	case r == nil:
		sub.replicate(true)
		r = s.replicaOf(name)
	}
	if u.Switches > r.Switches {
		r.Switches = u.Switches
		if s.announce(name); sub != nil {
			sub.profile.replicated, sub.profileChanged, sub.trace.whole = !r.Off(), true, true
			s.align(sub)
			sub.ungate()
		}
	}
	switch {
	case u.Switches < r.Switches || !r.Off() && r.After(u.Generation):
		return Outdated, nil, nil
	case r.Off():
		return Merged, nil, nil
	case u.Generation == r.Generation && (sub != nil || r.Deleted):
		if err := admitAcks(r, u.Acks); err != nil {
			return 0, nil, err
		} else if news = r.Add(u.Acks); len(news) > 0 {
			s.saveReplica(name, replica.Update{Header: r.Header, Acks: news})
		}
		return Merged, news, nil
	case u.Deleted:
		return s.receiveDeletion(name, sub, r, u.Generation), nil, nil
	case !u.Whole:
		return Incomplete, nil, nil
	}
	return Newer, nil, admitNewer(u)
}

func admitNewer(u replica.Update) error {
	var fresh replica.State
	fresh.Place(u.Starts)
	return admitAcks(&fresh, u.Acks)
}

func admitAcks(r *replica.State, acks replica.Acks) error {
	if err := r.Admit(acks); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}

// receiveDeletion deletes a subscription, unless it has consumers: they would make
// it anew at the end of the topic. Then it outlives the deletion, in all clusters.
func (s *Set) receiveDeletion(name string, sub *subscription, r *replica.State, g replica.Generation) Verdict {
	if sub != nil && (len(sub.consumers) > 0 || sub.loan != nil && len(sub.loan.stats.Consumers) > 0) {
		r.Generation = replica.Generation{Counter: g.Counter + 1}
		s.saveReplica(name, r.Snapshot())
		return Outdated
	}
	if sub != nil {
		s.remove(sub, nil)
	}
	r.Begin(g)
	s.announce(name)
	s.bury(name)
	return Merged
}

// Install creates or moves a subscription for an update that Receive found Newer.
// acks are the update's, with its starts, in offsets, and gate is as for
// AckReplicated. It reports false if the subscription has changed meanwhile.
func (s *Set) Install(name string, u replica.Update, acks ackset.List, gate uint64) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub, r := s.subs[name], s.sharing.replicas[name]
	switch {
	case s.closed != nil:
		return false, s.closed
	case r == nil && sub != nil, sub != nil && !sub.durable, r != nil && (r.Off() || r.After(u.Generation)):
		return false, nil
	case sub == nil:
		if err := s.admitSubscription(); err != nil {
			return false, err
		} else if err := s.reserve(describedBy(name, nil)); err != nil {
			return false, err
		}
		sub = s.add(name, true)
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	s.vacate(sub, ErrSeek, nil)
	s.restart(sub, Position{})
	sub.ackList(acks)
	sub.setGate(gate)
	sub.trace.settle(sub.acks.Floor())
	sub.profile.replicated = true
	s.replicaOf(name).Replay(u)
	s.saveReplica(name, u)
	s.announce(name)
	return true, nil
}

// AckReplicated applies acks of the state to the cursor. Unless gate is NoGate, the
// state has more, for entries at or after that offset, so dispatch waits there for
// the next call.
func (s *Set) AckReplicated(name string, g replica.Generation, gate uint64, acks ...ackset.List) {
	s.mu.Lock()
	sub, _ := s.current(name, g)
	if sub == nil {
		s.mu.Unlock()
		return
	}
	sub.mu.Lock()
	for _, l := range acks {
		if news := sub.ackList(l); news.Len() > 0 && sub.loan != nil {
			sub.loan.tell(recordAcks, news.AppendTo(nil))
		}
	}
	sub.setGate(gate)
	s.mu.Unlock()
	sub.unlock()
}

func (s *subscription) setGate(gate uint64) {
	if gated := gate != NoGate; gated || s.gated {
		s.gate, s.gated = gate, gated
		s.kick()
	}
}

// ungate ends any wait for a follower, under the Set's lock alone.
func (s *subscription) ungate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setGate(NoGate)
}

// dispatchable returns how much of a topic that ends at end may be delivered.
func (s *subscription) dispatchable(end uint64) uint64 {
	if s.gated {
		return min(end, s.gate)
	}
	return end
}

// ackList acks entries wherever they are, and returns those that were not acked.
func (s *subscription) ackList(acks ackset.List) ackset.List {
	floor := s.acks.Floor()
	news, d := s.acks.AddList(acks), s.dispatcher
	if d == nil || news.Len() == 0 {
		return news
	}
	if s.acks.Floor() > floor {
		d.trimmed(s.acks.Floor())
	}
	for _, r := range news.Runs {
		for offset := max(r.From, s.acks.Floor()); offset < min(r.End, d.next); offset++ {
			d.acked(offset)
		}
	}
	for _, p := range news.Parts {
		if s.acks.Has(p.At) {
			d.acked(p.At)
		} else {
			d.thinned(p.At)
		}
	}
	s.kick()
	return news
}
