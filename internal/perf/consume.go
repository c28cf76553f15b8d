package perf

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// The default window is consumeWindow messages, and at least minPermits a seat.
const (
	consumeWindow = 20_000
	minPermits    = 100
)

// SubscriptionType is one of Pulsar's four. Exclusive and Failover ack
// cumulatively, and the others ack every entry.
type SubscriptionType string

// The subscription types.
const (
	Exclusive SubscriptionType = "exclusive"
	Failover  SubscriptionType = "failover"
	Shared    SubscriptionType = "shared"
	KeyShared SubscriptionType = "key-shared"
)

var subscriptionTypes = map[SubscriptionType]pb.Subscribe_Type{
	Exclusive: pb.Subscribe_EXCLUSIVE, Failover: pb.Subscribe_FAILOVER, Shared: pb.Subscribe_SHARED, KeyShared: pb.Subscribe_KEY_SHARED,
}

// ConsumeOptions describe how Consume reads.
type ConsumeOptions struct {
	Options
	// Subscription names a durable subscription. A new one starts at the first
	// message, or with Latest at the end.
	Subscription string
	Latest       bool
	// Type is Exclusive unless it is set.
	Type SubscriptionType
	// Check, if set, sees the payload of each entry once. An error ends the run.
	// With several connections it is called from as many goroutines.
	Check func(payload []byte) error
}

// Consume receives, checks and acks messages. The rate is timed from the first
// delivery to the last, and Count is rounded up to a whole batch. With an error
// it still returns what was measured until then.
func Consume(ctx context.Context, options ConsumeOptions) (Result, error) {
	r, err := newRun(options.Options)
	if err != nil {
		return Result{}, err
	}
	if err := names.CheckText("subscription", options.Subscription); err != nil {
		return Result{}, invalid("%v", err)
	}
	options.Type = cmp.Or(options.Type, Exclusive)
	if _, ok := subscriptionTypes[options.Type]; !ok {
		return Result{}, invalid("the subscription type must be exclusive, failover, shared or key-shared, not %q", options.Type)
	}
	ordered := options.Type == Exclusive || options.Type == Failover
	received := new(atomic.Int64)
	err = r.execute(ctx, func(l *lane, targets int) (role, error) {
		if r.Connections > targets && options.Type == Exclusive {
			return nil, invalid("%d connections need as many topics or partitions, or a subscription that is not exclusive", r.Connections)
		}
		seats := max(targets, r.Connections)
		window := cmp.Or(r.Window, max(consumeWindow, minPermits*seats))
		if window < seats {
			return nil, invalid("a window of %d is too small for %d consumers", window, seats)
		}
		return &subscriber{lane: l, options: &options, ordered: ordered, received: received, window: window / seats, consumers: make([]consumer, len(l.seats))}, nil
	})
	var first time.Duration
	for _, l := range r.lanes {
		if l.total.Messages > 0 && (first == 0 || l.first < first) {
			first = l.first
		}
	}
	return r.result(first), err
}

// subscriber is a lane's role in Consume.
type subscriber struct {
	*lane
	options   *ConsumeOptions
	ordered   bool            // one consumer gets every message, in order
	received  *atomic.Int64   // by all lanes
	window    int             // permits of a seat
	consumers []consumer      // by seat
	ready     fifo.Queue[int] // seats with acks or permits to send
	message   wire.Message
}

// consumer is the state of one seat.
type consumer struct {
	acks    []wire.ID
	permits int  // owed to the broker
	queued  bool // in subscriber.ready
	// counted is the highest id so far, and previous the latest since the seat
	// registered. Only an ordered subscription keeps them.
	counted, previous position
	lastDelivery      time.Duration
}

func (u *subscriber) join(_ *conn, s *seat, request uint64) (*pb.Command, error) {
	kind, from := subscriptionTypes[u.options.Type], pb.Subscribe_EARLIEST
	if u.options.Latest {
		from = pb.Subscribe_LATEST
	}
	return &pb.Command{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: &pb.Subscribe{
		Topic: new(string(s.topic)), Subscription: &u.options.Subscription, Type: &kind, InitialPosition: &from,
		ConsumerId: new(s.id), RequestId: &request, ConsumerName: new(fmt.Sprint("perf-", u.index)),
	}}, nil
}

func (u *subscriber) joined(s *seat) {
	state := &u.consumers[s.index]
	state.permits, state.previous = u.window, position{}
	u.markReady(s.index)
}

func (u *subscriber) leave(s *seat, request uint64) *pb.Command {
	return &pb.Command{Type: pb.Command_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CloseConsumer{ConsumerId: new(s.id), RequestId: &request}}
}

// waiting is false because a topic with nothing to deliver is no fault.
func (u *subscriber) waiting() bool { return false }

func (u *subscriber) markReady(seat int) {
	if state := &u.consumers[seat]; !state.queued {
		state.queued = true
		u.ready.Push(seat)
	}
}

func (u *subscriber) fill(time.Duration) (due time.Duration, done bool) {
	// An id takes at most 40 bytes, so this many stay well within a frame.
	const idsPerAck = 10_000
	done = u.run.stopping.Load()
	for u.ready.Len() > 0 {
		s := u.seats[u.ready.Pop()]
		state := &u.consumers[s.index]
		if state.queued = false; s.conn == nil {
			continue
		}
		for ids := state.acks; len(ids) > 0; {
			n, out := min(len(ids), idsPerAck), u.output(s.conn)
			ack := wire.Ack{Consumer: s.id, Cumulative: u.ordered, IDs: ids[:n]}
			*out, ids = ack.Append(*out), ids[n:]
		}
		state.acks = state.acks[:0]
		if 2*state.permits >= u.window && !done {
			flow, out := wire.Flow{Consumer: s.id, Permits: uint32(state.permits)}, u.output(s.conn)
			*out, state.permits = flow.Append(*out), 0
		}
	}
	return 0, done
}

func (u *subscriber) receive(c *conn, frame *wire.Frame, now time.Duration) error {
	if err := u.message.Parse(frame.Body); err != nil {
		return err
	}
	s := c.seats[u.message.Consumer]
	if s == nil || s.conn != c || u.run.stopping.Load() {
		return nil
	}
	id := position{u.message.ID.Ledger, u.message.ID.Entry, true}
	var entry wire.Entry
	summary, err := inspect(&entry, frame.Payload)
	if err != nil {
		return fmt.Errorf("%s: message %d:%d: %w", s.topic, id.ledger, id.entry, err)
	}
	state, messages := &u.consumers[s.index], int64(summary.Messages)
	if !id.follows(state.previous) {
		return fmt.Errorf("%s: deliveries out of order: %d:%d came after %d:%d", s.topic, id.ledger, id.entry, state.previous.ledger, state.previous.entry)
	}
	fresh := id.follows(state.counted)
	if fresh && !u.claim(messages) {
		return nil
	}
	if u.ordered {
		state.previous, state.acks = id, state.acks[:0]
		if fresh {
			state.counted = id
		}
	}
	state.acks = append(state.acks, wire.ID{Ledger: id.ledger, Entry: id.entry, Partition: -1})
	state.permits += int(messages)
	u.markReady(s.index)
	if !fresh {
		u.total.Repeated += messages
		return nil
	}
	if check := u.options.Check; check != nil {
		if err := check(entry.Payload); err != nil {
			return fmt.Errorf("%s: message %d:%d: %w", s.topic, id.ledger, id.entry, err)
		}
	}
	latency := time.Duration(u.run.epoch.UnixNano()-sentAt(entry.Metadata, summary.PublishTime)) + now
	u.count(s, now, messages, int64(len(entry.Payload)), latency, now-cmp.Or(state.lastDelivery, now))
	state.lastDelivery = now
	return nil
}

// claim says whether more messages are still wanted, and stops the run once
// these reach its count.
func (u *subscriber) claim(messages int64) bool {
	if u.run.Count == 0 {
		return true
	}
	total := u.received.Add(messages)
	if total >= u.run.Count {
		u.run.stop()
	}
	return total-messages < u.run.Count
}

// inspect parses an entry and verifies its checksum.
func inspect(entry *wire.Entry, data []byte) (wire.Summary, error) {
	if err := entry.Parse(data); err != nil {
		return wire.Summary{}, err
	}
	if err := entry.Verify(); err != nil {
		return wire.Summary{}, err
	}
	return entry.Summarize()
}
