package node

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// governing is a cluster whose clients are in the west, and whose topics move from
// the east to the centre.
type governing struct{ *regions }

func TestPoliciesActThroughAShadow(t *testing.T) {
	t.Parallel()
	r := governing{threeRegions(t, catalog.Durability{Local: true})}
	// They spend their time waiting for rounds, so all run at once.
	var all sync.WaitGroup
	for name, run := range map[string]func(*testing.T, names.Topic){
		"ttl": r.testTTL, "eviction": r.testEviction, "hold": r.testQuotaHolds, "rate": r.testPublishRate, "outrun": r.testOutrunRate,
		"retention": r.testRetention, "inactive": r.testInactive, "cursors": r.testCursors, "partitions": r.testSpreadPartitions,
	} {
		all.Go(func() { t.Run(name, func(t *testing.T) { run(t, r.ownedInTheEast(t)) }) })
	}
	all.Wait()
}

// govern sets policies, and then has another broker take the topic.
func (r governing) govern(t *testing.T, name names.Topic, settings policy.Settings) {
	require.NoError(t, client.New(r.central.AdminURL()).SetPolicies(t.Context(), client.OfTopic(name), settings))
	r.move(t, name, r.east, r.central)
}

func (r governing) await(t *testing.T, name names.Topic, check func(*assert.CollectT, client.TopicStats)) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		stats, err := client.New(r.west.AdminURL()).Stats(t.Context(), name)
		require.NoError(c, err)
		check(c, stats)
	})
}

func (r governing) testTTL(t *testing.T, name names.Topic) {
	r.consumer(t, r.west, name, pulsar.Shared)
	publish(t, r.producer(t, r.west, name), 0, 30)
	r.govern(t, name, policy.Settings{TTLSeconds: new(1)})
	r.await(t, name, func(c *assert.CollectT, stats client.TopicStats) {
		require.Equal(c, "west-1", stats.Subscriptions["s"].Home)
		require.Zero(c, stats.Subscriptions["s"].Backlog)
	})
}

func (r governing) testEviction(t *testing.T, name names.Topic) {
	r.consumer(t, r.west, name, pulsar.Exclusive).Close()
	publish(t, r.producer(t, r.west, name), 0, 40)
	r.govern(t, name, policy.Settings{SizeQuota: &policy.QuotaSetting{Bytes: 1000, Action: policy.EvictBacklog}})
	var left int
	r.await(t, name, func(c *assert.CollectT, stats client.TopicStats) {
		require.InDelta(c, 850, stats.BacklogSize, 50)
		left = int(stats.Subscriptions["s"].Backlog)
	})
	consume(t, r.consumer(t, r.west, name, pulsar.Exclusive), 40-left, 40)
}

func (r governing) testQuotaHolds(t *testing.T, name names.Topic) {
	r.consumer(t, r.west, name, pulsar.Exclusive).Close()
	p := r.producer(t, r.west, name)
	publish(t, p, 0, 20)
	r.govern(t, name, policy.Settings{SizeQuota: &policy.QuotaSetting{Bytes: 500, Action: policy.HoldProducers}})
	_, err := r.clients[r.west].CreateProducer(pulsar.ProducerOptions{Topic: string(name)})
	require.ErrorContains(t, err, "ProducerBlockedQuotaExceededError")

	sent := make(chan error, 1)
	go p.SendAsync(context.Background(), &pulsar.ProducerMessage{Payload: []byte("20")}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { sent <- err })
	consume(t, r.consumer(t, r.west, name, pulsar.Exclusive), 0, 21)
	require.NoError(t, <-sent)
}

func (r governing) testPublishRate(t *testing.T, name names.Topic) {
	r.govern(t, name, policy.Settings{PublishRate: &policy.PublishRateSetting{Messages: 1}})
	c, p := r.consumer(t, r.west, name, pulsar.Exclusive), r.producer(t, r.west, name)
	for i := range 300 {
		p.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, i)}, nil)
	}
	// Acks with receipts pass on the same connection, while minutes of sends wait.
	consume(t, c, 0, 2)
	r.await(t, name, func(c *assert.CollectT, stats client.TopicStats) {
		require.Less(c, stats.MessagesIn, uint64(200))
		require.Positive(c, stats.Publishers[0].RateIn)
		require.Positive(c, stats.Subscriptions["s"].Consumers[0].RateOut)
	})
	r.move(t, name, r.central, r.east)
	rest(t, r.east, http.MethodDelete, pathOf(name)+"/publishRate", "", http.StatusNoContent)
	consume(t, c, 2, 300)
}

// testOutrunRate sends more than may wait at the owner, so the client must send it again.
func (r governing) testOutrunRate(t *testing.T, name names.Topic) {
	r.govern(t, name, policy.Settings{PublishRate: &policy.PublishRateSetting{Messages: 1}})
	const count = 110
	c := r.consumer(t, r.west, name, pulsar.Exclusive)
	p, err := connect(t, r.west).CreateProducer(pulsar.ProducerOptions{Topic: string(name), DisableBatching: true, SendTimeout: patient})
	require.NoError(t, err)
	for i := range count {
		p.SendAsync(t.Context(), &pulsar.ProducerMessage{Key: fmt.Sprint(i), Payload: make([]byte, 100<<10)}, nil)
	}
	for i := range count {
		if require.Equal(t, fmt.Sprint(i), next(t, c).Key()); i == 2 {
			rest(t, r.west, http.MethodDelete, pathOf(name)+"/publishRate", "", http.StatusNoContent)
		}
	}
	require.NoError(t, p.FlushWithCtx(t.Context()))
	r.await(t, name, func(c *assert.CollectT, stats client.TopicStats) { require.EqualValues(c, count, stats.MessagesIn) })
}

func (r governing) testRetention(t *testing.T, name names.Topic) {
	c := r.consumer(t, r.west, name, pulsar.Exclusive)
	publish(t, r.producer(t, r.west, name), 0, 5)
	consume(t, c, 0, 5)
	owned, err := r.east.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	written := owned.Tip().ID
	r.govern(t, name, policy.Settings{Retention: &policy.RetentionSetting{}})
	r.await(t, name, func(c *assert.CollectT, stats client.TopicStats) { require.Zero(c, stats.Entries) })
	eventually(t, func(c *assert.CollectT) {
		held, err := r.east.store.Segments()
		require.NoError(c, err)
		for _, h := range held {
			require.NotEqual(c, written, h.ID)
		}
	})
}

func (r governing) testInactive(t *testing.T, name names.Topic) {
	inactive := policy.Settings{Inactive: &policy.InactiveSetting{Delete: true}}
	reader, err := r.clients[r.west].CreateReader(pulsar.ReaderOptions{Topic: string(name), StartMessageID: pulsar.EarliestMessageID()})
	require.NoError(t, err)
	defer reader.Close()
	api := client.New(r.east.AdminURL())
	require.NoError(t, api.SetPolicies(t.Context(), client.OfTopic(name), inactive))
	read, _ := r.east.catalog.Cached(name)

	unused := name + "-unused"
	_, err = r.east.broker.Open(t.Context(), unused, true)
	require.NoError(t, err)
	inactive.Inactive.Seconds = 1
	r.govern(t, unused, inactive)
	eventually(t, func(c *assert.CollectT) {
		_, exists := r.east.catalog.Cached(unused)
		require.False(c, exists)
	})
	still, _ := r.east.catalog.Cached(name)
	require.Equal(t, read.Log, still.Log, "it has a reader at a shadow")
}

// testCursors moves a subscription that is dispatched in the west, through that node.
func (r governing) testCursors(t *testing.T, name names.Topic) {
	c := r.consumer(t, r.west, name, pulsar.Exclusive)
	ids := publish(t, r.producer(t, r.west, name), 0, 30)
	sub := pathOf(name) + "/subscription/s"
	rest(t, r.west, http.MethodPost, sub+"/skip/25", "", http.StatusNoContent)
	r.move(t, name, r.east, r.central)
	require.Equal(t, "25", rest(t, r.west, http.MethodGet, sub+"/position/1", "", http.StatusOK))
	c.Close()
	rest(t, r.west, http.MethodPost, sub+"/resetcursor",
		fmt.Sprintf(`{"ledgerId": %d, "entryId": %d, "excluded": true}`, ids[19].LedgerID(), ids[19].EntryID()), http.StatusNoContent)
	rest(t, r.west, http.MethodPut, pathOf(name)+"/unload", "", http.StatusNoContent)
	consume(t, r.consumer(t, r.west, name, pulsar.Exclusive), 20, 30)
}

func (r governing) testSpreadPartitions(t *testing.T, _ names.Topic) {
	const ns, name = "/admin/v2/namespaces/public/spread", names.Topic("persistent://public/spread/t")
	api := client.New(r.west.AdminURL())
	rest(t, r.west, http.MethodPut, ns, "", http.StatusNoContent)
	require.NoError(t, api.CreateTopic(t.Context(), name, 2))
	for i, owner := range []*Node{r.east, r.central} {
		_, err := owner.broker.Open(t.Context(), name.Partition(i), false)
		require.NoError(t, err)
	}
	rest(t, r.west, http.MethodPut, pathOf(name)+"/subscription/s", `{"ledgerId": -1, "entryId": -1, "properties": {"a": "b"}}`, http.StatusNoContent)
	require.JSONEq(t, `{"a": "b"}`, rest(t, r.west, http.MethodGet, pathOf(name)+"/subscription/s/properties", "", http.StatusOK))
	publish(t, r.producer(t, r.west, name), 0, 16)
	for _, step := range []struct {
		method, path string
		backlog      uint64
	}{
		{http.MethodPut, ns + "/unload", 16},
		{http.MethodPost, ns + "/clearBacklog", 0},
		{http.MethodPost, pathOf(name) + "/subscription/s/resetcursor/0", 16},
		{http.MethodPost, ns + "/clearBacklog/other", 16},
		{http.MethodPost, pathOf(name) + "/all_subscription/expireMessages/0", 0},
		{http.MethodPost, pathOf(name) + "/subscription/s/resetcursor/0", 16},
		{http.MethodDelete, pathOf(name) + "/truncate", 0},
	} {
		rest(t, r.west, step.method, step.path, "", http.StatusNoContent)
		stats, err := api.PartitionedStats(t.Context(), name)
		require.NoError(t, err)
		require.Equal(t, step.backlog, stats.Subscriptions["s"].Backlog, step.path)
	}
	var last map[int]client.MessageID
	require.NoError(t, json.Unmarshal([]byte(rest(t, r.west, http.MethodPost, pathOf(name)+"/terminate/partitions", "", http.StatusOK)), &last))
	require.EqualValues(t, 16-2, last[0].Entry+last[1].Entry)
	require.Contains(t, rest(t, r.west, http.MethodGet, pathOf(name)+"/partitioned-internalStats", "", http.StatusOK), "Terminated")
	rest(t, r.west, http.MethodPost, ns+"/unsubscribe/s", "", http.StatusNoContent)
	require.JSONEq(t, `[]`, rest(t, r.west, http.MethodGet, pathOf(name)+"/subscriptions", "", http.StatusOK))
}
