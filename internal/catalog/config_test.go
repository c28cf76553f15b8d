package catalog_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const ns = names.DefaultNamespace

func setting(s policy.Settings) func(*catalog.Config) error {
	return func(c *catalog.Config) error {
		c.Policy = s
		return nil
	}
}

func TestTopicBeatsNamespaceBeatsDefault(t *testing.T) {
	c, ctx := open(t), t.Context()
	require.NoError(t, c.CreateTopic(ctx, orders, 2))
	tracker, other := c.Track(orders.Partition(1)), c.Track(orders+"2")
	var announced atomic.Pointer[policy.Effective]
	defer c.WatchPolicies(func() { announced.Store(tracker.Get()) })()
	require.Equal(t, &policy.Builtin, tracker.Get())

	require.NoError(t, c.SetDefault(ctx, "ttlDurationDefaultInSeconds", "1"))
	require.Equal(t, time.Second, announced.Load().TTL)
	require.NoError(t, c.ConfigureNamespace(ctx, ns, setting(policy.Settings{TTLSeconds: new(2)})))
	require.Equal(t, 2*time.Second, announced.Load().TTL)
	shared := other.Get()
	require.Same(t, shared, tracker.Get())
	require.NoError(t, c.ConfigureTopic(ctx, orders, setting(policy.Settings{TTLSeconds: new(0)})))
	require.Zero(t, announced.Load().TTL)
	require.Same(t, shared, other.Get(), "nothing changed for the other topic")
	require.Equal(t, catalog.Version{Counter: 1, Cluster: "east"}, c.TopicConfig(orders).Version)

	require.ErrorIs(t, c.ConfigureTopic(ctx, orders.Partition(0), setting(policy.Settings{})), catalog.ErrPolicy)
	require.ErrorIs(t, c.ConfigureTopic(ctx, orders+"2", setting(policy.Settings{})), catalog.ErrTopicNotFound)
	require.ErrorIs(t, c.ConfigureTopic(ctx, orders, setting(policy.Settings{TTLSeconds: new(-1)})), catalog.ErrPolicy)
	require.ErrorIs(t, c.CreateTopicWith(ctx, orders+"2", 0, map[string]string{"k": strings.Repeat("v", 1<<16)}), catalog.ErrPolicy)
	require.NoError(t, c.DeleteTopic(ctx, orders))
	require.Equal(t, 2*time.Second, announced.Load().TTL)
}

func TestGrantsGoWithTheirTopic(t *testing.T) {
	c, ctx := open(t), t.Context()
	grant := func(rights policy.Grant) func(*catalog.Config) error {
		return func(c *catalog.Config) error {
			c.Grant("bob", rights)
			return nil
		}
	}
	require.NoError(t, c.CreateTopic(ctx, orders, 2))
	require.NoError(t, c.ConfigureNamespace(ctx, ns, grant(policy.Consume)))
	require.NoError(t, c.ConfigureTopic(ctx, orders, grant(policy.Produce)))
	require.Equal(t, policy.Produce|policy.Consume, c.Grants(ns, orders.Partition(1), "bob"))
	require.Equal(t, policy.Consume, c.Grants(ns, "non-"+orders, "bob"))
	require.Zero(t, c.Grants(ns, orders, "eve"))
	require.NoError(t, c.DeleteTopic(ctx, orders))
	require.NoError(t, c.CreateTopic(ctx, orders, 0))
	require.Equal(t, policy.Consume, c.Grants(ns, orders, "bob"))
	stored, err := json.Marshal(c.Whole(orders))
	require.NoError(t, err)
	require.Less(t, len(stored), 80, "%s", stored)
}

func TestAutoCreation(t *testing.T) {
	c, ctx := open(t), t.Context()
	require.NoError(t, c.SetDefault(ctx, "allowAutoTopicCreation", "false"))
	_, err := c.Resolve(ctx, orders, true)
	require.ErrorIs(t, err, catalog.ErrTopicNotFound)
	_, err = c.PartitionsOnUse(ctx, orders)
	require.ErrorContains(t, err, "does not create topics")

	three := policy.AutoTopicSetting{Allow: true, Type: policy.Partitioned, Partitions: new(int32(3))}
	require.NoError(t, c.ConfigureNamespace(ctx, ns, setting(policy.Settings{AutoCreateTopics: &three})))
	_, err = c.Partitions(ctx, orders)
	require.ErrorIs(t, err, catalog.ErrTopicNotFound)
	partitions, err := c.PartitionsOnUse(ctx, orders)
	require.NoError(t, err)
	require.Equal(t, 3, partitions)
	_, err = c.Resolve(ctx, orders+"2", true)
	require.ErrorIs(t, err, catalog.ErrShape)
}

func TestRacingNodesKeepToTheLimitOnTopics(t *testing.T) {
	t.Parallel()
	store, ctx := metatest.New(t), t.Context()
	var nodes [3]*catalog.Catalog
	for i := range nodes {
		var err error
		nodes[i], err = catalog.Open(ctx, store, "east")
		require.NoError(t, err)
	}
	c := nodes[0]
	require.NoError(t, c.CreateTopic(ctx, orders, 3))
	require.NoError(t, c.ConfigureNamespace(ctx, ns, setting(policy.Settings{MaxTopics: new(8)})))
	failures := make([]error, 12)
	var creators sync.WaitGroup
	for i := range failures {
		creators.Go(func() { _, failures[i] = nodes[i%len(nodes)].Resolve(ctx, orders+names.Topic(fmt.Sprint(i)), true) })
	}
	creators.Wait()
	for _, err := range failures {
		require.True(t, err == nil || errors.Is(err, catalog.ErrTooManyTopics), err)
	}
	require.Len(t, c.Topics(ns), 8)

	_, err := c.Resolve(ctx, orders.Partition(2), false)
	require.NoError(t, err, "a partition was counted with its topic")
	require.ErrorIs(t, c.CreateTopic(ctx, orders, 3), catalog.ErrExists)
	require.ErrorIs(t, c.GrowTopic(ctx, orders, 4), catalog.ErrTooManyTopics)
	require.ErrorIs(t, c.CreateShadowTopic(ctx, orders+"-ro", orders, 3, true), catalog.ErrTooManyTopics)
	require.NoError(t, c.DeleteTopic(ctx, orders))
	require.NoError(t, c.CreateTopic(ctx, orders, 3))
}

func TestDomainsAreApartAndAllArePurged(t *testing.T) {
	c, ctx := open(t), t.Context()
	const fleeting = "non-" + orders
	require.NoError(t, c.CreateTopic(ctx, orders, 0))
	require.NoError(t, c.CreateTopic(ctx, fleeting, 1))
	require.NoError(t, c.CreateShadowTopic(ctx, orders+"-ro", orders, 0, true))
	partition, err := c.Resolve(ctx, fleeting.Partition(0), false)
	require.NoError(t, err)
	require.Equal(t, []names.Topic{orders, orders + "-ro"}, c.Topics(ns))
	require.Equal(t, []names.Topic{fleeting.Partition(0)}, c.TopicsIn(ns, names.NonPersistent))

	require.NoError(t, c.PurgeTenant(ctx, "public"))
	require.Empty(t, c.Tenants())
	require.Empty(t, c.TopicsIn(ns, ""))
	head, _ := c.Logs().Head(partition.Log)
	require.True(t, head.Deleted)
}
