//go:build steering

package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar/backoff"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

// steered is a demo of four regions, so that an ensemble has one to spare.
type steered struct {
	*demo.Demo
	// asked is in a region that no fault touches.
	asked *demo.Node
}

// TestSteeringInALiveDemo leaves every choice to the cluster's defaults, and logs how long each answer took.
func TestSteeringInALiveDemo(t *testing.T) {
	trips := new(wan.Table)
	for _, trip := range []struct {
		a, b   string
		millis time.Duration
	}{
		{"east", "central", 30}, {"central", "west", 40}, {"east", "west", 60},
		{"north", "east", 45}, {"north", "central", 35}, {"north", "west", 50},
	} {
		trips.Set(trip.a, trip.b, trip.millis*time.Millisecond)
	}
	d := demotest.Run(t, demo.Options{Mode: demo.Stretched{}, RoundTrips: trips})
	stop, err := d.Serve()
	require.NoError(t, err)
	defer stop()
	s := steered{d, d.Node("north")}
	// The sun takes longest, and stays out of the east, where the faults are.
	var day sync.WaitGroup
	day.Go(func() { t.Run("the sun", s.theSun) })
	t.Run("a degraded path", s.aDegradedPath)
	t.Run("brokers", s.brokers)
	day.Wait()
	if t.Failed() {
		t.Logf("%s\n%s", longhaul(t, s.asked, "map"), longhaul(t, s.asked, "map", "moves"))
	}
}

// act runs one of the demo's commands.
func (s steered) act(t *testing.T, args ...string) {
	output, err := command(context.Background(), append([]string{"demo", "--data-dir", s.DataDir()}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// where is polled, so it starts no process.
func (s steered) where(t require.TestingT, topic string) client.Whereabouts {
	answer, err := client.New(s.asked.AdminURL).Where(context.Background(), topicNamed(t, topic))
	require.NoError(t, err)
	return answer
}

func topicNamed(t require.TestingT, topic string) names.Topic {
	name, err := names.ParseTopic(topic)
	require.NoError(t, err)
	return name
}

func (s steered) writtenTo(t require.TestingT, topic string) []string {
	ranges := s.where(t, topic).Ranges
	require.NotEmpty(t, ranges)
	return ranges[len(ranges)-1].Regions
}

func timed(t *testing.T, what string, since time.Time, condition func(c *assert.CollectT)) {
	t.Helper()
	eventually(t, condition)
	t.Logf("%s after %.1f s", what, time.Since(since).Seconds())
}

func (s steered) brokers(t *testing.T) {
	const topic, partitions = "orders", 24
	longhaul(t, s.asked, "topic", "create", topic, fmt.Sprint("--partitions=", partitions))
	east := defaultClient(t, s.Demo, "east")
	var flows []*flow
	for i := range partitions {
		flows = append(flows, startFlow(t, fmt.Sprintf("%s-partition-%d", topic, i), 200*time.Millisecond, east, east))
	}
	owned := func(c require.TestingT, node string) (count int) {
		for _, p := range s.where(c, topic).Partitions {
			if p.Owner != nil && p.Owner.Node == node {
				count++
			}
		}
		return count
	}
	awaitFlows(t, flows...)
	eventually(t, func(c *assert.CollectT) { require.Equal(c, partitions, owned(c, "east-1")) })

	began := time.Now()
	s.act(t, "add", "east")
	timed(t, "a new broker has its share", began, func(c *assert.CollectT) {
		require.InDelta(c, partitions/2, owned(c, "east-2"), 2)
		require.InDelta(c, partitions/2, owned(c, "east-1"), 2)
	})
	awaitFlows(t, flows...)

	began = time.Now()
	s.act(t, "starve", "east-1")
	for calm := time.Duration(0); owned(t, "east-1") > partitions/6; time.Sleep(poll) {
		if s.cpuWait(t, "east-2") < saturated {
			calm += poll
		}
		require.Less(t, calm, patience/2, "a starved broker keeps its topics")
		if time.Since(began) > patience {
			t.Skip("this machine is so busy that every broker is starved, and no topic can gain by moving")
		}
	}
	t.Logf("a starved broker has shed its topics after %.1f s", time.Since(began).Seconds())
	// They were handed over, and not taken from a broker that seemed dead.
	eventually(t, func(c *assert.CollectT) {
		moves := ask[[]scheduler.Moved](c, s.asked, "map", "moves")
		require.True(c, slices.ContainsFunc(moves, func(m scheduler.Moved) bool { return m.From == "east-1" && m.Reason == navigator.ReasonStarved }))
	})
	awaitFlows(t, flows...)
	s.act(t, "relieve", "east-1")
	awaitFlows(t, flows...)
}

// saturated is the CPU wait of a healthy node from which a starved one cannot stand out.
const saturated = 0.6

func (s steered) cpuWait(t *testing.T, node string) float64 {
	m, err := client.New(s.asked.AdminURL).Map(t.Context())
	require.NoError(t, err)
	at := slices.IndexFunc(m.Nodes, func(n client.MapNode) bool { return n.Name == node })
	require.GreaterOrEqual(t, at, 0)
	return m.Nodes[at].Starved
}

func (s steered) aDegradedPath(t *testing.T) {
	const shared, pinned, fed = "shared", "pinned", "public/near/fed"
	const every = 40 * time.Millisecond
	east, central := defaultClient(t, s.Demo, "east"), defaultClient(t, s.Demo, "central")
	longhaul(t, s.asked, "namespace", "create", "public/near")
	longhaul(t, s.asked, "namespace", "set", "public/near", "--durability=local")
	for _, topic := range []string{pinned, fed} {
		longhaul(t, s.asked, "topic", "create", topic)
		longhaul(t, s.asked, "topic", "pin", topic, "--region=east")
		// Their fading demand would count towards a new broker's share.
		t.Cleanup(func() {
			require.NoError(t, client.New(s.asked.AdminURL).DeleteTopic(context.Background(), topicNamed(t, topic), true))
		})
	}
	flows := []*flow{
		startFlow(t, shared, every, central, east, central),
		startFlow(t, pinned, every, east, east),
		startFlow(t, fed, every, central, east),
	}
	detour := func(c require.TestingT) string {
		shadows := s.where(c, fed).Shadows
		at := slices.IndexFunc(shadows, func(s shadow.Status) bool { return s.Region == "central" && s.Copy != nil })
		require.GreaterOrEqual(c, at, 0)
		return shadows[at].Copy.Via
	}
	onThePath := []string{"east", "central"}
	awaitFlows(t, flows...)
	eventually(t, func(c *assert.CollectT) {
		require.Contains(c, onThePath, s.where(c, shared).Owner.Region)
		require.Subset(c, s.writtenTo(c, pinned), onThePath)
		require.Empty(c, detour(c))
	})

	began := time.Now()
	s.act(t, "delay", "east", "central", "400ms")
	t.Cleanup(func() { s.act(t, "heal") })
	timed(t, "a feed takes the detour", began, func(c *assert.CollectT) { require.Equal(c, "north", detour(c)) })
	timed(t, "an ensemble has left the path", began, func(c *assert.CollectT) {
		require.ElementsMatch(c, []string{"east", "north", "west"}, s.writtenTo(c, pinned))
	})
	timed(t, "an owner has left the path", began, func(c *assert.CollectT) {
		require.NotContains(c, onThePath, s.where(c, shared).Owner.Region)
	})
	awaitFlows(t, flows...)

	began = time.Now()
	s.act(t, "heal", "east", "central")
	timed(t, "the feed is direct again", began, func(c *assert.CollectT) { require.Empty(c, detour(c)) })
	awaitFlows(t, flows...)
}

// theSun runs the demo's own traffic, through three regions.
func (s steered) theSun(t *testing.T) {
	const day = 3 * time.Minute
	var sites []traffic.Site
	for _, region := range []string{"central", "west", "north"} {
		sites = append(sites, traffic.Site{Region: region, Client: defaultClient(t, s.Demo, region)})
	}
	sun, err := traffic.StartSun(t.Context(), sites, day, func() backoff.Policy { return backoff.NewDefaultBackoff() })
	require.NoError(t, err)
	began := time.Now()
	for i, site := range sites {
		// A region has the most traffic from four hours before its noon.
		dawn := began.Add(max(0, time.Duration(2*i-1)*day/6))
		time.Sleep(time.Until(dawn))
		timed(t, "the owner has followed to "+site.Region, dawn, func(c *assert.CollectT) {
			require.Equal(c, site.Region, s.where(c, traffic.Topic).Owner.Region)
			require.True(c, sun.Report()[i].Consuming, "it is no longer day there")
		})
	}
	published := sun.Report()
	eventually(t, func(c *assert.CollectT) {
		for i, site := range sun.Report() {
			require.Greater(c, site.Arrived, published[i].Published, site.Region)
		}
	})
	for _, site := range sun.Report() {
		require.NoError(t, site.Err)
		require.Zero(t, site.Skipped+site.Repeated, site.Region)
	}
}
