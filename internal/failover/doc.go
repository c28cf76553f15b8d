// Package failover lets clients move between linked clusters. It replicates
// subscriptions, keeps message ids rising for a client that moves, and changes the
// primary of an active-standby namespace.
//
// # Subscriptions
//
// A topic's owner translates each replicated subscription's new acks from offsets
// into origins and sequences (translate.go), adds them to the subscription's
// replica.State (follower.go), and sends them to every cluster that shares a route
// with this one (outbox.go). The receiver merges them, acks the entries that it has,
// and acks the others before it dispatches them (receive.go). After any failure or
// restart the two first check that they mean the same entries by each origin, and
// then whole states are sent, which merging makes harmless.
//
// # Message ids
//
// Each message also announces the highest ledger that consumers get. A consumer
// that attaches below an announced ledger first gives the topic a new numbering above
// it (ids.go). Numberings of different clusters do not overlap, so another cluster's id
// is never read as an offset here: an ack is refused, and a start is translated.
//
// # Changing the primary
//
// The primary alone decides a planned failover (handover.go). It records a
// catalog.Handover, which stops publishes, drains each topic, and in one
// compare-and-swap either drops the record or names the new primary. The standby
// takes publishes only when that change has reached it, so never both do. The
// primary has a version of its own, so no change of routes can bring an old one back.
//
// # Formats
//
// Questions are JSON, and their names carry a version. Metadata has the table
// "numberings", by topic.
//
// # Concurrency
//
// A topic has a goroutine only while it has work, and a timer only while a cluster
// has not taken its acks. Locks are taken in the order outbox.sending,
// follower.work, subscription.Set, follower.mu.
package failover
