package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/test/faults"
	"github.com/longhaul-mq/longhaul/test/faults/workload"
)

func TestAFourthRegionReplacesTheFirst(t *testing.T) {
	t.Parallel()
	d := start(t, faults.ThreeRegions.Nodes...)
	east, central, west := d.Node("east"), d.Node("central"), d.Node("west")
	// The clients in the east outlive its broker, so they know another.
	load := startLoadAt(t, east, append(faults.Sites(central, west), workload.Site{Region: "east", ServiceURL: demo.ServiceURL(east, central)})...)

	require.NoError(t, d.AddRegion("north", map[string]time.Duration{
		"east": 50 * time.Millisecond, "central": 20 * time.Millisecond, "west": 35 * time.Millisecond,
	}))
	north, err := d.AddNode(t.Context(), demo.NodeSpec{Region: "north"})
	require.NoError(t, err)
	load.flows()
	longhaul(t, north, "region", "remove", "east")
	eventually(t, func(c *assert.CollectT) { require.Equal(c, demo.Removed, east.State()) })
	load.flows()

	awaitCopies(t, north, orders, "central", "west", "north")
	require.Len(t, ask[[]client.Region](t, north, "region", "list"), 3)
	require.NoError(t, d.AwaitVoters(t.Context()))
	awaitHealth(t, north)
	// The new region has taken the old one's part in etcd too.
	require.NoError(t, d.Kill("west"))
	send(newProducer(t, north, "new"), "created without the west").comes(t)
	require.NoError(t, d.Start(t.Context(), "west"))
	load.flows()
	load.verify(north)
}

func TestTwoRegionsAndAWitnessSurviveTheLossOfEither(t *testing.T) {
	t.Parallel()
	for _, regions := range [][2]string{{"east", "west"}, {"west", "east"}} {
		t.Run(regions[0], func(t *testing.T) {
			t.Parallel()
			d := start(t, faults.Witness.Nodes...)
			lost, left := d.Node(regions[0]), d.Node(regions[1])
			load := startLoadAt(t, lost, faults.Sites(left)...)

			const strict = "public/strict/payments"
			longhaul(t, left, "namespace", "create", "public/strict")
			longhaul(t, left, "namespace", "set", "public/strict", "--durability", "regions=2")
			payments := newProducer(t, left, strict)
			send(payments, "before").comes(t)

			require.NoError(t, d.SetEtcdLeader(t.Context(), lost.Name))
			require.NoError(t, d.Kill(lost.Name))
			waiting := send(payments, "during")
			load.flows()
			awaitCritical(t, left, "one-region-left")
			waiting.staysAway(t)

			require.NoError(t, d.Start(t.Context(), lost.Name))
			waiting.comes(t)
			awaitCopies(t, left, orders, "east", "west")
			awaitHealth(t, left)
			load.verify(lost)
			requireLog(t, lost, strict, "before", "during")
		})
	}
}

func TestTwoStoresInOneRegionAreNotTwoRegions(t *testing.T) {
	t.Parallel()
	d := start(t,
		demo.NodeSpec{Name: "east-1", Region: "east"},
		demo.NodeSpec{Name: "east-2", Region: "east"},
		demo.NodeSpec{Name: "west-1", Region: "west"})
	east := d.Node("east-1")
	longhaul(t, east, "namespace", "set", "public/default", "--durability", "regions=2")
	producer := newProducer(t, east, orders)
	send(producer, "first").comes(t)

	// A slow path: no ack can come sooner than a round trip.
	const roundTrip = 400 * time.Millisecond
	require.NoError(t, d.Network().SetRoundTrip("east", "west", roundTrip))
	began := time.Now()
	send(producer, "slow").comes(t)
	require.GreaterOrEqual(t, time.Since(began), roundTrip)

	// A store that does not sync at all, while the east has two that do, and etcd.
	require.NoError(t, d.Freeze("west"))
	waiting := send(producer, "held")
	waiting.staysAway(t)
	awaitCritical(t, east, "topics-stalled")
	require.NoError(t, d.Thaw("west"))
	waiting.comes(t)
	requireLog(t, east, orders, "first", "slow", "held")
}
