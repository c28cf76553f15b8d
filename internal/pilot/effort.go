package pilot

import "github.com/longhaul-mq/longhaul/internal/navigator"

const (
	// maxEffort is about what an entry costs when each comes alone, and has a sync and
	// a packet to itself, against the navigator's figure for a busy broker.
	maxEffort = 50
	// effortMemory is the weight that earlier rounds keep in the effort.
	effortMemory = 0.9
	// spare is the share of a resource that a node may use for what its topics do not
	// explain before that counts.
	spare = 0.5
)

// effort follows how much CPU the cluster spends for each core that the navigator
// expects its topics to take.
type effort struct{ spent, expected float64 }

// apply sets the chart's Effort, and turns each node's Base from all that it uses
// into what would stay if its topics left. Measured use is noisy and lags behind moves,
// and plans that followed it closely would never settle. So a node with room is judged
// by its topics' demand alone, and the rest comes in as it nears its limit.
func (e *effort) apply(chart *navigator.Map, topics []navigator.Topic) {
	loads := make([]Owned, len(chart.Nodes))
	for i := range topics {
		if owner := topics[i].Owner; owner >= 0 {
			loads[owner].add(topics[i].Demand)
		}
	}
	e.spent, e.expected = e.spent*effortMemory, e.expected*effortMemory
	for i, n := range chart.Nodes {
		if loads[i].Load.CPU > 0 {
			e.spent, e.expected = e.spent+n.Base.CPU, e.expected+loads[i].Load.CPU
		}
	}
	if chart.Effort = 1; e.spent > e.expected && e.expected > 0 {
		chart.Effort = min(e.spent/e.expected, maxEffort)
	}
	for i := range chart.Nodes {
		n, load := &chart.Nodes[i], loads[i].Load
		n.Base = navigator.Resources{
			CPU:     beyondSpare(n.Base.CPU-chart.Effort*load.CPU, n.Capacity.CPU),
			Memory:  beyondSpare(n.Base.Memory-load.Memory, n.Capacity.Memory),
			Network: beyondSpare(n.Base.Network-load.Network, n.Capacity.Network),
		}
	}
}

// beyondSpare rises from nothing at the spare share to the whole at the capacity.
func beyondSpare(used, capacity float64) float64 {
	return max(min(used, capacity)-spare*capacity, 0) / (1 - spare)
}
