package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	// A busy topic looks for better regions every rivalEvery, and ends its open segment
	// for them once they have been the same for rivalFor.
	rivalEvery = 2 * time.Second
	rivalFor   = 10 * time.Second
)

func navigatorPolicy(durability catalog.Durability, p *policy.Effective) navigator.Policy {
	return navigator.Policy{Goal: navigator.Goal(p.Goal), Regions: p.Regions, Local: durability.Local, AckRegions: durability.Regions}
}

// wishFor is the wish for a new segment of a topic that this node owns.
func (s *Scheduler) wishFor(chart *navigator.Map, ns names.Namespace, demand []navigator.Demand, current []log.Member) wish {
	durability, p := s.durability(ns), s.catalog.NamespacePolicy(ns)
	v := s.nodes.View()
	order := func() []string {
		return slices.Clip(rank(chart, v.Self.Region, navigatorPolicy(durability, p), demand, current))
	}
	if len(demand) > 0 {
		return wishOf(durability, p, order())
	}
	key := orderKey{freshKey{policy: p, durability: durability}, chart}
	for _, m := range current {
		key.order += m.Region + ","
	}
	s.memo.lock(v)
	defer s.memo.mu.Unlock()
	known, ok := s.memo.orders[key]
	if !ok {
		known = order()
		s.memo.orders[key] = known
	}
	return wishOf(durability, p, known)
}

// rank returns the regions that the navigator chooses for the copies of a segment
// written in home, best first. Those of the current ensemble keep their place unless
// others are clearly better.
func rank(chart *navigator.Map, home string, p navigator.Policy, demand []navigator.Demand, current []log.Member) (order []string) {
	owner := chart.RegionIndex(home)
	if owner < 0 {
		return nil
	}
	var chosen []int
	for _, m := range current {
		chosen = append(chosen, chart.RegionIndex(m.Region))
	}
	if len(chosen) == 0 || !navigator.KeepEnsemble(chart, owner, p, demand, chosen) {
		chosen = navigator.Ensemble(chart, owner, p, demand)
	}
	for _, r := range chosen {
		if name := chart.Regions[r].Name; !slices.Contains(order, name) {
			order = append(order, name)
		}
	}
	return order
}

// byStoragePrice ranks the regions of an ensemble, cheapest first.
func byStoragePrice(chart *navigator.Map, ensemble []log.Member) (order []string) {
	for _, m := range ensemble {
		if chart.RegionIndex(m.Region) >= 0 {
			order = append(order, m.Region)
		}
	}
	slices.SortStableFunc(order, func(a, b string) int {
		return cmp.Compare(chart.Regions[chart.RegionIndex(a)].Storage, chart.Regions[chart.RegionIndex(b)].Storage)
	})
	return order
}

// rival follows the regions that would be better than an open segment's.
type rival struct {
	regions       string
	since, looked time.Time
}

// prevails reports whether better has named the same regions for long enough. It asks
// only now and then, and never for a topic that has been idle.
func (r *rival) prevails(now time.Time, better func() string) bool {
	if pause := now.Sub(r.looked); pause > rivalFor {
		*r = rival{looked: now}
	} else if pause >= rivalEvery {
		if regions := better(); regions != r.regions {
			r.regions, r.since = regions, now
		}
		r.looked = now
	}
	return r.regions != "" && r.looked.Sub(r.since) >= rivalFor
}
