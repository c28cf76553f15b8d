package navigator

import (
	"cmp"
	"math"
	"slices"
)

const (
	// auctionRounds and auctionBids, for each topic, end an auction that cannot clear.
	auctionRounds = 40
	auctionBids   = 6
	// auctionStep takes a price a little past the last bid, so that ties end.
	auctionStep = 1.01
)

// market has each region's room, the demand for it and its price, by resource.
type market struct {
	*search
	room, wanted, prices [][3]float64
	// bidders lists the topics that want each region.
	bidders [][]int
}

// auction returns a region for each movable topic. It raises the price of a
// resource in a region until those that gain least by it go elsewhere.
func (s *search) auction() (regions []int) {
	count := len(s.m.Regions)
	m := market{search: s, room: make([][3]float64, count), wanted: make([][3]float64, count), prices: make([][3]float64, count), bidders: make([][]int, count)}
	for _, i := range s.movable {
		s.put(i, -1)
	}
	for r, nodes := range s.open {
		for _, n := range nodes {
			taken := s.nodes[n].list()
			for k, room := range s.brokers[n].room.list() {
				m.room[r][k] += max(room-taken[k], 0)
			}
		}
	}
	for _, i := range s.movable {
		r, _ := m.choose(i, -1)
		m.join(i, r)
	}
	bids := auctionBids*len(s.movable) + 10_000
	for range auctionRounds {
		before := bids
		for r := range count {
			for k := range m.room[r] {
				if m.wanted[r][k] > m.room[r][k] && bids > 0 {
					bids -= len(m.bidders[r])
					m.raise(r, k)
				}
			}
		}
		if bids == before {
			break
		}
	}
	regions = make([]int, len(s.items))
	for r, bidders := range m.bidders {
		for _, i := range bidders {
			regions[i] = r
		}
	}
	return regions
}

func (m *market) join(i, r int) {
	m.bidders[r] = append(m.bidders[r], i)
	for k, amount := range m.items[i].usage.list() {
		m.wanted[r][k] += amount
	}
}

// priced is what region r costs topic i at today's prices.
func (m *market) priced(i, r int) float64 {
	it, p := &m.items[i], &m.prices[r]
	cost := m.row(i)[r] + p[0]*it.usage.CPU + p[1]*it.usage.Memory + p[2]*it.usage.Network
	if it.owner < 0 || m.brokers[it.owner].region != r {
		cost += m.fares[i]
	}
	return cost
}

// choose returns the cheapest region for topic i other than except, or -1.
func (m *market) choose(i, except int) (region int, least float64) {
	region, least = -1, math.Inf(1)
	for r := range m.prices {
		if cost := m.priced(i, r); r != except && cost < least {
			region, least = r, cost
		}
	}
	return region, least
}

// raise prices resource k in region r so that what is wanted of it fits.
func (m *market) raise(r, k int) {
	type bid struct {
		topic, otherwise int
		price            float64
	}
	bids := make([]bid, 0, len(m.bidders[r]))
	for _, i := range m.bidders[r] {
		b := bid{topic: i, otherwise: -1, price: math.Inf(1)}
		if amount := m.items[i].usage.list()[k]; amount > 0 {
			otherwise, cost := m.choose(i, r)
			b.otherwise, b.price = otherwise, (cost-m.priced(i, r))/amount
		}
		bids = append(bids, b)
	}
	slices.SortFunc(bids, func(a, b bid) int { return cmp.Compare(a.price, b.price) })
	excess, rise := m.wanted[r][k]-m.room[r][k], 0.0
	m.bidders[r], m.wanted[r] = m.bidders[r][:0], [3]float64{}
	for _, b := range bids {
		if excess <= 0 || b.otherwise < 0 {
			m.join(b.topic, r)
			continue
		}
		m.join(b.topic, b.otherwise)
		excess, rise = excess-m.items[b.topic].usage.list()[k], b.price
	}
	m.prices[r][k] += sane(rise) * auctionStep
}

// repack puts the movable topics, which are on no node, into the regions given if
// they fit, and the rest where they can.
func (s *search) repack(regions []int) {
	var left []int
	for _, i := range s.movable {
		n, burden := s.bestIn(i, regions[i])
		if n < 0 {
			left = append(left, i)
			continue
		}
		if owner := s.items[i].owner; !s.forced[i] && s.brokers[owner].region == regions[i] && s.added(i, owner) <= s.costOn(i, n)+burden {
			n = owner
		}
		s.put(i, n)
	}
	for _, i := range left {
		n, _ := s.best(i)
		s.put(i, n)
	}
}
