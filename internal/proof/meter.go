package proof

import (
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/link"
)

const (
	// Rates cover the last maxSamples samples, and are unknown over less than minSpan.
	sampleEvery = 2 * time.Second
	maxSamples  = 6
	minSpan     = time.Second
)

// Rates are a link's counts per second.
type Rates struct {
	SentEntries, SentBytes, ReceivedEntries, ReceivedBytes, WireBytes float64
	// LagBytes is negative while the link catches up.
	LagBytes float64
	// StoreWait is how many arriving streams, on average, wait for their stores.
	StoreWait float64
}

func (r *Rates) fields() []*float64 {
	return []*float64{&r.SentEntries, &r.SentBytes, &r.ReceivedEntries, &r.ReceivedBytes, &r.WireBytes, &r.LagBytes, &r.StoreWait}
}

func (r *Rates) add(other Rates) {
	for i, field := range r.fields() {
		*field += *other.fields()[i]
	}
}

// sample is the counts behind Rates at one time.
type sample struct {
	at     time.Time
	counts Rates
}

func sampleOf(s link.Status, at time.Time) sample {
	return sample{at, Rates{
		SentEntries: float64(s.SentEntries), SentBytes: float64(s.SentBytes),
		ReceivedEntries: float64(s.ReceivedEntries), ReceivedBytes: float64(s.ReceivedBytes),
		WireBytes: float64(s.WireBytes), LagBytes: float64(s.LagBytes), StoreWait: s.StoreWaitSeconds,
	}}
}

func (s sample) since(earlier sample) (rates Rates) {
	for i, field := range rates.fields() {
		*field = (*s.counts.fields()[i] - *earlier.counts.fields()[i]) / s.at.Sub(earlier.at).Seconds()
		if field != &rates.LagBytes {
			*field = max(*field, 0) // Counts start again when a link is paired anew.
		}
	}
	return rates
}

// meter has the latest samples of each link on this broker, the oldest first.
type meter struct {
	mu      sync.Mutex
	samples map[string][]sample
}

func (m *meter) add(links []link.Status, now time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := map[string][]sample{}
	for _, l := range links {
		kept := m.samples[l.Cluster]
		next[l.Cluster] = append(kept[max(len(kept)+1-maxSamples, 0):], sampleOf(l, now))
	}
	m.samples = next
}

// BrokerLink is one broker's part of a link.
type BrokerLink struct {
	link.Status
	// Rates cover about ten seconds, and Recent about two. Both are zero at first.
	Rates, Recent Rates
}

func (m *meter) rate(l link.Status, now time.Time) BrokerLink {
	m.mu.Lock()
	defer m.mu.Unlock()
	rated, samples, latest := BrokerLink{Status: l}, m.samples[l.Cluster], sampleOf(l, now)
	for _, s := range slices.Backward(samples) {
		if now.Sub(s.at) >= minSpan {
			rated.Rates, rated.Recent = latest.since(samples[0]), latest.since(s)
			break
		}
	}
	return rated
}

func (s *Service) sample() { s.meter.add(s.o.Links.Status(), time.Now()) }

// BrokerLinks reports on this node's own part of each link.
func (s *Service) BrokerLinks() (links []BrokerLink) {
	for _, l := range s.o.Links.Status() {
		links = append(links, s.meter.rate(l, time.Now()))
	}
	return links
}
