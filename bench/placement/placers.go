package main

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// A placer is a policy. It is given the demand so far, and changes owners, which start at -1.
type placer interface {
	place(now time.Time, topics []navigator.Topic, owners []int)
}

// The policies' names, in the order of the report.
const (
	randomName     = "random"
	pulsarName     = "Pulsar"
	busiestName    = "busiest region"
	noForecastName = "Longhaul, no forecast"
	longhaulName   = "Longhaul"
)

var policyNames = []string{randomName, pulsarName, busiestName, noForecastName, longhaulName}

func newPlacer(name string, m *navigator.Map, seed uint64) placer {
	random := rand.New(rand.NewPCG(seed, 1))
	switch name {
	case randomName:
		return randomPlacer{m, random}
	case pulsarName:
		return &pulsarPlacer{brokers: len(m.Nodes), random: random}
	case busiestName:
		return busiestPlacer{m}
	default:
		return &planner{m: m, forecast: name == longhaulName}
	}
}

func unowned(topics int) []int { return slices.Repeat([]int{-1}, topics) }

// randomPlacer puts each topic on any broker, and leaves it there.
type randomPlacer struct {
	m      *navigator.Map
	random *rand.Rand
}

func (p randomPlacer) place(_ time.Time, _ []navigator.Topic, owners []int) {
	for i := range owners {
		if owners[i] < 0 {
			owners[i] = p.random.IntN(len(p.m.Nodes))
		}
	}
}

// busiestPlacer puts each topic in the region where its clients handle the most entries.
// Busy topics choose first. If a region has no room, the next busiest is tried, and then the nearest.
type busiestPlacer struct{ m *navigator.Map }

func (p busiestPlacer) place(_ time.Time, topics []navigator.Topic, owners []int) {
	loads, order := make([]navigator.Resources, len(topics)), make([]int, len(topics))
	for i := range topics {
		loads[i], order[i] = navigator.Load(topics[i].Demand), i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(usage(loads[b]), usage(loads[a])) })

	used := make([]navigator.Resources, len(p.m.Nodes))
	for _, i := range order {
		owners[i] = p.choose(topics[i].Demand, owners[i], func(node int) float64 { return usage(plus(used[node], loads[i], 1)) }, used)
		used[owners[i]] = plus(used[owners[i]], loads[i], 1)
	}
}

// choose keeps the owner if it is in the chosen region and has room. A topic that is too
// large for any broker goes to an empty one.
func (p busiestPlacer) choose(demand []navigator.Demand, owner int, usageWith func(node int) float64, used []navigator.Resources) int {
	emptiest := 0
	for _, region := range p.ranked(demand) {
		best := -1
		for node := range p.m.Nodes {
			if usageWith(node) < usageWith(emptiest) {
				emptiest = node
			}
			if p.m.Nodes[node].Region != region || usageWith(node) > navigator.Ceiling && usage(used[node]) > 0 {
				continue
			}
			if node == owner {
				return node
			}
			if best < 0 || usageWith(node) < usageWith(best) {
				best = node
			}
		}
		if best >= 0 {
			return best
		}
	}
	return emptiest
}

func (p busiestPlacer) ranked(demand []navigator.Demand) []int {
	traffic, regions := make([]float64, len(p.m.Regions)), make([]int, len(p.m.Regions))
	for _, d := range demand {
		traffic[d.Region] = entries(d)
	}
	for i := range regions {
		regions[i] = i
	}
	paths := p.m.Paths[slices.Index(traffic, slices.Max(traffic))]
	slices.SortStableFunc(regions, func(a, b int) int {
		return cmp.Or(cmp.Compare(traffic[b], traffic[a]), cmp.Compare(paths[a].RoundTrip, paths[b].RoundTrip))
	})
	return regions
}

// planner calls the navigator as the pilot does, with its default options.
type planner struct {
	m        *navigator.Map
	forecast bool
	watch    navigator.Watch
	moved    []time.Time
}

func (p *planner) place(now time.Time, topics []navigator.Topic, owners []int) {
	if p.moved == nil {
		p.moved = make([]time.Time, len(topics))
	}
	topics = slices.Clone(topics)
	for i := range topics {
		topics[i].Owner, topics[i].Moved = owners[i], p.moved[i]
		if !p.forecast {
			topics[i].Forecast = nil
		}
	}
	options := navigator.Options{Now: now, Watch: &p.watch}
	if slices.Contains(owners, -1) {
		options.MaxMoves = -1 // A first owner is not a move.
	}
	plan := navigator.Plan(p.m, topics, options)
	for _, move := range plan.Moves {
		p.moved[move.Index] = now
	}
	copy(owners, plan.Owners)
}
