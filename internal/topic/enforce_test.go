package topic

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// ofSize returns sends whose entries have so many bytes each.
func ofSize(count, size int) (sends []Send) {
	for i := range count {
		sends = append(sends, send(uint64(i), fmt.Sprintf("%0*d", size-entry.HeaderSize, i)))
	}
	return sends
}

func floorOf(t *testing.T, topic *Topic, name string) uint64 {
	t.Helper()
	stats, ok := topic.Subscriptions().StatsOf(name)
	require.True(t, ok, "no subscription %q", name)
	return stats.Floor
}

func startOf(topic *Topic) uint64 {
	start, _ := topic.Bounds()
	return start
}

// moment returns a time that is after all entries so far, and before all later ones.
func moment() time.Time {
	time.Sleep(2 * time.Millisecond)
	defer time.Sleep(2 * time.Millisecond)
	return time.Now()
}

func TestBacklogsAreMeasuredExactly(t *testing.T) {
	r := newRig(t)
	random, before := rand.New(rand.NewPCG(5, 5)), []uint64{0}
	var topic *Topic
	for owner := range 3 {
		topic = r.takeOver(fmt.Sprint(owner))
		p := attach(t, topic, fmt.Sprint(owner))
		for range 20 {
			count, size := 1+random.IntN(100), 20+random.IntN(1<<random.IntN(13))
			p.publish(ofSize(count, size)...)
			for range count {
				before = append(before, before[len(before)-1]+uint64(size))
			}
		}
	}
	for range 200 {
		offset := random.Uint64N(uint64(len(before)))
		backlog, err := topic.Backlog(t.Context(), offset)
		require.NoError(t, err)
		require.EqualValues(t, before[len(before)-1]-before[offset], backlog.Bytes)
		found, err := topic.search(t.Context(), random.Uint64N(offset+1), func(p place) bool { return p.before >= before[offset] })
		require.NoError(t, err)
		require.Equal(t, offset, found)
	}
}

func TestTTLAcksOldEntriesAndSparesLinks(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	topic := r.takeOver("a")
	require.NoError(t, r.catalog.SetRoutes(ctx, orders.Namespace(), catalog.Mesh("east", "west")))
	require.NoError(t, topic.Subscriptions().Create(ctx, "s", subscription.Earliest))
	r.setPolicy(policy.Settings{TTLSeconds: new(3600), Retention: &policy.RetentionSetting{}})
	p := attach(t, topic, "p")
	p.publish(ofSize(3, 20)...)
	between := moment()
	p.publish(ofSize(2, 20)...)

	topic = r.takeOver("b")
	require.NoError(t, topic.enforce(ctx, between.Add(59*time.Minute)))
	require.Zero(t, floorOf(t, topic, "s"))
	require.NoError(t, topic.enforce(ctx, between.Add(time.Hour)))
	require.EqualValues(t, 3, floorOf(t, r.takeOver("c"), "s"))

	topic = r.takeOver("d")
	require.NoError(t, topic.enforce(ctx, between.Add(2*time.Hour)))
	require.NoError(t, topic.Trim(ctx))
	require.EqualValues(t, 5, floorOf(t, topic, "s"))
	require.Len(t, payloads(t, topic), 5, "the link has none of them")
	require.ErrorIs(t, topic.Truncate(ctx), ErrNeeded)
	topic.SetHold(LinkHold("west"), 5)
	require.NoError(t, topic.Trim(ctx))
	require.Empty(t, payloads(t, r.takeOver("e")))
}

func TestPoliciesDiscardNothingWhileAllIsKept(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	var keeps atomic.Bool
	keeps.Store(true)
	topic := r.takeOver("a", func(o *Options) { o.KeepsAll = keeps.Load })
	r.setPolicy(policy.Settings{
		TTLSeconds: new(3600), SubscriptionExpiryMinutes: new(60), SizeQuota: &policy.QuotaSetting{Bytes: 50, Action: policy.EvictBacklog},
	})
	require.NoError(t, topic.Subscriptions().Create(ctx, "s", subscription.Earliest))
	attach(t, topic, "p").publish(ofSize(5, 20)...)
	later := time.Now().Add(2 * time.Hour)
	require.NoError(t, topic.enforce(ctx, later))
	require.Len(t, topic.Subscriptions().Stats(), 1)
	require.Zero(t, floorOf(t, topic, "s"))

	keeps.Store(false)
	require.NoError(t, topic.enforce(ctx, later))
	require.Empty(t, topic.Subscriptions().Stats())
}

func TestBacklogQuotas(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	topic := r.takeOver("a")
	p := attach(t, topic, "p")
	p.publish(ofSize(10, 1000)...)
	p.publish(ofSize(100, 20)...)
	between := moment()
	p.publish(ofSize(10, 20)...)
	set := topic.Subscriptions()
	require.NoError(t, set.Create(ctx, "s", 10))

	r.setPolicy(policy.Settings{SizeQuota: &policy.QuotaSetting{Bytes: 2201, Action: policy.FailProducers}})
	attach(t, topic, "under")
	r.setPolicy(policy.Settings{SizeQuota: &policy.QuotaSetting{Bytes: 2200, Action: policy.FailProducers}})
	refused(t, topic, ProducerInfo{Name: "over"}, ErrQuotaFail)
	p.Publish(ofSize(1, 20))
	require.ErrorIs(t, receive(t, p.detached), ErrQuotaFail)

	r.setPolicy(policy.Settings{SizeQuota: &policy.QuotaSetting{Bytes: 2200, Action: policy.HoldProducers}})
	topic = r.takeOver("b")
	refused(t, topic, ProducerInfo{Name: "over"}, ErrQuotaHold)
	require.NoError(t, topic.Subscriptions().Skip(ctx, "s", 1))
	attach(t, topic, "caught up")

	r.setPolicy(policy.Settings{SizeQuota: &policy.QuotaSetting{Bytes: 1000, Action: policy.EvictBacklog}})
	require.NoError(t, topic.enforce(ctx, time.Now()))
	require.EqualValues(t, 120-900/20, floorOf(t, topic, "s"))

	r.setPolicy(policy.Settings{AgeQuota: &policy.QuotaSetting{Seconds: 3600, Action: policy.EvictBacklog}})
	require.NoError(t, topic.enforce(ctx, between.Add(time.Hour)))
	require.EqualValues(t, 110, floorOf(t, topic, "s"))

	r.setPolicy(policy.Settings{AgeQuota: &policy.QuotaSetting{Seconds: 1, Action: policy.HoldProducers}})
	require.Eventually(t, func() bool { return topic.upkeep.overQuota.Load() != nil }, patient, 10*time.Millisecond)
	refused(t, topic, ProducerInfo{Name: "late"}, ErrQuotaHold)
}

func TestRetentionByTimeAndSize(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	topic := r.takeOver("a")
	r.setPolicy(policy.Settings{Retention: &policy.RetentionSetting{Minutes: -1, Megabytes: 1}})
	p := attach(t, topic, "p")
	for range 5 {
		p.publish(ofSize(4, 100<<10)...)
		require.NoError(t, topic.Trim(ctx))
	}
	require.EqualValues(t, 8, startOf(topic), "the fewest segments that hold a megabyte stay")

	r.setPolicy(policy.Settings{Retention: &policy.RetentionSetting{Minutes: 60, Megabytes: -1}})
	topic = r.takeOver("b")
	attach(t, topic, "q").publish(send(0, "small"))
	now := time.Now()
	for range 5 {
		require.Zero(t, topic.squeeze(now, now.Add(time.Minute)), "a full disk does not cut it short")
		topic.retain(now.Add(29 * time.Minute))
		checkpointNow(t, topic)
	}
	require.EqualValues(t, 8, startOf(topic))
	require.Eventually(t, func() bool {
		now = now.Add(time.Minute)
		topic.retain(now.Add(time.Hour))
		return startOf(topic) == 21
	}, patient, 10*time.Millisecond)

	r.setPolicy(policy.Settings{})
	attach(t, topic, "r").publish(send(0, "optional"))
	require.Eventually(t, func() bool {
		topic.squeeze(time.Now(), time.Now())
		return startOf(topic) == 22
	}, patient, 10*time.Millisecond)
}

func TestTruncate(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	topic := r.takeOver("a")
	require.NoError(t, topic.Subscriptions().Create(ctx, "s", subscription.Earliest))
	p := attach(t, topic, "p")
	p.publish(ofSize(3, 20)...)
	require.NoError(t, topic.Truncate(ctx))
	p.publish(send(9, "after"))
	topic = r.takeOver("b")
	require.Equal(t, []string{"after"}, payloads(t, topic))
	require.EqualValues(t, 3, floorOf(t, topic, "s"))
}

type quietHome struct{}

func (quietHome) Tell([]byte)    {}
func (quietHome) Recalled(error) {}

func TestSubscriptionsExpire(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	topic := r.takeOver("a")
	r.setPolicy(policy.Settings{SubscriptionExpiryMinutes: new(60)})
	require.NoError(t, topic.Subscriptions().Create(ctx, "idle", subscription.Earliest))
	topic = r.takeOver("b")
	_, _, err := topic.Subscriptions().Lend(ctx, subscription.Options{Subscription: "lent"}, "home", nil, quietHome{})
	require.NoError(t, err)
	require.NoError(t, topic.enforce(ctx, time.Now().Add(50*time.Minute)))
	require.Len(t, topic.Subscriptions().Stats(), 2)
	require.NoError(t, topic.enforce(ctx, time.Now().Add(70*time.Minute)))
	left := r.takeOver("c").Subscriptions().Stats()
	require.Len(t, left, 1)
	require.Equal(t, "lent", left[0].Name)
}

func TestOnlyAnEmptyUnusedTopicIsDeleted(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	topic := r.takeOver("a")
	inactive := func(mode string) {
		r.setPolicy(policy.Settings{Inactive: &policy.InactiveSetting{Delete: true, Seconds: 3600, Mode: mode}})
	}
	survives := func() bool {
		for _, later := range []time.Duration{0, 2 * time.Hour, 4 * time.Hour} {
			require.NoError(t, topic.enforce(ctx, time.Now().Add(later)))
		}
		topic.upkeep.active.Store(0)
		_, exists := r.catalog.Cached(orders)
		return exists
	}
	inactive(policy.WhenUnsubscribed)
	p := attach(t, topic, "p")
	require.True(t, survives(), "a producer")
	p.publish(send(0, "kept"))
	p.close()
	require.True(t, survives(), "a retained entry")
	require.NoError(t, topic.Truncate(ctx))
	require.NoError(t, topic.Subscriptions().Create(ctx, "s", subscription.Earliest))
	require.True(t, survives(), "a subscription")

	inactive(policy.WhenCaughtUp)
	require.NoError(t, r.catalog.SetRoutes(ctx, orders.Namespace(), catalog.Mesh("east", "west")))
	require.True(t, survives(), "a link")
	require.NoError(t, r.catalog.SetRoutes(ctx, orders.Namespace(), nil))
	deposed := topic.Tip().ID
	topic = r.takeOver("b")
	require.ErrorIs(t, r.catalog.DeleteInactive(ctx, orders, deposed), meta.ErrConflict)
	stop := topic.broker.Watch(Observer{Grew: func(*Topic) {}, Closed: func(*Topic) {}, Uses: func(*Topic) bool { return true }})
	require.True(t, survives(), "a client elsewhere")
	stop()
	require.False(t, survives())
	require.True(t, topic.Closed())
}

func TestAPublishRateKeepsOrderAndDoesNotBlock(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	r.setPolicy(policy.Settings{PublishRate: &policy.PublishRateSetting{Messages: 1}})
	p, sends := attach(t, topic, "p"), ofSize(3000, 1<<10)
	p.Publish(sends) // At that rate, blocking would take most of an hour.
	receive(t, p.receipts)
	closed := make(chan struct{})
	p.Close(func() { close(closed) })
	require.Less(t, topic.Written(), uint64(1000))

	r.setPolicy(policy.Settings{PublishRate: &policy.PublishRateSetting{Bytes: 2 << 20}})
	receive(t, closed)
	require.Len(t, p.receipts, len(sends)-1)
	require.Zero(t, topic.broker.throttled.Load())

	// This one sends more than may wait, and so has to come back.
	r.setPolicy(policy.Settings{PublishRate: &policy.PublishRateSetting{Messages: 1}})
	more := ofSize(100, 100<<10)
	p = attach(t, topic, "greedy")
	p.Publish(more)
	r.setPolicy(policy.Settings{})
	require.ErrorIs(t, receive(t, p.detached), ErrOverloaded)
	attach(t, topic, "greedy").publish(more[len(p.receipts):]...)

	stored := payloads(t, topic)
	require.Len(t, stored, len(sends)+len(more))
	for i, s := range append(sends, more...) {
		require.True(t, strings.HasSuffix(string(s.Data), stored[i]), "entry %d", i)
	}
}

func TestRatesCoverTheLastSamples(t *testing.T) {
	r := newRig(t)
	attach(t, r.takeOver("a"), "old").publish(ofSize(7, 20)...)
	topic := r.takeOver("b")
	require.Zero(t, topic.Stats().Rates, "what came before the load has no rate")
	attach(t, topic, "p").publish(ofSize(50, 20)...)
	topic.NoteSent("west", []entry.Entry{{Messages: 30, Data: make([]byte, 10)}})

	var m meter
	m.newer = topic.upkeep.meter.older
	m.begun.Do(func() {})
	rates := func() Stats {
		m.sample(topic)
		s := topic.counters()
		m.rate(&s, 10_000, time.UnixMilli(20_000))
		return s
	}
	s := rates()
	require.Equal(t, Rates{Messages: 5, Bytes: 100}, s.Rates)
	require.Equal(t, s.Rates, s.Producers[0].Rates)
	require.Equal(t, Rates{Messages: 3, Bytes: 1}, s.Links["west"].Out)
	require.Zero(t, rates().Rates)
}

func TestRoundsPassOverTopicsWithoutPolicies(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	attach(t, topic, "p").publish(send(0, "x"))
	require.False(t, topic.upkeep.hurried.Load() || topic.upkeep.listed.Load())
	r.setPolicy(policy.Settings{TTLSeconds: new(3600)})
	require.Eventually(t, topic.upkeep.listed.Load, patient, 10*time.Millisecond)
}
