package log

import (
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

var (
	// ErrLost says that the log has another owner now, or was deleted.
	ErrLost = errors.New("another broker has taken over the topic")
	// ErrClosed says that this node has let go of the log.
	ErrClosed = errors.New("the topic is closed on this broker")
	// ErrReleased is the ErrClosed of a log that was handed to its next owner.
	ErrReleased = fmt.Errorf("%w: it was handed over", ErrClosed)
	// ErrTrimmed answers a read of records that retention has removed.
	ErrTrimmed = errors.New("the records are no longer retained")
)

// Env is the world that a node's logs run in. No method of its parts may
// block, or call back before it has returned.
type Env struct {
	// Node is the name under which this node owns logs.
	Node     string
	Stores   Stores
	Metadata Metadata
	Clock    Clock
	Cache    *Cache
	// Shared may be nil if no query asks for it.
	Shared *ReadCache
	// Archive may be nil if no segment ever has an object.
	Archive Archive
	// Random returns a number that no other claimant is likely to draw.
	Random func() uint64
	// SegmentBytes is the size at which a segment is sealed and another opened.
	SegmentBytes int64

	ticks ticks
}

// Stores reaches the cluster's stores, local or remote. Requests to one store
// arrive in order or fail. Fence and Read always end with a call to done.
type Stores interface {
	Append(store segment.StoreID, request segment.Append, acker segment.Acker)
	Fence(store segment.StoreID, id segment.ID, epoch uint32, done func(segment.Fenced, error))
	Read(store segment.StoreID, request segment.Read, done func([]segment.Record, error))
	// Distance ranks stores for reading: lower is better.
	Distance(store segment.StoreID) time.Duration
}

// Metadata keeps heads and sealed segments.
type Metadata interface {
	// Swap replaces the head if it is still at the revision (0 for none), and
	// records the sealed segment, if any, in the same step. It calls done when
	// the outcome is known; after an error the caller no longer owns the log.
	Swap(id segment.LogID, revision int64, head Head, sealed *Segment, done func(revision int64, err error))
	// Sealed lists the log's sealed segments in order.
	Sealed(id segment.LogID, done func([]Segment, error))
	// Forget removes sealed segments if the head is still at the revision.
	Forget(id segment.LogID, revision int64, segments []Segment, done func(error))
	// Available guesses whether a swap would be answered promptly.
	Available() bool
}

// Clock tells the time and runs timers.
type Clock interface {
	Now() time.Time
	After(d time.Duration, f func())
}

// SystemClock is the real time.
type SystemClock struct{}

// Now implements Clock.
func (SystemClock) Now() time.Time { return time.Now() }

// After implements Clock.
func (SystemClock) After(d time.Duration, f func()) { time.AfterFunc(d, f) }

// Placer decides where one log's segments go. It is called with the log's lock
// held.
type Placer interface {
	// Place returns a rule and an ensemble that satisfies it, without the stores
	// to avoid, or an error that says why there is none.
	Place(avoid []segment.StoreID) (Rule, []Member, error)
	// Suits reports whether an open segment is as good as a new one would be.
	Suits(open *Segment) bool
	// Required is the rule below which nothing may be confirmed, even if no better
	// segment can be opened. The zero rule requires nothing.
	Required() Rule
}

// Listener hears of a log's progress. Calls may overlap and overtake each
// other, so each is only a hint to look at the log again.
type Listener interface {
	// Confirmed says that the log is ready and every record before the edge is
	// confirmed. The first call ends the takeover.
	Confirmed(Edge)
	// Closed says that nothing more will be confirmed.
	Closed(reason error)
}
