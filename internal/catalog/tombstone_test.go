package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
)

func TestErasureOvertakesACopy(t *testing.T) {
	c, ctx := open(t), t.Context()
	theirs := catalog.Lineage{Cluster: "west", Born: 1000}
	require.NoError(t, c.Erase(ctx, orders, catalog.Erasure{Counter: 1, Clusters: []string{"east", "west"}, By: "west", Of: theirs}))
	require.ErrorIs(t, c.CreateCopy(ctx, orders, 0, nil, theirs, 0), catalog.ErrErased)

	require.NoError(t, c.CreateCopy(ctx, orders, 0, nil, theirs, 1))
	d, erasure := c.Standing(orders)
	require.NotZero(t, d.Log, "it was made after the erasure")
	require.EqualValues(t, 1, erasure.Counter)
}

func TestErasureHidesATopicThatTheCacheStillHas(t *testing.T) {
	t.Parallel()
	store, ctx := metatest.New(t), t.Context()
	c, err := catalog.Open(ctx, store, "east")
	require.NoError(t, err)
	require.NoError(t, c.CreateTopic(ctx, orders, 0))
	half := catalog.Erasure{Counter: 1, Clusters: []string{"east"}, By: "east"}
	require.NoError(t, meta.NewTable[catalog.Erasure](store, "erasures").Create(ctx, orders.Path(), half))
	require.NoError(t, store.Sync(ctx))

	d, erasure := c.Standing(orders)
	require.Zero(t, d)
	require.Equal(t, half, erasure)
}

func TestErasureSparesALaterTopicAfterARestore(t *testing.T) {
	for name, partitions := range map[string]int{"plain": 0, "partitioned": 1} {
		t.Run(name, func(t *testing.T) {
			lost, ctx := open(t), t.Context()
			restored, err := catalog.Open(ctx, metatest.New(t), "east")
			require.NoError(t, err)
			log := orders
			if partitions > 0 {
				log = orders.Partition(0)
			}
			for _, c := range []*catalog.Catalog{lost, restored} {
				require.NoError(t, c.SetRoutes(ctx, orders.Namespace(), catalog.Mesh("east", "west")))
				require.NoError(t, c.CreateTopic(ctx, orders, partitions))
			}
			require.NoError(t, lost.DeleteEverywhere(ctx, orders))
			require.NoError(t, lost.CreateTopic(ctx, orders, partitions))
			d, err := lost.Resolve(ctx, log, true)
			require.NoError(t, err)
			label := lost.Label(log, d)
			label.Created++ // so that it differs from the first topic's, however fast this runs
			label.LedgerBase += 1000
			_, err = restored.Adopt(ctx, d.Log, label)
			require.NoError(t, err)

			erasure := lost.Erasure(orders)
			require.NoError(t, restored.Erase(ctx, orders, erasure), "the other cluster tells of it again")
			kept, err := restored.Resolve(ctx, log, false)
			require.NoError(t, err)
			require.Equal(t, d.Log, kept.Log)

			erasure.Counter++
			require.NoError(t, restored.Erase(ctx, orders, erasure))
			require.Zero(t, restored.Whole(orders), "a later erasure still takes it")
		})
	}
}
