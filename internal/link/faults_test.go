package link_test

import (
	"context"
	"crypto/rand"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/node"
)

var (
	aToB     = catalog.Route{From: "a", To: "b"}
	aToCViaB = catalog.Route{From: "a", To: "c", Via: "b"}
)

func smallDisk(c *node.Config) { c.MaxDisk = 4 << 20 }

// fill publishes to a topic that a subscription holds, until the disk is full.
func (c *cluster) fill(topic string) {
	require.NoError(c.t, c.admin.CreateTopic(c.ctx(), c.topic(topic), 0))
	require.NoError(c.t, c.admin.CreateSubscription(c.ctx(), c.topic(topic), "hold", client.Earliest))
	producer, err := c.pulsar.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true, SendTimeout: 200 * time.Millisecond})
	require.NoError(c.t, err)
	defer producer.Close()
	payload := make([]byte, 32<<10)
	_, _ = rand.Read(payload)
	for ctx := c.ctx(); !c.reports(ctx, "disk-full"); {
		// Sends fail once the disk is full, which is what the loop waits for.
		_, _ = producer.Send(ctx, &pulsar.ProducerMessage{Payload: payload})
	}
}

func (c *cluster) reports(ctx context.Context, code string) bool {
	status, err := c.admin.Status(ctx)
	require.NoError(c.t, err)
	return slices.ContainsFunc(status.Conditions, func(c health.Condition) bool { return c.Code == code })
}

func TestCopyResumesWhenTheRemoteDiskHasRoomAgain(t *testing.T) {
	w := newWorld(t)
	a, b := w.cluster("a"), w.cluster("b", smallDisk)
	a.invite(b, ns)
	a.route(ns, aToB)
	b.fill("filler")
	a.publish("t", numbered("m", 0, 100)...)
	require.Contains(t, a.awaitStall("b", "remote-disk-full").Reason, "in cluster b")
	a.requireCondition("link-remote-disk-full")
	a.await("b", func(s link.Status) bool { return s.LagEntries == 100 })

	require.NoError(t, b.admin.DeleteTopic(b.ctx(), b.topic("filler"), true))
	a.awaitCopied("b")
	require.Equal(t, numbered("m", 0, 100), b.read("t"))
	require.Empty(t, a.conditions())
}

func TestCutBeforeTheLastConfirmationReturns(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair()
	a.publish("t", "first")
	a.awaitCopied("b")
	require.NoError(t, w.CutOneWay("b", "a"))
	a.publish("t", "last")
	b.awaitEntries("t", 2)

	down := a.await("b", func(s link.Status) bool { return s.State == link.StateDown && s.LagEntries == 1 })
	require.Greater(t, *down.LagSeconds, 1.0)
	require.Equal(t, "link b", a.requireCondition("link-down").Subject)

	require.NoError(t, w.Heal("a", "b"))
	require.EqualValues(t, 2, a.awaitCopied("b").SentEntries)
	require.Equal(t, []string{"first", "last"}, b.read("t"))
	require.Empty(t, a.conditions())
}

func TestRecreatedTopicIsANewOrigin(t *testing.T) {
	a, b := newWorld(t).pair()
	payloads := numbered("m", 0, 10)
	a.publish("t", payloads...)
	a.awaitCopied("b")
	require.NoError(t, a.admin.DeleteTopic(a.ctx(), a.topic("t"), true))
	a.await("b", func(s link.Status) bool { return s.Topics == 0 })
	a.publish("t", payloads...)
	a.awaitCopied("b")
	require.Equal(t, append(payloads, payloads...), b.read("t"))

	// What a receiver has deleted does not come again.
	require.NoError(t, b.admin.DeleteTopic(b.ctx(), b.topic("t"), true))
	a.publish("t", "m-10")
	a.awaitCopied("b")
	require.Equal(t, []string{"m-10"}, b.read("t"))
}

func TestShapeConflictStallsOnlyThatTopic(t *testing.T) {
	a, b := newWorld(t).pair()
	b.publish("t", "plain")
	require.NoError(t, a.admin.CreateTopic(a.ctx(), a.topic("t"), 1))
	a.publish("t", "partitioned")
	stall := a.awaitStall("b", "shape-conflict")
	require.Contains(t, stall.Reason, "has 1 partitions in a and is not partitioned in b")
	a.requireCondition("link-shape-conflict")

	a.publish("other", "goes on")
	b.awaitEntries("other", 1)
	require.Equal(t, []string{"plain"}, b.read("t"))

	require.NoError(t, b.admin.DeleteTopic(b.ctx(), b.topic("t"), true))
	a.awaitCopied("b")
	require.Equal(t, []string{"partitioned"}, b.read("t-partition-0"))
}

func TestClusterTakenOffTheRoutesAndPutBack(t *testing.T) {
	w := newWorld(t)
	a, b := w.cluster("a", smallDisk), w.cluster("b")
	a.invite(b, ns)
	a.route(ns, aToB)
	// A subscription keeps "kept" at a; nothing but the route keeps "freed".
	a.publish("kept", numbered("m", 0, 5)...)
	require.NoError(t, a.admin.CreateSubscription(a.ctx(), a.topic("kept"), "s", client.Earliest))
	a.publish("freed", "copied")
	a.awaitCopied("b")
	subscribe := func() pulsar.Consumer {
		consumer, err := b.pulsar.Subscribe(pulsar.ConsumerOptions{
			Topic: "kept", SubscriptionName: "s", SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest, AckWithResponse: true,
		})
		require.NoError(t, err)
		return consumer
	}
	consume := func(want string) {
		consumer := subscribe()
		defer consumer.Close()
		message, err := consumer.Receive(b.ctx())
		require.NoError(t, err)
		require.Equal(t, want, string(message.Payload()))
		require.NoError(t, consumer.Ack(message))
	}
	consume("m-0")

	a.route(ns)
	a.await("b", func(s link.Status) bool { return s.Topics == 0 })
	a.publish("kept", numbered("m", 5, 10)...)
	a.publish("freed", strings.Repeat("never copied", 100))
	a.fill("filler")
	a.awaitEntries("freed", 0)
	require.NoError(t, a.admin.DeleteTopic(a.ctx(), a.topic("filler"), true))
	require.Len(t, b.read("kept"), 5)

	a.route(ns, aToB)
	a.eventually(func(t *assert.CollectT) { require.False(t, a.reports(a.t.Context(), "disk-full")) })
	a.publish("freed", "after the gap")
	a.awaitCopied("b")
	require.Equal(t, numbered("m", 0, 10), b.read("kept"))
	require.Equal(t, []string{"copied", "after the gap"}, b.read("freed"))
	consume("m-1")
}

func TestLagIsNeverZeroWhileUnreachableAndBacklogSurvivesRestart(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair()
	require.NoError(t, w.Cut("a", "b"))
	a.stop()
	a.start()
	status := a.status("b")
	require.False(t, status.Connected)
	require.Nil(t, status.LagSeconds)

	topics := numbered("t", 0, 20)
	for _, topic := range topics {
		a.publish(topic, "one", "two")
	}
	published := time.Now()
	a.stop()
	a.start()
	status = a.await("b", func(s link.Status) bool { return s.State == link.StateDown && s.LagEntries == 40 })
	require.Greater(t, *status.LagSeconds, status.Since.Sub(published).Seconds())
	a.await("b", func(s link.Status) bool { return *s.LagSeconds > *status.LagSeconds })
	a.requireCondition("link-down")

	require.NoError(t, w.Heal("a", "b"))
	require.Equal(t, len(topics), a.awaitCopied("b").Topics)
	for _, topic := range topics {
		require.Equal(t, []string{"one", "two"}, b.read(topic))
	}
}

// backUp returns a copy of the cluster's data as it is now.
func (c *cluster) backUp() string {
	c.stop()
	backup := c.t.TempDir()
	require.NoError(c.t, os.CopyFS(backup, os.DirFS(c.dir)))
	c.start()
	return backup
}

func TestRestoredClusterSendsWhatIsNewAndGetsBackWhatItLost(t *testing.T) {
	w := newWorld(t)
	a, b, c := w.chain()
	topics := []string{"idle", "behind", "level", "beyond"}
	for _, topic := range topics {
		a.publish(topic, "old")
	}
	backup := a.backUp()
	for _, topic := range topics {
		a.publish(topic, "lost-0", "lost-1")
		c.awaitEntries(topic, 3)
	}
	a.publish("unknown", "lost with its topic")
	c.awaitEntries("unknown", 1)
	a.stop()

	require.NoError(t, w.Cut("a", "b"))
	a.dir = backup
	a.start()
	for count, topic := range topics {
		a.publish(topic, numbered("new", 0, count)...)
	}
	require.NoError(t, w.Heal("a", "b"))
	old, lost := []string{"old"}, numbered("lost", 0, 2)
	for count, topic := range topics {
		fresh := numbered("new", 0, count)
		a.awaitEntries(topic, 3+count)
		a.publish(topic, "last")
		for cluster, want := range map[*cluster][]string{
			a: slices.Concat(old, fresh, lost), b: slices.Concat(old, lost, fresh), c: slices.Concat(old, lost, fresh),
		} {
			cluster.awaitEntries(topic, 4+count)
			require.Equal(t, append(want, "last"), cluster.read(topic), "%s at %s", topic, cluster.name)
		}
	}
	a.awaitCopied("b")
	b.awaitCopied("c")
	require.Empty(t, a.conditions())
	_, problems := a.verify(patience)
	require.Equal(t, []string{"b unknown: ahead 0-1", "c unknown: ahead 0-1"}, problems)
}

func TestSlowHandshakesAreNotPiledUp(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair()
	b.stop()
	a.stop()
	// b's address now leads to a listener that takes connections and says nothing.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	require.NoError(t, w.Register(b.node.PeerAddress(), "b", silent.Addr().String()))
	started := time.Now()
	a.start()

	// Seven connections are more than one dial makes.
	require.NoError(t, silent.(*net.TCPListener).SetDeadline(started.Add(patience)))
	for range 7 {
		conn, err := silent.Accept()
		require.NoError(t, err)
		defer conn.Close()
	}
	require.GreaterOrEqual(t, time.Since(started), 2*time.Second)
}

func TestReceiverAtItsLimits(t *testing.T) {
	a, b := newWorld(t).pair()
	a.publish("first", "1")
	b.awaitEntries("first", 1)

	// A backlog quota refuses the receiver's own producers, and never a link.
	require.NoError(t, b.admin.CreateSubscription(b.ctx(), b.topic("first"), "s", client.Earliest))
	b.do("POST namespaces/"+ns+"/backlogQuota", `{"limitSize":1,"policy":"producer_exception"}`)
	b.eventually(func(t *assert.CollectT) {
		producer, err := b.pulsar.CreateProducer(pulsar.ProducerOptions{Topic: "first"})
		if err == nil {
			producer.Close()
		}
		require.ErrorContains(t, err, "quota")
	})
	a.publish("first", "2")
	b.awaitEntries("first", 2)

	b.do("POST namespaces/"+ns+"/maxTopicsPerNamespace", "1")
	a.publish("second", "refused at first")
	require.Contains(t, a.awaitStall("b", "remote-error").Reason, "maximum number of topics")
	b.do("DELETE namespaces/"+ns+"/maxTopicsPerNamespace", "")
	a.awaitCopied("b")
	require.Equal(t, []string{"refused at first"}, b.read("second"))
}

func TestANamespaceMayChooseAGapOverKeepingUncopiedEntries(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair()
	a.publish("t", "before")
	b.awaitEntries("t", 1)
	// After a cut, what the sender had already handed to its connections would still arrive.
	require.NoError(t, a.admin.PauseLink(a.ctx(), "b"))
	a.await("b", func(s link.Status) bool { return s.State == link.StatePaused })
	b.await("a", func(s link.Status) bool { return s.State == link.StatePaused })
	a.publish("t", numbered("m", 0, 20)...)
	require.NoError(t, a.admin.CreateSubscription(a.ctx(), a.topic("t"), "s", client.Earliest))
	at := "persistent/" + ns + "/t"
	a.do("POST namespaces/"+ns+"/dropUncopied", "true")
	a.do("POST "+at+"/retention", `{"retentionTimeInMinutes":0,"retentionSizeInMB":0}`)
	a.do("POST "+at+"/messageTTL?messageTTL=1", "")
	a.awaitEntries("t", 0)
	require.NoError(t, a.admin.ResumeLink(a.ctx(), "b"))
	a.publish("t", "after")
	b.awaitEntries("t", 2)
	require.Equal(t, []string{"before", "after"}, b.read("t"))
	require.EqualValues(t, 20, b.watermarkNow().GapEntries)
}

func TestExpiryDuringACutLosesNothing(t *testing.T) {
	w := newWorld(t)
	a, b := w.pair()
	require.NoError(t, w.Cut("a", "b"))
	payloads := numbered("m", 0, 20)
	a.publish("t", payloads...)
	require.NoError(t, a.admin.CreateSubscription(a.ctx(), a.topic("t"), "s", client.Earliest))
	at := "persistent/" + ns + "/t"
	a.expect("GET "+at+"/stats", "", 200, `"msgBacklog":20`)
	a.do("POST "+at+"/retention", `{"retentionTimeInMinutes":0,"retentionSizeInMB":0}`)
	a.do("POST "+at+"/messageTTL?messageTTL=1", "")
	a.awaitAnswer(at+"/stats", 200, `"msgBacklog":0`)
	require.NoError(t, w.Heal("a", "b"))
	b.awaitEntries("t", len(payloads))
	require.Equal(t, payloads, b.read("t"))
	a.awaitEntries("t", 0) // Only the link had kept them.
}
