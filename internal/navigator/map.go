package navigator

import (
	"cmp"
	"math"
	"slices"
)

// Map is one snapshot of a cluster's compute, network and prices. Regions and
// nodes are referred to by their index. A number that is negative or not finite
// counts as zero.
type Map struct {
	Version uint64   `json:"version"`
	Regions []Region `json:"regions"`
	// Paths is indexed by the region that sends, then by the one that receives.
	// It may have gaps.
	Paths [][]Path `json:"paths"`
	Nodes []Node   `json:"nodes"`
	// Effort is how many times the CPU of [Load] topics are seen to take. Zero is 1.
	Effort float64 `json:"effort"`
}

// Region is a place with one set of prices, in dollars.
type Region struct {
	Name string `json:"name"`
	// Stores is how many stores the cluster counts on there.
	Stores int `json:"stores"`
	// Compute is the price of a core for an hour.
	Compute float64 `json:"compute_per_core_hour"`
	// Storage is the price of a GB for a month.
	Storage float64 `json:"storage_per_gb_month"`
	// Egress is the price of sending a GB, indexed by the region that receives it.
	Egress []float64 `json:"egress_per_gb"`
}

// Path is the network from one region to another.
type Path struct {
	// RoundTrip is in milliseconds. Zero is not measured: the way back stands in
	// for it, and without that the path counts as a long one.
	RoundTrip float64 `json:"round_trip_ms"`
	// Loss is the share of packets lost, from 0 to 1.
	Loss float64 `json:"loss"`
	// Bandwidth is in bytes a second. Zero is no known limit.
	Bandwidth float64 `json:"bandwidth"`
	Cut       bool    `json:"cut"`
}

// Resources is an amount of what a node has and a topic uses.
type Resources struct {
	// CPU is in cores, Memory in bytes and Network in bytes a second.
	CPU     float64 `json:"cpu"`
	Memory  float64 `json:"memory"`
	Network float64 `json:"network"`
}

// Node is a broker.
type Node struct {
	Name   string `json:"name"`
	Region int    `json:"region"`
	// Capacity is what the node has. Zero is one core, and no limit to the others.
	Capacity Resources `json:"capacity"`
	// Base is what is in use for anything but the topics given to the planner.
	Base Resources `json:"base"`
	// Starved is the share of time, from 0 to 1, that it waits for a CPU.
	Starved float64 `json:"starved"`
	// Closed says that it may own no topics: it is down, draining, or outside the
	// regions that owners are kept in.
	Closed bool `json:"closed"`
	// Shadows says that it serves its region's clients although it is Closed.
	Shadows bool `json:"shadows"`
	// Store says that it is one of its region's Stores.
	Store bool `json:"store"`
}

// RegionIndex returns the index of the named region, or -1.
func (m *Map) RegionIndex(name string) int {
	return slices.IndexFunc(m.Regions, func(r Region) bool { return r.Name == name })
}

// NodeIndex returns the index of the named node, or -1.
func (m *Map) NodeIndex(name string) int {
	return slices.IndexFunc(m.Nodes, func(n Node) bool { return n.Name == name })
}

// Clone returns a copy that shares nothing with m, and whose tables of paths and
// egress prices have no gaps.
func (m *Map) Clone() *Map {
	c := &Map{Version: m.Version, Effort: m.Effort, Regions: slices.Clone(m.Regions), Nodes: slices.Clone(m.Nodes), Paths: make([][]Path, len(m.Regions))}
	for r := range c.Regions {
		c.Regions[r].Egress = make([]float64, len(m.Regions))
		copy(c.Regions[r].Egress, m.Regions[r].Egress)
		c.Paths[r] = make([]Path, len(m.Regions))
		if r < len(m.Paths) {
			copy(c.Paths[r], m.Paths[r])
		}
	}
	return c
}

const (
	// unmeasuredMs is the round trip of a path that nobody has measured.
	unmeasuredMs = 300
	// cutMs is the delay of a path that is cut: a client's patience.
	cutMs = 30_000
	// A lost packet holds up about stalledPackets others for a round trip and
	// retransmitMs.
	stalledPackets = 4
	retransmitMs   = 200
	// burstBytes is what an entry is taken to queue behind on a narrow path.
	burstBytes = 64 << 10
)

func (m *Map) effort() float64 { return cmp.Or(sane(m.Effort), 1) }

func (m *Map) hasRegion(r int) bool { return r >= 0 && r < len(m.Regions) }

func (m *Map) path(from, to int) Path {
	if from < len(m.Paths) && to < len(m.Paths[from]) {
		return m.Paths[from][to]
	}
	return Path{}
}

// delay is the milliseconds that it takes to send an entry and hear back, with
// loss and a narrow path counted in.
func (m *Map) delay(from, to int) float64 {
	if from == to {
		return 0
	}
	there, back := m.path(from, to), m.path(to, from)
	if there.Cut || back.Cut {
		return cutMs
	}
	ms := sane(there.RoundTrip)
	if ms == 0 {
		ms = sane(back.RoundTrip)
	}
	if ms == 0 {
		ms = unmeasuredMs
	}
	ms += min(sane(there.Loss), 1) * stalledPackets * (ms + retransmitMs)
	if bandwidth := sane(there.Bandwidth); bandwidth > 0 {
		ms += 1000 * burstBytes / bandwidth
	}
	return min(ms, cutMs)
}

// egress is the price of sending a byte.
func (m *Map) egress(from, to int) float64 {
	if prices := m.Regions[from].Egress; from != to && to < len(prices) {
		return sane(prices[to]) / gigabyte
	}
	return 0
}

// sane turns what is not a usable amount into zero, and keeps products of amounts
// finite.
func sane(x float64) float64 {
	if x > 0 && x <= math.MaxFloat64 {
		return min(x, 1e18)
	}
	return 0
}
