package cluster

import (
	"fmt"
	"os"
	"strconv"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/failover"
)

const standbyNamespace = "public/default"

// site is the clients of one cluster.
type site struct {
	t      *testing.T
	node   *demo.Node
	client pulsar.Client
}

func siteOf(t *testing.T, node *demo.Node) site {
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: node.ServiceURL, OperationTimeout: patience, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return site{t, node, c}
}

func (s site) publish(from, end int) {
	producer, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: orders, DisableBatching: true})
	require.NoError(s.t, err)
	defer producer.Close()
	var receipts []receipt
	for i := from; i < end; i++ {
		receipts = append(receipts, send(producer, fmt.Sprint(i)))
	}
	for _, r := range receipts {
		r.comes(s.t)
	}
}

// take receives so many messages, acks all but the kept ones, and returns their numbers.
func (s site) take(count int, keep func(int) bool) (numbers []int) {
	consumer, err := s.client.Subscribe(pulsar.ConsumerOptions{
		Topic: orders, SubscriptionName: "work", Type: pulsar.Shared, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	require.NoError(s.t, err)
	defer consumer.Close()
	for ctx := patiently(s.t); len(numbers) < count; {
		m, err := consumer.Receive(ctx)
		require.NoError(s.t, err, "after %v", numbers)
		n, err := strconv.Atoi(string(m.Payload()))
		require.NoError(s.t, err)
		if numbers = append(numbers, n); keep == nil || !keep(n) {
			require.NoError(s.t, consumer.Ack(m))
		}
	}
	return numbers
}

func (s site) awaitBacklog(want int) {
	s.t.Helper()
	eventually(s.t, func(c *assert.CollectT) {
		stats := ask[client.TopicStats](c, s.node, "topic", "stats", orders)
		require.Contains(c, stats.Subscriptions, "work")
		require.EqualValues(c, want, stats.Subscriptions["work"].Backlog)
	})
}

func (s site) requireStandbyOf(primary string) {
	s.t.Helper()
	eventually(s.t, func(c *assert.CollectT) {
		producer, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: orders})
		if err == nil {
			producer.Close()
		}
		require.ErrorContains(c, err, "publish to its primary, "+primary)
	})
}

func TestFailoverAndBack(t *testing.T) {
	t.Parallel()
	d := demotest.Start(t, "east", "west")
	east, west := siteOf(t, d.Node("east")), siteOf(t, d.Node("west"))
	longhaul(t, east.node, "namespace", "set", standbyNamespace, "--replicate", "east,west", "--primary", "east")
	east.publish(0, 1000)
	west.requireStandbyOf("east")
	east.take(1000, func(n int) bool { return n == 17 || n == 400 || n == 999 })

	// Planned, and then the old primary dies: west needs nothing more from it.
	status := ask[failover.Status](t, west.node, "link", "failover", standbyNamespace, "--to", "west")
	require.Equal(t, "west", status.Primary)
	require.True(t, status.Writable)
	east.requireStandbyOf("west")
	require.NoError(t, d.Kill("east"))
	west.publish(1000, 1100)
	require.Equal(t, []int{17, 400, 999, 1000}, west.take(4, func(n int) bool { return n == 400 }))

	// A planned failover to a cluster that is away is undone, by an interrupt or in time.
	interrupted := command(patiently(t), "link", "failover", standbyNamespace, "--to", "east", "--url", west.node.AdminURL)
	require.NoError(t, interrupted.Start())
	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, "east", ask[failover.Status](c, west.node, "link", "failover", standbyNamespace).To)
	})
	require.NoError(t, interrupted.Process.Signal(os.Interrupt))
	require.Error(t, interrupted.Wait())
	require.True(t, ask[failover.Status](t, west.node, "link", "failover", standbyNamespace).Writable)
	_, err := try(west.node, "link", "failover", standbyNamespace, "--to", "east", "--timeout", "300ms")
	require.ErrorContains(t, err, "west takes publishes again")

	// West dies with ten messages that never crossed.
	require.NoError(t, d.Start(t.Context(), "east"))
	east.awaitBacklog(100)
	require.NoError(t, d.Kill("east"))
	west.publish(1100, 1110)
	require.NoError(t, d.Kill("west"))
	require.NoError(t, d.Start(t.Context(), "east"))
	_, err = try(east.node, "link", "failover", standbyNamespace, "--to", "east")
	require.ErrorContains(t, err, "--force")
	status = ask[failover.Status](t, east.node, "link", "failover", standbyNamespace, "--to", "east", "--force")
	require.Equal(t, "west", status.Stranded.Cluster)
	require.False(t, status.Stranded.Reachable)
	east = siteOf(t, east.node)
	east.publish(2000, 2001)
	want := []int{400}
	for n := 1001; n < 1100; n++ {
		want = append(want, n)
	}
	require.Equal(t, append(want, 2000), east.take(101, nil))

	// It returns read-only, its messages come home once, and it can take over again.
	require.NoError(t, d.Start(t.Context(), "west"))
	west = siteOf(t, west.node)
	west.requireStandbyOf("east")
	require.Equal(t, []int{1100, 1101, 1102, 1103, 1104, 1105, 1106, 1107, 1108, 1109}, east.take(10, func(n int) bool { return n == 1105 }))
	longhaul(t, east.node, "link", "failover", standbyNamespace, "--to", "west")
	west.publish(3000, 3001)
	require.Equal(t, []int{1105, 3000}, west.take(2, nil))
	east.awaitBacklog(0)
}
