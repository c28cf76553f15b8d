package main

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/forecast"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

const (
	stepsAnHour = int(time.Hour / step)
	// Policies place topics for settleSteps before they are scored.
	settleSteps = 3 * stepsAnHour
)

var (
	goals = []navigator.Goal{navigator.Latency, navigator.Balanced, navigator.Cost}
	// start is a Monday, at midnight UTC.
	start = time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)
)

// outcome is how one policy did under one goal. Money is in dollars an hour.
type outcome struct {
	Goal   navigator.Goal `json:"goal"`
	Policy string         `json:"policy"`
	// Latency is the mean over all entries published and consumed, in milliseconds.
	Latency   float64 `json:"latencyMs"`
	Egress    float64 `json:"egressPerHour"`
	Bill      float64 `json:"billPerHour"`
	Objective float64 `json:"objective"`
	// CalmObjective leaves out the steps in which any policy had a broker overloaded.
	CalmObjective float64 `json:"calmObjective"`
	// PeakLoad is the busiest broker's share of its capacity, as a mean over steps.
	PeakLoad float64 `json:"peakLoad"`
	// Overloaded is the share of steps in which some broker was asked for more than it has.
	Overloaded float64 `json:"overloadedShare"`
	Moves      float64 `json:"movesPerTopicDay"`
	// Hourly has the mean latency in each hour.
	Hourly []float64 `json:"-"`
}

// contender is a policy being replayed.
type contender struct {
	outcome
	placer  placer
	owners  []int
	entries float64
	calm    int // steps
}

// place lets the policy act, and counts the topics whose owner it changed.
func (c *contender) place(now time.Time, known []navigator.Topic) (moves int) {
	before := slices.Clone(c.owners)
	c.placer.place(now, known, c.owners)
	for i, owner := range before {
		if owner >= 0 && owner != c.owners[i] {
			moves++
		}
	}
	return moves
}

// add counts one of steps steps, in which the given number of entries a second were handled.
func (c *contender) add(totals navigator.Totals, entries float64, moves, scored, steps int) {
	if c.entries += entries; c.entries > 0 {
		c.Latency += (totals.Latency - c.Latency) * entries / c.entries
	}
	share := 1 / float64(steps)
	c.Egress += share * totals.EgressBill
	c.Bill += share * totals.Bill
	c.Objective += share * totals.Objective
	c.PeakLoad += share * totals.PeakLoad
	if totals.PeakLoad > 1 {
		c.Overloaded += share
	}
	c.Moves += share * float64(moves*stepsADay) / float64(len(c.owners))
	c.Hourly[scored/stepsAnHour] += totals.Latency / float64(stepsAnHour)
}

// replay has every policy place the topics on what is known after each step, and scores
// those owners on the demand of the next. The forecaster first only watches, for learn steps.
func replay(ctx context.Context, m *navigator.Map, w *workload, learn, steps int, seed uint64) ([]outcome, error) {
	fields := make([][]*contender, len(goals))
	for g, goal := range goals {
		for _, name := range policyNames {
			fields[g] = append(fields[g], &contender{
				outcome: outcome{Goal: goal, Policy: name, Hourly: make([]float64, steps/stepsAnHour)},
				placer:  newPlacer(name, m, seed), owners: unowned(len(w.names)),
			})
		}
	}
	tracker := forecast.NewTracker(forecast.Options{})
	for n := range learn + settleSteps + steps {
		now, known := start.Add(time.Duration(n+1)*step), w.at(n)
		tracker.Update(now, m, known)
		if n < learn {
			continue
		}
		var group errgroup.Group
		for g, goal := range goals {
			group.Go(func() error {
				play(m, fields[g], now, withGoal(known, goal), withGoal(w.at(n+1), goal), n-learn-settleSteps, steps)
				return ctx.Err()
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	var outcomes []outcome
	for _, c := range slices.Concat(fields...) {
		outcomes = append(outcomes, c.outcome)
	}
	return outcomes, nil
}

// play is one step under one goal. It counts if scored is not negative.
func play(m *navigator.Map, field []*contender, now time.Time, known, next []navigator.Topic, scored, steps int) {
	score, handled := navigator.Scorer(m, next), 0.0
	for i := range next {
		handled += entries(next[i].Demand...)
	}
	totals := make([]navigator.Totals, len(field))
	for i, c := range field {
		if moves := c.place(now, known); scored >= 0 {
			totals[i] = score(c.owners)
			c.add(totals[i], handled, moves, scored, steps)
		}
	}
	if scored >= 0 && !slices.ContainsFunc(totals, func(t navigator.Totals) bool { return t.PeakLoad > 1 }) {
		for i, c := range field {
			c.calm++
			c.CalmObjective += (totals[i].Objective - c.CalmObjective) / float64(c.calm)
		}
	}
}

// The steady load: each measurement is off by a factor whose logarithm has this deviation.
const (
	steadyNoise   = 0.3
	steadyRound   = 2 * time.Second
	steadyPeriod  = 10 * time.Minute
	steadyPeriods = 6
)

// settle starts from random owners, and plans as often as a live cluster does, under the
// default goal. It counts the moves in each steadyPeriod of a steady, noisy load.
func settle(m *navigator.Map, w *workload, seed uint64) []int {
	random, tracker := rand.New(rand.NewPCG(seed, 2)), forecast.NewTracker(forecast.Options{})
	c := contender{placer: newPlacer(longhaulName, m, seed), owners: unowned(len(w.names))}
	newPlacer(randomName, m, seed).place(start, nil, c.owners)
	moves := make([]int, steadyPeriods)
	for since := time.Duration(0); since < steadyPeriods*steadyPeriod; since += steadyRound {
		topics := w.scaled(func(audience) float64 { return math.Exp(steadyNoise * random.NormFloat64()) })
		tracker.Update(start.Add(since), m, topics)
		moves[since/steadyPeriod] += c.place(start.Add(since), topics)
	}
	return moves
}
