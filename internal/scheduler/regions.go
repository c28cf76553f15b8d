package scheduler

import (
	"slices"
	"strings"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// confine returns the view of a namespace that is limited to some regions. To it,
// every node elsewhere is draining: that node gets no topic, shadow or copy, gives
// up those that it has, and does not count towards the default durability.
func confine(v *netmap.View, regions []string) *netmap.View {
	if len(regions) == 0 {
		return v
	}
	shut := func(n *netmap.Node) *netmap.Node {
		if slices.Contains(regions, n.Region) {
			return n
		}
		outside := *n
		outside.Draining = true
		return &outside
	}
	confined := *v
	confined.Self, confined.Nodes = shut(v.Self), make([]*netmap.Node, len(v.Nodes))
	for i, n := range v.Nodes {
		if confined.Nodes[i] = confined.Self; n != v.Self {
			confined.Nodes[i] = shut(n)
		}
	}
	return &confined
}

// memo remembers what follows from one view. Every busy log asks several times a
// second.
type memo struct {
	mu   sync.Mutex
	view *netmap.View
	// confined is by the list of regions.
	confined map[string]*netmap.View
	fresh    map[catalog.Durability]freshPlacement
}

// lock takes mu, and forgets what followed from another view.
func (m *memo) lock(v *netmap.View) {
	m.mu.Lock()
	if m.view != v {
		m.view, m.confined, m.fresh = v, map[string]*netmap.View{}, map[catalog.Durability]freshPlacement{}
	}
}

func (m *memo) confine(v *netmap.View, regions []string) *netmap.View {
	if len(regions) == 0 {
		return v
	}
	key := strings.Join(regions, ",")
	m.lock(v)
	defer m.mu.Unlock()
	if m.confined[key] == nil {
		m.confined[key] = confine(v, regions)
	}
	return m.confined[key]
}

// allowed lists a namespace's regions; none means all.
func (s *Scheduler) allowed(names.Namespace) []string { return nil }

// viewFor is the current view, confined to a namespace's regions.
func (s *Scheduler) viewFor(ns names.Namespace) *netmap.View {
	return s.memo.confine(s.nodes.View(), s.allowed(ns))
}

// Admits reports whether a namespace's messages may enter a region.
func (s *Scheduler) Admits(ns names.Namespace, region string) bool {
	regions := s.allowed(ns)
	return len(regions) == 0 || slices.Contains(regions, region)
}
