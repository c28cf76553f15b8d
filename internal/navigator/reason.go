package navigator

import (
	"fmt"
	"math"
)

// lossy is the share of lost packets from which a path is blamed for a move.
const lossy = 0.01

// reason says why topic i makes a move, going by how things were before the plan.
// Tenants read it, so it names no other topic.
func (p *planner) reason(i int, move *Move, makesRoom bool) (Reason, string) {
	it, to := &p.items[i], p.at[i]
	switch limit := p.misplaced(it, it.owner); limit {
	case ReasonUnowned:
		return limit, "it has no owner"
	case ReasonClosed:
		return limit, move.From + " takes no topics"
	case ReasonNotAllowed:
		return limit, "its namespace does not allow " + move.FromRegion
	case ReasonPinned:
		if it.pinNode >= 0 {
			return limit, "it is pinned to " + move.To
		}
		return limit, "it is pinned to " + move.ToRegion
	}
	from := it.owner
	source, target := &p.brokers[from], &p.brokers[to]
	load := 100 * source.load(&p.start.nodes[from].usage)
	switch {
	case source.starved > target.starved:
		return ReasonStarved, fmt.Sprintf("%s is starved of CPU: it waits for one %.0f%% of the time", move.From, 100*min(sane(p.m.Nodes[from].Starved), 1))
	case overfull(p.start.nodes[from].fill):
		return ReasonOverload, fmt.Sprintf("%s is overloaded, at %.0f%% of its capacity", move.From, math.Ceil(load))
	case source.region == target.region && !makesRoom:
		here, there := p.start.nodes[from].CPU, p.start.nodes[to].CPU
		if here > there {
			return ReasonShare, fmt.Sprintf("to even out %s: %s had %.0f%% as much traffic as %s", move.ToRegion, move.To, 100*there/here, move.From)
		}
		return ReasonShare, fmt.Sprintf("to even out %s: %s has more room than %s", move.ToRegion, move.To, move.From)
	}
	if reason, why := p.attraction(i, source.region, target.region); reason != "" {
		return reason, why
	}
	return ReasonRoom, "to make room on " + move.From + " for topics that need it more"
}

// attraction says what makes region b better than region a for topic i, if anything.
func (p *problem) attraction(i, a, b int) (Reason, string) {
	it, c := &p.items[i], p.items[i].class
	here, there := c.termsAt(&it.traffic, a), c.termsAt(&it.traffic, b)
	if c.objective(&there) >= c.objective(&here) {
		return "", ""
	}
	reason := ReasonLatency
	effect := fmt.Sprintf("mean latency falls from %.0f ms to %.0f ms",
		per(here.publishMs+here.consumeMs, it.usage.entries), per(there.publishMs+there.consumeMs, it.usage.entries))
	if c.billWeight*(here.bill()-there.bill()) > here.wait-there.wait {
		reason = ReasonCost
		effect = fmt.Sprintf("its bill falls by %.0f%%, from $%.2f a month", 100*(1-there.bill()/here.bill()), here.bill()*24*30)
	}
	name := p.m.Regions[b].Name
	if trouble := p.trouble(it, a); trouble != "" && p.trouble(it, b) == "" {
		return ReasonPath, trouble + "; " + effect
	}
	if len(p.topics[i].Forecast) > 0 {
		var now traffic
		c.gather(&now, p.topics[i].Demand, 1)
		if here, there := c.termsAt(&now, a), c.termsAt(&now, b); c.objective(&there) >= c.objective(&here) {
			return ReasonForecast, "demand is forecast to shift towards " + name + "; " + effect
		}
	}
	for _, f := range it.traffic.flows {
		if share := per(f.Published.Entries, it.traffic.published.Entries); f.Region == b && share > 0.5 {
			return reason, fmt.Sprintf("%.0f%% of its publishes come from %s; %s", 100*share, name, effect)
		}
	}
	if reason == ReasonCost {
		return reason, name + " is cheaper for it; " + effect
	}
	return reason, name + " is nearer to its clients and stores; " + effect
}

// trouble describes a cut or lossy path between a region and a topic's clients.
func (p *problem) trouble(it *item, r int) string {
	for _, f := range it.traffic.flows {
		if f.Region == r {
			continue
		}
		there, back := p.m.path(r, f.Region), p.m.path(f.Region, r)
		loss := min(max(sane(there.Loss), sane(back.Loss)), 1)
		switch a, b := p.m.Regions[r].Name, p.m.Regions[f.Region].Name; {
		case there.Cut || back.Cut:
			return fmt.Sprintf("the path between %s and %s is cut", a, b)
		case loss >= lossy:
			return fmt.Sprintf("the path between %s and %s loses %.0f%% of its packets", a, b, 100*loss)
		}
	}
	return ""
}
