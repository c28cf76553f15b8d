package navigator

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEntryCrossesOnceToEachCopyAndEachFurtherRegion(t *testing.T) {
	topics := []Topic{{Policy: Policy{Goal: Latency}, Demand: []Demand{
		{Region: west, Published: rate(10), Consumed: rate(30)},
		{Region: asia, Consumed: rate(50)},
	}}}
	got := Scorer(earth(1), topics)([]int{east})
	// The relay, two copies, and a feed to the one of west and asia that has none.
	require.InDelta(t, 4*10_000, got.EgressBytes, 1e-6)
	require.InDelta(t, 4*10_000*3600*0.02/1e9, got.EgressBill, 1e-9)
	require.InDelta(t, 70+25+syncMs, got.PublishLatency, 1e-6)
	require.InDelta(t, (10*97+30*35+50*100)/90.0, got.Latency, 1e-6)

	for policy, want := range map[*Policy]float64{{Local: true}: 0, {AckRegions: 1}: 25, {AckRegions: 1, Goal: Cost}: 0, {AckRegions: 3}: 70, {AckRegions: 4}: 200} {
		got := Scorer(earth(1), []Topic{{Policy: *policy, Demand: from(east, 1)}})([]int{east})
		require.InDelta(t, want+syncMs, got.PublishLatency, 1e-6, "%+v", policy)
	}
}

func TestEnsembles(t *testing.T) {
	m := earth(1)
	readInAsia := []Demand{{Region: east, Published: rate(10)}, {Region: asia, Consumed: rate(10)}}
	require.Equal(t, []int{east, central, west}, Ensemble(m, east, Policy{}, nil))
	require.Equal(t, []int{east, central, asia}, Ensemble(m, east, Policy{}, readInAsia))
	require.Equal(t, []int{east, asia, east}, Ensemble(m, east, Policy{Goal: Cost}, readInAsia))
	require.Equal(t, []int{east, east, east}, Ensemble(m, east, Policy{Local: true}, readInAsia))
	require.Equal(t, []int{east, west, east}, Ensemble(m, east, Policy{Regions: []string{"east", "west"}}, readInAsia))
	require.Equal(t, []int{east, central, west, asia}, Ensemble(m, east, Policy{AckRegions: 3}, nil))

	current := []int{east, central, west}
	m.Paths[east][central].RoundTrip = 75
	require.Equal(t, []int{east, west, central}, Ensemble(m, east, Policy{}, nil))
	require.True(t, KeepEnsemble(m, east, Policy{}, nil, []int{east, central, asia}))
	m.Paths[east][central].RoundTrip = 400
	require.False(t, KeepEnsemble(m, east, Policy{}, nil, []int{east, central, asia}))
	require.False(t, KeepEnsemble(m, east, Policy{}, nil, []int{east, east, east}))
	require.False(t, KeepEnsemble(m, east, Policy{Regions: []string{"east", "west"}}, nil, current))

	m.Paths[central][east].Cut = true
	require.NotContains(t, Ensemble(m, east, Policy{Goal: Cost}, from(central, 10)), central)
	m.Regions[east].Stores = 0
	require.Equal(t, []int{west, west, west}, Ensemble(m, east, Policy{Local: true}, nil))
}

func TestAFeedTakesADetourOnlyIfThatIsClearlyBetter(t *testing.T) {
	for path, want := range map[Path]int{
		{RoundTrip: 70}: -1, {RoundTrip: 85}: -1, {RoundTrip: 70, Bandwidth: 1e8}: -1,
		{RoundTrip: 200}: central, {RoundTrip: 70, Loss: 0.05}: central, {RoundTrip: 70, Bandwidth: 1e6}: central, {Cut: true}: central,
	} {
		m := earth(1)
		m.Paths[east][west] = path
		via, ok := Via(m, east, west, Policy{})
		require.Equal(t, want, via, "%+v", path)
		require.Equal(t, want >= 0, ok)
		_, ok = Via(m, east, west, Policy{Regions: []string{"east", "west"}})
		require.False(t, ok)
	}
	m, err := WhatIf(earth(1), "egress=east:west:0.1")
	require.NoError(t, err)
	via, _ := Via(m, east, west, Policy{Goal: Cost})
	require.Equal(t, central, via)
}

func TestExplainAndRoute(t *testing.T) {
	m := earth(1)
	topics := []Topic{{Name: "orders", Owner: east, Demand: from(west, 100), Policy: Policy{Regions: []string{"east", "central", "west"}}}}
	e, err := Explain(m, topics, "orders")
	require.NoError(t, err)
	require.Contains(t, e.Verdict, "It should move to west-1 in west")
	require.Equal(t, []string{"west", "central", "east"}, e.Candidates[0].Ensemble)
	require.InEpsilon(t, Scorer(m, topics)([]int{west}).Objective, e.Candidates[0].Objective, 1e-9)
	require.True(t, e.Candidates[2].Current)
	require.Equal(t, []Shadow{{Region: "west", Source: FromEnsemble}}, e.Candidates[2].Shadows)
	require.Equal(t, Candidate{Region: "asia", Excluded: "the namespace does not allow it"}, e.Candidates[3])

	stops, err := Route(m, topics, "orders")
	require.NoError(t, err)
	require.Equal(t, FromOwner, stops[0].Source)
	require.Equal(t, Stop{Region: "central", Source: FromEnsemble, Latency: 12.5}, stops[1])
	require.Equal(t, Stop{Region: "asia", Excluded: "the namespace does not allow it"}, stops[3])

	_, err = Explain(m, topics, "other")
	require.ErrorIs(t, err, ErrNoTopic)
	_, err = Route(m, topics, "other")
	require.ErrorIs(t, err, ErrNoTopic)
}

func TestWhatIf(t *testing.T) {
	m := earth(1)
	edited, err := WhatIf(m, "lose=east", " add = central:2", "cut=west:asia", "rtt=central:west:1s", "compute=west:1", "storage=west:0", "lose=asia-1")
	require.NoError(t, err)
	require.Equal(t, earth(1), m)
	require.True(t, edited.Paths[asia][west].Cut && edited.Nodes[asia].Closed)
	require.Equal(t, 1000.0, edited.Paths[west][central].RoundTrip)
	result := Plan(edited, alike(3, east, from(east, 10)), Options{})
	require.ElementsMatch(t, []int{central, edited.NodeIndex("central-new-1"), edited.NodeIndex("central-new-2")}, result.Owners)

	clouds := earth(1)
	clouds.Regions[east].Name, clouds.Regions[west].Name = "aws:east", "aws:east:2"
	edited, err = WhatIf(clouds, "egress=aws:east:aws:east:2:0.5", "add=aws:east:3")
	require.NoError(t, err)
	require.Equal(t, 0.5, edited.Regions[east].Egress[west])
	require.Len(t, edited.Nodes, 7)

	for edit, cause := range map[string]string{
		"": "use lose=", "lose": "use lose=", "lose=mars": "no region or broker", "add=east:0": "count", "add=east:1001": "count",
		"cut=east:east": "must differ", "rtt=east:west:5": "not a round trip", "egress=east:NaN": "not a price",
		"egress=east:-1": "not a price", "compute=east:Inf": "not a price", "storage=mars:1": "the regions are east, central",
	} {
		_, err := WhatIf(m, edit)
		require.ErrorIs(t, err, ErrWhatIf)
		require.ErrorContains(t, err, cause)
	}
}
