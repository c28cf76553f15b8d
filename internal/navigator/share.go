package navigator

import (
	"cmp"
	"math"
	"slices"
	"sort"
)

const (
	// Evening out starts when one move would lower the greater of two brokers' loads
	// by startGap, and goes on while one would by stopGap.
	startGap = 0.15
	stopGap  = 0.03
	// gapWeight makes a wide gap, as beside a new broker, ripen in two or three rounds.
	gapWeight = 2.5
	// comfortable is how much of their room the brokers that a region needs would use.
	comfortable = 0.8
)

// share evens out the brokers of each region.
func (p *planner) share() {
	// Lightest first. Topics that are about to leave anyway are not moved twice.
	held := make([][]int, len(p.brokers))
	for _, i := range slices.Backward(p.search.movable) {
		it := &p.items[i]
		if n := it.owner; !it.idle() && !p.search.forced[i] && p.at[i] == n && p.brokers[p.target[i]].region == p.brokers[n].region && !p.held(i) {
			held[n] = append(held[n], i)
		}
	}
	for r, nodes := range p.open {
		if len(nodes) > 1 {
			p.even(p.m.Regions[r].Name, slices.Clone(nodes), held)
		}
	}
}

// level is how loaded node n would be with more cores in use.
func (p *planner) level(n int, more float64) float64 {
	return (p.nodes[n].CPU + more) * p.brokers[n].perRoom.CPU
}

func (p *planner) even(region string, nodes []int, held [][]int) {
	var used, room float64
	for _, n := range nodes {
		used, room = used+p.nodes[n].CPU, room+p.brokers[n].room.CPU
	}
	for started := false; ; started = true {
		slices.SortFunc(nodes, func(a, b int) int { return cmp.Or(cmp.Compare(p.level(a, 0), p.level(b, 0)), a-b) })
		from, to, k, gap := p.evening(nodes, held, used/room)
		if !started && !p.round.regionRipe(region, gapWeight*(gap-startGap)) {
			return
		}
		if k < 0 {
			p.round.evened(region)
			return
		}
		if p.left <= 0 {
			return
		}
		i := held[from][k]
		held[from] = slices.Delete(held[from], k, k+1)
		gain := p.costIn(p.layout, i, from) - p.costIn(p.layout, i, to)
		p.put(i, to)
		p.record(i, gain, false)
	}
}

// evening finds the next move among nodes, which are sorted by level: of the topic
// held[from][k], or none if k is -1. gap is how far apart the two nodes are.
func (p *planner) evening(nodes []int, held [][]int, mean float64) (from, to, k int, gap float64) {
	for low, to := range nodes {
		for _, from := range slices.Backward(nodes[low+1:]) {
			topics, high := held[from], p.level(from, 0)
			after := func(k int) float64 { return p.level(to, p.items[topics[k]].usage.CPU) }
			if len(topics) == 0 || after(0) >= (1-stopGap)*high {
				continue
			}
			// The heaviest that takes neither past the mean makes for the fewest moves.
			k := sort.Search(len(topics), func(k int) bool {
				return after(k) > min(mean, (1-stopGap)*high) || p.level(from, -p.items[topics[k]].usage.CPU) < mean
			})
			if k = max(k-1, 0); p.harmless(topics[k], from, to) {
				return from, to, k, 1 - after(0)/high
			}
		}
	}
	return -1, -1, -1, 0
}

// harmless reports whether a move within a region fits, and gives the search no
// cause to undo it.
func (p *planner) harmless(i, from, to int) bool {
	saved, _ := p.burden(i, from)
	added, fill := p.burden(i, to)
	return !overfull(fill) && added-saved < p.search.fares[i]/2
}

// needs counts the brokers, like those it has, that each region would need if room
// were no object.
func (s *search) needs() []Need {
	wanted := make([]usage, len(s.m.Regions))
	for i := range s.items {
		it, row := &s.items[i], s.row(i)
		if len(row) == 0 || s.at[i] < 0 {
			continue
		}
		r := s.brokers[s.at[i]].region
		if least := slices.Min(row); !it.idle() && least+s.fares[i] < (1-margin)*row[r] {
			r = slices.Index(row, least)
		}
		wanted[r].add(&it.usage, 1)
	}
	needs := make([]Need, len(wanted))
	// One is needed for a region's clients to connect to, also while all of its own are
	// down. An autoscaler that was told of none would never bring the region back.
	for _, b := range s.brokers {
		if b.region >= 0 {
			needs[b.region].Need = 1
		}
	}
	for r, nodes := range s.open {
		if needs[r].Region, needs[r].Have = s.m.Regions[r].Name, len(nodes); len(nodes) == 0 {
			continue
		}
		brokers := 1.0
		for k, amount := range wanted[r].list() {
			room := 0.0
			for _, n := range nodes {
				room += s.brokers[n].room.list()[k]
			}
			brokers = max(brokers, amount/(comfortable*room)*float64(len(nodes)))
		}
		needs[r].Need = int(math.Ceil(min(brokers, math.MaxInt32)))
	}
	return needs
}
