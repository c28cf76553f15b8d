package topic

import (
	"time"

	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// Stats describes a topic.
type Stats struct {
	// Start and End bound the readable offsets.
	Start, End uint64
	// Bytes is the size of one copy of what is retained.
	Bytes int64
	// MessagesIn and BytesIn count all that the topic ever took.
	MessagesIn, BytesIn uint64
	Rates               Rates
	Producers           []RatedProducer
	Subscriptions       []RatedSubscription
	// Links are by cluster.
	Links map[string]*RatedLink
}

// RatedProducer describes a producer, with its rates.
type RatedProducer struct {
	ProducerStats
	Rates Rates
}

// RatedSubscription describes a subscription, with its rates and those of each of
// its consumers.
type RatedSubscription struct {
	subscription.Stats
	Rates         Rates
	ConsumerRates []Rates
}

// RatedLink is the traffic with one linked cluster.
type RatedLink struct {
	In, Out Rates
	counts  linkCounts
}

// Stats describes the topic now.
func (t *Topic) Stats() Stats {
	t.upkeep.meter.begin(t)
	s := t.counters()
	t.upkeep.meter.rate(&s, t.broker.ratesSince.Load(), time.Now())
	return s
}

// counters is Stats without the rates.
func (t *Topic) counters() Stats {
	t.mu.Lock()
	s := Stats{Bytes: t.log.Extent().Bytes, MessagesIn: t.state.messages, BytesIn: t.state.bytes}
	s.Start, s.End = t.Bounds()
	t.mu.Unlock()
	for _, p := range t.Producers() {
		s.Producers = append(s.Producers, RatedProducer{ProducerStats: p})
	}
	for _, sub := range t.state.subscriptions.Stats() {
		s.Subscriptions = append(s.Subscriptions, RatedSubscription{Stats: sub, ConsumerRates: make([]Rates, len(sub.Consumers))})
	}
	t.upkeep.mu.Lock()
	defer t.upkeep.mu.Unlock()
	for cluster, c := range t.upkeep.links {
		put(&s.Links, cluster, &RatedLink{counts: *c})
	}
	return s
}

// each visits everything that has rates.
func (s *Stats) each(visit func(subject, counts, *Rates)) {
	visit(subject{}, counts{s.MessagesIn, s.BytesIn}, &s.Rates)
	for i := range s.Producers {
		p := &s.Producers[i]
		visit(subject{"producer", "", p.Name, p.Address, p.Since.UnixNano()}, counts{p.Messages, p.Bytes, p.Chunks}, &p.Rates)
	}
	for i := range s.Subscriptions {
		sub := &s.Subscriptions[i]
		visit(subject{kind: "subscription", subscription: sub.Name},
			counts{sub.MessagesOut, sub.BytesOut, 0, sub.Redelivered, sub.Acked, sub.Expired}, &sub.Rates)
		for j, c := range sub.Consumers {
			visit(subject{"consumer", sub.Name, c.Name, c.Address, c.Since.UnixNano()},
				counts{c.MessagesOut, c.BytesOut, 0, c.Redelivered, c.Acked}, &sub.ConsumerRates[j])
		}
	}
	for cluster, link := range s.Links {
		visit(subject{kind: "from", name: cluster}, link.counts.in, &link.In)
		visit(subject{kind: "to", name: cluster}, link.counts.out, &link.Out)
	}
}
