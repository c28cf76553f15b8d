package topic

import (
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWaitingForAStalledLogIsBoundedInBytes(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	topic.SetHold(strings.Repeat("h", 1<<20), 1)
	r.pause()
	var refused, answered atomic.Int64
	const calls = 64
	for range calls {
		topic.Vouch(func(err error) {
			if answered.Add(1); err != nil {
				refused.Add(1)
			}
		})
	}
	require.Greater(t, refused.Load(), int64(calls/2), "each one has appended a megabyte")
	require.ErrorIs(t, topic.change(t.Context(), func() error { return nil }), ErrOverloaded)
	r.resume()
	require.NoError(t, topic.await(t.Context(), func() {}))
	require.EqualValues(t, calls, answered.Load())
	require.Zero(t, topic.broker.waiting.Load())
	require.NoError(t, topic.change(t.Context(), func() error { return nil }))
}

func TestQueuedProducersAreBoundedInBytes(t *testing.T) {
	topic := newRig(t).takeOver("a")
	attach(t, topic, "holder")
	info := ProducerInfo{Access: WaitForExclusive, Properties: map[string]string{"k": strings.Repeat("v", maxQueuedBytes/3)}}
	first := attachAs(t, topic, info)
	attachAs(t, topic, info)
	refused(t, topic, info, ErrProducerBusy)
	first.Abandon()
	attachAs(t, topic, info)
}

func TestTrailsAreBoundedTogether(t *testing.T) {
	trails, now := map[string]*trail{}, time.Now()
	for i, length := range []int{50, 50, 5, 200, 200} {
		trail := &trail{}
		if i < 2 {
			trail.waitingSince = now.Add(time.Duration(i) * time.Second)
		}
		for offset := range uint64(length) {
			trail.add(sent{offset: offset})
		}
		trails[strconv.Itoa(i)] = trail
	}
	lengths := func(limit int) (all []int) {
		boundTrails(trails, limit)
		for i := range len(trails) {
			all = append(all, trails[strconv.Itoa(i)].sent.Len())
		}
		return all
	}
	require.Equal(t, []int{50, 50, 5, 200, 200}, lengths(505))
	require.Equal(t, []int{0, 50, 5, 200, 200}, lengths(460), "the one that left first goes first")
	require.Equal(t, []int{0, 0, 5, 50, 50}, lengths(105), "then the longest are cut")
	require.EqualValues(t, 150, trails["4"].sent.At(0).offset, "the newest stay")
}
