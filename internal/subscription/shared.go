package subscription

import (
	"cmp"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/twmb/murmur3"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// shared is the strategy of Shared and KeyShared. Every unacked entry before the
// dispatcher's next is in exactly one of five places:
//
//   - held: delivered to a consumer;
//   - waiting: bound by its key, or by an earlier chunk, to a consumer that
//     cannot have it yet (routing.go);
//   - delayed: not due;
//   - withheld: acked in open transactions, and not held;
//   - again: to be treated like a new entry, before any new one.
type shared struct {
	d        *dispatcher
	held     byOffset[holding]
	waiting  map[uint64]waiter
	delayed  delayIndex
	withheld map[uint64]struct{}
	again    queue

	// horizon is the time up to which delayed entries are due, as of the last pass.
	horizon int64
	// scanned says that the last read was for a scan. New entries have the next.
	scanned bool

	unacked      int64
	redeliveries byOffset[uint32]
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
	s := &shared{
		d:        d,
		delayed:  delayIndex{limits: d.limits},
		withheld: make(map[uint64]struct{}),
		waiting:  make(map[uint64]waiter),
		keys:     make(map[uint32]claim),
		chunks:   make(map[uint64]claim),
		parked:   make(map[uint32][]uint64),
	}
	s.resume()
	return s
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
	for offset, h := range s.held.all() {
		if h.by == m {
			s.takeBack(offset, h)
		}
	}
}

// blocked reports whether a consumer is at a limit on unacked messages.
func (s *shared) blocked(m *member) bool {
	return m.unacked >= s.d.consumerUnacked || s.unacked >= s.d.subscriptionUnacked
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
	if s.horizon = now; !d.rules.DelayedDelivery {
		s.horizon = math.MaxInt64
	}
	s.delayed.takeDue(s.horizon, s.due)
	if s.stale {
		s.reroute()
	}
	if q := s.drainQueues(); q != nil {
		return need{read: q.refill(d.entryBytes, d.keepLimit())}
	}
	for len(s.waiting) < d.limits.lookAhead {
		if s.again.size == 0 && s.delayed.coarse.IsEmpty() && d.caughtUp(end) {
			return s.starved(end)
		}
		l := s.readyLevel()
		if l == nil {
			break
		}
		if s.again.size > 0 {
			e, ok := s.again.head()
			if !ok {
				return need{read: s.again.refill(d.entryBytes, d.keepLimit())}
			}
			s.again.remove(e.Offset)
			s.offer(&e, l)
			continue
		}
		e := d.peek()
		if e == nil {
			return s.starved(end)
		}
		d.next++
		s.offer(e, l)
	}
	return need{}
}

// due queues a delayed entry whose time has come.
func (s *shared) due(offset uint64) {
	if !s.d.acks.Has(offset) {
		s.again.add(offset)
	}
}

// starved lets reads of new entries and scans of delayed ones take turns.
func (s *shared) starved(end uint64) need {
	fresh := s.d.starved(end)
	if s.scanned && fresh.read.bytes > 0 {
		s.scanned = false
		return fresh
	}
	var scan read
	if scan, s.scanned = s.delayed.nextRead(s.horizon, s.d.entryBytes); s.scanned {
		return need{read: scan}
	}
	return fresh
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
func (s *shared) offer(e *entry.Entry, l *level) {
	if e.Hidden {
		s.d.acks.Ack(e.Offset)
		return
	}
	meta := metadata(e)
	if meta.DeliverAt > s.horizon {
		s.delayed.add(delay{meta.DeliverAt, e.Offset}, meta.Chunks > 1)
		if s.d.durable && meta.Chunks <= 1 {
			s.d.postponed.add(delay{meta.DeliverAt, e.Offset})
		}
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
			m.queue.keep(e, s.d.keepLimit(), &s.d.keptBytes)
		}
	}
}

func (s *shared) give(m *member, e *entry.Entry, r route) {
	redeliveries, _ := s.redeliveries.get(e.Offset)
	messages := s.d.deliver(m, e, redeliveries)
	if messages == 0 {
		if s.d.acks.Has(e.Offset) {
			s.redeliveries.remove(e.Offset)
		} else {
			s.withheld[e.Offset] = struct{}{}
		}
		return
	}
	s.held.set(e.Offset, holding{r, m, messages})
	m.unacked += messages
	s.unacked += messages
	s.claim(m, r)
}

// release ends a holding, and reports whether that may unblock other entries.
func (s *shared) release(offset uint64, h holding) bool {
	wasBlocked := s.blocked(h.by)
	s.held.remove(offset)
	h.by.unacked -= h.messages
	s.unacked -= h.messages
	return s.unclaim(h.route) || wasBlocked
}

func (s *shared) takeBack(offset uint64, h holding) {
	s.release(offset, h)
	s.place(offset, h.route)
}

func (s *shared) countRedelivery(offset uint64) {
	n, _ := s.redeliveries.get(offset)
	s.redeliveries.set(offset, n+1)
}

func (s *shared) redeliver(m *member, offsets []uint64) {
	back := func(offset uint64, h holding) {
		if h.by == m {
			s.countRedelivery(offset)
			s.d.totals.redelivered += uint64(h.messages)
			m.totals.redelivered += uint64(h.messages)
			s.takeBack(offset, h)
		}
	}
	if len(offsets) == 0 {
		for offset, h := range s.held.all() {
			back(offset, h)
		}
	}
	chunked := map[uint64]bool{}
	for _, offset := range offsets {
		h, _ := s.held.get(offset)
		if back(offset, h); h.by == m && h.chunk != 0 {
			chunked[h.chunk] = true
		}
	}
	// The Go client may name only a message's last chunk, which is of no use alone.
	if maps.DeleteFunc(chunked, func(chunk uint64, _ bool) bool { return s.chunks[chunk].entries == 0 }); len(chunked) > 0 {
		for offset, h := range s.held.all() {
			if chunked[h.chunk] {
				back(offset, h)
			}
		}
	}
}

func (s *shared) acked(offset uint64) bool {
	s.redeliveries.remove(offset)
	if h, ok := s.held.get(offset); ok {
		return s.release(offset, h)
	}
	s.again.remove(offset)
	s.delayed.coarse.Remove(offset)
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

// thinned stops counting the messages that a consumer is done with. It keeps the
// entry's key, which an abort may need.
func (s *shared) thinned(offset uint64) bool {
	h, ok := s.held.get(offset)
	left := s.d.pending.free(offset, s.d.acks.Unacked(offset))
	if !ok || left == nil {
		return false
	}
	wasBlocked, done := s.blocked(h.by), max(h.messages-countBits(left), 0)
	h.messages -= done
	h.by.unacked -= done
	s.unacked -= done
	s.held.set(offset, h)
	return wasBlocked
}

// released treats an abort like a request for redelivery.
func (s *shared) released(offset uint64, aborted bool) {
	h, held := s.held.get(offset)
	_, withheld := s.withheld[offset]
	delete(s.withheld, offset)
	if s.d.acks.Has(offset) {
		return
	}
	if aborted && (held || withheld) {
		s.countRedelivery(offset)
	}
	if withheld {
		s.again.add(offset)
	} else if held && aborted {
		s.takeBack(offset, h)
	}
}

func (s *shared) trimmed(start uint64) {
	s.delayed.dropBelow(start)
	s.again.removeBelow(start)
	forEachBelow(s.held.all(), start, s.acked)
	forEachBelow(maps.All(s.waiting), start, s.acked)
	forEachBelow(s.redeliveries.all(), start, s.acked)
}

func forEachBelow[T any](entries iter.Seq2[uint64, T], limit uint64, visit func(uint64) bool) {
	for offset := range entries {
		if offset < limit {
			visit(offset)
		}
	}
}

// refilled fills the queue that asked, and others that the read happens to serve.
func (s *shared) refilled(r read, entries []entry.Entry) {
	limit := s.d.keepLimit()
	if r.scan {
		s.delayed.scanned(entries, s.horizon, s.due)
	} else if r.queue.bytes > limit/2 {
		r.queue.dropKept()
	}
	for i := range entries {
		e := &entries[i]
		if q := s.waiting[e.Offset].queue; q != nil {
			q.keep(e, limit, &s.d.keptBytes)
		} else if s.again.offsets.Contains(e.Offset) {
			s.again.keep(e, limit, &s.d.keptBytes)
		}
	}
}

func (s *shared) alarm() int64 { return s.delayed.alarm(s.horizon) }

func (s *shared) remembers() bool { return s.delayed.len() > 0 || !s.redeliveries.empty() }

func (s *shared) describe(stats *Stats) {
	stats.Delayed, stats.Unacked = s.delayed.len(), s.unacked
	stats.Blocked = s.unacked >= s.d.subscriptionUnacked || len(s.waiting) >= s.d.limits.lookAhead
}

// ranges returns the hashes of each KeyShared consumer.
func (s *shared) ranges() map[*member][]HashRange {
	ranges := map[*member][]HashRange{}
	for _, a := range s.owners {
		ranges[a.owner] = append(ranges[a.owner], a.HashRange)
	}
	return ranges
}
