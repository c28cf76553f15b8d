// Package traffic is the demo's sample application. With the official Pulsar
// client it publishes numbered orders in one region and consumes them in
// another, and it keeps count of what arrives, in which order and how late. For a
// hub and its edges it has a computation instead: see Hub. Sun is orders that come
// from wherever it is day.
package traffic

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
)

// Topic is where the sample messages are published.
const Topic = "demo-orders"

const interval = 50 * time.Millisecond

var goods = []string{"anchors", "barrels", "compasses", "crates of tea", "lanterns", "ropes", "sails"}

// Traffic is a running producer and consumer.
type Traffic struct {
	run     string // tells this run's messages from earlier runs' and the user's
	started time.Time
	tally   tally
}

// Start publishes through one client and consumes through the other, until the
// context ends. Retry paces their reconnects.
func Start(ctx context.Context, from, to pulsar.Client, retry func() backoff.Policy) (*Traffic, error) {
	consumer, err := to.Subscribe(pulsar.ConsumerOptions{Topic: Topic, SubscriptionName: "demo-screen", BackOffPolicyFunc: retry})
	if err != nil {
		return nil, fmt.Errorf("subscribe to the sample traffic: %w", err)
	}
	producer, err := from.CreateProducer(pulsar.ProducerOptions{Topic: Topic, DisableBatching: true, SendTimeout: -1, BackOffPolicyFunc: retry})
	if err != nil {
		return nil, fmt.Errorf("publish the sample traffic: %w", err)
	}
	t := &Traffic{run: rand.Text(), started: time.Now()}
	for _, half := range []func() error{
		func() error { return t.produce(ctx, producer) },
		func() error { return receive(ctx, consumer, func(m pulsar.Message) error { t.count(m); return nil }) },
	} {
		go func() {
			if err := half(); ctx.Err() == nil {
				t.tally.fail(err)
			}
		}()
	}
	return t, nil
}

// Report says how the traffic is doing.
func (t *Traffic) Report() Report { return t.tally.report(time.Since(t.started)) }

func (t *Traffic) produce(ctx context.Context, producer pulsar.Producer) error {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for number := uint64(1); ; number++ {
		sent := time.Since(t.started)
		if _, err := producer.Send(ctx, order(t.run, number, sent)); err != nil {
			return fmt.Errorf("publishing stopped: %w", err)
		}
		t.tally.publish(number, sent)
		t.tally.receipt(time.Since(t.started) - sent)
		if !t.tally.pause(ctx, ticker) {
			return nil
		}
	}
}

func order(run string, number uint64, sent time.Duration) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{
		Payload:    fmt.Appendf(nil, "order %d: %d %s", number, 2+number*37%97, goods[number*5%uint64(len(goods))]),
		Properties: map[string]string{"run": run, "number": strconv.FormatUint(number, 10), "sent": sent.String()},
	}
}

// count notes a message's arrival, if it is an order of this run.
func (t *Traffic) count(message pulsar.Message) {
	properties := message.Properties()
	number, numberErr := strconv.ParseUint(properties["number"], 10, 64)
	sent, sentErr := time.ParseDuration(properties["sent"])
	if properties["run"] == t.run && numberErr == nil && sentErr == nil {
		t.tally.arrive(number, Arrival{Text: string(message.Payload()), Latency: time.Since(t.started) - sent})
	}
}

// receive gives each stored message to handle once, until either fails.
func receive(ctx context.Context, consumer pulsar.Consumer, handle func(pulsar.Message) error) error {
	return (&cursor{-1, -1}).receive(ctx, consumer, handle)
}

// cursor is the id of the last message that was handled.
type cursor struct{ ledger, entry int64 }

func (c *cursor) receive(ctx context.Context, consumer pulsar.Consumer, handle func(pulsar.Message) error) error {
	for {
		message, err := consumer.Receive(ctx)
		if err != nil {
			return fmt.Errorf("consuming stopped: %w", err)
		}
		id := message.ID()
		_ = consumer.AckIDCumulative(id) // The next ack makes up for a lost one.

		// A killed node forgets its latest acks and delivers those messages
		// again under the same ids. A message stored twice would have two.
		if id.LedgerID() < c.ledger || (id.LedgerID() == c.ledger && id.EntryID() <= c.entry) {
			continue
		}
		c.ledger, c.entry = id.LedgerID(), id.EntryID()
		if err := handle(message); err != nil {
			return err
		}
	}
}
