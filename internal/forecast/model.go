// Package forecast turns measured demand into what the navigator plans with: the
// demand now, smoothed, and the demand expected over the next half hour.
//
// A Model learns one series as it arrives, in about 1.4 KB. It works on
// logarithms, so that a burst of 1,000 times is a mild outlier. It keeps a daily
// and a weekly cycle, and running means over minutes, hours and a day, whose gaps
// give the trend. Each of these hints at the coming change, and a regression
// learns what each hint is worth for this series. Every half hour the model
// scores its last forecast and "same as now" against what came, and it is
// trusted only while it is ahead.
//
// A Tracker holds a bounded number of models for a whole cluster. The pilot and
// the evaluation in bench/placement both plan through it.
//
// Nothing here does I/O or reads a clock, and nothing is safe for concurrent use.
// Cycles are in UTC; after a change to summer time they are relearned. Saved
// state is described in state.go.
package forecast

import (
	"math"
	"time"
)

// Horizon is how far ahead a forecast looks. It is also the window by which models learn.
const Horizon = 30 * time.Minute

const (
	// Across a longer silence, nothing is learned from the last forecast.
	longestGap = 3 * 3600
	// Demand below this share of the typical is much the same as none.
	floorShare = 0.05
	tiny       = 1e-12
	huge       = 1e18

	// A window this many usual surprises from the cycle is an outlier, and two in a row are a step.
	outlier       = 4
	leastSurprise = 0.02
	// One window may teach the cycle this much, or an outlier's worth if that is more.
	lesson = 1
)

// The running means' memories, in seconds.
var (
	plainMemories = [...]float64{20 * 60, 3 * 3600}
	restMemories  = [...]float64{20 * 60, 3 * 3600, 24 * 3600}
)

const (
	weekRestMemory = 3600
	baseMemory     = float64(3 * windowsADay) // in windows
)

// Model forecasts one series. The zero Model is ready to use.
type Model struct{ s state }

// state has a fixed size and exported fields, so that encoding/binary can save it.
// A level is the logarithm of demand.
type state struct {
	Last, Step float64 // when the last value came, and for how long it stands, in seconds
	Value      float64
	Age        float64 // seconds observed since there first was demand
	Typical    float64

	Plain    [len(plainMemories)]float64 // running means of the level
	Rest     [len(restMemories)]float64  // of the level less the daily cycle
	WeekRest float64                     // of the level less both cycles
	RestAge  float64
	Surprise float64 // how far a window usually is from the cycle
	Outliers int8    // in a row; negative when below

	Base  float64 // how far the level is above the cycle for good
	Away  uint8   // for how many windows it has been far from that
	Cycle cycle
	Blend blend

	Trial  trial
	Hints  hints   // what Trial's forecast was made from
	Levels float64 // the sum of level times seconds in Trial
	Record record
}

// Observe takes the mean demand since the last call. Calls may be seconds or up to three
// hours apart. Longer gaps and a clock that is set back lose only the forecast that was
// being scored. A value that is negative or not a number is passed over.
func (m *Model) Observe(at time.Time, value float64) {
	s, now := &m.s, seconds(at)
	if !(value >= 0 && value <= huge) || now == s.Last {
		return
	}
	elapsed := now - s.Last
	if s.Age == 0 {
		if value > tiny {
			s.start(now, value)
		}
		return
	}
	if elapsed < 0 || elapsed > longestGap {
		s.Trial = trial{}
		s.absorb(now, value, max(elapsed, s.Step))
		return
	}

	step := elapsed
	if s.Step > 0 {
		step = min(elapsed, 2*s.Step) // A few missing values do not make the next one weigh more.
	}
	if n := windowAt(now - step/2); n != s.Trial.Window || s.Trial.Seconds == 0 {
		if s.Trial.Seconds > 0 {
			s.settle()
		}
		s.Hints, s.Levels = s.hints(), 0
		s.Trial = trial{Window: n, Said: m.Predict(), Same: s.Value}
	}
	s.Step = step
	s.Trial.add(value, step)
	s.Levels += s.level(value) * step
	s.absorb(now, value, elapsed)
}

// Predict gives the mean demand expected over the Horizon that follows the last value.
func (m *Model) Predict() float64 {
	s := &m.s
	if s.Age == 0 {
		return 0
	}
	hints := s.hints()
	return max(0, min(huge, math.Exp(s.level(s.Value)+s.Blend.change(&hints))-s.floor()))
}

// Trusted reports whether Predict has lately been better than "same as now".
func (m *Model) Trusted() bool { return m.s.Record.trusted() }

func seconds(at time.Time) float64 { return float64(at.UnixMilli()) / 1000 }

func (s *state) floor() float64 { return floorShare*s.Typical + tiny }

func (s *state) level(value float64) float64 { return math.Log(value + s.floor()) }

func (s *state) start(now, value float64) {
	s.Last, s.Value, s.Typical, s.Age, s.Surprise = now, value, value, tiny, 0.25
	for i := range s.Plain {
		s.Plain[i] = s.level(value)
	}
}

// share is the weight of the last elapsed seconds in a running mean. While the
// mean is younger than its memory, it is a plain average.
func share(elapsed, age, memory float64) float64 {
	return max(-math.Expm1(-elapsed/memory), min(1, elapsed/age))
}

func (s *state) absorb(now, value, elapsed float64) {
	if elapsed <= 0 {
		elapsed = tiny
	}
	s.Last, s.Value = now, value
	s.Age += elapsed
	s.Typical += share(elapsed, s.Age, 3*24*3600) * (min(value, 20*s.Typical+tiny) - s.Typical)

	level := s.level(value)
	for i, memory := range plainMemories {
		s.Plain[i] += share(elapsed, s.Age, memory) * (level - s.Plain[i])
	}
	daily, weekly, known := s.Cycle.at(now - s.Step/2)
	if !known {
		return
	}
	s.RestAge += elapsed
	for i, memory := range restMemories {
		s.Rest[i] += share(elapsed, s.RestAge, memory) * (level - daily - s.Rest[i])
	}
	s.WeekRest += share(elapsed, s.RestAge, weekRestMemory) * (level - daily - weekly - s.WeekRest)
}

func (s *state) hints() hints {
	level := s.level(s.Value)
	h := hints{float32(s.Plain[0] - level), float32(s.Plain[1] - level)}
	daily, weekly, known := s.Cycle.at(s.Last - s.Step/2)
	nextDaily, nextWeekly, nextKnown := s.Cycle.at(s.Last + max(window, s.Step)/2)
	if known && nextKnown && s.RestAge > 0 {
		h[2], h[3] = float32(nextDaily-daily), float32(nextWeekly-weekly)
		h[4] = float32(s.WeekRest + daily + weekly - level)
		for i, rest := range s.Rest {
			h[5+i] = float32(rest + daily - level)
		}
	}
	return h
}

// settle learns from the window that has ended.
func (s *state) settle() {
	if s.Trial.Seconds < window/2 {
		return // Too little of it was seen.
	}
	s.Record.settle(&s.Trial, s.floor())
	usualError := max(2*float64(s.Record.Long), leastSurprise/10)
	s.Blend.learn(&s.Hints, s.level(s.Trial.mean())-s.level(s.Trial.Same), usualError)

	level, limit := s.Levels/s.Trial.Seconds, outlier*max(s.Surprise, leastSurprise)
	lasting := &s.Rest[len(s.Rest)-1]
	if daily, weekly, known := s.Cycle.in(s.Trial.Window); known {
		surprise := level - daily - *lasting
		s.Surprise += (min(math.Abs(surprise), limit) - s.Surprise) / longMemory
		if s.stepped(surprise, limit) {
			s.Plain[1], s.Rest[1], s.WeekRest, *lasting = level, level-daily, level-daily-weekly, level-daily
		}
		s.rebase(level-daily-weekly, limit)
	}
	// A value that stands for hours teaches every window that it covers.
	covered := max(1, int64(math.Ceil(s.Step/window)))
	for n := range covered {
		s.Cycle.learn(s.Trial.Window-covered/2+n, level-s.Base, max(limit, lesson))
	}
}

// stepped reports whether this is the second outlier in a row on one side.
func (s *state) stepped(surprise, limit float64) bool {
	var side int8
	if math.Abs(surprise) > limit {
		side = int8(math.Copysign(1, surprise))
	}
	if side != 0 && side == s.Outliers {
		s.Outliers = 0
		return true
	}
	s.Outliers = side
	return false
}

// rebase follows the level slowly. What lasts half a day is a new level; anything
// shorter may come again tomorrow, and is left for the cycle to learn.
func (s *state) rebase(rest, limit float64) {
	s.Base += clamp(rest-s.Base, limit) / baseMemory
	if s.Away++; math.Abs(rest-s.Base) <= limit {
		s.Away = 0
	} else if int64(s.Away) > windowsADay/2 {
		s.Base, s.Away = s.WeekRest, 0
	}
}
