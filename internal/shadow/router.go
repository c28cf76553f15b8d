package shadow

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log/remote"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/regional"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	reviewEvery = time.Second
	// idleAfter is how long a shadow outlives its last client.
	idleAfter = 30 * time.Second
	// supersededAfter is how long it stays once lookups name another broker.
	supersededAfter = 10 * time.Second
	// takeOverAfter is the silence of an owner after which a shadow with only
	// consumers takes its topic over.
	takeOverAfter = 2 * time.Second
)

// Options configures a Router.
type Options struct {
	Broker    *topic.Broker
	Catalog   *catalog.Catalog
	Scheduler *scheduler.Scheduler
	Nodes     *netmap.Map
	Transport *transport.Endpoint
	Stores    *remote.Stores
	// Ranges place clients in regions by their address.
	Ranges []Range
	// CacheBytes bounds the entries that shadows keep in memory.
	CacheBytes int64
	// Memory, if set, bounds what subscriptions and relayed consumers read ahead.
	Memory *budget.Pool
	Logger *slog.Logger
}

// Router leads one broker's clients to their topics.
type Router struct {
	options Options
	region  *regional.Region
	detours *scheduler.Detours
	// self is this broker, and here its region.
	self, here string

	stop       func()
	background sync.WaitGroup

	named namedConsumers

	mu      sync.Mutex
	closed  bool
	shadows map[segment.LogID]*shadow
	// reserved are this broker's subscriptions that wait for their next home.
	reserved map[subscriptionKey]reservation
	// watched are the subscriptions homed here that have had a relayed consumer.
	watched map[subscriptionKey]*homeWatch
}

type subscriptionKey struct {
	log  segment.LogID
	name string
}

// NewRouter starts a router, and serves the other brokers' shadows.
func NewRouter(o Options) *Router {
	self := o.Nodes.View().Self
	r := &Router{
		options: o, detours: o.Scheduler.NewDetours(), self: self.Name, here: self.Region, shadows: map[segment.LogID]*shadow{},
		reserved: map[subscriptionKey]reservation{}, watched: map[subscriptionKey]*homeWatch{},
	}
	r.named.started = map[*namedConsumer]struct{}{}
	var stopFeeding func()
	r.region, stopFeeding = regional.New(regional.Options{
		Nodes: o.Nodes, Transport: o.Transport, Stores: o.Stores, Directory: o.Catalog.Logs(), Broker: o.Broker,
		Owned: r.owned, Keeper: o.Scheduler.Keeper, CacheBytes: o.CacheBytes,
	})
	r.serve()
	ctx, cancel := context.WithCancel(context.Background())
	r.stop = func() {
		cancel()
		stopFeeding()
	}
	r.background.Go(func() { r.review(ctx) })
	r.background.Go(func() { r.detours.Steer(ctx) })
	r.background.Go(func() { r.followNamed(ctx) })
	r.background.Go(func() { r.followPolicies(ctx) })
	return r
}

// Retire drops every shadow, after its homes have sent their acks to the owners,
// and makes no more. The broker's own topics are served until Close.
func (r *Router) Retire() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	var closing sync.WaitGroup
	for _, s := range r.allShadows() {
		closing.Go(s.close)
	}
	closing.Wait()
}

// Close stops the router.
func (r *Router) Close() {
	r.Retire()
	r.stop()
	r.background.Wait()
}

func (r *Router) allShadows() []*shadow {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.shadows))
}

// review drops the shadows that are idle, or on a broker that is being drained,
// and moves homes.
func (r *Router) review(ctx context.Context) {
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	for lastTidy := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, s := range r.allShadows() {
			if s.review() || !r.options.Scheduler.Accepting() || s.obsolete() {
				r.background.Go(s.close)
			}
		}
		r.moveHomes()
		if time.Since(lastTidy) >= idleAfter {
			r.region.Tidy()
			lastTidy = time.Now()
		}
	}
}

// Open returns a topic for a client of this broker, as topic.Broker.Open does,
// or its shadow if the owner is in another region.
func (r *Router) Open(ctx context.Context, name names.Topic, create bool) (Topic, error) {
	return r.open(ctx, name, create, false)
}

// Reach is Open for a client that cannot be sent to another broker: it returns a
// shadow wherever the owner is, and never a *topic.MovedError.
func (r *Router) Reach(ctx context.Context, name names.Topic, create bool) (Topic, error) {
	return r.open(ctx, name, create, true)
}

// open is Reach if the client stays at this broker, and else Open.
func (r *Router) open(ctx context.Context, name names.Topic, create, stays bool) (Topic, error) {
	if name.IsCoordinator() {
		return nil, catalog.ErrReserved
	} else if err := r.CheckRegion(name); err != nil {
		return nil, err
	}
	definition, err := r.options.Catalog.Resolve(ctx, name, create)
	if errors.Is(err, catalog.ErrShadow) {
		return r.openNamed(ctx, name, stays)
	} else if err != nil {
		return nil, err
	}
	// A shadow outlasts an owner that is gone: its region's copy is still good.
	head, _ := r.options.Catalog.Logs().Head(definition.Log)
	owner, presence := r.options.Broker.Claimant(name, head)
	if s := r.shadowOf(name, definition, stays, presence == topic.Present && r.shadowsFor(owner, stays)); s != nil {
		return s, nil
	}
	t, err := r.options.Broker.Open(ctx, name, false)
	moved, ok := errors.AsType[*topic.MovedError](err)
	switch {
	case err == nil:
		return owned{r, t}, nil
	case !ok || !stays && moved.To.Region == r.here:
		return nil, err
	}
	if s := r.shadowOf(name, definition, stays, true); s != nil {
		return s, nil
	}
	if moved.To, err = r.options.Scheduler.Nearby(name, r.here); err != nil || stays || moved.To.Node == r.self {
		return nil, topic.ErrClosed
	}
	return nil, moved
}

// shadowsFor reports whether a client is served by a shadow while a broker owns its topic.
func (r *Router) shadowsFor(owner topic.Location, stays bool) bool {
	return owner.Region != r.here || stays && owner.Node != r.self
}

// shadowOf returns the topic's shadow on this broker, or nil. It makes one if it
// may and the broker takes on topics. A client that can be sent to an owner in this
// region gets none.
func (r *Router) shadowOf(name names.Topic, definition catalog.Definition, stays, mayCreate bool) *shadow {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.shadows[definition.Log]
	if s == nil && mayCreate && !r.closed && r.options.Scheduler.Accepting() {
		s = newShadow(r, name, definition)
		r.shadows[definition.Log] = s
	}
	if s == nil || s.displaced(stays) {
		return nil
	}
	if s.used.set(); stays {
		s.pinned.Store(true)
	}
	return s
}

// owned returns one of this broker's topics to another broker.
func (r *Router) owned(ctx context.Context, ref regional.Ref) (*topic.Topic, error) {
	if err := r.checkCaller(ctx, ref.Topic); err != nil {
		return nil, err
	}
	t, err := r.options.Broker.Open(ctx, ref.Topic, false)
	if err == nil && t.Origin().Log != ref.Log {
		return nil, topic.ErrClosed
	}
	return t, err
}
