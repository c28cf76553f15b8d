package navigator

import (
	"maps"
	"time"
)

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

	// A topic may itself be why its broker seems loaded or starved, and then no broker
	// is better. So one that has left a node for that, and is back, is held there for
	// firstHold, and twice as long each time. That is forgotten a horizon after twice
	// the hold has passed.
	firstHold, longestHold = 30 * time.Second, 4 * time.Hour
	mostEscapes            = 50_000
)

// Watch remembers between rounds which moves have been worth making, and for how
// long. It holds a little for each topic that wants to move or lately has. The zero
// value is ready, and losing it only delays moves by seconds, or allows a few more.
type Watch struct {
	last time.Time
	// topics and regions hold evidence, for moving and for evening out.
	topics, regions map[string]float64
	// ordered has the topics that cannot stay, and have been given a move for that.
	ordered map[string]bool
	escapes map[tenure]escape
}

// tenure is a topic on a node.
type tenure struct{ topic, node string }

// escape is the latest move that was to take a topic off a node because of its load.
type escape struct {
	at   time.Time
	hold time.Duration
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
	*w = Watch{
		last: now, topics: make(map[string]float64, len(before.topics)), regions: map[string]float64{},
		ordered: map[string]bool{}, escapes: before.escapes,
	}
	maps.DeleteFunc(w.escapes, func(_ tenure, e escape) bool { return now.Sub(e.at).Abs() > 2*e.hold+DefaultHorizon })
	if len(w.escapes) == 0 {
		w.escapes = map[tenure]escape{}
	}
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

// held reports whether a topic is back on a node too soon to leave it for its load again.
func (r *round) held(t *Topic, node string) bool {
	if r == nil {
		return false
	}
	e, known := r.after.escapes[tenure{t.Name, node}]
	return known && t.Moved.After(e.at) && r.after.last.Sub(e.at) < e.hold
}

// escaped notes a move off a node because of its load. One that is only repeated, as
// during a pause, does not lengthen the hold.
func (r *round) escaped(t *Topic, node string) {
	if r == nil {
		return
	}
	key := tenure{t.Name, node}
	e, known := r.after.escapes[key]
	switch {
	case !known && len(r.after.escapes) >= mostEscapes:
		return
	case !known:
		e.hold = firstHold
	case t.Moved.After(e.at):
		e.hold = min(2*e.hold, longestHold)
	}
	r.after.escapes[key] = escape{r.after.last, e.hold}
}

// order notes the move of a topic that cannot stay.
func (r *round) order(topic string) {
	if r != nil {
		r.after.ordered[topic] = true
	}
}

// stuck reports whether a topic that cannot stay was given a move before, in vain.
func (r *round) stuck(topic string) bool {
	if r == nil || !r.before.ordered[topic] {
		return false
	}
	r.order(topic)
	return true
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
