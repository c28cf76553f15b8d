package scheduler

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Scheduler answers a node's questions of placement. It implements
// topic.Cluster.
type Scheduler struct {
	nodes   *netmap.Map
	catalog *catalog.Catalog
	store   *meta.Store
	pins    *meta.CachedTable[navigator.Pin]
	moves   *meta.CachedTable[Moved]
	logger  *slog.Logger

	memo   memo
	charts charts

	made     moveCounts
	forecast atomic.Pointer[Forecast]
	usage    atomic.Pointer[Usage]
	repairs  atomic.Pointer[[]health.Condition]
}

// New returns a scheduler. Balance and Repair do its background work.
func New(ctx context.Context, store *meta.Store, nodes *netmap.Map, c *catalog.Catalog, logger *slog.Logger) (s *Scheduler, err error) {
	s = &Scheduler{nodes: nodes, catalog: c, store: store, logger: logger}
	s.usage.Store(&Usage{})
	s.repairs.Store(new([]health.Condition))
	if s.pins, err = meta.NewCachedTable[navigator.Pin](ctx, store, "pins"); err != nil {
		return nil, err
	}
	if s.moves, err = meta.NewCachedTable[Moved](ctx, store, "moves"); err != nil {
		return nil, err
	}
	c.Attach(func(prefix string) []meta.Op { return []meta.Op{s.pins.RemovePrefix(prefix)} })
	return s, nil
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
	n, err := s.choose(name)
	if err != nil {
		return topic.Location{}, fmt.Errorf("%w: %w", topic.ErrClosed, err)
	}
	return locationOf(n), nil
}

func (s *Scheduler) choose(name names.Topic) (*netmap.Node, error) {
	return chooseBroker(s.candidates(name), s.nodes.View().Self.Region, name)
}

// candidates are the brokers that may own a topic now. A pin narrows them for as
// long as that leaves any.
func (s *Scheduler) candidates(name names.Topic) []*netmap.Node {
	brokers := owners(s.viewFor(name.Namespace()), s.ownerRegions())
	if pin := s.PinOf(name); honoured(brokers, pin) {
		return slices.DeleteFunc(brokers, func(n *netmap.Node) bool { return !honours(n, pin) })
	}
	return brokers
}

// Eligible reports whether a broker may own a topic now.
func (s *Scheduler) Eligible(name names.Topic, node string) bool {
	return slices.ContainsFunc(s.candidates(name), func(n *netmap.Node) bool { return n.Name == node })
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
func (s *Scheduler) MayOwn(name names.Topic) bool { return s.Eligible(name, s.nodes.View().Self.Name) }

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
