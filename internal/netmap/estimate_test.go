package netmap

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/transport"
)

const ms = time.Millisecond

func TestTheRoundTripFollowsThePathAndNotItsQueues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var trip trips
	var published time.Duration
	for _, base := range []time.Duration{60 * ms, 300 * ms, 20 * ms} {
		changes := 0
		for i := range 1000 {
			took := base + time.Duration(random.Int64N(int64(base/20)))
			if i%4 != 0 {
				took += time.Duration(random.Int64N(int64(500 * ms)))
			}
			trip.timed(took, 0)
			if next := steady(published, trip.estimate(), ms); next != published {
				published, changes = next, changes+1
			}
			if i >= tripSamples {
				require.InEpsilon(t, base, published, 0.15)
			}
		}
		require.LessOrEqual(t, changes, 2)
	}
}

func TestAPausedNodeDoesNotLengthenThePathOrHideAChange(t *testing.T) {
	var trip trips
	trip.timed(60*ms, 0)
	for range 50 {
		trip.timed(145*ms, 100*ms)
	}
	require.Equal(t, 60*ms, trip.estimate())
	require.True(t, trip.rough())
	for range tripSamples {
		trip.timed(385*ms, 100*ms)
	}
	require.Equal(t, 285*ms, trip.estimate())

	var best shortest
	best.offer(285*ms, true)
	best.offer(300*ms, false)
	best.offer(0, false)
	best.offer(10*ms, true)
	require.Equal(t, shortest{trip: 300 * ms}, best)
}

func TestLossIsUnknownUntilCountedAndFades(t *testing.T) {
	var l losses
	after := func(seconds int, packets, lost uint64) (float64, bool) {
		for range seconds {
			l.counted(packets, lost)
		}
		return l.estimate()
	}
	_, known := after(1, 20, 1)
	require.False(t, known)
	loss, known := after(2, 25, 0)
	require.True(t, known)
	require.Zero(t, loss)
	loss, _ = after(5, 1000, 30)
	require.InDelta(t, 0.03, loss, 0.002)
	loss, _ = after(15, 1000, 0)
	require.Less(t, loss, 0.003)
}

func TestOnlyAPathThatHeldTrafficBackHasABandwidth(t *testing.T) {
	var w width
	now := at(0)
	flow := func(seconds int, rate float64, full bool) float64 {
		for range seconds {
			now = now.Add(time.Second)
			w.flowed(now, rate, full)
		}
		return w.estimate(now)
	}
	require.Zero(t, flow(10, 5e6, false))
	require.Zero(t, flow(1, 1e6, true))
	require.InEpsilon(t, 10e6, flow(3, 10e6, true), 0.01)
	require.InEpsilon(t, 10e6, flow(1, 2e6, true), 0.01, "the transfer ended within that second")
	require.InEpsilon(t, 10e6, flow(10, 1e3, false), 0.01)
	w.timed(now, wide)
	require.Positive(t, w.estimate(now), "trains cannot see such a limit")
	require.Zero(t, flow(1, 30e6, false), "more got through")
	require.InEpsilon(t, 6e6, flow(3, 6e6, true), 0.01)
	require.Zero(t, flow(30, 0, false))
}

func TestTrainsMustAgreeToChangeTheBandwidth(t *testing.T) {
	var w width
	trains := func(rates ...float64) float64 {
		for _, rate := range rates {
			w.timed(at(0), rate)
		}
		return w.estimate(at(0))
	}
	require.Zero(t, trains(1e6, 1e6, wide, 1e6, 3e6, 0.2e6, wide))
	require.Equal(t, 1e6, trains(0.9e6, 1.1e6, 1e6))
	require.Equal(t, 1e6, trains(wide, wide, 1.2e6))
	w.flowed(at(0), 0.8e6, true)
	w.flowed(at(0), 0.8e6, true)
	require.Equal(t, 0.8e6, w.estimate(at(0)))
	require.Zero(t, trains(wide, wide, wide))
}

func TestATrainThatTCPMayHaveSlowedIsIgnored(t *testing.T) {
	for sender, want := range map[transport.TCP]bool{
		{Window: 14480, Pace: 200e3}: true, {Window: 14480}: true, {Window: 14480, Pace: 1e6}: false, {Window: 4344, Pace: 50e3}: false,
	} {
		rate, ok := trainRate(12*ms, sender)
		require.Equal(t, want, ok, sender)
		require.InEpsilon(t, 1e6, rate, 0.05)
	}
}

func TestTrainsKeepToTheirBudget(t *testing.T) {
	for urgent, want := range map[bool]int{false: 120, true: 150 + trainsToChange - 1} {
		var table timetable
		sent := 0
		for second := range 600 {
			if table.departs(at(1000*second), urgent) {
				sent++
			}
		}
		require.Equal(t, want, sent)
	}
}
