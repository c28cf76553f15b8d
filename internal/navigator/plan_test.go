package navigator

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func onlyMove(t *testing.T, m *Map, topics ...Topic) Move {
	t.Helper()
	moves := Plan(m, topics, Options{}).Moves
	require.Len(t, moves, 1)
	return moves[0]
}

func TestATopicFollowsTheSunButNotAShortBurst(t *testing.T) {
	c := cluster{m: earth(1), topics: alike(1, east, from(west, 5))}
	require.Empty(t, c.run(4*time.Second))
	c.topics[0].Demand = from(east, 5)
	require.Empty(t, c.run(time.Minute))
	for _, region := range []int{west, east, asia, west} {
		c.topics[0].Demand = from(region, 5)
		moves := c.run(20 * time.Second)
		require.Len(t, moves, 1)
		require.Equal(t, region, c.topics[0].Owner)
		require.Contains(t, moves[0].Why, "100% of its publishes come from "+c.m.Regions[region].Name)
	}
}

func TestATopicMovesAheadOfItsForecast(t *testing.T) {
	move := onlyMove(t, earth(1), Topic{Owner: east, Demand: from(east, 100), Forecast: from(asia, 1000)})
	require.Equal(t, "asia", move.ToRegion)
	require.Equal(t, ReasonForecast, move.Reason)
}

func TestAMoveMustPayWithinTheHorizon(t *testing.T) {
	topics := alike(1, east, from(west, 1))
	require.Empty(t, Plan(earth(1), topics, Options{Horizon: 5 * time.Second}).Moves)
	require.Len(t, Plan(earth(1), topics, Options{Horizon: time.Minute}).Moves, 1)
}

func TestANewBrokerGetsItsShareOfAnyLoad(t *testing.T) {
	for _, load := range []struct {
		topics  int
		entries float64
	}{{2, 1}, {24, 5}, {24, 3000}, {600, 0.5}} {
		for _, goal := range []Goal{Balanced, Cost} {
			t.Run(fmt.Sprint(load, goal), func(t *testing.T) {
				c := cluster{m: earth(1), topics: alike(load.topics, east, from(east, load.entries))}
				for i := range c.topics {
					c.topics[i].Policy.Goal = goal
				}
				c.m.Nodes = append(c.m.Nodes, Node{Name: "new", Region: east, Capacity: Resources{CPU: 2}})
				moves := c.run(20 * time.Second)
				require.InEpsilon(t, load.topics/2, c.on("new"), 0.09)
				require.Len(t, moves, c.on("new"))
				require.Equal(t, ReasonShare, moves[0].Reason)
				require.Empty(t, c.run(20*time.Second))
			})
		}
	}
}

func TestIdleTopicsAreLeftAloneAndSpreadWhenTheyMustGo(t *testing.T) {
	c := cluster{m: earth(3), topics: alike(110, 0, from(asia, 0.001))}
	require.Empty(t, c.run(time.Minute))
	c.m.Nodes[0].Closed = true
	for i := range c.topics {
		c.topics[i].Demand = nil
	}
	require.Len(t, c.run(2*time.Second), fewestMoves)
	c.run(20 * time.Second)
	for _, n := range c.m.Nodes[1:] {
		require.InDelta(t, 10, c.on(n.Name), 2)
	}
}

func TestAStarvedBrokerShedsUnlessAllAre(t *testing.T) {
	for _, goal := range []Goal{Balanced, Cost} {
		c := cluster{m: earth(2), topics: alike(24, 0, from(east, 5))}
		for i := range c.topics {
			c.topics[i].Owner, c.topics[i].Policy.Goal = i%2, goal
		}
		for n := range c.m.Nodes {
			c.m.Nodes[n].Starved = 0.5 + 0.01*float64(n)
		}
		require.Empty(t, c.run(time.Minute))
		for n := range c.m.Nodes {
			c.m.Nodes[n].Starved = 0.05
		}
		c.m.Nodes[0].Starved = 0.7
		moves := c.run(14 * time.Second)
		require.Equal(t, 24, c.on("east-2"))
		require.Equal(t, "east-1 is starved of CPU: it waits for one 70% of the time", moves[0].Why)
		require.Empty(t, c.run(time.Minute))
		c.m.Nodes[0].Starved = 0.05
		c.run(20 * time.Second)
		require.Equal(t, 12, c.on("east-1"))
	}
}

func TestAnOwnerLeavesABadPath(t *testing.T) {
	for name, bad := range map[string]Path{"cut": {Cut: true}, "loses 20%": {RoundTrip: 70, Loss: 0.2}} {
		m := earth(1)
		topic := Topic{Owner: east, Demand: append(from(east, 100), from(west, 30)...)}
		require.Empty(t, Plan(m, []Topic{topic}, Options{}).Moves)
		m.Paths[east][west], m.Paths[west][east] = bad, bad
		move := onlyMove(t, m, topic)
		require.Equal(t, "central", move.ToRegion)
		require.Equal(t, ReasonPath, move.Reason)
		require.Contains(t, move.Why, name)
	}
}

func TestTheGoalDecidesBetweenNearAndCheap(t *testing.T) {
	m, err := WhatIf(earth(1), "egress=asia:0.15")
	require.NoError(t, err)
	topic := Topic{Owner: east, Policy: Policy{Goal: Latency, AckRegions: 3}, Demand: from(asia, 100)}
	require.Equal(t, "asia", onlyMove(t, m, topic).ToRegion)
	topic.Owner, topic.Policy.Goal = asia, Cost
	result := Plan(m, []Topic{topic}, Options{})
	require.Equal(t, ReasonCost, result.Moves[0].Reason)
	require.Less(t, result.After.Bill, result.Before.Bill)
	require.Greater(t, result.After.Latency, result.Before.Latency)
}

func TestFullBrokersSwapTopicsInOneRound(t *testing.T) {
	c := cluster{m: earth(1), topics: []Topic{
		{Name: "a", Owner: east, Demand: from(west, 80_000), Policy: Policy{Regions: []string{"east", "west"}}},
		{Name: "b", Owner: west, Demand: from(east, 80_000), Policy: Policy{Regions: []string{"east", "west"}}},
	}}
	var moves []Move
	for round := 0; len(moves) == 0 && round < 15; round++ {
		moves = c.run(2 * time.Second)
	}
	require.Len(t, moves, 2)
}

func TestAnOverloadedRegionSpillsAndAsksForBrokers(t *testing.T) {
	m := earth(1)
	m.Effort = 10
	result := Plan(m, alike(30, east, from(east, 1000)), Options{MaxMoves: -1})
	require.Equal(t, 1, result.Before.Overloaded)
	require.True(t, result.After.Feasible())
	require.LessOrEqual(t, result.After.PeakLoad, Ceiling)
	require.Equal(t, ReasonOverload, result.Moves[0].Reason)
	require.Equal(t, []Need{{"east", 1, 4}, {"central", 1, 1}, {"west", 1, 1}, {"asia", 1, 1}}, result.Brokers)
}

func TestPinsAndAllowedRegionsOutrankDemand(t *testing.T) {
	m := earth(2)
	topic := Topic{Demand: from(east, 100), Pin: Pin{Node: "asia-2"}}
	require.Equal(t, "it is pinned to asia-2", onlyMove(t, m, topic).Why)
	topic.Policy.Regions = []string{"west"}
	move := onlyMove(t, m, topic)
	require.Equal(t, "west", move.ToRegion)
	require.Equal(t, ReasonNotAllowed, move.Reason)
	topic.Policy.Regions = []string{"nowhere"}
	result := Plan(m, []Topic{topic}, Options{})
	require.Empty(t, result.Moves)
	require.Equal(t, 1, result.After.Misplaced)
}
