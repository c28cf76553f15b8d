package subscription

import "time"

// limits bounds what a dispatcher remembers, beside the topic's policy.
type limits struct {
	// Entries passed over because their consumer cannot take them yet. At this
	// limit dispatch pauses.
	lookAhead int
	// Delayed entries whose exact time is kept, at 16 bytes each.
	delayed int
	// Bytes of entries that one queue keeps in memory. The rest is read again.
	queueBytes int
}

var defaultLimits = limits{
	lookAhead:  50_000,
	delayed:    256 << 10,
	queueBytes: 512 << 10,
}

const (
	// A read of new entries covers the consumers' permits and room, within
	// these sizes. What they cannot take yet is kept as read-ahead.
	minReadBytes   = 64 << 10
	maxReadBytes   = 1 << 20
	minReadEntries = 8

	// A failed read is retried after a pause that doubles between these.
	minBackoff = 10 * time.Millisecond
	maxBackoff = 2 * time.Second

	// failoverGrace lets the acks of a displaced Failover consumer arrive
	// before its successor starts.
	failoverGrace = time.Second
	// seekLinger is how long a non-durable cursor waits for its consumer to
	// come back after a seek.
	seekLinger = 2 * time.Minute
	// viewPatience bounds the wait for news of a compacted view that may not matter.
	viewPatience = 2 * time.Second
	// maxSleep bounds a timer, so that a step of the wall clock is noticed.
	maxSleep = time.Minute

	// maxPendingAcks bounds the entries that a subscription's open transactions
	// have acked, and endedTxns is how many are remembered to refuse late acks.
	maxPendingAcks = 1 << 20
	endedTxns      = 256
	// maxBatchSize bounds the work that a false batch size can cause.
	maxBatchSize = 1 << 16

	// maxDelayedChunks bounds the exact times when chunks exceed their limit.
	maxDelayedChunks = 1 << 20

	maxPropertyBytes = 64 << 10
	// maxSubscribers bounds the consumers whose subscribe rate is followed.
	maxSubscribers = 1 << 16
	// maxCountedHoles bounds the time that stats take.
	maxCountedHoles = 10_000
)
