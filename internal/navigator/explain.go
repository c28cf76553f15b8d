package navigator

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// ErrNoTopic says that a name is not among the topics given.
var ErrNoTopic = errors.New("the topic is not on the map")

var exclusions = map[Reason]string{
	ReasonNotAllowed: "the namespace does not allow it",
	ReasonClosed:     "no broker there takes topics",
	ReasonPinned:     "the topic is pinned elsewhere",
	ReasonRoom:       "no broker there has room",
}

// Explain says why the named topic is where it is, and what each region would cost.
func Explain(m *Map, topics []Topic, name string) (Explanation, error) {
	problem := newProblem(m, topics)
	i, ok := problem.find(name)
	if !ok {
		return Explanation{}, fmt.Errorf("%w: %q", ErrNoTopic, name)
	}
	p := newPlanner(problem, Options{MaxMoves: -1})
	it := &p.items[i]
	e := Explanation{Topic: name, Goal: it.class.policy.Goal, Candidates: []Candidate{}}
	if it.owner >= 0 {
		e.Owner, e.Region = m.Nodes[it.owner].Name, p.regionName(it.owner)
	}
	for r := range m.Regions {
		e.Candidates = append(e.Candidates, p.start.candidate(i, r))
	}
	slices.SortStableFunc(e.Candidates, func(a, b Candidate) int {
		return cmp.Or(falseFirst(a.Excluded != "", b.Excluded != ""), cmp.Compare(a.Objective, b.Objective), falseFirst(!a.Current, !b.Current))
	})
	e.Verdict = p.verdict(i, e.Candidates)
	return e, nil
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

func (p *planner) verdict(i int, candidates []Candidate) string {
	moves := p.plan().Moves
	if at := slices.IndexFunc(moves, func(m Move) bool { return m.Index == i }); at >= 0 {
		verdict := fmt.Sprintf("It should move to %s in %s: %s.", moves[at].To, moves[at].ToRegion, moves[at].Why)
		if !p.search.forced[i] {
			verdict += " It will if that lasts."
		}
		return verdict
	}
	switch it := &p.items[i]; {
	case p.misplaced(it, it.owner) != "":
		return "It has nowhere to go: no broker in an allowed region takes topics."
	case it.pinRegion >= 0:
		return "It stays, because it is pinned."
	case it.idle():
		return "It stays, because it is idle."
	case !candidates[0].Current:
		return "It stays: what it would gain in " + candidates[0].Region + " does not pay for a move."
	}
	return "It stays: no region that can take it is better."
}

func (l *layout) candidate(i, r int) Candidate {
	it, class := &l.items[i], l.items[i].class
	c := Candidate{Region: l.m.Regions[r].Name, Current: it.owner >= 0 && l.brokers[it.owner].region == r}
	if c.Excluded = exclusions[l.barred(it, r)]; c.Excluded != "" {
		return c
	}
	n := it.owner
	if !c.Current || l.misplaced(it, n) != "" {
		if n, _ = l.bestIn(i, r); n < 0 {
			c.Excluded = exclusions[ReasonRoom]
			return c
		}
	}
	used := l.nodes[n].usage
	if n != it.owner {
		used.add(&it.usage, 1)
	}
	s := class.site(r)
	ensemble := class.ensemble(class.written(r, it.traffic.flows), s, nil)
	t := class.termsAt(&it.traffic, r)
	burden, fill := l.burden(i, n)
	c.Node, c.Load = l.m.Nodes[n].Name, l.brokers[n].load(&used)
	c.LatencyTerm, c.BillTerm, c.LoadTerm = t.wait, class.billWeight*t.bill(), max(burden, 0)
	c.Objective = c.LatencyTerm + c.BillTerm + c.LoadTerm
	c.Latency = per(t.publishMs+t.consumeMs, it.usage.entries) + l.brokers[n].waitMs(fill)
	c.EgressBytes, c.Bill = t.egressBytes, t.bill()
	for _, member := range ensemble {
		c.Ensemble = append(c.Ensemble, l.m.Regions[member].Name)
	}
	for _, f := range it.traffic.flows {
		if f.Region != r {
			shadow := Shadow{Region: l.m.Regions[f.Region].Name}
			if f.Consumed.Entries > 0 {
				shadow.Source, shadow.Via, _ = class.source(s, ensemble, f.Region)
			}
			c.Shadows = append(c.Shadows, shadow)
		}
	}
	return c
}

// source says how entries reach the consumers in region r.
func (c *class) source(s *site, ensemble []int, r int) (source Source, via string, way *leg) {
	l := &s.links[r]
	switch {
	case r == s.region:
		return FromOwner, "", &l.out
	case slices.Contains(ensemble, r):
		return FromEnsemble, "", &l.out
	case l.via >= 0:
		via = c.m.Regions[l.via].Name
	}
	return FromFeed, via, &l.feed
}

// Route ranks the regions for a new consumer of the named topic, by the topic's
// goal: the best first and the excluded last.
func Route(m *Map, topics []Topic, name string) ([]Stop, error) {
	p := newProblem(m, topics)
	i, ok := p.find(name)
	if !ok {
		return nil, fmt.Errorf("%w: %q", ErrNoTopic, name)
	}
	it, c, l := &p.items[i], p.items[i].class, p.layout(p.owners())
	if it.owner < 0 {
		return nil, fmt.Errorf("%w: %q has no owner", ErrNoTopic, name)
	}
	s := c.site(p.brokers[it.owner].region)
	written := c.written(s.region, it.traffic.flows)
	ensemble := c.ensemble(written, s, nil)
	stops, ranks := make([]Stop, len(m.Regions)), map[string]float64{}
	for r, region := range m.Regions {
		stop := &stops[r]
		stop.Region, ranks[region.Name] = region.Name, math.Inf(1)
		if !c.allowed[r] {
			stop.Excluded = exclusions[ReasonNotAllowed]
			continue
		} else if !c.doors[r] {
			stop.Excluded = "no broker there serves clients"
			continue
		}
		var way *leg
		if stop.Source, stop.Via, way = c.source(s, ensemble, r); way.ms >= cutMs {
			*stop = Stop{Region: region.Name, Excluded: "it is cut off from the owner"}
			continue
		}
		// A region that has consumers already has the entries.
		price := way.price
		if stop.Source != FromFeed || slices.ContainsFunc(it.traffic.flows, func(f Demand) bool { return f.Region == r && f.Consumed.Entries > 0 }) {
			price = 0
		}
		stop.Latency, stop.Bill = way.ms/2, price*it.traffic.published.Bytes
		for k, n := range p.open[r] {
			if load := p.brokers[n].load(&l.nodes[n].usage); k == 0 || load < stop.Load {
				stop.Load = load
			}
		}
		ranks[region.Name] = written.published.Entries*way.wait/2 + c.billWeight*price*written.published.Bytes
	}
	slices.SortStableFunc(stops, func(a, b Stop) int { return cmp.Compare(ranks[a.Region], ranks[b.Region]) })
	return stops, nil
}
