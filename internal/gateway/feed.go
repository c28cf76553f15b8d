package gateway

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	maxPrefetch = 4 << 20
	// eventBytes is what a prefetched entry takes besides its data.
	eventBytes = 256
	// probeWait lets a session that is ending make way for its client's next one.
	probeWait = 200 * time.Millisecond
)

// slot is a message's place in its partition. A chunked message has its last chunk's.
type slot struct {
	offset uint64
	index  int32 // -1 outside a batch
}

func (s slot) after(other slot) bool {
	return s.offset > other.offset || s.offset == other.offset && s.index > other.index
}

// feed is a consumer's side of one partition, through as many attachments as that takes.
type feed struct {
	name      names.Topic
	partition int32
	current   *tap // nil while detached
	ids       topic.Numbering
	// start is where a subscription that does not exist begins, and high, if set, the
	// last message that the client has been given.
	start   uint64
	high    slot
	hasHigh bool
	// epoch rises with each rewind, and makes the deliveries before it stale.
	epoch uint64

	known map[slot]held
	// acks are still to be sent. unsynced and syncing are those that may not be durable.
	acks              []subscription.Position
	unsynced, syncing []slot
	// owed counts the permits that are to be given back.
	owed     int
	partials []*partial
}

// tap is one attachment of a feed, and the sink of that.
type tap struct {
	consumer *consumer
	feed     *feed
	topic    shadow.Topic
	handle   relay.Consumer
	events   []event // belongs to Deliver
}

// event is an entry for a consumer's goroutine, or else something for it to do.
type event struct {
	tap      *tap
	delivery subscription.Delivery
	do       func()
}

func (c *consumer) prefetchLimit() int {
	return c.gateway.options.Memory.Allowance(minWindow, maxPrefetch)
}

func (t *tap) Room() int {
	room := t.consumer.prefetchLimit() - int(t.consumer.prefetched.Load())
	if room <= 0 {
		t.consumer.starved.Store(true)
		t.consumer.events.post() // The room may have been made just now.
	}
	return room
}

func (t *tap) Deliver(deliveries []subscription.Delivery) {
	size := 0
	for _, d := range deliveries {
		// A copy keeps alive no more than is paid for.
		d.Data, d.Unacked, size = slices.Clone(d.Data), slices.Clone(d.Unacked), size+len(d.Data)
		t.events = append(t.events, event{tap: t, delivery: d})
	}
	t.consumer.prefetched.Add(int64(size))
	t.consumer.account.Add(size + len(deliveries)*eventBytes)
	t.consumer.events.post(t.events...)
	clear(t.events)
	t.events = t.events[:0]
}

// then has the consumer's goroutine do something, if the tap is still attached.
func (t *tap) then(do func()) {
	t.consumer.events.post(event{do: func() {
		if t.feed.current == t {
			do()
		}
	}})
}

func (t *tap) Active(active bool) {
	if !active {
		t.then(func() { t.consumer.discard(t.feed) })
	}
}

func (t *tap) Detached(reason error) { t.then(func() { t.consumer.detached(t.feed, reason) }) }

// Probe implements relay.Prober. It never ends the session: many clients answer
// pings only while they wait for a message.
func (t *tap) Probe(ctx context.Context) {
	select {
	case <-t.consumer.released:
	case <-ctx.Done():
	case <-time.After(probeWait):
	}
}

// open adds feeds until there are so many.
func (c *consumer) open(ctx context.Context, count int, start uint64) error {
	var group errgroup.Group
	group.SetLimit(64)
	for i := len(c.feeds); i < count; i++ {
		f := &feed{name: c.Topic, start: start, known: map[slot]held{}}
		if c.partitioned {
			f.name = c.Topic.Partition(i)
		}
		_, partition := f.name.SplitPartition()
		f.partition, c.feeds = int32(partition), append(c.feeds, f)
		group.Go(func() error {
			t, err := c.attach(ctx, f, true, func(t shadow.Topic) (uint64, error) { return c.begin(f, t) })
			if err == nil {
				c.attached(t)
			}
			return err
		})
	}
	return group.Wait()
}

// begin fixes where a feed starts, so that it is the same after a move.
func (c *consumer) begin(f *feed, t shadow.Topic) (uint64, error) {
	_, end := t.Bounds()
	if f.ids, f.start = t.Numbering(), min(f.start, end); c.after != nil {
		offset, ok := f.ids.Offset(c.after.ledger, c.after.entry, end)
		if !ok || offset > int64(end) {
			return 0, invalid("messageId %s is not from %s", c.after, f.name)
		}
		f.start, f.hasHigh = uint64(max(offset, 0)), offset >= 0
		if f.high = (slot{f.start, c.after.index}); c.after.index < 0 {
			f.high.index = math.MaxInt32
		}
	}
	return f.start, nil
}

func (c *consumer) attach(ctx context.Context, f *feed, first bool, start func(shadow.Topic) (uint64, error)) (t *tap, err error) {
	o := c.options
	o.Partition, o.MustExist = int(f.partition), o.Durable && !first && f.name.Persistent()
	err = c.gateway.reach(ctx, f.name, first, func(found shadow.Topic) (err error) {
		t = &tap{consumer: c, feed: f, topic: found}
		if _, err = found.CatchUp(ctx); err != nil {
			return err
		} else if o.Start, err = start(found); err != nil {
			return err
		}
		t.handle, err = found.Subscribe(ctx, o, t)
		return err
	})
	return t, err
}

// attached starts a tap, after the acks that the last one may have lost.
func (c *consumer) attached(t *tap) {
	f := t.feed
	f.current, f.owed, f.epoch, f.acks = t, 0, 0, f.acks[:0]
	f.unsynced, f.syncing = append(f.unsynced, f.syncing...), nil
	for _, s := range f.unsynced {
		if h := f.known[s]; h.state == acked {
			f.ack(s, h)
		}
	}
	f.flush()
	t.handle.Start()
	t.handle.Flow(uint32(c.window))
}

func (c *consumer) detached(f *feed, reason error) {
	f.current.handle.Close()
	start := c.resumeAt(f)
	c.discard(f)
	c.dropPartials(f, len(f.partials))
	f.current = nil
	if isRefusal(reason) || c.socket.ctx.Err() != nil {
		c.socket.end(reason)
		return
	} else if !f.name.Persistent() { // Its messages are gone, and its offsets may be used again.
		start = subscription.Latest
	}
	if errors.Is(reason, subscription.ErrSeek) || !f.name.Persistent() {
		for s := range f.known {
			c.forget(f, s)
		}
		f.unsynced, f.syncing, f.hasHigh = nil, nil, false
	}
	c.helpers.Go(func() {
		t, err := c.attach(c.socket.ctx, f, false, func(t shadow.Topic) (uint64, error) {
			if t.Numbering() != f.ids {
				return 0, fmt.Errorf("%w: %s was deleted", catalog.ErrTopicNotFound, f.name)
			}
			return start, nil
		})
		if err != nil {
			c.socket.end(err)
			return
		}
		c.events.post(event{do: func() { c.attached(t) }})
	})
}

// resumeAt is the first entry that the client may still need, for a subscription
// that does not outlive its attachment.
func (c *consumer) resumeAt(f *feed) uint64 {
	start := f.start
	if f.hasHigh {
		start = f.high.offset
	}
	for s, h := range f.known {
		start = min(start, s.offset, h.firstChunk())
	}
	for _, p := range f.partials {
		start = min(start, p.offsets[0])
	}
	if c.opened.feed == f && len(c.opened.messages) > 0 {
		start = min(start, c.opened.firstChunk())
	}
	return start
}

// discard drops what a feed has delivered and the client has not been given.
func (c *consumer) discard(f *feed) {
	c.queue.Remove(func(e event) bool {
		stale := e.do == nil && e.tap.feed == f
		if stale {
			c.consumed(&e)
		}
		return stale
	})
	if c.opened.feed == f {
		c.opened = opened{}
	}
}

// consumed gives back the room and the permits that a delivery took.
func (c *consumer) consumed(e *event) {
	c.prefetched.Add(-int64(len(e.delivery.Data)))
	c.account.Add(-len(e.delivery.Data) - eventBytes)
	c.account.Moved()
	if f := e.tap.feed; f.current == e.tap {
		for i := range e.delivery.Messages {
			if isUnacked(e.delivery.Unacked, i) {
				f.owed++
			}
		}
	}
}

func isUnacked(set []int64, index int32) bool {
	return len(set) == 0 || index < 0 || int(index/64) < len(set) && set[index/64]>>(index%64)&1 == 1
}

// ack queues the ack of one message.
func (f *feed) ack(s slot, h held) {
	for _, offset := range h.chunks {
		f.acks = append(f.acks, subscription.Position{Offset: offset})
	}
	if s.index < 0 {
		f.acks = append(f.acks, subscription.Position{Offset: s.offset})
		return
	}
	if n := len(f.acks); n == 0 || f.acks[n-1].Offset != s.offset || len(f.acks[n-1].Unacked) <= int(s.index/64) {
		all := slices.Repeat([]int64{-1}, int(h.batchSize+63)/64)
		all[len(all)-1] = int64(uint64(math.MaxUint64) >> (-h.batchSize & 63))
		f.acks = append(f.acks, subscription.Position{Offset: s.offset, Unacked: all})
	}
	f.acks[len(f.acks)-1].Unacked[s.index/64] &^= 1 << (s.index % 64)
}

func (f *feed) flush() {
	if len(f.acks) > 0 && f.current != nil {
		f.current.handle.Ack(f.acks)
	}
	clear(f.acks)
	f.acks = f.acks[:0]
}
