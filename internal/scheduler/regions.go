package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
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

// confineAgain is how long a log has to replace a segment that is outside its regions.
const confineAgain = time.Second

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

// viewFor is the current view, confined to a namespace's regions.
func (s *Scheduler) viewFor(ns names.Namespace) *netmap.View {
	p := s.catalog.NamespacePolicy(ns)
	if len(p.Regions) == 0 {
		return s.nodes.View()
	}
	s.memo.lock(s.nodes.View())
	defer s.memo.mu.Unlock()
	return s.memo.confine(p)
}

// Admits reports whether a namespace's messages may enter a region.
func (s *Scheduler) Admits(ns names.Namespace, region string) bool {
	return s.catalog.NamespacePolicy(ns).Allows(region)
}

// strays reports whether an ensemble has a member outside the allowed regions.
func strays(p *policy.Effective, ensemble []log.Member) bool {
	return slices.ContainsFunc(ensemble, func(m log.Member) bool { return !p.Allows(m.Region) })
}

// Barred returns the logs whose records may not be in this node's region.
func (s *Scheduler) Barred() map[segment.LogID]bool {
	here, barred := s.nodes.View().Self.Region, map[segment.LogID]bool{}
	if slices.ContainsFunc(s.catalog.Namespaces(""), func(ns names.Namespace) bool { return !s.Admits(ns, here) }) {
		for id, name := range s.catalog.EachLog() {
			if !s.Admits(name.Namespace(), here) {
				barred[id] = true
			}
		}
	}
	return barred
}

// CheckPolicies refuses a namespace's durability, allowed regions and cold region if
// the cluster cannot give them now.
func (s *Scheduler) CheckPolicies(policies catalog.Policies) error {
	p := s.catalog.Defaults()
	if policies.Config != nil {
		p = p.With(&policies.Config.Policy)
	}
	if err := checkPolicies(s.nodes.View(), policies.Durability, p); err != nil {
		return fmt.Errorf("%w: %w", catalog.ErrPolicy, err)
	}
	return nil
}

func checkPolicies(v *netmap.View, durability catalog.Durability, p *policy.Effective) error {
	known, cold := netmap.Regions(v.Nodes), p.Cold.Region()
	for _, region := range append([]string{cold}, p.Regions...) {
		if region != "" && !slices.Contains(known, region) {
			return fmt.Errorf("the cluster has no region %.80q, only %s", region, strings.Join(known, ", "))
		}
	}
	v = confine(v, p.Regions)
	if cold != "" && !slices.Contains(netmap.Regions(keepers(v)), cold) {
		return fmt.Errorf("cold segments cannot go to %s, which has no store that the namespace may use", cold)
	}
	return checkServable(v, durability, p)
}

// checkServable says why a namespace with this confined view can take no messages, if so.
func checkServable(v *netmap.View, durability catalog.Durability, p *policy.Effective) error {
	_, err := place(v, wish{durability: durability}, "", nil)
	switch {
	case len(p.Regions) == 0:
		return err
	case !slices.ContainsFunc(v.Nodes, func(n *netmap.Node) bool {
		return n.Has(netmap.Broker) && !n.Draining && n.Presence != netmap.Absent
	}):
		return fmt.Errorf("no broker is up in the allowed regions (%s)", strings.Join(p.Regions, ", "))
	case err != nil:
		return fmt.Errorf("in the allowed regions (%s), %w", strings.Join(p.Regions, ", "), err)
	}
	return nil
}

// confinedConditions reports, once for each list of allowed regions, what those lack.
func (s *Scheduler) confinedConditions() (conditions []health.Condition) {
	said := map[string]bool{}
	for _, ns := range s.catalog.Namespaces("") {
		p := s.catalog.NamespacePolicy(ns)
		key := fmt.Sprint(p.Regions, s.durability(ns))
		if len(p.Regions) == 0 || said[key] {
			continue
		}
		said[key] = true
		v := s.viewFor(ns)
		if err := checkServable(v, s.durability(ns), p); err != nil {
			conditions = append(conditions, health.Condition{
				Code: health.AllowedRegionsDown, Severity: health.Critical, Subject: string(ns),
				Since:   silentSince(v.Where(func(n *netmap.Node) bool { return !n.Draining })),
				Problem: fmt.Sprintf("the topics of %s, and of any namespace with the same limits, wait: %v", ns, err),
				Advice:  "Bring those regions back, or allow others with 'longhaul namespace set --regions'. Nothing acknowledged is lost.",
			})
		} else if _, everywhere := survivor(s.nodes.View()); !everywhere && s.durability(ns) == (catalog.Durability{}) {
			conditions = append(conditions, oneRegionLeft(v, "new messages of "+string(ns))...)
		}
	}
	return conditions
}

// Confine keeps a broker's topics within their allowed regions, until the context
// ends. After a change of policy it gives up those that this broker may not own. A log
// replaces a stray segment by itself; one that cannot is closed, so that it waits.
func (s *Scheduler) Confine(ctx context.Context, broker *topic.Broker) {
	changed := make(chan struct{}, 1)
	defer s.catalog.WatchNamespaces(func(names.Namespace) {
		alarm.Wake(changed)
	})()
	for again := (<-chan time.Time)(nil); ; {
		var overdue bool
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-again:
			overdue = true
		}
		if again = nil; s.confineLoaded(ctx, broker, overdue) || !overdue {
			again = time.After(confineAgain)
		}
	}
}

// confineLoaded reports whether any topic was out of bounds.
func (s *Scheduler) confineLoaded(ctx context.Context, broker *topic.Broker, overdue bool) (found bool) {
	here := s.nodes.View().Self.Region
	var moves []navigator.Move
	var closing []*topic.Topic
	for _, t := range broker.Loaded() {
		switch p := t.Policy(); {
		case !p.Allows(here):
			if to, err := s.Choose(t.Name()); err == nil {
				moves = append(moves, navigator.Move{
					Topic: string(t.Name()), To: to.Node, Reason: navigator.ReasonNotAllowed, Why: "its namespace does not allow " + here,
				})
			}
			found, closing = true, append(closing, t)
		case len(p.Regions) > 0 && strays(p, t.Tip().Ensemble):
			if found = true; overdue || s.CheckPlaceable(t.Name().Namespace()) != nil {
				closing = append(closing, t)
			}
		}
	}
	s.Carry(ctx, broker, moves)
	var group errgroup.Group
	group.SetLimit(moveConcurrency)
	for _, t := range slices.DeleteFunc(closing, (*topic.Topic).Closed) {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, moveTimeout)
			defer cancel()
			return t.Unload(ctx)
		})
	}
	if err := group.Wait(); err != nil {
		s.logger.Debug("closed a topic that is outside its regions without saving it", "error", err)
	}
	return found
}
