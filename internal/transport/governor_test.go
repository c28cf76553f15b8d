package transport

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// bottleneck is a path with one queue, simulated in steps of a millisecond. TCP
// is a sender that would keep one round trip's worth in that queue.
type bottleneck struct {
	governor
	trip         time.Duration
	capacity     float64
	live         bool
	jitterMillis int

	now    time.Time
	queued float64
	pongs  map[time.Time]time.Duration
	noise  *rand.Rand
}

func newBottleneck(trip time.Duration, capacity float64) *bottleneck {
	b := &bottleneck{trip: trip, capacity: capacity, live: true, jitterMillis: 3, now: time.Unix(1, 0), pongs: map[time.Time]time.Duration{}, noise: rand.New(rand.NewPCG(1, 2))}
	b.timed(b.now, trip)
	return b
}

// run returns the share of the capacity that was used, and the mean time in the queue.
func (b *bottleneck) run(length time.Duration) (used float64, queue time.Duration) {
	steps, drained := int(length/time.Millisecond), b.capacity/1000
	for i := range steps {
		b.now = b.now.Add(time.Millisecond)
		sent := min(2*drained, max(b.capacity*b.trip.Seconds()-b.queued+drained, 0))
		if b.pace.rate > 0 {
			sent = min(sent, b.pace.rate/1000)
		}
		if b.bulk += int(sent); b.live {
			b.governor.live++
		}
		used += min(b.queued+sent, drained) / drained / float64(steps)
		b.queued = max(b.queued+sent-drained, 0)
		wait := time.Duration(b.queued / b.capacity * float64(time.Second))
		queue += wait / time.Duration(steps)
		if b.wantsPing(b.now) || i%500 == 0 {
			trip := b.trip + wait + time.Duration(b.noise.IntN(b.jitterMillis))*time.Millisecond
			b.pongs[b.now.Add(trip.Round(time.Millisecond))] = trip
		}
		if trip, due := b.pongs[b.now]; due {
			b.timed(b.now, trip)
		}
	}
	return used, queue
}

func TestGovernorFillsThePathButNotItsQueue(t *testing.T) {
	for _, trip := range []time.Duration{20 * time.Millisecond, 60 * time.Millisecond, 200 * time.Millisecond} {
		b := newBottleneck(trip, 6e6)
		for _, factor := range []float64{1, 0.6, 4} {
			b.capacity *= factor
			b.run(100 * max(trip, minPeriod))
			used, queue := b.run(30 * time.Second)
			require.Greater(t, used, 0.98, "%s, capacity times %v", trip, factor)
			require.Less(t, queue, 2*max(trip/queuePart, minQueue)+b.jitter, "%s, capacity times %v", trip, factor)
		}
	}
}

func TestGovernorDoesNotYieldToJitter(t *testing.T) {
	b := newBottleneck(60*time.Millisecond, 6e6)
	b.jitterMillis = 40
	used, _ := b.run(time.Minute)
	require.Greater(t, used, 0.95)
}

func TestGovernorTakesALongerPathForWhatItIs(t *testing.T) {
	b := newBottleneck(60*time.Millisecond, 6e6)
	b.run(10 * time.Second)
	b.trip = 150 * time.Millisecond
	b.run(20 * time.Second)
	used, _ := b.run(10 * time.Second)
	require.Greater(t, used, 0.98)
}

func TestGovernorLeavesAloneWhatNeedsNoPace(t *testing.T) {
	near := newBottleneck(time.Millisecond, 6e6)
	near.run(10 * time.Second)
	require.Zero(t, near.pace.rate)

	far := newBottleneck(60*time.Millisecond, 6e6)
	far.run(10 * time.Second)
	require.Positive(t, far.pace.rate)
	far.live = false
	far.run(5 * time.Second)
	require.Zero(t, far.pace.rate)
}
