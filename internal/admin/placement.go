package admin

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) getDurability(_ *http.Request, ns names.Namespace) (any, error) {
	policies, err := s.Catalog.Policies(ns)
	return client.DurabilityPolicy{Durability: policies.Durability.String()}, err
}

func (s *server) putDurability(r *http.Request, ns names.Namespace) (any, error) {
	var body client.DurabilityPolicy
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	durability, err := catalog.ParseDurability(body.Durability)
	if err != nil {
		return nil, err
	}
	s.settledView(r.Context())
	return nil, s.Catalog.UpdateNamespace(r.Context(), ns, func(p *catalog.Policies) error {
		p.Durability = durability
		return s.Scheduler.CheckPolicies(*p)
	})
}

// refusePersistence answers for Pulsar's ensemble sizes and quorums, which count
// stores and know nothing of regions.
func refusePersistence(*http.Request) (any, error) {
	return nil, unsupported("persistence policies have no meaning here; use 'longhaul namespace set NAMESPACE --durability default|local|regions=N'")
}

// where needs only metadata, so any node can answer, also while the owner is down.
// Brokers that answer add their shadows and subscriptions.
func (s *server) where(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	if logs.shadow.Orphaned {
		return nil, logs.shadow.Check()
	}
	policies, err := s.Catalog.Policies(logs.sources[0].Namespace())
	if err != nil {
		return nil, err
	}
	v, placements := s.Roster.View(), make([]client.Placement, len(logs.names))
	group, ctx := errgroup.WithContext(r.Context())
	group.SetLimit(parallelLogs)
	for i := range logs.names {
		group.Go(func() (err error) {
			placements[i], err = s.placementOf(ctx, v, logs, i)
			return err
		})
	}
	err = group.Wait()
	reply := client.Whereabouts{Placement: placements[0], Source: logs.shadow.Source, Durability: policies.Durability.String(), Partitions: []client.Placement{}}
	if logs.Partitions > 0 {
		reply.Placement, reply.Partitions = nowhere(name), placements
	}
	return reply, err
}

// nowhere is the placement of a topic without a log.
func nowhere(name names.Topic) client.Placement {
	return client.Placement{
		Name: name, Ranges: []client.Range{}, Trailing: []client.Range{},
		Shadows: []shadow.Status{}, Subscriptions: []client.SubscriptionPlacement{},
	}
}

func (s *server) placementOf(ctx context.Context, v *netmap.View, logs logSet, i int) (client.Placement, error) {
	p := nowhere(logs.names[i])
	definition, used := s.Catalog.Cached(logs.sources[i])
	if !used {
		return p, nil
	}
	ctx, cancel := briefly(ctx)
	defer cancel()
	// The head comes first: a segment that is sealed meanwhile is then seen twice,
	// and not missed.
	head, _ := s.Catalog.Logs().Head(definition.Log)
	sealed, err := s.Catalog.Logs().SealedOf(ctx, definition.Log)
	if err != nil {
		return p, err
	}
	p.Owner, p.Ranges = ownerNamed(v, head.Owner), rangesOf(v, sealed, head.Open)
	if p.Owner != nil {
		s.addShadows(ctx, logs, i, &p)
		s.addSubscriptions(ctx, v, logs, i, &p)
	}
	return p, nil
}

// rangesOf merges the neighbouring segments that the same regions hold. A sealed
// segment counts where it is whole, and the open one where it is being written.
func rangesOf(v *netmap.View, sealed []log.Segment, open *log.Segment) []client.Range {
	ranges := []client.Range{}
	add := func(s *log.Segment, last *uint64) {
		var holders []*netmap.Node
		for _, m := range s.Ensemble {
			if n := v.Store(m.Store); n != nil && (m.Whole || s == open) {
				holders = append(holders, n)
			}
		}
		regions := netmap.Regions(holders)
		var bucket string
		if s.Object != nil {
			bucket = s.Object.String()
		}
		if i := len(ranges) - 1; i >= 0 && *ranges[i].Last+1 == s.FirstOffset && slices.Equal(ranges[i].Regions, regions) && ranges[i].Bucket == bucket {
			ranges[i].Last = last
		} else {
			ranges = append(ranges, client.Range{First: s.FirstOffset, Last: last, Regions: regions, Bucket: bucket})
		}
	}
	for i := range sealed {
		if s := &sealed[i]; s.End.Offset > s.FirstOffset {
			add(s, new(s.End.Offset-1))
		}
	}
	if open != nil && !slices.ContainsFunc(sealed, func(s log.Segment) bool { return s.ID == open.ID }) {
		add(open, nil)
	}
	return ranges
}

// whyNotBroker says why a node cannot be given topics, or nothing if it can.
func whyNotBroker(n *netmap.Node) string {
	switch {
	case !n.Has(netmap.Broker):
		return "does not have the broker role"
	case n.Presence == netmap.Absent:
		return "is down"
	case !n.Reachable:
		return "does not answer"
	case n.Draining:
		return "is draining"
	case n.Leaving:
		return "is shutting down"
	}
	return ""
}

func (s *server) move(r *http.Request, name names.Topic) (any, error) {
	var body client.Move
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	if err := names.Check("node", body.To); err != nil {
		return nil, err
	}
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	if source := logs.shadow.Source; source != "" {
		return nil, fmt.Errorf("%s %w, which is wherever its source is; move %s", name, catalog.ErrShadow, source)
	}
	to := s.settledView(r.Context()).Node(body.To)
	if to == nil {
		return nil, fmt.Errorf("node %s is %w", body.To, membership.ErrNotFound)
	}
	if why := whyNotBroker(to); why != "" {
		return nil, refuse(errPrecondition, "node %s %s, so it cannot take %s", to.Name, why, name)
	} else if !s.Scheduler.Admits(name.Namespace(), to.Region) {
		return nil, refuse(errPrecondition, "node %s is in region %s, which %s does not allow", to.Name, to.Region, name.Namespace())
	}
	// The repeat goes to the new owner, which loads the topic before it answers.
	return nil, s.forEach(r.Context(), logs, action{
		repeatable: true,
		here: func(ctx context.Context, _ int, t *topic.Topic) error {
			if !s.Meta.Available() {
				return refuse(meta.ErrUnavailable, "etcd is unavailable, so %s stays where it is", t.Name())
			} else if s.Scheduler.PinOf(t.Name()) != (navigator.Pin{}) && !s.Scheduler.Eligible(t.Name(), to.Name) {
				return refuse(errPrecondition, "%s is pinned elsewhere than %s; unpin it first", t.Name(), to.Name)
			}
			ctx, cancel := unbroken(ctx)
			defer cancel()
			location, _ := s.Scheduler.Broker(to.Name)
			err := s.Broker.Move(ctx, t.Name(), location)
			if err == nil && to.Name != s.Node.Name {
				s.Scheduler.NoteMoves(navigator.Move{
					Topic: string(t.Name()), From: s.Node.Name, To: to.Name, Reason: scheduler.ReasonManual, Why: "an operator moved it",
				})
			}
			return err
		},
		there: func(ctx context.Context, i int, owner *client.Client) error {
			return owner.MoveTopic(ctx, logs.names[i], to.Name)
		},
	})
}
