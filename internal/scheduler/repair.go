package scheduler

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	amendConcurrency = 256
	// repairGrace hides the moment for which the farthest copy of a segment that
	// was just sealed is not yet known to be whole.
	repairGrace = 3 * time.Second
)

// Repair plans the copies of sealed segments until the context ends. It only
// edits their ensembles; each store then fetches what it lacks and frees what it
// no longer needs. The first live node by name does the planning. If two think
// that they are first, each edit is still a compare-and-swap.
func (s *Scheduler) Repair(ctx context.Context) {
	follower := s.catalog.Logs().Follow()
	s.nodes.Subscribe(func(*netmap.View) { follower.Poke() })
	defer s.catalog.WatchNamespaces(func(names.Namespace) { follower.Poke() })()
	var shortSince time.Time
	follower.Run(ctx, s.logger, "plan repairs", func(ctx context.Context) (again bool, err error) {
		v := s.nodes.View()
		if live := v.Where(func(n *netmap.Node) bool { return n.Presence != netmap.Absent }); len(live) == 0 || live[0] != v.Self {
			s.repairs.Store(new([]health.Condition))
			return false, nil
		}
		tally, err := s.planRepairs(ctx, v)
		if tally.short+tally.lost+tally.outside == 0 {
			shortSince = time.Time{}
		} else if shortSince.IsZero() {
			shortSince = time.Now()
		}
		conditions := tally.conditions(shortSince)
		s.repairs.Store(&conditions)
		tombstones := s.catalog.Logs().ForgetTombstones(freedEverywhere(v))
		return tally.edited > 0 || tally.filling+tally.short+tally.outside > 0 || tombstones, err
	})
}

// freedEverywhere is the revision up to which no node needs the tombstones of
// deleted logs. A node that is away may not have heard of any.
func freedEverywhere(v *netmap.View) int64 {
	freed := int64(math.MaxInt64)
	for _, n := range v.Nodes {
		if !n.Reachable {
			return 0
		} else if n.Store != "" {
			freed = min(freed, n.Freed)
		}
	}
	return freed
}

// RepairConditions reports segments that lack copies or are outside their regions, on
// the node that plans repairs.
func (s *Scheduler) RepairConditions() []health.Condition {
	return slices.DeleteFunc(slices.Clone(*s.repairs.Load()), func(c health.Condition) bool {
		return c.Code != health.OutsideRegions && time.Since(c.Since) < repairGrace
	})
}

// tally counts segments by what they need.
type tally struct {
	edited, filling, short, lost, outside int
	shortBytes                            int64
	lostTopic, outsideTopic               names.Topic
}

func (s *Scheduler) planRepairs(ctx context.Context, v *netmap.View) (tally, error) {
	var t tally
	all, err := s.catalog.Logs().AllSealed(ctx)
	if err != nil {
		return t, err
	}
	byLog := map[segment.LogID][]directory.Listed{}
	for first, end := 0, 1; first < len(all); end++ {
		if end == len(all) || all[end].ID.Log != all[first].ID.Log {
			byLog[all[first].ID.Log], first = all[first:end], end
		}
	}
	// Going through all heads is several times quicker than looking each one up.
	heads, err := s.catalog.Logs().AllHeads(ctx)
	if err != nil {
		return t, err
	}
	unfenceable := map[segment.LogID]bool{}
	for id, head := range heads {
		if head.Open != nil && !head.Open.Fenceable(func(store segment.StoreID) bool { return v.Store(store) != nil }) {
			unfenceable[id] = true
		}
	}
	chart, now := s.Chart(), time.Now()
	var group errgroup.Group
	group.SetLimit(amendConcurrency)
	var segments []log.Segment
	for id, name := range s.catalog.EachLog() {
		if unfenceable[id] {
			t.lost, t.lostTopic = t.lost+1, name
		} else if p := s.catalog.NamespacePolicy(name.Namespace()); len(p.Regions) > 0 {
			if head, _ := s.catalog.Logs().Head(id); head.Open != nil && strays(p, head.Open.Ensemble) {
				t.outside, t.outsideTopic = t.outside+1, name
			}
		}
		sealed := byLog[id]
		if len(sealed) == 0 {
			continue
		}
		segments = segments[:0]
		for i := range sealed {
			segments = append(segments, sealed[i].Segment)
		}
		p, durability, confined := s.catalog.PolicyOf(name), s.durability(name.Namespace()), s.viewFor(name.Namespace())
		for i, w := range sealedWishes(confined, chart, durability, p, segments, now) {
			next, changed := mend(confined, w, segments[i], now)
			if strays(p, next.Ensemble) {
				t.outside, t.outsideTopic = t.outside+1, name
			} else {
				t.countShort(confined, w, &next, now)
			}
			if next.Object == nil && len(wholeCopies(v, &next)) == 0 {
				t.lost, t.lostTopic = t.lost+1, name
			}
			if listed := (directory.Listed{Segment: next, Revision: sealed[i].Revision}); changed {
				t.edited++
				group.Go(func() error { return s.catalog.Logs().Amend(ctx, listed) })
			}
		}
	}
	return t, group.Wait()
}

// sealedWishes yields the index and the wish of each of a log's sealed segments that
// is on stores.
func sealedWishes(v *netmap.View, chart *navigator.Map, durability catalog.Durability, p *policy.Effective, sealed []log.Segment, now time.Time) iter.Seq2[int, wish] {
	return func(yield func(int, wish) bool) {
		var cold int
		if p.Cold.Region() != "" {
			cold = log.ColdPrefix(sealed, p.Cold.After, p.Cold.HotBytes, now)
		}
		var home string
		var order []string
		for i := range sealed {
			if sealed[i].Offloaded() {
				continue
			}
			if at := homeOf(v, &sealed[i]); at != home {
				home, order = at, rank(chart, at, navigatorPolicy(durability, p), nil, nil)
			}
			w := wishOf(durability, p, order)
			if i < cold {
				w.cold, w.order = p.Cold.Region(), byStoragePrice(chart, sealed[i].Ensemble)
			}
			if !yield(i, w) {
				return
			}
		}
	}
}

// countShort counts a segment that has some copies, and fewer than it should. A move to
// the cold region leaves it with all that it had, so that is no fault.
func (t *tally) countShort(v *netmap.View, w wish, s *log.Segment, now time.Time) {
	g, _ := sealedGoal(v, w, s, now)
	whole := wholeCopies(v, s)
	short := len(whole) < len(s.Ensemble) || len(whole) < g.copies
	if g.moving {
		short = !g.rule.SatisfiedBy(whole)
	}
	if short && len(whole) > 0 {
		t.short, t.shortBytes = t.short+1, t.shortBytes+s.Bytes
	}
	if len(whole) < len(s.Ensemble) {
		t.filling++
	}
}

func (t *tally) conditions(since time.Time) []health.Condition {
	var conditions []health.Condition
	if t.short > 0 {
		conditions = append(conditions, health.Condition{
			Code: health.CopiesMissing, Severity: health.Warning, Subject: "cluster", Since: since,
			Problem: fmt.Sprintf("there are too few copies of %s (%s)", english.Plural(t.short, "segment", ""), humanize.IBytes(uint64(t.shortBytes))),
			Advice:  "They are copied as soon as a store can take them. If the number does not fall, bring back the stores that are down, free space on full ones, or add one.",
		})
	}
	if t.outside > 0 {
		conditions = append(conditions, health.Condition{
			Code: health.OutsideRegions, Severity: health.Warning, Subject: "cluster", Since: since,
			Problem: fmt.Sprintf("copies of %s are still outside their namespace's allowed regions, for example in %s", english.Plural(t.outside, "segment", ""), t.outsideTopic),
			Advice:  "Each goes once the allowed regions have their copies. If the number does not fall, bring back the stores that are down, or free space on full ones.",
		})
	}
	if t.lost > 0 {
		conditions = append(conditions, health.Condition{
			Code: health.DataLost, Severity: health.Critical, Subject: "cluster", Since: since,
			Problem: fmt.Sprintf("no whole copy is left of %s, for example in %s: the copies are damaged, or were on stores that have been removed", english.Plural(t.lost, "segment", ""), t.lostTopic),
			Advice:  "Some of their messages cannot be read, and a topic that lost its latest segment cannot be used. Delete it to start afresh.",
		})
	}
	return conditions
}
