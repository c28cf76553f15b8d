package scheduler

import (
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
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

	// fresh remembers, for one view, the placement that each durability gets. Every
	// busy log compares itself with that several times a second.
	mu        sync.Mutex
	freshView *netmap.View
	fresh     map[catalog.Durability]freshPlacement

	usage   atomic.Pointer[Usage]
	repairs atomic.Pointer[[]health.Condition]
}

type freshPlacement struct {
	placement
	err error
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
	n, err := chooseBroker(s.nodes.View(), name, s.ownerRegions())
	if err != nil {
		return topic.Location{}, fmt.Errorf("%w: %w", topic.ErrClosed, err)
	}
	return locationOf(n), nil
}

// Nearby returns the broker that serves a topic to a region's clients while the
// owner is somewhere else.
func (s *Scheduler) Nearby(name names.Topic, region string) (topic.Location, error) {
	n, err := chooseShadow(s.nodes.View(), name, region)
	if err != nil {
		return topic.Location{}, fmt.Errorf("%w: %w", topic.ErrClosed, err)
	}
	return locationOf(n), nil
}

// Keeper returns the store of this node's region that takes a topic's trailing
// copies, if one can.
func (s *Scheduler) Keeper(name names.Topic) (segment.StoreID, bool) {
	v := s.nodes.View()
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

// Placement implements topic.Cluster.
func (s *Scheduler) Placement(name names.Topic) topic.Placement {
	return &placer{scheduler: s, topic: name}
}

func (s *Scheduler) durability(ns names.Namespace) catalog.Durability {
	// A namespace that is gone has no topics, so its default is never used for long.
	policies, _ := s.catalog.Policies(ns)
	return policies.Durability
}

func (s *Scheduler) freshFor(v *netmap.View, ns names.Namespace) freshPlacement {
	durability := s.durability(ns)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.freshView != v {
		s.freshView, s.fresh = v, map[catalog.Durability]freshPlacement{}
	}
	f, ok := s.fresh[durability]
	if !ok {
		f.placement, f.err = place(v, durability, "", nil)
		s.fresh[durability] = f
	}
	return f
}

// CheckDurability refuses a durability that the cluster cannot give now.
func (s *Scheduler) CheckDurability(durability catalog.Durability) error {
	if _, err := place(s.nodes.View(), durability, "", nil); err != nil {
		return fmt.Errorf("%w: %w", catalog.ErrPolicy, err)
	}
	return nil
}

// placer places the segments of one topic.
type placer struct {
	scheduler *Scheduler
	topic     names.Topic
}

// Place implements log.Placer.
func (p *placer) Place(avoid []segment.StoreID) (log.Rule, []log.Member, error) {
	s := p.scheduler
	chosen, err := place(s.nodes.View(), s.durability(p.topic.Namespace()), string(p.topic), avoid)
	return chosen.rule, chosen.ensemble, err
}

// Suits implements log.Placer. If no new segment could open, any suits.
func (p *placer) Suits(open *log.Segment) bool {
	v := p.scheduler.nodes.View()
	fresh := p.scheduler.freshFor(v, p.topic.Namespace())
	return fresh.err != nil || suits(v, open, fresh.placement)
}

// Required implements log.Placer. Only a namespace's own choice binds: the default
// rises with the cluster, and a new node must not stop its topics.
func (p *placer) Required() log.Rule {
	regions := p.scheduler.durability(p.topic.Namespace()).Regions
	return log.Rule{Acks: regions, Regions: regions}
}

// Full implements topic.Placement.
func (p *placer) Full() bool {
	v := p.scheduler.nodes.View()
	return v.AnyFull && p.scheduler.freshFor(v, p.topic.Namespace()).full
}

// Conditions reports what this node sees of the cluster's durability.
func (s *Scheduler) Conditions() []health.Condition {
	v := s.nodes.View()
	region, ok := survivor(v)
	if _, err := place(v, catalog.Durability{}, "", nil); err != nil {
		since := time.Now()
		for _, n := range keepers(v) {
			if n.Silent && n.LastHeard.Before(since) {
				since = n.LastHeard
			}
		}
		return []health.Condition{{
			Code: "too-few-stores", Severity: health.Critical, Subject: v.Self.Name, Since: since,
			Problem: fmt.Sprintf("no new segment can be opened: %v. A topic goes on only while its open segment can", err),
			Advice:  "Bring back the stores that are down or out of reach, or add some.",
		}}
	} else if !ok {
		return nil
	}
	lost := v.Where(func(n *netmap.Node) bool { return n.Store != "" && !n.Draining && n.Region != region })[0]
	return []health.Condition{{
		Code: "one-region-left", Severity: health.Critical, Subject: lost.Region, Since: lost.LastHeard,
		Problem: fmt.Sprintf("region %s is lost, so new messages are kept in %s alone; namespaces set to regions=2 wait", lost.Region, region),
		Advice:  fmt.Sprintf("Bring %s back or add another region. The missing copies are then made by themselves.", lost.Region),
	}}
}
