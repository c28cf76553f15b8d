package navigator

import (
	"cmp"
	"math"
	"slices"
)

const (
	// leastRoom is the share of a node that topics may have, whatever else runs there.
	leastRoom = 0.05
	// fullMs is how long an entry waits on a node whose room is used up. It rises
	// with the fourth power of the share in use, which keeps peaks down.
	fullMs = 10
	// overloadMs is added, under any goal, for each further room's worth of load.
	overloadMs = 1000
	// A node is starved if it waits for a CPU this much more than the median node:
	// where all wait alike, moving helps nothing. starvedMs scales the delay.
	starvedMargin = 0.15
	starvedMs     = 100
	mostStarved   = 0.95
	// rounding is the error that sums of loads may have, as a share of a node's room.
	rounding = 1e-9
)

// usage is what topics put on a node.
type usage struct {
	Resources
	entries float64
	// worth is the cost of delaying all those entries by a millisecond.
	worth float64
}

func (u *usage) add(other *usage, sign float64) {
	u.CPU += sign * other.CPU
	u.Memory += sign * other.Memory
	u.Network += sign * other.Network
	u.entries += sign * other.entries
	u.worth += sign * other.worth
}

func (r Resources) list() [3]float64 { return [3]float64{r.CPU, r.Memory, r.Network} }

// broker is a node, ready for arithmetic.
type broker struct {
	// region is -1 if the node's is not on the map.
	region int
	open   bool
	// room is what topics may use, and perRoom its inverse. Capacity and room are
	// infinite where there is no limit.
	capacity, base, room, perRoom Resources
	// starved is by how much more than the margin it is, and starvedMs the delay.
	starved, starvedMs float64
}

func newFleet(m *Map) []broker {
	var waits []float64
	for i := range m.Nodes {
		if !m.Nodes[i].Closed {
			waits = append(waits, min(sane(m.Nodes[i].Starved), mostStarved))
		}
	}
	slices.Sort(waits)
	usual := 0.0
	if len(waits) > 0 {
		usual = waits[(len(waits)-1)/2]
	}
	fleet := make([]broker, len(m.Nodes))
	for i, n := range m.Nodes {
		b := &fleet[i]
		if b.region = -1; m.hasRegion(n.Region) {
			b.region, b.open = n.Region, !n.Closed
		}
		waiting := min(sane(n.Starved), mostStarved)
		b.starved = max(waiting-usual-starvedMargin, 0)
		b.starvedMs = starvedMs * b.starved / (1 - waiting)
		b.capacity = Resources{
			CPU:     max(cmp.Or(sane(n.Capacity.CPU), 1), 1e-6) * (1 - max(waiting-usual, 0)),
			Memory:  max(cmp.Or(sane(n.Capacity.Memory), math.Inf(1)), 1),
			Network: max(cmp.Or(sane(n.Capacity.Network), math.Inf(1)), 1),
		}
		b.base = Resources{CPU: sane(n.Base.CPU), Memory: sane(n.Base.Memory), Network: sane(n.Base.Network)}
		room := func(capacity, base float64) float64 { return max(Ceiling*capacity-base, leastRoom*capacity) }
		b.room = Resources{room(b.capacity.CPU, b.base.CPU), room(b.capacity.Memory, b.base.Memory), room(b.capacity.Network, b.base.Network)}
		b.perRoom = Resources{1 / b.room.CPU, 1 / b.room.Memory, 1 / b.room.Network}
	}
	return fleet
}

// fill is the greatest share of its room that u takes of any resource.
func (b *broker) fill(u *usage) float64 {
	// This is the search's inner loop, and the built-in max spends time on NaNs.
	fill := u.CPU * b.perRoom.CPU
	if memory := u.Memory * b.perRoom.Memory; memory > fill {
		fill = memory
	}
	if network := u.Network * b.perRoom.Network; network > fill {
		fill = network
	}
	return fill
}

func overfull(fill float64) bool { return fill > 1+rounding }

// load is the greatest share of its capacity that is in use of any resource.
func (b *broker) load(u *usage) float64 {
	return max((b.base.CPU+u.CPU)/b.capacity.CPU, (b.base.Memory+u.Memory)/b.capacity.Memory, (b.base.Network+u.Network)/b.capacity.Network)
}

// waitMs is how long an entry waits on the node, short of overload.
func (b *broker) waitMs(fill float64) float64 {
	if fill > 1 {
		fill = 1
	}
	return fullMs*fill*fill*fill*fill + b.starvedMs
}

// cost is the node's part of the objective.
func (b *broker) cost(u *usage, fill float64) float64 {
	cost := u.worth * b.waitMs(fill)
	if overfull(fill) {
		cost += u.entries * msWorth * overloadMs * (fill - 1)
	}
	return cost
}
