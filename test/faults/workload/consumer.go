package workload

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"

	"github.com/longhaul-mq/longhaul/test/faults/check"
)

const (
	// maxUnacked is the most messages that a consumer acks in one request.
	maxUnacked = 1000
	// sharedQueue is short, so that a consumer which rests is soon sent no more.
	sharedQueue = 10
)

// subscriptions are those that every log has.
var subscriptions = []struct {
	name      string
	reader    bool
	kind      pulsar.SubscriptionType
	order     check.Order
	consumers int // 0: one in each region, and at least two
}{
	{name: "reader", reader: true, order: check.Total, consumers: 1},
	{name: "exclusive", kind: pulsar.Exclusive, order: check.Total, consumers: 1},
	{name: "failover", kind: pulsar.Failover, order: check.Total, consumers: 2},
	{name: "shared", kind: pulsar.Shared, order: check.Unordered},
	{name: "key-shared", kind: pulsar.KeyShared, order: check.ByKey},
}

// consumer is a reader, or one consumer of a subscription, of one log.
type consumer struct {
	workload     *Workload
	site         site
	log          *log
	subscription string
	isReader     bool
	kind         pulsar.SubscriptionType
	history      *check.Consumer

	// newestDone is shared by the subscription's consumers, of which one is first.
	// It holds the send time of their newest finished message, in Unix milliseconds.
	newestDone *atomic.Int64
	first      bool

	reader pulsar.Reader
	client pulsar.Consumer
}

// addConsumers starts each subscription in another region, and each log too.
func (w *Workload) addConsumers(l *log, turn int) {
	for _, s := range subscriptions {
		history, newestDone, count := l.history.Subscription(s.name, s.order), new(atomic.Int64), s.consumers
		if count == 0 {
			count = max(len(l.sites), 2)
		}
		for i := range count {
			at := l.sites[(turn+i)%len(l.sites)]
			w.consumers = append(w.consumers, &consumer{
				workload: w, site: at, log: l, subscription: s.name, isReader: s.reader, kind: s.kind,
				history: history.Consumer(at.Region), newestDone: newestDone, first: i == 0,
			})
		}
		turn++
	}
}

func (c *consumer) open() (err error) {
	c.history.Attaching()
	if c.isReader {
		c.reader, err = c.site.client.CreateReader(pulsar.ReaderOptions{
			Topic: c.log.name, StartMessageID: pulsar.EarliestMessageID(), BackoffPolicyFunc: newSteadyBackoff,
			// When it reconnects, the client drops the batch that it was handing out,
			// and resumes at the next in its queue. So let it queue none.
			ReceiverQueueSize: 1,
		})
	} else {
		var queue int // The client's default.
		if c.shares() {
			queue = sharedQueue
		}
		c.client, err = c.site.client.Subscribe(pulsar.ConsumerOptions{
			Topic: c.log.name, SubscriptionName: c.subscription, Type: c.kind, ReceiverQueueSize: queue,
			SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
			AckWithResponse:             true, EnableBatchIndexAcknowledgment: true,
			AckGroupingOptions: &pulsar.AckGroupingOptions{MaxSize: 1},
			Interceptors:       pulsar.ConsumerInterceptors{c},
			// The client asks for a policy just before it reconnects.
			BackOffPolicyFunc: func() backoff.Policy {
				c.history.Attaching()
				return steadyBackoff{}
			},
		})
	}
	if err != nil {
		return fmt.Errorf("%s: open %s in %s: %w", c.log.name, c.subscription, c.site.Region, err)
	}
	return nil
}

// BeforeConsume is called by the client as a message comes off the connection.
func (c *consumer) BeforeConsume(m pulsar.ConsumerMessage) { c.history.Arrived(messageOf(m.Message)) }

func (*consumer) OnAcknowledge(pulsar.Consumer, pulsar.MessageID)        {}
func (*consumer) OnNegativeAcksSend(pulsar.Consumer, []pulsar.MessageID) {}

// OnConsumerClose is called by the client, with an error if it has stopped reconnecting.
func (c *consumer) OnConsumerClose(_ pulsar.Consumer, err error) {
	if err != nil {
		c.workload.Report(check.Failed, "%s: %s in %s gave up: %v", c.log.name, c.subscription, c.site.Region, err)
	}
}

func (c *consumer) run(ctx context.Context) {
	if c.isReader {
		c.read(ctx)
		return
	}
	unacked := make(chan pulsar.Message, maxUnacked)
	defer close(unacked)
	go c.acknowledge(unacked)
	for {
		for c.rests() && ctx.Err() == nil {
			time.Sleep(pollEvery)
		}
		m, err := c.client.Receive(ctx)
		if err != nil {
			return
		}
		c.history.Consumed(messageOf(m))
		unacked <- m
	}
}

func (c *consumer) shares() bool { return c.kind == pulsar.Shared || c.kind == pulsar.KeyShared }

func (c *consumer) rests() bool {
	favoured := c.workload.favoured.Load().consuming
	return c.shares() && favoured != "" && favoured != c.site.Region
}

func (c *consumer) read(ctx context.Context) {
	for {
		m, err := c.reader.Next(ctx)
		if err != nil {
			return
		}
		c.history.Arrived(messageOf(m))
		c.history.Consumed(messageOf(m))
		c.newestDone.Store(m.EventTime().UnixMilli())
	}
}

// acknowledge acks, in one request, all that was consumed during the last one.
func (c *consumer) acknowledge(unacked <-chan pulsar.Message) {
	var run []pulsar.Message
	for m := range unacked {
		// In one request the client lets the partial ack of a redelivered batch
		// replace the full one of its first delivery.
		if len(run) > 0 && idOf(m.ID()).Compare(idOf(run[len(run)-1].ID())) <= 0 {
			c.ack(run)
			run = run[:0]
		}
		if run = append(run, m); len(unacked) == 0 || len(run) == maxUnacked {
			c.ack(run)
			run = run[:0]
		}
	}
}

// ack does not retry: if the ack was lost, the messages come again.
func (c *consumer) ack(run []pulsar.Message) {
	ids := make([]pulsar.MessageID, len(run))
	for i, m := range run {
		ids[i] = m.ID()
	}
	if c.client.AckIDList(ids) != nil {
		return
	}
	for _, m := range run {
		c.history.Receipted(messageOf(m))
	}
	c.newestDone.Store(run[len(run)-1].EventTime().UnixMilli())
}
