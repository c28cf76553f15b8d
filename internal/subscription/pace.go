package subscription

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

// topicLimiter holds all of a topic's subscriptions on one broker to its dispatch
// rate. Its lock is taken inside every other.
type topicLimiter struct {
	mu sync.Mutex
	limiter
}

// limiter is a policy.Limiter that also follows what is published, for a rate that
// is relative to that.
type limiter struct {
	policy.Limiter
	// end is where the topic ended at the time seen.
	end  uint64
	seen time.Time
}

// growth is a topic's end, and the mean sizes from which to estimate what lies there.
type growth struct {
	end                      uint64
	entryBytes, messageBytes int
}

// earn credits what was published since the last call, or in the last period if
// that call was earlier.
func (l *limiter) earn(rate policy.Rate, now time.Time, g growth) {
	if rate.Relative && g.end > l.end {
		period := cmp.Or(rate.Period, time.Second)
		bytes := float64(g.end-l.end) * float64(g.entryBytes) * float64(period) / float64(max(now.Sub(l.seen), period))
		l.Earn(rate, now, int64(math.Round(bytes/float64(g.messageBytes))), int64(bytes))
	}
	l.end, l.seen = max(l.end, g.end), now
}

// pacer applies the dispatch rates to one subscription.
type pacer struct {
	topic *topicLimiter
	own   limiter

	// The rest is about the current pass. rules is nil if no rate applies.
	rules *policy.Effective
	now   time.Time
	// until is when dispatch may go on, in Unix milliseconds, or 0 if it may now.
	until int64
}

// begin starts a pass.
func (p *pacer) begin(rules *policy.Effective, now time.Time, g growth) {
	p.rules, p.until = nil, 0
	if !rules.DispatchRate.Limited() && !rules.SubscriptionDispatchRate.Limited() {
		return
	}
	p.rules, p.now = rules, now
	p.own.earn(rules.SubscriptionDispatchRate, now, g)
	p.topic.mu.Lock()
	p.topic.earn(rules.DispatchRate, now, g)
	p.topic.mu.Unlock()
	p.spend(0, 0)
}

// spend accounts for a delivery while a rate applies.
func (p *pacer) spend(messages, bytes int64) {
	p.own.Spend(p.rules.SubscriptionDispatchRate, p.now, messages, bytes)
	wait := p.own.Wait(p.rules.SubscriptionDispatchRate, p.now)
	p.topic.mu.Lock()
	p.topic.Spend(p.rules.DispatchRate, p.now, messages, bytes)
	wait = max(wait, p.topic.Wait(p.rules.DispatchRate, p.now))
	p.topic.mu.Unlock()
	if wait > 0 {
		p.until = p.now.Add(wait).UnixMilli() + 1
	}
}
