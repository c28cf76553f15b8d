package topic

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	// MaxCounted is how many namespaces a broker counts by name. Later ones are
	// counted together as Others, which is no valid name.
	MaxCounted                 = 500
	Others     names.Namespace = "(other)"
)

// WriteBounds are the upper bounds of the ranges in which timed writes are counted.
// A last range has the slower ones.
var WriteBounds = [...]time.Duration{
	time.Millisecond / 2, time.Millisecond, 5 * time.Millisecond, 10 * time.Millisecond, 20 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 200 * time.Millisecond, time.Second,
}

// The places in Counts. Those from Writes on are the ranges of WriteBounds.
const (
	MessagesIn = iota
	BytesIn
	MessagesOut
	BytesOut
	Writes
	countsLen = Writes + len(WriteBounds) + 1
)

// Counts are what a namespace's topics did at one broker.
type Counts [countsLen]uint64

// totals outlive the topics that add to them, so they never fall.
type totals struct {
	live [countsLen]atomic.Uint64
	// older and newer are the last two samples, under the ledger's lock.
	older, newer snapshot
}

type snapshot struct {
	at     time.Time
	counts Counts
}

func (t *totals) read() (c Counts) {
	for i := range c {
		c[i] = t.live[i].Load()
	}
	return c
}

// ledger has the totals of each namespace.
type ledger struct {
	mu     sync.Mutex
	totals map[names.Namespace]*totals
}

func (l *ledger) of(ns names.Namespace) *totals {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.totals[ns] == nil && len(l.totals) >= MaxCounted {
		ns = Others
	}
	if l.totals[ns] == nil {
		empty := snapshot{at: time.Now()}
		put(&l.totals, ns, &totals{older: empty, newer: empty})
	}
	return l.totals[ns]
}

// sample also frees the places of namespaces that were deleted.
func (l *ledger) sample(now time.Time, known *catalog.Catalog) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ns, t := range l.totals {
		if _, err := known.Policies(ns); ns != Others && errors.Is(err, catalog.ErrNamespaceNotFound) {
			delete(l.totals, ns)
		}
		t.older, t.newer = t.newer, snapshot{now, t.read()}
	}
}

// stopwatch times one write of a topic at a time, so that a busy topic does not
// read the clock for each.
type stopwatch struct {
	position uint64
	// began is zero while none is being timed.
	began time.Time
}

// took counts the entries just appended, given the topic's counts before them.
func (t *Topic) took(messages, bytes uint64) {
	t.meter.totals.live[MessagesIn].Add(t.state.messages - messages)
	t.meter.totals.live[BytesIn].Add(t.state.bytes - bytes)
	if t.stopwatch.began.IsZero() {
		t.stopwatch = stopwatch{t.next.Position, time.Now()}
	}
}

// timeWrite is called when more is confirmed.
func (t *Topic) timeWrite() {
	if t.stopwatch.began.IsZero() || t.stopwatch.position > t.confirmed {
		return
	}
	took, i := time.Since(t.stopwatch.began), 0
	t.stopwatch = stopwatch{}
	for i < len(WriteBounds) && took > WriteBounds[i] {
		i++
	}
	t.meter.totals.live[Writes+i].Add(1)
	if t.broker.timed != nil {
		t.broker.timed(took)
	}
}

// Gauges describe some topics as they are now.
type Gauges struct {
	Topics, Producers, Subscriptions, Consumers int64
	// Backlog and Delayed count entries, and Unacked messages.
	Backlog, Delayed, Unacked int64
	// Bytes is one copy of all that is retained, HotBytes its part on the stores, and
	// ColdBytes that in S3. BacklogBytes is an estimate, by the mean entry.
	Bytes, HotBytes, ColdBytes, BacklogBytes int64
	// Unconfirmed is the memory that entries take on their way to the stores.
	Unconfirmed int64
}

// AddTo adds the topic to some gauges, if it is served. It reads no entries.
func (t *Topic) AddTo(g *Gauges) {
	t.mu.Lock()
	if t.phase != serving {
		t.mu.Unlock()
		return
	}
	g.Topics++
	g.Producers += int64(len(t.producers))
	for _, w := range t.waiters.All() {
		g.Unconfirmed += int64(w.bytes)
	}
	t.mu.Unlock()
	subs, tiers, bytes := t.state.subscriptions.Gauges(), t.Tiers(), t.log.Extent().Bytes
	g.Subscriptions, g.Consumers = g.Subscriptions+int64(subs.Subscriptions), g.Consumers+int64(subs.Consumers)
	g.Backlog, g.Delayed, g.Unacked = g.Backlog+int64(subs.Backlog), g.Delayed+int64(subs.Delayed), g.Unacked+subs.Unacked
	g.Bytes, g.HotBytes, g.ColdBytes = g.Bytes+bytes, g.HotBytes+tiers.HotBytes, g.ColdBytes+tiers.ColdBytes
	if start, end := t.Bounds(); end > start {
		g.BacklogBytes += int64(float64(bytes) * min(float64(subs.Behind)/float64(end-start), 1))
	}
}

// Summary describes one namespace at one broker.
type Summary struct {
	Gauges
	// Total runs from the broker's start. What is published counts at the owner, and
	// what is consumed at the consumer's own broker.
	Total Counts
	// Recent is the part of Total that came within Window, the last 10 to 20 seconds.
	Recent Counts
	Window time.Duration
}

// Rate is one of the counts per second.
func (s *Summary) Rate(place int) float64 {
	return float64(s.Recent[place]) / max(s.Window.Seconds(), 1)
}

// Summaries describes up to MaxCounted namespaces, and Others.
func (b *Broker) Summaries() map[names.Namespace]*Summary {
	topics, sleepers := b.all(), b.dormitory.gauges()
	byName, byTotals := map[names.Namespace]*Summary{}, map[*totals]*Summary{}
	b.ledger.mu.Lock()
	for ns, t := range b.ledger.totals {
		s := &Summary{Total: t.read(), Window: time.Since(t.older.at)}
		for i := range s.Recent {
			s.Recent[i] = s.Total[i] - t.older.counts[i]
		}
		byName[ns], byTotals[t] = s, s
	}
	b.ledger.mu.Unlock()
	for _, t := range topics {
		if s := byTotals[t.meter.totals]; s != nil {
			t.AddTo(&s.Gauges)
		}
	}
	for totals, resting := range sleepers {
		if s := byTotals[totals]; s != nil {
			resting.addTo(&s.Gauges)
		}
	}
	return byName
}

// Memory returns the bytes that wait for a publish rate, and those in the cache.
func (b *Broker) Memory() (throttled, cached int64) {
	return b.throttled.Load(), b.env.Cache.Bytes() + b.env.Shared.Bytes()
}
