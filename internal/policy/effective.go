// Package policy names the settings that steer topics, and works out which apply:
// a topic's own beat its namespace's, which beat the cluster's defaults.
//
// Settings holds what was set at one level, in Pulsar's units and JSON; it is what
// the catalog stores. Effective is the result of laying the levels over Builtin, in
// Go's units; it is what the broker reads. Fields is the one table that ties the
// two together. The package does no I/O, and enforces nothing itself.
package policy

import "time"

// Effective is what applies to one topic. It is shared and never changed. A limit
// of zero means none.
type Effective struct {
	// Retention keeps entries that nobody is waiting for.
	Retention Retention
	// TTL acks older entries on behalf of every subscription.
	TTL time.Duration
	// SubscriptionExpiry deletes subscriptions that have been without consumers.
	SubscriptionExpiry time.Duration
	// SizeQuota bounds the largest backlog in bytes, and AgeQuota in seconds.
	SizeQuota, AgeQuota Quota
	Inactive            Inactive

	// DispatchRate is shared by a topic's subscriptions. SubscribeRate counts the
	// attempts of one consumer as messages.
	PublishRate, DispatchRate, SubscriptionDispatchRate, SubscribeRate Rate
	// ReplicatorDispatchRate is for copying to other clusters.
	ReplicatorDispatchRate Rate

	MaxProducers, MaxConsumers, MaxConsumersPerSubscription, MaxSubscriptions int
	MaxUnackedPerConsumer, MaxUnackedPerSubscription                          int64
	// MaxTopics counts the topics and partitions of the namespace.
	MaxTopics      int
	MaxMessageSize int

	// DropUncopied lets retention and a full disk free what a link has yet to copy.
	DropUncopied bool

	Deduplication, EncryptionRequired bool
	// DeduplicationSnapshot is how often producers' sequence ids are to be saved.
	DeduplicationSnapshot time.Duration
	// DelayedDelivery off delivers delayed messages at once. MaxDelay refuses longer delays.
	DelayedDelivery bool
	MaxDelay        time.Duration

	// AutoCreateTopics makes a topic for its first client, with AutoPartitions.
	AutoCreateTopics        bool
	AutoPartitions          int
	AutoCreateSubscriptions bool
	// SubscriptionTypes are the allowed ones, by their names in the admin API; none allows all.
	SubscriptionTypes []string

	// CompactionThreshold starts a compaction once so many bytes have followed the last.
	CompactionThreshold int64

	// SchemaCompatibility is a strategy by Pulsar's name, such as FULL.
	SchemaCompatibility string
	// SchemaValidation refuses a producer without a schema on a topic that has one.
	// SchemaAutoUpdate lets clients add versions.
	SchemaValidation, SchemaAutoUpdate bool

	// Replication, if set, names the clusters that this topic is to be copied between.
	Replication []string

	// Goal steers placement. Regions, which are sorted, are the only ones that payloads may
	// enter; none allows all. Both are the same for all the topics of a namespace.
	Goal    Goal
	Regions []string
	Cold    Cold
	// OwnerRegions, if set, are where topics are owned while those regions have a
	// working broker. Only the cluster sets it.
	OwnerRegions []string
}

// Retention keeps entries until they are older than Time, or more than Bytes
// have followed them. A negative value is no bound.
type Retention struct {
	Time  time.Duration
	Bytes int64
	// Explicit says that someone chose it, so a full disk does not cut it short.
	Explicit bool
}

// Quota bounds a backlog.
type Quota struct {
	Limit  int64
	Action QuotaAction
}

// QuotaAction is what happens beyond a Quota.
type QuotaAction string

// The actions, by Pulsar's names.
const (
	HoldProducers QuotaAction = "producer_request_hold"
	FailProducers QuotaAction = "producer_exception"
	EvictBacklog  QuotaAction = "consumer_backlog_eviction"
)

// Inactive says when a topic that nobody uses is deleted.
type Inactive struct {
	Delete bool
	After  time.Duration
	// CaughtUp also deletes one whose subscriptions have no backlog.
	CaughtUp bool
}

// Builtin is what applies where nothing is set.
var Builtin = Effective{
	Retention:                 Retention{Time: 7 * 24 * time.Hour, Bytes: -1},
	MaxUnackedPerConsumer:     50_000,
	MaxUnackedPerSubscription: 200_000,
	MaxMessageSize:            5 << 20,
	DelayedDelivery:           true,
	AutoCreateSubscriptions:   true,
	SchemaCompatibility:       "FULL",
	SchemaAutoUpdate:          true,
	AutoCreateTopics:          true,
	Goal:                      GoalBalanced,
	Cold:                      Cold{After: -1, HotBytes: -1},
}
