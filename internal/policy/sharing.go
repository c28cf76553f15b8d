package policy

import "slices"

// shared are the policies that say what clients can expect of a topic. The others
// spend or protect one cluster's machines, or hold its credentials.
var shared = []string{
	"retention", "ttl", "max_producers", "max_consumers", "max_consumers_per_subscription", "max_subscriptions",
	"max_unacked_per_consumer", "max_unacked_per_subscription", "max_message_size",
	"deduplication", "deduplication_snapshot", "encryption_required", "delayed_delivery", "compaction_threshold",
	"auto_create_topics", "auto_create_subscriptions", "subscription_types",
	"old_schema_compatibility", "schema_compatibility", "schema_validation", "schema_auto_update", Replication,
}

// Replication names the field that holds a topic's own list of clusters.
const Replication = "replication"

// Shared reports whether links carry the field to other clusters.
func (f Field) Shared() bool { return slices.Contains(shared, f.Name) }
