package scheduler

import (
	"time"
)

const (
	// A subscription's home moves to a region that has had
	// pullShare of the demand for pullFor, in at least pullSamples samples that had
	// any. Once there, it would take as much for as long to move it again, so
	// demand that is split or comes in turns moves nothing.
	pullShare   = 2.0 / 3
	pullFor     = 10 * time.Second
	pullSamples = 3
	// pullMemory is the weight that earlier samples keep against a new one.
	pullMemory = 0.6
)

// Source is how many bytes of demand came from one region.
type Source struct {
	Region string
	Bytes  uint64
}

// Pull follows which region the demand for something comes from. The zero value
// has seen none.
type Pull struct {
	demand map[string]float64
	// leader has had its share since a time, for so many samples.
	leader  string
	since   time.Time
	samples int
}

// Observe takes the demand since the last call, and returns the region to move
// to from here, if any.
func (p *Pull) Observe(now time.Time, here string, sample []Source) (region string, ok bool) {
	if len(sample) == 0 || p.demand == nil && len(sample) == 1 && sample[0].Region == here {
		return "", false
	}
	if p.demand == nil {
		p.demand = map[string]float64{}
	}
	// Each sample counts the same, so that one burst does not decide.
	var sum, total float64
	for _, source := range sample {
		sum += float64(source.Bytes)
	}
	for region := range p.demand {
		p.demand[region] *= pullMemory
	}
	for _, source := range sample {
		p.demand[source.Region] += float64(source.Bytes) / max(sum, 1)
	}
	for _, demand := range p.demand {
		total += demand
	}
	leader := here
	for region, demand := range p.demand {
		if demand > pullShare*total {
			leader = region
		}
	}
	if leader != p.leader {
		p.leader, p.since, p.samples = leader, now, 0
	}
	p.samples++
	return leader, leader != here && p.samples >= pullSamples && now.Sub(p.since) >= pullFor
}
