package subscription

import (
	"cmp"
	"slices"

	"github.com/twmb/murmur3"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// shared is the strategy of Shared and KeyShared. Every unacked entry before the
// dispatcher's next is in exactly one of four places:
//
//   - held: delivered to a consumer;
//   - waiting: bound by its key, or by an earlier chunk, to a consumer that
//     cannot have it yet (routing.go);
//   - delayed: not due;
//   - again: to be treated like a new entry, before any new one.
type shared struct {
	d       *dispatcher
	held    map[uint64]holding
	waiting map[uint64]waiter
	delayed delays
	again   queue

	unacked      int64
	redeliveries map[uint64]uint32
	levels       []level

	owners owners
	keys   map[uint32]claim
	chunks map[uint64]claim
	// parked lists the waiting entries of keys that a former owner still holds.
	parked map[uint32][]uint64
	// regrouped says that owners is out of date, and stale that the places of
	// waiting entries are.
	regrouped, stale bool
}

// holding is a delivered entry.
type holding struct {
	route
	by       *member
	messages int64
}

// level is the consumers of one priority, and whose turn it is.
type level struct {
	members []*member
	turn    int
}

func newShared(d *dispatcher) *shared {
	return &shared{
		d:            d,
		held:         make(map[uint64]holding),
		waiting:      make(map[uint64]waiter),
		redeliveries: make(map[uint64]uint32),
		keys:         make(map[uint32]claim),
		chunks:       make(map[uint64]claim),
		parked:       make(map[uint32][]uint64),
	}
}

func (s *shared) regroup(int64) {
	s.regrouped, s.stale = true, true
	members := slices.Clone(s.d.members)
	slices.SortStableFunc(members, func(a, b *member) int { return cmp.Compare(a.Priority, b.Priority) })
	s.levels = nil
	for i, m := range members {
		if i == 0 || m.Priority != members[i-1].Priority {
			s.levels = append(s.levels, level{})
		}
		last := &s.levels[len(s.levels)-1]
		last.members = append(last.members, m)
	}
	if len(members) == 0 {
		s.again.dropKept()
	}
}

func (s *shared) leaving(m *member) {
	s.stale = true
	m.queue.dropKept()
	for offset, h := range s.held {
		if h.by == m {
			s.takeBack(offset, h)
		}
	}
}

// blocked reports whether a consumer is at a limit on unacked messages.
func (s *shared) blocked(m *member) bool {
	return m.unacked >= s.d.limits.consumerUnacked || s.unacked >= s.d.limits.subscriptionUnacked
}

func (s *shared) ready(m *member) bool { return !s.blocked(m) && s.d.ready(m) }

// readyLevel returns the best level that has a ready consumer, with the turn
// moved on to that consumer.
func (s *shared) readyLevel() *level {
	for i := range s.levels {
		l := &s.levels[i]
		for range l.members {
			if l.turn >= len(l.members) {
				l.turn = 0
			}
			if s.ready(l.members[l.turn]) {
				return l
			}
			l.turn++
		}
	}
	return nil
}

func (s *shared) assign(now int64, end uint64) need {
	d := s.d
	for offset, ok := s.delayed.takeDue(now); ok; offset, ok = s.delayed.takeDue(now) {
		if !d.acks.Has(offset) {
			s.again.add(offset)
		}
	}
	if s.stale {
		s.reroute()
	}
	if q := s.drainQueues(); q != nil {
		return need{read: q.refill(d.entryBytes, d.limits.queueBytes)}
	}
	for len(s.waiting) < d.limits.lookAhead {
		l := s.readyLevel()
		if l == nil {
			break
		}
		if s.again.size > 0 {
			e, ok := s.again.head()
			if !ok {
				return need{read: s.again.refill(d.entryBytes, d.limits.queueBytes)}
			}
			s.again.remove(e.Offset)
			s.offer(&e, l, now)
			continue
		}
		if len(s.delayed) >= d.limits.delayed {
			break
		}
		e := d.peek()
		if e == nil {
			return d.starved(end)
		}
		d.next++
		s.offer(e, l, now)
	}
	return need{}
}

// drainQueues serves ready consumers from their own queues. It returns a queue
// that could go on after a read, if there is one.
func (s *shared) drainQueues() (unread *queue) {
	if len(s.waiting) == 0 {
		return nil
	}
	for _, m := range s.d.members {
		for m.queue.size > 0 && s.ready(m) {
			e, ok := m.queue.head()
			if !ok {
				// The earliest head goes first, so that no consumer starves.
				if unread == nil || m.queue.offsets.Minimum() < unread.offsets.Minimum() {
					unread = &m.queue
				}
				break
			}
			r := s.waiting[e.Offset].route
			delete(s.waiting, e.Offset)
			m.queue.remove(e.Offset)
			s.give(m, &e, r)
		}
	}
	return unread
}

// offer finds the place of an entry that has none. l has a ready consumer.
func (s *shared) offer(e *entry.Entry, l *level, now int64) {
	meta := metadata(e)
	if meta.DeliverAt > now {
		s.delayed.add(delay{meta.DeliverAt, e.Offset})
		return
	}
	var r route
	if meta.Chunks > 1 {
		r.chunk = murmur3.Sum64(meta.UUID) | 1
	}
	if s.d.kind == KeyShared {
		r.hash = uint32(s.d.hasher.hash(&meta))
	}
	m, bound := s.destination(r)
	switch {
	case !bound:
		s.give(l.members[l.turn], e, r)
		l.turn++
	case m != nil && m.queue.size == 0 && s.ready(m):
		s.give(m, e, r)
	default:
		s.place(e.Offset, r)
		// An entry is worth keeping only if all before it in the queue are kept.
		if m != nil && len(m.queue.kept) == m.queue.size-1 {
			m.queue.keep(e, s.d.limits.queueBytes)
		}
	}
}

func (s *shared) give(m *member, e *entry.Entry, r route) {
	messages := s.d.deliver(m, e, s.redeliveries[e.Offset])
	if messages == 0 {
		delete(s.redeliveries, e.Offset)
		return
	}
	s.held[e.Offset] = holding{r, m, messages}
	m.unacked += messages
	s.unacked += messages
	s.claim(m, r)
}

// release ends a holding, and reports whether that may unblock other entries.
func (s *shared) release(offset uint64, h holding) bool {
	wasBlocked := s.blocked(h.by)
	delete(s.held, offset)
	h.by.unacked -= h.messages
	s.unacked -= h.messages
	return s.unclaim(h.route) || wasBlocked
}

func (s *shared) takeBack(offset uint64, h holding) {
	s.release(offset, h)
	s.place(offset, h.route)
}

func (s *shared) redeliver(m *member, offsets []uint64) {
	back := func(offset uint64, h holding) {
		if h.by == m {
			s.redeliveries[offset]++
			s.d.totals.redelivered += uint64(h.messages)
			s.takeBack(offset, h)
		}
	}
	if len(offsets) == 0 {
		for offset, h := range s.held {
			back(offset, h)
		}
	}
	for _, offset := range offsets {
		back(offset, s.held[offset])
	}
}

func (s *shared) acked(offset uint64) bool {
	delete(s.redeliveries, offset)
	if h, ok := s.held[offset]; ok {
		return s.release(offset, h)
	}
	s.again.remove(offset)
	w, ok := s.waiting[offset]
	if !ok {
		return false
	}
	delete(s.waiting, offset)
	if w.queue != nil {
		w.queue.remove(offset)
	}
	return true
}

func (s *shared) trimmed(start uint64) {
	s.again.removeBelow(start)
	forEachBelow(s.held, start, s.acked)
	forEachBelow(s.waiting, start, s.acked)
	forEachBelow(s.redeliveries, start, s.acked)
}

func forEachBelow[T any](entries map[uint64]T, limit uint64, visit func(uint64) bool) {
	for offset := range entries {
		if offset < limit {
			visit(offset)
		}
	}
}

// refilled fills the queue that asked, and others that the read happens to serve.
func (s *shared) refilled(asked *queue, entries []entry.Entry) {
	limit := s.d.limits.queueBytes
	if asked.bytes > limit/2 {
		asked.dropKept()
	}
	for i := range entries {
		e := &entries[i]
		if q := s.waiting[e.Offset].queue; q != nil {
			q.keep(e, limit)
		} else if s.again.offsets.Contains(e.Offset) {
			s.again.keep(e, limit)
		}
	}
}

func (s *shared) alarm() int64 {
	if len(s.delayed) == 0 {
		return 0
	}
	return s.delayed[0].at
}

func (s *shared) remembers() bool { return len(s.delayed) > 0 || len(s.redeliveries) > 0 }

func (s *shared) describe(stats *Stats) {
	stats.Delayed = uint64(len(s.delayed))
	stats.Unacked = s.unacked
	l := s.d.limits
	stats.Blocked = s.unacked >= l.subscriptionUnacked || len(s.waiting) >= l.lookAhead || len(s.delayed) >= l.delayed
}
