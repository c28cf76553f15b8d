package catalog

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// Policies are a namespace's settings.
type Policies struct {
	// Routes say which clusters copy the namespace's entries to which.
	Routes        []Route `json:"routes,omitempty"`
	RoutesVersion Version `json:"routes_version,omitzero"`
	// Primary, if set, is the only cluster that takes publishes. It is merged apart from
	// the routes, so after changes on both sides of a cut they may not name it.
	Primary        string  `json:"primary,omitempty"`
	PrimaryVersion Version `json:"primary_version,omitzero"`
	// Handover is set while a planned failover drains this cluster. Links do not carry it.
	Handover *Handover `json:"handover,omitempty"`
	// Durability is this cluster's own choice; links do not carry it.
	Durability Durability `json:"durability,omitzero"`
	// Config is nil until something is set.
	Config *Config `json:"config,omitempty"`
}

func (p Policies) config() *Config {
	if p.Config == nil {
		return &unconfigured
	}
	return p.Config
}

// Handover is a planned failover. It counts only while the primary has its Version.
type Handover struct {
	To      string  `json:"to"`
	ID      uint64  `json:"id,string"`
	Version Version `json:"version"`
}

// HandoverIn returns the planned failover that is under way in a cluster, if any.
func (p Policies) HandoverIn(cluster string) *Handover {
	if h := p.Handover; h != nil && h.Version == p.PrimaryVersion && p.Primary == cluster {
		return h
	}
	return nil
}

// SetPrimary names the primary, which ends any handover.
func (p *Policies) SetPrimary(cluster string, version Version) {
	p.Primary, p.PrimaryVersion, p.Handover = cluster, version, nil
}

// Route copies the entries published in one cluster to another.
type Route struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Via is the cluster that To gets the entries from, if that is not From. From
	// needs a route to it.
	Via string `json:"via,omitempty"`
	// Start, in Unix milliseconds, leaves out what the sending cluster stored earlier.
	// With 0 the route starts at the earliest retained entry.
	Start int64 `json:"start,omitempty"`
}

// Upstream is the cluster that sends the route's entries to To.
func (r Route) Upstream() string { return cmp.Or(r.Via, r.From) }

// RoutesOf returns the policies of a topic's namespace, with a mesh of the topic's own
// clusters in place of the routes if it has any.
func (c *Catalog) RoutesOf(name names.Topic) (Policies, error) {
	policies, err := c.Policies(name.Namespace())
	if own := c.TopicConfig(name).Policy.Replication; own != nil {
		policies.Routes = Mesh(*own...)
	}
	return policies, err
}

// Version orders changes to a setting that several clusters share.
type Version struct {
	Counter uint64 `json:"counter"`
	Cluster string `json:"cluster"`
}

// After reports whether v replaces other.
func (v Version) After(other Version) bool {
	return v.Counter > other.Counter || v.Counter == other.Counter && v.Cluster > other.Cluster
}

// Mesh routes every one of the clusters to every other.
func Mesh(clusters ...string) []Route {
	var routes []Route
	for _, from := range clusters {
		for _, to := range clusters {
			if route := (Route{From: from, To: to}); from != to && !slices.Contains(routes, route) {
				routes = append(routes, route)
			}
		}
	}
	return routes
}

// Destinations lists the clusters that entries published in from are copied to.
func (p Policies) Destinations(from string) []string {
	var destinations []string
	for _, route := range p.Routes {
		if route.From == from {
			destinations = append(destinations, route.To)
		}
	}
	return destinations
}

// Route returns the route of the entries published in from to another cluster.
func (p Policies) Route(from, to string) (Route, bool) {
	for _, route := range p.Routes {
		if route.From == from && route.To == to {
			return route, true
		}
	}
	return Route{}, false
}

// Routed reports whether entries published in from are copied to to, by any path.
func (p Policies) Routed(from, to string) bool {
	_, routed := p.Route(from, to)
	return routed
}

// Names reports whether a route starts or ends at a cluster.
func (p Policies) Names(cluster string) bool {
	return slices.ContainsFunc(p.Routes, func(r Route) bool { return r.From == cluster || r.To == cluster })
}

// Sends reports whether a cluster sends entries to its neighbour, its own or not.
func (p Policies) Sends(upstream, to string) bool {
	return slices.ContainsFunc(p.Routes, func(r Route) bool { return r.To == to && r.Upstream() == upstream })
}

// Relayed has, for each cluster that via passes entries on to, their origins, sorted.
func (p Policies) Relayed(via string) map[string][]string {
	var relayed map[string][]string
	for _, route := range p.Routes {
		if route.Via == via {
			set(&relayed, route.To, append(relayed[route.To], route.From))
		}
	}
	for _, origins := range relayed {
		slices.Sort(origins)
	}
	return relayed
}

// Beyond lists a cluster and all that get the entries published in from through it.
func (p Policies) Beyond(from, cluster string) []string {
	beyond := []string{cluster}
	for i := 0; i < len(beyond); i++ {
		for _, route := range p.Routes {
			if route.From == from && route.Via == beyond[i] && !slices.Contains(beyond, route.To) {
				beyond = append(beyond, route.To)
			}
		}
	}
	return beyond
}

func (p Policies) check() error {
	if err := checkRoutes(p.Routes); err != nil {
		return err
	}
	if err := names.Check("cluster", p.Primary); err != nil && p.Primary != "" {
		return err
	}
	return cmp.Or(p.config().check(policy.OnNamespace), p.checkDurability())
}

// checkRoutes makes sure that each origin's routes form a tree.
func checkRoutes(routes []Route) error {
	via := make(map[[2]string]string, len(routes))
	for _, route := range routes {
		for _, cluster := range []string{route.From, route.To, route.Upstream()} {
			if err := names.Check("cluster", cluster); err != nil {
				return err
			}
		}
		ends := [2]string{route.From, route.To}
		switch _, seen := via[ends]; {
		case route.From == route.To:
			return fmt.Errorf("%w: a route leads from %s to itself", ErrPolicy, route.From)
		case seen:
			return fmt.Errorf("%w: the route from %s to %s is given twice", ErrPolicy, route.From, route.To)
		case route.Via == route.From || route.Via == route.To:
			return fmt.Errorf("%w: the route from %s to %s goes via one of its own ends", ErrPolicy, route.From, route.To)
		case route.Start < 0:
			return fmt.Errorf("%w: the route from %s to %s starts before 1970", ErrPolicy, route.From, route.To)
		}
		via[ends] = route.Via
	}
	for _, route := range routes {
		for middle, hops := route.Via, 0; middle != ""; hops++ {
			next, routed := via[[2]string{route.From, middle}]
			if !routed {
				return fmt.Errorf("%w: the route from %s to %s goes via %s, which needs a route from %[2]s itself", ErrPolicy, route.From, route.To, middle)
			}
			if hops == len(routes) {
				return fmt.Errorf("%w: the route from %s to %s goes round in a circle", ErrPolicy, route.From, route.To)
			}
			middle = next
		}
	}
	return nil
}
