package client

import (
	"context"
	"net/http"
)

// Ready fails unless the node takes clients.
func (c *Client) Ready(ctx context.Context) error {
	return c.call(ctx, http.MethodGet, "/longhaul/v1/health/ready", nil, nil)
}
