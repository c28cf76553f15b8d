package perf

import (
	"bytes"
	"compress/flate"
	"context"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func TestRoundTrips(t *testing.T) {
	n := nodetest.Start(t)
	require.NoError(t, client.New(n.AdminURL()).CreateTopic(t.Context(), names.TopicAt("public/default/partitioned"), 3))
	for topic, c := range map[string]struct {
		topics, connections, size, batch int
		keys                             int
		kind                             SubscriptionType
	}{
		"plain":       {size: 100},
		"empty":       {},
		"batched":     {size: 10, batch: 7},
		"partitioned": {size: 10, connections: 2},
		"many":        {size: 10, topics: 300, connections: 3},
		"shared":      {size: 10, connections: 4, kind: Shared},
		"failover":    {size: 10, connections: 2, kind: Failover},
		"key-shared":  {size: 10, connections: 4, keys: 100, kind: KeyShared},
	} {
		t.Run(topic, func(t *testing.T) {
			options := Options{ServiceURL: n.ServiceURL(), Topic: topic, Topics: c.topics, Connections: c.connections, Count: 3001, Window: 600}
			sent, err := Produce(t.Context(), ProduceOptions{Options: options, Size: c.size, Batch: c.batch, Keys: c.keys})
			require.NoError(t, err)
			require.EqualValues(t, 3001, sent.Messages)
			require.EqualValues(t, 3001*c.size, sent.Bytes)

			got, err := Consume(t.Context(), ConsumeOptions{Options: options, Subscription: "s", Type: c.kind})
			require.NoError(t, err)
			require.EqualValues(t, 3001, got.Messages)
			require.Positive(t, got.Latency.P50)

			options.Duration = 50 * time.Millisecond
			got, err = Consume(t.Context(), ConsumeOptions{Options: options, Subscription: "s", Type: c.kind})
			require.NoError(t, err)
			require.Zero(t, got.Messages, "all were acked")
		})
	}
}

func TestOfficialClientReadsBatches(t *testing.T) {
	url := nodetest.Start(t).ServiceURL()
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: url, Logger: log.DefaultNopLogger()})
	require.NoError(t, err)
	defer c.Close()
	consumer, err := c.Subscribe(pulsar.ConsumerOptions{Topic: "t", SubscriptionName: "s"})
	require.NoError(t, err)
	_, err = Produce(t.Context(), ProduceOptions{Options: Options{ServiceURL: url, Topic: "t", Count: 21}, Size: 1000, Batch: 10})
	require.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var packed bytes.Buffer
	packer, err := flate.NewWriter(&packed, flate.BestCompression)
	require.NoError(t, err)
	for range 21 {
		message, err := consumer.Receive(ctx)
		require.NoError(t, err)
		require.Len(t, message.Payload(), 1000)
		_, err = packer.Write(message.Payload())
		require.NoError(t, err)
	}
	require.NoError(t, packer.Close())
	require.GreaterOrEqual(t, packed.Len(), 21_000, "payloads are incompressible")
}

func TestFollowsARestart(t *testing.T) {
	dir := t.TempDir()
	n := nodetest.Start(t, func(c *node.Config) { c.DataDir = dir })
	options := Options{ServiceURL: n.ServiceURL(), Topic: "t", Count: 4000}
	var acked atomic.Int64
	var sent, got Result
	ended := make(chan error, 2)
	go func() {
		watched := options
		watched.Progress = acked.Store
		var err error
		sent, err = Produce(t.Context(), ProduceOptions{Options: watched, Size: 10, Rate: 2000})
		ended <- err
	}()
	go func() {
		var err error
		got, err = Consume(t.Context(), ConsumeOptions{Options: options, Subscription: "s"})
		ended <- err
	}()
	require.Eventually(t, func() bool { return acked.Load() > 0 }, time.Minute, time.Millisecond)
	require.NoError(t, n.Close())
	nodetest.Start(t, func(c *node.Config) { c.DataDir, c.Listen = dir, strings.TrimPrefix(options.ServiceURL, "pulsar://") })
	require.NoError(t, <-ended)
	require.NoError(t, <-ended)
	require.EqualValues(t, 4000, sent.Messages)
	require.EqualValues(t, 4000, got.Messages)
	require.GreaterOrEqual(t, sent.Seconds, 1.99, "never ahead of the rate")
}

func TestRefusals(t *testing.T) {
	url := nodetest.Start(t).ServiceURL()
	for want, change := range map[string]func(*ProduceOptions){
		"pulsar://host:port":  func(o *ProduceOptions) { o.ServiceURL = "pulsar://" },
		"cannot be negative":  func(o *ProduceOptions) { o.Count = -1 },
		"the rate must be":    func(o *ProduceOptions) { o.Rate = math.NaN() },
		"too small":           func(o *ProduceOptions) { o.Window, o.Batch = 5, 10 },
		"the broker's limit":  func(o *ProduceOptions) { o.Size = 20 << 20 },
		"the broker answered": func(o *ProduceOptions) { o.Topic = "no/such/namespace" },
	} {
		options := ProduceOptions{Options: Options{ServiceURL: url, Topic: "t", Count: 1}}
		change(&options)
		_, err := Produce(t.Context(), options)
		require.ErrorContains(t, err, want)
	}
}
