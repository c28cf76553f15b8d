// Package subscription owns a topic's cursors and decides which consumer gets
// which entry. It works in offsets, and knows the topic only as a Host and a
// connection only as a Sink.
//
// # Guarantees
//
// Every entry from a cursor's floor on is delivered until it is acked, and
// never after. Exclusive and Failover deliver in order to one consumer. Shared
// gives each entry to one consumer at a time, and all chunks of a message to
// the same one. Key_Shared keeps a key's unacked entries at one consumer, in
// order: when a key changes owner, its entries wait until the former owner has
// acked or returned all that it holds, while other keys go on. Hidden entries are
// acked unseen. What an open transaction has acked is not delivered (pending.go).
//
// Creation, seek and deletion are durable before they are answered, and before
// anything is delivered from the new position. Acks are saved lazily unless
// Consumer.Sync is called. Acks in transactions (txn.go) and an administrator's
// changes (manage.go) are durable when they are answered. Redelivery counts live
// in memory. So does the index of delayed entries (delayed.go), which a new owner
// rebuilds from a coarse saved form (postponed.go) and by reading the backlog.
//
// A durable subscription can be lent to another broker, which then dispatches it
// and sends the acks back to be saved (loan.go). The topic's policies decide who
// may attach (admit.go) and how fast entries go out (pace.go). A replicated
// subscription also keeps its acks in the terms that linked clusters share (share.go, adopt.go).
//
// # Structure
//
// A dispatcher (dispatcher.go, ordered.go, shared.go) is a state machine: it is
// given the time, the topic's end and entries, and answers with deliveries and
// the next read that it needs. A subscription (subscription.go) is the shell
// that performs them, on a goroutine only while there is work (runner.go). Its
// one timer is set only while a delayed entry, a dispatch rate, a Failover switch
// or a reader's return from a seek is awaited. The bounds on memory are in
// limits.go, and the saved format is in saved.go.
//
// # Concurrency
//
// Locks are taken in the order host, Set, subscription, sink. Wake takes none.
package subscription
