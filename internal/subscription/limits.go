package subscription

import "time"

// limits bounds what a dispatcher remembers, beside the topic's policy.
type limits struct {
	// Entries passed over because their consumer cannot take them yet. At this
	// limit dispatch pauses.
	lookAhead int
	// Delayed entries whose exact time is kept, at 16 bytes each.
	delayed int
	// Whenever there are delayedRun of those they are packed, and so make room for
	// more, until the packed ones take packedBytes.
	delayedRun, packedBytes int
	// Memory for the acks of a subscription's open transactions.
	pendingBytes int
	// Bytes of entries that one queue keeps in memory. The rest is read again.
	queueBytes int
}

var defaultLimits = limits{
	lookAhead:    50_000,
	delayed:      256 << 10,
	delayedRun:   16 << 10,
	packedBytes:  64 << 20,
	pendingBytes: 64 << 20,
	queueBytes:   512 << 10,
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

	// maxUnsavedTxnAcks bounds the bytes of those acks that a stalled host has not
	// taken, and endedTxns is how many transactions are remembered to refuse late acks.
	maxUnsavedTxnAcks = 1 << 20
	endedTxns         = 256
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
