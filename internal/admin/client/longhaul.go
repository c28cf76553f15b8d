package client

import (
	"context"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

const own = "/longhaul/v1"

// NodeInfo says who a node is and where clients reach it.
type NodeInfo struct {
	Name       string    `json:"name"`
	Region     string    `json:"region"`
	Version    string    `json:"version"`
	ServiceURL string    `json:"service_url"`
	AdminURL   string    `json:"admin_url"`
	Started    time.Time `json:"started"`
	// These two are empty without TLS, as the others are if their listeners are off.
	ServiceURLTLS string `json:"service_url_tls,omitempty"`
	AdminURLTLS   string `json:"admin_url_tls,omitempty"`
}

// Status is a node's view of its cluster.
type Status struct {
	Cluster string   `json:"cluster"`
	Node    NodeInfo `json:"node"`
	Regions []Region `json:"regions"`
	// Healthy means that there are no conditions but notices.
	Healthy    bool               `json:"healthy"`
	Conditions []health.Condition `json:"conditions"`
	Links      []proof.LinkStatus `json:"links"`
}

// Grant names the namespaces that an invitation opens to the other cluster.
type Grant struct {
	Namespaces []string `json:"namespaces"`
}

// Invitation carries the secret that pairs two clusters.
type Invitation struct {
	Invitation string `json:"invitation"`
}

// Linked names the cluster whose invitation was accepted.
type Linked struct {
	Cluster string `json:"cluster"`
}

// Routes is all the routes of a namespace.
type Routes struct {
	Routes []catalog.Route `json:"routes"`
}

// Status reports on the node, its conditions and its cluster's links.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return get[Status](ctx, c, own+"/status")
}

// Links reports on each link.
func (c *Client) Links(ctx context.Context) ([]link.Status, error) {
	return get[[]link.Status](ctx, c, own+"/links")
}

// Invite returns an invitation with which another cluster can link to this one,
// for the given namespaces.
func (c *Client) Invite(ctx context.Context, namespaces []string) (string, error) {
	var reply Invitation
	err := c.call(ctx, http.MethodPost, own+"/links/invitations", Grant{Namespaces: namespaces}, &reply)
	return reply.Invitation, err
}

// Accept links this cluster to the one that made the invitation, and returns
// that cluster's name.
func (c *Client) Accept(ctx context.Context, invitation string) (string, error) {
	var reply Linked
	err := c.call(ctx, http.MethodPost, own+"/links", Invitation{Invitation: invitation}, &reply)
	return reply.Cluster, err
}

// RemoveLink ends the link to a cluster.
func (c *Client) RemoveLink(ctx context.Context, cluster string) error {
	return c.call(ctx, http.MethodDelete, own+"/links/"+escape(cluster), nil, nil)
}

// Routes returns the routes of a namespace.
func (c *Client) Routes(ctx context.Context, ns string) ([]catalog.Route, error) {
	reply, err := get[Routes](ctx, c, routesPath(ns))
	return reply.Routes, err
}

// SetRoutes replaces the routes of a namespace.
func (c *Client) SetRoutes(ctx context.Context, ns string, routes []catalog.Route) error {
	return c.call(ctx, http.MethodPut, routesPath(ns), Routes{Routes: append([]catalog.Route{}, routes...)}, nil)
}

func routesPath(ns string) string { return own + "/namespaces/" + escapePath(ns) + "/routes" }
