package subscription

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// Host is the topic that a Set dispatches from and saves its state in.
// Only Bounds, Policy and Terminated are ever called with a lock of this package held.
type Host interface {
	// Bounds returns the readable offsets, [start, end). It takes no lock.
	Bounds() (start, end uint64)
	// Read appends consecutive entries from max(from, start) on, at least one
	// if there is one. Their data must stay unchanged for as long as it is
	// referenced. An error is passing.
	Read(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error)
	// Policy returns the policies that apply now.
	Policy() *policy.Effective
	// Terminated reports that the end of Bounds is final.
	Terminated() bool
	// Changed asks for a call of Set.AppendChanges soon.
	Changed()
	// Sync asks for one now, and for done once all changes so far are durable.
	Sync(done func(error))
}

// Sink is a consumer's end of a connection. Its methods are called under the
// subscription's lock: they must neither block nor call into this package.
type Sink interface {
	// Room returns how many more bytes the sink wants. After answering zero or
	// less, its owner must call Consumer.Resume once there is room again.
	Room() int
	// Deliver hands over entries, all of which the sink must take. They exceed
	// Room by at most one entry. The slice is reused; the entries' data is not.
	Deliver([]Delivery)
	// Active tells a Failover consumer whether it is the one being served.
	Active(active bool)
	// Detached is the last call, when the server ends the consumer. The reason
	// is ErrSeek, ErrDeleted or what was given to Set.Close.
	Detached(reason error)
}

// Drainer is a Sink that wants to know when its subscription has acked all of a
// terminated topic. It is told once.
type Drainer interface{ Drained() }

// TellDrained calls a sink's Drained, if it has one.
func TellDrained(sink Sink) {
	if d, ok := sink.(Drainer); ok {
		d.Drained()
	}
}

// Delivery is one entry on its way to a consumer.
type Delivery struct {
	entry.Entry
	// Unacked is nil, or has a bit set for each unacked message of a partly
	// acked batch. It is valid during the call only.
	Unacked []int64
	// Redeliveries counts how often consumers asked for the entry again.
	Redeliveries uint32
	// Epoch is the consumer's current epoch.
	Epoch uint64
}

// Position names an entry, or some of the messages of a batch.
type Position struct {
	Offset uint64
	// Unacked is Pulsar's ack_set: empty for the whole entry, else a bit set
	// for each message that stays unacked. It is copied.
	Unacked []int64
	// BatchSize is the batch's number of messages, or 0 if that is unknown. Two
	// transactions can share a batch only if they give it.
	BatchSize int32
}

// Type says how a subscription spreads entries over its consumers.
type Type uint8

// The subscription types, numbered as in Pulsar's protocol.
const (
	Exclusive Type = iota
	Shared
	Failover
	KeyShared
)

// String returns the name that Pulsar's admin API uses.
func (t Type) String() string {
	return [...]string{"Exclusive", "Shared", "Failover", "Key_Shared"}[t]
}

// ordered reports whether one consumer at a time gets all entries, in order.
func (t Type) ordered() bool { return t == Exclusive || t == Failover }

// Offsets that stand for the two ends of a topic. Every offset given to this
// package as a place to start from is clamped to the topic's bounds.
const (
	Earliest uint64 = 0
	Latest   uint64 = math.MaxUint64
)

// HashRange is an inclusive range of key hashes within 0 to 65535.
type HashRange struct{ Start, End int32 }

// Options describes a consumer and the subscription that it wants.
type Options struct {
	Subscription string
	Type         Type
	// Durable subscriptions are saved and hold back retention. Others vanish
	// with their last consumer.
	Durable bool
	// Start is the first offset to deliver, if the subscription is new.
	Start uint64
	// MustExist refuses to create the subscription.
	MustExist bool
	// SubscriptionProperties are given to the subscription, if it is new.
	SubscriptionProperties map[string]string
	// Replicated marks the subscription for linked clusters to follow.
	Replicated bool

	// ReadCompacted makes an Exclusive or Failover consumer skip what compaction
	// has removed, and start with what it has kept of entries that are freed.
	ReadCompacted bool
	// Transient is for a non-persistent topic: entries count as acked once they are
	// delivered, and so do those that came while the subscription had no consumer.
	Transient bool

	// Name is the consumer's name.
	Name string
	// Priority orders Shared and Failover consumers, lowest first.
	Priority int32
	// Partition is the topic's partition index, which spreads the partitions
	// over the Failover consumers. It is -1 for a topic without partitions,
	// whose active consumer is the one that came first.
	Partition int
	// Epoch is the consumer's first epoch.
	Epoch uint64

	// Sticky makes a KeyShared consumer take exactly Ranges.
	Sticky bool
	// Ranges are the hashes of a Sticky consumer, or the only ones that an
	// Exclusive consumer wants: other entries are acked unseen.
	Ranges []HashRange
	// AllowOutOfOrder lets a KeyShared consumer take over a key at once, while
	// its former owner still holds entries of it.
	AllowOutOfOrder bool

	// Address, ClientVersion, Region and Properties only appear in Stats.
	Address, ClientVersion, Region string
	Properties                     map[string]string
}

// Last is what a client needs to tell whether more messages will come.
type Last struct {
	// Found is false if the topic holds no entry for this consumer.
	Found bool
	// Offset is the last such entry.
	Offset uint64
	// BatchSize is its number of messages, or 0 if it is not a batch.
	BatchSize int32
	// Floor is the first unacked offset: one past the mark-delete position.
	Floor uint64
}

// Stats describes a subscription.
type Stats struct {
	Name    string
	Type    Type
	Durable bool
	// Floor is the first unacked offset, and Next the first one never read.
	Floor, Next uint64
	// Backlog counts unacked entries, and Delayed those waiting for their time.
	Backlog, Delayed uint64
	// AckedBeyondFloor counts acked entries above Floor.
	AckedBeyondFloor uint64
	// AckHoles counts the runs that they form, up to 10,000.
	AckHoles int
	// PendingAcks counts entries that open transactions have acked one by one.
	PendingAcks int
	// Unacked counts messages held by Shared and KeyShared consumers.
	Unacked int64
	// Blocked says that new entries are held back by the subscription's limit
	// on unacked messages, or on entries passed over.
	Blocked bool
	// The counters run from when the topic was loaded, or the subscription lent.
	// Acked counts entries and parts of batches, and Expired entries.
	MessagesOut, BytesOut, Redelivered, Acked, Expired uint64
	// These times are zero until the first such event.
	LastConsumed, LastAcked, LastExpired time.Time
	// LastActive is when it last had a consumer, or else was created. It is saved.
	LastActive time.Time
	// Properties is shared and must not be changed.
	Properties map[string]string
	Replicated bool
	// Sticky and AllowOutOfOrder are the mode of KeyShared consumers.
	Sticky, AllowOutOfOrder bool
	// ActiveConsumer names the Exclusive or Failover consumer being served.
	ActiveConsumer string
	// Home names the broker that the subscription is lent to, if any.
	Home      string
	Consumers []ConsumerStats
}

// ConsumerStats describes a consumer.
type ConsumerStats struct {
	Name, Address, ClientVersion      string
	Region                            string
	Properties                        map[string]string
	Since                             time.Time
	Permits, Unacked                  int64
	Blocked, ReadCompacted            bool
	MessagesOut, BytesOut             uint64
	EntriesOut, Redelivered, Acked    uint64
	LastFlow, LastConsumed, LastAcked time.Time
	// Ranges are the hashes of a KeyShared consumer.
	Ranges []HashRange
}

// Errors of this package. They arrive wrapped: test them with errors.Is.
var (
	ErrConsumerBusy   = errors.New("subscription is in use")
	ErrNotFound       = errors.New("subscription does not exist")
	ErrExists         = errors.New("subscription already exists")
	ErrHashRanges     = errors.New("hash ranges cannot be assigned")
	ErrInvalid        = errors.New("request is not allowed")
	ErrConsumerClosed = errors.New("consumer is closed")
	ErrSeek           = errors.New("subscription was moved")
	ErrTxnConflict    = errors.New("the message is acked already, or by another transaction")
	ErrTxnEnded       = fmt.Errorf("%w: the transaction has ended", ErrInvalid)
	ErrTooOften       = fmt.Errorf("%w so often", ErrInvalid)

	errNotReplicable = fmt.Errorf("%w: a non-durable subscription cannot be replicated", ErrInvalid)
	ErrDeleted       = errors.New("subscription was deleted")
)

// BusyError is an ErrConsumerBusy or ErrHashRanges of Attach. It names the
// consumers in the way, so that the caller can close those whose connection is dead and retry.
type BusyError struct {
	Holders []Sink
	kind    error
	reason  string
}

func (e *BusyError) Error() string { return e.kind.Error() + ": " + e.reason }

// Unwrap returns which of the two it is.
func (e *BusyError) Unwrap() error { return e.kind }
