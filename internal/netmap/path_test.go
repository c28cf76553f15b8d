package netmap

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPathJoinsWhatBothEndsSay(t *testing.T) {
	node := func(region, other string, b Bearing) *Node {
		return &Node{Member: Member{Region: region}, Bearings: map[string]Bearing{other: b}}
	}
	v := &View{Nodes: []*Node{
		node("a", "b", Bearing{RoundTrip: 62 * ms, Loss: 0.02, LossKnown: true, Inflow: 5}),
		node("a", "b", Bearing{RoundTrip: 40 * ms, Rough: true}),
		node("b", "a", Bearing{RoundTrip: 61 * ms, Inflow: 100, Bandwidth: 1000}),
		node("b", "a", Bearing{Cut: true, Inflow: 50}),
	}}
	require.Equal(t, Path{RoundTrip: 61 * ms, Loss: 0.02, LossKnown: true, Bandwidth: 1000, Flow: 150}, v.Path("a", "b"))
	require.Equal(t, Path{RoundTrip: 61 * ms, Flow: 5}, v.Path("b", "a"))
	require.Zero(t, v.Path("a", "c"))
	require.Zero(t, v.Path("a", "a"))

	for _, n := range v.Nodes[:3] {
		n.Silent = true
	}
	require.True(t, v.Path("b", "a").Cut)
}

func TestNodesOfOneMachineAreStarvedAlikeUnlessOneStandsOut(t *testing.T) {
	v := &View{}
	var want, got []float64
	for _, c := range []struct {
		Report
		want float64
	}{
		{Report{Machine: "busy", Starved: 0.5, Crowded: 0.5}, 0.5},
		{Report{Machine: "busy"}, 0.5},
		{Report{Machine: "busy", Starved: 0.6, Crowded: 0.4}, 0.5},
		{Report{Machine: "busy", Starved: 0.9}, 0.9},
		{Report{Machine: "calm"}, 0},
		{Report{Machine: "calm", Starved: 0.8}, 0.8},
		{Report{Machine: "calm", Starved: 0.8, CPU: 1}, 0},
	} {
		v.Nodes, want = append(v.Nodes, &Node{Report: c.Report}), append(want, c.want)
	}
	for _, n := range v.Nodes {
		got = append(got, v.Starvation(n))
	}
	require.Equal(t, want, got)
}

func TestAProbeAmongAHundredNodesIsSmall(t *testing.T) {
	v := &View{}
	for i := range 100 {
		v.Nodes = append(v.Nodes, &Node{Member: Member{Name: fmt.Sprintf("region-%d-node-%d", i/10, i)}})
	}
	v.Self = v.Nodes[0]
	v.Self.Instance, v.Self.Bearings = "one", map[string]Bearing{"far": {RoundTrip: 80 * ms}}
	var e echo
	probe := func() []byte {
		c, err := newCard(v, func(name string) *contact {
			if name == v.Nodes[1].Name {
				return newContact(at(0))
			}
			return heardAt(900)
		})
		require.NoError(t, err)
		answer := c.answer(e.question(), at(1000), 7*ms)
		require.NoError(t, e.update(answer))
		return answer
	}
	first := probe()
	require.Less(t, len(probe()), 110)
	v.Self.CPU = 0.5
	require.Less(t, len(probe()), 500)
	require.Equal(t, profile{"one", Report{CPU: 0.5}}, e.profile)
	require.Equal(t, v.Self.Bearings, e.bearings)
	require.Equal(t, 7*ms, e.held)
	require.Equal(t, []uint64{0, 101}, e.ages[:2])

	for length := range len(first) {
		require.Error(t, new(echo).update(first[:length]))
	}
}
