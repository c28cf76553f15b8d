//go:build steering

package cluster

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
)

// defaultClient has the official client's defaults, behind the emulated network.
func defaultClient(t *testing.T, d *demo.Demo, region string) pulsar.Client {
	url, err := d.ClientURL(region)
	require.NoError(t, err)
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: url, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// flow is numbered messages on one topic, from some producers to one consumer.
type flow struct {
	topic  string
	counts map[string]*flowCount // by producer
}

type flowCount struct{ sent, acked, arrived atomic.Int64 }

// startFlow publishes through each client until the test ends. The test fails if a
// send does, or unless the consumer gets all messages, each producer's in order.
func startFlow(t *testing.T, topic string, every time.Duration, to pulsar.Client, from ...pulsar.Client) *flow {
	f := &flow{topic, map[string]*flowCount{}}
	consumer, err := to.Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: "checked"})
	require.NoError(t, err)
	var sending, receiving sync.WaitGroup
	for i, c := range from {
		producer, err := c.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
		require.NoError(t, err)
		key, count := strconv.Itoa(i), new(flowCount)
		f.counts[key] = count
		sending.Go(func() {
			for t.Context().Err() == nil {
				sending.Add(1)
				producer.SendAsync(context.Background(), &pulsar.ProducerMessage{Key: key, Payload: fmt.Append(nil, count.sent.Add(1))},
					func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
						defer sending.Done()
						if assert.NoError(t, err, "a send to %s", topic) {
							count.acked.Add(1)
						}
					})
				time.Sleep(every)
			}
		})
	}
	ctx, stop := context.WithCancel(context.Background())
	receiving.Go(func() { f.receive(ctx, t, consumer) })
	t.Cleanup(func() {
		defer receiving.Wait()
		defer stop()
		sending.Wait()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			for _, count := range f.counts {
				require.Equal(c, count.sent.Load(), count.arrived.Load(), topic)
			}
		}, patience, 10*time.Millisecond)
	})
	return f
}

func (f *flow) receive(ctx context.Context, t *testing.T, consumer pulsar.Consumer) {
	for newest := int64(-1); ; {
		message, err := consumer.Receive(ctx)
		if err != nil {
			return
		}
		_ = consumer.AckIDCumulative(message.ID()) // The next ack makes up for a lost one.
		// What was not acknowledged before a move comes again under the same id. A
		// message that was stored twice would have two.
		if message.ID().EntryID() <= newest {
			continue
		}
		newest = message.ID().EntryID()
		if !assert.Equal(t, fmt.Sprint(f.counts[message.Key()].arrived.Add(1)), string(message.Payload()), f.topic) {
			return
		}
	}
}

// awaitFlows waits until a message that is sent after the call has arrived from each producer.
func awaitFlows(t *testing.T, flows ...*flow) {
	t.Helper()
	sent := map[*flowCount]int64{}
	for _, f := range flows {
		for _, count := range f.counts {
			sent[count] = count.sent.Load()
		}
	}
	eventually(t, func(c *assert.CollectT) {
		for count, before := range sent {
			require.Greater(c, min(count.acked.Load(), count.arrived.Load()), before)
		}
	})
}
