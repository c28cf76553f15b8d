package log

import (
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// epochSpan is how many positions and offsets each owner of a volatile log has. No
// owner knows how far the last one got, so each starts a span of its own.
const epochSpan = 1 << 40

// OpenVolatile is Open for a log whose records never reach a store. They are
// confirmed at once, can be read for as long as the Cache has room for them, and
// go with their owner. Only the ownership is real: that of a log that stays empty.
func OpenVolatile(env *Env, id segment.LogID, head Head, revision int64, placer Placer, listener Listener) *Log {
	l := &Log{env: env, id: id, placer: placer, head: head, revision: revision}
	l.memory = &memory{records: Log{env: env, id: id, listener: listener}, owner: l}
	l.listener = l.memory
	l.mu.Lock()
	defer l.mu.Unlock()
	l.startTakeover()
	return l
}

// memory holds a volatile log's records, in the tail of a Log that has no stores.
// It is the Listener of the empty log.
type memory struct {
	owner   *Log
	records Log
}

// Confirmed implements Listener.
func (m *memory) Confirmed(Edge) {
	m.owner.mu.Lock()
	first := uint64(m.owner.head.Epoch) * epochSpan
	m.owner.mu.Unlock()
	r := &m.records
	r.react(func() {
		if !r.ready {
			r.next = Edge{Position: first, Offset: first, Checkpoint: first}
			r.ready, r.confirmed, r.tellConfirmed = true, r.next, true
		}
	})
}

// Closed implements Listener.
func (m *memory) Closed(reason error) { m.records.Close(reason) }

func (m *memory) append(body []byte, entries uint32) Edge {
	r := &m.records
	r.mu.Lock()
	defer r.mu.Unlock()
	record := r.nextRecord(body, entries, true, r.env.Clock.Now())
	if r.closed != nil {
		return r.next
	}
	// The listener may not be called from Append. All that gathers is confirmed together.
	if r.tail.push(record); r.confirmed.Position == record.Position {
		r.env.Clock.After(0, func() { r.react(m.confirm) })
	}
	return r.next
}

func (m *memory) confirm() {
	r := &m.records
	for _, record := range r.tail.from(r.confirmed.Position) {
		r.newlyCached += cachedSize(&record)
	}
	r.confirmed, r.tellConfirmed = r.next, true
}

// segment is all that is still in memory. It has no ensemble.
func (m *memory) segment(id segment.ID) Segment {
	r := &m.records
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Segment{ID: id, First: r.confirmed.Position, FirstOffset: r.confirmed.Offset, End: r.confirmed}
	if len(r.tail.records) > 0 {
		s.First, s.FirstOffset = r.tail.records[0].Position, r.tail.records[0].Offset
	}
	return s
}

func (m *memory) extent() Extent {
	s := m.segment(segment.ID{})
	return Extent{Start: s.FirstOffset, Confirmed: s.End, OpenOffset: s.End.Offset}
}
