package scheduler

import (
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// giveUpAfter is how long a store may be down before its segments are copied
// elsewhere. A restart should not set off a storm of copying.
const giveUpAfter = time.Minute

// sealedGoal returns the goal of a sealed segment, and the stores that may meet it.
func sealedGoal(v *netmap.View, w wish, s *log.Segment, now time.Time) (goal, []*netmap.Node) {
	stores := keepers(v)
	if w.durability.Local && s.Rule.Regions > 1 {
		// A change of durability takes no copies away.
		w.durability = catalog.Durability{Regions: min(s.Rule.Regions, len(netmap.Regions(stores)))}
	}
	candidates := v.Where(func(n *netmap.Node) bool {
		if !s.Has(n.Store) {
			return writable(n) && !n.Full
		}
		return !n.Draining && !n.Failed && (n.Presence != netmap.Absent || now.Sub(n.LastHeard) < giveUpAfter)
	})
	// A member that is being filled stays the choice, unless its disk is full.
	candidates = slices.DeleteFunc(candidates, func(n *netmap.Node) bool { return n.Full && !s.WholeOn(n.Store) })

	g := goalFor(v, w.durability, homeOf(v, s))
	g.order = w.order
	switch {
	case slices.ContainsFunc(candidates, func(n *netmap.Node) bool { return n.Region == w.cold }):
		// A local rule counts the stores of one region, and must not fall with the move.
		g.rule.Acks = max(g.rule.Acks, min(s.Rule.Acks, 2, len(stores)))
		g.only, g.home, g.moving = "", w.cold, true
		g = g.gathered(candidates)
	case w.thrifty && g.only == "":
		// Copies that have crossed already are kept.
		whole := slices.DeleteFunc(slices.Clone(candidates), func(n *netmap.Node) bool { return !s.WholeOn(n.Store) })
		least := g.gathered(candidates)
		g.copies = max(least.copies, min(g.copies, len(whole)))
		g.regions = max(least.regions, min(g.regions, len(netmap.Regions(whole))))
	}
	return g, candidates
}

// mend returns the next step towards the copies that a sealed segment should
// have, and whether that changes anything. New members come first, not yet
// whole, for their stores to fill. Members that are no longer wanted go only
// once all the wanted ones are whole and satisfy the rule.
func mend(v *netmap.View, w wish, s log.Segment, now time.Time) (log.Segment, bool) {
	g, candidates := sealedGoal(v, w, &s, now)
	wanted := pick(candidates, g, s.ID.String(), s.Has)

	next := s
	next.Ensemble = slices.Clone(s.Ensemble)
	done := true
	for i := range wanted {
		if !s.Has(wanted[i].Store) && len(next.Ensemble) < log.MaxEnsemble {
			next.Ensemble = append(next.Ensemble, wanted[i])
		}
		// A copy on a store that is down cannot stand in for one that is dropped.
		wanted[i].Whole = s.WholeOn(wanted[i].Store)
		done = done && wanted[i].Whole && v.Store(wanted[i].Store).Presence == netmap.Present
	}
	if done && g.rule.SatisfiedBy(wanted) {
		next.Rule = g.rule
		next.Ensemble = slices.DeleteFunc(next.Ensemble, func(m log.Member) bool {
			isWanted := slices.ContainsFunc(wanted, func(w log.Member) bool { return w.Store == m.Store })
			// A store that is merely down keeps its copy until another has its place.
			n := v.Store(m.Store)
			return !isWanted && (n == nil || n.Draining || len(wanted) >= g.copies)
		})
		for i := range next.Ensemble {
			next.Ensemble[i].Region = v.Store(next.Ensemble[i].Store).Region
		}
	}
	return next, next.Rule != s.Rule || !slices.Equal(next.Ensemble, s.Ensemble)
}

// homeOf is the region of the segment's first member that is staying.
func homeOf(v *netmap.View, s *log.Segment) string {
	for _, m := range s.Ensemble {
		if n := v.Store(m.Store); n != nil && !n.Draining {
			return n.Region
		}
	}
	return s.Ensemble[0].Region
}

// wholeCopies lists the members that have all of a sealed segment and still
// belong to the cluster.
func wholeCopies(v *netmap.View, s *log.Segment) []log.Member {
	return slices.DeleteFunc(slices.Clone(s.Ensemble), func(m log.Member) bool { return !m.Whole || v.Store(m.Store) == nil })
}
