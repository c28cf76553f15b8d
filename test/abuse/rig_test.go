//go:build scale && linux

package abuse

import (
	"context"
	"encoding/binary"
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

const (
	memory = 256 << 20
	// patience bounds each wait. Only a hang should ever reach it.
	patience = 90 * time.Second
	poll     = 50 * time.Millisecond
)

func TestMain(m *testing.M) { demotest.Main(m) }

// start runs nodes with the small budget, and at the end checks that none has ever passed it.
func start(t *testing.T, mode demo.Mode, regions ...string) *demo.Demo {
	d := demotest.Run(t, demo.Options{Mode: mode, Regions: regions, NodeFlags: []string{fmt.Sprint("--memory=", memory)}})
	t.Cleanup(func() {
		for _, n := range d.Nodes() {
			process, err := procfs.NewProc(n.PID())
			require.NoError(t, err)
			status, err := process.NewStatus()
			require.NoError(t, err)
			t.Logf("%s peaked at %d of %d MiB", n.Name, status.VmHWM>>20, memory>>20)
			assert.LessOrEqual(t, int(status.VmHWM), memory, "the peak resident memory of %s", n.Name)
		}
	})
	return d
}

func startOne(t *testing.T) *demo.Node { return start(t, demo.Stretched{}, "east").Nodes()[0] }

// run runs a command against a node.
func run(t *testing.T, n *demo.Node, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), demotest.Binary(), append(args, "--url", n.AdminURL)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func connect(t *testing.T, url string) pulsar.Client {
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: url, Logger: pulsarlog.DefaultNopLogger(), OperationTimeout: patience})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func subscribe(t *testing.T, c pulsar.Client, topic string) pulsar.Consumer {
	consumer, err := c.Subscribe(pulsar.ConsumerOptions{
		Topic: topic, SubscriptionName: "s", SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	require.NoError(t, err)
	return consumer
}

func numbered(n int64, size int) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Payload: append(binary.BigEndian.AppendUint64(nil, uint64(n)), make([]byte, size)...)}
}

func numberOf(m pulsar.Message) int64 { return int64(binary.BigEndian.Uint64(m.Payload())) }

// healthy is a client that publishes numbered messages, a few of them large, and reads them back.
type healthy struct {
	t              *testing.T
	sent, received atomic.Int64
}

// startHealthy runs a healthy client until the test ends, when it must have lost nothing.
func startHealthy(t *testing.T, from, to *demo.Node) *healthy {
	h := &healthy{t: t}
	consumer := subscribe(t, connect(t, to.ServiceURL), "healthy")
	producer, err := connect(t, from.ServiceURL).CreateProducer(pulsar.ProducerOptions{Topic: "healthy", DisableBatching: true, SendTimeout: -1})
	require.NoError(t, err)
	reading, stopReading := context.WithCancel(context.Background())
	var writer, reader sync.WaitGroup
	var slowest time.Duration
	writer.Go(func() {
		for n := int64(0); t.Context().Err() == nil; n++ {
			size, began := 100, time.Now()
			if n%10 == 0 {
				size = 50 << 10
			}
			ctx, cancel := context.WithTimeout(reading, patience)
			_, err := producer.Send(ctx, numbered(n, size))
			if cancel(); !assert.NoError(t, err) {
				return
			}
			slowest = max(slowest, time.Since(began))
			h.sent.Add(1)
			time.Sleep(10 * time.Millisecond)
		}
	})
	reader.Go(func() {
		for {
			m, err := consumer.Receive(reading)
			if err != nil {
				return
			}
			// A message comes again after a reconnection, under the same id.
			if n, next := numberOf(m), h.received.Load(); n >= next && assert.Equal(t, next, n, "a message is missing") {
				h.received.Add(1)
			}
			assert.NoError(t, consumer.Ack(m))
		}
	})
	t.Cleanup(func() {
		writer.Wait()
		assert.Eventually(t, func() bool { return h.received.Load() == h.sent.Load() }, patience, poll, "not all messages arrived")
		stopReading()
		reader.Wait()
		t.Logf("the healthy client sent %d messages; the slowest took %v", h.sent.Load(), slowest.Round(time.Millisecond))
	})
	h.works()
	return h
}

// works waits until some more messages have gone all the way.
func (h *healthy) works() { h.t.Helper(); h.advances(&h.received) }

func (h *healthy) advances(count *atomic.Int64) {
	h.t.Helper()
	goal := h.sent.Load() + 20
	require.Eventually(h.t, func() bool { return count.Load() >= goal }, patience, poll, "the healthy client is stuck")
}
