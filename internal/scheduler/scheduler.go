package scheduler

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Scheduler answers a node's questions of placement. It implements
// topic.Cluster.
type Scheduler struct {
	nodes   *netmap.Map
	catalog *catalog.Catalog
	logger  *slog.Logger

	memo memo

	usage   atomic.Pointer[Usage]
	repairs atomic.Pointer[[]health.Condition]
}

// New returns a scheduler. Balance and Repair do its background work.
func New(nodes *netmap.Map, c *catalog.Catalog, logger *slog.Logger) *Scheduler {
	s := &Scheduler{nodes: nodes, catalog: c, logger: logger}
	s.usage.Store(&Usage{})
	s.repairs.Store(new([]health.Condition))
	return s
}

func locationOf(n *netmap.Node) topic.Location {
	return topic.Location{
		Node: n.Name, Region: n.Region,
		ServiceURL: n.ServiceURL, ServiceURLTLS: n.ServiceURLTLS, AdminURL: n.AdminURL, AdminURLTLS: n.AdminURLTLS,
	}
}

// Broker implements topic.Cluster.
func (s *Scheduler) Broker(name string) (topic.Location, topic.Presence) {
	n := s.nodes.View().Node(name)
	switch {
	case n == nil || n.Presence == netmap.Absent || !n.Has(netmap.Broker):
		return topic.Location{Node: name}, topic.Absent
	case n.Presence == netmap.Doubtful:
		return locationOf(n), topic.Doubtful
	}
	return locationOf(n), topic.Present
}

// Choose implements topic.Cluster.
func (s *Scheduler) Choose(name names.Topic) (topic.Location, error) {
	n, err := chooseBroker(s.viewFor(name.Namespace()), name, s.ownerRegions())
	if err != nil {
		return topic.Location{}, fmt.Errorf("%w: %w", topic.ErrClosed, err)
	}
	return locationOf(n), nil
}

// Nearby returns the broker that serves a topic to a region's clients while the
// owner is somewhere else.
func (s *Scheduler) Nearby(name names.Topic, region string) (topic.Location, error) {
	n, err := chooseShadow(s.viewFor(name.Namespace()), name, region)
	if err != nil {
		return topic.Location{}, fmt.Errorf("%w: %w", topic.ErrClosed, err)
	}
	return locationOf(n), nil
}

// Keeper returns the store of this node's region that takes a topic's trailing
// copies, if one can.
func (s *Scheduler) Keeper(name names.Topic) (segment.StoreID, bool) {
	v := s.viewFor(name.Namespace())
	stores := v.Where(func(n *netmap.Node) bool { return writable(n) && !n.Full && n.Region == v.Self.Region })
	if len(stores) == 0 {
		return "", false
	}
	return drawLots(stores, name).Store, true
}

// Accepting implements topic.Cluster.
func (s *Scheduler) Accepting() bool { return takesTopics(s.nodes.View().Self) }

// MayOwn implements topic.Cluster.
func (s *Scheduler) MayOwn() bool {
	v := s.nodes.View()
	return slices.Contains(owners(v, s.ownerRegions()), v.Self)
}

func (s *Scheduler) ownerRegions() []string { return s.catalog.Defaults().OwnerRegions }

// AnyFull implements topic.Cluster.
func (s *Scheduler) AnyFull() bool { return s.nodes.View().AnyFull }

// Isolated implements topic.Cluster.
func (s *Scheduler) Isolated() bool {
	return !s.catalog.Logs().Available() && s.nodes.View().Outnumbered()
}

// Reachable implements topic.Cluster.
func (s *Scheduler) Reachable(store segment.StoreID) bool {
	n := s.nodes.View().Store(store)
	return n != nil && !n.Silent
}
