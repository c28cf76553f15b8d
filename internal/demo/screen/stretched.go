package screen

import (
	"context"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/traffic"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
)

// clusterState is what only a stretched demo has. Its parts are zero while unknown.
type clusterState struct {
	owner client.Owner
	// copies are the regions that the sample topic is being written to.
	copies []string
	// behind says that some of those still lack older messages.
	behind  bool
	shadows []shadow.Status
	leader  string
}

func (m *monitor) stretched() bool {
	_, ok := m.Demo.Mode().(demo.Stretched)
	return ok
}

func (m *monitor) isolated(region string) bool {
	regions := m.Demo.Regions()
	return len(regions) > 1 && !slices.ContainsFunc(regions, func(other string) bool {
		return other != region && !m.Demo.Network().Path(region, other).Cut
	})
}

// regionState is Running if any of the region's nodes is, and else that of its last.
func (m *monitor) regionState(region string) (state demo.State) {
	for _, n := range m.Demo.Nodes() {
		if n.Region == region && state != demo.Running {
			state = n.State()
		}
	}
	return state
}

// askOwner takes the word of the first node that should know.
func (m *monitor) askOwner(ctx context.Context) {
	topic, err := names.ParseTopic(traffic.Topic)
	nodes := m.Demo.Nodes()
	at := slices.IndexFunc(nodes, func(n *demo.Node) bool { return n.State() == demo.Running && !m.isolated(n.Region) })
	var where client.Whereabouts
	if err == nil && at >= 0 && (m.Traffic != nil || m.Sun != nil) {
		ctx, cancel := context.WithTimeout(ctx, pollTimeout)
		defer cancel()
		where, _ = client.New(nodes[at].AdminURL).Where(ctx, topic) // Without an answer the owner shows as unknown.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cluster = clusterState{leader: m.cluster.leader}
	if where.Owner != nil && len(where.Ranges) > 0 {
		c := &m.cluster
		c.owner, c.copies = *where.Owner, where.Ranges[len(where.Ranges)-1].Regions
		c.shadows = where.Shadows
		c.behind = slices.ContainsFunc(where.Ranges, func(r client.Range) bool { return len(r.Regions) < len(c.copies) })
	}
}

func (m *monitor) askLeader(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	leader, err := m.Demo.EtcdLeader(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cluster.leader = ""; err == nil {
		m.cluster.leader = leader.Name
	}
}

// ownerLine says where the sample topic is.
func ownerLine(c clusterState) line {
	if c.owner.Node == "" {
		return essential.line(faint.of("  owner     "), yellow.of("unknown"))
	}
	l := essential.line(faint.of("  owner     "), bold.f("%-9s", c.owner.Node), faint.of(" copies in "), normal.of(strings.Join(c.copies, ", ")))
	if c.behind {
		l.spans = append(l.spans, yellow.of(", catching up"))
	}
	return l
}

// shadowLine says which other brokers serve the sample topic, and how.
func shadowLine(c clusterState) line {
	l := useful.line(faint.of("  shadow    "))
	for _, s := range c.shadows {
		var does []string
		if s.Relays > 0 {
			does = append(does, "relays")
		}
		if len(s.Homes)+s.Readers > 0 {
			does = append(does, "serves consumers in "+s.Region)
		}
		if len(does) > 0 {
			l.spans = append(l.spans, bold.f("%-9s", s.Node), normal.f(" %s  ", strings.Join(does, ", ")))
		}
	}
	if len(l.spans) == 1 {
		l.spans = append(l.spans, faint.of("none"))
	}
	return l
}

func pathLines(s snapshot) []line {
	if len(s.pairs) == 0 {
		return nil
	}
	lines := []line{header("PATH", "NETWORK", "TRAFFIC")}
	for _, p := range s.pairs {
		l := minor.line(normal.of(p.a.region+" ⇄ "+p.b.region), network(p), normal.of(bitRate(p.a.bytesPerSecond+p.b.bytesPerSecond)))
		if len(s.pairs) <= 3 || p.cut() || p.a.path.Degraded {
			l.importance = useful
		}
		lines = append(lines, l)
	}
	return align(lines)
}
