package node

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

func awaitPiloted(t *testing.T, name names.Topic, owner *Node) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		definition, _ := owner.catalog.Cached(name)
		require.NotNil(c, owner.broker.Serving(definition.Log))
	})
}

func pilotCodes(conditions []health.Condition) (codes []string) {
	for _, c := range conditions {
		codes = append(codes, c.Code)
	}
	return codes
}

func TestThePilotMeasuresPinsAndOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	west := found(t, "west-1")
	// The first by name leads. Without a store or a vote it can go at no loss.
	east := join(t, west, "east-1", func(c *Config) { c.Roles = []netmap.Role{netmap.Broker} })
	require.NoError(t, east.pilot.Pause(ctx))

	const parts names.Topic = "persistent://public/default/parts"
	inEast := navigator.Pin{Region: "east"}
	require.ErrorIs(t, west.pilot.Pin(ctx, parts, inEast), catalog.ErrTopicNotFound)
	require.NoError(t, west.catalog.CreateTopic(ctx, parts, 2))
	for _, bad := range []navigator.Pin{{}, {Region: "moon"}, {Node: "east"}, {Node: "east-1", Region: "east"}} {
		require.ErrorIs(t, west.pilot.Pin(ctx, parts, bad), catalog.ErrPolicy, bad)
	}
	require.ErrorIs(t, west.pilot.Pin(ctx, parts.Partition(2), inEast), catalog.ErrTopicNotFound)
	require.NoError(t, west.pilot.Pin(ctx, parts, inEast))
	require.NoError(t, west.pilot.Pin(ctx, parts.Partition(1), navigator.Pin{Node: "west-1"}))
	require.ErrorContains(t, west.pilot.Unpin(ctx, parts.Partition(0)), "has the pin of its topic")
	require.NoError(t, east.meta.Sync(ctx))
	eventually(t, func(c *assert.CollectT) { require.Empty(c, west.pilot.Pins()[0].Broken) })
	producer, err := connect(t, west).CreateProducer(pulsar.ProducerOptions{Topic: string(parts)})
	require.NoError(t, err)
	producer.Close()
	awaitPiloted(t, parts.Partition(0), east)
	awaitPiloted(t, parts.Partition(1), west)
	require.Empty(t, west.pilot.Moves(), "they began where they are pinned")

	// Published in the west, owned in the east by a pin, and consumed at the west's shadow.
	traffic := startTraffic(t, west)
	require.NoError(t, west.pilot.Pin(ctx, orders, inEast))
	awaitPiloted(t, orders, east)
	consumer, err := connect(t, west).Subscribe(pulsar.ConsumerOptions{Topic: string(orders), SubscriptionName: "s", ReceiverQueueSize: 100_000})
	require.NoError(t, err)
	eventually(t, func(c *assert.CollectT) {
		overview, err := west.pilot.Map(ctx)
		require.NoError(c, err)
		require.Equal(c, "east-1", overview.Leader)
		require.True(c, overview.Paused)
		require.Equal(c, 1, overview.Active, "idle topics are not planned")
		require.Positive(c, overview.Demand[1].Published.Entries)
		require.Positive(c, overview.Demand[1].Consumed.Bytes)
		require.Equal(c, navigator.Demand{}, overview.Demand[0])
		require.Len(c, west.pilot.Moves(), 1)
	})
	consumer.Close()
	require.Equal(t, navigator.Move{
		Topic: string(orders), From: "west-1", To: "east-1", FromRegion: "west", ToRegion: "east",
		Reason: navigator.ReasonPinned, Why: "it is pinned to region east",
	}, west.pilot.Moves()[0].Move)
	idle, err := west.pilot.Explain(ctx, parts.Partition(0))
	require.NoError(t, err)
	require.Equal(t, "east-1", idle.Owner)
	_, err = west.pilot.Plan(ctx, "lose=moon")
	require.ErrorIs(t, err, navigator.ErrWhatIf)

	require.NoError(t, east.Close())
	overview, err := west.pilot.Map(ctx)
	require.NoError(t, err)
	require.Equal(t, "west-1", overview.Leader)
	require.Equal(t, []string{"scheduler-paused", "pin-not-kept"}, pilotCodes(west.pilot.Conditions()))
	traffic.verify(west)

	require.NoError(t, west.pilot.Resume(ctx))
	require.NoError(t, west.pilot.Unpin(ctx, orders))
	require.NoError(t, west.catalog.DeleteTopic(ctx, parts))
	require.Empty(t, west.pilot.Pins())
	require.Empty(t, west.pilot.Conditions())
}
