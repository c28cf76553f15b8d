package navigator

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// The default limit is a tenth of the topics, within these bounds.
	fewestMoves = 16
	mostMoves   = 1000
	// mostTrials bounds the moves that one plan tries out and takes back.
	mostTrials = 50_000
	// lookahead is how many of a node's leavers are searched for one that fits at once.
	lookahead = 16
)

// Plan chooses which topics change their owner now.
func Plan(m *Map, topics []Topic, o Options) Result {
	return newPlanner(newProblem(m, topics), o).plan()
}

func (o Options) movedWithin(t *Topic, d time.Duration) bool {
	return !t.Moved.IsZero() && !o.Now.IsZero() && o.Now.Sub(t.Moved).Abs() < d
}

// planner turns the search's owners into this round's moves.
type planner struct {
	// layout has the moves so far, and start none.
	*layout
	start   *layout
	search  *search
	options Options
	round   *round
	// target is the search's owners, and leavers the topics that it takes off each node.
	target  []int
	leavers [][]int
	moves   []Move
	// left is how many more moves may be made, and trials how many taken back.
	left, trials int
}

// wish is a move that the search wants.
type wish struct {
	topic int
	gain  float64
	// urgency is 2 for a topic that cannot stay, and 1 for one on an overloaded node.
	urgency int
	// A ripe move may be made now unless it is held. A stuck one gets only what the
	// others leave of the limit.
	ripe, held, stuck bool
}

func newPlanner(p *problem, o Options) *planner {
	if o.Horizon <= 0 {
		o.Horizon = DefaultHorizon
	}
	left := cmp.Or(o.MaxMoves, min(max(len(p.items)/10, fewestMoves), mostMoves))
	if left < 0 {
		left = math.MaxInt
	}
	owners := p.owners()
	return &planner{
		layout: p.layout(owners), start: p.layout(owners), search: newSearch(p, o), options: o, round: o.Watch.begin(o.Now),
		leavers: make([][]int, len(p.brokers)), moves: []Move{}, left: left, trials: mostTrials,
	}
}

func (p *planner) plan() Result {
	p.target = p.search.run()
	wishes := p.wishes()
	if p.round == nil && len(wishes) <= p.left {
		for _, w := range wishes {
			p.put(w.topic, p.target[w.topic])
			p.record(w.topic, w.gain, false)
		}
	}
	p.grant(wishes, false)
	p.share()
	p.grant(wishes, true)
	result := Result{Moves: p.moves, Owners: p.at, Before: p.score(p.start.at), Brokers: p.search.needs()}
	if result.After = result.Before; len(p.moves) > 0 {
		result.After = p.score(p.at)
	}
	for _, w := range wishes {
		if p.at[w.topic] == p.items[w.topic].owner {
			result.Waiting++
		}
	}
	return result
}

// grant attempts the ripe wishes that are stuck, or those that are not.
func (p *planner) grant(wishes []wish, stuck bool) {
	for _, w := range wishes {
		if i := w.topic; w.ripe && !w.held && w.stuck == stuck && p.at[i] != p.target[i] && (p.left > 0 || p.items[i].owner < 0) {
			p.attempt(i)
		}
	}
}

// escapes reports whether topic i would go to node n only because of its owner's load.
func (p *planner) escapes(i, n int) bool {
	row := p.search.row(i)
	return !p.search.forced[i] && row[p.brokers[n].region] >= row[p.brokers[p.items[i].owner].region]
}

// held reports whether topic i may not escape from its owner yet.
func (p *planner) held(i int) bool {
	return p.round.held(&p.topics[i], p.m.Nodes[p.items[i].owner].Name)
}

// costIn is topic i's part of the objective on node n of a layout.
func (p *planner) costIn(l *layout, i, n int) float64 {
	if n < 0 {
		return 0
	}
	r := p.brokers[n].region
	cost := p.search.row(i)[r]
	if math.IsInf(cost, 1) {
		it := &p.items[i]
		t := it.class.termsAt(&it.traffic, r)
		cost = it.class.objective(&t)
	}
	burden, _ := l.burden(i, n)
	return cost + burden
}

// wishes lists the search's moves, the most urgent first, and shows them to the watch.
func (p *planner) wishes() []wish {
	var wishes []wish
	for i, to := range p.target {
		from := p.items[i].owner
		if to == from {
			continue
		}
		now := p.costIn(p.start, i, from)
		w := wish{topic: i, gain: now - p.costIn(p.search.layout, i, to), urgency: 2, ripe: true}
		if p.search.forced[i] {
			w.stuck = from >= 0 && p.round.stuck(p.topics[i].Name)
		} else {
			share := max(per(w.gain, now), p.brokers[from].starved-p.brokers[to].starved)
			if w.urgency = 0; overfull(p.start.nodes[from].fill) {
				w.urgency, share = 1, 1
			}
			w.ripe = p.round.topicRipe(p.topics[i].Name, share, p.options.movedWithin(&p.topics[i], p.options.Horizon))
			w.held = p.escapes(i, to) && p.held(i)
		}
		wishes = append(wishes, w)
	}
	slices.SortFunc(wishes, func(a, b wish) int {
		return cmp.Or(b.urgency-a.urgency, cmp.Compare(b.gain, a.gain), a.topic-b.topic)
	})
	for _, w := range wishes {
		if from := p.items[w.topic].owner; from >= 0 && !w.held {
			p.leavers[from] = append(p.leavers[from], w.topic)
		}
	}
	return wishes
}

// step is a move within an attempt.
type step struct {
	topic int
	gain  float64
}

// attempt moves topic i to its target, with the moves that make room for it, if
// together they keep within the limits and pay for themselves.
func (p *planner) attempt(i int) {
	var steps []step
	profit, relieves := 0.0, false
	take := func(i int) {
		from, to := p.at[i], p.target[i]
		gain := p.costIn(p.layout, i, from) - p.costIn(p.layout, i, to)
		p.put(i, to)
		steps, profit = append(steps, step{i, gain}), profit+gain-p.search.fares[i]
	}
	if from := p.at[i]; from >= 0 {
		relieves = overfull(p.nodes[from].fill)
	}
	take(i)
	fits := false
	for checked := 0; ; {
		for checked < len(steps) && !overfull(p.nodes[p.target[steps[checked].topic]].fill) {
			checked++
		}
		fits = checked == len(steps)
		if fits && (p.search.forced[i] || relieves || profit > 0) || len(steps) >= p.left || p.trials <= 0 {
			break
		}
		// If all fits, it may still pay once the last node to be entered is less full.
		next := p.leaver(p.target[steps[min(checked, len(steps)-1)].topic])
		if next < 0 {
			break
		}
		take(next)
	}
	if !fits || !p.search.forced[i] && !relieves && profit <= 0 {
		keep := 0
		if p.search.forced[i] {
			keep = 1
		}
		for _, s := range steps[keep:] {
			p.put(s.topic, p.items[s.topic].owner)
		}
		p.trials -= len(steps) - 1
		steps = steps[:keep]
	}
	for k, s := range steps {
		p.record(s.topic, s.gain, k > 0)
	}
}

// leaver returns a topic that is still to leave node n, or -1. It prefers one that
// needs no room made for it in turn.
func (p *planner) leaver(n int) int {
	first, seen := -1, 0
	for _, i := range p.leavers[n] {
		if p.at[i] != n {
			continue
		}
		if _, fill := p.burden(i, p.target[i]); !overfull(fill) {
			return i
		}
		if first < 0 {
			first = i
		}
		if seen++; seen == lookahead {
			break
		}
	}
	return first
}

// record lists the move of topic i to where it now is.
func (p *planner) record(i int, gain float64, makesRoom bool) {
	it, to := &p.items[i], p.at[i]
	move := Move{Topic: p.topics[i].Name, Index: i, To: p.m.Nodes[to].Name, ToRegion: p.regionName(to), Gain: gain}
	if it.owner >= 0 {
		move.From, move.FromRegion = p.m.Nodes[it.owner].Name, p.regionName(it.owner)
		p.left--
	}
	move.Reason, move.Why = p.reason(i, &move, makesRoom)
	p.moves = append(p.moves, move)
	p.round.moved(move.Topic)
	if p.search.forced[i] {
		p.round.order(move.Topic)
	} else if p.escapes(i, to) {
		p.round.escaped(&p.topics[i], move.From)
	}
}

func (p *problem) regionName(node int) string { return p.m.Regions[p.brokers[node].region].Name }
