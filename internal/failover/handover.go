package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	drainPause = 100 * time.Millisecond
	// maxDraining bounds the topics that are asked at one time.
	maxDraining = 256
)

// draining is the question opDrain. Its answer holds for one version of the routes.
type draining struct {
	Handover catalog.Handover `json:"handover"`
	Routes   catalog.Version  `json:"routes"`
}

// driver takes one handover to its end. Every node has one, so that it survives any
// of them, but only one that is asked about it or chosen for it drains topics.
type driver struct {
	s        *Service
	ns       names.Namespace
	handover catalog.Handover
	asked    atomic.Bool

	mu     sync.Mutex
	topics int
	// routes is the version under which the topics were drained. Only run changes it.
	routes  catalog.Version
	drained map[names.Topic]bool
	waiting string
}

func (s *Service) driverOf(ns names.Namespace, h catalog.Handover) *driver {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.handovers[ns]
	if d == nil || d.handover != h {
		d = &driver{s: s, ns: ns, handover: h, drained: map[names.Topic]bool{}}
		s.handovers[ns] = d
		go d.run()
	}
	return d
}

func (d *driver) report(into *Status) {
	d.asked.Store(true)
	d.mu.Lock()
	defer d.mu.Unlock()
	into.Topics, into.Drained, into.Waiting = d.topics, min(len(d.drained), d.topics), d.waiting
}

func (d *driver) stands(p catalog.Policies) bool {
	h := p.HandoverIn(d.s.cluster)
	return h != nil && *h == d.handover
}

func (d *driver) run() {
	s := d.s
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.handovers[d.ns] == d {
			delete(s.handovers, d.ns)
		}
	}()
	inTime, cancel := context.WithDeadline(s.ctx, time.Unix(0, int64(d.handover.ID)))
	defer cancel()
	for ; s.ctx.Err() == nil; time.Sleep(drainPause) {
		var err error
		switch p, _ := s.o.Catalog.Policies(d.ns); {
		case !d.stands(p):
			return
		case inTime.Err() != nil:
			err = d.end(errors.New("it did not end in time"))
		case p.RoutesVersion != d.routes:
			err = d.reroute(p)
		case (d.asked.Load() || s.o.Broker.Owns(names.TopicAt(string(d.ns)+"/failover"))) && d.drain(inTime):
			err = d.end(nil)
		}
		if err != nil {
			d.wait(err.Error())
		}
	}
}

// reroute starts the drain anew under other routes, or undoes the handover if they rule it out.
func (d *driver) reroute(p catalog.Policies) error {
	if err := checkRoutes(p, d.handover.To); err != nil {
		return d.end(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.routes = p.RoutesVersion
	clear(d.drained)
	return nil
}

func (d *driver) wait(reason string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.waiting = reason
}

// drain asks each topic that is not drained yet, and reports whether none was left.
func (d *driver) drain(ctx context.Context) bool {
	s := d.s
	// A namespace without topics must not pass to a cluster that is gone either.
	_, err := link.Ask[outcome](ctx, s.links, d.handover.To, link.OfNamespace(d.ns), opOrder, order{})
	if err = errors.Join(err, s.o.Meta.Sync(ctx)); err != nil {
		d.wait(err.Error())
		return false
	}
	left := slices.DeleteFunc(s.o.Catalog.Topics(d.ns), func(name names.Topic) bool {
		_, shadow := s.o.Catalog.ShadowTopic(name)
		return shadow || !s.routesOf(name).Routed(s.cluster, d.handover.To)
	})
	d.mu.Lock()
	d.topics = len(left)
	left = slices.DeleteFunc(left, func(name names.Topic) bool { return d.drained[name] })
	d.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(maxDraining)
	for _, name := range left {
		group.Go(func() error {
			if _, err := link.Ask[struct{}](ctx, s.links, s.cluster, link.OfTopic(name), opDrain, draining{d.handover, d.routes}); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			d.mu.Lock()
			defer d.mu.Unlock()
			d.drained[name] = true
			return nil
		})
	}
	if err := group.Wait(); err != nil && ctx.Err() == nil {
		d.wait(err.Error())
	}
	return len(left) == 0
}

// end switches to the new primary or, given a reason, undoes the handover, unless that has happened.
func (d *driver) end(reason error) error {
	s, switched := d.s, reason == nil
	err := s.o.Catalog.UpdateNamespace(s.ctx, d.ns, func(p *catalog.Policies) error {
		if !d.stands(*p) || switched && p.RoutesVersion != d.routes {
			return errUnchanged
		}
		if p.Handover = nil; switched {
			p.SetPrimary(d.handover.To, catalog.Version{Counter: p.PrimaryVersion.Counter + 1, Cluster: s.cluster})
		}
		return nil
	})
	switch {
	case errors.Is(err, errUnchanged):
		return nil
	case err == nil && switched:
		s.o.Logger.Info("failed over", "namespace", d.ns, "to", d.handover.To)
	case err == nil:
		s.o.Logger.Warn("undid a failover", "namespace", d.ns, "to", d.handover.To, "reason", reason)
	}
	return err
}

// drain answers opDrain. Without an error the topic takes no more publishes, and the
// new primary has the acks so far, and all of its entries whose origins are routed there.
func (f *follower) drain(ctx context.Context, from string, q draining) (none struct{}, err error) {
	s, t, h := f.s, f.t, q.Handover
	if from != s.cluster {
		return none, fmt.Errorf("cluster %s cannot drain a topic of %s", from, s.cluster)
	}
	routes := s.routesOf(t.Name())
	if seen := routes.HandoverIn(s.cluster); seen == nil || *seen != h || routes.RoutesVersion != q.Routes {
		return none, errors.New("its owner has yet to hear of the failover")
	}
	if err := t.StopProducers(ctx); err != nil {
		return none, err
	}
	if _, end := t.Bounds(); end < t.Written() {
		return none, errHeldBack
	}
	ours, err := t.Marks(ctx)
	if err != nil {
		return none, err
	}
	f.reconfigureIfChanged()
	all, err := link.Ask[[]held](ctx, s.links, h.To, link.OfTopic(t.Name()), opMarks, none)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		_ = s.links.Reoffer(ctx, t, h.To) // It may have been deleted there. The next round does this again.
		return none, fmt.Errorf("cluster %s does not have this topic; the link has yet to create it there", h.To)
	} else if err != nil {
		return none, fmt.Errorf("ask cluster %s: %w", h.To, err)
	}
	theirs := map[topic.Origin]topic.Mark{}
	for _, h := range all {
		if h.Mark.Next >= theirs[h.Origin].Next {
			theirs[h.Origin] = h.Mark
		}
	}
	for origin, mark := range ours {
		switch got := theirs[origin]; {
		case !routes.Routed(origin.Cluster, h.To) || got.Matches(mark):
		case got.Next < mark.Next:
			return none, fmt.Errorf("%d entries have yet to reach %s from %s", mark.Next-got.Next, h.To, origin.Cluster)
		case origin == t.Origin() || got.Next == mark.Next:
			return none, fmt.Errorf("cluster %s holds other messages than were published in %s", h.To, origin.Cluster)
		}
	}
	if err := errors.Join(t.Subscriptions().Sync(ctx), f.round(ctx)); err != nil {
		return none, err
	}
	o := f.outboxTo(h.To)
	if o == nil {
		return none, fmt.Errorf("it is not routed to %s", h.To)
	}
	if err = o.deliver(ctx); err != nil {
		o.poke()
		return none, fmt.Errorf("send the acks to cluster %s: %w", h.To, err)
	}
	return none, nil
}

// marks answers opMarks, once the acks that waited for those entries are applied. What
// was deleted here with a topic of this name counts too, since no link brings it again.
func (f *follower) marks(ctx context.Context, _ string, _ struct{}) ([]held, error) {
	all, err := f.holdings(ctx)
	if err != nil {
		return nil, err
	}
	buried, _, err := f.s.o.Catalog.Tombstone(ctx, f.t.Name())
	for _, w := range buried {
		all = append(all, held{topic.Origin{Cluster: w.Cluster, Log: w.Log}, topic.Mark{Next: w.Next, Hash: w.Hash}})
	}
	return all, errors.Join(err, f.round(ctx))
}
