// Package txn coordinates transactions: it decides whether each commits or aborts,
// and sees that every topic which takes part hears the decision.
//
// # Coordinators
//
// Coordinator i is whoever owns partition i of [names.Coordinators]. Its state is
// that topic's entries, its journal, so it is fenced, taken over and moved like any
// topic, and nothing goes to etcd per transaction. Every broker's [Service] takes
// every request, and passes it on if the coordinator is elsewhere.
//
// A client spreads its transactions over all partitions, and expects the first half
// of an id to be the one that it asked. That half is only echoed. The broker picks
// the nearest coordinator, and the low byte of the second half names it.
//
// # Guarantees
//
// No answer leaves a coordinator, and no participant hears a decision, until an
// entry appended after the request arrived is confirmed. So whatever is said is
// durable, and a coordinator that has been replaced says nothing. A transaction is
// kept until every participant has durably ended it; whoever replays the journal
// carries on with that. Its outcome is remembered for long after.
//
// Topics never decide. Each broker asks about the transactions that linger in its
// topics, which covers requests that came late or named no real transaction.
//
// The decisions are in machine.go, which does no I/O, and the format in events.go.
//
// # Locks
//
// They are taken in the order coordinator, topic, service. Callbacks of the journal
// take no coordinator's lock.
package txn
