package netmap

// standsOut is how much less of a processor than the rest of its machine a node
// must get for its starvation to be its own.
const standsOut = 0.6

// Starvation is the share of its processors that a node is to be counted without.
// Nodes on one machine wait for the same processors, and the busiest notices most.
// They all get its figure, so that no topic is moved from one to the next to escape.
func (v *View) Starvation(n *Node) float64 {
	shared := n.Crowded
	for _, other := range v.Nodes {
		if n.Machine != "" && other.Machine == n.Machine && !other.Silent {
			shared = max(shared, other.Crowded)
		}
	}
	if 1-n.Starved < standsOut*(1-shared) {
		shared = n.Starved
	}
	// It has at least what it uses. A quota, for one, is in Cores already.
	return min(shared, 1-n.CPU)
}

// Halting reports whether a node is starved by being stopped for stretches, as by a
// quota. Even light work is then late, which on a machine that is merely busy it is not.
func (r *Report) Halting() bool { return 1-r.Starved < standsOut*(1-r.Crowded) }
