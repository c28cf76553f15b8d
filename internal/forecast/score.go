package forecast

import "math"

const (
	longMemory   = 48 // windows over which a record is kept: a day
	shortMemory  = 3
	fewestTrials = 8
	// A forecast that has lately been this many times worse than both "same as now" and its own record is set aside at once.
	lapse = 2
)

// trial is a forecast for one window, and the demand seen in that window so far.
type trial struct {
	Window       int64
	Said, Same   float64 // the forecast, and demand when it was made
	Sum, Seconds float64
}

func (t *trial) add(value, seconds float64) {
	t.Sum += value * seconds
	t.Seconds += seconds
}

func (t *trial) mean() float64 { return t.Sum / t.Seconds }

// record holds the recent errors of a forecast and of "same as now".
type record struct {
	Trials           uint32
	Long, LongSame   float32
	Short, ShortSame float32
}

// settle scores a finished trial. Errors are relative and bounded, so that one burst does not decide a day.
func (r *record) settle(t *trial, floor float64) {
	actual := t.mean()
	miss := func(said float64) float32 { return float32(math.Abs(said-actual) / (said + actual + floor)) }
	said, same := miss(t.Said), miss(t.Same)
	r.Trials = min(r.Trials+1, longMemory)
	long, short := 1/float32(r.Trials), 1/float32(min(r.Trials, shortMemory))
	r.Long += long * (said - r.Long)
	r.LongSame += long * (same - r.LongSame)
	r.Short += short * (said - r.Short)
	r.ShortSame += short * (same - r.ShortSame)
}

func (r *record) trusted() bool {
	return r.Trials >= fewestTrials && r.Long < r.LongSame && r.Short <= lapse*max(r.ShortSame, r.Long)
}
