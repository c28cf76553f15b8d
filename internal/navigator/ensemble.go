package navigator

import (
	"cmp"
	"math"
	"slices"
)

const (
	// spareWeight is how much the delay counts of a copy that acks do not wait for.
	// They do when another fails.
	spareWeight = 0.05
	// An ensemble is kept until it costs this much more than the best, and keepMs.
	keepMargin = 0.2
	keepMs     = 3
	// Even a copy that no ack waits for leaves a path that is strayFactor times as
	// long as the best ensemble's longest, and strayMs more.
	strayFactor = 2
	strayMs     = 50
)

// shape is what durability asks of the ensembles of owners in one region.
type shape struct {
	// home is the region of the first copy, or -1 if any will do.
	home int
	// There are copies in regions, and an ack waits for acks in ackRegions.
	copies, regions, acks, ackRegions int
}

func (c *class) shapeAt(owner int) shape {
	if len(c.stores) == 0 {
		return shape{home: -1}
	}
	if c.policy.Local {
		home := c.nearest(owner, func(r int) bool { return slices.Contains(c.stores, r) })
		copies := min(c.m.Regions[home].Stores, usualCopies)
		return shape{home: home, copies: copies, regions: 1, acks: min(copies, 2), ackRegions: 1}
	}
	s := shape{home: -1, ackRegions: min(cmp.Or(max(c.policy.AckRegions, 0), 2), len(c.stores))}
	stores, atHome := 0, 0
	for _, r := range c.stores {
		stores += min(c.m.Regions[r].Stores, usualCopies)
		if r == owner {
			s.home, atHome = r, min(c.m.Regions[r].Stores, usualCopies)
		}
	}
	s.acks = max(s.ackRegions, min(2, stores))
	s.copies = min(max(usualCopies, s.ackRegions+1), stores)
	s.regions = min(s.copies, len(c.stores))
	if c.policy.Goal == Cost {
		// Nothing crosses that the rule does not need.
		further := max(atHome-1, 0)
		s.regions = min(max(s.ackRegions, s.acks-further), len(c.stores))
		s.copies = min(s.copies, max(s.regions+further, s.acks))
	}
	return s
}

// ensemble appends to chosen the region of each copy: the owner's, those that acks
// wait for, and the rest. A copy is cheaper where it saves a feed.
func (c *class) ensemble(t *traffic, s *site, chosen []int) []int {
	if s.shape.home >= 0 {
		chosen = append(chosen, s.shape.home)
	}
	awaited := max(s.shape.ackRegions, s.shape.acks-(s.shape.copies-s.shape.regions))
	waited := 0.0
	for len(chosen) < s.shape.regions {
		best, least := -1, math.Inf(1)
		for _, r := range c.stores {
			if slices.Contains(chosen, r) {
				continue
			}
			l := &s.links[r]
			wait := spareWeight * l.out.wait
			if len(chosen) < awaited && l.out.wait > waited {
				wait += l.out.wait - waited
			}
			cost := t.published.Entries*wait + c.billWeight*t.published.Bytes*(l.out.price+l.storage)
			for i := range t.flows {
				if f := &t.flows[i]; f.Region == r {
					cost += f.Consumed.Entries*(l.out.wait-l.feed.wait)/2 - c.billWeight*t.fed(f)*l.feed.price
				}
			}
			if best < 0 || cost < least || cost == least && l.out.ms < s.links[best].out.ms {
				best, least = r, cost
			}
		}
		chosen, waited = append(chosen, best), max(waited, s.links[best].out.wait)
	}
	for i := range s.shape.regions {
		for n := 1; n < c.m.Regions[chosen[i]].Stores && len(chosen) < s.shape.copies; n++ {
			chosen = append(chosen, chosen[i])
		}
	}
	return chosen
}

// confirmation returns the path to the slowest copy that an ack waits for.
func (s *site) confirmation(ensemble []int) *leg {
	var slowest *leg
	for _, r := range ensemble {
		l := &s.links[r].out
		if slowest != nil && l.ms >= slowest.ms {
			continue
		}
		acks, regions := 0, 0
		for i, other := range ensemble {
			if s.links[other].out.ms <= l.ms {
				acks++
				if !slices.Contains(ensemble[:i], other) {
					regions++
				}
			}
		}
		if acks >= s.shape.acks && regions >= s.shape.ackRegions {
			slowest = l
		}
	}
	if slowest == nil {
		return &unconfirmed
	}
	return slowest
}

// unconfirmed is what a publish waits for if its stores cannot meet the rule.
var unconfirmed = leg{ms: cutMs, wait: cutMs * msWorth}

// Ensemble returns the region of each copy of a segment written in the region
// owner. The owner's is first if it has a store, then those that acks wait for; a
// region that is to have several copies is repeated at the end. It has only allowed
// regions, so it falls short if they cannot meet the policy's durability.
func Ensemble(m *Map, owner int, p Policy, demand []Demand) []int {
	if !m.hasRegion(owner) {
		return nil
	}
	c := newClass(m, p)
	return c.ensemble(c.written(owner, demand), c.site(owner), nil)
}

// KeepEnsemble reports whether copies in the regions current are nearly as good as
// those that Ensemble would choose, so that a new segment is not worth opening.
func KeepEnsemble(m *Map, owner int, p Policy, demand []Demand, current []int) bool {
	c := newClass(m, p)
	if !m.hasRegion(owner) || slices.ContainsFunc(current, func(r int) bool { return !slices.Contains(c.stores, r) }) {
		return false
	}
	t, s := c.written(owner, demand), c.site(owner)
	chosen := c.ensemble(t, s, nil)
	if s.longest(current) > strayFactor*s.longest(chosen)+strayMs {
		return false
	}
	now, best := c.terms(t, s, current), c.terms(t, s, chosen)
	return c.objective(&now) <= (1+keepMargin)*c.objective(&best)+keepMs*c.waitWorth*t.published.Entries
}

// longest is the delay to an ensemble's furthest copy.
func (s *site) longest(ensemble []int) (ms float64) {
	for _, r := range ensemble {
		ms = max(ms, s.links[r].out.ms)
	}
	return ms
}

// written is the traffic that an ensemble makes a difference to: it leaves out how
// publishes get to the owner. A segment is opened to be written, so if nothing is
// published yet, a trickle is assumed.
func (c *class) written(owner int, demand []Demand) *traffic {
	t := &traffic{}
	c.gather(t, demand, 1)
	if t.published.Entries == 0 {
		c.gather(t, []Demand{{Region: owner, Published: Rate{Bytes: usualEntryBytes, Entries: 1}}}, 1)
	}
	t.doorstep = terms{}
	for i := range t.flows {
		t.flows[i].Published = Rate{}
	}
	return t
}
