package relay

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// farConsumer is a relayed consumer at its subscription's home.
type farConsumer struct {
	farSink
	consumer Consumer
	// paused is set once Room has said no, until the line has room again.
	paused atomic.Bool
}

// ServeConsumer attaches a consumer for the broker at the other end of a line.
func ServeConsumer(line *Line, attach func(subscription.Sink) (Consumer, error)) (Handler, error) {
	c := &farConsumer{farSink: farSink{line: line, released: make(chan struct{})}}
	var err error
	if c.consumer, err = attach(c); err != nil {
		return Handler{}, err
	}
	return Handler{Message: c.receive, Ask: c.answer, Ended: func(error) {
		c.consumer.Close()
		close(c.released)
	}}, nil
}

// Room implements subscription.Sink. The pause is marked first: whatever is
// queued then is written later, and ends it.
func (c *farConsumer) Room() int {
	c.paused.Store(true)
	room := maxQueuedDeliveries - c.line.Queued()
	if room > 0 {
		c.paused.Store(false)
	}
	return room
}

// Deliver implements subscription.Sink.
func (c *farConsumer) Deliver(deliveries []subscription.Delivery) {
	largest := 0
	for i := range deliveries {
		largest = max(largest, len(deliveries[i].Data))
	}
	message := varint.Append(Start(kindDeliver, 4+8*len(deliveries)), uint64(largest))
	for i := range deliveries {
		d := &deliveries[i]
		message = varint.Append(subscription.Position{Offset: d.Offset, Unacked: d.Unacked}.Append(message), uint64(d.Redeliveries), d.Epoch)
	}
	c.line.SendThen(message, func() {
		if c.paused.Swap(false) {
			go c.consumer.Resume()
		}
	})
}

// Active implements subscription.Sink.
func (c *farConsumer) Active(active bool) {
	message := append(Start(kindActive, 1), 0)
	if active {
		message[1] = 1
	}
	c.line.Send(message)
}

// Drained implements subscription.Drainer.
func (c *farConsumer) Drained() { c.line.Send(Start(kindDrained, 0)) }

func (c *farConsumer) receive(kind Kind, d *varint.Decoder) error {
	var positions []subscription.Position
	var numbers []uint64
	for len(d.Rest) > 0 {
		if kind == kindAck || kind == kindAckCumulative {
			positions = append(positions, subscription.ReadPosition(d))
		} else {
			numbers = append(numbers, d.Number())
		}
	}
	switch {
	case d.Err != nil:
	case kind == kindStart:
		c.consumer.Start()
	case kind == kindFlow && len(numbers) == 1:
		c.consumer.Flow(uint32(numbers[0]))
	case kind == kindAck:
		c.consumer.Ack(positions)
	case kind == kindAckCumulative && len(positions) == 1:
		c.consumer.AckCumulative(positions[0])
	case kind == kindRedeliver:
		c.consumer.Redeliver(numbers)
	case kind == kindRedeliverAll && len(numbers) == 1:
		c.consumer.RedeliverAll(numbers[0])
	default:
		d.Fail()
	}
	return nil
}

func (c *farConsumer) answer(ctx context.Context, operation string, question []byte) (any, error) {
	switch operation {
	case askSync:
		return nil, Await(ctx, c.consumer.Sync)
	case askAckInTxn:
		var a subscription.TxnAck
		if err := json.Unmarshal(question, &a); err != nil {
			return nil, err
		}
		return nil, Await(ctx, func(done func(error)) { c.consumer.AckInTxn(a.Txn, a.Acks, a.Cumulative, done) })
	case askSeek:
		var to subscription.Position
		if err := json.Unmarshal(question, &to); err != nil {
			return nil, err
		}
		return nil, c.consumer.Seek(ctx, to)
	case askUnsubscribe:
		return nil, c.consumer.Unsubscribe(ctx, string(question) == "true")
	case askLast:
		return c.consumer.Last(ctx)
	case askStats:
		return c.consumer.Describe(ctx)
	}
	return nil, fmt.Errorf("unknown operation %q", operation)
}

// Await starts something and waits for its outcome, or for the context to end.
func Await(ctx context.Context, start func(done func(error))) error {
	result := make(chan error, 1)
	start(func(err error) { result <- err })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
