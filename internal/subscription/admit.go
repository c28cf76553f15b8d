package subscription

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

// The methods of this file apply the topic's policies to a new consumer or
// subscription, under the Set's lock.

// admitCreation says why a consumer may not create its subscription.
func (s *Set) admitCreation(o *Options) error {
	if o.Durable && !s.host.Policy().AutoCreateSubscriptions {
		return fmt.Errorf("%w: %q, and the topic's policy does not let consumers create it", ErrNotFound, o.Subscription)
	}
	return s.admitConsumer(o, nil)
}

// admitSubscription says why there may not be another durable subscription.
func (s *Set) admitSubscription() error {
	limit := s.host.Policy().MaxSubscriptions
	if limit <= 0 {
		return nil
	}
	durable := 0
	for _, sub := range s.subs {
		if sub.durable {
			durable++
		}
	}
	if durable >= limit {
		return fmt.Errorf("%w: the topic has reached its limit of %d subscriptions", ErrInvalid, limit)
	}
	return nil
}

// admitConsumer says why a consumer may not join its subscription's others.
func (s *Set) admitConsumer(o *Options, others []*Consumer) error {
	p := s.host.Policy()
	if len(p.SubscriptionTypes) > 0 && !slices.Contains(p.SubscriptionTypes, o.Type.String()) {
		return fmt.Errorf("%w: the topic allows subscriptions of type %s, and not %v", ErrInvalid, strings.Join(p.SubscriptionTypes, ", "), o.Type)
	}
	if limit := p.MaxConsumersPerSubscription; limit > 0 && len(others) >= limit {
		return tooMany("Subscription", limit, others)
	}
	if limit := p.MaxConsumers; limit > 0 && s.consumersAnywhere() >= limit {
		return tooMany("Topic", limit, others)
	}
	if l := s.subscribers.limiters[subscriberOf(o)]; l != nil {
		if wait := l.Wait(p.SubscribeRate, time.Now()); wait > 0 {
			return fmt.Errorf("%w: consumer %q subscribes more often than the topic's subscribe rate allows; try again in %v",
				ErrTooOften, o.Name, wait.Round(time.Millisecond))
		}
	}
	return nil
}

// tooMany uses Pulsar's words, which applications look for.
func tooMany(what string, limit int, others []*Consumer) error {
	busy := &BusyError{kind: ErrConsumerBusy, reason: fmt.Sprintf("%s reached max consumers limit of %d", what, limit)}
	for _, c := range others {
		busy.Holders = append(busy.Holders, c.member.sink)
	}
	return busy
}

// consumersAnywhere also counts the consumers that homes have reported.
func (s *Set) consumersAnywhere() int {
	n := s.Consumers()
	for _, sub := range s.subs {
		if sub.loan != nil {
			n += len(sub.loan.stats.Consumers)
		}
	}
	return n
}

// Admit is the owner's say on a consumer that the home has just reported. After
// an error the home must close it.
func (l *Loan) Admit(replicated bool) error {
	set := l.sub.set
	return l.while(func() error {
		if limit := set.host.Policy().MaxConsumers; limit > 0 && set.consumersAnywhere() > limit {
			return tooMany("Topic", limit, nil)
		}
		l.sub.replicate(replicated)
		return nil
	})
}

// subscriber is a consumer across its connections.
type subscriber struct{ host, name string }

func subscriberOf(o *Options) subscriber {
	return subscriber{o.Address[:max(strings.LastIndexByte(o.Address, ':'), 0)], o.Name}
}

// subscribers holds each consumer to the subscribe rate.
type subscribers struct {
	limiters map[subscriber]*subscriberLimiter
	// kept is how many were left by the last removal of stale ones.
	kept int
}

type subscriberLimiter struct {
	policy.Limiter
	last time.Time
}

func (s *subscribers) count(o *Options, rate policy.Rate, now time.Time) {
	if rate.Messages <= 0 {
		*s = subscribers{}
		return
	}
	if len(s.limiters) > 2*s.kept {
		maps.DeleteFunc(s.limiters, func(_ subscriber, l *subscriberLimiter) bool { return now.Sub(l.last) > max(rate.Period, time.Second) })
		s.kept = len(s.limiters)
	}
	if s.limiters == nil || len(s.limiters) >= maxSubscribers {
		*s = subscribers{limiters: map[subscriber]*subscriberLimiter{}}
	}
	l := s.limiters[subscriberOf(o)]
	if l == nil {
		l = new(subscriberLimiter)
		s.limiters[subscriberOf(o)] = l
	}
	l.last = now
	l.Spend(rate, now, 1, 0)
}
