package netmap

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// The estimators here do no I/O.

// tripSamples is how many probes in a row must be slow for a path to be.
const tripSamples = 6

// trips estimates the round trip to one node, without queues and without the time
// for which either end was paused.
type trips struct {
	recent [tripSamples]time.Duration
	// sinceClean counts the samples since one that no pause disturbed.
	count, sinceClean int
}

// timed takes in a probe that took so long, of which pauses may account for held.
// It says only that the round trip is between two bounds, so an estimate there stands.
func (t *trips) timed(took, held time.Duration) {
	t.recent[t.count%tripSamples] = min(max(cmp.Or(t.estimate(), took), took-held), took)
	if t.count, t.sinceClean = t.count+1, t.sinceClean+1; held == 0 {
		t.sinceClean = 0
	}
}

// estimate is 0 before the first sample.
func (t *trips) estimate() time.Duration {
	return slices.Min(t.recent[:max(min(t.count, tripSamples), 1)])
}

func (t *trips) rough() bool { return t.sinceClean >= min(t.count, tripSamples) }

// shortest picks among round trips. A rough one counts only if all are.
type shortest struct {
	trip  time.Duration
	rough bool
}

func (s *shortest) offer(trip time.Duration, rough bool) {
	if trip > 0 && (s.trip == 0 || s.rough && !rough || s.rough == rough && trip < s.trip) {
		*s = shortest{trip, rough}
	}
}

// steady keeps a published figure until the measured one is a tenth away from it, and
// more than slack.
func steady[T ~int64 | ~float64](published, measured, slack T) T {
	if published != 0 && measured != 0 && max(measured-published, published-measured) <= max(published/10, slack) {
		return published
	}
	return measured
}

const (
	// lossMemory is what remains of the packet counts after each survey.
	lossMemory = 0.85
	// minPackets is the fewest from which loss is told, and strayLosses the most
	// among them that mean nothing.
	minPackets, strayLosses = 50, 1.5
)

// losses estimates the share of packets that a path loses.
type losses struct{ packets, lost float64 }

func (l *losses) counted(packets, lost uint64) {
	l.packets, l.lost = l.packets*lossMemory+float64(packets), l.lost*lossMemory+float64(lost)
}

func (l *losses) estimate() (loss float64, known bool) {
	if l.packets < minPackets {
		return 0, false
	}
	return math.Round(min(max(l.lost-strayLosses, 0)/l.packets, 1)*1e4) / 1e4, true
}

const (
	// widthLasts is how long a bandwidth is believed after it was last seen.
	widthLasts = 30 * time.Second
	// Bandwidths agree if neither is more than apart times the other.
	apart = 1.5
	// trainsToChange is how many in a row must agree on another bandwidth.
	trainsToChange = 3
)

// wide is the reading of a train that was too fast to time.
var wide = math.Inf(1)

// width estimates a path's bandwidth. A transfer that the path held back shows it best,
// but only while there is one. Trains show only narrow paths, and not those that let
// a burst through, but they also show that a path which is no longer used has healed.
type width struct {
	// carried and probed are in bytes a second, and 0 if no limit has shown.
	carried, probed     float64
	carriedAt, probedAt time.Time
	// flow is the latest, and wasFull whether the path held it back.
	flow    float64
	wasFull bool
	// dissent is the latest trains, if they disagree with probed.
	dissent []float64
}

func agree(a, b float64) bool { return a <= apart*b && b <= apart*a }

// flowed takes in the bytes a second that the path has just carried.
func (w *width) flowed(now time.Time, flow float64, full bool) {
	switch limit := w.limit(now); {
	case full && w.wasFull:
		// The path may have been busy for only a part of either period.
		most := max(flow, w.flow)
		if w.carriedAt = now; agree(w.carried, most) {
			most = (w.carried + most) / 2
		}
		w.carried = most
	case !full && limit > 0 && flow > apart*limit:
		*w = width{}
	}
	w.flow, w.wasFull = flow, full
}

// timed takes in a train's bytes a second.
func (w *width) timed(now time.Time, rate float64) {
	if now.Sub(w.probedAt) >= widthLasts {
		w.probed = 0
	}
	if agree(cmp.Or(w.probed, wide), rate) {
		w.probedAt, w.dissent = now, nil
		return
	}
	w.dissent = append(slices.DeleteFunc(w.dissent, func(other float64) bool { return !agree(other, rate) }), rate)
	if len(w.dissent) < trainsToChange {
		return
	}
	slices.Sort(w.dissent)
	if w.probed = w.dissent[trainsToChange/2]; !agree(w.probed, w.carried) {
		w.carried = 0
	}
	if w.probedAt, w.dissent = now, nil; w.probed == wide {
		w.probed = 0
	}
}

func (w *width) limit(now time.Time) float64 {
	switch {
	case w.carried > 0 && now.Sub(w.carriedAt) < widthLasts:
		return w.carried
	case now.Sub(w.probedAt) < widthLasts:
		return w.probed
	}
	return 0
}

// estimate is 0 if no limit is known.
func (w *width) estimate(now time.Time) float64 {
	if limit := w.limit(now); limit > 0 {
		return math.Round(max(limit, w.flow))
	}
	return 0
}
