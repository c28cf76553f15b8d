package topic

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

type countedStores struct {
	log.Stores
	reads atomic.Int64
}

func (c *countedStores) Read(store segment.StoreID, request segment.Read, done func([]segment.Record, error)) {
	c.reads.Add(1)
	c.Stores.Read(store, request, done)
}

// idleSink is a consumer that asks for nothing.
type idleSink struct{}

func (idleSink) Room() int                       { return 0 }
func (idleSink) Deliver([]subscription.Delivery) {}
func (idleSink) Active(bool)                     {}
func (idleSink) Detached(error)                  {}

func TestSubscriptionsShareTheirReadsOfABacklog(t *testing.T) {
	r := newRig(t)
	first := r.takeOver("a")
	producer := attach(t, first, "p")
	var want []string
	for i := range 40 {
		want = append(want, fmt.Sprint("message ", i))
		producer.publish(send(uint64(i), want[i]))
		if i%10 == 0 { // Records without entries lie between the others.
			require.NoError(t, first.Subscriptions().Create(t.Context(), fmt.Sprint("keeper ", i), subscription.Earliest))
		}
	}
	stores := &countedStores{Stores: r}
	topic := r.takeOver("b", func(o *Options) { o.Stores = stores })
	topic.broker.env.Cache.Expire()
	topic.broker.env.Cache.Expire()
	readsFor := func(subscriber string) int64 {
		_, err := topic.Subscriptions().Attach(t.Context(), subscription.Options{Subscription: subscriber}, idleSink{})
		require.NoError(t, err)
		before := stores.reads.Load()
		require.Equal(t, want, payloads(t, topic))
		return stores.reads.Load() - before
	}

	require.Positive(t, readsFor("one"))
	require.Zero(t, topic.broker.env.Shared.Bytes(), "a lone subscription has nobody to share with")
	require.Positive(t, readsFor("two"))
	require.Zero(t, readsFor("three"))
	for from := range want {
		entries, err := topic.Read(t.Context(), uint64(from), 1, nil)
		require.NoError(t, err)
		require.Equal(t, data(want[from]), entries[0].Data)
	}

	topic.broker.env.Shared.Expire()
	topic.broker.env.Shared.Expire()
	require.Zero(t, topic.broker.env.Shared.Bytes())
	require.Positive(t, readsFor("four"))
}
