package node

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// standbys is a chain of three linked clusters, as one test sees it. Cluster b has a
// second region, whose broker serves b's topics as a shadow.
type standbys struct {
	a, b, beside, c *Node
	clients         map[*Node]pulsar.Client

	*testing.T
	ns    names.Namespace
	topic names.Topic
}

func TestFailover(t *testing.T) {
	t.Parallel()
	tests := map[string]func(standbys){
		"holes": standbys.testHoles, "batches": standbys.testBatches, "delays": standbys.testDelays, "origins": standbys.testOrigins,
		"relay": standbys.testRelay, "seek": standbys.testSeek, "expiry": standbys.testExpiry, "ending": standbys.testEnding,
		"apart": standbys.testCreatedApart, "homes": standbys.testHomes, "ids": standbys.testIDs, "planned": standbys.testPlanned,
		"refusals": standbys.testRefusals, "off": standbys.testOffTheRoutes, "local": standbys.testLocalTopic,
		"start": standbys.testStart, "transaction": standbys.testOpenTransaction,
	}
	named := func(cluster string) func(*Config) { return func(c *Config) { c.Cluster = cluster } }
	s := standbys{a: found(t, "a-1", named("a")), b: found(t, "b-1", named("b")), c: found(t, "c-1", named("c")), clients: map[*Node]pulsar.Client{}}
	s.beside = join(t, s.b, "beside-1", roles(netmap.Broker))
	var granted []names.Namespace
	for name := range tests {
		granted = append(granted, names.Namespace("public/"+name))
	}
	linkUp(t, s.b, s.a, granted...)
	linkUp(t, s.b, s.c, granted...)
	for _, n := range []*Node{s.a, s.b, s.beside, s.c} {
		s.clients[n] = connect(t, n)
	}
	run := func(name string, test func(standbys)) {
		s := s
		s.ns, s.topic = names.Namespace("public/"+name), names.TopicAt("public/"+name+"/t")
		t.Run(name, func(t *testing.T) {
			s.T = t
			for _, n := range []*Node{s.a, s.b} {
				require.NoError(t, n.catalog.CreateNamespace(t.Context(), s.ns, catalog.Policies{}))
				_, err := n.broker.Open(t.Context(), s.topic, true)
				require.NoError(t, err)
			}
			test(s)
		})
	}
	var running sync.WaitGroup
	for name, test := range tests {
		// They mostly wait, so they are not held to the limit on parallel tests.
		running.Go(func() { run(name, test) })
	}
	running.Wait()
	// These make and pause links.
	run("returning", standbys.testReturningRoutes)
	run("third", standbys.testThirdOrigin)
	run("deleted", standbys.testDeletedOnStandby)
}

func linkUp(t *testing.T, inviter, other *Node, granted ...names.Namespace) {
	invitation, err := inviter.links.Invite(t.Context(), granted)
	require.NoError(t, err)
	_, err = other.links.Accept(t.Context(), invitation)
	require.NoError(t, err)
}

// route sets the routes at a, and waits for them at b.
func (s standbys) route(primary string, routes ...catalog.Route) {
	if routes == nil {
		routes = catalog.Mesh("a", "b")
	}
	require.NoError(s, s.a.catalog.ChangeRoutes(s.Context(), s.ns, catalog.RouteChange{Routes: routes, Primary: &primary}))
	s.awaitRouting(s.a, s.b)
}

// awaitRouting waits until other clusters have the routes and the primary of one.
func (s standbys) awaitRouting(of *Node, others ...*Node) {
	s.Helper()
	eventually(s.T, func(c *assert.CollectT) {
		want, _ := of.catalog.Policies(s.ns)
		for _, other := range others {
			got, _ := other.catalog.Policies(s.ns)
			require.Equal(c, want.RoutesVersion, got.RoutesVersion)
			require.Equal(c, want.PrimaryVersion, got.PrimaryVersion)
		}
	})
}

// send publishes the numbers in [from, end), in batches of a size.
func (s standbys) send(at *Node, from, end, batch int) {
	p, err := s.clients[at].CreateProducer(pulsar.ProducerOptions{
		Topic: string(s.topic), DisableBatching: batch == 1, BatchingMaxMessages: uint(batch), BatchingMaxPublishDelay: time.Hour,
	})
	require.NoError(s, err)
	defer p.Close()
	for i := from; i < end; i++ {
		p.SendAsync(s.Context(), &pulsar.ProducerMessage{Payload: number(i)}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { assert.NoError(s, err) })
	}
	require.NoError(s, p.FlushWithCtx(s.Context()))
}

func (s standbys) subscribe(at *Node, change ...func(*pulsar.ConsumerOptions)) pulsar.Consumer {
	o := pulsar.ConsumerOptions{
		Topic: string(s.topic), SubscriptionName: "s", Type: pulsar.Shared, ReplicateSubscriptionState: true, EnableBatchIndexAcknowledgment: true,
		SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest, AckGroupingOptions: &pulsar.AckGroupingOptions{},
	}
	for _, c := range change {
		c(&o)
	}
	c, err := s.clients[at].Subscribe(o)
	require.NoError(s, err)
	s.Cleanup(c.Close)
	return c
}

func numberIn(t require.TestingT, m pulsar.Message) int {
	n, err := strconv.Atoi(string(m.Payload()))
	require.NoError(t, err)
	return n
}

// take receives so many messages, acks all but the kept ones, and returns their numbers.
func (s standbys) take(c pulsar.Consumer, count int, kept ...int) (numbers []int) {
	for range count {
		m := next(s.T, c)
		if numbers = append(numbers, numberIn(s, m)); !slices.Contains(kept, numberIn(s, m)) {
			require.NoError(s, c.Ack(m))
		}
	}
	return numbers
}

func (s standbys) set(t require.TestingT, at *Node) *subscription.Set {
	return subscriptionsAt(t, at, s.topic)
}

// await waits until a cluster has so many entries, and so many of them unacked.
func (s standbys) await(at *Node, entries, backlog int) {
	s.Helper()
	eventually(s.T, func(c *assert.CollectT) {
		t, err := at.broker.Open(s.Context(), s.topic, false)
		require.NoError(c, err)
		require.EqualValues(c, entries, t.Written())
		stats, ok := t.Subscriptions().StatsOf("s")
		require.True(c, ok)
		require.EqualValues(c, backlog, stats.Backlog)
	})
}

func (s standbys) unload(at *Node) {
	t, err := at.broker.Open(s.Context(), s.topic, false)
	require.NoError(s, err)
	require.NoError(s, t.Unload(s.Context()))
}

// The topic is idle while the acks travel, and both sides load it anew.
func (s standbys) testHoles() {
	s.route("")
	s.send(s.a, 0, 1000, 1)
	c := s.subscribe(s.a)
	s.take(c, 1000, 17, 400, 999)
	c.Close()
	s.await(s.a, 1000, 3)
	s.unload(s.a)
	s.await(s.a, 1000, 3)
	s.await(s.b, 1000, 3)
	s.unload(s.b)
	s.send(s.b, 1000, 1001, 1)
	require.Equal(s, []int{17, 400, 999, 1000}, s.take(s.subscribe(s.b), 4))
	s.await(s.a, 1001, 0)
}

func (s standbys) testBatches() {
	s.route("")
	s.send(s.a, 0, 1000, 100)
	s.take(s.subscribe(s.a), 1000, 17, 400, 499, 999)
	s.await(s.b, 10, 3)
	_, err := s.a.failover.Status(s.Context(), s.ns)
	require.ErrorContains(s, err, "has no primary")
	s.route("a")
	s.failOver(s.a, "b")
	s.send(s.b, 1000, 1001, 1)
	require.Equal(s, []int{17, 400, 499, 999, 1000}, s.take(s.subscribe(s.b), 5))
}

func (s standbys) testDelays() {
	s.route("")
	p, err := s.clients[s.a].CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic)})
	require.NoError(s, err)
	defer p.Close()
	_, err = p.Send(s.Context(), &pulsar.ProducerMessage{Payload: number(0), DeliverAfter: time.Hour})
	require.NoError(s, err)
	s.send(s.a, 1, 10, 1)
	c := s.subscribe(s.a)
	s.take(c, 9, 5)
	c.Close()
	s.await(s.b, 10, 2)
	c = s.subscribe(s.b)
	require.Equal(s, []int{5}, s.take(c, 1))
	c.Close()
	// An Exclusive consumer ignores delays, and so shows what is left.
	require.Equal(s, []int{0}, s.take(s.subscribe(s.b, func(o *pulsar.ConsumerOptions) { o.Type = pulsar.Exclusive }), 1))
}

// The clusters hold two origins in different orders, in more spans than a topic
// remembers. a's last entries reach b only after their acks, with a consumer waiting.
func (s standbys) testOrigins() {
	s.route("")
	var producers [2]pulsar.Producer
	for i, at := range []*Node{s.a, s.b} {
		var err error
		producers[i], err = s.clients[at].CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic), DisableBatching: true})
		require.NoError(s, err)
		defer producers[i].Close()
	}
	for i := range 300 {
		publish(s.T, producers[i%2], i, i+1)
	}
	eventually(s.T, func(c *assert.CollectT) {
		t, err := s.b.broker.Open(s.Context(), s.topic, false)
		require.NoError(c, err)
		require.EqualValues(c, 300, t.Written())
	})
	c := s.subscribe(s.a)
	s.take(c, 300, 3, 4, 250)
	s.await(s.b, 300, 3)
	waiting := s.subscribe(s.b)
	require.ElementsMatch(s, []int{3, 4, 250}, s.take(waiting, 3))
	s.await(s.a, 300, 0)

	s.route("", catalog.Route{From: "b", To: "a"})
	s.send(s.a, 300, 320, 1)
	s.take(c, 20, 310)
	s.await(s.a, 320, 1)
	s.awaitShipped(s.a, s.b)
	s.route("")
	s.send(s.a, 320, 321, 1)
	require.Equal(s, []int{310, 320}, s.take(waiting, 2))
}

// awaitShipped waits until the acks so far have crossed, which a subscription that
// is replicated after them shows.
func (s standbys) awaitShipped(from, to *Node) {
	name := fmt.Sprint("marker-", time.Now().UnixNano())
	require.NoError(s, s.set(s, from).Sync(s.Context()))
	require.NoError(s, s.set(s, from).CreateWith(s.Context(), subscription.Options{Subscription: name, Replicated: true}))
	eventually(s.T, func(c *assert.CollectT) {
		_, ok := s.set(c, to).StatsOf(name)
		require.True(c, ok)
	})
}

func (s standbys) testRelay() {
	s.route("", append(catalog.Mesh("a", "b"), catalog.Route{From: "b", To: "c"}, catalog.Route{From: "a", To: "c", Via: "b"})...)
	s.send(s.a, 0, 50, 1)
	s.take(s.subscribe(s.a), 50, 7, 30)
	s.await(s.c, 50, 2)
	require.Equal(s, []int{7, 30}, s.take(s.subscribe(s.c), 2))
	s.await(s.a, 50, 0)
}

func (s standbys) testSeek() {
	s.route("")
	s.send(s.a, 0, 20, 1)
	s.take(s.subscribe(s.a), 20)
	s.await(s.b, 20, 0)
	require.NoError(s, s.set(s, s.b).Seek(s.Context(), "s", subscription.Position{Offset: 15}))
	s.await(s.a, 20, 5)
	s.unload(s.a)
	s.awaitShipped(s.a, s.b)
	s.await(s.b, 20, 5)
	require.NoError(s, s.set(s, s.a).Skip(s.Context(), "s", 2))
	s.await(s.b, 20, 3)
}

func (s standbys) testExpiry() {
	s.route("")
	s.send(s.a, 0, 20, 1)
	c := s.subscribe(s.a)
	s.take(c, 20, 2, 3, 15)
	s.await(s.a, 20, 3)
	expired, err := s.set(s, s.a).AckThrough(s.Context(), "s", 10)
	require.NoError(s, err)
	require.EqualValues(s, 2, expired)
	s.awaitShipped(s.a, s.b)
	c.Close()
	s.unload(s.a)
	s.awaitShipped(s.a, s.b)
	s.await(s.b, 20, 3)
	require.Equal(s, []int{2, 3, 15}, s.take(s.subscribe(s.b), 3))
}

func (s standbys) testEnding() {
	s.route("")
	s.send(s.a, 0, 10, 1)
	require.NoError(s, s.set(s, s.a).CreateWith(s.Context(), subscription.Options{Subscription: "s", Replicated: true}))
	s.await(s.b, 10, 10)
	awaitState := func(at *Node, exists, replicated bool) {
		s.Helper()
		eventually(s.T, func(c *assert.CollectT) {
			stats, ok := s.set(c, at).StatsOf("s")
			require.Equal(c, [2]bool{exists, replicated}, [2]bool{ok, stats.Replicated})
		})
	}
	// Turned off, each cluster keeps its own. Turned on again, they merge.
	status := pathOf(s.topic) + "/subscription/s/replicatedSubscriptionStatus"
	rest(s.T, s.a, http.MethodPost, status, "false", http.StatusNoContent)
	awaitState(s.b, true, false)
	require.NoError(s, s.set(s, s.a).Skip(s.Context(), "s", 4))
	s.awaitShipped(s.a, s.b)
	s.await(s.b, 10, 10)
	rest(s.T, s.b, http.MethodPost, status, "true", http.StatusNoContent)
	s.await(s.b, 10, 6)

	// It outlives a deletion while it has a consumer.
	c := s.subscribe(s.b)
	require.NoError(s, s.set(s, s.a).Delete(s.Context(), "s", false))
	s.await(s.a, 10, 6)
	require.NoError(s, c.Unsubscribe())
	awaitState(s.a, false, false)
	s.unload(s.a)
	s.unload(s.b)
	s.subscribe(s.a)
	s.await(s.b, 10, 10)
}

// A consumer that subscribes at the end in one cluster acks nothing in the other.
func (s standbys) testCreatedApart() {
	s.route("")
	s.send(s.a, 0, 10, 1)
	require.NoError(s, s.set(s, s.a).Create(s.Context(), "s", subscription.Earliest))
	require.NoError(s, s.set(s, s.b).Create(s.Context(), "s", subscription.Earliest))
	s.await(s.b, 10, 10)
	require.NoError(s, s.set(s, s.b).Delete(s.Context(), "s", false))
	c := s.subscribe(s.b, func(o *pulsar.ConsumerOptions) { o.SubscriptionInitialPosition = pulsar.SubscriptionPositionLatest })
	s.send(s.a, 10, 12, 1)
	require.Equal(s, []int{10, 11}, s.take(c, 2))
	s.await(s.a, 12, 10)
}

func (s standbys) testHomes() {
	s.route("")
	s.send(s.a, 0, 20, 1)
	there := s.subscribe(s.beside, func(o *pulsar.ConsumerOptions) { o.Type = pulsar.Exclusive })
	s.take(there, 20, 3, 4, 5)
	s.await(s.a, 20, 3)
	stats, _ := s.set(s, s.b).StatsOf("s")
	require.Equal(s, "beside-1", stats.Home)
	require.Equal(s, []int{3, 4, 5}, s.take(s.subscribe(s.a), 3, 4))
	s.await(s.b, 20, 1)
	there.Close()
	s.send(s.b, 20, 21, 1)
	require.Equal(s, []int{4, 20}, s.take(s.subscribe(s.beside, func(o *pulsar.ConsumerOptions) { o.Type = pulsar.Exclusive }), 2))
}

func (s standbys) testIDs() {
	s.route("")
	s.send(s.a, 0, 40, 1)
	var last pulsar.Message
	for i, at := range []*Node{s.a, s.beside, s.a, s.b} {
		c := s.subscribe(at, func(o *pulsar.ConsumerOptions) { o.Type, o.AckWithResponse = pulsar.Exclusive, true })
		m := next(s.T, c)
		require.Equal(s, 10*i, numberIn(s, m))
		if last != nil {
			require.Greater(s, m.ID().LedgerID(), last.ID().LedgerID())
			late := pulsar.NewMessageID(last.ID().LedgerID(), 39, -1, 0)
			require.ErrorContains(s, c.AckIDCumulative(late), "is not from")

			r, err := s.clients[at].CreateReader(pulsar.ReaderOptions{Topic: string(s.topic), StartMessageID: last.ID()})
			require.NoError(s, err)
			ctx, cancel := context.WithTimeout(s.Context(), patient)
			first, err := r.Next(ctx)
			cancel()
			r.Close()
			require.NoError(s, err)
			require.Equal(s, numberIn(s, last), numberIn(s, first))
		}
		for range 9 {
			last = next(s.T, c)
		}
		require.NoError(s, c.AckCumulative(last))
		c.Close()
		s.await(s.a, 40, 30-10*i)
		s.await(s.b, 40, 30-10*i)
	}
	_, err := s.clients[s.a].CreateReader(pulsar.ReaderOptions{Topic: string(s.topic), StartMessageID: pulsar.NewMessageID(1<<34, 0, -1, 0)})
	require.ErrorContains(s, err, "is not from")
}

func (s standbys) failOver(at *Node, to string) {
	_, err := adminOf(at).FailOver(s.Context(), s.ns, client.Failover{To: to})
	require.NoError(s, err)
	s.awaitPrimary(at, to)
}

func (s standbys) awaitPrimary(at *Node, to string) {
	s.Helper()
	eventually(s.T, func(c *assert.CollectT) {
		status, err := adminOf(at).FailoverStatus(s.Context(), s.ns)
		require.NoError(c, err)
		require.Equal(c, failover.Status{Namespace: s.ns, Primary: to, Version: status.Version, Writable: true}, status)
	})
}

// A producer runs through a planned failover. What it was told is stored is all that
// the new primary has, and a subscription that nobody marked is there too.
func (s standbys) testPlanned() {
	s.route("b")
	_, err := s.clients[s.a].CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic)})
	require.ErrorContains(s, err, "publish to its primary, b")
	c := s.subscribe(s.beside, func(o *pulsar.ConsumerOptions) { o.ReplicateSubscriptionState, o.AckWithResponse = false, true })
	p, err := s.clients[s.beside].CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic), DisableBatching: true, SendTimeout: patient})
	require.NoError(s, err)
	defer p.Close()
	publish(s.T, p, 0, 10)
	s.take(c, 10, 4)
	c.Close()
	rest(s.T, s.b, http.MethodPost, pathOf(s.topic)+"/subscription/s/replicatedSubscriptionStatus", "false", http.StatusBadRequest)

	ctx, stop := context.WithCancel(s.Context())
	var stored sync.Map
	var sending sync.WaitGroup
	sending.Go(func() {
		for i := 10; ctx.Err() == nil; i++ {
			p.SendAsync(ctx, &pulsar.ProducerMessage{Payload: number(i)}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
				if err == nil {
					stored.Store(i, true)
				}
			})
			time.Sleep(time.Millisecond)
		}
	})
	s.failOver(s.a, "a")
	s.send(s.a, -1, 0, 1)
	stop()
	sending.Wait()
	got := []int{}
	for c := s.subscribe(s.a); !slices.Contains(got, -1); {
		got = append(got, s.take(c, 1)...)
	}
	want := []int{4}
	for i := range stored.Range {
		want = append(want, i.(int))
	}
	slices.Sort(want)
	require.Equal(s, append(want, -1), got)
	_, err = s.clients[s.beside].CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic)})
	require.ErrorContains(s, err, "publish to its primary, a")
}

func (s standbys) testRefusals() {
	refused := func(at *Node, body, reason string) {
		s.Helper()
		answer := rest(s.T, at, http.MethodPost, "/longhaul/v1/namespaces/"+string(s.ns)+"/failover", body, http.StatusPreconditionFailed)
		require.True(s, strings.Contains(answer, reason), answer)
	}
	refused(s.a, `{"to":"b"}`, "has no primary")
	s.route("a", catalog.Route{From: "a", To: "b"})
	refused(s.a, `{"to":"c"}`, "no route from the primary")
	refused(s.b, `{"to":"b"}`, "no route from b to a")
	refused(s.b, `{"to":"b","force":true}`, "no route from b to a")
	s.route("a")
	refused(s.a, `{"to":"b","force":true}`, "run a forced failover on")
	refused(s.a, `{"to":"b","timeout_seconds":-1}`, "timeout")
	s.send(s.a, 0, 1, 1)
}
