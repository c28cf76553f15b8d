package topic

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/prefetch"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// Why a topic refuses a producer or lets go of it.
var (
	ErrProducerBusy = errors.New("another producer is already connected")
	ErrFull         = errors.New("the disk is full: consume or delete topics, or add space")
	ErrOverloaded   = errors.New("the topic's unconfirmed messages fill its share of memory")
	ErrFenced       = errors.New("another producer has exclusive access to the topic")
	ErrTerminated   = errors.New("the topic is terminated")
	ErrNotAllowed   = errors.New("the topic does not allow this")
	ErrClosed       = log.ErrClosed
	// ErrIsolated is an ErrClosed.
	ErrIsolated = fmt.Errorf("%w, which is cut off from its cluster", ErrClosed)
)

type phase uint8

const (
	// recovering: the log is being taken over.
	recovering phase = iota
	// replaying: the state is being rebuilt from the log.
	replaying
	serving
	// leaving: nothing more is appended, and the log is being released.
	leaving
	closed
)

// Topic is a plain topic or one partition, as held by its owner.
type Topic struct {
	broker     *Broker
	name       names.Topic
	definition catalog.Definition
	origin     Origin
	placement  Placement
	policy     catalog.Tracker
	journal    bool
	upkeep     upkeep
	meter      Meter
	// arrived is when this broker began to load the topic.
	arrived time.Time
	// share bounds the bytes that are appended and not yet confirmed.
	share Share
	// loaded is closed when the topic starts to serve or fails to, and life ends
	// when it is closed.
	loaded  chan struct{}
	life    context.Context
	endLife context.CancelFunc

	// start and end bound the readable offsets.
	start, end atomic.Uint64
	// written and final are the results of Written and Terminated.
	written atomic.Uint64
	final   atomic.Bool
	// traffic counts the bytes appended and read since the topic was loaded.
	traffic atomic.Uint64

	mu    sync.Mutex
	log   *log.Log
	phase phase
	// successor is where clients go once a leaving topic is released.
	successor *Location
	// failure is why the topic closed.
	failure   error
	state     state
	producers map[string]*Producer
	access    access

	// next is the edge after the last record appended, and confirmed the position
	// below which all is confirmed.
	next      log.Edge
	confirmed uint64
	horizon   horizon
	waiters   fifo.Queue[waiter]
	// waiting is the weight of the waiters, and appendedBytes counts all records but
	// checkpoints, which stay in proportion to the rest.
	waiting, appendedBytes int64
	stopwatch              stopwatch
	// due are callbacks that unlock runs; running says that a goroutine is at it.
	due     []func()
	running bool

	// compaction is nil until one has started.
	compaction *Compaction

	sinceCheckpoint, checkpointSize int
	savePending, holdsChanged       bool
	// lastSave is the position after the last record of a timed save.
	lastSave uint64
}

// waiter is something to do once the log is confirmed up to a position.
type waiter struct {
	position uint64
	horizon  horizon
	// bytes of the topic's share come free.
	bytes int
	// weight is the memory of a request, its records included.
	weight int64
	// producer gets so many receipts.
	producer *Producer
	receipts int
	done     func(error)
}

// Name is the topic's full name.
func (t *Topic) Name() names.Topic { return t.name }

// Policy returns the policies that apply now.
func (t *Topic) Policy() *policy.Effective { return t.policy.Get() }

// Linked reports whether routes or a primary cluster may apply to the topic. It takes no lock.
func (t *Topic) Linked() bool { return t.policy.Linked() }

// Context ends when the topic is no longer served here.
func (t *Topic) Context() context.Context { return t.life }

// Subscriptions are the topic's subscriptions.
func (t *Topic) Subscriptions() *subscription.Set { return t.state.subscriptions }

// Bounds returns the offsets that can be read, [start, end). They stop at the
// first entry of the oldest open transaction. It takes no lock.
func (t *Topic) Bounds() (start, end uint64) { return t.start.Load(), t.end.Load() }

func (t *Topic) appendRecord(body []byte, entries int) {
	if entries > 0 {
		run := readRun(&segment.Record{Offset: t.next.Offset, Entries: uint32(entries), Body: body})
		t.state.layout.note(&run, t.origin)
	}
	if t.next = t.log.Append(body, uint32(entries), false); entries > 0 {
		t.state.dataEnd = t.next.Position
	}
	t.sinceCheckpoint += len(body)
	t.appendedBytes += int64(len(body))
	t.traffic.Add(uint64(len(body)))
}

// wait queues w behind all that has been appended. Each record that moves the
// horizon needs a waiter, which takes it to the readers.
func (t *Topic) wait(w waiter) {
	w.position, w.horizon = t.next.Position, t.nextHorizon()
	if w.position <= t.confirmed {
		t.finish(&w)
	} else {
		t.waiters.Push(w)
	}
}

// release gives back a waiter's memory.
func (t *Topic) release(w *waiter) {
	if t.share.Give(w.bytes); w.weight > 0 {
		t.countWaiting(-w.weight)
	}
}

func (t *Topic) finish(w *waiter) {
	t.release(w)
	if w.producer != nil {
		w.producer.deliver(w.receipts)
	}
	t.answer(w.done, nil)
}

func (t *Topic) answer(done func(error), err error) {
	if done != nil {
		t.due = append(t.due, func() { done(err) })
	}
}

// afterConfirmed runs done once all that has been appended is confirmed.
func (t *Topic) afterConfirmed(done func(error)) {
	if t.phase == closed {
		t.answer(done, ErrClosed)
	} else {
		t.wait(waiter{done: done})
	}
}

// change makes a request, and waits for its outcome.
func (t *Topic) change(ctx context.Context, edit func() error) error {
	result := make(chan error, 1)
	t.mu.Lock()
	t.request(edit, func(err error) { result <- err })
	t.unlock()
	return outcome(ctx, result)
}

// await runs first under the lock, and waits until all that has been appended
// by then is confirmed.
func (t *Topic) await(ctx context.Context, first func()) error {
	result := make(chan error, 1)
	t.mu.Lock()
	first()
	t.afterConfirmed(func(err error) { result <- err })
	t.unlock()
	return outcome(ctx, result)
}

func outcome(ctx context.Context, result <-chan error) error {
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// unlock releases the lock and runs the callbacks that are due, in order.
func (t *Topic) unlock() {
	for len(t.due) > 0 && !t.running {
		due := t.due
		t.due, t.running = nil, true
		t.mu.Unlock()
		for _, callback := range due {
			callback()
		}
		t.mu.Lock()
		t.running = false
	}
	t.mu.Unlock()
}

// listener is the Topic as its log sees it.
type listener Topic

// Confirmed implements log.Listener.
func (l *listener) Confirmed(edge log.Edge) {
	t := (*Topic)(l)
	prefetch.Value(t)
	t.mu.Lock()
	if t.phase == recovering {
		t.phase = replaying
		go t.replay(edge)
	}
	if t.phase != serving && t.phase != leaving || edge.Position <= t.confirmed {
		t.mu.Unlock()
		return
	}
	t.confirmed = edge.Position
	t.timeWrite()
	grew := t.written.Swap(edge.Offset) != edge.Offset
	waiters, n := t.waiters.All(), 0
	for n < len(waiters) && waiters[n].position <= edge.Position {
		n++
	}
	if n > 0 && waiters[0].producer != nil {
		prefetch.Value(waiters[0].producer)
	}
	// The entries become readable before their receipts go out, so a client that
	// has a receipt finds the entry.
	revealed := n > 0 && t.reveal(waiters[n-1].horizon)
	for i := range n {
		t.finish(&waiters[i])
	}
	t.waiters.Drop(n)
	t.unlock()
	if revealed {
		t.state.subscriptions.Wake()
	}
	if grew || revealed {
		t.broker.grew(t)
	}
}

// Closed implements log.Listener.
func (l *listener) Closed(reason error) {
	t := (*Topic)(l)
	t.mu.Lock()
	was := t.phase
	t.phase, t.failure = closed, reason
	farewell := ErrClosed
	if t.successor != nil && errors.Is(reason, log.ErrReleased) && t.broker.sendsClientsTo(*t.successor) {
		farewell = &MovedError{To: *t.successor}
	}
	// The broker forgets the topic first: clients come back at once.
	t.broker.forget(t)
	t.dismissAll(farewell, (*Producer).detach)
	for _, w := range t.waiters.All() {
		t.release(&w)
		t.answer(w.done, ErrClosed)
	}
	t.waiters = fifo.Queue[waiter]{}
	t.state.subscriptions.Close(farewell)
	t.unlock()

	if was < serving {
		close(t.loaded)
	} else {
		t.broker.closedTopic(t)
	}
	t.endLife()
}
