package client

import (
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/shadow"
)

// DurabilityPolicy carries a namespace's durability, in the form that
// catalog.ParseDurability reads.
type DurabilityPolicy struct {
	Durability string `json:"durability"`
}

// Whereabouts says where a topic is. A partitioned one has no owner or ranges of
// its own.
type Whereabouts struct {
	Placement
	// Source is set for a shadow topic, whose owner and ranges are the source's.
	Source     names.Topic `json:"source,omitempty"`
	Durability string      `json:"durability"`
	Partitions []Placement `json:"partitions"`
}

// Placement says where one log is.
type Placement struct {
	Name names.Topic `json:"name"`
	// Owner is nil until the topic is first used.
	Owner  *Owner  `json:"owner"`
	Ranges []Range `json:"ranges"`
	// Trailing are the further copies that regions with a shadow keep for their readers.
	Trailing      []Range                 `json:"trailing"`
	Shadows       []shadow.Status         `json:"shadows"`
	Subscriptions []SubscriptionPlacement `json:"subscriptions"`
}

// SubscriptionPlacement says where a subscription is dispatched.
type SubscriptionPlacement struct {
	Name string `json:"name"`
	// Home is nil while no broker dispatches it.
	Home *Owner `json:"home"`
	// Backlog is nil if the owner does not answer.
	Backlog *uint64 `json:"backlog_entries"`
}

// Owner is the broker that has a topic or a subscription, or had it last if it is down.
type Owner struct {
	Node   string          `json:"node"`
	Region string          `json:"region"`
	State  netmap.Presence `json:"state"`
}

// Range is a run of offsets that the same regions hold.
type Range struct {
	First uint64 `json:"first"`
	// Last is nil for the range that is being written.
	Last    *uint64  `json:"last"`
	Regions []string `json:"regions"`
	// Bucket, if the range has moved to S3, is s3://BUCKET/PREFIX.
	Bucket string `json:"bucket,omitempty"`
}

// Move names the broker that is to own a topic.
type Move struct {
	To string `json:"to"`
}

// Durability returns a namespace's durability.
func (c *Client) Durability(ctx context.Context, ns names.Namespace) (string, error) {
	reply, err := get[DurabilityPolicy](ctx, c, durabilityPath(ns))
	return reply.Durability, err
}

// SetDurability changes a namespace's durability, if the cluster can give it.
func (c *Client) SetDurability(ctx context.Context, ns names.Namespace, d catalog.Durability) error {
	return c.call(ctx, http.MethodPut, durabilityPath(ns), DurabilityPolicy{Durability: d.String()}, nil)
}

func durabilityPath(ns names.Namespace) string {
	return own + "/namespaces/" + escapePath(string(ns)) + "/durability"
}

// Where says which broker owns a topic and which regions hold its entries.
func (c *Client) Where(ctx context.Context, topic names.Topic) (Whereabouts, error) {
	return get[Whereabouts](ctx, c, ownTopicPath(topic)+"/where")
}

// MoveTopic hands a topic, or all of its partitions, to a broker.
func (c *Client) MoveTopic(ctx context.Context, topic names.Topic, node string) error {
	return c.call(ctx, http.MethodPost, ownTopicPath(topic)+"/move", Move{To: node}, nil)
}
