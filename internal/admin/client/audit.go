package client

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/audit"
)

// Audit reads the cluster's log of administrative changes.
func (c *Client) Audit(ctx context.Context, q audit.Query) (audit.Page, error) {
	values := url.Values{"limit": {strconv.Itoa(q.Limit)}}
	for name, t := range map[string]time.Time{"since": q.Since, "until": q.Until} {
		if !t.IsZero() {
			values.Set(name, t.UTC().Format(time.RFC3339Nano))
		}
	}
	return get[audit.Page](ctx, c, own+"/audit?"+values.Encode())
}
