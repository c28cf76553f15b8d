package subscription

import (
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

// topicLimiter holds all of a topic's subscriptions on one broker to its dispatch
// rate. Its lock is taken inside every other.
type topicLimiter struct {
	mu sync.Mutex
	policy.Limiter
}

// pacer applies the dispatch rates to one subscription.
type pacer struct {
	topic *topicLimiter
	own   policy.Limiter

	// The rest is about the current pass. rules is nil if no rate applies.
	rules *policy.Effective
	now   time.Time
	// until is when dispatch may go on, in Unix milliseconds, or 0 if it may now.
	until int64
}

func limited(r policy.Rate) bool { return r.Messages > 0 || r.Bytes > 0 }

// begin starts a pass.
func (p *pacer) begin(rules *policy.Effective, now time.Time) {
	p.rules, p.until = nil, 0
	if limited(rules.DispatchRate) || limited(rules.SubscriptionDispatchRate) {
		p.rules, p.now = rules, now
		p.spend(0, 0)
	}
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
