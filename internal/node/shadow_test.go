package node

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// regions is a cluster of three, with a client next to each node.
type regions struct {
	east, central, west *Node
	clients             map[*Node]pulsar.Client
}

func threeRegions(t *testing.T, durability catalog.Durability) *regions {
	east := found(t, "east-1")
	r := &regions{east: east, clients: map[*Node]pulsar.Client{}}
	r.central = join(t, east, "central-1", roles(netmap.Broker, netmap.Store))
	r.west = join(t, east, "west-1", roles(netmap.Broker, netmap.Store), func(c *Config) {
		c.ClientRanges = []shadow.Range{{Addresses: netip.MustParsePrefix("10.0.0.0/8"), Region: "east"}, {Addresses: netip.MustParsePrefix("10.1.0.0/16"), Region: "central"}}
	})
	require.NoError(t, east.catalog.UpdateNamespace(t.Context(), names.DefaultNamespace, func(p *catalog.Policies) error {
		p.Durability = durability
		return nil
	}))
	for _, n := range []*Node{r.east, r.central, r.west} {
		r.clients[n] = connect(t, n)
		eventually(t, func(c *assert.CollectT) {
			require.Len(c, n.nodes.View().Where(func(n *netmap.Node) bool { return n.Reachable }), 3)
		})
	}
	return r
}

// ownedInTheEast makes a topic for one test.
func (r *regions) ownedInTheEast(t *testing.T) names.Topic {
	name := names.TopicAt("public/default/" + strings.NewReplacer("/", ".", " ", "-").Replace(t.Name()))
	_, err := r.east.broker.Open(t.Context(), name, true)
	require.NoError(t, err)
	return name
}

func (r *regions) producer(t *testing.T, at *Node, name names.Topic) pulsar.Producer {
	p, err := r.clients[at].CreateProducer(pulsar.ProducerOptions{Topic: string(name), DisableBatching: true})
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func (r *regions) consumer(t *testing.T, at *Node, name names.Topic, kind pulsar.SubscriptionType) pulsar.Consumer {
	c, err := r.subscribe(at, name, kind)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func (r *regions) subscribe(at *Node, name names.Topic, kind pulsar.SubscriptionType) (pulsar.Consumer, error) {
	return r.clients[at].Subscribe(pulsar.ConsumerOptions{
		Topic: string(name), SubscriptionName: "s", Type: kind, AckWithResponse: true, ReceiverQueueSize: 10, StartMessageIDInclusive: true,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
}

func (r *regions) move(t *testing.T, name names.Topic, from, to *Node) {
	location, _ := from.scheduler.Broker(to.self.Name)
	require.NoError(t, from.broker.Move(t.Context(), name, location))
}

func (r *regions) homeOf(t require.TestingT, owner *Node, name names.Topic) string {
	owned, err := owner.broker.Open(context.Background(), name, false)
	require.NoError(t, err)
	stats, _ := owned.Subscriptions().StatsOf("s")
	return stats.Home
}

func publish(t *testing.T, p pulsar.Producer, from, to int) (ids []pulsar.MessageID) {
	for i := from; i < to; i++ {
		id, err := p.Send(t.Context(), &pulsar.ProducerMessage{Payload: fmt.Appendf(nil, "%d", i), Key: fmt.Sprint(i % 16)})
		require.NoError(t, err)
		ids = append(ids, id)
	}
	return ids
}

func next(t *testing.T, c pulsar.Consumer) pulsar.Message {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	m, err := c.Receive(ctx)
	require.NoError(t, err)
	return m
}

// consume expects exactly these messages next, and acks each with a receipt.
func consume(t *testing.T, c pulsar.Consumer, from, to int) {
	t.Helper()
	for i := from; i < to; i++ {
		m := next(t, c)
		require.Equal(t, fmt.Sprint(i), string(m.Payload()))
		require.NoError(t, c.Ack(m))
	}
}

func (r *regions) readAll(t *testing.T, at *Node, name names.Topic) (ids []pulsar.MessageID) {
	reader, err := r.clients[at].CreateReader(pulsar.ReaderOptions{Topic: string(name), StartMessageID: pulsar.EarliestMessageID()})
	require.NoError(t, err)
	defer reader.Close()
	for reader.HasNext() {
		m, err := reader.Next(t.Context())
		require.NoError(t, err)
		require.Equal(t, fmt.Sprint(len(ids)), string(m.Payload()))
		ids = append(ids, m.ID())
	}
	return ids
}

func (r *regions) received(t *testing.T, at *Node, name names.Topic) uint64 {
	for _, s := range at.router.Shadows(t.Context(), name) {
		if s.Node == at.self.Name {
			return s.Copy.ReceivedBytes
		}
	}
	require.Fail(t, "no shadow")
	return 0
}

func TestShadows(t *testing.T) {
	t.Parallel()
	for _, durability := range []catalog.Durability{{}, {Local: true}} {
		t.Run(durability.String(), func(t *testing.T) {
			t.Parallel()
			r := threeRegions(t, durability)
			t.Run("lookup", r.testLookup)
			t.Run("relayed producers", r.testRelayedProducers)
			t.Run("one consumer at a time", r.testExclusive)
			t.Run("seek and unsubscribe", r.testSeekAndUnsubscribe)
			t.Run("keys stay together", r.testKeyShared)
			t.Run("the owner moves", r.testOwnerMoves)
			t.Run("the topic is recreated", r.testRecreated)
			t.Run("history crosses once", func(t *testing.T) { r.testHistory(t, durability) })
		})
	}
}

func (r *regions) testLookup(t *testing.T) {
	name := r.ownedInTheEast(t)
	for client, want := range map[shadow.Client]*Node{
		{}:                                      r.west,
		{Listener: "east"}:                      r.east,
		{Listener: "east", Property: "central"}: r.central,
		{Address: netip.MustParseAddr("10.2.0.1")}:                   r.east,
		{Address: netip.MustParseAddr("::ffff:10.1.0.1")}:            r.central,
		{Address: netip.MustParseAddr("10.1.0.1"), Listener: "west"}: r.west,
	} {
		location, err := r.west.router.Lookup(t.Context(), name, client)
		require.NoError(t, err)
		require.Equal(t, want.ServiceURL(), location.ServiceURL, "%+v", client)
	}
	_, err := r.west.router.Lookup(t.Context(), name, shadow.Client{Listener: "moon"})
	require.ErrorIs(t, err, shadow.ErrUnknownRegion)
}

func (r *regions) testRelayedProducers(t *testing.T) {
	name := r.ownedInTheEast(t)
	options := pulsar.ProducerOptions{Topic: string(name), Name: "only", DisableBatching: true}
	p, err := r.clients[r.west].CreateProducer(options)
	require.NoError(t, err)
	ids := publish(t, p, 0, 20)
	for _, at := range []*Node{r.east, r.central} {
		_, err = r.clients[at].CreateProducer(options)
		require.ErrorContains(t, err, "ProducerBusy")
	}
	p.Close()
	p, err = r.clients[r.central].CreateProducer(options)
	require.NoError(t, err)
	defer p.Close()
	ids = append(ids, publish(t, p, 20, 40)...)

	for _, at := range []*Node{r.east, r.central, r.west} {
		read := r.readAll(t, at, name)
		require.Len(t, read, len(ids))
		for i := range ids {
			require.Equal(t, [2]int64{ids[i].LedgerID(), ids[i].EntryID()}, [2]int64{read[i].LedgerID(), read[i].EntryID()})
		}
	}
	owned, err := r.east.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	require.Equal(t, "central-1", owned.Stats().Producers[0].Relay)
}

func (r *regions) testExclusive(t *testing.T) {
	name := r.ownedInTheEast(t)
	publish(t, r.producer(t, r.east, name), 0, 40)
	for i, at := range []*Node{r.west, r.west, r.central, r.east} {
		c := r.consumer(t, at, name, pulsar.Exclusive)
		for _, rival := range []*Node{r.east, r.central, r.west} {
			_, err := r.subscribe(rival, name, pulsar.Exclusive)
			require.ErrorContains(t, err, "ConsumerBusy")
		}
		consume(t, c, 10*i, 10*i+10)
		c.Close()
	}
}

func (r *regions) testSeekAndUnsubscribe(t *testing.T) {
	name := r.ownedInTheEast(t)
	p := r.producer(t, r.east, name)
	ids := publish(t, p, 0, 10)
	atHome := r.consumer(t, r.west, name, pulsar.Failover)
	require.Equal(t, "west-1", r.homeOf(t, r.east, name))
	consume(t, atHome, 0, 10)
	require.NoError(t, atHome.Seek(ids[4]))
	consume(t, atHome, 4, 7)

	relayed := r.consumer(t, r.central, name, pulsar.Failover)
	third := r.consumer(t, r.east, name, pulsar.Failover)
	require.ErrorContains(t, third.Unsubscribe(), "ConsumerBusy")
	third.Close()
	atHome.Close()
	consume(t, relayed, 7, 10)
	require.NoError(t, relayed.Seek(ids[8]))
	consume(t, relayed, 8, 10)
	require.NoError(t, relayed.Unsubscribe())
	consume(t, r.consumer(t, r.east, name, pulsar.Shared), 0, 1)
}

func (r *regions) testKeyShared(t *testing.T) {
	name := r.ownedInTheEast(t)
	type receipt struct {
		at *Node
		pulsar.Message
	}
	const count = 320
	receipts := make(chan receipt, count)
	for _, at := range []*Node{r.central, r.east, r.west} {
		c := r.consumer(t, at, name, pulsar.KeyShared)
		go func() {
			for m, err := c.Receive(t.Context()); err == nil && c.Ack(m) == nil; m, err = c.Receive(t.Context()) {
				receipts <- receipt{at, m}
			}
		}()
	}
	publish(t, r.producer(t, r.east, name), 0, count)
	owners, seen := map[string]*Node{}, map[string]int{}
	for range count {
		select {
		case got := <-receipts:
			key := got.Key()
			if seen[key] == 0 {
				owners[key] = got.at
			}
			var first int
			_, err := fmt.Sscan(key, &first)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(first+16*seen[key]), string(got.Payload()))
			require.Same(t, owners[key], got.at)
			seen[key]++
		case <-time.After(patient):
			require.FailNow(t, "messages are missing")
		}
	}
}

func (r *regions) testOwnerMoves(t *testing.T) {
	name := r.ownedInTheEast(t)
	p, c := r.producer(t, r.east, name), r.consumer(t, r.west, name, pulsar.Exclusive)
	owner := r.east
	for i, to := range []*Node{r.central, r.west, r.east, r.central} {
		publish(t, p, 10*i, 10*i+10)
		consume(t, c, 10*i, 10*i+10)
		r.move(t, name, owner, to)
		owner = to
	}
	publish(t, p, 40, 41)
	consume(t, c, 40, 41)
}

func (r *regions) testRecreated(t *testing.T) {
	name := r.ownedInTheEast(t)
	p := r.producer(t, r.east, name)
	publish(t, p, 0, 5)
	require.Len(t, r.readAll(t, r.west, name), 5)
	p.Close()
	require.NoError(t, r.east.catalog.DeleteTopic(t.Context(), name))
	publish(t, r.producer(t, r.east, name), 0, 2)
	require.NoError(t, r.west.meta.Sync(t.Context()))
	require.Len(t, r.readAll(t, r.west, name), 2)
}

func (r *regions) testHistory(t *testing.T, durability catalog.Durability) {
	name := r.ownedInTheEast(t)
	p := r.producer(t, r.east, name)
	publish(t, p, 0, 100)
	require.Len(t, r.readAll(t, r.west, name), 100)
	publish(t, p, 100, 200)
	require.Len(t, r.readAll(t, r.west, name), 200)
	require.Equal(t, durability.Local, r.received(t, r.west, name) > 0, "the west has a store in the ensemble, or else is sent the entries")

	// A broker keeps nothing, so after a restart only the store can have them.
	require.NoError(t, r.west.Close())
	r.west = restart(t, r.west)
	r.clients[r.west] = connect(t, r.west)
	require.Len(t, r.readAll(t, r.west, name), 200)
	require.Zero(t, r.received(t, r.west, name))
}

func TestOwnersFollowProducersAndHomesFollowConsumers(t *testing.T) {
	t.Parallel()
	r := threeRegions(t, catalog.Durability{Local: true})
	// On loopback a move saves next to no time, but all of the egress.
	require.NoError(t, r.east.catalog.ConfigureNamespace(t.Context(), names.DefaultNamespace, func(c *catalog.Config) error {
		c.Policy.Goal = new(policy.GoalCost)
		return nil
	}))
	name := r.ownedInTheEast(t)
	idle, err := r.clients[r.east].Subscribe(pulsar.ConsumerOptions{Topic: string(name), SubscriptionName: "s", Type: pulsar.Shared, ReceiverQueueSize: 1})
	require.NoError(t, err)
	defer idle.Close()
	busy, p := r.consumer(t, r.central, name, pulsar.Shared), r.producer(t, r.east, name)
	require.Empty(t, r.homeOf(t, r.east, name))
	go func() {
		for m, err := busy.Receive(t.Context()); err == nil; m, err = busy.Receive(t.Context()) {
			_ = busy.Ack(m) // One that crosses a move is delivered again.
		}
	}()
	other := names.TopicAt("public/default/other")
	_, err = r.east.broker.Open(t.Context(), other, true)
	require.NoError(t, err)
	relayed := r.producer(t, r.west, other)

	sent := 0
	eventually(t, func(c *assert.CollectT) {
		publish(t, p, sent, sent+1)
		publish(t, relayed, sent, sent+1)
		sent++
		require.Equal(c, "central-1", r.homeOf(c, r.east, name))
		var moved *topic.MovedError
		_, err := r.east.broker.Open(t.Context(), other, false)
		require.ErrorAs(c, err, &moved)
		require.Equal(c, "west-1", moved.To.Node)
	})
	require.Len(t, r.readAll(t, r.east, other), sent)
}
