package topic

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// putToRest has a topic's broker find it idle until it rests.
func putToRest(t *testing.T, topic *Topic) {
	t.Helper()
	now := time.Now()
	require.Eventually(t, func() bool {
		topic.upkeep.idleSince.Store(now.Add(-restAfter).UnixMilli())
		topic.broker.retireIdle(t.Context(), now, 1)
		return topic.Closed()
	}, patient, time.Millisecond)
}

// wakesAt reports whether a look at that time would load the topic.
func wakesAt(topic *Topic, now time.Time) bool {
	return (&look{Broker: topic.broker, now: now, policies: fingerprints{}}).wants(topic.origin.Log, topic.name)
}

func restingWith(t *testing.T, topic *Topic, payload string) {
	t.Helper()
	p := attach(t, topic, payload)
	p.publish(send(0, payload))
	topic.broker.retireIdle(t.Context(), time.Now().Add(time.Hour), 1)
	topic.broker.retireIdle(t.Context(), time.Now().Add(2*time.Hour), 1)
	require.True(t, topic.is(serving), "it has a producer")
	p.Close(func() {})
	putToRest(t, topic)
}

func TestARestingTopicGoesOnWithItsSegment(t *testing.T) {
	r, ctx := newRig(t), t.Context()
	topic := r.takeOver("a")
	b, first := topic.broker, topic.log.Tip().ID
	require.NoError(t, topic.Subscriptions().Create(ctx, "s", subscription.Earliest))
	for i, payload := range []string{"one", "two"} {
		restingWith(t, topic, payload)
		require.Zero(t, b.Count())
		g := b.Summaries()[orders.Namespace()].Gauges
		require.Equal(t, []int64{1, 1, int64(i + 1)}, []int64{g.Topics, g.Subscriptions, g.Backlog})

		var err error
		topic, err = b.Open(ctx, orders, false)
		require.NoError(t, err)
		require.Equal(t, first, topic.log.Tip().ID)
		require.EqualValues(t, 1, b.Summaries()[orders.Namespace()].Topics)
	}
	_, err := topic.sealNow(ctx)
	require.NoError(t, err)
	restingWith(t, topic, "three")

	topic = r.takeOver("b")
	require.Greater(t, topic.log.Tip().ID.Epoch, first.Epoch)
	require.Equal(t, []string{"one", "two", "three"}, payloads(t, topic))
	require.Zero(t, floorOf(t, topic, "s"))
}

func TestARestingTopicWakesWhenItIsNeeded(t *testing.T) {
	const hour = time.Hour
	for name, c := range map[string]struct {
		settings   policy.Settings
		subscribed bool
		// It is due after so long, or with 0 once change has run.
		after  time.Duration
		change func(*rig, *Topic)
	}{
		"default retention": {after: policy.Builtin.Retention.Time},
		"TTL":               {settings: policy.Settings{TTLSeconds: new(7200)}, subscribed: true, after: 2 * hour},
		"a new policy":      {change: func(r *rig, _ *Topic) { r.setPolicy(policy.Settings{TTLSeconds: new(1)}) }},
		"a link": {change: func(r *rig, _ *Topic) {
			require.NoError(r.t, r.catalog.SetRoutes(r.t.Context(), orders.Namespace(), catalog.Mesh("east", "west")))
		}},
		"a full disk": {change: func(r *rig, _ *Topic) { r.full.Store(true) }},
		"rot":         {change: func(_ *rig, topic *Topic) { topic.broker.Seal(topic.origin.Log) }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			topic := r.takeOver("a")
			r.setPolicy(c.settings)
			if c.subscribed {
				require.NoError(t, topic.Subscriptions().Create(t.Context(), "s", subscription.Earliest))
			}
			restingWith(t, topic, "one")
			require.False(t, wakesAt(topic, time.Now().Add(max(c.after-hour, 0))))
			if c.change == nil {
				require.True(t, wakesAt(topic, time.Now().Add(c.after+time.Second)))
				return
			}
			c.change(r, topic)
			require.Eventually(t, func() bool {
				topic.broker.adoptDue(t.Context())
				return topic.broker.Count() == 1
			}, patient, 10*time.Millisecond)
		})
	}
}

func TestASealRequestOutlastsALookThatIsCutShort(t *testing.T) {
	topic := newRig(t).takeOver("a")
	restingWith(t, topic, "one")
	b := topic.broker
	require.Eventually(t, func() bool {
		head, _ := b.catalog.Logs().Head(topic.origin.Log)
		return head.Rest != nil
	}, patient, time.Millisecond)
	b.Seal(topic.origin.Log)

	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	b.adoptDue(cancelled)
	require.Eventually(t, func() bool {
		b.adoptDue(t.Context())
		return b.Count() == 1
	}, patient, 10*time.Millisecond)
}

func TestTheRestingTopicsOfADeadBrokerAreAdoptedAfterAWhile(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	restingWith(t, topic, "one")
	r.setLiving("a", false)
	b := r.broker("b")
	b.adoptDue(t.Context())
	require.Zero(t, b.Count())
	require.True(t, b.dormitory.isDue(time.Now().Add(misplacedFor+2*time.Second)))
	require.True(t, (&look{Broker: b, now: time.Now().Add(misplacedFor), policies: fingerprints{}, misplacedSince: time.Now().Add(-time.Second)}).
		wants(topic.origin.Log, orders))
}

func TestTopicsRestWhileAllIsKeptAndWakeWhenThatEnds(t *testing.T) {
	r := newRig(t)
	var released atomic.Bool
	topic := r.takeOver("a", func(o *Options) { o.KeepsAll = func() bool { return !released.Load() } })
	r.setPolicy(policy.Settings{Retention: &policy.RetentionSetting{}})
	restingWith(t, topic, "one")
	require.False(t, wakesAt(topic, time.Now().Add(1000*time.Hour)))
	released.Store(true)
	require.True(t, wakesAt(topic, time.Now()))
}

func TestRetentionFinishesBeforeATopicRests(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	restingWith(t, topic, "one")
	b, later := topic.broker, time.Now().Add(policy.Builtin.Retention.Time+time.Hour)
	topic, err := b.Open(t.Context(), orders, false)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		b.rounds.seals.Store(1)
		b.retireIdle(t.Context(), later, 1)
		later = later.Add(sealEvery)
		return topic.Closed()
	}, patient, time.Millisecond)
	require.False(t, wakesAt(topic, later))
	topic, err = b.Open(t.Context(), orders, false)
	require.NoError(t, err)
	require.EqualValues(t, 1, startOf(topic))
}
