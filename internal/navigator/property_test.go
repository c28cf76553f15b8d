package navigator

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func seeded(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 7)) }

// optimum tries every assignment.
func optimum(m *Map, topics []Topic) float64 {
	score, owners, least := Scorer(m, topics), make([]int, len(topics)), math.Inf(1)
	for {
		if got := score(owners); got.Feasible() {
			least = min(least, got.Objective)
		}
		i := 0
		for ; i < len(owners) && owners[i] == len(m.Nodes)-1; i++ {
			owners[i] = 0
		}
		if i == len(owners) {
			return least
		}
		owners[i]++
	}
}

func TestPlansAreNearTheOptimum(t *testing.T) {
	for seed := range 60 {
		m, topics := randomWorld(seeded(seed), 3, 3, 7, []float64{0.1, 0.6, 0.9}[seed%3])
		if least := optimum(m, topics); !math.IsInf(least, 1) {
			got := Plan(m, topics, Options{MaxMoves: -1}).After
			require.True(t, got.Feasible(), "seed %d", seed)
			require.LessOrEqual(t, got.Objective, 1.02*least, "seed %d", seed)
		}
	}
}

func TestScarceRoomGoesToThoseThatGainMost(t *testing.T) {
	// East is full of topics that hardly care, and as many that do are outside.
	m := earth(1)
	m.Effort = 10
	topics := alike(2000, east, from(east, 12))
	for i := range topics {
		topics[i].Policy = Policy{Goal: Latency, Regions: []string{"east", "asia"}}
		if topics[i].Owner = asia; i < 1000 {
			topics[i].Owner, topics[i].Demand = east, append(from(east, 8), from(asia, 4)...)
		}
	}
	result := Plan(m, topics, Options{MaxMoves: -1})
	require.True(t, result.After.Feasible())
	require.NotContains(t, result.Owners[1000:], asia)

	c := cluster{m: m, topics: topics}
	c.run(40 * time.Second)
	require.InEpsilon(t, result.After.Objective, Plan(m, c.topics, Options{}).Before.Objective, 0.02)
}

func TestHardLimitsHold(t *testing.T) {
	for seed := range 60 {
		random := seeded(seed)
		m, topics := randomWorld(random, 4, 8, 24, 0.2+0.7*random.Float64())
		m.Nodes[random.IntN(8)].Closed = true
		m.Nodes[random.IntN(8)].Starved = random.Float64()
		for i := 0; i < len(topics); i += 1 + random.IntN(4) {
			topics[i].Policy.Regions = []string{m.Regions[random.IntN(4)].Name, m.Regions[random.IntN(4)].Name}
		}
		topics[1].Pin.Node, topics[2].Pin.Region = m.Nodes[random.IntN(8)].Name, m.Regions[random.IntN(4)].Name
		limit := []int{-1, 1, 5}[seed%3]
		result := Plan(m, topics, Options{MaxMoves: limit})
		require.Equal(t, result, Plan(m, topics, Options{MaxMoves: limit}), "seed %d", seed)
		if limit < 0 {
			require.Zero(t, result.After.Misplaced, "seed %d", seed)
		} else {
			require.LessOrEqual(t, len(result.Moves), limit, "seed %d", seed)
		}

		p := newProblem(m, topics)
		owners, cores, forced := p.owners(), make([]float64, 8), false
		for i, n := range result.Owners {
			cores[n] += Load(topics[i].Demand).CPU
		}
		for _, move := range result.Moves {
			topic, to := topics[move.Index], m.NodeIndex(move.To)
			require.Equal(t, topic.Owner, owners[move.Index], "seed %d: moved twice", seed)
			owners[move.Index] = to
			require.False(t, m.Nodes[to].Closed, "seed %d", seed)
			require.True(t, topic.Policy.allows(move.ToRegion), "seed %d", seed)
			require.NotEmpty(t, move.Why)
			for _, r := range Ensemble(m, m.Nodes[to].Region, topic.Policy, topic.Demand) {
				require.True(t, topic.Policy.allows(m.Regions[r].Name), "seed %d", seed)
			}
			if p.misplaced(&p.items[move.Index], topic.Owner) != "" {
				forced = true
			} else {
				require.LessOrEqual(t, cores[to], Ceiling*m.Nodes[to].Capacity.CPU*1.000001, "seed %d", seed)
			}
		}
		require.Equal(t, owners, result.Owners, "seed %d", seed)
		if !forced && result.Before.Feasible() {
			require.LessOrEqual(t, result.After.Objective, result.Before.Objective*1.001, "seed %d", seed)
		}
	}
}

func TestMovesStopUnderSteadyNoisyLoad(t *testing.T) {
	for seed, fill := range []float64{0.01, 0.1, 0.4} {
		random := seeded(seed)
		c := cluster{noise: func() float64 { return 0.7 + 0.6*random.Float64() }}
		c.m, c.topics = randomWorld(random, 3, 6, 40, fill)
		c.topics[0].Demand = append(from(0, 100), from(1, 100)...)
		require.NotEmpty(t, c.run(6*time.Minute))
		require.Empty(t, c.run(4*time.Minute), "seed %d", seed)
	}
}

func TestNonsenseIsSafe(t *testing.T) {
	require.Empty(t, Plan(&Map{}, nil, Options{}).Moves)
	require.Equal(t, 1, Plan(&Map{}, alike(1, 0, from(0, 1)), Options{}).After.Misplaced)
	require.Empty(t, Ensemble(&Map{}, 0, Policy{}, nil))
	for seed := range 150 {
		random := seeded(seed)
		m, topics := randomWorld(random, 3, 4, 4, 0.5)
		number := func() float64 {
			return []float64{math.NaN(), math.Inf(1), math.Inf(-1), -1, 0, 0, 1e-320, 1, math.MaxFloat64}[random.IntN(9)]
		}
		index := func() int { return random.IntN(7) - 2 }
		m.Effort = number()
		m.Paths[0][1] = Path{RoundTrip: number(), Loss: number(), Bandwidth: number()}
		m.Paths = m.Paths[:random.IntN(4)]
		m.Regions[random.IntN(3)] = Region{Stores: index(), Compute: number(), Storage: number(), Egress: []float64{number(), number()}}
		m.Nodes[random.IntN(4)] = Node{Region: index(), Starved: number(), Capacity: Resources{number(), number(), number()}, Base: Resources{number(), number(), number()}}
		for i := range 2 {
			topics[i].Owner, topics[i].Policy.AckRegions = index(), index()
			topics[i].Forecast = []Demand{{Region: index(), Published: Rate{number(), number()}}}
			topics[i].Demand[0] = Demand{Region: index(), Published: Rate{number(), number()}, Consumed: Rate{number(), number()}}
		}
		explanation, err := Explain(m, topics, "topic-0")
		require.NoError(t, err)
		stops, _ := Route(m, topics, "topic-0") // It may have no owner.
		via, _ := Via(m, index(), index(), Policy{})
		keep := KeepEnsemble(m, index(), topics[0].Policy, topics[0].Demand, []int{index()})
		// JSON has no way to write a number that is not finite.
		_, err = json.Marshal([]any{Plan(m, topics, Options{Watch: &Watch{}}), Scorer(m, topics)([]int{index()}), explanation, stops, via, keep})
		require.NoError(t, err, "seed %d", seed)
	}
}

// BenchmarkPlan plans for 100,000 topics that are scattered over 100 nodes in 10
// regions, so that most of them want to move.
func BenchmarkPlan(b *testing.B) {
	for _, fill := range []float64{0.2, 0.8} {
		m, topics := randomWorld(seeded(1), 10, 100, 100_000, fill)
		b.Run(fmt.Sprintf("%.0f%% full", 100*fill), func(b *testing.B) {
			watch, now := &Watch{}, time.Unix(0, 0)
			for b.Loop() {
				now = now.Add(longestRound)
				Plan(m, topics, Options{Now: now, Watch: watch})
			}
		})
	}
}
