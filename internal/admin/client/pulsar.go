package client

import (
	"context"
	"math"
	"net/http"
	"net/url"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/names"
)

const v2 = "/admin/v2"

// Tenant is Pulsar's TenantInfo.
type Tenant struct {
	AdminRoles      []string `json:"adminRoles"`
	AllowedClusters []string `json:"allowedClusters"`
}

// Partitioning is Pulsar's PartitionedTopicMetadata. A plain topic has none.
type Partitioning struct {
	Partitions int `json:"partitions"`
}

// Logs names the logs of a topic that is partitioned like this: its partitions,
// or itself if it has none.
func (p Partitioning) Logs(topic names.Topic) []names.Topic {
	if p.Partitions <= 0 {
		return []names.Topic{topic}
	}
	logs := make([]names.Topic, p.Partitions)
	for i := range logs {
		logs[i] = topic.Partition(i)
	}
	return logs
}

// MessageID names an entry of a topic, or one of its ends.
type MessageID struct {
	Ledger    int64 `json:"ledgerId"`
	Entry     int64 `json:"entryId"`
	Partition int   `json:"partitionIndex"`
}

// The ends of every topic.
var (
	Earliest = MessageID{Ledger: -1, Entry: -1, Partition: -1}
	Latest   = MessageID{Ledger: math.MaxInt64, Entry: math.MaxInt64, Partition: -1}
)

// Tenants lists the tenants.
func (c *Client) Tenants(ctx context.Context) ([]string, error) {
	return get[[]string](ctx, c, v2+"/tenants")
}

// Tenant returns a tenant's settings.
func (c *Client) Tenant(ctx context.Context, name string) (Tenant, error) {
	return get[Tenant](ctx, c, tenantPath(name))
}

// CreateTenant creates a tenant.
func (c *Client) CreateTenant(ctx context.Context, name string, tenant Tenant) error {
	return c.call(ctx, http.MethodPut, tenantPath(name), tenant, nil)
}

// UpdateTenant replaces a tenant's settings.
func (c *Client) UpdateTenant(ctx context.Context, name string, tenant Tenant) error {
	return c.call(ctx, http.MethodPost, tenantPath(name), tenant, nil)
}

// DeleteTenant deletes a tenant that has no namespaces.
func (c *Client) DeleteTenant(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, tenantPath(name), nil, nil)
}

// Namespaces lists the namespaces of a tenant.
func (c *Client) Namespaces(ctx context.Context, tenant string) ([]names.Namespace, error) {
	return get[[]names.Namespace](ctx, c, v2+"/namespaces/"+escape(tenant))
}

// CreateNamespace creates a namespace.
func (c *Client) CreateNamespace(ctx context.Context, ns names.Namespace) error {
	return c.call(ctx, http.MethodPut, namespacePath(ns), nil, nil)
}

// DeleteNamespace deletes a namespace that has no topics.
func (c *Client) DeleteNamespace(ctx context.Context, ns names.Namespace) error {
	return c.call(ctx, http.MethodDelete, namespacePath(ns), nil, nil)
}

// Topics lists a namespace's plain topics and each partition of the others.
func (c *Client) Topics(ctx context.Context, ns names.Namespace) ([]names.Topic, error) {
	return get[[]names.Topic](ctx, c, namespacePath(ns)+"/topics")
}

// Partitions returns a topic's number of partitions, 0 if it is plain.
func (c *Client) Partitions(ctx context.Context, topic names.Topic) (int, error) {
	reply, err := get[Partitioning](ctx, c, topicPath(topic)+"/partitions")
	return reply.Partitions, err
}

// CreateTopic creates a topic, a plain one if partitions is 0.
func (c *Client) CreateTopic(ctx context.Context, topic names.Topic, partitions int) error {
	if partitions == 0 {
		return c.call(ctx, http.MethodPut, topicPath(topic), nil, nil)
	}
	return c.call(ctx, http.MethodPut, topicPath(topic)+"/partitions", partitions, nil)
}

// DeleteTopic deletes a plain or partitioned topic and its messages. Without
// force it refuses while clients are attached.
func (c *Client) DeleteTopic(ctx context.Context, topic names.Topic, force bool) error {
	return c.deleteTopic(ctx, topic, force, "")
}

// DeleteEverywhere is DeleteTopic for all the clusters that the topic's routes name.
func (c *Client) DeleteEverywhere(ctx context.Context, topic names.Topic, force bool) error {
	return c.deleteTopic(ctx, topic, force, "&everywhere=true")
}

func (c *Client) deleteTopic(ctx context.Context, topic names.Topic, force bool, options string) error {
	partitions, err := c.Partitions(ctx, topic)
	if err != nil {
		return err
	}
	path := topicPath(topic)
	if partitions > 0 {
		path += "/partitions"
	}
	return c.call(ctx, http.MethodDelete, path+"?force="+strconv.FormatBool(force)+options, nil, nil)
}

// Stats describes a plain topic or one partition.
func (c *Client) Stats(ctx context.Context, topic names.Topic) (TopicStats, error) {
	return get[TopicStats](ctx, c, topicPath(topic)+"/stats")
}

// PartitionedStats sums the stats of a topic's partitions.
func (c *Client) PartitionedStats(ctx context.Context, topic names.Topic) (PartitionedStats, error) {
	return get[PartitionedStats](ctx, c, topicPath(topic)+"/partitioned-stats?perPartition=false")
}

// MessageIDAt returns the id of the first entry of a plain topic or partition
// that was published at or after a time, in Unix milliseconds. If there is none
// it returns the id that the next entry will have.
func (c *Client) MessageIDAt(ctx context.Context, topic names.Topic, millis int64) (MessageID, error) {
	return get[MessageID](ctx, c, topicPath(topic)+"/messageid/"+strconv.FormatInt(millis, 10))
}

// Subscriptions lists the subscriptions of a topic.
func (c *Client) Subscriptions(ctx context.Context, topic names.Topic) ([]string, error) {
	return get[[]string](ctx, c, topicPath(topic)+"/subscriptions")
}

// CreateSubscription creates a subscription whose first entry is start.
func (c *Client) CreateSubscription(ctx context.Context, topic names.Topic, name string, start MessageID) error {
	return c.call(ctx, http.MethodPut, subscriptionPath(topic, name), start, nil)
}

// DeleteSubscription deletes a subscription. Without force it refuses while
// consumers are attached.
func (c *Client) DeleteSubscription(ctx context.Context, topic names.Topic, name string, force bool) error {
	return c.call(ctx, http.MethodDelete, subscriptionPath(topic, name)+"?force="+strconv.FormatBool(force), nil, nil)
}

func tenantPath(name string) string { return v2 + "/tenants/" + escape(name) }

func namespacePath(ns names.Namespace) string { return v2 + "/namespaces/" + escapePath(string(ns)) }

func topicPath(topic names.Topic) string {
	return v2 + "/" + topic.Domain() + "/" + escapePath(string(topic.Namespace())) + "/" + escape(topic.Local())
}

func ownTopicPath(topic names.Topic) string { return own + "/topics" + topicPath(topic)[len(v2):] }

func subscriptionPath(topic names.Topic, name string) string {
	return topicPath(topic) + "/subscription/" + escape(url.QueryEscape(name)) // twice, as Pulsar has it
}
