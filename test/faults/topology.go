package faults

import (
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/wan"
	"github.com/longhaul-mq/longhaul/test/faults/workload"
)

// Topology is the shape of a cluster, or of linked ones. Its regions are the demo's.
type Topology struct {
	Name  string
	Nodes []demo.NodeSpec
	// Local puts half the topics in a namespace with local durability, which other
	// regions read from trailing copies. Only a region with two stores is then wiped.
	Local bool
	// Routes, if set, make each region a cluster of its own. They are written as for
	// `namespace set --replicate`, and lead from the first region to all others.
	Routes string
	// Detours are what Reroute sets for a while. They need no other links than Routes,
	// and bring nothing to a cluster that Routes do not.
	Detours []string
	// Stretch lists regions that are one cluster among the linked, named after the first.
	Stretch []string
}

// The topologies.
var (
	ThreeRegions = Topology{Name: "three-regions", Nodes: []demo.NodeSpec{
		{Name: "east-1", Region: "east"}, {Name: "central-1", Region: "central"}, {Name: "west-1", Region: "west"},
	}}
	OneRegion = Topology{Name: "one-region", Nodes: []demo.NodeSpec{
		{Name: "east-1", Region: "east", Zone: "a"}, {Name: "east-2", Region: "east", Zone: "b"}, {Name: "east-3", Region: "east", Zone: "c"},
	}}
	Witness = Topology{Name: "witness", Nodes: []demo.NodeSpec{
		{Name: "east-1", Region: "east"}, {Name: "west-1", Region: "west"},
		{Name: "central-1", Region: "central", Roles: []netmap.Role{netmap.Meta}},
	}}
	Uneven = Topology{Name: "uneven", Local: true, Nodes: []demo.NodeSpec{
		{Name: "east-1", Region: "east", Zone: "a"}, {Name: "central-1", Region: "central"}, {Name: "west-1", Region: "west"},
		{Name: "east-2", Region: "east", Zone: "b", Roles: []netmap.Role{netmap.Broker, netmap.Store}},
	}}
)

// The linked topologies.
var (
	Mesh = Topology{Name: "mesh", Nodes: ThreeRegions.Nodes, Routes: "east,central,west", Detours: []string{
		"east>central>west,west>central>east", "east>west>central,central>west>east", "east,west", "east>central,west>central",
	}}
	// Hub has three brokers at the hub. The edges must never get each other's messages.
	Hub = Topology{Name: "hub", Routes: "east>central,west>central,central>east,central>west", Nodes: []demo.NodeSpec{
		{Name: "central-1", Region: "central"}, {Name: "central-2", Region: "central"}, {Name: "central-3", Region: "central"},
		{Name: "east-1", Region: "east"}, {Name: "west-1", Region: "west"},
	}, Detours: []string{"east>central,west>central", "central,west"}}
	// Relay has no link between east and west, and brings nothing to the east.
	Relay = Topology{Name: "relay", Nodes: ThreeRegions.Nodes, Routes: "east>central>west,west>central", Detours: []string{
		"east>central,central>west", "east>central>west", "east>central,west>central",
	}}
	Pair = Topology{Name: "pair", Routes: "east,west", Detours: []string{"east>west", "west>east"}, Nodes: slices.Concat(OneRegion.Nodes, []demo.NodeSpec{
		{Name: "west-1", Region: "west", Zone: "a"}, {Name: "west-2", Region: "west", Zone: "b"}, {Name: "west-3", Region: "west", Zone: "c"},
	})}
)

// Everything is the topology of a soak: a cluster across three regions, and a link.
var Everything = Topology{
	Name: "everything", Stretch: ThreeRegions.Regions(), Routes: "east,far", Detours: []string{"east>far", "far>east"},
	Nodes: append(slices.Clone(ThreeRegions.Nodes), demo.NodeSpec{Name: "far-1", Region: "far"}),
}

func (t Topology) linked() bool { return t.Routes != "" }

// clusterOf names the cluster of a region, by its first region.
func (t Topology) clusterOf(region string) string {
	if !t.linked() {
		return t.Nodes[0].Region
	}
	return demo.Linked{Stretch: t.Stretch}.ClusterOf(region)
}

func (t Topology) clusters() []string {
	return slices.DeleteFunc(t.Regions(), func(region string) bool { return t.clusterOf(region) != region })
}

// roundTrips gives the distances between all regions that topologies have.
func roundTrips() *wan.Table {
	table := new(wan.Table)
	table.Set("east", "central", 30*time.Millisecond)
	table.Set("central", "west", 40*time.Millisecond)
	table.Set("east", "west", 60*time.Millisecond)
	for _, region := range ThreeRegions.Regions() {
		table.Set(region, "far", 100*time.Millisecond)
	}
	return table
}

// Regions lists the regions that have nodes.
func (t Topology) Regions() (regions []string) {
	for _, n := range t.Nodes {
		if !slices.Contains(regions, n.Region) {
			regions = append(regions, n.Region)
		}
	}
	return regions
}

// Sites has one site for each region, which knows only that region's brokers
// among the nodes.
func Sites(nodes ...*demo.Node) (sites []workload.Site) {
	for _, n := range nodes {
		if n.Has(netmap.Broker) && !slices.ContainsFunc(sites, func(s workload.Site) bool { return s.Region == n.Region }) {
			local := slices.DeleteFunc(slices.Clone(nodes), func(other *demo.Node) bool { return other.Region != n.Region })
			sites = append(sites, workload.Site{Region: n.Region, ServiceURL: demo.ServiceURL(local...)})
		}
	}
	return sites
}
