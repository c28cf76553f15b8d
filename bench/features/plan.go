package main

import (
	"fmt"
	"path"
	"slices"
)

// unit is what a feature's figure measures.
type unit string

const (
	perSecond unit = "/s"      // operations a second
	latency   unit = "ms"      // the median time of an operation
	lateness  unit = "ms late" // the 99th percentile
	deviation unit = "% off"   // from a rate limit
)

// feature is one workload.
type feature struct {
	name      string
	unit      unit
	setup     setup
	run       func(*trial)
	operation string
}

func (f feature) String() string { return f.name }

var features = []feature{
	{"batch-index-acks", perSecond, plain, batchIndexAcks, "a message in a batch of 100; half are acked, and the rest come again"},
	{"ack-receipts", latency, plain, ackReceipts, "an ack and its receipt"},
	{"dead-letters", perSecond, plain, deadLetters, "a message nacked twice, and read from the dead-letter topic"},
	{"priorities", perSecond, plain, priorities, "a message sent to the first of two consumers"},
	{"key-shared", perSecond, plain, keyShared, "a message sent to one of four consumers, by 1,000 keys"},
	{"seek-id", latency, plain, seekID, "a seek, and the first message after it"},
	{"seek-time", latency, plain, seekTime, "the same, by publish time"},
	{"reader", latency, plain, readers, "opening a reader at an id, reading it and closing"},
	{"last-id", latency, plain, lastID, "asking for the last message id"},
	{"delayed", lateness, plain, delayed, "a delayed message; 10,000 a second fall due, not in the order sent"},
	{"chunking", latency, plain, chunking, "4 MiB sent and received in chunks of 512 KiB"},
	{"encryption", perSecond, plain, encryption, "an encrypted message, sent and received"},
	{"exclusive", perSecond, plain, exclusive, "one of four waiting producers gets the topic, sends and closes"},
	{"deduplication", perSecond, plain, deduplication, "a send; each message is sent twice"},
	{"pattern", latency, plain, pattern, "subscribing to 20 of 40 topics, reading each and closing"},
	{"grow-partitions", latency, plain, growPartitions, "growing a subscribed topic from 2 partitions to 4"},
	{"non-persistent", perSecond, plain, nonPersistent, "a message, sent and received"},
	{"compaction", perSecond, plain, compaction, "a message compacted, among 1,000 keys"},
	{"table-view", latency, plain, tableView, "loading a table of 1,000 compacted keys"},
	{"terminate", latency, plain, terminate, "terminating a topic"},
	{"schema-register", latency, plain, schemaRegister, "registering one of five versions of an Avro schema"},
	{"schema-produce", perSecond, plain, schemaProduce, "an Avro message, sent and received"},
	{"txn-single", latency, systemTopics, oneTransaction, "a transaction of one ack and one send"},
	{"txn-concurrent", perSecond, systemTopics, manyTransactions, "the same, 16 at a time"},
	{"policy-namespace", latency, plain, namespacePolicy, "setting a namespace's policy and reading it back"},
	{"policy-topic", latency, systemTopics, topicPolicy, "the same for a topic"},
	{"publish-rate", deviation, plain, publishRate, "a message sent under a limit of 2,000 a second"},
	{"dispatch-rate", deviation, plain, dispatchRate, "a message received under that limit"},
	{"tls", perSecond, secured, overTLS, "a message of 1 KiB, sent and received over TLS"},
	{"jwt-connect", latency, secured, tokenConnects, "a new connection with a token, and one request"},
	{"admin-create", latency, plain, adminCreate, "creating a topic"},
	{"admin-stats", latency, plain, adminStats, "a topic's stats"},
	{"admin-peek", latency, plain, adminPeek, "peeking at one of a backlog's first 100 messages"},
	{"ws-produce", perSecond, plain, socketProduce, "a message sent over WebSocket, with 500 in flight"},
	{"ws-consume", perSecond, plain, socketConsume, "a message received and acked over WebSocket"},
	{"rest-produce", latency, plain, restProduce, "a request with 10 messages"},
}

// pick returns the items whose names match any of the patterns.
func pick[T fmt.Stringer](all []T, patterns []string) ([]T, error) {
	matches := func(pattern string, item T) bool {
		matched, _ := path.Match(pattern, item.String()) // a bad pattern matches nothing
		return matched
	}
	if len(patterns) == 0 {
		return nil, fmt.Errorf("name at least one of %v", all)
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(all, func(item T) bool { return matches(pattern, item) }) {
			return nil, fmt.Errorf("%q matches none of %v", pattern, all)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, item) })
	}), nil
}
