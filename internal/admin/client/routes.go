package client

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Routing is where a namespace is copied. In a change, what is nil stays as it is.
type Routing struct {
	Routes []catalog.Route `json:"routes"`
	// Replicate is a catalog.Plan. A change gives it in place of Routes, and an
	// answer has it while its globs apply.
	Replicate *string `json:"replicate,omitempty"`
	// From is where the routes begin that a change adds. Zero is the earliest entry.
	From time.Time `json:"from,omitzero"`
	// Primary is the only cluster that takes publishes, or "" if all do.
	Primary *string `json:"primary,omitempty"`
}

// Routing returns where a namespace is copied.
func (c *Client) Routing(ctx context.Context, ns names.Namespace) (Routing, error) {
	return get[Routing](ctx, c, routesPath(string(ns)))
}

// ChangeRouting changes where a namespace is copied.
func (c *Client) ChangeRouting(ctx context.Context, ns names.Namespace, change Routing) error {
	return c.call(ctx, http.MethodPut, routesPath(string(ns)), change, nil)
}

// Bury leaves the tombstone of a plain topic or a partition that is about to be deleted.
func (c *Client) Bury(ctx context.Context, topic names.Topic, force bool) error {
	return c.call(ctx, http.MethodPut, ownTopicPath(topic)+"/tombstone?force="+strconv.FormatBool(force), nil, nil)
}

// Close ends the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }
