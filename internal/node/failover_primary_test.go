package node

import (
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func (s standbys) requireStandby(at *Node, primary string) {
	s.Helper()
	_, err := s.clients[at].CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic)})
	require.ErrorContains(s, err, "publish to its primary, "+primary)
}

// heldUp begins a planned failover, and waits until it gives a reason for not ending.
func (s standbys) heldUp(at *Node, to, reason string) {
	s.Helper()
	_, err := adminOf(at).FailOver(s.Context(), s.ns, client.Failover{To: to})
	require.NoError(s, err)
	eventually(s.T, func(c *assert.CollectT) {
		status, err := adminOf(at).FailoverStatus(s.Context(), s.ns)
		require.NoError(c, err)
		require.Equal(c, to, status.To)
		require.Contains(c, status.Waiting, reason)
	})
}

// pause stops the entries between two clusters, until the function is called.
func (s standbys) pause(at, other *Node) (resume func()) {
	require.NoError(s, at.links.Pause(s.Context(), other.catalog.Cluster()))
	eventually(s.T, func(c *assert.CollectT) {
		for _, l := range at.links.Status() {
			require.True(c, l.Cluster != other.catalog.Cluster() || l.Paused)
		}
	})
	return func() { require.NoError(s, at.links.Resume(s.Context(), other.catalog.Cluster())) }
}

// c sets routes while it is cut off, and hears of a failover only afterwards. The second
// routes leave out the new primary.
func (s standbys) testReturningRoutes() {
	linkUp(s.T, s.b, s.a, s.ns)
	s.route("a", catalog.Mesh("a", "b", "c")...)
	before, _ := s.a.catalog.Policies(s.ns)
	require.NoError(s, s.c.catalog.ImplyNamespace(s.Context(), s.ns, before))
	require.NoError(s, s.c.catalog.ChangeRoutes(s.Context(), s.ns, catalog.RouteChange{Routes: catalog.Mesh("a", "b", "c"), Primary: new("a")}))
	s.failOver(s.a, "b")
	linkUp(s.T, s.b, s.c, s.ns)
	s.awaitRouting(s.c, s.a, s.b)
	s.requireStandby(s.a, "b")
	s.send(s.b, 0, 1, 1)

	require.NoError(s, s.b.catalog.UpdateNamespace(s.Context(), s.ns, func(p *catalog.Policies) error {
		p.Routes, p.RoutesVersion = catalog.Mesh("a", "c"), catalog.Version{Counter: 3, Cluster: "c"}
		return nil
	}))
	s.awaitRouting(s.b, s.a, s.c)
	s.requireStandby(s.a, "b")
	require.NoError(s, adminOf(s.a).ChangeRouting(s.Context(), s.ns, client.Routing{Primary: new("a")}))
	s.send(s.a, 1, 2, 1)
}

// The second failover waits for the messages of the first primary, through a change
// of routes. One that takes away a route it needs undoes it.
func (s standbys) testThirdOrigin() {
	linkUp(s.T, s.b, s.a, s.ns)
	linkUp(s.T, s.b, s.c, s.ns)
	linkUp(s.T, s.a, s.c, s.ns)
	resume := s.pause(s.a, s.c)
	mesh := catalog.Mesh("a", "b", "c")
	s.route("a", mesh...)
	s.send(s.a, 0, 5, 1)
	s.failOver(s.a, "b")
	s.heldUp(s.b, "c", "5 entries have yet to reach c from a")
	s.route("b")
	s.awaitPrimary(s.b, "b")

	s.route("b", mesh...)
	s.heldUp(s.b, "c", "5 entries have yet to reach c from a")
	s.route("b", mesh...)
	resume()
	s.awaitPrimary(s.b, "c")
	s.send(s.c, 5, 6, 1)
	require.Equal(s, []int{0, 1, 2, 3, 4, 5}, s.take(s.subscribe(s.c), 6))
}

func (s standbys) testDeletedOnStandby() {
	linkUp(s.T, s.b, s.a, s.ns)
	s.route("a")
	s.subscribe(s.a).Close()
	s.send(s.a, 0, 3, 1)
	s.await(s.b, 3, 3)
	resume := s.pause(s.a, s.b)
	require.NoError(s, adminOf(s.b).DeleteTopic(s.Context(), s.topic, true))
	s.heldUp(s.a, "b", "cluster b does not have this topic")
	resume()
	s.awaitPrimary(s.a, "b")
	s.send(s.b, 3, 4, 1)
	require.Equal(s, []int{3}, s.take(s.subscribe(s.b), 1))
}

func (s standbys) testOffTheRoutes() {
	s.route("a", append(catalog.Mesh("a", "b"), catalog.Route{From: "a", To: "c", Via: "b"})...)
	s.awaitRouting(s.a, s.c)
	s.requireStandby(s.c, "a")
	s.route("a")
	s.awaitRouting(s.a, s.c)
	s.send(s.c, 0, 1, 1)
	for _, change := range []client.Routing{{Primary: new("")}, {Primary: new("b")}, {Replicate: new("none")}} {
		require.ErrorContains(s, adminOf(s.c).ChangeRouting(s.Context(), s.ns, change), "no route names this cluster, c")
	}
	s.requireStandby(s.b, "a")
}

func (s standbys) testLocalTopic() {
	s.route("b")
	keep := func(clusters ...string) {
		require.NoError(s, s.a.catalog.ConfigureTopic(s.Context(), s.topic, func(c *catalog.Config) error {
			c.Policy.Replication = &clusters
			return nil
		}))
	}
	keep("a")
	s.send(s.a, 0, 1, 1)
	keep("a", "b")
	s.requireStandby(s.a, "b")
}

// A route keeps its start, and a failover does not wait for what came before that.
func (s standbys) testStart() {
	change := func(r client.Routing) error { return adminOf(s.a).ChangeRouting(s.Context(), s.ns, r) }
	s.send(s.a, 0, 3, 1)
	from, earliest := time.Now().Add(time.Millisecond), time.UnixMilli(0)
	require.NoError(s, change(client.Routing{Replicate: new("a>b"), From: from}))
	require.NoError(s, change(client.Routing{Replicate: new("a>b"), From: from}))
	for _, refused := range []client.Routing{
		{Replicate: new("a>b"), From: earliest}, {Replicate: new("a>b"), From: from.Add(time.Hour)},
		{Routes: []catalog.Route{{From: "a", To: "b", Start: 1}, {From: "b", To: "a"}}},
	} {
		require.ErrorContains(s, change(refused), "the route from a to b already copies from")
	}
	require.NoError(s, change(client.Routing{Replicate: new("a,b"), From: earliest, Primary: new("a")}))
	s.failOver(s.a, "b")
}

// The failover waits for the commit, and then every partition has crossed whole.
func (s standbys) testOpenTransaction() {
	s.route("a")
	s.topic = names.TopicAt(string(s.ns) + "/split")
	require.NoError(s, adminOf(s.a).CreateTopic(s.Context(), s.topic, 3))
	transacting, err := pulsar.NewClient(pulsar.ClientOptions{URL: s.a.ServiceURL(), EnableTransaction: true, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(s, err)
	defer transacting.Close()
	p, err := transacting.CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic), DisableBatching: true})
	require.NoError(s, err)
	tx, err := transacting.NewTransaction(time.Hour)
	require.NoError(s, err)
	for i := range 3 {
		sendIn(s.T, tx, p, i)
	}
	publish(s.T, p, 3, 6)
	p.Close()
	s.heldUp(s.a, "b", "an open transaction")
	s.requireStandby(s.b, "a")
	require.NoError(s, tx.Commit(s.Context()))
	s.awaitPrimary(s.a, "b")
	for i := range 3 {
		partition, err := s.b.broker.Open(s.Context(), s.topic.Partition(i), false)
		require.NoError(s, err)
		require.EqualValues(s, 2, partition.Written())
	}
	s.send(s.b, 6, 7, 1)
	require.ElementsMatch(s, []int{0, 1, 2, 3, 4, 5, 6}, s.take(s.subscribe(s.b), 7))
}
