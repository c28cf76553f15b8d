package client

import (
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Failover asks for a namespace's primary to change.
type Failover struct {
	To    string `json:"to"`
	Force bool   `json:"force,omitempty"`
	// TimeoutSeconds is when a planned failover is undone; 0 for the default.
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty"`
}

func (c *Client) failover(ctx context.Context, method string, ns names.Namespace, request any) (status failover.Status, err error) {
	err = c.call(ctx, method, own+"/namespaces/"+escapePath(string(ns))+"/failover", request, &status)
	return status, err
}

// FailOver starts a planned failover, or makes a forced one.
func (c *Client) FailOver(ctx context.Context, ns names.Namespace, f Failover) (failover.Status, error) {
	return c.failover(ctx, http.MethodPost, ns, f)
}

// FailoverStatus returns a namespace's primary, and the progress of a failover.
func (c *Client) FailoverStatus(ctx context.Context, ns names.Namespace) (failover.Status, error) {
	return c.failover(ctx, http.MethodGet, ns, nil)
}

// CancelFailover undoes a planned failover, unless it has ended.
func (c *Client) CancelFailover(ctx context.Context, ns names.Namespace) (failover.Status, error) {
	return c.failover(ctx, http.MethodDelete, ns, nil)
}
