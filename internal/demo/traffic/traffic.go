// Package traffic is the demo's sample application. With the official Pulsar
// client it publishes numbered orders in one region and consumes them in
// another, and it keeps count of what arrives, in which order and how late. For a
// hub and its edges it has a computation instead: see Hub.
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
		func() error { return t.consume(ctx, consumer) },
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
		_, err := producer.Send(ctx, &pulsar.ProducerMessage{
			Payload:    fmt.Appendf(nil, "order %d: %d %s", number, 2+number*37%97, goods[number*5%uint64(len(goods))]),
			Properties: map[string]string{"run": t.run, "number": strconv.FormatUint(number, 10), "sent": sent.String()},
		})
		if err != nil {
			return fmt.Errorf("publishing stopped: %w", err)
		}
		t.tally.publish(number, sent)
		t.tally.receipt(time.Since(t.started) - sent)
		if !t.tally.pause(ctx, ticker) {
			return nil
		}
	}
}

func (t *Traffic) consume(ctx context.Context, consumer pulsar.Consumer) error {
	return receive(ctx, consumer, func(message pulsar.Message) error {
		properties := message.Properties()
		number, numberErr := strconv.ParseUint(properties["number"], 10, 64)
		sent, sentErr := time.ParseDuration(properties["sent"])
		if properties["run"] == t.run && numberErr == nil && sentErr == nil {
			t.tally.arrive(number, Arrival{Text: string(message.Payload()), Latency: time.Since(t.started) - sent})
		}
		return nil
	})
}

// receive gives each stored message to handle once, until either fails.
func receive(ctx context.Context, consumer pulsar.Consumer, handle func(pulsar.Message) error) error {
	ledger, entry := int64(-1), int64(-1)
	for {
		message, err := consumer.Receive(ctx)
		if err != nil {
			return fmt.Errorf("consuming stopped: %w", err)
		}
		id := message.ID()
		_ = consumer.AckIDCumulative(id) // The next ack makes up for a lost one.

		// A killed node forgets its latest acks and delivers those messages
		// again under the same ids. A message stored twice would have two.
		if id.LedgerID() < ledger || (id.LedgerID() == ledger && id.EntryID() <= entry) {
			continue
		}
		ledger, entry = id.LedgerID(), id.EntryID()
		if err := handle(message); err != nil {
			return err
		}
	}
}
