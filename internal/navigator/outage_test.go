package navigator

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARegionWhoseBrokersAreDownStillNeedsOne(t *testing.T) {
	m := earth(1)
	m.Nodes = m.Nodes[:asia]
	m.Nodes[west].Closed = true
	require.Equal(t, []Need{{"east", 1, 1}, {"central", 1, 1}, {"west", 0, 1}, {"asia", 0, 0}}, Plan(m, nil, Options{}).Brokers)
}

func TestConsumersAreRoutedOnlyToRegionsWithABrokerForThem(t *testing.T) {
	m := earth(1)
	m.Nodes[central].Closed = true
	m.Nodes[west].Closed, m.Nodes[west].Shadows, m.Regions[west].Stores = true, true, 0
	stops, err := Route(m, alike(1, east, from(east, 10)), "topic-0")
	require.NoError(t, err)
	require.Equal(t, Stop{Region: "central", Excluded: "no broker there serves clients"}, stops[3])
	require.Equal(t, "west", stops[1].Region)
	require.Empty(t, stops[1].Excluded)
}

func TestLosingARegionsOnlyNodeIsLosingTheRegion(t *testing.T) {
	m, topics := earth(1), alike(1, east, from(east, 10))
	m.Regions[east].Stores, m.Nodes[east].Store = 1, true
	node, err := WhatIf(m, "lose=east-1", "lose=east-1")
	require.NoError(t, err)
	region, err := WhatIf(m, "lose=east")
	require.NoError(t, err)
	require.Equal(t, region, node)
	require.Equal(t, Plan(region, topics, Options{}).After, Plan(node, topics, Options{}).After)
}

func TestASpareCopyLeavesAPathThatHasDegraded(t *testing.T) {
	m, current := earth(1), []int{east, central, west}
	m.Paths[east][asia].RoundTrip, m.Paths[east][west].RoundTrip = 80, 100
	require.True(t, KeepEnsemble(m, east, Policy{}, nil, current))
	m.Paths[east][west].RoundTrip = 400
	require.False(t, KeepEnsemble(m, east, Policy{}, nil, current))
}
