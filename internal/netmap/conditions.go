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
	conditions := v.Conditions()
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

// Conditions reports the nodes that are down or out of reach, and asks none.
func (v *View) Conditions() []health.Condition {
	conditions, beyond := v.cuts()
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
			last := slices.MaxFunc(nodes, byLastHeard)
			conditions = append(conditions, health.Condition{
				Code: health.RegionDown, Severity: health.Warning, Subject: region, Since: last.LastHeard,
				Problem: fmt.Sprintf("no node of region %s answers: it is down, or cut off from %s", region, v.Self.Region),
				Advice:  advise("Bring it back and its copies are repaired by themselves. If it is gone for good: longhaul region remove %s --force", region),
			})
			continue
		}
		for _, n := range nodes {
			if n.Presence == Absent {
				conditions = append(conditions, health.Condition{
					Code: health.NodeDown, Severity: health.Warning, Subject: n.Name, Since: n.LastHeard,
					Problem: fmt.Sprintf("node %s in region %s does not answer", n.Name, n.Region),
					Advice:  advise("Start it again. If it is gone for good: longhaul node remove %s --force", n.Name),
				})
			} else if n.Silent && !beyond[n.Region] {
				conditions = append(conditions, unreachable(v.Self, n, ErrSilent))
			}
		}
	}
	return conditions
}

// cuts reports each pair of live regions that cannot reach each other, and returns
// the regions that this one is so cut off from.
func (v *View) cuts() (conditions []health.Condition, beyond map[string]bool) {
	beyond = map[string]bool{}
	live := Regions(v.Where(func(n *Node) bool { return n.Presence != Absent }))
	for i, a := range live {
		for _, b := range live[i+1:] {
			if !v.Path(a, b).Cut && !v.Path(b, a).Cut {
				continue
			}
			// Only a node at one of the ends knows when it began.
			since := time.Now()
			if far, near := map[string]string{a: b, b: a}[v.Self.Region]; near {
				beyond[far] = true
				since = slices.MaxFunc(v.Where(func(n *Node) bool { return n.Region == far }), byLastHeard).LastHeard
			}
			conditions = append(conditions, health.Condition{
				Code: health.PathCut, Severity: health.Warning, Subject: a + " and " + b, Since: since,
				Problem: fmt.Sprintf("regions %s and %s are both running, and cannot reach each other", a, b),
				Advice:  "Check the network and firewalls between the two. 'longhaul map' shows the paths that remain.",
			})
		}
	}
	return conditions, beyond
}

func byLastHeard(a, b *Node) int { return a.LastHeard.Compare(b.LastHeard) }

func unreachable(self, n *Node, cause error) health.Condition {
	return health.Condition{
		Code: health.NodeUnreachable, Severity: health.Warning, Subject: n.Name, Since: n.LastHeard,
		Problem: fmt.Sprintf("%s cannot reach node %s at %s: %v", self.Name, n.Name, n.PeerAddress, cause),
		Advice:  "Check the network and firewalls between the two.",
	}
}
