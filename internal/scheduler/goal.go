// Package scheduler decides where things go: which stores keep a segment, which
// broker serves a topic, and what moves when load or membership changes.
//
// Each decision is a pure function of a [netmap.View] (goal.go, ensemble.go,
// mend.go, brokers.go), confined to a namespace's allowed regions (regions.go).
// [Scheduler] applies them to the running node. Every
// node decides for itself, so there is no scheduler to lose: a takeover never
// waits for one.
package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// usualCopies is how many copies a segment gets if there are stores enough.
const usualCopies = 3

// wish is what a namespace asks of a segment's copies, within its allowed regions.
type wish struct {
	durability catalog.Durability
	// thrifty keeps them in no more regions than the rule needs.
	thrifty bool
	// order ranks regions. Those that it leaves out follow by distance.
	order []string
	// cold is the region that a sealed segment is due to move to, if it is.
	cold string
}

func wishOf(durability catalog.Durability, p *policy.Effective, order []string) wish {
	return wish{durability: durability, thrifty: p.Goal == policy.GoalCost, order: order}
}

// goal is what a segment's copies should be like.
type goal struct {
	rule log.Rule
	// copies and regions are wanted; only the rule is required.
	copies, regions int
	// only, if set, is the one region that may hold copies.
	only string
	// home is where copies go once enough regions have one.
	home string
	// order ranks regions ahead of their distance from home.
	order []string
	// moving says that a store in home is better than one elsewhere that has the segment.
	moving bool
}

// rank is a region's place in the order.
func (g *goal) rank(region string) int {
	if i := slices.Index(g.order, region); i >= 0 {
		return i
	}
	return len(g.order)
}

// gathered returns the goal with as few copies outside home as its rule allows.
func (g goal) gathered(candidates []*netmap.Node) goal {
	inHome := 0
	for _, n := range candidates {
		if n.Region == g.home {
			inHome++
		}
	}
	g.regions, g.copies = g.rule.Regions, max(g.rule.Acks, min(max(g.copies, usualCopies), inHome+g.rule.Regions-1))
	return g
}

// keepers are the stores that the cluster counts on, whether up or not. Rules
// follow them and not the live stores, so that a failure never lowers one.
func keepers(v *netmap.View) []*netmap.Node {
	return v.Where(func(n *netmap.Node) bool { return n.Store != "" && !n.Draining })
}

// goalFor turns a namespace's durability into a goal for a segment written in,
// or belonging to, the region home.
func goalFor(v *netmap.View, durability catalog.Durability, home string) goal {
	stores := keepers(v)
	if durability.Local {
		return localGoal(stores, home)
	}
	regions := len(netmap.Regions(stores))
	needed := cmp.Or(durability.Regions, min(max(regions, 1), 2))
	copies := min(max(usualCopies, needed+1), len(stores))
	return goal{
		rule:   log.Rule{Acks: max(needed, min(2, len(stores))), Regions: needed},
		copies: copies, regions: min(copies, regions), home: home,
	}
}

// localGoal keeps copies in home or, if that has no store, in the nearest
// region that has.
func localGoal(stores []*netmap.Node, home string) goal {
	count := 0
	if len(stores) > 0 {
		home = slices.MinFunc(stores, func(a, b *netmap.Node) int {
			return cmp.Compare(distance(a, home), distance(b, home))
		}).Region
	}
	for _, n := range stores {
		if n.Region == home {
			count++
		}
	}
	return goal{
		rule:   log.Rule{Acks: min(max(count, 1), 2), Regions: 1},
		copies: min(count, usualCopies), regions: 1, only: home, home: home,
	}
}

// survivor names the region that is left when a cluster keeps its data in two
// and the other's stores have failed, or nobody hears from them. The default durability then goes on in that
// one. Opening such a segment takes a write to etcd, so only the side that has
// the majority there can.
func survivor(v *netmap.View) (region string, ok bool) {
	stores := keepers(v)
	if len(netmap.Regions(stores)) != 2 {
		return "", false
	}
	left := netmap.Regions(slices.DeleteFunc(stores, func(n *netmap.Node) bool { return n.Presence == netmap.Absent || n.Failed }))
	if len(left) != 1 {
		return "", false
	}
	return left[0], true
}

// distance ranks nodes: those in home first, then by round trip in steps that
// hide jitter, and last those never heard from.
func distance(n *netmap.Node, home string) time.Duration {
	const step = 5 * time.Millisecond
	switch {
	case n.Region == home:
		return 0
	case !n.Reachable && n.RoundTrip == 0:
		return time.Hour
	}
	return step + n.RoundTrip.Round(step)
}
