package log

import (
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/prefetch"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Log is one topic's log, as held by its owner.
type Log struct {
	env      *Env
	id       segment.LogID
	placer   Placer
	listener Listener
	// memory has the records of a volatile log, and is nil for any other.
	memory *memory

	mu sync.Mutex
	// head is as last written by this owner, at revision.
	head     Head
	revision int64
	sealed   []Segment
	// trimmed are sealed segments that are still to be forgotten in metadata.
	trimmed    []Segment
	forgetting bool

	// takeover is non-nil until the previous owner's tail has been read.
	takeover *takeover
	// writer is the segment that records are sent to.
	writer *writer
	// change is non-nil while the writer's segment is not the published one.
	// Nothing is confirmed meanwhile.
	change  *change
	counter uint32

	// tail holds every unconfirmed record, after the confirmed ones that the
	// cache still has room for.
	tail            tail
	next, confirmed Edge

	ready     bool
	successor *string // set once the log is being released
	closed    error

	timerSet  bool
	calmUntil time.Time
	stall     Stall

	// What unlock owes the listener and the cache.
	tellConfirmed, tellClosed bool
	newlyCached               int64
}

// Stall says why a log cannot confirm, or is zero.
type Stall struct {
	Since  time.Time
	Reason error
}

// Open starts to take over a log whose head is at the given revision; a new
// log has the zero head at revision 0. The listener hears how that ends, which
// for a deleted log is with ErrLost.
func Open(env *Env, id segment.LogID, head Head, revision int64, placer Placer, listener Listener) *Log {
	l := &Log{env: env, id: id, placer: placer, listener: listener, head: head, revision: revision}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.startTakeover()
	return l
}

// Append adds a record and returns the edge after it. The log keeps body. A
// checkpoint is a record from which a replay may start. Append must not be
// called before the log is ready or after Release, and never calls the
// listener. On a closed log it stores nothing.
func (l *Log) Append(body []byte, entries uint32, checkpoint bool) Edge {
	if l.memory != nil {
		return l.memory.append(body, entries)
	}
	now := l.env.Clock.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	record := l.nextRecord(body, entries, checkpoint, now)
	if l.closed == nil {
		l.tail.push(record)
		l.send(&record, now)
		l.setTimerFrom(now)
	}
	return l.next
}

// Prefetch speeds up an Append that follows at once, if the log is cold.
func (l *Log) Prefetch() { prefetch.Value(l) }

func (l *Log) nextRecord(body []byte, entries uint32, checkpoint bool, now time.Time) segment.Record {
	record := segment.Record{
		Position: l.next.Position, Offset: l.next.Offset, Entries: entries,
		Checkpoint: l.next.Checkpoint, Time: max(l.next.Time, now.UnixMilli()), Body: body,
	}
	if checkpoint {
		record.Checkpoint = record.Position
	}
	l.next = EdgeAfter(&record)
	return record
}

// Release waits until all is confirmed, then seals the log and names its next
// owner in one swap, so that the successor has nothing to recover. The listener
// hears ErrReleased if that worked.
func (l *Log) Release(successor string) {
	l.mu.Lock()
	defer l.unlock()
	l.successor = &successor
	l.advance()
}

// Close lets go of the log at once. Unconfirmed records may or may not survive.
func (l *Log) Close(reason error) {
	l.mu.Lock()
	defer l.unlock()
	l.close(reason)
}

// Observe tells the log of a head seen in the metadata store, so that it need
// not wait for a fence to learn that it has been taken over or deleted.
func (l *Log) Observe(head Head) {
	l.mu.Lock()
	defer l.unlock()
	if head.Deleted || head.Epoch > l.head.Epoch {
		l.close(ErrLost)
	}
}

// Stall reports what keeps the log from confirming, if anything.
func (l *Log) Stall() Stall {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stall
}

// CanConfirm reports whether the log could go on with only the stores that are
// reachable, and without the metadata store.
func (l *Log) CanConfirm(reachable func(segment.StoreID) bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ready || l.change != nil {
		return false
	}
	return l.writer.Rule.satisfied(l.writer.Ensemble, l.writer.among(reachable))
}

func (l *Log) close(reason error) {
	if l.closed == nil {
		l.closed, l.tellClosed = reason, true
		l.tail, l.takeover = tail{}, nil
	}
}

// react runs one event under the lock, unless the log is closed.
func (l *Log) react(event func()) {
	l.mu.Lock()
	defer l.unlock()
	if l.closed == nil {
		event()
	}
}

// unlock releases the lock, then tells the listener and the cache what
// happened under it.
func (l *Log) unlock() {
	tellConfirmed, tellClosed, cached := l.tellConfirmed, l.tellClosed, l.newlyCached
	confirmed, closed := l.confirmed, l.closed
	l.tellConfirmed, l.tellClosed, l.newlyCached = false, false, 0
	l.mu.Unlock()
	if tellConfirmed {
		l.listener.Confirmed(confirmed)
	}
	if cached > 0 {
		l.env.Cache.add(l, confirmed.Position, cached)
	}
	if tellClosed {
		l.listener.Closed(closed)
	}
}

func (l *Log) stallOn(reason error) {
	if l.stall.Reason == nil {
		l.stall.Since = l.env.Clock.Now()
	}
	l.stall.Reason = reason
}
