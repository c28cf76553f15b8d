package main

import (
	"math"
	"time"

	"github.com/longhaul-mq/longhaul/internal/forecast"
)

// accuracy is how well a model forecasts one trace, from its first sample on.
// Errors are mean absolute errors in the next half hour's mean, in the trace's own unit.
type accuracy struct {
	Trace string `json:"trace"`
	// Error is that of the model while it is trusted, and of "same as now" otherwise.
	Error     float64 `json:"error"`
	SameAsNow float64 `json:"sameAsNow"`
	// LastHalfHour is the error of the last half hour's mean: what smoothing alone would give.
	LastHalfHour float64 `json:"lastHalfHour"`
	// Trusted is the share of samples at which the model was trusted.
	Trusted float64 `json:"trustedShare"`

	said, came []sample
}

func measureAccuracy(t *trace) accuracy {
	a := accuracy{Trace: t.name}
	sums := make([]float64, len(t.samples)+1)
	for i, s := range t.samples {
		sums[i+1] = sums[i] + s.value
	}
	mean := func(from, to int) float64 { return (sums[to] - sums[from]) / float64(to-from) }

	var model forecast.Model
	spacing := t.spacing()
	horizon := max(forecast.Horizon, spacing)
	oldest, end := 0, 0
	for i, s := range t.samples {
		model.Observe(s.at, s.value)
		for oldest < i && s.at.Sub(t.samples[oldest].at) >= forecast.Horizon-min(spacing, time.Minute)/2 {
			oldest++
		}
		for end < len(t.samples) && t.samples[end].at.Sub(s.at) < horizon+spacing/2 {
			end++
		}
		if end == i+1 {
			continue // A gap follows, or the end.
		}
		said, came := s.value, mean(i+1, end)
		if model.Trusted() {
			said = model.Predict()
			a.Trusted++
		}
		a.Error += math.Abs(said - came)
		a.SameAsNow += math.Abs(s.value - came)
		a.LastHalfHour += math.Abs(mean(oldest, i+1) - came)
		a.said, a.came = append(a.said, sample{s.at, said}), append(a.came, sample{s.at, came})
	}
	for _, sum := range []*float64{&a.Error, &a.SameAsNow, &a.LastHalfHour, &a.Trusted} {
		*sum /= float64(max(1, len(a.said)))
	}
	return a
}
