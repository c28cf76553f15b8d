// Package topic is the queue: it turns producers' entries into log records,
// answers them once they are confirmed, serves readers, and decides what may be
// freed. A [Broker] holds the topics that one node owns.
//
// # State
//
// All that a topic knows lives in its own log, beside the entries and under the
// same quorum and fence: its subscriptions, what it holds of each origin, the
// entries that a producer might send again, sequence marks, the topic epoch,
// open and aborted transactions, its termination, and named holds on retention. A
// new owner reads the latest checkpoint and replays what follows. The formats are
// in record.go and state.go.
//
// State changes when a record is appended, and is reported when the record is
// confirmed. If the log is lost in between, the whole Topic is thrown away.
//
// Readers see entries up to the first of the oldest open transaction, so all that
// they see is decided. Aborted entries keep their offsets and are marked Hidden.
//
// # Concurrency
//
// A topic has no goroutine, and a timer only while changes wait to be saved or
// an exclusive producer is awaited.
// Locks are taken in the order topic, then subscription or log. The log calls
// back with no lock held; its Close, Release, Seal and Review may call back at
// once, so they are used outside the topic's lock.
package topic
