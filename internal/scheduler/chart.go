package scheduler

import (
	"reflect"
	"slices"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// charts remembers the latest chart, and the view that it was drawn from.
type charts struct {
	mu     sync.Mutex
	view   *netmap.View
	latest *navigator.Map
}

// Chart is the navigator's map of the cluster as this node sees it. It is shared,
// so Clone it to change it. A node's Base is all that it uses, its topics included.
// Its version counts the changes that this node has seen.
func (s *Scheduler) Chart() *navigator.Map {
	c := &s.charts
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := s.nodes.View(); v != c.view {
		prices, _ := s.catalog.Prices()
		c.view, c.latest = v, succeed(c.latest, draw(v, prices, s.ownerRegions()))
	}
	return c.latest
}

// succeed numbers the next chart, or keeps the last if nothing has changed.
func succeed(last, next *navigator.Map) *navigator.Map {
	if last != nil {
		if next.Version = last.Version; reflect.DeepEqual(last, next) {
			return last
		}
	}
	next.Version++
	return next
}

func draw(v *netmap.View, prices catalog.Prices, ownerRegions []string) *navigator.Map {
	regions := netmap.Regions(v.Nodes)
	m := &navigator.Map{Regions: make([]navigator.Region, len(regions)), Paths: make([][]navigator.Path, len(regions))}
	for i, from := range regions {
		m.Regions[i] = navigator.Region{Name: from, Compute: prices.ComputeIn(from), Storage: prices.StorageIn(from), Egress: make([]float64, len(regions))}
		m.Paths[i] = make([]navigator.Path, len(regions))
		for j, to := range regions {
			if i != j {
				p := v.Path(from, to)
				m.Paths[i][j] = navigator.Path{RoundTrip: p.RoundTrip.Seconds() * 1000, Loss: p.Loss, Bandwidth: p.Bandwidth, Cut: p.Cut}
				m.Regions[i].Egress[j] = prices.EgressBetween(from, to)
			}
		}
	}
	stores := keepers(v)
	for _, n := range stores {
		m.Regions[m.RegionIndex(n.Region)].Stores++
	}
	// A broker that misses a few probes stays open, or each pause would scatter its topics.
	standing := func(n *netmap.Node) bool {
		return n.Has(netmap.Broker) && n.Presence != netmap.Absent && !n.Draining && !n.Leaving
	}
	confined := slices.ContainsFunc(v.Nodes, func(n *netmap.Node) bool { return standing(n) && slices.Contains(ownerRegions, n.Region) })
	for _, n := range v.Where(func(n *netmap.Node) bool { return n.Has(netmap.Broker) }) {
		outside := confined && !slices.Contains(ownerRegions, n.Region)
		m.Nodes = append(m.Nodes, navigator.Node{
			Name: n.Name, Region: m.RegionIndex(n.Region), Starved: v.Starvation(n),
			Capacity: navigator.Resources{CPU: n.Cores, Memory: float64(n.MemoryBytes), Network: n.Bandwidth},
			Base:     navigator.Resources{CPU: n.CPU * n.Cores, Memory: n.Memory * float64(n.MemoryBytes), Network: n.Network * n.Bandwidth},
			Closed:   !standing(n) || outside, Shadows: standing(n) && outside, Store: slices.Contains(stores, n),
		})
	}
	return m
}
