package subscription

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A replicated subscription has, beside its cursor, a replica.State. The Set saves
// both, and a follower translates between them: this file is the way from the
// cursor to the state, and adopt.go the way back.

// maxTombstones bounds the states that are kept of deleted subscriptions.
const maxTombstones = 1024

var errAlwaysReplicated = fmt.Errorf("%w: every durable subscription of an active-standby namespace is replicated", ErrInvalid)

// sharing is a Set's part in replication. The Set's lock guards it.
type sharing struct {
	replicas map[string]*replica.State
	// unsaved are the records about them that the host has not been given.
	unsaved []byte
	// buried names deleted subscriptions, the oldest first.
	buried []string
	// changed is nil without a follower.
	changed func()
	all     bool
}

// trace is how far a cursor has been translated. The Set's lock guards it.
type trace struct {
	// begin is where the cursor's generation started. Below settled every entry has
	// been translated, or has expired. These two are saved, and so is used, which says
	// that the subscription has had a consumer here.
	begin, settled uint64
	used, unsaved  bool
	// fresh has the acks since the last TakeAcks. With whole, the cursor has.
	fresh *ackset.Set
	whole bool
	// kept has acks below settled that are yet to be taken.
	kept *ackset.Set
}

func (t *trace) encode() []byte { return appendFlag(varint.Append(nil, t.begin, t.settled), t.used) }

func (t *trace) decode(body []byte) error {
	d := varint.Decoder{Rest: body}
	t.begin, t.settled, t.used = d.Number(), max(t.settled, d.Number()), d.Number() != 0
	return d.Err
}

func (t *trace) settle(offset uint64) {
	if offset > t.settled {
		t.settled, t.unsaved = offset, true
	}
}

func (t *trace) keep(acks ackset.List) {
	if acks.Len() == 0 {
		return
	} else if t.kept == nil {
		t.kept = new(ackset.Set)
	}
	t.kept.AddList(acks)
}

// followed reports whether the subscription's acks are being translated.
func (s *subscription) followed() bool {
	r := s.set.sharing.replicas[s.name]
	return s.durable && s.set.sharing.changed != nil && r != nil && r.Active()
}

// traceAcks passes on acks in their saved form, or with nil the whole cursor.
func (s *subscription) traceAcks(saved []byte) {
	if !s.followed() {
		return
	}
	t := &s.trace
	if saved != nil && t.fresh == nil {
		t.fresh = new(ackset.Set)
	}
	if saved == nil || t.fresh.Merge(saved) != nil {
		t.whole = true
	}
	s.set.sharing.changed()
}

// lapse keeps the expiry of the entries before end from travelling.
func (s *subscription) lapse(end uint64) {
	if s.followed() {
		s.trace.keep(s.acks.List(s.trace.settled, end))
	}
	s.trace.settle(end)
}

func (s *Set) saveReplica(name string, u replica.Update) {
	s.sharing.unsaved = record{kind: recordReplica, name: name, body: u.Encode()}.append(s.sharing.unsaved)
}

// announce saves a state's header, and tells the follower.
func (s *Set) announce(name string) {
	s.saveReplica(name, replica.Update{Header: s.sharing.replicas[name].Header})
	if s.sharing.changed != nil {
		s.sharing.changed()
	}
}

func (s *Set) replicaOf(name string) *replica.State {
	if s.sharing.replicas == nil {
		s.sharing.replicas = map[string]*replica.State{}
	}
	if s.sharing.replicas[name] == nil {
		s.sharing.replicas[name] = new(replica.State)
	}
	return s.sharing.replicas[name]
}

// shareable is false for a reader, and for a shadow topic's subscription, whose
// name starts with a control character.
func (s *subscription) shareable() bool { return s.durable && s.name[0] >= ' ' }

// align makes a subscription's state say what its profile does.
func (s *Set) align(sub *subscription) {
	if !sub.shareable() {
		return
	}
	if s.sharing.all && !sub.profile.replicated {
		sub.profile.replicated, sub.profileChanged = true, true
	}
	switch r := s.sharing.replicas[sub.name]; {
	case r == nil && sub.profile.replicated && s.sharing.changed != nil:
		s.replicaOf(sub.name)
	case r != nil && r.Off() == sub.profile.replicated:
		r.Switches++
	default:
		return
	}
	sub.trace.whole = true
	s.announce(sub.name)
}

// supersede raises the generation of a subscription that has a state.
func (s *Set) supersede(sub *subscription, created, deleted bool) {
	r := s.sharing.replicas[sub.name]
	if r == nil || !sub.durable {
		return
	} else if deleted && r.Off() {
		s.bury(sub.name) // The deletion is this cluster's alone.
		return
	}
	next := replica.Generation{Counter: r.Counter + 1, Deleted: deleted}
	if !created {
		next.Tie = rand.Uint64() | 1
	}
	r.Begin(next)
	if s.announce(sub.name); deleted {
		s.bury(sub.name)
	}
}

func (s *Set) bury(name string) {
	h := &s.sharing
	if h.buried = append(h.buried, name); len(h.buried) > maxTombstones {
		if s.subs[h.buried[0]] == nil {
			delete(h.replicas, h.buried[0])
		}
		h.buried = h.buried[1:]
	}
}

func (s *Set) replayReplica(r record) error {
	u, err := replica.Decode(r.body)
	if err != nil {
		return fmt.Errorf("subscription %q: %w", r.name, err)
	}
	if s.replicaOf(r.name).Replay(u); u.Deleted {
		s.sharing.buried = append(s.sharing.buried, r.name)
	}
	return nil
}

// Fork renames an origin's entries from a sequence on: they are a branch's now,
// counted from 0. The host replays it in its place among the changes.
func (s *Set) Fork(parent, branch replica.Origin, at uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sharing.unsaved = nil // It has the old names.
	for name, r := range s.sharing.replicas {
		r.Fork(parent, branch, at)
		s.saveReplica(name, r.Snapshot())
	}
}

// Follow has changed called whenever there is something for TakeAcks, or a header
// has changed. It runs under the Set's lock. With all, every durable subscription
// becomes replicated. A nil function stops the following. Follow returns the
// subscriptions that have a state.
func (s *Set) Follow(changed func(), all bool) (names []string) {
	s.mu.Lock()
	restarted := (s.sharing.changed == nil) != (changed == nil)
	s.sharing.changed, s.sharing.all = changed, all
	for _, sub := range s.subs {
		if s.align(sub); restarted {
			sub.trace.whole, sub.trace.fresh = true, nil
			sub.ungate()
		}
	}
	names, unsaved := slices.Collect(maps.Keys(s.sharing.replicas)), len(s.sharing.unsaved) > 0
	s.mu.Unlock()
	if unsaved {
		s.host.Changed()
	}
	return names
}

// Untranslated is acks of a cursor, in offsets, that its state may lack.
type Untranslated struct {
	Name string
	Acks ackset.List
	// Unplaced says that the state needs its starts, which lie at offset Begin.
	Unplaced bool
	Begin    uint64

	generation replica.Generation
	settled    uint64
}

// TakeAcks returns what was acked and saved since the last call. Each must go to
// Translated or Untaken before the next.
func (s *Set) TakeAcks() (all []Untranslated) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, r := range s.sharing.replicas {
		sub := s.subs[name]
		if sub == nil || !sub.followed() {
			continue
		}
		t := &sub.trace
		u := Untranslated{Name: name, Unplaced: !r.Placed(), Begin: t.begin, generation: r.Generation}
		sub.mu.Lock()
		if t.whole {
			u.Acks, u.settled = sub.acks.List(t.settled, ackset.All), sub.acks.Floor()
		} else if t.fresh != nil {
			u.Acks, u.settled = t.fresh.List(t.settled, ackset.All), t.fresh.Floor()
		}
		sub.mu.Unlock()
		if t.kept != nil {
			t.keep(u.Acks)
			u.Acks = t.kept.List(0, ackset.All)
		}
		if t.whole, t.fresh, t.kept = false, nil, nil; u.Unplaced || u.Acks.Len() > 0 {
			all = append(all, u)
		}
	}
	return all
}

// current returns a subscription and its state, if that is active in a generation.
func (s *Set) current(name string, g replica.Generation) (*subscription, *replica.State) {
	if sub, r := s.subs[name], s.sharing.replicas[name]; sub != nil && sub.durable && r != nil && r.Active() && r.Generation == g {
		return sub, r
	}
	return nil, nil
}

// Untaken gives back acks that could not be translated.
func (s *Set) Untaken(u Untranslated) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub, _ := s.current(u.Name, u.generation); sub != nil {
		sub.trace.keep(u.Acks)
		sub.trace.whole = true
	}
}

// Translated adds acks to the state, with the starts unless they are nil, and
// returns the update that has what is new.
func (s *Set) Translated(u Untranslated, starts replica.Starts, acks replica.Acks) (news replica.Update) {
	defer s.host.Changed()
	s.mu.Lock()
	defer s.mu.Unlock()
	sub, r := s.current(u.Name, u.generation)
	if sub == nil {
		return news
	}
	if starts != nil {
		r.Place(starts)
		s.saveReplica(u.Name, replica.Update{Header: r.Header, Whole: true, Starts: starts})
	}
	if news = (replica.Update{Header: r.Header, Acks: r.Add(acks)}); len(news.Acks) > 0 {
		s.saveReplica(u.Name, news)
	}
	sub.trace.settle(u.settled)
	return news
}

// Foldable returns the subscriptions whose state has at least so many more holes
// than their cursor: entries that expired here, or never came. Translated with the
// starts at Begin forgets them, which is right once every cluster has the acks.
func (s *Set) Foldable(holes int) (all []Untranslated) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, r := range s.sharing.replicas {
		if sub := s.subs[name]; sub != nil && sub.followed() && sub.trace.kept == nil && r.Holes(holes) >= holes {
			sub.mu.Lock()
			own := sub.acks.Holes(holes)
			sub.mu.Unlock()
			if own < holes && r.Holes(2*holes) >= own+holes {
				all = append(all, Untranslated{Name: name, Unplaced: true, Begin: sub.trace.settled, generation: r.Generation})
			}
		}
	}
	return all
}

// Replicas returns the header of every state that can be sent, and reports whether
// any of their subscriptions has had a consumer here.
func (s *Set) Replicas() (headers map[string]replica.Header, used bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	headers = make(map[string]replica.Header, len(s.sharing.replicas))
	for name, r := range s.sharing.replicas {
		if r.Placed() || !r.Active() {
			headers[name] = r.Header
		}
		if sub := s.subs[name]; sub != nil && r.Active() && sub.trace.used {
			used = true
		}
	}
	return headers, used
}

// ViewReplica calls view with a subscription's state, if it has one, under the Set's lock.
func (s *Set) ViewReplica(name string, view func(*replica.State)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.sharing.replicas[name]; r != nil {
		view(r)
	}
}

// Sync waits until all changes so far are durable.
func (s *Set) Sync(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sync(ctx)
}
