package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The messages of a consumer's line. Numbers are uvarints, and a position is an
// offset, a count and so many words of an ack set.
//
// A delivery names its entry and does not carry it. The consumer's broker reads
// the entry from its own region's copy, so that it crosses only once.
const (
	kindStart         = FirstKind + iota
	kindFlow          // permits
	kindAck           // positions
	kindAckCumulative // position
	kindRedeliver     // offsets
	kindRedeliverAll  // epoch

	kindDeliver // the largest entry's size, then each: position, redeliveries, epoch
	kindActive  // 0 or 1
	kindDrained

	askSync        = "sync"
	askAckInTxn    = "ack-in-txn"
	askSeek        = "seek"
	askUnsubscribe = "unsubscribe"
	askLast        = "last"
	askStats       = "stats"
)

const (
	maxReadBytes = 1 << 20
	// maxEntryBytes is more than any entry has.
	maxEntryBytes = 8 << 20
	// maxQueuedRequests and maxQueuedDeliveries bound what waits on a line.
	maxQueuedRequests   = 4 << 20
	maxQueuedDeliveries = 1 << 20
	// maxWaiting bounds the deliveries that wait for their entries or the client.
	maxWaiting = 1 << 16
)

// Consumer is a consumer, attached to its subscription here or through a line.
// The methods are those of subscription.Consumer.
type Consumer interface {
	Start()
	Flow(permits uint32)
	Resume()
	Ack([]subscription.Position)
	AckCumulative(subscription.Position)
	AckInTxn(txn entry.Txn, acks []subscription.Position, cumulative bool, done func(error))
	Sync(done func(error))
	Redeliver(offsets []uint64)
	RedeliverAll(epoch uint64)
	Seek(context.Context, subscription.Position) error
	Unsubscribe(ctx context.Context, force bool) error
	Last(context.Context) (subscription.Last, error)
	Describe(context.Context) (subscription.Stats, error)
	Close()
}

// Reader returns consecutive entries from an offset on, and waits for them if the
// region does not have them yet. They start later if the entry is no longer
// retained, and there are none if it is not known to be confirmed.
type Reader func(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error)

// nearConsumer is a relayed consumer at its client's broker.
type nearConsumer struct {
	line *Line
	read Reader
	// account pays for the entries that deliver has read, and shed asks it to drop them.
	account *budget.Account
	shed    chan struct{}
	// ctx ends with the consumer.
	ctx    context.Context
	cancel context.CancelFunc
	// started is closed by Start or Close, and room holds a token after Resume.
	started chan struct{}
	start   sync.Once
	room    chan struct{}

	// mu orders the calls of sink, which is nil once the consumer has ended.
	mu   sync.Mutex
	sink subscription.Sink
	// waiting are deliveries for a goroutine of their own, so that a client which
	// does not read holds up no probe or answer. drained is non-nil while that
	// goroutine runs, and closed when it ends.
	waiting []subscription.Delivery
	drained chan struct{}
	// largest is the size of the largest entry that waiting names.
	largest int
}

// NewConsumer relays a consumer over a line that ServeConsumer answers. ended
// runs when the line has.
func NewConsumer(line *Line, sink subscription.Sink, read Reader, pool *budget.Pool, ended func()) Consumer {
	c := &nearConsumer{line: line, sink: sink, read: read, started: make(chan struct{}), room: make(chan struct{}, 1)}
	c.shed = make(chan struct{}, 1)
	c.account = pool.Cache(func() {
		c.account.Set(0)
		signal(c.shed)
	})
	c.ctx, c.cancel = context.WithCancel(line.Context())
	line.Handle(Handler{Message: c.receive, Ask: answerProbes(sink), Ended: func(reason error) {
		<-c.started
		c.withSink(func(sink subscription.Sink) {
			sink.Detached(reason)
			c.sink = nil
		})
		c.cancel()
		ended()
	}})
	return c
}

func (c *nearConsumer) withSink(use func(subscription.Sink)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sink != nil {
		use(c.sink)
	}
}

func (c *nearConsumer) receive(kind Kind, d *varint.Decoder) error {
	if kind == kindActive {
		active := d.Number() != 0
		c.withSink(func(sink subscription.Sink) { sink.Active(active) })
		return nil
	}
	if kind == kindDrained {
		c.withSink(subscription.TellDrained)
		return nil
	}
	largest := int(min(d.Number(), maxEntryBytes))
	var deliveries []subscription.Delivery
	for len(d.Rest) > 0 {
		p := subscription.ReadPosition(d)
		deliveries = append(deliveries, subscription.Delivery{
			Entry: entry.Entry{Offset: p.Offset}, Unacked: p.Unacked, Redeliveries: uint32(d.Number()), Epoch: d.Number(),
		})
	}
	if kind != kindDeliver || d.Err != nil {
		return varint.ErrMalformed
	}
	c.mu.Lock()
	c.largest = max(c.largest, largest)
	if c.waiting = append(c.waiting, deliveries...); c.drained == nil {
		c.drained = make(chan struct{})
		go c.drain()
	}
	tooMany, drained := len(c.waiting) > maxWaiting, c.drained
	c.mu.Unlock()
	if tooMany {
		<-drained
	}
	return nil
}

func (c *nearConsumer) drain() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.waiting) > 0 {
		deliveries, largest := c.waiting, c.largest
		c.waiting, c.largest = nil, 0
		c.mu.Unlock()
		if c.ctx.Err() == nil && c.deliver(deliveries, largest) != nil && c.ctx.Err() == nil {
			// No later delivery may overtake the one that failed.
			c.cancel()
			c.line.Close()
		}
		c.mu.Lock()
	}
	close(c.drained)
	c.drained = nil
}

// deliver completes deliveries with their entries, and hands them over as fast
// as the client takes them.
func (c *nearConsumer) deliver(deliveries []subscription.Delivery, largest int) (err error) {
	ctx := c.ctx
	var entries []entry.Entry
	var at int
	holds := func(offset uint64) bool {
		at = subscription.Find(entries, offset)
		return at < len(entries) && entries[at].Offset == offset && !entries[at].Hidden
	}
	defer c.account.Set(0)
	for len(deliveries) > 0 {
		room := 1
		c.withSink(func(sink subscription.Sink) { room = sink.Room() })
		if room <= 0 {
			select {
			case <-c.room:
			case <-c.shed:
				entries = nil
				c.account.Set(0)
			case <-ctx.Done():
				return ctx.Err()
			}
			continue
		}
		if first := deliveries[0].Offset; !holds(first) {
			span := min(max(deliveries[len(deliveries)-1].Offset, first)-first, maxReadBytes>>10)
			if entries, err = c.fetch(first, int(span<<10+1), largest, entries); err != nil {
				return err
			} else if len(entries) == 0 {
				// The home has heard of the entry a moment before this broker.
				time.Sleep(time.Millisecond)
				if err := ctx.Err(); err != nil {
					return err
				}
				continue
			} else if !holds(first) {
				// It has been acked and freed since, or compacted away. Its permit is unused.
				c.Ack([]subscription.Position{{Offset: first}})
				c.Flow(1)
				deliveries = deliveries[1:]
				continue
			}
		}
		n := 0
		for ; n < len(deliveries) && room > 0 && holds(deliveries[n].Offset); n++ {
			deliveries[n].Entry = entries[at]
			room -= len(deliveries[n].Data)
		}
		c.withSink(func(sink subscription.Sink) { sink.Deliver(deliveries[:n]) })
		c.account.Moved()
		clear(deliveries[:n])
		deliveries = deliveries[n:]
	}
	return nil
}

// fetch reads entries in place of the earlier ones, once there is memory for them. A read
// gives a whole entry however few bytes it asks for, so the largest is paid for too.
func (c *nearConsumer) fetch(from uint64, size, largest int, spent []entry.Entry) ([]entry.Entry, error) {
	clear(spent)
	c.account.Set(0)
	c.account.Excuse(true)
	defer c.account.Excuse(false)
	err := budget.ErrBusy
	for errors.Is(err, budget.ErrBusy) { // It holds nothing meanwhile, so it can wait its turn.
		err = c.account.Take(c.ctx, max(size, largest))
	}
	if err != nil {
		return nil, err
	}
	entries, err := c.read(c.ctx, from, size, spent[:0])
	read := 0
	for i := range entries {
		read += len(entries[i].Data)
	}
	c.account.Set(max(size, read))
	return entries, err
}

func (c *nearConsumer) Start() {
	c.start.Do(func() { close(c.started) })
	c.line.Send(Start(kindStart, 0))
}

func (c *nearConsumer) Flow(permits uint32) {
	c.send(varint.Append(Start(kindFlow, 5), uint64(permits)))
}

func (c *nearConsumer) Resume() { signal(c.room) }

func signal(tokens chan<- struct{}) {
	alarm.Wake(tokens)
}

// send ends a consumer whose requests pile up faster than the path takes them.
func (c *nearConsumer) send(message []byte) {
	if c.line.Queued() > maxQueuedRequests {
		c.line.Close()
	}
	c.line.Send(message)
}

func (c *nearConsumer) Ack(acks []subscription.Position) {
	message := Start(kindAck, 6*len(acks))
	for _, p := range acks {
		message = p.Append(message)
	}
	c.send(message)
}

func (c *nearConsumer) AckCumulative(p subscription.Position) {
	c.send(p.Append(Start(kindAckCumulative, 11)))
}

func (c *nearConsumer) AckInTxn(txn entry.Txn, acks []subscription.Position, cumulative bool, done func(error)) {
	c.line.AskThen(askAckInTxn, subscription.TxnAck{Txn: txn, Acks: acks, Cumulative: cumulative}, func(_ []byte, err error) { done(err) })
}

func (c *nearConsumer) Redeliver(offsets []uint64) {
	c.send(varint.Append(Start(kindRedeliver, 5*len(offsets)), offsets...))
}

func (c *nearConsumer) RedeliverAll(epoch uint64) {
	c.send(varint.Append(Start(kindRedeliverAll, 10), epoch))
}

func (c *nearConsumer) Sync(done func(error)) {
	c.line.AskThen(askSync, nil, func(_ []byte, err error) { done(err) })
}

func (c *nearConsumer) Seek(ctx context.Context, to subscription.Position) error {
	return c.line.Ask(ctx, askSeek, to, nil)
}

func (c *nearConsumer) Unsubscribe(ctx context.Context, force bool) error {
	err := c.line.Ask(ctx, askUnsubscribe, force, nil)
	if err == nil {
		c.Close()
	}
	return err
}

func (c *nearConsumer) Last(ctx context.Context) (last subscription.Last, err error) {
	err = c.line.Ask(ctx, askLast, nil, &last)
	return last, err
}

func (c *nearConsumer) Describe(ctx context.Context) (stats subscription.Stats, err error) {
	err = c.line.Ask(ctx, askStats, nil, &stats)
	return stats, err
}

// Close lets the acks that are on their way arrive.
func (c *nearConsumer) Close() {
	c.withSink(func(subscription.Sink) { c.sink = nil })
	c.start.Do(func() { close(c.started) })
	c.cancel()
	c.line.Hangup()
}
