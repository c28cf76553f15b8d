package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Defaults are the cluster's defaults as they were given: text, under the names of
// Pulsar's broker configuration.
type Defaults map[string]string

// ErrUnknownDefault is a name that Defaults cannot have.
var ErrUnknownDefault = errors.New("no such setting")

type syntax int

const (
	number syntax = iota
	boolean
	word
	words
)

// option says which field a default sets, and which JSON member of it.
type option struct {
	field, member string
	syntax        syntax
}

var options = map[string]option{
	"defaultRetentionTimeInMinutes":     {"retention", "retentionTimeInMinutes", number},
	"defaultRetentionSizeInMB":          {"retention", "retentionSizeInMB", number},
	"ttlDurationDefaultInSeconds":       {"ttl", "", number},
	"subscriptionExpirationTimeMinutes": {"subscription_expiry", "", number},

	"backlogQuotaDefaultLimitBytes":      {"size_quota", "limitSize", number},
	"backlogQuotaDefaultLimitSecond":     {"age_quota", "limitTime", number},
	"backlogQuotaDefaultRetentionPolicy": {"size_quota", "policy", word}, // and the age quota's

	"brokerDeleteInactiveTopicsEnabled":                    {"inactive", "deleteWhileInactive", boolean},
	"brokerDeleteInactiveTopicsMode":                       {"inactive", "inactiveTopicDeleteMode", word},
	"brokerDeleteInactiveTopicsMaxInactiveDurationSeconds": {"inactive", "maxInactiveDurationSeconds", number},

	"maxPublishRatePerTopicInMessages":            {"publish_rate", "publishThrottlingRateInMsg", number},
	"maxPublishRatePerTopicInBytes":               {"publish_rate", "publishThrottlingRateInByte", number},
	"dispatchThrottlingRatePerTopicInMsg":         {"dispatch_rate", "dispatchThrottlingRateInMsg", number},
	"dispatchThrottlingRatePerTopicInByte":        {"dispatch_rate", "dispatchThrottlingRateInByte", number},
	"dispatchThrottlingRatePerSubscriptionInMsg":  {"subscription_dispatch_rate", "dispatchThrottlingRateInMsg", number},
	"dispatchThrottlingRatePerSubscriptionInByte": {"subscription_dispatch_rate", "dispatchThrottlingRateInByte", number},
	"subscribeThrottlingRatePerConsumer":          {"subscribe_rate", "subscribeThrottlingRatePerConsumer", number},
	"subscribeRatePeriodPerConsumerInSecond":      {"subscribe_rate", "ratePeriodInSecond", number},

	"maxTopicsPerNamespace":             {"max_topics", "", number},
	"maxProducersPerTopic":              {"max_producers", "", number},
	"maxConsumersPerTopic":              {"max_consumers", "", number},
	"maxConsumersPerSubscription":       {"max_consumers_per_subscription", "", number},
	"maxSubscriptionsPerTopic":          {"max_subscriptions", "", number},
	"maxUnackedMessagesPerConsumer":     {"max_unacked_per_consumer", "", number},
	"maxUnackedMessagesPerSubscription": {"max_unacked_per_subscription", "", number},
	"maxMessageSize":                    {"max_message_size", "", number},

	"brokerDeduplicationEnabled":              {"deduplication", "", boolean},
	"delayedDeliveryEnabled":                  {"delayed_delivery", "active", boolean},
	"delayedDeliveryMaxDelayInMillis":         {"delayed_delivery", "maxDeliveryDelayInMillis", number},
	"brokerServiceCompactionThresholdInBytes": {"compaction_threshold", "", number},

	"allowAutoTopicCreation":        {"auto_create_topics", "allowAutoTopicCreation", boolean},
	"allowAutoTopicCreationType":    {"auto_create_topics", "topicType", word},
	"defaultNumPartitions":          {"auto_create_topics", "defaultNumPartitions", number},
	"allowAutoSubscriptionCreation": {"auto_create_subscriptions", "allowAutoSubscriptionCreation", boolean},
	"subscriptionTypesEnabled":      {"subscription_types", "", words},

	"schemaCompatibilityStrategy":    {"schema_compatibility", "", word},
	"isSchemaValidationEnforced":     {"schema_validation", "", boolean},
	"isAllowAutoUpdateSchemaEnabled": {"schema_auto_update", "", boolean},

	"ownerRegions": {"owner_regions", "", words},
}

// DefaultNames lists the names that Defaults can have.
func DefaultNames() []string { return slices.Sorted(maps.Keys(options)) }

// builtinDefaults has the text of every default that nobody has set.
var builtinDefaults = func() Defaults {
	all := Defaults{"defaultNumPartitions": "1", "ownerRegions": "", "subscriptionTypesEnabled": "Exclusive,Shared,Failover,Key_Shared"}
	for name, o := range options {
		text := o.builtin()
		if o.member != "" {
			text = membersOf(text)[o.member]
		}
		if _, given := all[name]; !given {
			all[name] = strings.Trim(string(text), `"`)
		}
	}
	return all
}()

func (o option) builtin() json.RawMessage {
	f, _ := FieldNamed(o.field)
	return encode(f.Applied())
}

func encode(plain any) json.RawMessage {
	text, _ := json.Marshal(plain) // cannot fail for the types of Settings
	return text
}

func membersOf(object json.RawMessage) (members map[string]json.RawMessage) {
	_ = json.Unmarshal(object, &members) // it comes from encode
	return members
}

// parse turns a default's text into JSON.
func (o option) parse(text string) (json.RawMessage, error) {
	switch text = strings.TrimSpace(text); o.syntax {
	case number:
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, invalid("%.40q is not a whole number", text)
		}
		return encode(n), nil
	case boolean:
		// As in Pulsar, any text is a boolean, and all but "true" is false.
		return encode(strings.EqualFold(text, "true")), nil
	case words:
		return encode(Words(text)), nil
	}
	return encode(text), nil
}

// Words splits a default that is a list.
func Words(text string) []string { return strings.Fields(strings.ReplaceAll(text, ",", " ")) }

// Complete returns the text of every default, set or not.
func (d Defaults) Complete() Defaults {
	all := maps.Clone(builtinDefaults)
	maps.Copy(all, d)
	return all
}

// Settings checks the defaults and returns the policies that they set.
func (d Defaults) Settings() (*Settings, error) {
	changes := map[string]json.RawMessage{}
	for name, text := range d {
		o, known := options[name]
		if !known {
			return nil, fmt.Errorf("%w: %.80q", ErrUnknownDefault, name)
		}
		value, err := o.parse(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if o.member != "" {
			if changes[o.field] == nil {
				changes[o.field] = o.builtin()
			}
			members := membersOf(changes[o.field])
			members[o.member] = value
			value = encode(members)
		}
		changes[o.field] = value
	}
	s := &Settings{}
	if err := json.Unmarshal(encode(changes), s); err != nil {
		return nil, invalid("a number is too large: %v", err)
	}
	s.reconcile()
	if size := s.MaxMessageSize; size != nil && (*size < 1024 || *size > Builtin.MaxMessageSize) {
		return nil, invalid("maxMessageSize must be from 1024 to %d", Builtin.MaxMessageSize)
	}
	for _, f := range Fields {
		if err := f.check(s); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// reconcile makes whole values out of defaults, which are set one at a time.
func (s *Settings) reconcile() {
	if r := s.Retention; r != nil && (r.Minutes == 0 || r.Megabytes == 0) {
		*r = RetentionSetting{}
	}
	if s.SizeQuota != nil && s.AgeQuota != nil {
		s.AgeQuota.Action = s.SizeQuota.Action
	}
	if a := s.AutoCreateTopics; a != nil {
		if !strings.EqualFold(a.Type, Partitioned) {
			a.Partitions = nil
		} else if a.Partitions == nil {
			a.Partitions = new(int32(1))
		}
	}
}
