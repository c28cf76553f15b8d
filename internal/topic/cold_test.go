package topic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func TestWhichSegmentsAreCold(t *testing.T) {
	now := time.UnixMilli(1_000_000)
	// Four segments of ten entries and 100 bytes, last written 400, 300, 200 and 100 s ago.
	var sealed []log.Segment
	for i := range uint64(4) {
		sealed = append(sealed, log.Segment{FirstOffset: 10 * i, Bytes: 100, End: log.Edge{Offset: 10*i + 10, Time: 600_000 + 100_000*int64(i)}})
	}
	for name, c := range map[string]struct {
		seconds, hot, open int64
		below              uint64
		want               int
	}{
		"no bound":                      {seconds: -1, hot: -1},
		"by age":                        {seconds: 300, hot: -1, want: 2},
		"by size":                       {seconds: -1, hot: 300, want: 1},
		"the open segment counts":       {seconds: -1, hot: 300, open: 101, want: 3},
		"no allowance":                  {seconds: -1, want: 4},
		"either bound":                  {seconds: 400, hot: 200, want: 2},
		"on request, the whole segment": {seconds: -1, hot: -1, below: 11, want: 2},
	} {
		p := policy.Cold{After: time.Duration(c.seconds) * time.Second, HotBytes: c.hot}
		require.Len(t, coldAmong(sealed, p, c.open, c.below, now), c.want, name)
	}

	p := policy.Cold{After: 400 * time.Second, HotBytes: -1}
	sealed[1].End.Time = sealed[0].End.Time + 10_000
	require.Empty(t, coldAmong(sealed, p, 0, 0, now), "a small segment waits for one that is nearly cold")
	require.Len(t, coldAmong(sealed, p, 0, 0, now.Add(10*time.Second)), 2)
	require.Empty(t, coldAmong([]log.Segment{{Bytes: 100}}, p, 0, 0, now), "mere state gets no object of its own")
}

// idleArchive moves nothing, like one whose server is down.
type idleArchive struct{ log.Archive }

func (idleArchive) Due(*Topic) {}

func TestAFullDiskMovesEarlyAndCutsNothing(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.catalog.ConfigureNamespace(t.Context(), names.DefaultNamespace, func(c *catalog.Config) error {
		c.Policy.ColdTo = new("s3://cold/here")
		return nil
	}))
	topic := r.takeOver("a", func(o *Options) { o.Archive = idleArchive{} })
	attach(t, topic, "p").publish(send(1, "one"), send(2, "two"))
	later := time.Now().Add(time.Hour)
	require.False(t, topic.Cool(later, 0).Any())

	r.full.Store(true)
	var due Cooling
	require.Eventually(t, func() bool {
		topic.squeeze(later, later)
		due = topic.Cool(later, 0)
		return due.Any()
	}, patient, time.Millisecond)
	require.Equal(t, log.Place{Bucket: "cold", Prefix: "here"}, due.To)
	require.LessOrEqual(t, due.MoveBelow, topic.log.Extent().Confirmed.Checkpoint, "a replay needs only the stores")
	require.True(t, topic.squeeze(later, later).IsZero())
	require.Equal(t, []string{"one", "two"}, payloads(t, topic))
}

func TestAFullDiskDoesNotWaitForACheckpoint(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.catalog.ConfigureNamespace(t.Context(), names.DefaultNamespace, func(c *catalog.Config) error {
		c.Policy.ColdTo = new("s3://cold/here")
		return nil
	}))
	topic := r.takeOver("a", func(o *Options) { o.Archive = idleArchive{} })
	producer := attach(t, topic, "p")
	sealed := func() uint64 {
		_, err := topic.sealNow(t.Context())
		require.NoError(t, err)
		return topic.log.Tip().First
	}
	producer.publish(send(1, "before the checkpoint"))
	first := sealed()
	topic.checkpointPast(first)
	producer.publish(send(2, "after it"))
	require.Greater(t, sealed(), topic.log.Extent().Confirmed.Checkpoint)

	r.full.Store(true)
	require.GreaterOrEqual(t, topic.Cool(time.Now(), 0).MoveBelow, first, "the stores may have no room for another")
}
