package navigator

import (
	"encoding/binary"
	"slices"
)

// idleEntries is the rate below which a topic is left alone.
const idleEntries = 0.01

// problem is a map and its topics, ready for arithmetic.
type problem struct {
	m       *Map
	topics  []Topic
	items   []item
	brokers []broker
	// open lists the open nodes of each region.
	open [][]int
}

// item is a topic.
type item struct {
	class   *class
	traffic traffic
	usage   usage
	// owner, and the pin if it holds, are indexes or -1. A pin to a node sets both.
	owner, pinNode, pinRegion int
}

func (it *item) idle() bool { return it.usage.entries < idleEntries }

func newProblem(m *Map, topics []Topic) *problem {
	p := &problem{m: m, topics: topics, items: make([]item, len(topics)), brokers: newFleet(m), open: make([][]int, len(m.Regions))}
	for n, b := range p.brokers {
		if b.open {
			p.open[b.region] = append(p.open[b.region], n)
		}
	}
	flows := 0
	for i := range topics {
		flows += min(len(topics[i].Demand)+len(topics[i].Forecast), len(m.Regions))
	}
	arena := make([]Demand, flows)
	classes := map[string]*class{}
	var key []byte
	for i := range topics {
		t, it := &topics[i], &p.items[i]
		key = t.Policy.appendKey(key[:0])
		if it.class = classes[string(key)]; it.class == nil {
			it.class = newClass(m, t.Policy)
			classes[string(key)] = it.class
		}
		it.traffic.flows = arena[:0]
		it.weigh(t)
		arena = arena[len(it.traffic.flows):]
		it.owner = p.node(t.Owner)
		p.pin(it, t.Pin)
	}
	return p
}

func (p Policy) appendKey(key []byte) []byte {
	key = binary.AppendVarint(key, int64(p.AckRegions))
	if key = append(key, 0); p.Local {
		key[len(key)-1] = 1
	}
	key = append(key, p.Goal...)
	for _, region := range p.Regions {
		key = append(append(key, 0), region...)
	}
	return key
}

// weigh sets the traffic to plan for, and the room that it takes.
func (it *item) weigh(t *Topic) {
	now := Load(t.Demand)
	if len(t.Forecast) == 0 {
		it.class.gather(&it.traffic, t.Demand, 1)
		it.usage.Resources = now
	} else {
		it.class.gather(&it.traffic, t.Demand, 0.5)
		it.class.gather(&it.traffic, t.Forecast, 0.5)
		then := Load(t.Forecast)
		it.usage.Resources = Resources{max(now.CPU, then.CPU), max(now.Memory, then.Memory), max(now.Network, then.Network)}
	}
	it.usage.CPU *= it.class.m.effort()
	it.usage.entries = it.traffic.entries()
	it.usage.worth = it.usage.entries * it.class.waitWorth
}

func (p *problem) pin(it *item, pin Pin) {
	it.pinNode, it.pinRegion = -1, -1
	if pin.Node != "" {
		if n := p.m.NodeIndex(pin.Node); n >= 0 && p.brokers[n].open && it.class.allowed[p.brokers[n].region] {
			it.pinNode, it.pinRegion = n, p.brokers[n].region
			return
		}
	}
	if pin.Region != "" {
		if r := p.m.RegionIndex(pin.Region); r >= 0 && len(p.open[r]) > 0 && it.class.allowed[r] {
			it.pinRegion = r
		}
	}
}

// node returns n if that is a node in a region of the map, or else -1.
func (p *problem) node(n int) int {
	if n < 0 || n >= len(p.brokers) || p.brokers[n].region < 0 {
		return -1
	}
	return n
}

// barred returns the hard limit that keeps a topic out of a region, if any.
func (p *problem) barred(it *item, r int) Reason {
	switch {
	case !it.class.allowed[r]:
		return ReasonNotAllowed
	case len(p.open[r]) == 0:
		return ReasonClosed
	case it.pinRegion >= 0 && it.pinRegion != r:
		return ReasonPinned
	}
	return ""
}

// misplaced returns the hard limit, other than room, that keeps a topic off a node.
func (p *problem) misplaced(it *item, n int) Reason {
	switch {
	case n < 0:
		return ReasonUnowned
	case !p.brokers[n].open:
		return ReasonClosed
	case it.pinNode >= 0 && it.pinNode != n:
		return ReasonPinned
	}
	return p.barred(it, p.brokers[n].region)
}

func (p *problem) owners() []int {
	owners := make([]int, len(p.items))
	for i := range p.items {
		owners[i] = p.items[i].owner
	}
	return owners
}

// Scorer rates assignments of owners, one at a time. An assignment has the index of a
// node for each topic, and its rating is the objective of Plan without the cost of moving.
func Scorer(m *Map, topics []Topic) func(owners []int) Totals { return newProblem(m, topics).score }

func (p *problem) score(owners []int) Totals {
	var sum Totals
	var entries, published float64
	used := make([]usage, len(p.brokers))
	publishedOn := make([]float64, len(p.brokers))
	for i := range p.items {
		it, n := &p.items[i], -1
		if i < len(owners) {
			n = p.node(owners[i])
		}
		if p.misplaced(it, n) != "" {
			sum.Misplaced++
		}
		if n < 0 {
			continue
		}
		t := it.class.termsAt(&it.traffic, p.brokers[n].region)
		sum.Objective += it.class.objective(&t)
		sum.Latency += t.publishMs + t.consumeMs
		sum.PublishLatency += t.publishMs
		sum.EgressBytes += t.egressBytes
		sum.EgressBill += t.egressBill
		sum.Bill += t.bill()
		used[n].add(&it.usage, 1)
		publishedOn[n] += it.traffic.published.Entries
	}
	for n := range p.brokers {
		b, u := &p.brokers[n], &used[n]
		fill := b.fill(u)
		sum.Objective += b.cost(u, fill)
		sum.Latency += u.entries * b.waitMs(fill)
		sum.PublishLatency += publishedOn[n] * b.waitMs(fill)
		entries, published = entries+u.entries, published+publishedOn[n]
		if b.open {
			sum.PeakLoad = max(sum.PeakLoad, b.load(u))
		}
		if overfull(fill) {
			sum.Overloaded++
		}
	}
	sum.Latency, sum.PublishLatency = per(sum.Latency, entries), per(sum.PublishLatency, published)
	return sum
}

// per divides, and gives zero for a share of nothing.
func per(sum, count float64) float64 {
	if count <= 0 {
		return 0
	}
	return sum / count
}

func (p *problem) find(name string) (int, bool) {
	i := slices.IndexFunc(p.topics, func(t Topic) bool { return t.Name == name })
	return i, i >= 0
}
