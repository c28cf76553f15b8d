package navigator

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// A move holds a topic's entries up for pauseMs, and is as much trouble again as
	// one entry waiting for choreMs.
	pauseMs = 500
	choreMs = 1000
	// rest is how long after a move a topic only moves if it must.
	rest = 10 * time.Second

	// passes is the most times that each topic is offered a better node in a descent.
	passes = 3
	// Exchanges are among the heaviest topics, a few at a time.
	exchangeTopics    = 128
	exchangeSize      = 6
	exchangesPerTopic = 150
	mostExchanges     = 4000
	fewTopics         = 32
)

// search looks for the owners that minimise the objective plus the cost of moving.
type search struct {
	*layout
	// costs has each topic's objective in each region, short of the node's part. It is
	// infinite where the topic is barred.
	costs []float64
	// fares has what a move costs each topic, spread over the horizon.
	fares []float64
	// forced topics cannot stay, and movable ones may move: those, and the heaviest
	// first.
	forced  []bool
	movable []int
	// barrier outweighs any gain, and is charged for overload.
	barrier float64
	// cramped says that room has kept a topic from where it would be better off.
	cramped bool
}

func newSearch(p *problem, o Options) *search {
	regions := len(p.m.Regions)
	s := &search{
		layout: p.layout(p.owners()), barrier: 1,
		costs: make([]float64, len(p.items)*regions), fares: make([]float64, len(p.items)), forced: make([]bool, len(p.items)),
	}
	type weighed struct {
		topic int
		cores float64
	}
	var movable []weighed
	for i := range p.items {
		it := &p.items[i]
		dearest := -1.0
		for r := range regions {
			cost := math.Inf(1)
			if p.barred(it, r) == "" {
				t := it.class.termsAt(&it.traffic, r)
				cost = it.class.objective(&t)
				dearest = max(dearest, cost)
			}
			s.costs[i*regions+r] = cost
		}
		if dearest < 0 {
			continue
		}
		if s.forced[i] = p.misplaced(it, it.owner) != ""; !s.forced[i] {
			s.fares[i] = (it.usage.entries*pauseMs*pauseMs/2000 + choreMs) * it.class.waitWorth / o.Horizon.Seconds()
		}
		s.barrier += 10 * (dearest + s.fares[i] + it.usage.worth*tolerableMs)
		if s.forced[i] || it.pinNode < 0 && !o.movedWithin(&p.topics[i], rest) && (!it.idle() || s.shortOfMemory(it.owner)) {
			movable = append(movable, weighed{i, it.usage.CPU})
		}
	}
	slices.SortFunc(movable, func(a, b weighed) int {
		if a.cores != b.cores {
			return cmp.Compare(b.cores, a.cores)
		}
		return a.topic - b.topic
	})
	s.movable = make([]int, len(movable))
	for k, w := range movable {
		s.movable[k] = w.topic
	}
	return s
}

func (s *search) shortOfMemory(n int) bool {
	return overfull(s.nodes[n].Memory * s.brokers[n].perRoom.Memory)
}

func (s *search) row(i int) []float64 {
	regions := len(s.m.Regions)
	return s.costs[i*regions : (i+1)*regions]
}

// costOn is topic i's objective on node n, short of the node's part, with its fare.
func (s *search) costOn(i, n int) float64 {
	cost := s.row(i)[s.brokers[n].region]
	if n != s.items[i].owner {
		cost += s.fares[i]
	}
	return cost
}

// penalty is the charge for overload. Causing it is far worse than leaving it.
func (s *search) penalty(fill float64, arrivals int) float64 {
	switch {
	case !overfull(fill):
		return 0
	case arrivals > 0:
		return 100 * s.barrier * fill
	}
	return s.barrier * fill
}

// added is by how much the total rises if topic i, which is on no node, goes on n.
func (s *search) added(i, n int) float64 {
	burden, fill := s.burden(i, n)
	t := &s.nodes[n]
	arrivals := t.arrivals
	if n != s.items[i].owner {
		arrivals++
	}
	return s.costOn(i, n) + burden + (s.penalty(fill, arrivals) - s.penalty(t.fill, t.arrivals))
}

// total is what the search minimises, less what no move changes.
func (s *search) total() (sum float64) {
	for _, i := range s.movable {
		sum += s.costOn(i, s.at[i])
	}
	for n := range s.nodes {
		t := &s.nodes[n]
		sum += t.cost + s.penalty(t.fill, t.arrivals)
	}
	return sum
}

// best returns the node for topic i, which is on none, and what it adds there.
func (s *search) best(i int) (node int, least float64) {
	node, least = -1, math.Inf(1)
	if !s.forced[i] {
		node = s.items[i].owner
		least = s.added(i, node)
	}
	row := s.row(i)
	// Starting with the cheapest region rules most others out unseen.
	first := slices.Index(row, slices.Min(row))
	for k := range row {
		r := (first + k) % len(row)
		if math.IsInf(row[r], 1) || row[r]+s.fares[i] > least {
			continue
		}
		n, burden := s.bestIn(i, r)
		if n < 0 {
			s.cramped = true
		} else if cost := s.costOn(i, n) + burden; cost < least || cost == least && s.forced[i] && s.emptier(n, node) {
			node, least = n, cost
		}
	}
	if node >= 0 {
		return node, least
	}
	// It must go somewhere, and nowhere has room.
	lowest := math.Inf(1)
	for r, cost := range row {
		if math.IsInf(cost, 1) {
			continue
		}
		for _, n := range s.candidates(i, r) {
			if _, fill := s.burden(i, n); fill < lowest {
				node, lowest = n, fill
			}
		}
	}
	return node, s.added(i, node)
}

// run returns the best owners that it finds.
func (s *search) run() []int {
	for _, i := range s.movable {
		if s.forced[i] {
			s.put(i, -1)
		}
	}
	s.descend()
	if s.cramped || slices.ContainsFunc(s.items, func(it item) bool { return it.owner >= 0 && overfull(s.nodes[it.owner].fill) }) {
		greedy, total := slices.Clone(s.at), s.total()
		s.repack(s.auction())
		s.descend()
		if s.total() >= total {
			s.layout = s.problem.layout(greedy)
		}
	}
	// With room to spare, topics only get in each other's way if they are few and large.
	if s.cramped || len(s.movable) <= fewTopics && slices.ContainsFunc(s.nodes, func(t tenancy) bool { return t.fill > 0.3 }) {
		s.exchange()
	}
	s.turnBack()
	return s.at
}

// turnBack undoes the moves of choice to nodes that are overloaded, as some stay
// when there is too little room for the topics that must move.
func (s *search) turnBack() {
	for again := true; again; {
		again = false
		for _, i := range slices.Backward(s.movable) {
			if n, owner := s.at[i], s.items[i].owner; n != owner && !s.forced[i] && overfull(s.nodes[n].fill) {
				s.put(i, owner)
				again = true
			}
		}
	}
}

// descend moves one topic at a time to its best node.
func (s *search) descend() {
	for range passes {
		moved := false
		for _, i := range s.movable {
			was := s.at[i]
			s.put(i, -1)
			n, cost := s.best(i)
			// Changing one move for another must be worth something too, or the passes
			// would go on polishing.
			if was >= 0 && n != was && n != s.items[i].owner && s.added(i, was) <= cost+s.fares[i]/10 {
				n = was
			}
			s.put(i, n)
			moved = moved || n != was
		}
		if !moved {
			return
		}
	}
}

// exchange takes a few topics off their nodes, puts them back in another order, and
// keeps the outcome if it is better. That finds the swaps and chains that no single
// move leads to.
func (s *search) exchange() {
	heavy := slices.Clone(s.movable[:min(len(s.movable), exchangeTopics)])
	if len(heavy) < 2 {
		return
	}
	random := rand.New(rand.NewPCG(1, 1))
	var was [exchangeSize]int
	for range min(exchangesPerTopic*len(heavy), mostExchanges) {
		few := heavy[:2+random.IntN(min(exchangeSize, len(heavy))-1)]
		change, scale := 0.0, 0.0
		for k := range few {
			other := k + random.IntN(len(heavy)-k)
			heavy[k], heavy[other] = heavy[other], heavy[k]
			was[k] = s.at[few[k]]
			s.put(few[k], -1)
			saved := s.added(few[k], was[k])
			change, scale = change-saved, scale+saved
		}
		for k, i := range few {
			n, cost := s.best(i)
			// Half of the time the first goes anywhere, which may leave the others a
			// better fit.
			if k == 0 && random.IntN(2) == 0 {
				if other := random.IntN(len(s.nodes)); s.misplaced(&s.items[i], other) == "" {
					n, cost = other, s.added(i, other)
				}
			}
			s.put(i, n)
			change += cost
		}
		if change >= -rounding*scale {
			for k, i := range few {
				s.put(i, was[k])
			}
		}
	}
}
