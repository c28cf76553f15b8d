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
