package client

import (
	"context"
	"net/url"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// Inflow is what comes in each second.
type Inflow struct {
	RateIn       float64 `json:"msgRateIn"`
	ThroughputIn float64 `json:"msgThroughputIn"`
}

// Outflow is what goes out each second.
type Outflow struct {
	RateOut       float64 `json:"msgRateOut"`
	ThroughputOut float64 `json:"msgThroughputOut"`
}

// Delivered is what has gone to consumers. The counters run from when the topic was
// last loaded.
type Delivered struct {
	Outflow
	MessagesOut uint64 `json:"msgOutCounter"`
	BytesOut    uint64 `json:"bytesOutCounter"`
}

// TopicStats is Pulsar's topic stats. Rates cover the last 10 to 20 seconds, and
// times are in Unix milliseconds, 0 for none.
type TopicStats struct {
	Inflow
	Delivered
	MessagesIn  uint64  `json:"msgInCounter"`
	BytesIn     uint64  `json:"bytesInCounter"`
	AverageSize float64 `json:"averageMsgSize"`
	Created     int64   `json:"topicCreationTimeStamp"`
	LastPublish int64   `json:"lastPublishTimeStamp"`

	StorageSize int64 `json:"storageSize"`
	// OffloadedSize is the part of StorageSize that is in S3.
	OffloadedSize int64  `json:"offloadedStorageSize"`
	Entries       uint64 `json:"numberOfEntries"`

	// The backlog is that of the durable subscription that is furthest behind. Its
	// age is -1 if it is empty, and so is a quota's limit if there is none.
	BacklogSize         int64  `json:"backlogSize"`
	BacklogAge          int64  `json:"oldestBacklogMessageAgeSeconds"`
	BacklogSubscription string `json:"oldestBacklogMessageSubscriptionName,omitempty"`
	BacklogPublished    int64  `json:"earliestMsgPublishTimeInBacklogs"`
	QuotaSize           int64  `json:"backlogQuotaLimitSize"`
	QuotaTime           int64  `json:"backlogQuotaLimitTime"`
	AckHoles            uint64 `json:"nonContiguousDeletedMessagesRanges"`

	Deduplication     string  `json:"deduplicationStatus"`
	Epoch             *uint64 `json:"topicEpoch,omitempty"`
	Owner             string  `json:"ownerBroker,omitempty"`
	OpenTxns          int     `json:"ongoingTxnCount"`
	WaitingPublishers int     `json:"waitingPublishers"`

	Publishers    []PublisherStats             `json:"publishers"`
	Subscriptions map[string]SubscriptionStats `json:"subscriptions"`
	Replication   map[string]ReplicationStats  `json:"replication"`
}

// PartitionedStats is the sum of the stats of a topic's partitions.
type PartitionedStats struct {
	TopicStats
	Metadata   Partitioning          `json:"metadata"`
	Partitions map[string]TopicStats `json:"partitions"`
}

// Connection describes where a producer or consumer is connected from.
type Connection struct {
	Address string `json:"address"`
	// Region is that of the broker that the client is connected to.
	Region        string            `json:"region,omitempty"`
	Since         time.Time         `json:"connectedSince"`
	ClientVersion string            `json:"clientVersion"`
	Metadata      map[string]string `json:"metadata"`
}

// PublisherStats describes a producer.
type PublisherStats struct {
	ID     int64  `json:"producerId"`
	Name   string `json:"producerName"`
	Access string `json:"accessMode"`
	Inflow
	AverageSize float64 `json:"averageMsgSize"`
	ChunkedRate float64 `json:"chunkedMessageRate"`
	// Relay names the broker that relays it to the owner, if one does.
	Relay string `json:"relay,omitempty"`
	Connection
}

// Consumption is what a subscription and each of its consumers report alike.
type Consumption struct {
	Delivered
	RedeliveryRate float64 `json:"msgRateRedeliver"`
	AckRate        float64 `json:"messageAckRate"`
	Unacked        int64   `json:"unackedMessages"`
	LastConsumed   int64   `json:"lastConsumedTimestamp"`
	LastAcked      int64   `json:"lastAckedTimestamp"`
	LastFlow       int64   `json:"lastConsumedFlowTimestamp"`
}

// SubscriptionStats describes a subscription.
type SubscriptionStats struct {
	Type    string `json:"type"`
	Durable bool   `json:"isDurable"`
	// Replicated is what its clients asked for. Links copy entries, not cursors.
	Replicated bool `json:"isReplicated"`
	Consumption
	// The backlogs count entries, each a message or a batch.
	Backlog          uint64 `json:"msgBacklog"`
	BacklogNoDelayed uint64 `json:"msgBacklogNoDelayed"`
	// BacklogSize is in bytes, from the first unacked entry on; -1 if it was not asked for.
	BacklogSize      int64   `json:"backlogSize"`
	BacklogPublished int64   `json:"earliestMsgPublishTimeInBacklog"`
	Delayed          uint64  `json:"msgDelayed"`
	AckHoles         uint64  `json:"nonContiguousDeletedMessagesRanges"`
	Expired          uint64  `json:"totalMsgExpired"`
	LastExpired      int64   `json:"lastExpireTimestamp"`
	ExpiryRate       float64 `json:"msgRateExpired"`

	Blocked         bool              `json:"blockedSubscriptionOnUnackedMsgs"`
	ActiveConsumer  string            `json:"activeConsumerName,omitempty"`
	KeySharedMode   string            `json:"keySharedMode,omitempty"`
	AllowOutOfOrder bool              `json:"allowOutOfOrderDelivery"`
	Properties      map[string]string `json:"subscriptionProperties"`
	Consumers       []ConsumerStats   `json:"consumers"`
	// Joining is always empty: a new Key_Shared consumer waits for keys, not for a position.
	Joining struct{} `json:"consumersAfterMarkDeletePosition"`
	// Home names the broker that dispatches it. It is empty while none does, and
	// in a sum of partitions that have different ones.
	Home string `json:"home,omitempty"`
}

// ConsumerStats describes a consumer.
type ConsumerStats struct {
	Name             string `json:"consumerName"`
	Permits          int64  `json:"availablePermits"`
	Blocked          bool   `json:"blockedConsumerOnUnackedMsgs"`
	MessagesPerEntry uint64 `json:"avgMessagesPerEntry"`
	// Hashes are the inclusive ranges of a Key_Shared consumer.
	Hashes [][2]int32 `json:"keyHashRangeArrays,omitempty"`
	Consumption
	Connection
}

// ReplicationStats describes a topic's part of the link to one cluster.
type ReplicationStats struct {
	Connected bool `json:"connected"`
	Inflow
	Outflow
	// Backlog counts the entries that the other cluster has not confirmed, and Delay
	// is the age of the oldest in seconds.
	Backlog uint64 `json:"replicationBacklog"`
	Delay   int64  `json:"replicationDelayInSeconds"`
	// ExpiryRate is 0: nothing expires before it is copied.
	ExpiryRate float64 `json:"msgRateExpired"`
	// A link's one session carries both directions. The connections name the cluster.
	Inbound       string    `json:"inboundConnection,omitempty"`
	InboundSince  time.Time `json:"inboundConnectedSince,omitzero"`
	Outbound      string    `json:"outboundConnection,omitempty"`
	OutboundSince time.Time `json:"outboundConnectedSince,omitzero"`
}

// StatsOptions choose what stats leave out and add.
type StatsOptions struct {
	NoPublishers, NoConsumers, NoBacklogSizes bool
	// BacklogTimes adds the publish time of each backlog's first entry.
	BacklogTimes bool
}

// StatsWith is Stats with options.
func (c *Client) StatsWith(ctx context.Context, topic names.Topic, o StatsOptions) (TopicStats, error) {
	query := url.Values{}
	for name, on := range map[string]bool{
		"excludePublishers": o.NoPublishers, "excludeConsumers": o.NoConsumers,
		"subscriptionBacklogSize": !o.NoBacklogSizes, "getEarliestTimeInBacklog": o.BacklogTimes,
	} {
		query.Set(name, strconv.FormatBool(on))
	}
	return get[TopicStats](ctx, c, topicPath(topic)+"/stats?"+query.Encode())
}

// Ledger is the retained entries whose ids have one ledger.
type Ledger struct {
	ID        int64  `json:"ledgerId"`
	Entries   uint64 `json:"entries"`
	Size      int64  `json:"size"`
	Offloaded bool   `json:"offloaded"`
}

// InternalStats is Pulsar's view of a topic's storage. Positions are "ledger:entry".
type InternalStats struct {
	EntriesAdded  uint64                 `json:"entriesAddedCounter"`
	Entries       uint64                 `json:"numberOfEntries"`
	Size          int64                  `json:"totalSize"`
	LedgerEntries uint64                 `json:"currentLedgerEntries"`
	LedgerSize    int64                  `json:"currentLedgerSize"`
	LastConfirmed string                 `json:"lastConfirmedEntry"`
	State         string                 `json:"state"`
	Ledgers       []Ledger               `json:"ledgers"`
	Cursors       map[string]CursorStats `json:"cursors"`
	// Compacted has the id -1: a compacted view has no ledger of its own.
	Compacted Ledger `json:"compactedLedger"`
}

// CursorStats is a subscription's part of InternalStats.
type CursorStats struct {
	MarkDelete string `json:"markDeletePosition"`
	Read       string `json:"readPosition"`
	// Acked lists the first ranges that are acked beyond MarkDelete, and AckHoles counts all.
	Acked      string   `json:"individuallyDeletedMessages"`
	AckHoles   uint64   `json:"totalNonContiguousDeletedMessagesRange"`
	Consumed   uint64   `json:"messagesConsumedCounter"`
	Span       uint64   `json:"numberOfEntriesSinceFirstNotAckedMessage"`
	Active     bool     `json:"active"`
	Properties struct{} `json:"properties"`
}

// InternalStats describes the storage of a plain topic or one partition.
func (c *Client) InternalStats(ctx context.Context, topic names.Topic) (InternalStats, error) {
	return get[InternalStats](ctx, c, topicPath(topic)+"/internalStats")
}

// InternalInfo is Pulsar's ManagedLedgerInfo.
type InternalInfo struct {
	Ledgers    []Ledger              `json:"ledgers"`
	Cursors    map[string]CursorInfo `json:"cursors"`
	Terminated *MessageID            `json:"terminatedPosition,omitempty"`
}

// CursorInfo is a subscription's part of InternalInfo.
type CursorInfo struct {
	MarkDelete MessageID    `json:"markDelete"`
	Acked      []AckedRange `json:"individualDeletedMessages"`
}

// AckedRange is the entries after From, up to and including To.
type AckedRange struct {
	From MessageID `json:"from"`
	To   MessageID `json:"to"`
}

// InternalInfo describes what is saved of a plain topic or one partition.
func (c *Client) InternalInfo(ctx context.Context, topic names.Topic) (InternalInfo, error) {
	return get[InternalInfo](ctx, c, topicPath(topic)+"/internal-info")
}
