package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// chartOf has regions e, f, w and z, the last three at these round trips from all others.
func chartOf(roundTrips ...float64) *navigator.Map {
	m := &navigator.Map{}
	for _, name := range letters("efwz") {
		m.Regions = append(m.Regions, navigator.Region{Name: name, Stores: 1, Storage: 0.08, Egress: []float64{0.02, 0.02, 0.02, 0.02}})
	}
	m = m.Clone()
	for from := range m.Paths {
		for to := range from {
			m.Paths[from][to].RoundTrip, m.Paths[to][from].RoundTrip = roundTrips[from-1], roundTrips[from-1]
		}
	}
	return m
}

func TestRegionsChangeOnlyForAClearGain(t *testing.T) {
	current := sealedOn("e1 f1 w1", log.Rule{}).Ensemble
	latency, cost := navigator.Policy{Goal: navigator.Latency}, navigator.Policy{Goal: navigator.Cost}
	require.ElementsMatch(t, letters("efz"), rank(chartOf(20, 64, 58), "e", latency, nil, nil))
	require.ElementsMatch(t, letters("efw"), rank(chartOf(20, 64, 58), "e", latency, nil, current))
	require.ElementsMatch(t, letters("ewz"), rank(chartOf(120, 40, 58), "e", latency, nil, sealedOn("e1 f1", log.Rule{}).Ensemble))
	require.ElementsMatch(t, letters("efw"), rank(chartOf(20, 120, 58), "e", latency, nil, current), "no ack waits for the third")

	lossy := chartOf(20, 40, 58)
	lossy.Paths[0][1].Loss, lossy.Paths[0][2].Loss = 0.2, 0.2
	require.Equal(t, letters("ez"), rank(lossy, "e", latency, nil, current)[:2])

	cheap := chartOf(20, 40, 58)
	cheap.Regions[0].Egress[3] = 0.001
	require.Equal(t, letters("ez"), rank(cheap, "e", cost, nil, current)[:2])

	consumed := []navigator.Demand{
		{Region: 0, Published: navigator.Rate{Bytes: 1e6, Entries: 1e3}}, {Region: 3, Consumed: navigator.Rate{Bytes: 1e6, Entries: 1e3}},
	}
	require.ElementsMatch(t, letters("efz"), rank(chartOf(20, 40, 58), "e", navigator.Policy{}, consumed, nil), "a copy saves the feed")
}

func TestARivalMustLast(t *testing.T) {
	// rolledAfter asks at a pace for a minute, and returns when a rival first prevailed.
	rolledAfter := func(pace time.Duration, better func(asked int) string) (after time.Duration, asked int) {
		var r rival
		for ; after < time.Minute; after += pace {
			if r.prevails(now.Add(after), func() string { asked++; return better(asked) }) {
				break
			}
		}
		return after, asked
	}
	steady := func(int) string { return "e,z" }
	after, asked := rolledAfter(200*time.Millisecond, steady)
	require.Equal(t, rivalEvery+rivalFor, after)
	require.Equal(t, 6, asked)

	after, _ = rolledAfter(200*time.Millisecond, func(asked int) string { return []string{"e,z", "e,z", "", "e,w"}[asked%4] })
	require.Equal(t, time.Minute, after, "noise")

	after, asked = rolledAfter(20*time.Second, steady)
	require.Equal(t, time.Minute, after, "an idle topic")
	require.Zero(t, asked)
}
