package subscription

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

func TestPoliciesRefuseConsumers(t *testing.T) {
	for want, c := range map[string]struct {
		rule         func(*policy.Effective)
		subscription string
		kind         error
	}{
		"Topic reached max consumers":        {func(p *policy.Effective) { p.MaxConsumers = 1 }, "new", ErrConsumerBusy},
		"Subscription reached max consumers": {func(p *policy.Effective) { p.MaxConsumersPerSubscription = 1 }, "s", ErrConsumerBusy},
		"limit of 1 subscriptions":           {func(p *policy.Effective) { p.MaxSubscriptions = 1 }, "new", ErrInvalid},
		"does not let consumers create":      {func(p *policy.Effective) { p.AutoCreateSubscriptions = false }, "new", ErrNotFound},
		"type Failover, and not Shared":      {func(p *policy.Effective) { p.SubscriptionTypes = []string{"Failover"} }, "s", ErrInvalid},
	} {
		scenario(t, func(t *testing.T, h *topic) {
			o := Options{Type: Shared, Durable: true}
			h.join(o, 0)
			h.rule(c.rule)
			o.Subscription = c.subscription
			_, err := h.try(o)
			require.ErrorIs(t, err, c.kind)
			require.ErrorContains(t, err, want)
			require.Len(t, h.Stats(), 1)
			h.rules.Store(nil)
			h.join(o, 0)
		})
	}
}

func TestSubscribeRateIsPerConsumer(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.rule(func(p *policy.Effective) { p.SubscribeRate = policy.Rate{Messages: 2, Period: time.Minute} })
		h.join(Options{Name: "a", Address: "[::1]:1"}, 0).Close()
		h.join(Options{Name: "a", Address: "[::1]:2"}, 0).Close()
		h.join(Options{Name: "b", Address: "[::1]:3"}, 0).Close()
		_, err := h.try(Options{Name: "a", Address: "[::1]:4"})
		require.ErrorContains(t, err, "subscribe rate")
		time.Sleep(30 * time.Second)
		h.join(Options{Name: "a", Address: "[::1]:5"}, 0)
	})
}

func TestDispatchRates(t *testing.T) {
	size := int64(len(message{batch: 2}.entry().Data))
	for name, c := range map[string]struct {
		topic, subscription policy.Rate
		entriesPerSecond    int
	}{
		"topic's messages":        {topic: policy.Rate{Messages: 20}, entriesPerSecond: 10},
		"topic's bytes":           {topic: policy.Rate{Bytes: 10 * size}, entriesPerSecond: 10},
		"subscription's messages": {subscription: policy.Rate{Messages: 20}, entriesPerSecond: 20},
		"subscription's bytes":    {subscription: policy.Rate{Bytes: 10 * size}, entriesPerSecond: 20},
	} {
		scenario(t, func(t *testing.T, h *topic) {
			h.rule(func(p *policy.Effective) { p.DispatchRate, p.SubscriptionDispatchRate = c.topic, c.subscription })
			h.fill(500, message{batch: 2})
			a, b := h.join(Options{Subscription: "a"}, 1000), h.join(Options{Subscription: "b", Type: Shared}, 1000)
			time.Sleep(9 * time.Second)
			got := len(a.take()) + len(b.take())
			require.InDelta(t, 10*c.entriesPerSecond, got, 3, name)
			h.rule(func(p *policy.Effective) { *p = policy.Builtin })
			require.Equal(t, 1000, got+len(a.take())+len(b.take()), name)
		})
	}
}

func TestARelativeRateKeepsUpWithPublishing(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.rule(func(p *policy.Effective) { p.SubscriptionDispatchRate = policy.Rate{Messages: 10, Relative: true} })
		h.fill(1000, message{})
		c := h.join(Options{}, 10_000)
		for range 1000 {
			time.Sleep(10 * time.Millisecond)
			h.publish(message{})
		}
		require.InEpsilon(t, 1100, len(c.take()), 0.1)
	})
}
