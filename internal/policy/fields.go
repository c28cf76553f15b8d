package policy

import (
	"math"
	"slices"
	"time"
)

// Fields is the table of all policies. Checking, resolving, the admin API and the
// command line all work from it.
var Fields = []Field{
	{Name: "retention", Paths: both("retention"), Listed: "retention_policies", member: value[RetentionSetting]{
		func(s *Settings) **RetentionSetting { return &s.Retention }, &builtinRetention, (*RetentionSetting).check,
		func(e *Effective, v RetentionSetting) { e.Retention = v.effective() },
	}},
	{Name: "ttl", Paths: both("messageTTL"), Listed: "message_ttl_in_seconds", member: count(
		func(s *Settings) **int { return &s.TTLSeconds }, 0, "Invalid value for message TTL",
		func(e *Effective, v int) { e.TTL = duration(v, time.Second) })},
	{Name: "subscription_expiry", Paths: both("subscriptionExpirationTime"), Listed: "subscription_expiration_time_minutes", member: count(
		func(s *Settings) **int { return &s.SubscriptionExpiryMinutes }, 0, "Invalid value for subscription expiration time",
		func(e *Effective, v int) { e.SubscriptionExpiry = duration(v, time.Minute) })},
	{Name: "size_quota", Paths: both("backlogQuota"), Variant: "destination_storage", Listed: "backlog_quota_map", member: value[QuotaSetting]{
		func(s *Settings) **QuotaSetting { return &s.SizeQuota }, &builtinQuota, (*QuotaSetting).check,
		func(e *Effective, v QuotaSetting) { e.SizeQuota = quota(v.Bytes, v.Action) },
	}},
	{Name: "age_quota", Paths: both("backlogQuota"), Variant: "message_age", Listed: "backlog_quota_map", member: value[QuotaSetting]{
		func(s *Settings) **QuotaSetting { return &s.AgeQuota }, &builtinQuota, (*QuotaSetting).check,
		func(e *Effective, v QuotaSetting) { e.AgeQuota = quota(int64(v.Seconds), v.Action) },
	}},
	{Name: "inactive", Paths: both("inactiveTopicPolicies"), Listed: "inactive_topic_policies", member: value[InactiveSetting]{
		func(s *Settings) **InactiveSetting { return &s.Inactive }, &builtinInactive, (*InactiveSetting).check,
		func(e *Effective, v InactiveSetting) { e.Inactive = v.effective() },
	}},

	{Name: "publish_rate", Paths: both("publishRate"), Listed: "publishMaxMessageRate", PerCluster: true, member: value[PublishRateSetting]{
		func(s *Settings) **PublishRateSetting { return &s.PublishRate }, &PublishRateSetting{}, nil,
		func(e *Effective, v PublishRateSetting) {
			e.PublishRate = DispatchRateSetting{Messages: v.Messages, Bytes: v.Bytes}.effective()
		},
	}},
	{Name: "dispatch_rate", Paths: both("dispatchRate"), Listed: "topicDispatchRate", PerCluster: true, member: dispatchRate(
		func(s *Settings) **DispatchRateSetting { return &s.DispatchRate },
		func(e *Effective) *Rate { return &e.DispatchRate })},
	{Name: "subscription_dispatch_rate", Paths: both("subscriptionDispatchRate"), Listed: "subscriptionDispatchRate", PerCluster: true, member: dispatchRate(
		func(s *Settings) **DispatchRateSetting { return &s.SubscriptionDispatchRate },
		func(e *Effective) *Rate { return &e.SubscriptionDispatchRate })},
	{Name: "replicator_dispatch_rate", Paths: both("replicatorDispatchRate"), Listed: "replicatorDispatchRate", PerCluster: true, member: dispatchRate(
		func(s *Settings) **DispatchRateSetting { return &s.ReplicatorDispatchRate },
		func(e *Effective) *Rate { return &e.ReplicatorDispatchRate })},
	{Name: "subscribe_rate", Paths: both("subscribeRate"), Listed: "clusterSubscribeRate", PerCluster: true, member: value[SubscribeRateSetting]{
		func(s *Settings) **SubscribeRateSetting { return &s.SubscribeRate }, &builtinSubscribeRate, nil,
		func(e *Effective, v SubscribeRateSetting) {
			e.SubscribeRate = DispatchRateSetting{Messages: v.Attempts, PeriodSeconds: v.PeriodSeconds}.effective()
		},
	}},

	{Name: "max_topics", Paths: [2]string{"maxTopicsPerNamespace"}, Listed: "max_topics_per_namespace", member: count(
		func(s *Settings) **int { return &s.MaxTopics }, 0, "maxTopicsPerNamespace must be 0 or more",
		func(e *Effective, v int) { e.MaxTopics = v })},
	{Name: "max_producers", Paths: [2]string{"maxProducersPerTopic", "maxProducers"}, Listed: "max_producers_per_topic", member: count(
		func(s *Settings) **int { return &s.MaxProducers }, 0, "maxProducersPerTopic must be 0 or more",
		func(e *Effective, v int) { e.MaxProducers = v })},
	{Name: "max_consumers", Paths: [2]string{"maxConsumersPerTopic", "maxConsumers"}, Listed: "max_consumers_per_topic", member: count(
		func(s *Settings) **int { return &s.MaxConsumers }, 0, "maxConsumersPerTopic must be 0 or more",
		func(e *Effective, v int) { e.MaxConsumers = v })},
	{Name: "max_consumers_per_subscription", Paths: both("maxConsumersPerSubscription"), Listed: "max_consumers_per_subscription", member: count(
		func(s *Settings) **int { return &s.MaxConsumersPerSubscription }, 0, "maxConsumersPerSubscription must be 0 or more",
		func(e *Effective, v int) { e.MaxConsumersPerSubscription = v })},
	{Name: "max_subscriptions", Paths: both("maxSubscriptionsPerTopic"), Listed: "max_subscriptions_per_topic", member: count(
		func(s *Settings) **int { return &s.MaxSubscriptions }, 0, "maxSubscriptionsPerTopic must be 0 or more",
		func(e *Effective, v int) { e.MaxSubscriptions = v })},
	{Name: "max_unacked_per_consumer", Paths: [2]string{"maxUnackedMessagesPerConsumer", "maxUnackedMessagesOnConsumer"}, Listed: "max_unacked_messages_per_consumer", member: count(
		func(s *Settings) **int { return &s.MaxUnackedPerConsumer }, int(Builtin.MaxUnackedPerConsumer), "maxUnackedMessagesPerConsumer must be 0 or more",
		func(e *Effective, v int) { e.MaxUnackedPerConsumer = int64(v) })},
	{Name: "max_unacked_per_subscription", Paths: [2]string{"maxUnackedMessagesPerSubscription", "maxUnackedMessagesOnSubscription"}, Listed: "max_unacked_messages_per_subscription", member: count(
		func(s *Settings) **int { return &s.MaxUnackedPerSubscription }, int(Builtin.MaxUnackedPerSubscription), "maxUnackedMessagesPerSubscription must be 0 or more",
		func(e *Effective, v int) { e.MaxUnackedPerSubscription = int64(v) })},
	{Name: "max_message_size", Paths: [2]string{OnTopic: "maxMessageSize"}, member: count(
		func(s *Settings) **int { return &s.MaxMessageSize }, Builtin.MaxMessageSize, "maxMessageSize must be 0 or more",
		func(e *Effective, v int) {
			if v > 0 { // A level can only lower what the one above allows.
				e.MaxMessageSize = min(e.MaxMessageSize, v)
			}
		})},

	{Name: "deduplication", Paths: [2]string{"deduplication", "deduplicationEnabled"}, Listed: "deduplicationEnabled", member: flag(
		func(s *Settings) **bool { return &s.Deduplication }, func(e *Effective) *bool { return &e.Deduplication })},
	{Name: "deduplication_snapshot", Paths: both("deduplicationSnapshotInterval"), Listed: "deduplicationSnapshotIntervalSeconds", member: count(
		func(s *Settings) **int { return &s.DeduplicationSnapshotSeconds }, 0, "deduplicationSnapshotInterval must be 0 or more",
		func(e *Effective, v int) { e.DeduplicationSnapshot = duration(v, time.Second) })},
	{Name: "encryption_required", Paths: [2]string{"encryptionRequired"}, Listed: "encryption_required", Blank: "false", member: flag(
		func(s *Settings) **bool { return &s.EncryptionRequired }, func(e *Effective) *bool { return &e.EncryptionRequired })},
	{Name: "drop_uncopied", Paths: [2]string{"dropUncopied"}, Blank: "false", member: flag(
		func(s *Settings) **bool { return &s.DropUncopied }, func(e *Effective) *bool { return &e.DropUncopied })},
	{Name: "delayed_delivery", Paths: both("delayedDelivery"), Listed: "delayed_delivery_policies", member: value[DelayedSetting]{
		func(s *Settings) **DelayedSetting { return &s.DelayedDelivery }, &builtinDelayed, (*DelayedSetting).check,
		func(e *Effective, v DelayedSetting) {
			e.DelayedDelivery, e.MaxDelay = v.Active, duration(v.MaxDelayMillis, time.Millisecond)
		},
	}},
	{Name: "compaction_threshold", Paths: both("compactionThreshold"), Listed: "compaction_threshold", member: amount(
		func(s *Settings) **int64 { return &s.CompactionThreshold }, 0, "compactionThreshold must be 0 or more",
		func(e *Effective, v int64) { e.CompactionThreshold = v })},

	{Name: "auto_create_topics", Paths: [2]string{"autoTopicCreation"}, Listed: "autoTopicCreationOverride", member: value[AutoTopicSetting]{
		func(s *Settings) **AutoTopicSetting { return &s.AutoCreateTopics }, &builtinAutoTopic, (*AutoTopicSetting).check,
		func(e *Effective, v AutoTopicSetting) {
			if e.AutoCreateTopics, e.AutoPartitions = v.Allow, 0; v.Allow && v.Type == Partitioned {
				e.AutoPartitions = int(*v.Partitions)
			}
		},
	}},
	{Name: "auto_create_subscriptions", Paths: both("autoSubscriptionCreation"), Listed: "autoSubscriptionCreationOverride", member: value[AutoSubscriptionSetting]{
		func(s *Settings) **AutoSubscriptionSetting { return &s.AutoCreateSubscriptions }, &AutoSubscriptionSetting{true}, nil,
		func(e *Effective, v AutoSubscriptionSetting) { e.AutoCreateSubscriptions = v.Allow },
	}},
	{Name: "subscription_types", Paths: both("subscriptionTypesEnabled"), Listed: "subscription_types_enabled", Blank: "[]", member: value[[]string]{
		func(s *Settings) **[]string { return &s.SubscriptionTypes }, nil, checkSubscriptionTypes,
		func(e *Effective, v []string) {
			if len(v) > 0 { // An empty list leaves it to the level above.
				e.SubscriptionTypes = v
			}
		},
	}},

	{Name: "old_schema_compatibility", Paths: [2]string{"schemaAutoUpdateCompatibilityStrategy"}, Listed: "schema_auto_update_compatibility_strategy", Blank: `"Full"`, member: value[string]{
		func(s *Settings) **string { return &s.OldSchemaCompatibility }, nil,
		func(v *string) error { return oneOf("the strategy", *v, oldStrategies...) },
		func(e *Effective, v string) {
			if i := slices.Index(oldStrategies, v); i >= 0 {
				e.SchemaCompatibility = strategies[i]
			}
		},
	}},
	{Name: "schema_compatibility", Paths: both("schemaCompatibilityStrategy"), Listed: "schema_compatibility_strategy", Blank: `"UNDEFINED"`, member: value[string]{
		func(s *Settings) **string { return &s.SchemaCompatibility }, new(Builtin.SchemaCompatibility),
		func(v *string) error { return oneOf("the strategy", *v, strategies...) },
		func(e *Effective, v string) { e.SchemaCompatibility = v },
	}},
	{Name: "schema_validation", Paths: both("schemaValidationEnforced"), Listed: "schema_validation_enforced", Blank: "false", member: flag(
		func(s *Settings) **bool { return &s.SchemaValidation }, func(e *Effective) *bool { return &e.SchemaValidation })},
	{Name: "schema_auto_update", Paths: [2]string{"isAllowAutoUpdateSchema"}, Listed: "is_allow_auto_update_schema", member: flag(
		func(s *Settings) **bool { return &s.SchemaAutoUpdate }, func(e *Effective) *bool { return &e.SchemaAutoUpdate })},

	// A namespace's replication is its routes.
	{Name: "replication", Paths: [2]string{OnTopic: "replication"}, member: value[[]string]{
		func(s *Settings) **[]string { return &s.Replication }, nil, nil,
		func(e *Effective, v []string) { e.Replication = v },
	}},

	{Name: "goal", Paths: [2]string{"placementGoal"}, member: value[Goal]{
		func(s *Settings) **Goal { return &s.Goal }, new(Builtin.Goal),
		func(v *Goal) error { return oneOf("the goal", *v, GoalLatency, GoalBalanced, GoalCost) },
		func(e *Effective, v Goal) { e.Goal = v },
	}},
	{Name: "regions", Paths: [2]string{"allowedRegions"}, Blank: "[]", member: value[[]string]{
		func(s *Settings) **[]string { return &s.Regions }, nil, checkRegions,
		func(e *Effective, v []string) { e.Regions = v },
	}},
	{Name: "offload_policies", Paths: both("offloadPolicies"), Listed: "offload_policies", member: value[OffloadSetting]{
		func(s *Settings) **OffloadSetting { return &s.Offload }, nil, (*OffloadSetting).check,
		func(e *Effective, v OffloadSetting) { v.apply(&e.Cold) },
	}},
	{Name: "cold_to", Paths: [2]string{"coldTo"}, member: value[string]{
		func(s *Settings) **string { return &s.ColdTo }, nil, checkColdTo,
		func(e *Effective, v string) { e.Cold.To = v },
	}},
	{Name: "cold_after", Paths: [2]string{"offloadThresholdInSeconds"}, Listed: "offload_threshold_in_seconds", Blank: "-1", member: amount(
		func(s *Settings) **int64 { return &s.ColdAfterSeconds }, -1, "Invalid value for offloadThresholdInSecond",
		func(e *Effective, v int64) { e.Cold.After = duration(v, time.Second) })},
	{Name: "hot_size", Paths: [2]string{"offloadThreshold"}, Listed: "offload_threshold", Blank: "-1", member: amount(
		func(s *Settings) **int64 { return &s.HotBytes }, -1, "Invalid value for offloadThreshold",
		func(e *Effective, v int64) { e.Cold.HotBytes = v })},
	{Name: "offload_deletion_lag", Paths: [2]string{"offloadDeletionLagMs"}, Listed: "offload_deletion_lag_ms", member: value[int64]{
		func(s *Settings) **int64 { return &s.OffloadDeletionLagMillis }, new(int64), nil,
		func(e *Effective, v int64) { e.Cold.DeletionLag = duration(v, time.Millisecond) },
	}},

	{Name: "owner_regions", member: value[[]string]{
		func(s *Settings) **[]string { return &s.OwnerRegions }, nil, nil,
		func(e *Effective, v []string) { e.OwnerRegions = v },
	}},
}

var (
	builtinRetention     = RetentionSetting{Minutes: int32(Builtin.Retention.Time / time.Minute), Megabytes: -1}
	builtinQuota         = QuotaSetting{Bytes: -1, Seconds: -1, Action: HoldProducers}
	builtinInactive      = InactiveSetting{Mode: WhenUnsubscribed, Seconds: 60}
	builtinDispatchRate  = DispatchRateSetting{PeriodSeconds: 1}
	builtinSubscribeRate = SubscribeRateSetting{PeriodSeconds: 30}
	builtinDelayed       = DelayedSetting{Active: true, TickMillis: 1000}
	builtinAutoTopic     = AutoTopicSetting{Allow: true, Type: NonPartitioned}
)

func both(path string) [2]string { return [2]string{path, path} }

// count is a number that must fit Java's int.
func count(at func(*Settings) **int, builtin int, negative string, use func(*Effective, int)) member {
	return value[int]{at, &builtin, func(v *int) error {
		if *v < 0 {
			return reason(negative)
		} else if *v > math.MaxInt32 {
			return invalid("%d is more than %d, the limit", *v, math.MaxInt32)
		}
		return nil
	}, use}
}

// amount is a number whose least value is also the builtin one.
func amount(at func(*Settings) **int64, least int64, tooLow string, use func(*Effective, int64)) member {
	return value[int64]{at, &least, func(v *int64) error {
		if *v < least {
			return reason(tooLow)
		}
		return nil
	}, use}
}

func flag(at func(*Settings) **bool, in func(*Effective) *bool) member {
	return value[bool]{at, new(*in(&Builtin)), nil, func(e *Effective, v bool) { *in(e) = v }}
}

func dispatchRate(at func(*Settings) **DispatchRateSetting, in func(*Effective) *Rate) member {
	return value[DispatchRateSetting]{at, &builtinDispatchRate, nil, func(e *Effective, v DispatchRateSetting) { *in(e) = v.effective() }}
}

func quota(limit int64, action QuotaAction) Quota {
	if limit <= 0 {
		return Quota{}
	}
	return Quota{limit, action}
}

func checkSubscriptionTypes(types *[]string) error {
	for _, name := range *types {
		if err := oneOf("a subscription type", name, "Exclusive", "Shared", "Failover", "Key_Shared"); err != nil {
			return err
		}
	}
	return nil
}
