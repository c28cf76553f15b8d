package node

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

func roles(list ...netmap.Role) func(*Config) { return func(c *Config) { c.Roles = list } }

func awaitAbsent(t *testing.T, observer, gone *Node) {
	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, netmap.Absent, observer.nodes.View().Node(gone.self.Name).Presence)
	})
}

func TestOneNodeGrowsIntoFourRegionsAndLeaves(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	east := found(t, "east-1")
	early := startTraffic(t, east)
	central, west := join(t, east, "central-1"), join(t, east, "west-1")
	awaitCopies(t, east, central, west)
	awaitVoters(t, east, 3)
	early.verify(west)

	north := join(t, west, "north-1")
	require.ErrorIs(t, west.roster.Remove(ctx, "east-1", membership.Removal{}), membership.ErrRefused)
	require.ErrorIs(t, west.roster.Remove(ctx, "east-1", membership.Removal{Force: true}), membership.ErrRefused)
	require.NoError(t, west.roster.SetDraining(ctx, []string{"east-1"}, true))
	eventually(t, func(c *assert.CollectT) {
		holdings, err := west.roster.Holdings(ctx)
		require.NoError(c, err)
		require.Equal(c, scheduler.Holdings{}, holdings["east-1"])
	})
	eventually(t, func(c *assert.CollectT) {
		held, err := east.store.Segments()
		require.NoError(c, err)
		require.Empty(c, held)
	})
	require.NoError(t, west.roster.Remove(ctx, "east-1", membership.Removal{}))
	select {
	case <-east.Removed():
	case <-time.After(patient):
		require.Fail(t, "the removed node did not notice")
	}
	require.NoError(t, east.Close())
	awaitCopies(t, north, central, west)
	awaitVoters(t, north, 3)
	early.verify(north)
	eventually(t, func(c *assert.CollectT) { require.Empty(c, faultsOf(north)) })

	config := east.config
	_, err := Start(ctx, config)
	require.ErrorIs(t, err, ErrRemoved)
}

func TestARollingRestartFailsNoSend(t *testing.T) {
	t.Parallel()
	first := found(t, "east-1")
	nodes := []*Node{first, join(t, first, "east-2"), join(t, first, "east-3")}
	awaitVoters(t, first, 3)
	traffic := startTraffic(t, nodes...)
	for i, n := range nodes {
		require.NoError(t, n.Close())
		nodes[i] = restart(t, n)
	}
	awaitCopies(t, nodes...)
	traffic.verify(nodes[0])
}

func TestSeparateRolesAndAWipedStore(t *testing.T) {
	t.Parallel()
	meta := found(t, "east-meta", roles(netmap.Meta))
	broker := join(t, meta, "east-broker", roles(netmap.Broker))
	var stores []*Node
	for _, name := range []string{"east-1", "east-2", "east-3"} {
		stores = append(stores, join(t, broker, name, roles(netmap.Store)))
	}
	require.Empty(t, meta.ServiceURL())
	traffic := startTraffic(t, broker)
	awaitCopies(t, stores...)

	_, err := Start(t.Context(), joining(t, broker, "east-3"))
	require.ErrorContains(t, err, "east-3 is running")
	wiped := stores[2]
	require.NoError(t, wiped.Close())
	require.NoError(t, os.RemoveAll(wiped.dir.join("store")))
	stores[2] = start(t, wiped.config)
	require.NotEqual(t, wiped.self.Store, stores[2].self.Store)
	awaitCopies(t, stores...)

	require.NoError(t, stores[0].Close())
	awaitAbsent(t, broker, stores[0])
	stores[0] = join(t, broker, "east-1", roles(netmap.Store))
	awaitCopies(t, stores...)
	traffic.verify(broker)
}

// faultsOf leaves out what a busy machine causes.
func faultsOf(n *Node) []health.Condition {
	return slices.DeleteFunc(n.conditions(), func(c health.Condition) bool {
		return c.Code == health.CPUStarved || c.Code == health.RegionOverCapacity
	})
}

func TestTheOnlyCopyIsNotRemovedByAccident(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	east := found(t, "east-1")
	require.ErrorContains(t, east.roster.SetDraining(ctx, []string{"east-1"}, true), "no node with the broker role would be left")
	west := join(t, east, "west-1", roles(netmap.Broker, netmap.Store))
	require.NoError(t, west.catalog.UpdateNamespace(ctx, orders.Namespace(), func(p *catalog.Policies) error {
		p.Durability.Local = true
		return nil
	}))
	startTraffic(t, west).stop()
	require.NoError(t, west.Close())
	awaitAbsent(t, east, west)
	require.ErrorContains(t, east.roster.Remove(ctx, "west-1", membership.Removal{Force: true}), "--lose-data")
	require.NoError(t, os.Rename(west.dir.join("store"), west.dir.join("unmounted")))
	_, err := Start(ctx, west.config)
	require.ErrorContains(t, err, "is not the store that this node had")
	awaitAbsent(t, east, west)

	require.NoError(t, east.roster.Remove(ctx, "west-1", membership.Removal{Force: true, LoseData: true}))
	eventually(t, func(c *assert.CollectT) {
		conditions := faultsOf(east)
		require.Len(c, conditions, 1)
		require.Equal(c, "data-lost", conditions[0].Code)
		require.Contains(c, conditions[0].Problem, string(orders))
	})
	require.NoError(t, east.catalog.DeleteTopic(ctx, orders))
	eventually(t, func(c *assert.CollectT) { require.Empty(c, faultsOf(east)) })
}

func TestRotIsFoundAndRepaired(t *testing.T) {
	t.Parallel()
	first := found(t, "east-1", func(c *Config) { c.ScrubEvery = 100 * time.Millisecond })
	second := join(t, first, "east-2", roles(netmap.Store))
	traffic := startTraffic(t, first)
	awaitCopies(t, first, second)
	traffic.stop()
	held, err := first.store.Segments()
	require.NoError(t, err)
	query := segment.Read{Segment: held[0].ID, From: held[0].First, Below: held[0].End}
	records, err := first.store.Read(query)
	require.NoError(t, err)

	files, err := filepath.Glob(filepath.Join(first.dir.join("store"), "*.data"))
	require.NoError(t, err)
	content, err := os.ReadFile(files[0])
	require.NoError(t, err)
	at := bytes.Index(content, records[0].Body)
	require.Positive(t, at)
	file, err := os.OpenFile(files[0], os.O_WRONLY|os.O_SYNC, 0)
	require.NoError(t, err)
	_, err = file.WriteAt([]byte{^content[at]}, int64(at))
	require.NoError(t, err)
	require.NoError(t, file.Close())

	eventually(t, func(c *assert.CollectT) {
		repaired, err := first.store.Read(query)
		require.NoError(c, err)
		require.Equal(c, records, repaired)
		require.Empty(c, faultsOf(first))
	})
	traffic.verify(first)
}

func TestADeletedTopicLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first := found(t, "east-1")
	second := join(t, first, "east-2", roles(netmap.Store))
	startTraffic(t, first).stop()
	awaitCopies(t, first, second)
	require.NoError(t, second.Close())
	require.NoError(t, first.catalog.DeleteTopic(ctx, orders))
	empty := func(n *Node) {
		eventually(t, func(c *assert.CollectT) {
			held, err := n.store.Segments()
			require.NoError(c, err)
			require.Empty(c, held)
		})
	}
	empty(first)
	awaitAbsent(t, first, second)
	empty(start(t, second.config))
	eventually(t, func(c *assert.CollectT) {
		heads, err := first.catalog.Logs().AllHeads(ctx)
		require.NoError(c, err)
		require.Empty(c, maps.Collect(heads))
	})
}
