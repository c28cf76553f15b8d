package netmap

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const gatherTimeout = 2 * time.Second

// ServeConditions lets other nodes ask for this node's own conditions.
func (m *Map) ServeConditions(own health.Source) {
	m.options.Transport.Register(conditionsService, transport.Service{
		Accept: transport.Calls(func(context.Context, *transport.Session, []byte) ([]byte, error) { return json.Marshal(own()) }),
	})
}

// Conditions reports the nodes that are down or out of reach, a whole region as
// one, and what each node that answers says of itself.
func (m *Map) Conditions() []health.Condition {
	v := m.View()
	conditions := v.conditions()
	ctx, cancel := context.WithTimeout(context.Background(), gatherTimeout)
	defer cancel()
	theirs := make([][]health.Condition, len(v.Nodes))
	var calls sync.WaitGroup
	for i, n := range v.Nodes {
		if n == v.Self || n.Silent {
			continue
		}
		calls.Go(func() {
			answer, err := m.Call(ctx, n, conditionsService, transport.Control)
			if err == nil {
				err = json.Unmarshal(answer, &theirs[i])
			}
			if err != nil {
				theirs[i] = []health.Condition{unreachable(v.Self, n, err)}
			}
		})
	}
	calls.Wait()
	return append(conditions, slices.Concat(theirs...)...)
}

func (v *View) conditions() []health.Condition {
	var conditions []health.Condition
	outnumbered := v.Outnumbered()
	// The side without a majority must not be told to remove the other.
	advise := func(format, subject string) string {
		if outnumbered {
			return fmt.Sprintf("It is probably this side that is cut off: %s reaches no majority of the cluster. "+
				"Check its network and firewall, and run 'longhaul status' on the other side. If those nodes are really down, start them.", v.Self.Name)
		}
		return fmt.Sprintf(format, subject)
	}
	for _, region := range Regions(v.Nodes) {
		nodes := v.Where(func(n *Node) bool { return n.Region == region })
		if !slices.ContainsFunc(nodes, func(n *Node) bool { return n.Presence != Absent }) {
			last := slices.MaxFunc(nodes, func(a, b *Node) int { return a.LastHeard.Compare(b.LastHeard) })
			conditions = append(conditions, health.Condition{
				Code: "region-down", Severity: health.Warning, Subject: region, Since: last.LastHeard,
				Problem: fmt.Sprintf("no node of region %s answers: it is down, or cut off from %s", region, v.Self.Region),
				Advice:  advise("Bring it back and its copies are repaired by themselves. If it is gone for good: longhaul region remove %s --force", region),
			})
			continue
		}
		for _, n := range nodes {
			if n.Presence == Absent {
				conditions = append(conditions, health.Condition{
					Code: "node-down", Severity: health.Warning, Subject: n.Name, Since: n.LastHeard,
					Problem: fmt.Sprintf("node %s in region %s does not answer", n.Name, n.Region),
					Advice:  advise("Start it again. If it is gone for good: longhaul node remove %s --force", n.Name),
				})
			} else if n.Silent {
				conditions = append(conditions, unreachable(v.Self, n, ErrSilent))
			}
		}
	}
	return conditions
}

func unreachable(self, n *Node, cause error) health.Condition {
	return health.Condition{
		Code: "node-unreachable", Severity: health.Warning, Subject: n.Name, Since: n.LastHeard,
		Problem: fmt.Sprintf("%s cannot reach node %s at %s: %v", self.Name, n.Name, n.PeerAddress, cause),
		Advice:  "Check the network and firewalls between the two.",
	}
}
