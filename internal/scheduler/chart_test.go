package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

func TestTheChartJoinsMeasuresAndPrices(t *testing.T) {
	v := cluster("e1 e2:drain w1 w2:down w3")
	v.Node("w3").Roles = []netmap.Role{netmap.Store}
	v.Self.Report = netmap.Report{Cores: 0.5, CPU: 0.1, MemoryBytes: 100, Memory: 0.5, Bandwidth: 1000, Network: 0.25, Starved: 0.8}
	v.Self.Bearings = map[string]netmap.Bearing{"w": {RoundTrip: 60 * time.Millisecond, Bandwidth: 1e6}}
	prices := catalog.Prices{Compute: map[string]float64{"w": 9}}

	m := succeed(nil, draw(v, prices, nil))
	require.Equal(t, navigator.Node{
		Name: "e1", Starved: 0.8, Store: true,
		Capacity: navigator.Resources{CPU: 0.5, Memory: 100, Network: 1000}, Base: navigator.Resources{CPU: 0.05, Memory: 50, Network: 250},
	}, m.Nodes[0])
	require.Equal(t, [][]navigator.Path{{{}, {RoundTrip: 60}}, {{RoundTrip: 60, Bandwidth: 1e6}, {}}}, m.Paths)
	require.Equal(t, navigator.Region{Name: "w", Stores: 3, Compute: 9, Storage: catalog.DefaultStorage, Egress: []float64{prices.EgressBetween("w", "e"), 0}}, m.Regions[1])

	open := func(ownerRegions ...string) (names []string) {
		for _, n := range draw(v, prices, ownerRegions).Nodes {
			if !n.Closed {
				names = append(names, n.Name)
			}
		}
		return names
	}
	require.Equal(t, []string{"e1", "w1"}, open())
	require.Equal(t, []string{"w1"}, open("w"))
	require.Equal(t, []string{"e1", "w1"}, open("gone"))

	confined := draw(v, prices, []string{"w"})
	require.True(t, confined.Nodes[0].Shadows)
	require.False(t, confined.Nodes[1].Shadows || confined.Nodes[1].Store, "it is draining")

	require.Same(t, m, succeed(m, draw(v, prices, nil)))
	require.Equal(t, m.Version+1, succeed(m, draw(v, catalog.Prices{}, nil)).Version)
}
