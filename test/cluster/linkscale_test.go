//go:build scale && linux

package cluster

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/internal/wan"
	"github.com/longhaul-mq/longhaul/test/faults"
	"github.com/longhaul-mq/longhaul/test/faults/workload"
)

const (
	scalePatience = 5 * time.Minute
	// handful is the most TCP connections that two brokers may have: a session of six
	// that each has dialled.
	handful = 12
)

// regionsApart has regions that are all 60 ms from each other.
func regionsApart(count int) *wan.Table {
	table := new(wan.Table)
	for a := range count {
		for b := range a {
			table.Set(fmt.Sprint("r", b), fmt.Sprint("r", a), 60*time.Millisecond)
		}
	}
	return table
}

// stopwatch returns a function that logs how long each stage took.
func stopwatch(t *testing.T) func(stage string) {
	last := time.Now()
	return func(stage string) {
		t.Logf("%s: %v", stage, time.Since(last).Round(100*time.Millisecond))
		last = time.Now()
	}
}

// requireVerified returns how many entries were compared.
func requireVerified(t *testing.T, at *demo.Node, routes, topics int) (entries uint64) {
	report, err := client.New(at.AdminURL).Verify(t.Context(), "public/default", proof.VerifyOptions{Wait: scalePatience})
	require.NoError(t, err)
	require.True(t, report.Verified, "%d problems: %+v", report.ProblemCount, report.Problems[:min(len(report.Problems), 5)])
	require.Len(t, report.Routes, routes)
	for _, route := range report.Routes {
		if route.Entries > 0 { // A cluster that published nothing may not have had every topic yet.
			require.Equal(t, topics, route.Topics)
		}
		entries += route.Entries
	}
	return entries
}

// requireCosts counts the connections between each two one-node clusters, and logs memory.
func requireCosts(t *testing.T, d *demo.Demo) {
	var most, sum, highest int
	for _, a := range d.Nodes() {
		for _, b := range d.Nodes() {
			if a != b {
				most = max(most, d.Network().Path(a.Region, b.Region).Open+d.Network().Path(b.Region, a.Region).Open)
			}
		}
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.PID()))
		require.NoError(t, err)
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		var kib int
		_, err = fmt.Sscan(peak, &kib)
		require.NoError(t, err)
		sum, highest = sum+kib, max(highest, kib)
	}
	t.Logf("at most %d connections between two brokers; peak memory %d MiB in the largest node, %d MiB in all", most, highest>>10, sum>>10)
	require.Positive(t, most)
	require.LessOrEqual(t, most, handful)
}

// carryTraffic publishes in every cluster for ten seconds, and has each read back.
func carryTraffic(t *testing.T, mode demo.Mode, clusters, routes int, routed func(from, to string) bool) {
	lap := stopwatch(t)
	d := demotest.Run(t, demo.Options{Mode: mode, RoundTrips: regionsApart(clusters)})
	lap("start and link")
	ctx, cancel := context.WithTimeout(t.Context(), scalePatience)
	defer cancel()
	topics := []workload.Topic{{Name: "plain"}, {Name: "batched", Batched: true}}
	load, err := workload.Start(ctx, workload.Options{Sites: faults.Sites(d.Nodes()...), Topics: topics, Rate: 200, Routed: routed})
	require.NoError(t, err)
	defer load.Close()
	for began := time.Now(); time.Since(began) < 10*time.Second; {
		require.NoError(t, load.Progress(ctx))
	}
	lap("traffic")
	require.Empty(t, load.VerifyCopies(ctx, func() {
		entries := requireVerified(t, d.Nodes()[0], routes, len(topics))
		lap(fmt.Sprintf("verify %d routes with %d entries, from %d messages", routes, entries, load.Acked()))
	}))
	lap("read back")
	requireCosts(t, d)
}

func TestScaleOfAMesh(t *testing.T) {
	carryTraffic(t, demo.Linked{}, 10, 90, func(string, string) bool { return true })
}

func TestScaleOfAHub(t *testing.T) {
	carryTraffic(t, demo.Hub{}, 21, 40, func(from, to string) bool { return from == "r0" || to == "r0" })
}

func TestScaleOfTopics(t *testing.T) {
	const topics = 10_000
	d := demotest.Start(t, "east", "west")
	lap := stopwatch(t)
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: d.Node("east").ServiceURL, OperationTimeout: scalePatience, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	defer c.Close()
	var publishing errgroup.Group
	publishing.SetLimit(128)
	for i := range topics {
		publishing.Go(func() error {
			producer, err := c.CreateProducer(pulsar.ProducerOptions{Topic: fmt.Sprint("topic-", i), DisableBatching: true, SendTimeout: scalePatience, MaxPendingMessages: 1})
			if err != nil {
				return err
			}
			defer producer.Close()
			_, err = producer.Send(t.Context(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, "message ", i)})
			return err
		})
	}
	require.NoError(t, publishing.Wait())
	lap("create the topics, with a message in each")
	require.EqualValues(t, topics, requireVerified(t, d.Node("east"), 2, topics))
	lap("catch up and verify")
	require.EqualValues(t, topics, requireVerified(t, d.Node("west"), 2, topics))
	lap("verify again")
	requireCosts(t, d)
}
