package navigator

import "time"

const (
	// A move is made once its gain, as a share of what the topic costs and beyond the
	// margin, has added up to patience over rounds in a row: 5 s for a topic that
	// would cost nothing, 10 s for half, a minute for a tenth. Noise seldom keeps one
	// side for that long.
	patience = 5.0
	margin   = 0.02
	// wary is the margin of a topic that has moved within the horizon.
	wary = 0.08
	// A round counts for the time since the last, but one sample proves only so much.
	longestRound = 15 * time.Second
	firstRound   = time.Second
)

// Watch remembers between rounds which moves have been worth making, and for how
// long. It holds a number for each topic that wants to move. The zero value is ready,
// and losing it only delays moves by seconds.
type Watch struct {
	last time.Time
	// topics and regions hold evidence, for moving and for evening out.
	topics, regions map[string]float64
}

// round is a Watch during one plan. Evidence that is not renewed in it is forgotten.
// A nil round holds nothing back.
type round struct {
	before, after *Watch
	seconds       float64
}

func (w *Watch) begin(now time.Time) *round {
	if w == nil {
		return nil
	}
	elapsed := firstRound
	if !w.last.IsZero() && now.After(w.last) {
		elapsed = min(now.Sub(w.last), longestRound)
	}
	before := *w
	*w = Watch{last: now, topics: make(map[string]float64, len(before.topics)), regions: map[string]float64{}}
	return &round{before: &before, after: w, seconds: elapsed.Seconds()}
}

// topicRipe counts this round's gain for a topic, and reports whether it may move.
func (r *round) topicRipe(name string, gain float64, movedLately bool) bool {
	switch {
	case gain < 2*margin:
		// Otherwise gains just over the margin would go on ripening for hours.
		gain = -2 * margin
	case movedLately:
		gain -= wary
	default:
		gain -= margin
	}
	return r == nil || r.ripe(r.before.topics, r.after.topics, name, gain)
}

// regionRipe is topicRipe for evening out a region.
func (r *round) regionRipe(name string, gain float64) bool {
	return r == nil && gain > 0 || r != nil && r.ripe(r.before.regions, r.after.regions, name, gain)
}

func (r *round) ripe(before, after map[string]float64, name string, gain float64) bool {
	evidence := before[name] + gain*r.seconds
	if evidence > 0 {
		after[name] = min(evidence, patience)
	}
	return evidence >= patience
}

// moved and evened drop evidence that has been acted on.
func (r *round) moved(topic string) {
	if r != nil {
		delete(r.after.topics, topic)
	}
}

func (r *round) evened(region string) {
	if r != nil {
		delete(r.after.regions, region)
	}
}
