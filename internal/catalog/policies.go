package catalog

import (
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

// Route copies the entries published in one cluster to another.
type Route struct {
	From string `json:"from"`
	To   string `json:"to"`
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
			if route := (Route{from, to}); from != to && !slices.Contains(routes, route) {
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

// Routed reports whether entries published in from are copied to to.
func (p Policies) Routed(from, to string) bool { return slices.Contains(p.Routes, Route{from, to}) }

func (p Policies) check(tenant Tenant) error {
	seen := make(map[Route]bool, len(p.Routes))
	for _, route := range p.Routes {
		for _, cluster := range []string{route.From, route.To} {
			if err := names.Check("cluster", cluster); err != nil {
				return err
			}
			if len(tenant.Clusters) > 0 && !slices.Contains(tenant.Clusters, cluster) {
				return fmt.Errorf("%w: the tenant may not use cluster %s, only %v", ErrPolicy, cluster, tenant.Clusters)
			}
		}
		if route.From == route.To {
			return fmt.Errorf("%w: a route leads from %s to itself", ErrPolicy, route.From)
		}
		if seen[route] {
			return fmt.Errorf("%w: the route from %s to %s is given twice", ErrPolicy, route.From, route.To)
		}
		seen[route] = true
	}
	return p.config().check(policy.OnNamespace)
}
