package scheduler

import (
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

type freshPlacement struct {
	placement
	err error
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
	s.memo.lock(v)
	defer s.memo.mu.Unlock()
	f, ok := s.memo.fresh[durability]
	if !ok {
		f.placement, f.err = place(v, durability, "", nil)
		s.memo.fresh[durability] = f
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
