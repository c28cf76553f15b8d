package main

import (
	"context"
	"math"
	"math/rand/v2"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// A small case has few enough assignments to score them all.
const (
	smallRegions = 4
	smallBrokers = 5
	smallTopics  = 6
)

// gap is by how much a policy's objective is above the optimum's on small cases, as a share of it.
type gap struct {
	Goal   navigator.Goal `json:"goal"`
	Policy string         `json:"policy"`
	// Cases counts those that have an assignment within the hard limits.
	Cases int     `json:"cases"`
	Mean  float64 `json:"mean"`
	Worst float64 `json:"worst"`
	// Infeasible counts the cases in which the policy broke a hard limit. They are left out of the rest.
	Infeasible int `json:"infeasible"`
	// BehindBusiest counts the cases in which "busiest region" kept the limits and did better.
	BehindBusiest int `json:"behindBusiest"`
}

func (g *gap) add(got, busiest navigator.Totals, best float64) {
	if g.Cases++; !got.Feasible() {
		g.Infeasible++
		return
	}
	above := max(0, got.Objective/best-1)
	g.Mean += (above - g.Mean) / float64(g.Cases-g.Infeasible)
	g.Worst = max(g.Worst, above)
	if busiest.Feasible() && got.Objective > busiest.Objective*(1+1e-9) {
		g.BehindBusiest++
	}
}

// optimum tries every assignment, and gives the least objective within the hard limits, or infinity.
func optimum(score func(owners []int) navigator.Totals, topics, nodes int) float64 {
	best, owners := math.Inf(1), make([]int, topics)
	for {
		if totals := score(owners); totals.Feasible() {
			best = min(best, totals.Objective)
		}
		i := 0
		for ; i < topics && owners[i] == nodes-1; i++ {
			owners[i] = 0
		}
		if i == topics {
			return best
		}
		owners[i]++
	}
}

// smallCases draws regions, topics and a moment, with brokers from a tenth to half full on average.
func smallCases(ctx context.Context, n *network, places []place, r recipe, goal navigator.Goal, cases int, seed uint64) ([]gap, error) {
	random := rand.New(rand.NewPCG(seed, 3))
	gaps := []gap{{Goal: goal, Policy: busiestName}, {Goal: goal, Policy: "Longhaul, from no owners"}, {Goal: goal, Policy: "Longhaul, from random owners"}}
	for tries := 0; gaps[0].Cases < cases && tries < 20*cases && ctx.Err() == nil; tries++ {
		var some []place
		for _, i := range random.Perm(len(places))[:min(len(places), smallRegions)] {
			some = append(some, places[i])
		}
		m := n.chart(some, smallBrokers)
		topics := withGoal(r.draw(some, smallTopics, smallBrokers, 0.1+0.4*random.Float64(), random).at(random.IntN(7*stepsADay)), goal)
		score := navigator.Scorer(m, topics)
		best := optimum(score, smallTopics, smallBrokers)
		if math.IsInf(best, 1) || best == 0 {
			continue
		}
		owners := unowned(smallTopics)
		busiestPlacer{m}.place(start, topics, owners)
		busiest := score(owners)
		gaps[0].add(busiest, busiest, best)
		gaps[1].add(score(navigator.Plan(m, topics, navigator.Options{MaxMoves: -1}).Owners), busiest, best)
		for i := range topics {
			topics[i].Owner = random.IntN(smallBrokers)
		}
		gaps[2].add(score(navigator.Plan(m, topics, navigator.Options{MaxMoves: -1}).Owners), busiest, best)
	}
	return gaps, ctx.Err()
}
