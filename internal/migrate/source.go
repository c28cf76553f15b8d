package migrate

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	v2 = "/admin/v2"

	requestTimeout = time.Minute
	maxReply       = 256 << 20
	maxRedirects   = 10
)

// source reads a Pulsar cluster's admin API.
type source struct {
	url         string
	credentials client.Credentials
	http        *http.Client
}

// newSource makes a client that follows a broker's redirects to a topic's owner, with
// the credentials, but never from TLS to plain text.
func newSource(adminURL string, credentials client.Credentials) *source {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig, transport.MaxIdleConnsPerHost = credentials.TLS.Clone(), transport.MaxIdleConns
	return &source{strings.TrimRight(adminURL, "/"), credentials, &http.Client{
		Transport: transport, Timeout: requestTimeout,
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			switch {
			case len(earlier) > maxRedirects:
				return fmt.Errorf("redirected %d times", maxRedirects)
			case earlier[0].URL.Scheme == "https" && next.URL.Scheme != "https":
				return finalf("redirected to %s, which does not use TLS", next.URL.Host)
			}
			return credentials.Authorize(next)
		},
	}}
}

// get decodes an answer into reply, which an empty one leaves as it is. A refusal wraps
// a *client.Error.
func (s *source) get(ctx context.Context, path string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
	if err == nil {
		err = s.credentials.Authorize(req)
	}
	if err != nil {
		return finalError{err}
	}
	resp, err := s.http.Do(req)
	if err != nil {
		return fmt.Errorf("cannot reach Pulsar at %s: %w", s.url, errors.Unwrap(err))
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	switch {
	case err != nil:
		return fmt.Errorf("reading Pulsar's answer to GET %s: %w", path, err)
	case resp.StatusCode >= http.StatusMultipleChoices:
		refusal := &client.Error{Status: resp.StatusCode}
		if json.Unmarshal(body, refusal) != nil || refusal.Reason == "" {
			refusal.Reason = resp.Status
		}
		refusal.Reason = fmt.Sprintf("%.500s", strings.TrimSpace(refusal.Reason))
		return fmt.Errorf("GET %s at Pulsar: %w", path, refusal)
	case len(bytes.TrimSpace(body)) == 0:
		return nil
	}
	if err := json.Unmarshal(body, reply); err != nil {
		return finalf("the answer to GET %s is not understood (%w); is %s a Pulsar admin URL?", path, err, s.url)
	}
	return nil
}

func missing(err error) bool { return client.HasStatus(err, http.StatusNotFound) }

// cluster finds out the source's own name.
func (s *source) cluster(ctx context.Context) (string, error) {
	var clusters []string
	if err := s.get(ctx, v2+"/clusters", &clusters); err == nil && len(clusters) == 1 {
		return clusters[0], nil
	}
	var config struct{ ClusterName string }
	err := s.get(ctx, v2+"/brokers/configuration/runtime", &config)
	if err == nil && config.ClusterName == "" {
		err = errors.New("its configuration has no clusterName")
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell the Pulsar cluster's name, so give it with --source-cluster: %w", err)
	}
	return config.ClusterName, nil
}

// serviceURL returns that of a topic's broker. It uses TLS if the admin URL does.
func (s *source) serviceURL(ctx context.Context, topic names.Topic) (string, error) {
	var broker struct{ BrokerURL, BrokerURLTLS string }
	if err := s.get(ctx, "/lookup/v2/topic"+strings.TrimPrefix(client.OfTopic(topic).Path(), v2), &broker); err != nil {
		return "", err
	}
	switch {
	case broker.BrokerURL != "" && !strings.HasPrefix(s.url, "https:"):
		return broker.BrokerURL, nil
	case broker.BrokerURLTLS != "":
		return broker.BrokerURLTLS, nil
	}
	return "", finalf("its broker has no TLS port; name the one to use with --source-service-url")
}

// ledgers is Pulsar's internal stats of a topic or a partition.
type ledgers struct {
	State           string
	Last            string `json:"lastConfirmedEntry"`
	Ledgers         []struct{ LedgerID int64 }
	CompactedLedger *struct{ LedgerID, Entries int64 }
	Cursors         map[string]cursor
}

type cursor struct {
	Floor string `json:"markDeletePosition"`
	Next  string `json:"readPosition"`
	Acked string `json:"individuallyDeletedMessages"`
}

func (s *source) ledgers(ctx context.Context, topic names.Topic) (l ledgers, err error) {
	err = s.get(ctx, client.OfTopic(topic).Path()+"/internalStats", &l)
	return l, err
}

// first is the place before the first entry that is still in the log.
func (l *ledgers) first() entry.Position {
	if len(l.Ledgers) == 0 {
		return earliest
	}
	return entry.Position{Ledger: l.Ledgers[0].LedgerID, Entry: -1}
}

func (l *ledgers) terminated() bool { return l.State == "Terminated" }
func (l *ledgers) compacted() bool {
	return l.CompactedLedger != nil && l.CompactedLedger.LedgerID >= 0
}

// cursor finds a subscription's, whose name Pulsar encodes.
func (l *ledgers) cursor(subscription string) (cursor, bool) {
	for key, c := range l.Cursors {
		if name, _ := url.QueryUnescape(key); name == subscription {
			return c, true
		}
	}
	c, ok := l.Cursors[subscription]
	return c, ok
}

// subscription is part of Pulsar's stats. Its releases differ in what they call the flags.
type subscription struct {
	Durable, IsDurable, Replicated, IsReplicated bool
	SubscriptionProperties                       map[string]string
}

// subscriptions returns those that applications made, and that last.
func (s *source) subscriptions(ctx context.Context, topic names.Topic) (map[string]subscription, error) {
	var stats struct{ Subscriptions map[string]subscription }
	err := s.get(ctx, client.OfTopic(topic).Path()+"/stats?subscriptionBacklogSize=false&excludePublishers=true&excludeConsumers=true", &stats)
	for name, sub := range stats.Subscriptions {
		if !sub.Durable && !sub.IsDurable || name == "__compaction" {
			delete(stats.Subscriptions, name)
		}
	}
	return stats.Subscriptions, err
}
