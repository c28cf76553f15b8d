package scheduler

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// memo remembers what follows from one view. Every busy log asks several times a
// second. A namespace's Effective is replaced when it changes, so it serves as a key.
type memo struct {
	mu       sync.Mutex
	view     *netmap.View
	confined map[*policy.Effective]*netmap.View
	fresh    map[freshKey]freshPlacement
	// orders are for topics without a forecast, which is nearly all.
	orders map[orderKey][]string
}

type orderKey struct {
	// Its order is that of the current ensemble.
	freshKey
	chart *navigator.Map
}

type freshKey struct {
	policy     *policy.Effective
	durability catalog.Durability
	order      string
}

// freshPlacement is what a new segment would get.
type freshPlacement struct {
	placement
	// view is confined to the allowed regions.
	view *netmap.View
	err  error
}

// lock takes mu, and forgets what followed from another view.
func (m *memo) lock(v *netmap.View) {
	m.mu.Lock()
	if m.view != v {
		m.view, m.confined, m.fresh = v, map[*policy.Effective]*netmap.View{}, map[freshKey]freshPlacement{}
		m.orders = map[orderKey][]string{}
	}
}

// confine needs mu.
func (m *memo) confine(p *policy.Effective) *netmap.View {
	if m.confined[p] == nil {
		m.confined[p] = confine(m.view, p.Regions)
	}
	return m.confined[p]
}

func (s *Scheduler) durability(ns names.Namespace) catalog.Durability {
	// A namespace that is gone has no topics, so its default is never used for long.
	policies, _ := s.catalog.Policies(ns)
	return policies.Durability
}

// freshFor takes the order of regions joined by commas.
func (s *Scheduler) freshFor(ns names.Namespace, order string) freshPlacement {
	key := freshKey{s.catalog.NamespacePolicy(ns), s.durability(ns), order}
	s.memo.lock(s.nodes.View())
	defer s.memo.mu.Unlock()
	f, ok := s.memo.fresh[key]
	if !ok {
		f.view = s.memo.confine(key.policy)
		f.placement, f.err = place(f.view, wishOf(key.durability, key.policy, strings.Split(order, ",")), "", nil)
		s.memo.fresh[key] = f
	}
	return f
}

// CheckPlaceable says why a namespace can open no segment now, if so.
func (s *Scheduler) CheckPlaceable(ns names.Namespace) error { return s.freshFor(ns, "").err }

// Placement implements topic.Cluster.
func (s *Scheduler) Placement(name names.Topic) topic.Placement {
	return &placer{scheduler: s, topic: name}
}

// placer places the segments of one topic. Its log calls Place and Suits under one lock.
type placer struct {
	scheduler *Scheduler
	topic     names.Topic
	// order is the ranking of regions that the latest segment was placed by, joined by
	// commas, and latest that segment's ensemble.
	order  string
	latest []log.Member
	rival  rival
}

// Place implements log.Placer.
func (p *placer) Place(avoid []segment.StoreID) (log.Rule, []log.Member, error) {
	s, ns := p.scheduler, p.topic.Namespace()
	chart := s.Chart()
	w := s.wishFor(chart, ns, s.demandOf(chart, p.topic), p.latest)
	chosen, err := place(s.viewFor(ns), w, string(p.topic), avoid)
	if err == nil {
		p.order, p.latest, p.rival = strings.Join(w.order, ","), chosen.ensemble, rival{}
	}
	return chosen.rule, chosen.ensemble, err
}

// Suits implements log.Placer. If no new segment could open, any suits.
func (p *placer) Suits(open *log.Segment) bool {
	fresh := p.scheduler.freshFor(p.topic.Namespace(), p.order)
	return fresh.err != nil || suits(fresh.view, open, fresh.placement) && !p.rival.prevails(time.Now(), func() string { return p.betterThan(open) })
}

// betterThan names the regions that would clearly serve a topic better than those
// of its open segment, if there are such.
func (p *placer) betterThan(open *log.Segment) string {
	s, ns := p.scheduler, p.topic.Namespace()
	chart := s.Chart()
	if len(chart.Regions) < 2 {
		return ""
	}
	w := s.wishFor(chart, ns, s.demandOf(chart, p.topic), open.Ensemble)
	fresh := s.freshFor(ns, strings.Join(w.order, ","))
	if regions := regionNames(fresh.ensemble); len(w.order) > 0 && !slices.Equal(regions, regionNames(open.Ensemble)) {
		return strings.Join(regions, ",")
	}
	return ""
}

// Required implements log.Placer. Only a namespace's own choice binds: the default
// rises with the cluster, and a new node must not stop its topics.
func (p *placer) Required() log.Rule {
	regions := p.scheduler.durability(p.topic.Namespace()).Regions
	return log.Rule{Acks: regions, Regions: regions}
}

// Full implements topic.Placement.
func (p *placer) Full() bool {
	return p.scheduler.AnyFull() && p.scheduler.freshFor(p.topic.Namespace(), "").full
}

// Conditions reports what this node sees of the cluster's durability, and of the
// namespaces that are limited to some regions.
func (s *Scheduler) Conditions() []health.Condition {
	return append(durabilityConditions(s.nodes.View()), s.confinedConditions()...)
}

func durabilityConditions(v *netmap.View) []health.Condition {
	if _, err := place(v, wish{}, "", nil); err != nil {
		return []health.Condition{{
			Code: health.TooFewStores, Severity: health.Critical, Subject: v.Self.Name, Since: silentSince(keepers(v)),
			Problem: fmt.Sprintf("no new segment can be opened: %v. A topic goes on only while its open segment can", err),
			Advice:  "Bring back the stores that are down or out of reach, or add some.",
		}}
	}
	return oneRegionLeft(v, "new messages")
}

// silentSince is when the first of some nodes fell silent, or now.
func silentSince(nodes []*netmap.Node) time.Time {
	since := time.Now()
	for _, n := range nodes {
		if n.Silent && n.LastHeard.Before(since) {
			since = n.LastHeard
		}
	}
	return since
}

func oneRegionLeft(v *netmap.View, what string) []health.Condition {
	region, ok := survivor(v)
	if !ok {
		return nil
	}
	lost := v.Where(func(n *netmap.Node) bool { return n.Store != "" && !n.Draining && n.Region != region })[0]
	return []health.Condition{{
		Code: health.OneRegionLeft, Severity: health.Critical, Subject: lost.Region, Since: lost.LastHeard,
		Problem: fmt.Sprintf("region %s is lost, so %s are kept in %s alone; namespaces set to regions=2 wait", lost.Region, what, region),
		Advice:  fmt.Sprintf("Bring %s back or add another region. The missing copies are then made by themselves.", lost.Region),
	}}
}
