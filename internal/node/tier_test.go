package node

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/tier"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket"
	"github.com/longhaul-mq/longhaul/internal/tier/bucket/buckettest"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func TestColdSegmentsThroughAShadowAndAMove(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	objects := buckettest.New()
	objects.Intercept = func(_ string, do func() error) error {
		if down.Load() {
			return errors.New("connection refused")
		}
		return do()
	}
	inMemory := func(c *Config) { c.OpenBucket = func(_, _, _ string) (bucket.Bucket, error) { return objects, nil } }
	east := found(t, "east-1", inMemory)
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	configure := func(edit func(*catalog.Config)) {
		require.NoError(t, east.catalog.ConfigureNamespace(ctx, names.DefaultNamespace, func(c *catalog.Config) error {
			edit(c)
			return nil
		}))
	}
	owned, err := east.broker.Open(ctx, orders, true)
	require.NoError(t, err)
	require.ErrorIs(t, east.tier.Offload(owned, 1), tier.ErrNoBucket)
	configure(func(c *catalog.Config) {
		c.Policy.ColdTo, c.Policy.OffloadDeletionLagMillis = new("s3://cold"), new(int64(3_600_000))
	})
	producer, err := connect(t, east).CreateProducer(pulsar.ProducerOptions{Topic: string(orders), DisableBatching: true, SendTimeout: patient})
	require.NoError(t, err)
	sent := 0
	publish := func(count int) {
		for ; count > 0; count, sent = count-1, sent+1 {
			_, err := producer.Send(ctx, &pulsar.ProducerMessage{Payload: fmt.Append(nil, sent)})
			require.NoError(t, err)
		}
	}
	offload := func(want tier.State) {
		require.NoError(t, east.tier.Offload(owned, uint64(sent)))
		eventually(t, func(c *assert.CollectT) { require.Equal(c, want, east.tier.Status(owned).State) })
	}
	publish(10)
	offload(tier.Succeeded)
	require.Greater(t, owned.Tiers().HotBytes, owned.Tiers().ColdBytes, "the stores keep their copy during the lag")
	configure(func(c *catalog.Config) { c.Policy.OffloadDeletionLagMillis = nil })
	publish(10)
	offload(tier.Succeeded)
	require.EqualValues(t, 20, owned.Tiers().ColdEnd)
	eventually(t, func(c *assert.CollectT) {
		held, err := east.store.Segments()
		require.NoError(c, err)
		require.Len(c, held, 1)
		require.Equal(c, owned.Tip().ID, held[0].ID)
	})

	// The next owner needs no S3 to load the topic and take messages.
	west := join(t, east, "west-1", roles(netmap.Broker), inMemory)
	down.Store(true)
	require.NoError(t, owned.Unload(ctx))
	publish(1)
	producer.Close()
	down.Store(false)
	readAll := func(through *Node) {
		reader, err := connect(t, through).CreateReader(pulsar.ReaderOptions{Topic: string(orders), StartMessageID: pulsar.EarliestMessageID()})
		require.NoError(t, err)
		defer reader.Close()
		for i := range sent {
			message, err := reader.Next(ctx)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(i), string(message.Payload()))
		}
	}
	readAll(west)

	configure(func(c *catalog.Config) { c.Policy.ColdTo = nil })
	require.NoError(t, east.broker.Move(ctx, orders, topic.Location{Node: "west-1", Region: "west", ServiceURL: west.ServiceURL()}))
	readAll(west)
	require.Len(t, objects.Objects(), 2)
	require.NoError(t, east.catalog.PurgeNamespace(ctx, names.DefaultNamespace))
	eventually(t, func(c *assert.CollectT) { require.Empty(c, objects.Objects()) })
}
