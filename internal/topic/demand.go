package topic

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Flow is an amount of entries.
type Flow struct{ Bytes, Entries uint64 }

// Use is what the clients of one region did with a topic. An empty Region is the
// broker's own.
type Use struct {
	Region              string
	Published, Consumed Flow
}

// Meter counts the use of one topic at one broker. What is published is counted
// at the owner, and what is consumed at the consumer's own broker, so nothing
// counts twice.
type Meter struct {
	demand *demand
	log    segment.LogID
	totals *totals

	// mu is taken inside every lock but demand's.
	mu sync.Mutex
	// uses is empty unless the meter is among the active ones.
	uses []Use
	room [1]Use // for uses
}

// demand lists the meters that have counted something, so that idle topics cost nothing.
type demand struct {
	bytes atomic.Uint64

	mu     sync.Mutex
	active []*Meter
	since  time.Time
}

// NewMeter returns a meter for a topic that this broker serves and does not own.
func (b *Broker) NewMeter(name names.Topic, id segment.LogID) *Meter {
	return &Meter{demand: &b.demand, log: id, totals: b.ledger.of(name.Namespace())}
}

// Meter is where the topic's use at its owner is counted.
func (t *Topic) Meter() *Meter { return &t.meter }

// Consumed counts entries that went to a client of this broker, and their messages.
func (m *Meter) Consumed(f Flow, messages uint64) {
	m.totals.live[MessagesOut].Add(messages)
	m.totals.live[BytesOut].Add(f.Bytes)
	m.add(Use{Consumed: f})
}

func (m *Meter) published(region string, bytes, entries int) {
	m.add(Use{Region: region, Published: Flow{uint64(bytes), uint64(entries)}})
}

func (m *Meter) add(u Use) {
	m.demand.bytes.Add(u.Published.Bytes + u.Consumed.Bytes)
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.IndexFunc(m.uses, func(known Use) bool { return known.Region == u.Region }); i >= 0 {
		m.uses[i].Published.add(u.Published)
		m.uses[i].Consumed.add(u.Consumed)
	} else if len(m.uses) > 0 {
		m.uses = append(m.uses, u)
	} else {
		m.uses = append(m.room[:0], u)
		m.demand.mu.Lock()
		m.demand.active = append(m.demand.active, m)
		m.demand.mu.Unlock()
	}
}

func (f *Flow) add(more Flow) { f.Bytes, f.Entries = f.Bytes+more.Bytes, f.Entries+more.Entries }

// TakeDemand visits the topics that were used since the last call, and returns how
// long ago that was. A topic or a region may come more than once, and the slice is reused.
func (b *Broker) TakeDemand(visit func(segment.LogID, []Use)) time.Duration {
	d := &b.demand
	d.mu.Lock()
	active, since, now := d.active, d.since, time.Now()
	d.active, d.since = make([]*Meter, 0, len(active)), now
	d.mu.Unlock()
	var uses []Use
	for _, m := range active {
		m.mu.Lock()
		uses = append(uses[:0], m.uses...)
		m.uses = nil
		m.mu.Unlock()
		visit(m.log, uses)
	}
	return now.Sub(since)
}

// Traffic counts the bytes that the broker has ever taken in and handed out.
func (b *Broker) Traffic() uint64 { return b.demand.bytes.Load() }
