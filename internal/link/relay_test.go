package link_test

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/node"
)

// truncate frees all of a topic, as soon as no link holds it.
func (c *cluster) truncate(topic string) {
	c.eventually(func(t *assert.CollectT) { require.NoError(t, c.admin.Truncate(c.t.Context(), c.topic(topic))) })
}

func (c *cluster) set(topic string, policies map[string]any) {
	require.NoError(c.t, c.admin.SetPolicies(c.ctx(), client.OfTopic(c.topic(topic)), policies))
}

func (c *cluster) subscribe(topic string, kind pulsar.SubscriptionType) pulsar.Consumer {
	consumer, err := c.pulsar.Subscribe(pulsar.ConsumerOptions{
		Topic: topic, SubscriptionName: "s", Type: kind, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	require.NoError(c.t, err)
	c.t.Cleanup(consumer.Close)
	return consumer
}

func (c *cluster) next(consumer pulsar.Consumer) []byte {
	message, err := consumer.Receive(c.ctx())
	require.NoError(c.t, err)
	return message.Payload()
}

func only(payload string, clusters ...string) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Payload: []byte(payload), ReplicationClusters: clusters}
}

func TestRelay(t *testing.T) {
	a, b, c := newWorld(t).chain()

	// The middle passes on, unseen, what is only for the far end.
	a.send("t", only("for b", "b"), only("for c", "c"), only("for all"))
	c.awaitEntries("t", 2)
	require.Equal(t, []string{"for b", "for all"}, b.read("t"))
	require.Equal(t, []string{"for c", "for all"}, c.read("t"))

	// The origin keeps what only the middle has, and a TTL does not take it.
	require.NoError(t, b.admin.PauseLink(b.ctx(), "c"))
	c.await("b", func(s link.Status) bool { return s.State == link.StatePaused })
	a.set("t", map[string]any{"ttl": 1})
	a.subscribe("t", pulsar.Exclusive).Close()
	a.publish("t", "held")
	b.awaitEntries("t", 3)
	require.ErrorContains(t, a.admin.Truncate(a.ctx(), a.topic("t")), "a linked cluster")
	c.awaitEntries("t", 2)
	require.NoError(t, b.admin.ResumeLink(b.ctx(), "c"))
	c.awaitEntries("t", 3)
	a.truncate("t")

	// A chunked message arrives whole, and a delayed one no sooner than it is due.
	large := make([]byte, 20<<20)
	_, _ = rand.Read(large)
	producer, err := a.pulsar.CreateProducer(pulsar.ProducerOptions{Topic: "chunked", DisableBatching: true, EnableChunking: true})
	require.NoError(t, err)
	defer producer.Close()
	_, err = producer.Send(a.ctx(), &pulsar.ProducerMessage{Payload: large})
	require.NoError(t, err)
	require.True(t, slices.Equal(large, c.next(c.subscribe("chunked", pulsar.Exclusive))))
	a.send("delayed", &pulsar.ProducerMessage{Payload: []byte("later"), DeliverAfter: time.Hour}, only("now"))
	require.Equal(t, "now", string(c.next(c.subscribe("delayed", pulsar.Shared))))
}

func TestNewMiddleThatLacksEntriesLosesNone(t *testing.T) {
	w := newWorld(t)
	a, b, c := w.cluster("a"), w.cluster("b"), w.cluster("c")
	a.invite(b, ns)
	a.invite(c, ns)
	b.invite(c, ns)
	a.publish("late", "freed before any route")
	a.truncate("late")
	a.route(ns, aToB, catalog.Route{From: "a", To: "c"})
	a.publish("late", "retained")
	a.publish("t", "direct")
	a.awaitCopied("c")
	require.Equal(t, []string{"retained"}, c.read("late"))

	require.NoError(t, a.admin.PauseLink(a.ctx(), "c"))
	a.publish("t", "freed at b")
	a.awaitCopied("b")
	b.truncate("t")
	a.publish("t", "kept at b")
	a.send("u", only("first"), only("kept from b", "c"), only("last"))
	a.awaitCopied("b")

	a.route(ns, aToB, aToCViaB)
	a.publish("t", "relayed")
	c.awaitEntries("t", 4)
	c.awaitEntries("u", 3)
	require.Equal(t, []string{"direct", "freed at b", "kept at b", "relayed"}, c.read("t"))
	require.Equal(t, []string{"first", "kept from b", "last"}, c.read("u"))
	b.awaitCopied("c")
}

func TestStartRateAndLimit(t *testing.T) {
	w := newWorld(t)
	a, b := w.cluster("a"), w.cluster("b")
	a.invite(b, ns)
	a.publish("t", "too old")
	start := time.Now().UnixMilli() + 1
	time.Sleep(time.Until(time.UnixMilli(start)))
	a.publish("t", "new enough")
	a.route(ns, catalog.Route{From: "a", To: "b", Start: start})
	a.awaitCopied("b")
	require.Equal(t, []string{"new enough"}, b.read("t"))
	report, problems := a.verify(patience)
	require.Empty(t, problems)
	require.EqualValues(t, 1, report.Routes[0].BeforeStart)
	found := b.watermarkNow()
	require.Zero(t, found.GapEntries)
	require.EqualValues(t, 1, found.Origins[0].BeforeStart)

	// A rate holds back its own topic only, until it is lifted.
	a.set("t", map[string]any{"replicator_dispatch_rate": map[string]any{"dispatchThrottlingRateInMsg": 2, "ratePeriodInSecond": 3600}})
	a.publish("t", numbered("m", 0, 10)...)
	a.publish("other", "live")
	b.awaitEntries("other", 1)
	b.awaitEntries("t", 3)
	a.set("t", map[string]any{"replicator_dispatch_rate": nil})
	b.awaitEntries("t", 11)

	// A live topic passes a backlog that would take the link many minutes.
	require.NoError(t, a.admin.LimitLink(a.ctx(), "b", 20_000))
	require.NoError(t, a.admin.PauseLink(a.ctx(), "b"))
	var backlog []string
	for payload := make([]byte, 64<<10); len(backlog) < 200; backlog = append(backlog, string(payload)) {
		_, _ = rand.Read(payload)
	}
	a.publish("backlog", backlog...)
	require.NoError(t, a.admin.ResumeLink(a.ctx(), "b"))
	a.publish("other", "still live")
	b.awaitEntries("other", 2)
	require.Greater(t, a.status("b").LagEntries, uint64(100))
	require.NoError(t, a.admin.LimitLink(a.ctx(), "b", 0))
	b.awaitEntries("backlog", 200)
}

// broker adds a node to a cluster.
func (c *cluster) broker(name string) *cluster {
	token, err := c.admin.JoinToken(c.ctx(), time.Hour)
	require.NoError(c.t, err)
	return (&cluster{world: c.world, name: c.name, region: c.region, direct: true, configure: []func(*node.Config){
		func(config *node.Config) { config.Name, config.Join = name, token.Token },
	}}).start()
}

func TestTopicsMoveBetweenBrokersOnBothSides(t *testing.T) {
	w := newWorld(t)
	a, b := (&cluster{world: w, name: "a", region: "a", direct: true}).start(), (&cluster{world: w, name: "b", region: "b", direct: true}).start()
	a.invite(b, ns)
	a.route(ns, aToB)
	a2, b2 := a.broker("a2"), b.broker("b2")
	var want []string
	for round, owners := range [][2]*cluster{{a, b2}, {a2, b2}, {a2, b}, {a2, b2}} {
		payloads := numbered(fmt.Sprint(round), 0, 50)
		want = append(want, payloads...)
		a.publish("t", payloads...)
		b.awaitEntries("t", len(want))
		for _, owner := range owners {
			require.NoError(t, owner.admin.MoveTopic(owner.ctx(), owner.topic("t"), owner.node.Member().Name))
		}
	}
	a.publish("t", "last")
	b.awaitEntries("t", len(want)+1)
	require.Equal(t, append(want, "last"), b.read("t"))
}
