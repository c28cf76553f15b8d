package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/proof"
)

const (
	// DefaultVerifyWait and MaxVerifyWait are for proof.VerifyOptions.Wait.
	DefaultVerifyWait = 10 * time.Second
	MaxVerifyWait     = time.Hour
	// MaxPoll is the longest that one request waits for a watermark.
	MaxPoll = 25 * time.Second
)

// Limit is a link's bandwidth limit. Zero lifts it.
type Limit struct {
	BytesPerSecond *int64 `json:"bytes_per_second"`
}

// LinkStatuses is Links with the rates and forecasts.
func (c *Client) LinkStatuses(ctx context.Context) ([]proof.LinkStatus, error) {
	return get[[]proof.LinkStatus](ctx, c, own+"/links")
}

// PauseLink stops the copying to and from a cluster.
func (c *Client) PauseLink(ctx context.Context, cluster string) error {
	return c.call(ctx, http.MethodPost, own+"/links/"+escape(cluster)+"/pause", nil, nil)
}

// ResumeLink ends a pause.
func (c *Client) ResumeLink(ctx context.Context, cluster string) error {
	return c.call(ctx, http.MethodPost, own+"/links/"+escape(cluster)+"/resume", nil, nil)
}

// LimitLink bounds what is sent to a cluster. Zero lifts the limit.
func (c *Client) LimitLink(ctx context.Context, cluster string, bytesPerSecond int64) error {
	return c.call(ctx, http.MethodPut, own+"/links/"+escape(cluster)+"/limit", Limit{&bytesPerSecond}, nil)
}

// Verify compares the clusters on a namespace's routes. Only the context limits
// how long that takes.
func (c *Client) Verify(ctx context.Context, ns string, o proof.VerifyOptions) (report proof.Report, err error) {
	patient, unlimited := *c, *c.http
	unlimited.Timeout, patient.http = 0, &unlimited
	options := url.Values{"wait": {o.Wait.String()}, "deep": {strconv.FormatBool(o.Deep)}}
	err = patient.call(ctx, http.MethodPost, own+"/namespaces/"+escapePath(ns)+"/verify?"+options.Encode(), nil, &report)
	return report, err
}

// Watermarks reports how complete a namespace is at this cluster. The query's
// Timeout is at most MaxPoll.
func (c *Client) Watermarks(ctx context.Context, q proof.WatermarkQuery) (proof.Watermarks, error) {
	options := url.Values{"origin": q.Origins}
	if !q.Wait.IsZero() {
		options.Set("wait", q.Wait.UTC().Format(time.RFC3339Nano))
		options.Set("timeout", q.Timeout.String())
	}
	return get[proof.Watermarks](ctx, c, own+"/namespaces/"+escapePath(string(q.Namespace))+"/watermark?"+options.Encode())
}
