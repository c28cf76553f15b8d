package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// Position is Pulsar's ResetCursorData: a place in a topic, to the message.
type Position struct {
	MessageID
	// BatchIndex names a message of a batch; -1 stands for the whole entry.
	BatchIndex int `json:"batchIndex"`
	// Excluded means the place after the message.
	Excluded bool `json:"excluded,omitempty"`
	// Properties are those of a new subscription.
	Properties map[string]string `json:"properties,omitempty"`
}

// CreateSubscriptionAt is CreateSubscription with all that a Position can say.
func (c *Client) CreateSubscriptionAt(ctx context.Context, topic names.Topic, name string, start Position, replicated bool) error {
	return c.call(ctx, http.MethodPut, subscriptionPath(topic, name)+"?replicated="+strconv.FormatBool(replicated), start, nil)
}

// ResetToTime moves a subscription to the first entry published at or after a time
// in Unix milliseconds, in every partition.
func (c *Client) ResetToTime(ctx context.Context, topic names.Topic, name string, millis int64) error {
	return c.call(ctx, http.MethodPost, subscriptionPath(topic, name)+"/resetcursor/"+strconv.FormatInt(millis, 10), nil, nil)
}

// ResetTo moves a subscription of a plain topic or one partition.
func (c *Client) ResetTo(ctx context.Context, topic names.Topic, name string, to Position) error {
	return c.call(ctx, http.MethodPost, subscriptionPath(topic, name)+"/resetcursor", to, nil)
}

// Skip acks the next entries of a subscription of a plain topic or one partition.
func (c *Client) Skip(ctx context.Context, topic names.Topic, name string, entries int64) error {
	return c.call(ctx, http.MethodPost, subscriptionPath(topic, name)+"/skip/"+strconv.FormatInt(entries, 10), nil, nil)
}

// ClearBacklog acks all entries of a subscription.
func (c *Client) ClearBacklog(ctx context.Context, topic names.Topic, name string) error {
	return c.call(ctx, http.MethodPost, subscriptionPath(topic, name)+"/skip_all", nil, nil)
}

// Expire acks the entries of a subscription that are older than so many seconds.
func (c *Client) Expire(ctx context.Context, topic names.Topic, name string, seconds int64) error {
	return c.call(ctx, http.MethodPost, subscriptionPath(topic, name)+"/expireMessages/"+strconv.FormatInt(seconds, 10), nil, nil)
}

// SetReplicated marks a subscription as replicated, or unmarks it.
func (c *Client) SetReplicated(ctx context.Context, topic names.Topic, name string, replicated bool) error {
	return c.call(ctx, http.MethodPost, subscriptionPath(topic, name)+"/replicatedSubscriptionStatus", replicated, nil)
}

// SetSubscriptionProperties replaces a subscription's properties.
func (c *Client) SetSubscriptionProperties(ctx context.Context, topic names.Topic, name string, properties map[string]string) error {
	return c.call(ctx, http.MethodPut, subscriptionPath(topic, name)+"/properties", properties, nil)
}

// Terminate ends publishing to a plain topic or one partition for good, and returns
// its last id.
func (c *Client) Terminate(ctx context.Context, topic names.Topic) (last MessageID, err error) {
	err = c.call(ctx, http.MethodPost, topicPath(topic)+"/terminate", nil, &last)
	return last, err
}

// Unload closes a topic, whose clients then load it again.
func (c *Client) Unload(ctx context.Context, topic names.Topic) error {
	return c.call(ctx, http.MethodPut, topicPath(topic)+"/unload", nil, nil)
}

// Truncate removes all of a topic's entries.
func (c *Client) Truncate(ctx context.Context, topic names.Topic) error {
	return c.call(ctx, http.MethodDelete, topicPath(topic)+"/truncate", nil, nil)
}

// Trim applies a topic's retention now.
func (c *Client) Trim(ctx context.Context, topic names.Topic) error {
	return c.call(ctx, http.MethodPost, topicPath(topic)+"/trim", nil, nil)
}

// GrowTopic raises a topic's number of partitions.
func (c *Client) GrowTopic(ctx context.Context, topic names.Topic, partitions int) error {
	return c.call(ctx, http.MethodPost, topicPath(topic)+"/partitions", partitions, nil)
}

// Message is one message, as Browse shows it.
type Message struct {
	Topic names.Topic `json:"topic"`
	// ID is "ledger:entry", and for a message of a batch "ledger:entry:index".
	ID         string            `json:"id"`
	Producer   string            `json:"producer"`
	Published  time.Time         `json:"published"`
	Key        *string           `json:"key,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
	// Payload is nil for a null value, and if Unreadable says why it cannot be shown.
	Payload    []byte `json:"payload"`
	Unreadable string `json:"unreadable,omitempty"`
}

// Browse returns up to count messages of a plain topic or one partition, without
// consuming them: those published from a Unix millisecond on and, if a subscription is
// named, not acked by it.
func (c *Client) Browse(ctx context.Context, topic names.Topic, subscription string, from int64, count int) ([]Message, error) {
	path := ownTopicPath(topic)
	if subscription != "" {
		path += "/subscription/" + escape(url.QueryEscape(subscription))
	}
	return get[[]Message](ctx, c, path+"/messages?from="+strconv.FormatInt(from, 10)+"&count="+strconv.Itoa(count))
}
