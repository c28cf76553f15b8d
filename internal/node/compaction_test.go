package node

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"maps"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func TestCompactedAndNonPersistentTopics(t *testing.T) {
	t.Parallel()
	r := threeRegions(t, catalog.Durability{Local: true})
	for name, test := range map[string]func(*testing.T){
		"latest values": r.testLatestValues, "threshold": r.testCompactionThreshold,
		"durable": r.testDurableCompacted, "non-persistent": r.testNonPersistent,
		"size retention": r.testViewsAreNotRetainedBytes, "quota": r.testQuotaBehindATransaction,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func compact(t *testing.T, at *Node, name names.Topic) {
	api := client.New(at.AdminURL())
	require.NoError(t, api.Compact(t.Context(), name))
	eventually(t, func(c *assert.CollectT) {
		status, err := api.Compaction(t.Context(), name)
		require.NoError(c, err)
		require.Equal(c, client.Compaction{Status: client.CompactionSuccess}, status)
	})
}

// table reads a compacted topic to its end, and counts the messages that it took.
func (r *regions) table(t require.TestingT, at *Node, name names.Topic) (values map[string]string, messages int) {
	reader, err := r.clients[at].CreateReader(pulsar.ReaderOptions{Topic: string(name), StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: true})
	require.NoError(t, err)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patient)
	defer cancel()
	for values = map[string]string{}; reader.HasNext(); messages++ {
		m, err := reader.Next(ctx)
		require.NoError(t, err)
		if values[m.Key()] = string(m.Payload()); len(m.Payload()) == 0 {
			delete(values, m.Key())
		}
	}
	return values, messages
}

func keepNothing(t *testing.T, at *Node, name names.Topic, threshold int64) {
	require.NoError(t, at.catalog.ConfigureTopic(t.Context(), name, func(c *catalog.Config) error {
		c.Policy.Retention, c.Policy.CompactionThreshold = new(policy.RetentionSetting), &threshold
		return nil
	}))
}

func (r *regions) testLatestValues(t *testing.T) {
	name, random, want := r.ownedInTheEast(t), mathrand.New(mathrand.NewPCG(1, 2)), map[string]string{}
	var producers []pulsar.Producer
	for _, o := range []pulsar.ProducerOptions{
		{BatchingMaxMessages: 90, BatchingMaxPublishDelay: time.Hour}, {CompressionType: pulsar.ZSTD, BatchingMaxMessages: 7},
		{DisableBatching: true}, {DisableBatching: true, EnableChunking: true, ChunkMaxMessageSize: 1000},
	} {
		o.Topic = string(name)
		p, err := r.clients[r.east].CreateProducer(o)
		require.NoError(t, err)
		defer p.Close()
		producers = append(producers, p)
	}
	write := func() {
		for i, p := range producers {
			for range 200 {
				key, value := fmt.Sprint(random.IntN(400)), strings.Repeat(rand.Text(), 1+random.IntN(100))
				if want[key] = value; i < 2 && random.IntN(5) == 0 {
					value = ""
					delete(want, key)
				}
				p.SendAsync(t.Context(), &pulsar.ProducerMessage{Key: key, Payload: []byte(value)}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
					assert.NoError(t, err)
				})
			}
			require.NoError(t, p.FlushWithCtx(t.Context()))
		}
		// Go's reader cannot tell that a chunked message is the last.
		_, err := producers[2].Send(t.Context(), &pulsar.ProducerMessage{Key: "last", Payload: []byte("x")})
		require.NoError(t, err)
		want["last"] = "x"
	}
	check := func(exact bool) {
		t.Helper()
		for _, at := range []*Node{r.east, r.west} {
			got, messages := r.table(t, at, name)
			require.True(t, maps.Equal(want, got), "%s has %d keys of %d, or other values", at.self.Name, len(got), len(want))
			require.Equal(t, exact, messages == len(want), "%d messages for %d keys", messages, len(want))
		}
	}
	write()
	compact(t, r.west, name)
	check(true)
	write()
	check(false)
	compact(t, r.east, name)

	keepNothing(t, r.east, name, 0)
	eventually(t, func(c *assert.CollectT) {
		require.NoError(c, client.New(r.east.AdminURL()).Trim(t.Context(), name))
		owned, err := r.east.broker.Open(t.Context(), name, false)
		require.NoError(c, err)
		start, end := owned.Bounds()
		require.Equal(c, end, start)
	})
	check(true)
	r.move(t, name, r.east, r.central)
	check(true)
	require.Empty(t, r.readAll(t, r.west, name), "an ordinary reader does not see the view")

	require.NoError(t, client.New(r.east.AdminURL()).Truncate(t.Context(), name))
	clear(want)
	check(true)
}

func (r *regions) testCompactionThreshold(t *testing.T) {
	name := r.ownedInTheEast(t)
	keepNothing(t, r.east, name, 1000)
	publish(t, r.producer(t, r.east, name), 0, 48)
	eventually(t, func(c *assert.CollectT) {
		values, messages := r.table(c, r.west, name)
		require.Len(c, values, 16)
		require.Less(c, messages, 48)
	})
	_, err := r.clients[r.west].Subscribe(pulsar.ConsumerOptions{Topic: string(name), SubscriptionName: "s", Type: pulsar.Shared, ReadCompacted: true})
	require.ErrorContains(t, err, "readCompacted is for")
}

func (r *regions) testDurableCompacted(t *testing.T) {
	name := r.ownedInTheEast(t)
	publish(t, r.producer(t, r.east, name), 0, 48)
	compact(t, r.east, name)
	keepNothing(t, r.east, name, 0)
	require.NoError(t, client.New(r.east.AdminURL()).Trim(t.Context(), name))
	subscribe := func(at *Node) pulsar.Consumer {
		c, err := r.clients[at].Subscribe(pulsar.ConsumerOptions{
			Topic: string(name), SubscriptionName: "s", Type: pulsar.Failover, ReadCompacted: true, AckWithResponse: true,
			SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
		})
		require.NoError(t, err)
		return c
	}
	reader, err := r.clients[r.west].CreateReader(pulsar.ReaderOptions{Topic: string(name), StartMessageID: pulsar.LatestMessageID(), ReadCompacted: true})
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, reader.SeekByTime(time.Now().Add(-time.Hour)))
	first, err := reader.Next(t.Context())
	require.NoError(t, err)
	require.Equal(t, "32", string(first.Payload()), "a seek by time finds survivors")

	c := subscribe(r.west)
	consume(t, c, 32, 38)
	relayed := subscribe(r.central)
	c.Close()
	consume(t, relayed, 38, 42)
	relayed.Close()
	r.move(t, name, r.east, r.central)
	c = subscribe(r.east)
	defer c.Close()
	consume(t, c, 42, 48)
}

func (r *regions) testNonPersistent(t *testing.T) {
	name := names.Topic("non-persistent://public/default/fleeting")
	_, err := r.east.broker.Open(t.Context(), name, true)
	require.NoError(t, err)
	p := r.producer(t, r.west, name)
	publish(t, p, 0, 5)
	c := r.consumer(t, r.central, name, pulsar.Shared)
	secret := rand.Text()
	_, err = p.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte(secret)})
	require.NoError(t, err)
	require.Equal(t, secret, string(next(t, c).Payload()), "what came before the consumer is gone")
	before := publish(t, p, 5, 40)
	for i := 5; i < 40; i++ {
		require.Equal(t, fmt.Sprint(i), string(next(t, c).Payload()))
	}
	c.Close()

	r.move(t, name, r.east, r.west)
	c = r.consumer(t, r.central, name, pulsar.Shared)
	after := publish(t, p, 40, 45)
	consume(t, c, 40, 45)
	require.Greater(t, after[0].LedgerID(), before[0].LedgerID())
	where, err := client.New(r.east.AdminURL()).Where(t.Context(), name)
	require.NoError(t, err)
	require.Equal(t, "west", where.Owner.Region)
	rest(t, r.east, http.MethodPost, "/admin/v2/non-persistent/public/default/fleeting/messageTTL?messageTTL=5", "", http.StatusPreconditionFailed)
	rest(t, r.east, http.MethodPut, "/admin/v2/non-persistent/public/default/fleeting/compaction", "", http.StatusMethodNotAllowed)

	for _, n := range []*Node{r.east, r.central, r.west} {
		require.NoError(t, filepath.WalkDir(n.dir.join("store"), func(path string, d fs.DirEntry, _ error) error {
			data, _ := os.ReadFile(path) // Folders, and files that have been collected, hold nothing.
			require.False(t, strings.Contains(string(data), secret), path)
			return nil
		}))
	}
}

func (r *regions) testViewsAreNotRetainedBytes(t *testing.T) {
	name := r.ownedInTheEast(t)
	require.NoError(t, r.east.catalog.ConfigureTopic(t.Context(), name, func(c *catalog.Config) error {
		c.Policy.Retention = &policy.RetentionSetting{Minutes: -1, Megabytes: 1}
		return nil
	}))
	p := r.producer(t, r.east, name)
	start := func(keys ...string) uint64 {
		for _, key := range keys {
			_, err := p.Send(t.Context(), &pulsar.ProducerMessage{Key: key, Payload: make([]byte, 100<<10)})
			require.NoError(t, err)
		}
		compact(t, r.east, name)
		require.NoError(t, client.New(r.east.AdminURL()).Trim(t.Context(), name))
		owned, err := r.east.broker.Open(t.Context(), name, false)
		require.NoError(t, err)
		start, _ := owned.Bounds()
		return start
	}
	start("a", "b", "c", "d", "e")
	for range 3 {
		require.Zero(t, start("a"))
	}
	require.EqualValues(t, 5, start(strings.Split("aaaaaaaa", "")...), "1 MiB of messages follows the first segment only")
}

func (r *regions) testQuotaBehindATransaction(t *testing.T) {
	name := r.ownedInTheEast(t)
	owned, err := r.east.broker.Open(t.Context(), name, false)
	require.NoError(t, err)
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: r.east.ServiceURL(), EnableTransaction: true, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	defer c.Close()
	txn, err := c.NewTransaction(time.Hour)
	require.NoError(t, err)
	p, err := c.CreateProducer(pulsar.ProducerOptions{Topic: string(name), DisableBatching: true})
	require.NoError(t, err)
	for _, m := range []*pulsar.ProducerMessage{{Payload: []byte("x"), Transaction: txn}, {Payload: make([]byte, 100_000)}} {
		_, err = p.Send(t.Context(), m)
		require.NoError(t, err)
	}
	backlog, err := owned.Backlog(t.Context(), 0)
	require.NoError(t, err)
	require.Greater(t, backlog.Bytes, int64(100_000))
}
