package forecast

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

var eastWest = &navigator.Map{Regions: []navigator.Region{{Name: "east"}, {Name: "west"}}}

func publishing(name string, region int, bytes float64) navigator.Topic {
	return navigator.Topic{Name: "persistent://acme/shop/" + name, Demand: []navigator.Demand{{Region: region, Published: navigator.Rate{Bytes: bytes}}}}
}

func update(tracker *Tracker, since time.Duration, topics ...navigator.Topic) []navigator.Topic {
	tracker.Update(monday.Add(since), eastWest, topics)
	return topics
}

func shop(tracker *Tracker, since time.Duration) []navigator.Topic {
	load := daily(since - 150*time.Second)
	return update(tracker, since, publishing("big", 0, 100*load), publishing("small", 0, load), publishing("flat", 0, 10))
}

func trained() *Tracker {
	tracker := NewTracker(Options{Models: 2})
	for since := time.Duration(0); since < 5*day; since += 5 * time.Minute {
		shop(tracker, since)
	}
	return tracker
}

func TestSmallTopicsFollowTheirNamespaceOnlyIfThatHelps(t *testing.T) {
	tracker := trained()
	topics := shop(tracker, 5*day)
	require.Equal(t, Status{Models: 2, Trusted: 2}, tracker.Status())
	ahead := daily(5*day + Horizon/2)
	require.InEpsilon(t, 100*ahead, topics[0].Forecast[0].Published.Bytes, 0.03)
	require.InEpsilon(t, ahead, topics[1].Forecast[0].Published.Bytes, 0.03)
	require.Empty(t, topics[2].Forecast)
}

func TestModelsSurviveARestart(t *testing.T) {
	before := trained()
	saved, err := before.MarshalBinary()
	require.NoError(t, err)
	after := NewTracker(Options{Models: 2})
	require.NoError(t, after.UnmarshalBinary(saved))

	flipped := slices.Clone(saved)
	flipped[100] ^= 1
	for _, bad := range [][]byte{nil, saved[:5], saved[:len(saved)-1], flipped} {
		require.ErrorContains(t, after.UnmarshalBinary(bad), "damaged")
	}
	require.ErrorContains(t, after.UnmarshalBinary([]byte{9}), "version 9")

	require.InEpsilon(t, shop(before, 5*day)[0].Forecast[0].Published.Bytes, shop(after, 5*day)[0].Forecast[0].Published.Bytes, 1e-6)
}

func TestSmoothsNoiseAndFollowsChange(t *testing.T) {
	tracker, load := NewTracker(Options{}), noisy(func(time.Duration) float64 { return 1000 }, 0.2)
	since, far := time.Duration(0), 0
	for ; since < time.Hour; since += 2 * time.Second {
		if now := update(tracker, since, publishing("a", 0, load(since)))[0].Demand[0].Published.Bytes; now < 920 || now > 1120 {
			far++
		}
	}
	require.Less(t, far, 50, "of 1,800 rounds")

	var demand []navigator.Demand
	for end := since + 20*time.Second; since < end; since += 2 * time.Second {
		demand = update(tracker, since, publishing("a", 1, load(since)))[0].Demand
	}
	require.Less(t, demand[0].Published.Bytes, 350.0)
	require.Greater(t, demand[1].Published.Bytes, 850.0)
}

func TestRegionsAreKnownByNameAndAMissedRoundChangesNothing(t *testing.T) {
	tracker := NewTracker(Options{})
	update(tracker, 0, publishing("a", 1, 1000))
	update(tracker, 5*time.Second)
	topics := []navigator.Topic{publishing("a", 0, 1000)}
	tracker.Update(monday.Add(10*time.Second), &navigator.Map{Regions: eastWest.Regions[1:]}, topics)
	require.Equal(t, publishing("a", 0, 1000).Demand, topics[0].Demand)
}

func TestStateIsBounded(t *testing.T) {
	tracker := NewTracker(Options{})
	var topics []navigator.Topic
	for i := range 2000 {
		topics = append(topics, publishing(fmt.Sprintf("orders-%050d", i), i%2, float64(1+i)))
	}
	update(tracker, 0, topics...)
	require.Equal(t, DefaultModels, tracker.Status().Models)
	saved, err := tracker.MarshalBinary()
	require.NoError(t, err)
	require.Less(t, len(saved), 1<<20)

	for since := time.Hour; since < 9*day; since += 2 * time.Hour {
		update(tracker, since)
	}
	require.Zero(t, tracker.series)
	require.Empty(t, tracker.topics)
	require.Empty(t, tracker.namespaces)
}

func BenchmarkUpdate100000Topics(b *testing.B) {
	tracker, since := NewTracker(Options{}), time.Duration(0)
	measured := make([]navigator.Topic, 100_000)
	for i := range measured {
		measured[i] = publishing(fmt.Sprint(i), 0, float64(1+i))
		measured[i].Demand = append(measured[i].Demand, navigator.Demand{Region: 1, Consumed: navigator.Rate{Bytes: 100}})
	}
	update(tracker, since, slices.Clone(measured)...)
	for b.Loop() {
		since += 2 * time.Second
		update(tracker, since, slices.Clone(measured)...)
	}
}
