package topic

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// sampleEvery makes rates cover the last 10 to 20 seconds.
const sampleEvery = 10 * time.Second

// Rates are per second. Each is zero where it has no meaning.
type Rates struct{ Messages, Bytes, Chunked, Redelivered, Acked, Expired float64 }

// counts are the counters behind Rates, in the same order.
type counts [6]uint64

// reading is the counts of a topic, or of one of its clients, subscriptions or links.
type reading struct {
	subject uint64
	counts  counts
}

var subjectSeed = maphash.MakeSeed()

// subject names what a reading is of. The zero subject is the topic.
type subject struct {
	kind, subscription, name, address string
	since                             int64
}

func (s subject) hash() uint64 { return maphash.Comparable(subjectSeed, s) }

func bySubject(a, b reading) int { return cmp.Compare(a.subject, b.subject) }

// meter turns counters into rates, by keeping two samples of them.
type meter struct {
	begun sync.Once

	mu    sync.Mutex
	since int64
	// older and newer are sorted, leave out zero counts, and are one slice while the
	// topic is idle.
	older, newer []reading
	// traffic is the topic's count at the last sample. Unless that changes, or busy
	// is set, no counter does.
	traffic uint64
	busy    bool
}

// begin takes the first sample of a topic that has been loaded. Only what it ever
// took in does not start from zero.
func (m *meter) begin(t *Topic) {
	m.begun.Do(func() {
		t.mu.Lock()
		in := counts{t.state.messages, t.state.bytes}
		t.mu.Unlock()
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.since = time.Now().UnixMilli(); in != (counts{}) {
			m.newer = []reading{{subject{}.hash(), in}}
			m.older = m.newer
		}
	})
}

func (m *meter) sample(t *Topic) {
	traffic := t.traffic.Load()
	m.mu.Lock()
	idle := !m.busy && m.traffic == traffic && t.state.subscriptions.Consumers() == 0
	m.mu.Unlock()
	if idle || !t.is(serving) {
		return
	}
	m.begin(t)
	stats := t.counters()
	var sample []reading
	stats.each(func(s subject, c counts, _ *Rates) {
		if c != (counts{}) {
			sample = append(sample, reading{s.hash(), c})
		}
	})
	slices.SortFunc(sample, bySubject)
	m.mu.Lock()
	defer m.mu.Unlock()
	changed := !slices.Equal(sample, m.newer)
	if m.older = m.newer; changed {
		m.newer = sample
	}
	m.traffic = traffic
	m.busy = changed || slices.ContainsFunc(stats.Subscriptions, func(s RatedSubscription) bool { return inUse(s.Stats) })
}

// rate fills in the rates of stats.
func (m *meter) rate(stats *Stats, sampled int64, now time.Time) {
	m.mu.Lock()
	older, window := m.older, max(now.Sub(time.UnixMilli(max(m.since, sampled))).Seconds(), 1)
	m.mu.Unlock()
	stats.each(func(s subject, now counts, r *Rates) {
		var then counts
		if i, found := slices.BinarySearchFunc(older, reading{subject: s.hash()}, bySubject); found {
			then = older[i].counts
		}
		for i, rate := range []*float64{&r.Messages, &r.Bytes, &r.Chunked, &r.Redelivered, &r.Acked, &r.Expired} {
			if now[i] < then[i] {
				then[i] = 0 // A subscription's counters start again at a new home.
			}
			*rate = float64(now[i]-then[i]) / window
		}
	})
}

func (b *Broker) sampleRates(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case now := <-ticker.C:
			for _, t := range b.all() {
				t.upkeep.meter.sample(t)
			}
			b.ledger.sample(now, b.catalog)
			b.ratesSince.Store(last.UnixMilli())
			last = now
		}
	}
}

// linkCounts are what went to one linked cluster, and what came from it.
type linkCounts struct{ out, in counts }

// NoteSent counts entries that a link has sent to a cluster, for Stats.
func (t *Topic) NoteSent(cluster string, entries []entry.Entry) { t.noteLink(cluster, entries, true) }

// NoteReceived counts entries that a link has brought from a cluster, for Stats.
func (t *Topic) NoteReceived(cluster string, entries []entry.Entry) {
	t.noteLink(cluster, entries, false)
}

func (t *Topic) noteLink(cluster string, entries []entry.Entry, sent bool) {
	u := &t.upkeep
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.links[cluster] == nil {
		put(&u.links, cluster, &linkCounts{})
	}
	c := &u.links[cluster].in
	if sent {
		c = &u.links[cluster].out
	}
	for i := range entries {
		c[0], c[1] = c[0]+uint64(entries[i].Messages), c[1]+uint64(len(entries[i].Data))
	}
}
