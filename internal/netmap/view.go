// Package netmap is the map: which nodes belong to the cluster, which of them
// are alive, how far away they are and how loaded.
//
// Membership comes from the metadata store, the rest from probes. Every node
// probes every other ten times a second, and each answer says when the
// answering node last heard from all the others. A node is absent only when
// nobody within reach has heard from it for a second, so a broken path between
// two nodes does not make them fight over each other's topics. Nothing here is
// trusted for safety: the map only decides when to act.
//
// Paths between regions are measured at their ends, and each node's [Bearing]s
// travel with its answers, so every node knows every path. Round trips come from
// the probes, loss from TCP's counters, and bandwidth from transfers that the path
// held back and from trains; see survey.go. A stream can be sent by way of a third
// node, along a [Route].
//
// Readers get an immutable [View].
package netmap

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Role is a job that a node does.
type Role string

const (
	// Broker serves clients and keeps nothing durable.
	Broker Role = "broker"
	// Store keeps segments.
	Store Role = "store"
	// Meta runs a member of etcd.
	Meta Role = "meta"
)

// AllRoles lists the roles in their usual order.
var AllRoles = []Role{Broker, Store, Meta}

// ParseRoles checks a list of roles and puts it in the usual order.
func ParseRoles(list []string) ([]Role, error) {
	given := map[Role]bool{}
	for _, name := range list {
		role := Role(strings.ToLower(strings.TrimSpace(name)))
		if !slices.Contains(AllRoles, role) {
			return nil, fmt.Errorf("unknown role %q: the roles are broker, store and meta", name)
		}
		given[role] = true
	}
	return slices.DeleteFunc(slices.Clone(AllRoles), func(r Role) bool { return !given[r] }), nil
}

// Member is a node's entry in the metadata store.
type Member struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	Zone   string `json:"zone,omitempty"`
	Roles  []Role `json:"roles"`
	// Instance is the random identity of the node's data directory.
	Instance      string          `json:"instance"`
	Store         segment.StoreID `json:"store,omitempty"`
	PeerAddress   string          `json:"peer_address"`
	ServiceURL    string          `json:"service_url,omitempty"`
	AdminURL      string          `json:"admin_url"`
	ServiceURLTLS string          `json:"service_url_tls,omitempty"`
	AdminURLTLS   string          `json:"admin_url_tls,omitempty"`
	Version       string          `json:"version"`
	// Draining nodes give up their topics and copies, and get no new ones.
	Draining bool `json:"draining"`
}

// Has reports whether the node has a role.
func (m *Member) Has(role Role) bool { return slices.Contains(m.Roles, role) }

// Report is what a node says of itself.
type Report struct {
	// Cores, MemoryBytes and Bandwidth, in bytes a second, are what the node may
	// use, within its container's limits.
	Cores       float64 `json:"cores"`
	MemoryBytes int64   `json:"memory_bytes"`
	Bandwidth   float64 `json:"bandwidth"`
	// CPU, Memory and Network are the shares of those that are in use, 0 to 1.
	CPU     float64 `json:"cpu"`
	Memory  float64 `json:"memory"`
	Network float64 `json:"network"`
	// Starved is the share of the time in which it wants a processor and has none,
	// and Crowded the same for the one reason that its Machine is busy. Both are 0
	// unless that is marked and lasts. Placement goes by [View.Starvation].
	Starved float64 `json:"starved"`
	Crowded float64 `json:"crowded"`
	Machine string  `json:"machine"`

	// Traffic is the bytes a second that its topics take in and hand out.
	Traffic float64 `json:"traffic"`
	Topics  int     `json:"topics"`
	Shadows Shadows `json:"shadows"`

	DiskUsed int64 `json:"disk_used"`
	DiskFree int64 `json:"disk_free"`
	// Full stores take no new entries; Failed ones no writes at all.
	Full   bool `json:"full"`
	Failed bool `json:"failed"`
	// Freed is the metadata revision up to which the store has freed deleted logs.
	Freed int64 `json:"freed"`
	// Leaving is set while the node shuts down.
	Leaving bool `json:"leaving"`
}

// Shadows adds up what a broker does for topics that are owned in other regions.
type Shadows struct {
	Count int `json:"count"`
	// Relays are relayed producers and consumers, and Homes the subscriptions
	// that it dispatches.
	Relays int `json:"relays"`
	Homes  int `json:"homes"`
	// Lag is the confirmed entries that are still on their way to it.
	Lag uint64 `json:"lag_entries"`
}

// Presence is whether anybody hears from a node.
type Presence string

const (
	// Present nodes were heard just now, here or by a node that was.
	Present Presence = "up"
	// Doubtful ones have missed a few probes, or have not been probed yet.
	Doubtful Presence = "doubtful"
	// Absent ones have been silent for too long.
	Absent Presence = "down"
)

// Node is a member as this node sees it.
type Node struct {
	Member
	Report
	Presence Presence `json:"state"`
	// Reachable says that it answers this node's own probes, and Silent that it
	// has not for too long. Neither is set while that is not known yet.
	Reachable bool `json:"reachable"`
	Silent    bool `json:"-"`
	// LastHeard is when it last answered this node, or when probing began.
	LastHeard time.Time     `json:"last_heard"`
	RoundTrip time.Duration `json:"round_trip_ns"`
	// ToRegions is its own last word on its round trips to each region.
	ToRegions map[string]time.Duration `json:"-"`
	// Bearings is all that it has measured of each region. Use [View.Path].
	Bearings map[string]Bearing `json:"-"`
	// Unheard names the members that do not answer it.
	Unheard []string `json:"-"`
	// Route is how to reach it. It is nil, which is directly, in a View.
	Route *Route `json:"-"`
}

// View is the map at one moment.
type View struct {
	// Self is this node. It is not among Nodes once it has been removed.
	Self *Node
	// Nodes are the members, by name.
	Nodes []*Node
	// AnyFull says that some store is full.
	AnyFull bool
}

// Node returns a member, or nil.
func (v *View) Node(name string) *Node {
	i, found := slices.BinarySearchFunc(v.Nodes, name, func(n *Node, name string) int { return strings.Compare(n.Name, name) })
	if !found {
		return nil
	}
	return v.Nodes[i]
}

// Store returns the member that has a store, or nil.
func (v *View) Store(id segment.StoreID) *Node {
	for _, n := range v.Nodes {
		if n.Store == id {
			return n
		}
	}
	return nil
}

// Where lists the members that pass a test.
func (v *View) Where(keep func(*Node) bool) []*Node {
	var nodes []*Node
	for _, n := range v.Nodes {
		if keep(n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// Regions lists the regions of some nodes, by name.
func Regions(nodes []*Node) []string {
	regions := make([]string, len(nodes))
	for i, n := range nodes {
		regions[i] = n.Region
	}
	slices.Sort(regions)
	return slices.Compact(regions)
}

// Outnumbered reports whether at least half of the nodes with the meta role, or
// of all nodes if etcd is external, are silent.
func (v *View) Outnumbered() bool {
	voters := v.Where(func(n *Node) bool { return n.Has(Meta) })
	if len(voters) == 0 {
		voters = v.Nodes
	}
	silent := 0
	for _, n := range voters {
		if n.Silent {
			silent++
		}
	}
	return silent > 0 && 2*silent >= len(voters)
}

// sameShape reports whether two views differ only in figures and doubts, which
// nobody needs to be told of.
func sameShape(a, b *View) bool {
	return slices.EqualFunc(a.Nodes, b.Nodes, func(a, b *Node) bool {
		return a.Name == b.Name && a.Instance == b.Instance && a.PeerAddress == b.PeerAddress && a.Region == b.Region &&
			a.Draining == b.Draining && a.Full == b.Full && a.Failed == b.Failed && a.Leaving == b.Leaving &&
			a.Reachable == b.Reachable && a.Silent == b.Silent && (a.Presence == Absent) == (b.Presence == Absent)
	})
}
