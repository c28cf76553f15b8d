package forecast

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const day = 24 * time.Hour

var monday = time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)

type shape func(since time.Duration) float64

func daily(since time.Duration) float64 {
	return 1000 * math.Exp(1.5*math.Sin(2*math.Pi*since.Hours()/24))
}

func office(since time.Duration) float64 {
	if hour := math.Mod(since.Hours(), 24); hour >= 9 && hour < 17 {
		return 1000
	}
	return 0
}

func noisy(s shape, spread float64) shape {
	random := rand.New(rand.NewPCG(1, 2))
	return func(since time.Duration) float64 { return s(since) * math.Exp(spread*random.NormFloat64()) }
}

// replay feeds a model, and returns its error as a share of that of "same as now" from scoreFrom on.
func replay(m *Model, s shape, step, scoreFrom, end time.Duration) float64 {
	ahead := max(1, int(Horizon/step))
	values := make([]float64, int(end/step)+ahead)
	for i := range values {
		values[i] = s(time.Duration(i)*step - step/2)
	}
	var missed, sameMissed float64
	for i, value := range values[:len(values)-ahead] {
		since := time.Duration(i) * step
		m.Observe(monday.Add(since), value)
		if since < scoreFrom {
			continue
		}
		said, actual := value, 0.0
		if m.Trusted() {
			said = m.Predict()
		}
		for _, next := range values[i+1 : i+1+ahead] {
			actual += next / float64(ahead)
		}
		missed += math.Abs(said - actual)
		sameMissed += math.Abs(value - actual)
	}
	return missed / sameMissed
}

func TestBeatsSameAsNow(t *testing.T) {
	for name, c := range map[string]struct {
		shape
		step, from time.Duration
		atMost     float64
	}{
		"daily":         {daily, 5 * time.Minute, 3 * day, 0.2},
		"every 10 s":    {daily, 10 * time.Second, 3 * day, 0.2},
		"hourly":        {daily, time.Hour, 3 * day, 0.4},
		"noisy daily":   {noisy(daily, 0.2), 5 * time.Minute, 3 * day, 0.7},
		"steady noise":  {noisy(func(time.Duration) float64 { return 50 }, 0.3), 5 * time.Minute, day, 0.5},
		"idle at night": {office, Horizon, 3 * day, 0.5},
		"trend":         {func(since time.Duration) float64 { return 100 * math.Exp(since.Hours()/24) }, 5 * time.Minute, day, 0.5},
		"after bursts": {func(since time.Duration) float64 {
			if since < 4*day && since%(19*time.Hour) > 19*time.Hour-10*time.Minute {
				return 1000 * daily(since)
			}
			return daily(since)
		}, 5 * time.Minute, 6 * day, 0.8},
		"after a step": {func(since time.Duration) float64 {
			if since > 4*day {
				return 1000 * daily(since)
			}
			return daily(since)
		}, 5 * time.Minute, 5 * day, 0.6},
	} {
		t.Run(name, func(t *testing.T) {
			ratio := replay(&Model{}, c.shape, c.step, c.from, c.from+7*day)
			require.Less(t, ratio, c.atMost)
		})
	}
}

func TestKnowsWeekdaysFromWeekends(t *testing.T) {
	week := func(since time.Duration) float64 {
		if since/day%7 >= 5 {
			return 100
		}
		return 100 + office(since)
	}
	atNine := func(days time.Duration) float64 {
		var m Model
		replay(&m, week, Horizon, 0, days*day+9*time.Hour+Horizon)
		return m.Predict()
	}
	require.Greater(t, atNine(35), 700.0, "Monday")
	require.Less(t, atNine(33), 200.0, "Saturday")
}

func TestStepsAsideAndComesBack(t *testing.T) {
	var m Model
	replay(&m, daily, 5*time.Minute, 0, 7*day)
	require.True(t, m.Trusted())

	since := 7 * day
	for ; since < 7*day+4*time.Hour; since += 5 * time.Minute {
		m.Observe(monday.Add(since), 1000)
	}
	require.False(t, m.Trusted(), "the cycle has stopped")
	for ; since < 9*day; since += 5 * time.Minute {
		m.Observe(monday.Add(since), daily(since))
	}
	require.True(t, m.Trusted())
}

func TestDoesNoHarmWhereNothingCanBeLearned(t *testing.T) {
	random, level := rand.New(rand.NewPCG(3, 4)), 1000.0
	walk := func(time.Duration) float64 {
		level *= math.Exp(0.02 * random.NormFloat64())
		return level
	}
	require.Less(t, replay(&Model{}, walk, 5*time.Minute, 0, 14*day), 1.03)
}

func TestKeepsItsCycleThroughGapsAndClockJumps(t *testing.T) {
	for _, jump := range []time.Duration{3 * day, -2 * day, 7000 * day} {
		var m Model
		replay(&m, daily, 5*time.Minute, 0, 7*day)
		since := 7*day + jump
		for end := since + time.Hour; since <= end; since += 5 * time.Minute {
			m.Observe(monday.Add(since), daily(since-150*time.Second))
		}
		require.True(t, m.Trusted(), jump)
		require.InEpsilon(t, daily(since+10*time.Minute), m.Predict(), 0.05, jump)
	}
}

func TestPredictsANumberWhateverItIsFed(t *testing.T) {
	values := []float64{0, 0, 1e-300, 1e-9, 1, 1e9, 1e18, 1e300, -1, math.NaN(), math.Inf(1)}
	steps := []time.Duration{0, time.Millisecond, time.Minute, Horizon, Horizon, Horizon, 2 * time.Hour, -time.Hour, 30 * day}
	for seed := range uint64(20) {
		random, at := rand.New(rand.NewPCG(seed, 0)), monday
		var m Model
		for range 2000 {
			at = at.Add(steps[random.IntN(len(steps))])
			m.Observe(at, values[random.IntN(len(values))])
			said := m.Predict()
			require.True(t, said >= 0 && said <= huge, "seed %d: %v", seed, said)
		}
	}
}
