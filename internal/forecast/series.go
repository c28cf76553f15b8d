package forecast

import (
	"math"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

const (
	// entryBytes is how many bytes an entry counts for when demand is made one number.
	entryBytes = 1024
	// Demand below idle, in those units a second, is none.
	idle = 1e-3

	// Smoothing's memories, in seconds.
	quickMemory  = 8
	latelyMemory = 120
	noiseMemory  = 120
	steadyMemory = 900
)

// rates are bytes and entries a second, published and then consumed.
type rates [4]float64

func ratesOf(d navigator.Demand) rates {
	r := rates{d.Published.Bytes, d.Published.Entries, d.Consumed.Bytes, d.Consumed.Entries}
	for i, x := range r {
		if !(x > 0 && x <= huge/(4*entryBytes)) {
			r[i] = 0
		}
	}
	return r
}

func (r rates) demand(region int) navigator.Demand {
	return navigator.Demand{
		Region:    region,
		Published: navigator.Rate{Bytes: r[0], Entries: r[1]},
		Consumed:  navigator.Rate{Bytes: r[2], Entries: r[3]},
	}
}

func (r rates) size() float64 { return r[0] + r[2] + entryBytes*(r[1]+r[3]) }

func (r rates) plus(other rates, times float64) rates {
	for i := range r {
		r[i] += times * other[i]
	}
	return r
}

func (r rates) towards(other rates, share float64) rates { return r.plus(other.plus(r, -1), share) }

func (r rates) resized(size float64) rates {
	if r.size() == 0 {
		return r
	}
	return rates{}.plus(r, size/max(r.size(), 1e-200))
}

// smoother averages over minutes while demand is steady, and starts again from
// the last few seconds when demand changes by more than its noise explains.
type smoother struct {
	mean, quick rates
	// lately is the size over two minutes. Models learn from it, because mean lags a slow rise.
	lately      float64
	last, noise float64
	age, since  float64 // seconds in all, and since the last change
}

func (s *smoother) add(raw rates, elapsed float64) {
	if s.age == 0 {
		*s = smoother{mean: raw, quick: raw, lately: raw.size(), last: raw.size(), age: elapsed, since: elapsed}
		return
	}
	s.age += elapsed
	s.since += elapsed
	quickShare := -math.Expm1(-elapsed / quickMemory)
	s.quick = s.quick.towards(raw, quickShare)
	s.mean = s.mean.towards(raw, min(1, elapsed/min(s.since, steadyMemory)))

	quickNoise := s.noise * math.Sqrt(quickShare/(2-quickShare))
	if math.Abs(s.quick.size()-s.mean.size()) > 4*quickNoise+s.mean.size()/10 {
		s.mean, s.since = s.quick, quickMemory
	}
	s.noise += share(elapsed, s.age, noiseMemory) * (math.Abs(raw.size()-s.last) - s.noise)
	s.lately += min(1, elapsed/min(s.age, latelyMemory)) * (raw.size() - s.lately)
	s.last = raw.size()
}

// series is the demand of one region on one topic, or on a whole namespace.
type series struct {
	region string
	raw    rates // this round's
	now    smoother
	recent rates   // a running mean over a window
	usual  float64 // and the size over a day, by which models are given out
	active float64 // when there last was demand

	model *Model
	ahead float64 // the model's forecast of the size, or negative if there is none to trust

	// A topic without a model follows its namespace, and keeps score of that.
	namespace *series
	trial     trial
	record    record
}

// advance takes in raw, and clears it for the next round.
func (s *series) advance(r round) {
	if s.raw.size() > idle {
		s.active = r.now
	}
	s.now.add(s.raw, r.elapsed)
	s.raw = rates{}
	size := s.now.mean.size()
	s.recent = s.recent.towards(s.now.mean, r.recentShare)
	s.usual += r.usualShare * (size - s.usual)

	s.ahead = -1
	if s.model != nil {
		s.model.Observe(r.at, s.now.lately)
		if s.model.Trusted() {
			s.ahead = s.model.Predict()
		}
	}
}

// forecast gives the rates expected, and whether they are anything but "same as now".
// It is called once a round, after the series and its namespace have advanced.
func (s *series) forecast(r round) (rates, bool) {
	if s.ahead >= 0 {
		return s.recent.resized(s.ahead), true
	}
	whole := s.namespace
	if s.model != nil || whole.ahead < 0 || whole.recent.size() == 0 {
		s.trial = trial{}
		return s.now.mean, false
	}
	ahead := s.recent.resized(whole.ahead * min(1, s.recent.size()/whole.recent.size()))
	s.keepScore(r, ahead.size())
	if !s.record.trusted() {
		return s.now.mean, false
	}
	return ahead, true
}

func (s *series) keepScore(r round, said float64) {
	size, n := s.now.mean.size(), windowAt(r.now)
	if s.trial.Window != 0 {
		s.trial.add(s.now.lately, r.elapsed)
	}
	if s.trial.Window == n {
		return
	}
	if s.trial.Seconds >= window/2 && s.trial.Seconds <= longestGap {
		s.record.settle(&s.trial, floorShare*s.usual+tiny)
	}
	s.trial = trial{Window: n, Said: said, Same: size}
}
