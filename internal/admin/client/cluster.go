package client

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// TokenRequest asks for a join token.
type TokenRequest struct {
	// ValidSeconds is how long it admits nodes; 0 means a day.
	ValidSeconds int64 `json:"valid_seconds,omitempty"`
}

// Token lets nodes join the cluster.
type Token struct {
	Token   string    `json:"token"`
	Expires time.Time `json:"expires"`
}

// JoinToken makes a token that admits nodes for the given time; 0 means a day.
func (c *Client) JoinToken(ctx context.Context, valid time.Duration) (Token, error) {
	var reply Token
	err := c.call(ctx, http.MethodPost, own+"/join-tokens", TokenRequest{ValidSeconds: int64(valid / time.Second)}, &reply)
	return reply, err
}

// Node is a member of the cluster, as the node that was asked sees it.
type Node struct {
	Name   string        `json:"name"`
	Region string        `json:"region"`
	Zone   string        `json:"zone"`
	Roles  []netmap.Role `json:"roles"`
	// Self marks the node that was asked.
	Self     bool            `json:"self"`
	State    netmap.Presence `json:"state"`
	Draining bool            `json:"draining"`
	// Etcd is "voter" or "learner"; "unknown" while etcd is away, and empty
	// without the meta role.
	Etcd        string `json:"etcd"`
	Version     string `json:"version"`
	ServiceURL  string `json:"service_url"`
	AdminURL    string `json:"admin_url"`
	PeerAddress string `json:"peer_address"`
	// These two are empty without TLS, as the others are if their listeners are off.
	ServiceURLTLS string `json:"service_url_tls,omitempty"`
	AdminURLTLS   string `json:"admin_url_tls,omitempty"`
	// RoundTripMillis is nil for a node that does not answer the one asked. Its
	// Report is then the last that was heard.
	RoundTripMillis *float64 `json:"round_trip_ms"`
	netmap.Report
}

// Region sums up the nodes of one region.
type Region struct {
	Name  string `json:"name"`
	Nodes int    `json:"nodes"`
	// Down and Draining name some of the nodes.
	Down     []string `json:"down"`
	Draining []string `json:"draining"`
	// RoundTripMillis is to the nearest node, and nil if none answers.
	RoundTripMillis *float64 `json:"round_trip_ms"`
	// The figures are sums over the nodes that are up.
	Topics   int            `json:"topics"`
	DiskUsed int64          `json:"disk_used"`
	DiskFree int64          `json:"disk_free"`
	Shadows  netmap.Shadows `json:"shadows"`
}

// Group is the nodes that are drained together: one, or a region's.
type Group struct {
	// Kind is "node" or "region".
	Kind, Name string
}

// OneNode is the group of one node.
func OneNode(name string) Group { return Group{"node", name} }

// WholeRegion is the group of a region's nodes.
func WholeRegion(name string) Group { return Group{"region", name} }

func (g Group) String() string { return g.Kind + " " + g.Name }

// Has says whether a node is in the group.
func (g Group) Has(n Node) bool { return g == OneNode(n.Name) || g == WholeRegion(n.Region) }

func (g Group) drainPath() string { return own + "/" + g.Kind + "s/" + escape(g.Name) + "/drain" }

// Drain is how far the draining of a group has got.
type Drain struct {
	Nodes []string `json:"nodes"`
	// Draining says that all of them are, and Done that they also hold nothing.
	Draining bool `json:"draining"`
	Done     bool `json:"done"`
	// Topics that they own, and copies of Segments that they keep.
	Topics   int `json:"topics"`
	Segments int `json:"segments"`
	// Obstacles say what may be holding it up.
	Obstacles []string `json:"obstacles"`
}

// Nodes lists the members by name.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) { return get[[]Node](ctx, c, own+"/nodes") }

// Regions lists the regions by name.
func (c *Client) Regions(ctx context.Context) ([]Region, error) {
	return get[[]Region](ctx, c, own+"/regions")
}

// NearestBroker returns the node itself if it is a broker, and otherwise the
// nearest one that is up.
func (c *Client) NearestBroker(ctx context.Context) (Node, error) {
	return get[Node](ctx, c, own+"/nearest-broker")
}

// SetDraining starts or cancels the draining of a group.
func (c *Client) SetDraining(ctx context.Context, g Group, draining bool) error {
	method := http.MethodDelete
	if draining {
		method = http.MethodPut
	}
	return c.call(ctx, method, g.drainPath(), nil, nil)
}

// Drain reports what a group still holds.
func (c *Client) Drain(ctx context.Context, g Group) (Drain, error) {
	return get[Drain](ctx, c, g.drainPath())
}

// RemoveNode takes a drained node out of the cluster. With force it takes one
// that is down and not drained, and with loseData even if it has the only copy
// of something.
func (c *Client) RemoveNode(ctx context.Context, name string, force, loseData bool) error {
	return c.call(ctx, http.MethodDelete, fmt.Sprintf("%s/nodes/%s?force=%t&lose_data=%t", own, escape(name), force, loseData), nil, nil)
}
