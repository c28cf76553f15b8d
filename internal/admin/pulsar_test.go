package admin_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func startCluster(t *testing.T, name string) (*node.Node, pulsaradmin.Client) {
	n := nodetest.Start(t, func(c *node.Config) { c.Cluster = name })
	return n, must(pulsaradmin.NewClient(&pulsaradmin.Config{WebServiceURL: n.AdminURL()}))
}

// must unwraps a result that the test cannot go on without.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func topicNamed(name string) utils.TopicName { return *must(utils.GetTopicName(name)) }

func requireRefused(t *testing.T, status int, err error) {
	t.Helper()
	refusal, ok := errors.AsType[rest.Error](err)
	require.True(t, ok, "got %v", err)
	require.Equal(t, status, refusal.Code, refusal.Reason)
	require.NotEmpty(t, refusal.Reason)
}

func TestTenantsAndNamespaces(t *testing.T) {
	t.Parallel()
	_, api := startCluster(t, "east")
	require.NoError(t, api.Brokers().HealthCheckWithTopicVersion(utils.TopicVersionV2))
	tenants, namespaces := api.Tenants(), api.Namespaces()

	acme := utils.TenantData{Name: "acme", AllowedClusters: []string{"east"}}
	require.NoError(t, tenants.Create(acme))
	requireRefused(t, http.StatusConflict, tenants.Create(acme))
	acme.AllowedClusters = []string{"east", "west"}
	require.NoError(t, tenants.Update(acme))
	require.Equal(t, acme.AllowedClusters, must(tenants.Get("acme")).AllowedClusters)
	require.Equal(t, []string{"acme", "public"}, must(tenants.List()))

	require.NoError(t, namespaces.CreateNamespace("acme/a"))
	require.NoError(t, namespaces.CreateNsWithPolices("acme/b", *utils.NewDefaultPolicies()))
	requireRefused(t, http.StatusNotFound, namespaces.CreateNamespace("absent/a"))
	require.Equal(t, []string{"acme/a", "acme/b"}, must(namespaces.GetNamespaces("acme")))
	require.Equal(t, []string{"east"}, must(namespaces.GetPolicies("acme/a")).ReplicationClusters)

	requireRefused(t, http.StatusConflict, tenants.Delete("acme"))
	require.NoError(t, namespaces.DeleteNamespace("acme/a"))
	require.NoError(t, namespaces.DeleteNamespace("acme/b"))
	require.NoError(t, tenants.Delete("acme"))
	_, err := namespaces.GetNamespaces("acme")
	requireRefused(t, http.StatusNotFound, err)
}

func TestReplicationClusters(t *testing.T) {
	t.Parallel()
	east, api := startCluster(t, "east")
	west, _ := startCluster(t, "west")
	const ns = "public/default"
	both := []string{"east", "west"}
	requireRefused(t, http.StatusPreconditionFailed, api.Namespaces().SetNamespaceReplicationClusters(ns, both))

	own := client.New(east.AdminURL())
	invitation := must(own.Invite(t.Context(), []string{ns}))
	require.Equal(t, "east", must(client.New(west.AdminURL()).Accept(t.Context(), invitation)))
	require.Equal(t, both, must(api.Clusters().List()))
	requireRefused(t, http.StatusPreconditionFailed, api.Namespaces().SetNamespaceReplicationClusters(ns, []string{"west"}))
	require.NoError(t, api.Namespaces().SetNamespaceReplicationClusters(ns, both))
	require.Equal(t, both, must(api.Namespaces().GetNamespaceReplicationClusters(ns)))
	require.Equal(t, catalog.Mesh(both...), must(own.Routes(t.Context(), ns)))
	require.NoError(t, api.Namespaces().SetNamespaceReplicationClusters(ns, []string{"east"}))
	require.Empty(t, must(own.Routes(t.Context(), ns)))
}

func TestTopics(t *testing.T) {
	t.Parallel()
	n, api := startCluster(t, "east")
	topics, plain, split := api.Topics(), topicNamed("plain"), topicNamed("split")

	require.NoError(t, topics.Create(plain, 0))
	require.NoError(t, topics.Create(split, 1))
	require.NoError(t, topics.Update(split, 2))
	requireRefused(t, http.StatusConflict, topics.Create(plain, 2))
	requireRefused(t, http.StatusUnprocessableEntity, topics.Update(split, 1))
	require.Equal(t, 2, must(topics.GetMetadata(split)).Partitions)
	require.Zero(t, must(topics.GetMetadata(plain)).Partitions)
	require.Equal(t, n.ServiceURL(), must(topics.Lookup(plain)).BrokerURL)

	partitioned, logs, err := topics.List(*must(utils.GetNamespaceName("public/default")))
	require.NoError(t, err)
	require.Equal(t, []string{split.String()}, partitioned)
	require.Equal(t, []string{plain.String(), split.String() + "-partition-0", split.String() + "-partition-1"}, logs)
	require.Equal(t, logs, must(api.Namespaces().GetTopics("public/default")))

	requireRefused(t, http.StatusConflict, topics.Delete(split, false, true))
	requireRefused(t, http.StatusConflict, topics.Delete(topicNamed("split-partition-0"), true, true))
	requireRefused(t, http.StatusNotFound, topics.Delete(plain, false, false))
	require.NoError(t, topics.Delete(split, false, false))
	require.NoError(t, topics.Delete(plain, false, true))
	_, err = topics.GetMetadata(plain)
	requireRefused(t, http.StatusNotFound, err)
}

// The client here has an http:// service URL, so it also covers HTTP lookup.
func TestStatsAndSubscriptions(t *testing.T) {
	t.Parallel()
	n, api := startCluster(t, "east")
	c := must(pulsar.NewClient(pulsar.ClientOptions{URL: n.AdminURL(), Logger: pulsarlog.DefaultNopLogger()}))
	defer c.Close()
	topics, subs, plain, split := api.Topics(), api.Subscriptions(), topicNamed("plain"), topicNamed("split")
	require.NoError(t, topics.Create(split, 2))

	var second pulsar.MessageID
	for _, name := range []string{"split", "plain"} {
		producer := must(c.CreateProducer(pulsar.ProducerOptions{Topic: name, Name: "p", DisableBatching: true}))
		for i := range 4 {
			if id := must(producer.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte{byte(i)}})); i == 1 {
				second = id
			}
		}
	}
	at := utils.MessageID{LedgerID: second.LedgerID(), EntryID: second.EntryID()}
	require.NoError(t, subs.Create(plain, "second", at))
	require.NoError(t, subs.Create(plain, "a/b c", utils.Latest))
	require.NoError(t, subs.Create(split, "all", utils.Earliest))
	requireRefused(t, http.StatusConflict, subs.Create(split, "all", utils.Earliest))
	requireRefused(t, http.StatusBadRequest, subs.Create(split, "second", at))
	requireRefused(t, http.StatusPreconditionFailed, subs.Create(plain, "foreign", utils.MessageID{LedgerID: 1 << 30}))
	require.Equal(t, []string{"a/b c", "second"}, must(subs.List(plain)))
	require.Equal(t, second.EntryID()-1, must(topics.GetMessageID(plain, 0)).EntryID)

	consumer := must(c.Subscribe(pulsar.ConsumerOptions{Topic: "plain", SubscriptionName: "second", Name: "c"}))
	require.Equal(t, []byte{1}, must(consumer.Receive(t.Context())).Payload())
	stats := must(topics.GetStats(plain))
	require.EqualValues(t, 4, stats.MsgCounterIn)
	require.Equal(t, "p", stats.Publishers[0].ProducerName)
	require.EqualValues(t, 3, stats.Subscriptions["second"].MsgBacklog)
	require.Equal(t, "c", stats.Subscriptions["second"].Consumers[0].ConsumerName)
	require.Zero(t, stats.Subscriptions["a/b c"].MsgBacklog)
	require.Empty(t, must(topics.GetStatsWithOption(plain, utils.GetStatsOptions{ExcludePublishers: true})).Publishers)

	sum := must(topics.GetPartitionedStats(split, true))
	require.EqualValues(t, 4, sum.Subscriptions["all"].MsgBacklog)
	require.Len(t, sum.Partitions, 2)

	requireRefused(t, http.StatusPreconditionFailed, subs.Delete(plain, "second"))
	requireRefused(t, http.StatusPreconditionFailed, topics.Delete(split, false, false))
	require.NoError(t, subs.Delete(split, "all"))
	requireRefused(t, http.StatusNotFound, subs.Delete(split, "all"))
	require.Empty(t, must(subs.List(split)))
	require.NoError(t, topics.Delete(split, true, false))
}
