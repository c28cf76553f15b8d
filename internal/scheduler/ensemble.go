package scheduler

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"
	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// placement is a rule and an ensemble for a new segment.
type placement struct {
	rule     log.Rule
	ensemble []log.Member
	// full says that the rule needs a store that is full. Such a segment still
	// takes acks and checkpoints.
	full bool
}

func writable(n *netmap.Node) bool {
	return n != nil && n.Store != "" && n.Reachable && !n.Draining && !n.Failed
}

// place chooses where the next segment of a topic owned by this node goes. key
// spreads topics over equally good stores.
func place(v *netmap.View, w wish, key string, avoid []segment.StoreID) (placement, error) {
	g := goalFor(v, w.durability, v.Self.Region)
	if region, ok := survivor(v); ok && w.durability == (catalog.Durability{}) {
		g = localGoal(keepers(v), region)
	}
	g.order = w.order
	var ensemble []log.Member
	for _, full := range []bool{false, true} {
		candidates := v.Where(func(n *netmap.Node) bool {
			return writable(n) && (full || !n.Full) && !slices.Contains(avoid, n.Store)
		})
		wanted := g
		if w.thrifty {
			wanted = g.gathered(candidates)
		}
		if ensemble = pick(candidates, wanted, key, nil); g.rule.SatisfiedBy(ensemble) {
			return placement{rule: g.rule, ensemble: ensemble, full: full}, nil
		}
	}
	return placement{}, fmt.Errorf("durability %s needs %s, and only %s in %s can be used",
		w.durability, g.rule, english.Plural(len(ensemble), "store", ""), english.Plural(regionsOf(ensemble), "region", ""))
}

// pick chooses stores one by one. It prefers, in this order: a region that has
// no copy yet, while the goal wants more regions; the region that the segment is
// moving to; a store that already holds it; the goal's order; the nearest; a zone
// that has no copy yet; and by lot, with more tickets for more free disk.
func pick(candidates []*netmap.Node, g goal, key string, holds func(segment.StoreID) bool) []log.Member {
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(n *netmap.Node) bool { return g.only != "" && n.Region != g.only })
	var chosen []*netmap.Node
	var ensemble []log.Member
	for len(chosen) < g.copies && len(candidates) > 0 {
		spread := regionsOf(ensemble) < g.regions
		taken := func(n *netmap.Node, byZone bool) bool {
			return slices.ContainsFunc(chosen, func(c *netmap.Node) bool { return c.Region == n.Region && (!byZone || c.Zone == n.Zone) })
		}
		best := slices.MinFunc(candidates, func(a, b *netmap.Node) int {
			return cmp.Or(
				falseFirst(spread && taken(a, false), spread && taken(b, false)),
				falseFirst(g.moving && a.Region != g.home, g.moving && b.Region != g.home),
				falseFirst(holds != nil && !holds(a.Store), holds != nil && !holds(b.Store)),
				cmp.Compare(g.rank(a.Region), g.rank(b.Region)),
				cmp.Compare(distance(a, g.home), distance(b, g.home)),
				falseFirst(taken(a, true), taken(b, true)),
				cmp.Compare(lot(key, a.Name, float64(a.DiskFree)), lot(key, b.Name, float64(b.DiskFree))),
			)
		})
		chosen, ensemble = append(chosen, best), append(ensemble, log.Member{Store: best.Store, Region: best.Region})
		candidates = slices.DeleteFunc(candidates, func(n *netmap.Node) bool { return n == best })
	}
	return ensemble
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// lot is weighted rendezvous hashing: over many keys, each node draws the
// lowest lot in proportion to its weight.
func lot(key, node string, weight float64) float64 {
	uniform := (float64(xxhash.Sum64String(key+"\x00"+node)>>11) + 0.5) / (1 << 53)
	return -math.Log(uniform) / max(weight, 1)
}

func regionsOf(members []log.Member) int {
	regions := 0
	for i, m := range members {
		if !slices.ContainsFunc(members[:i], func(earlier log.Member) bool { return earlier.Region == m.Region }) {
			regions++
		}
	}
	return regions
}

// regionNames lists the regions of some members, by name.
func regionNames(members []log.Member) []string {
	regions := make([]string, len(members))
	for i, m := range members {
		regions[i] = m.Region
	}
	slices.Sort(regions)
	return slices.Compact(regions)
}

// suits reports whether an open segment is as good as the placement that a new
// one would get.
func suits(v *netmap.View, open *log.Segment, fresh placement) bool {
	for _, m := range open.Ensemble {
		if n := v.Store(m.Store); !writable(n) || n.Region != m.Region || n.Full && !fresh.full {
			return false
		}
	}
	return open.Rule == fresh.rule && len(open.Ensemble) >= len(fresh.ensemble) && regionsOf(open.Ensemble) == regionsOf(fresh.ensemble)
}
