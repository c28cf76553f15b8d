package navigator

import "math"

const (
	gigabyte = 1e9
	hour     = 3600
	// msWorth is what it costs, in dollars an hour, if one entry a second waits a
	// millisecond longer. It makes 10 ms worth as much as sending 1 KB at $0.02 a GB.
	msWorth = 2e-9 * hour
	// The other goals keep a trace of what they do not favour, to settle ties.
	latencyGoalBillWeight = 1e-3
	costGoalWaitWeight    = 1e-4
	// tolerableMs is the delay beyond which waiting counts in full under any goal.
	tolerableMs = 1000
	// storedMonths is how long an entry is taken to stay on its stores.
	storedMonths = 1.0 / 30

	// A detour must cut the delay, or the price, to detourShare of the direct path's.
	// It is charged detourMs, so that it is not taken for the sake of jitter.
	detourShare = 0.8
	detourMs    = 5
)

// class is the map as the topics of one policy see it.
type class struct {
	m      *Map
	policy Policy
	// waitWorth is the worth of a millisecond, and billWeight that of a dollar.
	waitWorth, billWeight float64
	// allowed regions may hold the data; serving ones also have something running, and
	// doors a broker for clients.
	allowed, serving, doors []bool
	// stores are the allowed regions that have any.
	stores []int
	// sites are indexed by region, and filled in when first needed.
	sites []*site
}

// site is the world as seen from an owner in one region.
type site struct {
	region int
	links  []link
	shape  shape
}

// link is the way from an owner to another region. Prices are in dollars an hour
// for a byte a second.
type link struct {
	// out is the direct path from the owner, in the one to it, and feed the way that
	// a feed takes, through via unless that is -1.
	out, in, feed leg
	via           int
	storage       float64
}

type leg struct {
	ms float64
	// wait is the worth of ms for an entry a second.
	wait      float64
	price     float64
	crossings float64
}

func newClass(m *Map, p Policy) *class {
	n := len(m.Regions)
	c := &class{
		m: m, policy: p, waitWorth: msWorth, billWeight: 1,
		allowed: make([]bool, n), serving: make([]bool, n), doors: make([]bool, n), sites: make([]*site, n),
	}
	switch p.Goal {
	case Latency:
		c.billWeight = latencyGoalBillWeight
	case Cost:
		c.waitWorth *= costGoalWaitWeight
	default:
		c.policy.Goal = Balanced
	}
	for r, region := range m.Regions {
		c.allowed[r] = p.allows(region.Name)
		if c.allowed[r] && region.Stores > 0 {
			c.stores, c.serving[r] = append(c.stores, r), true
		}
	}
	for i := range m.Nodes {
		if n := &m.Nodes[i]; (!n.Closed || n.Shadows) && m.hasRegion(n.Region) && c.allowed[n.Region] {
			c.serving[n.Region], c.doors[n.Region] = true, true
		}
	}
	return c
}

func (c *class) worth(ms float64) float64 {
	return c.waitWorth*ms + (msWorth-c.waitWorth)*max(ms-tolerableMs, 0)
}

func (c *class) leg(from, to int) leg {
	if from == to {
		return leg{}
	}
	ms := c.m.delay(from, to)
	return leg{ms: ms, wait: c.worth(ms), price: c.m.egress(from, to) * hour, crossings: 1}
}

func (c *class) site(owner int) *site {
	if s := c.sites[owner]; s != nil {
		return s
	}
	s := &site{region: owner, links: make([]link, len(c.sites)), shape: c.shapeAt(owner)}
	for r := range s.links {
		l := &s.links[r]
		l.out, l.in = c.leg(owner, r), c.leg(r, owner)
		l.feed, l.via = c.feed(owner, r)
		l.storage = sane(c.m.Regions[r].Storage) / gigabyte * storedMonths * hour
	}
	c.sites[owner] = s
	return s
}

// feed returns the way that a feed takes, and the region on it or -1.
func (c *class) feed(from, to int) (best leg, via int) {
	direct := c.leg(from, to)
	best, via = direct, -1
	byPrice := c.policy.Goal == Cost && direct.ms <= tolerableMs
	for v, serving := range c.serving {
		if !serving || v == from || v == to {
			continue
		}
		first, second := c.leg(from, v), c.leg(v, to)
		ms := first.ms + second.ms + detourMs
		detour := leg{ms: ms, wait: c.worth(ms), price: first.price + second.price, crossings: 2}
		better := ms < detourShare*direct.ms && ms < best.ms
		if byPrice {
			better = ms <= tolerableMs && detour.price < detourShare*direct.price && detour.price < best.price
		}
		if better {
			best, via = detour, v
		}
	}
	return best, via
}

// nearest returns the region closest to from among those that qualify, or from if
// none does.
func (c *class) nearest(from int, qualifies func(r int) bool) int {
	best, least := from, math.Inf(1)
	for r := range c.sites {
		if qualifies(r) {
			if ms := c.m.delay(from, r); ms < least {
				best, least = r, ms
			}
		}
	}
	return best
}

// door returns the region whose brokers serve the clients in region r.
func (c *class) door(r int) int {
	if c.doors[r] {
		return r
	}
	return c.nearest(r, func(r int) bool { return c.doors[r] })
}

// Via returns the third region that a feed between two others should go through,
// if the policy allows one that is clearly better: in round trip, loss and
// bandwidth, or in price under the cost goal while the direct path is tolerable.
func Via(m *Map, from, to int, p Policy) (via int, ok bool) {
	if !m.hasRegion(from) || !m.hasRegion(to) {
		return -1, false
	}
	_, via = newClass(m, p).feed(from, to)
	return via, via >= 0
}
