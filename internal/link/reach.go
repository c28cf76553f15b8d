package link

// An origin keeps its entries until every destination has them. A stream confirms only
// for the next cluster, so the origin asks those behind a relay itself, for as long as a
// topic has entries that they are not known to have.

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	opCounts = "link.counts"
	// reachEvery is the pause between rounds of questions, and reachAtOnce bounds those
	// under way.
	reachEvery  = time.Second
	reachAtOnce = 64
	// A goal that stands has its topic offered again after reofferAfter, and then at
	// doubling intervals of up to reofferAtMost.
	reofferAfter, reofferAtMost = reachEvery, 16 * time.Second
)

// reach follows the destinations that this cluster's entries get to through a relay.
type reach struct {
	wanted chan struct{}
	// far has those destinations, by namespace. The map is never changed in place.
	far atomic.Pointer[map[names.Namespace][]string]
	// lags has what they lack, by the neighbour that leads to them.
	lags atomic.Pointer[map[string]farLag]

	mu    sync.Mutex
	grown map[*topic.Topic]bool
}

func (r *reach) destinations(t *topic.Topic) []string {
	if far := r.far.Load(); far != nil && len(*far) > 0 && t.Name().Persistent() && t.Policy().Replication == nil {
		return (*far)[t.Name().Namespace()]
	}
	return nil
}

// note is on the path of every publish.
func (r *reach) note(t *topic.Topic) {
	if len(r.destinations(t)) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.grown == nil {
		r.grown = map[*topic.Topic]bool{}
		alarm.Wake(r.wanted)
	}
	r.grown[t] = true
}

func (m *Manager) findFar() {
	far := map[names.Namespace][]string{}
	for _, ns := range m.o.Catalog.Namespaces("") {
		for _, r := range m.policies(ns).Routes {
			if r.From == m.cluster && r.Via != "" {
				far[ns] = append(far[ns], r.To)
			}
		}
	}
	if before := m.reach.far.Swap(&far); len(far) > 0 && (before == nil || !maps.EqualFunc(*before, far, slices.Equal)) {
		for _, t := range m.o.Broker.Loaded() {
			m.reach.note(t)
		}
	}
}

// goal is a position that a destination's hold may move to, once it has so many
// entries of each of this cluster's origins. It stands until it is met, or a
// destination that is always a little behind would meet none.
type goal struct {
	position uint64
	counts   map[segment.LogID]uint64
	// since is when it was set, and reofferAt when to look for what holds it up.
	since, reofferAt time.Time
	// have is what the destination was last known to have, and lacks how many of the
	// topic's entries that leaves.
	have  map[segment.LogID]uint64
	lacks uint64
}

// farLag is what the destinations behind one neighbour are overdue to confirm.
type farLag struct {
	clusters       []string
	entries, bytes uint64
	since          time.Time
}

// measureFar sums up the goals that have stood for longer than asking takes.
func (m *Manager) measureFar(goals map[*topic.Topic]map[string]*goal) {
	lags := map[string]farLag{}
	for t, open := range goals {
		counted := map[string]uint64{}
		for cluster, g := range open {
			path := pathTo(m.policies(t.Name().Namespace()), m.cluster, cluster)
			if len(path) < 2 || g.lacks == 0 || time.Since(g.since) < grace {
				continue
			}
			next := path[1]
			lag, more := lags[next], g.lacks-min(g.lacks, counted[next])
			counted[next] += more
			lag.entries, lag.bytes = lag.entries+more, lag.bytes+more*t.MeanEntryBytes()
			if lag.since.IsZero() || g.since.Before(lag.since) {
				lag.since = g.since
			}
			if at, listed := slices.BinarySearch(lag.clusters, cluster); !listed {
				lag.clusters = slices.Insert(lag.clusters, at, cluster)
			}
			lags[next] = lag
		}
	}
	m.reach.lags.Store(&lags)
}

func (m *Manager) keepReach() {
	goals := map[*topic.Topic]map[string]*goal{}
	for {
		if len(goals) == 0 {
			select {
			case <-m.reach.wanted:
			case <-m.ctx.Done():
			}
		}
		if !alarm.Sleep(m.ctx, reachEvery) {
			return
		}
		m.reach.mu.Lock()
		for t := range m.reach.grown {
			if goals[t] == nil {
				goals[t] = map[string]*goal{}
			}
		}
		m.reach.grown = nil
		m.reach.mu.Unlock()

		var group errgroup.Group
		var unreachable sync.Map
		group.SetLimit(reachAtOnce)
		for t, open := range goals {
			group.Go(func() error {
				m.pursue(t, open, &unreachable)
				return nil
			})
		}
		_ = group.Wait() // No job returns an error.
		maps.DeleteFunc(goals, func(_ *topic.Topic, open map[string]*goal) bool { return len(open) == 0 })
		m.measureFar(goals)
	}
}

// pursue moves a topic's holds as far as it can, and leaves the goals that are not met.
func (m *Manager) pursue(t *topic.Topic, open map[string]*goal, unreachable *sync.Map) {
	ctx, cancel := context.WithTimeout(m.ctx, stepTimeout)
	defer cancel()
	destinations := m.reach.destinations(t)
	maps.DeleteFunc(open, func(cluster string, _ *goal) bool { return t.Closed() || !slices.Contains(destinations, cluster) })
	h, err := t.Holdings(ctx)
	if err != nil {
		if !t.Closed() {
			m.reach.note(t)
		}
		return
	}
	counts, now := countsOf(h.Marks, m.cluster), time.Now()
	for _, cluster := range destinations {
		hold := topic.LinkHold(cluster)
		latest := &goal{position: h.Open, counts: counts, since: now, reofferAt: now.Add(reofferAfter)}
		if t.Hold(hold) >= latest.position {
			delete(open, cluster)
			continue
		} else if open[cluster] == nil {
			open[cluster] = latest
		}
		var theirs map[segment.LogID]uint64
		path := route{t.Name().Namespace(), cluster}
		_, down := unreachable.Load(path)
		if !down && !latest.metBy(nil) {
			// After an error the hold stays, and the next round asks again.
			if theirs, err = Ask[map[segment.LogID]uint64](ctx, m, cluster, OfTopic(t.Name()), opCounts, struct{}{}); errors.Is(err, ErrNoPath) {
				unreachable.Store(path, nil)
				down = true
			}
		}
		if latest.metBy(theirs) {
			t.SetLinkHold(hold, latest.position)
			delete(open, cluster)
			continue
		} else if open[cluster].metBy(theirs) {
			t.SetLinkHold(hold, open[cluster].position)
			open[cluster] = latest
		}
		g := open[cluster]
		moving := theirs != nil && !maps.Equal(theirs, g.have)
		if theirs != nil {
			g.have = theirs
		} else if g.have == nil {
			g.have = m.countsBelow(ctx, t, h, t.Hold(hold))
		}
		g.lacks = 0
		for log, count := range counts {
			g.lacks += count - min(count, g.have[log])
		}
		if !down && !moving && !now.Before(g.reofferAt) {
			g.reofferAt = now.Add(min(now.Sub(g.since), reofferAtMost))
			_ = m.reoffer(ctx, t.Name(), cluster, g) // It is done again while the goal stands.
		}
	}
}

// countsBelow counts this cluster's entries before a position; nil if it cannot now.
func (m *Manager) countsBelow(ctx context.Context, t *topic.Topic, h topic.Holdings, position uint64) map[segment.LogID]uint64 {
	counts := countsOf(h.Marks, m.cluster)
	for log := range counts {
		mark, err := t.MarkFrom(ctx, h, topic.Origin{Cluster: m.cluster, Log: log}, position)
		if err != nil {
			return nil
		}
		counts[log] = mark.Next
	}
	return counts
}

func (g *goal) metBy(counts map[segment.LogID]uint64) bool {
	for log, count := range g.counts {
		if counts[log] < count {
			return false
		}
	}
	return true
}

func countsOf(marks map[topic.Origin]topic.Mark, cluster string) map[segment.LogID]uint64 {
	counts := map[segment.LogID]uint64{}
	for origin, mark := range marks {
		if origin.Cluster == cluster {
			counts[origin.Log] = mark.Next
		}
	}
	return counts
}

// answerCounts tells a cluster how many of its entries a topic has durably.
func (m *Manager) answerCounts(ctx context.Context, from string, subject Subject, _ struct{}) (map[segment.LogID]uint64, error) {
	t, err := m.o.Broker.Open(ctx, subject.Topic, false)
	if err != nil {
		return nil, err
	}
	marks, err := t.Marks(ctx)
	return countsOf(marks, from), err
}
