package admin

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

const (
	// trendSamples is how many of the latest samples an overview gives of each link and path.
	trendSamples = 60
	// A path is slow if it loses slowLoss of its packets, is used to slowShare of its
	// bandwidth, or takes slowFactor times its usual round trip and slowMillis more.
	slowLoss   = 0.02
	slowShare  = 0.8
	slowFactor = 1.5
	slowMillis = 20
)

// overview is all that the console's map shows. Unlike the navigator's map it needs
// neither etcd nor a leader, so a node that is cut off still has one.
type overview struct {
	Cluster    string             `json:"cluster"`
	Node       NodeInfo           `json:"node"`
	Conditions []health.Condition `json:"conditions"`
	Regions    []regionOverview   `json:"regions"`
	Paths      []pathOverview     `json:"paths"`
	Links      []linkOverview     `json:"links"`
}

type regionOverview struct {
	client.Region
	// Traffic is the bytes a second that its topics take in and hand out.
	Traffic float64 `json:"traffic"`
}

// pathOverview is the network between two regions of the cluster.
type pathOverview struct {
	Regions [2]string `json:"regions"`
	// State is "up", "slow", "cut", or "unknown" if no node at either end has said.
	State  string `json:"state"`
	Why    string `json:"why,omitempty"`
	Advice string `json:"advice,omitempty"`
	// Ways are from the first region, and back.
	Ways [2]way `json:"ways"`
	// Trend is of the round trip in milliseconds, with -1 where it is unknown.
	Trend []float32 `json:"trend"`
}

type way struct {
	// RoundTripMillis is as the sending region measures it, and nil if it cannot.
	RoundTripMillis *float64 `json:"round_trip_ms"`
	Flow            float64  `json:"flow"`
	Bandwidth       float64  `json:"bandwidth"`
	Loss            float64  `json:"loss"`
}

type linkOverview struct {
	proof.LinkStatus
	Why    string `json:"why,omitempty"`
	Advice string `json:"advice,omitempty"`
	// Trend is of the lag in seconds, with -1 where it is unknown.
	Trend []float32 `json:"trend"`
}

func (s *server) overview(r *http.Request) (any, error) {
	// Each may wait for a node that has just fallen silent.
	conditions := make(chan []health.Condition, 1)
	go func() { conditions <- s.Health() }()
	links := s.Proof.Links(r.Context())
	o := overview{Cluster: s.Catalog.Cluster(), Node: s.Node, Conditions: list(<-conditions), Paths: []pathOverview{}, Links: []linkOverview{}}
	for _, l := range links {
		why, advice := l.Explanation()
		o.Links = append(o.Links, linkOverview{l, why, advice, s.trend(connection{cluster: l.Cluster}, func(s sample) float32 { return s.Lag })})
	}
	v := s.Roster.View()
	for _, region := range describeRegions(v) {
		described := regionOverview{Region: region}
		for _, n := range v.Where(func(n *netmap.Node) bool { return n.Region == region.Name && n.Presence != netmap.Absent }) {
			described.Traffic += n.Traffic
		}
		o.Regions = append(o.Regions, described)
	}
	for _, of := range pathsOf(v) {
		p := describePath(v, of, usualRoundTrip(s.history.read(of, 0)))
		p.Trend = s.trend(of, func(s sample) float32 { return s.RoundTrip })
		o.Paths = append(o.Paths, p)
	}
	return o, nil
}

func (s *server) trend(of connection, figure func(sample) float32) []float32 {
	samples, trend := s.history.read(of, 0), []float32{}
	for _, sample := range samples[max(0, len(samples)-trendSamples):] {
		trend = append(trend, figure(sample))
	}
	return trend
}

// usualRoundTrip is the shortest of the samples in milliseconds, or 0.
func usualRoundTrip(samples []sample) (usual float64) {
	for _, s := range samples {
		if trip := float64(s.RoundTrip); trip > 0 && (usual == 0 || trip < usual) {
			usual = trip
		}
	}
	return usual
}

func describePath(v *netmap.View, of connection, usual float64) pathOverview {
	p := pathOverview{Regions: [2]string{of.a, of.b}, State: "up"}
	now := samplePath(v, of)
	switch trip := float64(now.RoundTrip); {
	case now.Cut:
		p.State, p.Why = "cut", fmt.Sprintf("no node of %s hears from any of %s", of.a, of.b)
		p.Advice = "Check that both regions run, and the network and firewalls between them."
		return p
	case trip < 0:
		p.State, p.Why = "unknown", fmt.Sprintf("%s has no measurement from either end", v.Self.Name)
		return p
	case usual > 0 && trip > slowFactor*usual && trip > usual+slowMillis:
		p.State, p.Why = "slow", fmt.Sprintf("the round trip has risen from %.0f ms to %.0f ms", usual, trip)
		p.Advice = "Check the route between the regions. The scheduler moves topics if that helps."
	}
	for i, from := range p.Regions {
		to := p.Regions[1-i]
		path := v.Path(from, to)
		p.Ways[i] = way{RoundTripMillis: roundTripFrom(v, from, to), Flow: path.Flow, Bandwidth: path.Bandwidth, Loss: path.Loss}
		if path.Loss >= slowLoss {
			p.State, p.Why = "slow", fmt.Sprintf("%.0f%% of the packets from %s to %s are lost", 100*path.Loss, from, to)
			p.Advice = "Look for congestion or a faulty hop between the regions."
		} else if path.Bandwidth > 0 && path.Flow >= slowShare*path.Bandwidth {
			p.State, p.Why = "slow", fmt.Sprintf("the way from %s to %s carries nearly all that it can", from, to)
			p.Advice = "Widen the path, or keep fewer copies across it."
		}
	}
	return p
}

// roundTripFrom is the shortest that the nodes of one region have timed to another.
func roundTripFrom(v *netmap.View, from, to string) *float64 {
	var trips []time.Duration
	for _, n := range v.Where(func(n *netmap.Node) bool { return n.Region == from && !n.Silent }) {
		if b := n.Bearings[to]; b.RoundTrip > 0 && !b.Cut {
			trips = append(trips, b.RoundTrip)
		}
	}
	if len(trips) == 0 {
		return nil
	}
	return new(float64(slices.Min(trips).Microseconds()) / 1000)
}
