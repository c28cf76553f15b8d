// Package client calls a node's REST API, and defines the JSON that the API and
// its callers share.
//
// Any node answers for the whole cluster, except with messages that may not enter
// its region. It then names a member that may have them, and the client asks that
// one, never giving up TLS. No other redirect is followed, so credentials go only
// to the cluster's own nodes. Nothing is retried. A refusal is an
// *Error; a node that gave no answer is an *UnreachableError. Names are escaped,
// so any text is safe as a name. A Client may be used from many goroutines.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	// callTimeout outlasts the time that a node allows itself for a request.
	callTimeout = 40 * time.Second
	// maxReply leaves room for a list of a million topics.
	maxReply = 256 << 20
)

// Credentials say who a client is, and whom it trusts. Any part may be empty.
type Credentials struct {
	// Method is auth.Token or auth.Basic, and Secret returns the current token or
	// "user:password".
	Method string
	Secret func() (string, error)
	TLS    *tls.Config
}

// Client calls one node.
type Client struct {
	url         string
	http        *http.Client
	credentials Credentials
}

// New returns a client of the node with this admin URL, without credentials.
func New(url string) *Client { return newClient(url, http.DefaultTransport) }

// NewWith is New with credentials.
func NewWith(url string, credentials Credentials) *Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = credentials.TLS.Clone()
	c := newClient(url, transport)
	c.credentials = credentials
	return c
}

// Through returns a client that reaches the node with a name by other means.
func Through(node string, transport http.RoundTripper) *Client {
	return newClient("node://"+strings.ReplaceAll(node, ":", "_"), transport)
}

func newClient(url string, transport http.RoundTripper) *Client {
	return &Client{url: strings.TrimRight(url, "/"), http: &http.Client{
		Transport: transport, Timeout: callTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Credentials returns those that the client was made with.
func (c *Client) Credentials() Credentials { return c.credentials }

// Prefer picks from a node's plain and TLS URL the kind that this client uses. It
// never falls back from TLS, so the result may be empty.
func (c *Client) Prefer(plain, secure string) string {
	if strings.HasPrefix(c.url, "https:") {
		return secure
	}
	return cmp.Or(plain, secure)
}

// At returns a client of another node, with the same credentials.
func (c *Client) At(n Node) *Client {
	other := *c
	other.url = c.Prefer(n.AdminURL, n.AdminURLTLS)
	return &other
}

// Error is a node's refusal.
type Error struct {
	// Status is the HTTP status.
	Status int    `json:"-"`
	Reason string `json:"reason"`
	// Detail takes the place of a Reason that is worded for Pulsar's clients.
	Detail string `json:"detail,omitempty"`
	// AdminURL, with status 307, is that of the cluster's node to ask instead.
	AdminURL string `json:"admin_url,omitempty"`
}

func (e *Error) Error() string { return cmp.Or(e.Detail, e.Reason) }

// HasStatus says whether err is a refusal with this HTTP status.
func HasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && refusal.Status == status
}

// UnreachableError says that no complete answer came from a node.
type UnreachableError struct {
	URL string
	Err error
}

func (e *UnreachableError) Error() string { return fmt.Sprintf("cannot reach %s: %v", e.URL, e.Err) }

// Unwrap returns the network's error.
func (e *UnreachableError) Unwrap() error { return e.Err }

// call sends request as JSON and decodes the answer into reply. Either may be nil.
func (c *Client) call(ctx context.Context, method, path string, request, reply any) error {
	err := c.callAt(ctx, c.url, method, path, request, reply)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status == http.StatusTemporaryRedirect && c.mayAsk(refusal.AdminURL) {
		if err = c.callAt(ctx, refusal.AdminURL, method, path, request, reply); err != nil {
			return fmt.Errorf("%s: %w", refusal.Error(), err)
		}
	}
	return err
}

// mayAsk says whether an admin URL protects credentials as well as the client's own.
func (c *Client) mayAsk(adminURL string) bool {
	return strings.HasPrefix(adminURL, "https://") && !strings.HasPrefix(c.url, "node:") ||
		strings.HasPrefix(adminURL, "http://") && strings.HasPrefix(c.url, "http:")
}

func (c *Client) callAt(ctx context.Context, node, method, path string, request, reply any) error {
	var body []byte
	if request != nil {
		var err error
		if body, err = json.Marshal(request); err != nil {
			return err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, node+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if err := c.credentials.Authorize(req); err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return &UnreachableError{URL: node, Err: errors.Unwrap(err)}
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return &UnreachableError{URL: node, Err: err}
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		refusal := &Error{Status: resp.StatusCode}
		if json.Unmarshal(answer, refusal) != nil || refusal.Reason == "" {
			refusal.Reason = fmt.Sprintf("%s answered %q; is it a Longhaul admin URL?", node, resp.Status)
		}
		return refusal
	}
	if reply == nil {
		return nil
	}
	if err := json.Unmarshal(answer, reply); err != nil {
		return fmt.Errorf("%s gave an answer that is not understood (%w); is it a Longhaul admin URL?", node, err)
	}
	return nil
}

func get[T any](ctx context.Context, c *Client, path string) (T, error) {
	var reply T
	err := c.call(ctx, http.MethodGet, path, nil, &reply)
	return reply, err
}

// escape makes a name one path segment. Dots are escaped too, or a router would
// resolve the names "." and "..".
func escape(name string) string {
	return strings.ReplaceAll(url.PathEscape(name), ".", "%2E")
}

// escapePath escapes each part of "tenant/namespace" or "tenant/namespace/topic".
func escapePath(path string) string {
	parts := strings.Split(path, "/")
	for i, part := range parts {
		parts[i] = escape(part)
	}
	return strings.Join(parts, "/")
}
