package scheduler

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

const (
	steerEvery = 250 * time.Millisecond
	// leaveAfter is for how long a detour must be better than the direct path.
	leaveAfter = time.Second
	// A detour is left once it has not been the best for minHold. That doubles, up to
	// maxHold, each time it is needed again within relapseWithin: a path may look well
	// only because the traffic has left it.
	minHold, maxHold = 3 * time.Second, 5 * time.Minute
	relapseWithin    = time.Minute
	// forgetAfter is how long a course outlives its last use.
	forgetAfter = time.Minute
)

// Direction says which way most of a conversation's bytes go.
type Direction bool

// The directions, as seen from this node.
const (
	Inbound  Direction = false
	Outbound Direction = true
)

// Detours chooses, for each namespace, how this node reaches those of other regions:
// directly, or through a third region where the navigator finds that clearly better.
type Detours struct {
	scheduler *Scheduler

	mu      sync.Mutex
	courses map[errand]*course
}

type errand struct {
	namespace names.Namespace
	peer      string
	direction Direction
}

// NewDetours returns detours that follow the map once Steer runs.
func (s *Scheduler) NewDetours() *Detours {
	return &Detours{scheduler: s, courses: map[errand]*course{}}
}

// Route returns a node with the route that a namespace's traffic takes to it now.
func (d *Detours) Route(ns names.Namespace, peer *netmap.Node, direction Direction) *netmap.Node {
	if peer.Region == d.scheduler.nodes.View().Self.Region {
		return peer
	}
	e := errand{ns, peer.Name, direction}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.courses[e]
	if c == nil {
		c = &course{}
		d.courses[e] = c
	}
	c.used = time.Now()
	d.steer(e, c, c.used)
	return peer.By(c.route)
}

// Steer gives up the routes that are no longer the best, until the context ends.
func (d *Detours) Steer(ctx context.Context) {
	ticker := time.NewTicker(steerEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		d.mu.Lock()
		now := time.Now()
		for e, c := range d.courses {
			if c.route.InUse() {
				c.used = now
			}
			if now.Sub(c.used) < forgetAfter {
				d.steer(e, c, now)
				continue
			}
			c.route.GiveUp()
			delete(d.courses, e)
		}
		d.mu.Unlock()
	}
}

func (d *Detours) steer(e errand, c *course, now time.Time) {
	s, before := d.scheduler, c.route
	policy := s.PolicyOf(e.namespace)
	c.steer(now, e, s.viewFor(e.namespace), s.Chart(), policy)
	if c.route == before || before == nil && c.route.Via == nil {
		return
	}
	via := "no other node"
	if c.route.Via != nil {
		via = c.route.Via.Name
	}
	s.logger.Info("traffic takes another route", "namespace", e.namespace, "peer", e.peer, "outbound", bool(e.direction), "via", via)
}

// course is the route of one errand over time. It does no I/O.
type course struct {
	route *netmap.Route
	used  time.Time
	// outdone is since when another route has been better, and returned when the last
	// detour was left for the direct path.
	outdone, returned time.Time
	hold              time.Duration
}

// steer changes the route if it is time to. v is confined to the namespace's regions.
func (c *course) steer(now time.Time, e errand, v *netmap.View, chart *navigator.Map, policy navigator.Policy) {
	peer := v.Node(e.peer)
	forwarders := v.Where(func(n *netmap.Node) bool {
		return peer != nil && n.Reachable && !n.Draining && !n.Leaving && !slices.Contains(n.Unheard, e.peer) && (!n.Halting() || peer.Silent)
	})
	best := bestForwarder(e, v, forwarders, chart, policy)
	if c.route == nil {
		c.take(now, e, best)
		return
	}
	via, patience := c.route.Via, c.hold
	switch {
	case via != nil && !slices.ContainsFunc(forwarders, func(n *netmap.Node) bool { return n.Name == via.Name && n.PeerAddress == via.PeerAddress }):
		patience = 0
	case via == nil && best == nil, via != nil && best != nil && via.Region == best.Region:
		c.outdone = time.Time{}
		return
	case via == nil && peer.Silent:
		patience = 0
	case via == nil:
		patience = leaveAfter
	}
	if c.outdone = cmp.Or(c.outdone, now); now.Sub(c.outdone) >= patience {
		c.route.GiveUp()
		c.take(now, e, best)
	}
}

func (c *course) take(now time.Time, e errand, via *netmap.Member) {
	switch wasDirect := c.route == nil || c.route.Via == nil; {
	case via == nil && !wasDirect:
		c.returned = now
	case via != nil && wasDirect && now.Sub(c.returned) < relapseWithin:
		c.hold = min(2*c.hold, maxHold)
	case via != nil && wasDirect:
		c.hold = minHold
	}
	c.route, c.outdone = netmap.NewRoute(string(e.namespace), via), time.Time{}
}

// bestForwarder is nil if the direct path is best. Errands are spread over the nodes of
// the region that the navigator chooses among those that have a forwarder.
func bestForwarder(e errand, v *netmap.View, forwarders []*netmap.Node, chart *navigator.Map, policy navigator.Policy) *netmap.Member {
	if len(forwarders) == 0 {
		return nil
	}
	far := v.Node(e.peer).Region
	from, to := chart.RegionIndex(far), chart.RegionIndex(v.Self.Region)
	if from < 0 || to < 0 {
		return nil // The chart is of a later view, which lacks one of them.
	}
	if e.direction == Outbound {
		from, to = to, from
	}
	policy.Regions = append(netmap.Regions(forwarders), far, v.Self.Region)
	via, ok := navigator.Via(chart, from, to, policy)
	if !ok {
		return nil
	}
	key := string(e.namespace) + "\x00" + e.peer + "\x00" + v.Self.Name
	there := slices.DeleteFunc(slices.Clone(forwarders), func(n *netmap.Node) bool { return n.Region != chart.Regions[via].Name })
	return new(slices.MinFunc(there, func(a, b *netmap.Node) int { return cmp.Compare(lot(key, a.Name, 1), lot(key, b.Name, 1)) }).Member)
}
