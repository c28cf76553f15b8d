package policy

import (
	"math"
	"time"
)

// Rate allows so many messages and bytes in each period. Zero is no limit, and a
// zero period is a second.
type Rate struct {
	Messages, Bytes int64
	Period          time.Duration
	// Relative allows that much on top of what is being published: see Limiter.Earn.
	Relative bool
}

// Limited reports whether the rate holds anything back.
func (r Rate) Limited() bool { return r.Messages > 0 || r.Bytes > 0 }

func (r Rate) period() float64 {
	if r.Period <= 0 {
		return float64(time.Second)
	}
	return float64(r.Period)
}

// Limiter is a token bucket that holds one period's worth. It takes the rate with
// each call, so it follows a change of policy at once. The zero value is a full
// bucket. It is not safe for concurrent use.
type Limiter struct {
	// messages and bytes are what the bucket lacked of being full, at that time.
	messages, bytes float64
	at              time.Time
}

// Wait is how long it takes until one more message may pass: 0 if it may now.
func (l *Limiter) Wait(rate Rate, now time.Time) time.Duration {
	l.refill(rate, now)
	periods := max(periodsOwed(l.messages, rate.Messages), periodsOwed(l.bytes, rate.Bytes))
	return time.Duration(math.Ceil(min(periods*rate.period(), float64(longest))))
}

// Spend takes what has passed out of the bucket, which may go into debt: an entry
// larger than the bucket passes, and those after it wait the longer.
func (l *Limiter) Spend(rate Rate, now time.Time, messages, bytes int64) {
	l.refill(rate, now)
	l.messages += float64(messages)
	l.bytes += float64(bytes)
}

// Earn puts what was just published into the bucket, if the rate is Relative.
func (l *Limiter) Earn(rate Rate, now time.Time, messages, bytes int64) {
	if rate.Relative {
		l.Spend(rate, now, -messages, -bytes)
	}
}

func (l *Limiter) refill(rate Rate, now time.Time) {
	if !rate.Limited() {
		*l = Limiter{}
		return
	}
	var periods float64
	if now.After(l.at) {
		periods, l.at = float64(now.Sub(l.at))/rate.period(), now
	}
	l.messages, l.bytes = repaid(l.messages, rate.Messages, periods), repaid(l.bytes, rate.Bytes, periods)
}

// repaid is what a bucket lacks after some time. What Earn put in beyond its
// capacity fades instead, so that it cannot pile up into a later burst.
func repaid(lacking float64, perPeriod int64, periods float64) float64 {
	switch {
	case perPeriod <= 0:
		return 0
	case lacking < 0:
		return lacking * max(0, 1-periods)
	}
	return max(0, lacking-periods*float64(perPeriod))
}

func periodsOwed(lacking float64, perPeriod int64) float64 {
	// The slack keeps rounding from asking for a second wait of a nanosecond.
	if short := lacking + 1 - float64(perPeriod); perPeriod > 0 && short > 1e-6 {
		return short / float64(perPeriod)
	}
	return 0
}
