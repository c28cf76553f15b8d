package policy

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"
)

// Settings are the policies that were set on one topic, on one namespace or as the
// cluster's defaults. Nil is unset. Values have Pulsar's units and JSON, so that
// they read back as they were given. Each has a row in Fields under its JSON name.
type Settings struct {
	Retention                 *RetentionSetting `json:"retention,omitempty"`
	TTLSeconds                *int              `json:"ttl,omitempty"`
	SubscriptionExpiryMinutes *int              `json:"subscription_expiry,omitempty"`
	SizeQuota                 *QuotaSetting     `json:"size_quota,omitempty"`
	AgeQuota                  *QuotaSetting     `json:"age_quota,omitempty"`
	Inactive                  *InactiveSetting  `json:"inactive,omitempty"`

	PublishRate              *PublishRateSetting   `json:"publish_rate,omitempty"`
	DispatchRate             *DispatchRateSetting  `json:"dispatch_rate,omitempty"`
	SubscriptionDispatchRate *DispatchRateSetting  `json:"subscription_dispatch_rate,omitempty"`
	ReplicatorDispatchRate   *DispatchRateSetting  `json:"replicator_dispatch_rate,omitempty"`
	SubscribeRate            *SubscribeRateSetting `json:"subscribe_rate,omitempty"`

	MaxTopics                   *int `json:"max_topics,omitempty"`
	MaxProducers                *int `json:"max_producers,omitempty"`
	MaxConsumers                *int `json:"max_consumers,omitempty"`
	MaxConsumersPerSubscription *int `json:"max_consumers_per_subscription,omitempty"`
	MaxSubscriptions            *int `json:"max_subscriptions,omitempty"`
	MaxUnackedPerConsumer       *int `json:"max_unacked_per_consumer,omitempty"`
	MaxUnackedPerSubscription   *int `json:"max_unacked_per_subscription,omitempty"`
	MaxMessageSize              *int `json:"max_message_size,omitempty"`

	Deduplication                *bool           `json:"deduplication,omitempty"`
	DeduplicationSnapshotSeconds *int            `json:"deduplication_snapshot,omitempty"`
	DropUncopied                 *bool           `json:"drop_uncopied,omitempty"`
	EncryptionRequired           *bool           `json:"encryption_required,omitempty"`
	DelayedDelivery              *DelayedSetting `json:"delayed_delivery,omitempty"`
	CompactionThreshold          *int64          `json:"compaction_threshold,omitempty"`

	AutoCreateTopics        *AutoTopicSetting        `json:"auto_create_topics,omitempty"`
	AutoCreateSubscriptions *AutoSubscriptionSetting `json:"auto_create_subscriptions,omitempty"`
	SubscriptionTypes       *[]string                `json:"subscription_types,omitempty"`

	// OldSchemaCompatibility counts where SchemaCompatibility is unset.
	OldSchemaCompatibility *string `json:"old_schema_compatibility,omitempty"`
	SchemaCompatibility    *string `json:"schema_compatibility,omitempty"`
	SchemaValidation       *bool   `json:"schema_validation,omitempty"`
	SchemaAutoUpdate       *bool   `json:"schema_auto_update,omitempty"`

	Replication *[]string `json:"replication,omitempty"`

	Goal    *Goal     `json:"goal,omitempty"`
	Regions *[]string `json:"regions,omitempty"`
	// Offload counts where the four after it are unset.
	Offload                  *OffloadSetting `json:"offload_policies,omitempty"`
	ColdTo                   *string         `json:"cold_to,omitempty"`
	ColdAfterSeconds         *int64          `json:"cold_after,omitempty"`
	HotBytes                 *int64          `json:"hot_size,omitempty"`
	OffloadDeletionLagMillis *int64          `json:"offload_deletion_lag,omitempty"`

	OwnerRegions *[]string `json:"owner_regions,omitempty"`
}

// longest caps durations, so that adding one to a time cannot overflow.
const longest = 100 * 365 * 24 * time.Hour

// duration is n units, or -1 for any negative n.
func duration[N int | int32 | int64](n N, unit time.Duration) time.Duration {
	if n < 0 {
		return -1
	}
	return min(time.Duration(n), longest/unit) * unit
}

// RetentionSetting is Pulsar's RetentionPolicies. -1 is no bound.
type RetentionSetting struct {
	Minutes   int32 `json:"retentionTimeInMinutes"`
	Megabytes int64 `json:"retentionSizeInMB"`
}

func (r *RetentionSetting) check() error {
	switch {
	case r.Minutes < -1 || r.Megabytes < -1:
		return invalid("Invalid retention policy: the time and the size must be -1 (no bound) or more")
	case (r.Minutes == 0) != (r.Megabytes == 0):
		return invalid("Invalid retention policy: a time or a size of 0 keeps nothing, so both must be 0 or neither; -1 is no bound")
	}
	return nil
}

func (r RetentionSetting) effective() Retention {
	return Retention{Time: duration(r.Minutes, time.Minute), Bytes: max(-1, min(r.Megabytes, math.MaxInt64>>21)<<20), Explicit: true}
}

// QuotaSetting is Pulsar's BacklogQuota. A size quota uses Bytes, and an age
// quota Seconds; 0 or less is no limit.
type QuotaSetting struct {
	Bytes   int64       `json:"limitSize"`
	Seconds int32       `json:"limitTime"`
	Action  QuotaAction `json:"policy"`
}

// UnmarshalJSON also takes "limit", the old name of the size, and quoted numbers.
func (q *QuotaSetting) UnmarshalJSON(text []byte) error {
	var given struct {
		Limit, LimitSize, LimitTime json.Number
		Policy                      QuotaAction
	}
	if err := json.Unmarshal(text, &given); err != nil {
		return err
	}
	q.Action = given.Policy
	return cmp.Or(
		json.Unmarshal([]byte(cmp.Or(given.LimitSize, given.Limit, "-1")), &q.Bytes),
		json.Unmarshal([]byte(cmp.Or(given.LimitTime, "-1")), &q.Seconds))
}

func (q *QuotaSetting) check() error {
	return oneOf("the policy of a backlog quota", q.Action, HoldProducers, FailProducers, EvictBacklog)
}

// The values of InactiveSetting.Mode.
const (
	WhenUnsubscribed = "delete_when_no_subscriptions"
	WhenCaughtUp     = "delete_when_subscriptions_caught_up"
)

// InactiveSetting is Pulsar's InactiveTopicPolicies.
type InactiveSetting struct {
	Mode    string `json:"inactiveTopicDeleteMode"`
	Seconds int32  `json:"maxInactiveDurationSeconds"`
	Delete  bool   `json:"deleteWhileInactive"`
}

func (i *InactiveSetting) check() error {
	if i.Mode = cmp.Or(i.Mode, WhenUnsubscribed); i.Delete && i.Seconds < 0 {
		return invalid("maxInactiveDurationSeconds must be 0 or more")
	}
	return oneOf("inactiveTopicDeleteMode", i.Mode, WhenUnsubscribed, WhenCaughtUp)
}

func (i InactiveSetting) effective() Inactive {
	if !i.Delete {
		return Inactive{}
	}
	return Inactive{Delete: true, After: duration(i.Seconds, time.Second), CaughtUp: i.Mode == WhenCaughtUp}
}

// PublishRateSetting is Pulsar's PublishRate: so much a second. 0 or less is no limit.
type PublishRateSetting struct {
	Messages int32 `json:"publishThrottlingRateInMsg"`
	Bytes    int64 `json:"publishThrottlingRateInByte"`
}

// DispatchRateSetting is Pulsar's DispatchRate. 0 or less is no limit.
type DispatchRateSetting struct {
	Messages      int32 `json:"dispatchThrottlingRateInMsg"`
	Bytes         int64 `json:"dispatchThrottlingRateInByte"`
	Relative      bool  `json:"relativeToPublishRate"`
	PeriodSeconds int32 `json:"ratePeriodInSecond"`
}

func (r DispatchRateSetting) effective() Rate {
	if r.Messages <= 0 && r.Bytes <= 0 {
		return Rate{}
	}
	return Rate{int64(max(r.Messages, 0)), max(r.Bytes, 0), duration(max(r.PeriodSeconds, 1), time.Second), r.Relative}
}

// SubscribeRateSetting is Pulsar's SubscribeRate. 0 or less is no limit.
type SubscribeRateSetting struct {
	Attempts      int32 `json:"subscribeThrottlingRatePerConsumer"`
	PeriodSeconds int32 `json:"ratePeriodInSecond"`
}

// DelayedSetting is Pulsar's DelayedDeliveryPolicies.
type DelayedSetting struct {
	Active bool `json:"active"`
	// TickMillis is how late a message may be. None waits for a tick here.
	TickMillis     int64 `json:"tickTime"`
	MaxDelayMillis int64 `json:"maxDeliveryDelayInMillis"`
	// GoMaxDelayMillis is the Go client's name for MaxDelayMillis.
	GoMaxDelayMillis int64 `json:"maxDelayInMillis,omitempty"`
}

func (d *DelayedSetting) check() error {
	d.MaxDelayMillis = cmp.Or(d.MaxDelayMillis, d.GoMaxDelayMillis)
	if d.GoMaxDelayMillis = d.MaxDelayMillis; d.TickMillis < 0 || d.MaxDelayMillis < 0 {
		return invalid("tickTime and maxDeliveryDelayInMillis must be 0 or more")
	}
	return nil
}

// The values of AutoTopicSetting.Type.
const (
	Partitioned    = "partitioned"
	NonPartitioned = "non-partitioned"
)

// MaxPartitions is the most partitions that one topic may have.
const MaxPartitions = 100_000

// AutoTopicSetting is Pulsar's AutoTopicCreationOverride.
type AutoTopicSetting struct {
	Allow      bool   `json:"allowAutoTopicCreation"`
	Type       string `json:"topicType,omitempty"`
	Partitions *int32 `json:"defaultNumPartitions,omitempty"`
}

// check has Pulsar's words, which tools compare.
func (a *AutoTopicSetting) check() error {
	const detail = "Invalid configuration for autoTopicCreationOverride. the detail is "
	switch a.Type = strings.ToLower(a.Type); {
	case !a.Allow:
	case a.Type != Partitioned && a.Type != NonPartitioned:
		return invalid(detail+"Unknown topic type [%.40s]", a.Type)
	case a.Type == NonPartitioned && a.Partitions != nil:
		return invalid(detail + "[defaultNumPartitions] is not allowed to be set when the type is non-partition.")
	case a.Type == NonPartitioned:
	case a.Partitions == nil:
		return invalid(detail + "[defaultNumPartitions] cannot be null when the type is partitioned.")
	case *a.Partitions < 1:
		return invalid(detail + "[defaultNumPartitions] cannot be less than 1 for partition type.")
	case *a.Partitions > MaxPartitions:
		return invalid(detail+"[defaultNumPartitions] cannot be more than %d.", MaxPartitions)
	}
	return nil
}

// AutoSubscriptionSetting is Pulsar's AutoSubscriptionCreationOverride.
type AutoSubscriptionSetting struct {
	Allow bool `json:"allowAutoSubscriptionCreation"`
}

// strategies are the schema compatibility strategies, and oldStrategies their
// older names in the same order.
var (
	strategies    = []string{"ALWAYS_INCOMPATIBLE", "ALWAYS_COMPATIBLE", "BACKWARD", "FORWARD", "FULL", "BACKWARD_TRANSITIVE", "FORWARD_TRANSITIVE", "FULL_TRANSITIVE"}
	oldStrategies = []string{"AutoUpdateDisabled", "AlwaysCompatible", "Backward", "Forward", "Full", "BackwardTransitive", "ForwardTransitive", "FullTransitive"}
)

func oneOf[S ~string](what string, given S, allowed ...S) error {
	if !slices.Contains(allowed, given) {
		return invalid("%s must be one of %v, not %.40q", what, allowed, given)
	}
	return nil
}
