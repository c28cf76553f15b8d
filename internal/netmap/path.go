package netmap

import "time"

// Path is what is known of the way from one region to another.
type Path struct {
	// RoundTrip is without passing queues, and 0 if it is unknown.
	RoundTrip time.Duration `json:"round_trip_ns,omitempty"`
	// Loss is the share of packets that have to be sent again, if LossKnown.
	Loss      float64 `json:"loss,omitempty"`
	LossKnown bool    `json:"loss_known,omitempty"`
	// Bandwidth is in bytes a second. It is 0 while no limit has shown.
	Bandwidth float64 `json:"bandwidth,omitempty"`
	// Flow is the bytes a second that the cluster's nodes send this way now.
	Flow float64 `json:"flow,omitempty"`
	// Cut says that no node at one end hears from any at the other.
	Cut bool `json:"cut,omitempty"`
}

// Bearing is one node's measure of its traffic with one region.
type Bearing struct {
	// RoundTrip is the shortest to any of its nodes, and 0 if none has been timed.
	RoundTrip time.Duration `json:"trip,omitempty"`
	// Rough says that pauses of this node, or of all those, disturbed the timing.
	Rough bool `json:"rough,omitempty"`
	// Cut says that all of them are silent.
	Cut bool `json:"cut,omitempty"`
	// Loss is on the way there, if LossKnown.
	Loss      float64 `json:"loss,omitempty"`
	LossKnown bool    `json:"counted,omitempty"`
	// Inflow is the bytes a second that come from there. Full says that more would
	// if the path let them.
	Inflow float64 `json:"in,omitempty"`
	Full   bool    `json:"full,omitempty"`
	// Bandwidth is that of the way from there. Only the region's surveyor gives it.
	Bandwidth float64 `json:"bandwidth,omitempty"`
}

// Path joins what the nodes at both ends have measured. It takes time in
// proportion to the number of nodes.
func (v *View) Path(from, to string) Path {
	var p Path
	var trip shortest
	var witnesses, cut, counted int
	for _, n := range v.Nodes {
		other := to
		if n.Region == to {
			other = from
		} else if n.Region != from {
			continue
		}
		// A silent node's last word may be of any age.
		b, ok := n.Bearings[other]
		if !ok || n.Silent {
			continue
		}
		if witnesses++; b.Cut {
			cut++
		}
		trip.offer(b.RoundTrip, b.Rough)
		if n.Region == from && b.LossKnown {
			p.Loss, counted = p.Loss+b.Loss, counted+1
		}
		if n.Region == to {
			p.Flow, p.Bandwidth = p.Flow+b.Inflow, max(p.Bandwidth, b.Bandwidth)
		}
	}
	if p.LossKnown = counted > 0; p.LossKnown {
		p.Loss /= float64(counted)
	}
	p.RoundTrip, p.Cut = trip.trip, witnesses > 0 && cut == witnesses
	return p
}
