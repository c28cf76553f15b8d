package node

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

func TestConsumingThroughShadows(t *testing.T) {
	t.Parallel()
	r := threeRegions(t, catalog.Durability{})
	for name, test := range map[string]func(*testing.T){
		"pending acks":     r.testPendingAcks,
		"owner's commands": r.testCommandsOnALoan,
		"limits":           r.testConsumerLimits,
		"delays":           r.testDelaysOutliveHomes,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func subscriptionsAt(t require.TestingT, owner *Node, name names.Topic) *subscription.Set {
	owned, err := owner.broker.Open(context.Background(), name, false)
	require.NoError(t, err)
	return owned.Subscriptions()
}

func (r *regions) awaitSubscription(t *testing.T, owner *Node, name names.Topic, check func(*assert.CollectT, subscription.Stats)) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		stats, _ := subscriptionsAt(c, owner, name).StatsOf("s")
		check(c, stats)
	})
}

// setDispatchPolicy replaces a topic's settings, and waits until every node has them.
func (r *regions) setDispatchPolicy(t *testing.T, name names.Topic, settings policy.Settings) {
	require.NoError(t, r.east.catalog.ConfigureTopic(t.Context(), name, func(c *catalog.Config) error {
		c.Policy = settings
		return nil
	}))
	for _, n := range []*Node{r.east, r.central, r.west} {
		require.NoError(t, n.meta.Sync(t.Context()))
	}
}

// tap is a Shared consumer without a client, which can see what a client cannot.
type tap struct {
	relay.Consumer
	offsets chan uint64
	drained chan struct{}
}

func tapAt(t *testing.T, at *Node, name names.Topic) *tap {
	c := &tap{offsets: make(chan uint64, 100), drained: make(chan struct{})}
	opened, err := at.router.Open(t.Context(), name, false)
	require.NoError(t, err)
	c.Consumer, err = opened.Subscribe(t.Context(), subscription.Options{Subscription: "s", Type: subscription.Shared, Durable: true}, c)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	c.Start()
	return c
}

func (c *tap) Room() int      { return 1 << 20 }
func (c *tap) Active(bool)    {}
func (c *tap) Detached(error) {}
func (c *tap) Drained()       { close(c.drained) }

func (c *tap) Deliver(deliveries []subscription.Delivery) {
	for _, d := range deliveries {
		c.offsets <- d.Offset
	}
}

func (c *tap) expect(t *testing.T, offsets ...uint64) {
	t.Helper()
	c.Flow(uint32(len(offsets)))
	for _, want := range offsets {
		select {
		case got := <-c.offsets:
			require.Equal(t, want, got)
		case <-time.After(patient):
			require.FailNow(t, "no delivery", "of offset %d", want)
		}
	}
}

func (c *tap) ackIn(t *testing.T, id entry.Txn, offset uint64) error {
	return relay.Await(t.Context(), func(done func(error)) { c.AckInTxn(id, []subscription.Position{{Offset: offset}}, false, done) })
}

func (r *regions) testPendingAcks(t *testing.T) {
	name := r.ownedInTheEast(t)
	publish(t, r.producer(t, r.east, name), 0, 3)
	begin := func() entry.Txn {
		id, err := r.east.txns.Begin(t.Context(), 0, "", time.Hour)
		require.NoError(t, err)
		require.NoError(t, r.east.txns.Add(t.Context(), id, "", []txn.Participant{{Name: string(name), Log: name, Subscription: "s"}}))
		return id
	}
	kept, dropped := begin(), begin()
	atHome, relayed := tapAt(t, r.west, name), tapAt(t, r.central, name)
	atHome.expect(t, 0)
	relayed.expect(t, 1)
	require.NoError(t, atHome.ackIn(t, kept, 0))
	require.NoError(t, relayed.ackIn(t, dropped, 1))
	require.ErrorIs(t, relayed.ackIn(t, dropped, 0), subscription.ErrTxnConflict)
	relayed.Close()
	atHome.Close()

	r.move(t, name, r.east, r.central)
	atHome = tapAt(t, r.east, name)
	atHome.expect(t, 2)
	require.NoError(t, r.east.txns.End(t.Context(), kept, "", true))
	require.NoError(t, r.east.txns.End(t.Context(), dropped, "", false))
	atHome.expect(t, 1)

	relayed = tapAt(t, r.west, name)
	owned, err := r.central.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	_, err = owned.Terminate(t.Context())
	require.NoError(t, err)
	atHome.Flow(1)
	atHome.Ack([]subscription.Position{{Offset: 1}, {Offset: 2}})
	for _, c := range []*tap{atHome, relayed} {
		select {
		case <-c.drained:
		case <-time.After(patient):
			require.FailNow(t, "no end of topic")
		}
	}
}

func (r *regions) testCommandsOnALoan(t *testing.T) {
	name := r.ownedInTheEast(t)
	publish(t, r.producer(t, r.east, name), 0, 10)
	c := tapAt(t, r.west, name)
	c.expect(t, 0)
	properties := map[string]string{"team": "billing"}
	require.NoError(t, subscriptionsAt(t, r.east, name).SetProperties(t.Context(), "s", properties))
	second, err := r.clients[r.west].Subscribe(pulsar.ConsumerOptions{
		Topic: string(name), SubscriptionName: "s", Type: pulsar.Shared, ReplicateSubscriptionState: true, EnableZeroQueueConsumer: true,
	})
	require.NoError(t, err)
	second.Close()
	acked, err := subscriptionsAt(t, r.east, name).AckThrough(t.Context(), "s", 4)
	require.NoError(t, err)
	require.EqualValues(t, 4, acked)
	// The answer follows what the owner has told the home.
	require.NoError(t, relay.Await(t.Context(), c.Sync))
	c.expect(t, 4)

	r.move(t, name, r.east, r.central)
	require.NoError(t, relay.Await(t.Context(), c.Sync))
	require.NoError(t, subscriptionsAt(t, r.central, name).Skip(t.Context(), "s", 3))
	require.NoError(t, relay.Await(t.Context(), c.Sync))
	c.expect(t, 7)
	r.awaitSubscription(t, r.central, name, func(c *assert.CollectT, stats subscription.Stats) {
		require.Equal(c, "west-1", stats.Home)
		require.Equal(c, properties, stats.Properties)
		require.True(c, stats.Replicated)
		require.EqualValues(c, 3, stats.MessagesOut)
	})
}

func (r *regions) testConsumerLimits(t *testing.T) {
	name := r.ownedInTheEast(t)
	publish(t, r.producer(t, r.east, name), 0, 6)
	r.setDispatchPolicy(t, name, policy.Settings{MaxConsumers: new(2), MaxUnackedPerConsumer: new(2)})
	c := r.consumer(t, r.west, name, pulsar.Shared)
	other, err := r.clients[r.east].Subscribe(pulsar.ConsumerOptions{Topic: string(name), SubscriptionName: "other"})
	require.NoError(t, err)
	defer other.Close()
	for _, at := range []*Node{r.east, r.central, r.west} {
		_, err = r.subscribe(at, name, pulsar.Shared)
		require.ErrorContains(t, err, "Topic reached max consumers limit")
	}
	awaitSent := func(want int) {
		r.awaitSubscription(t, r.east, name, func(c *assert.CollectT, stats subscription.Stats) { require.EqualValues(c, want, stats.MessagesOut) })
	}
	awaitSent(2)
	r.setDispatchPolicy(t, name, policy.Settings{SubscriptionDispatchRate: &policy.DispatchRateSetting{Messages: 1, PeriodSeconds: 3600}})
	awaitSent(3)
	r.setDispatchPolicy(t, name, policy.Settings{})
	consume(t, c, 0, 6)

	r.setDispatchPolicy(t, name, policy.Settings{AutoCreateSubscriptions: &policy.AutoSubscriptionSetting{}})
	_, err = r.clients[r.west].Subscribe(pulsar.ConsumerOptions{Topic: string(name), SubscriptionName: "new"})
	require.ErrorContains(t, err, "SubscriptionNotFound")
	opened, err := r.west.router.Open(t.Context(), name, false)
	require.NoError(t, err)
	require.ErrorIs(t, opened.CreateSubscription(t.Context(), "new", 0), subscription.ErrInvalid)
	require.NoError(t, opened.CreateSubscription(t.Context(), "s", 0))
}

func (r *regions) testDelaysOutliveHomes(t *testing.T) {
	const delayed = 1500
	name := r.ownedInTheEast(t)
	p := r.producer(t, r.east, name)
	for i := range delayed {
		p.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, i), DeliverAfter: time.Hour},
			func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { assert.NoError(t, err) })
	}
	publish(t, p, delayed, delayed+2)
	c := r.consumer(t, r.west, name, pulsar.Shared)
	consume(t, c, delayed, delayed+1)
	c.Close()
	r.move(t, name, r.east, r.central)
	c = r.consumer(t, r.central, name, pulsar.Shared)
	consume(t, c, delayed+1, delayed+2)
	r.awaitSubscription(t, r.central, name, func(c *assert.CollectT, stats subscription.Stats) { require.EqualValues(c, delayed, stats.Delayed) })
	r.setDispatchPolicy(t, name, policy.Settings{DelayedDelivery: &policy.DelayedSetting{Active: false}})
	for i := range delayed {
		require.Equal(t, fmt.Sprint(i), string(next(t, c).Payload()))
	}
}
