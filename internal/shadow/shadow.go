package shadow

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/regional"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// shadow is a Topic at another broker than its owner: in another region, unless
// it is pinned.
type shadow struct {
	router    *Router
	ref       regional.Ref
	numbering topic.Numbering
	share     *topic.Share
	meter     *topic.Meter
	policy    *catalog.Tracker
	// readers are the non-durable Exclusive subscriptions, which are served here.
	readers *subscription.Set

	// ctx ends when the shadow closes, and with it every relay.
	ctx    context.Context
	cancel context.CancelFunc
	close  func()

	// producers and consumers count those that are relayed.
	producers, consumers atomic.Int64
	// used is when a client last had use for the shadow, and read when one last had
	// for its copy. chosen is when lookups last named this broker.
	used, read, chosen moment
	// pinned says that it has had a client who cannot be sent to another broker.
	pinned atomic.Bool
	// copy runs only while there are consumers: producers need no entries here.
	copy atomic.Pointer[regional.Copy]
	// view is nil until a consumer has asked for the compacted view.
	view atomic.Pointer[subscription.View]
	// homeList is replaced, never changed, so that waking them takes no lock.
	homeList atomic.Pointer[[]*home]

	mu      sync.Mutex
	closing bool
	homes   map[string]*home
}

// moment is a time that is read and set without a lock.
type moment struct{ at atomic.Pointer[time.Time] }

func (m *moment) set()                 { m.at.Store(new(time.Now())) }
func (m *moment) since() time.Duration { return time.Since(*m.at.Load()) }

func newShadow(r *Router, name names.Topic, definition catalog.Definition) *shadow {
	s := &shadow{
		router: r, ref: regional.Ref{Topic: name, Log: definition.Log}, numbering: topic.Numbering(definition.LedgerBase),
		policy: r.options.Catalog.Track(name), share: r.options.Broker.NewShare(name), homes: map[string]*home{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.readers = subscription.NewSet(readerHost{s}, r.options.Logger).Within(r.options.Memory)
	s.meter = r.options.Broker.NewMeter(name, definition.Log)
	s.homeList.Store(new([]*home))
	for _, m := range []*moment{&s.used, &s.read, &s.chosen} {
		m.set()
	}
	s.close = sync.OnceFunc(s.shutDown)
	return s
}

func (s *shadow) Name() names.Topic          { return s.ref.Topic }
func (s *shadow) Policy() *policy.Effective  { return s.policy.Get() }
func (s *shadow) Numbering() topic.Numbering { return s.numbering }

func (s *shadow) Bounds() (start, end uint64) {
	if c := s.copy.Load(); c != nil {
		return c.Bounds()
	}
	return 0, 0
}

func (s *shadow) Terminated() bool {
	c := s.copy.Load()
	return c != nil && c.Terminated()
}

// Read implements subscription.Host.
func (s *shadow) Read(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	c := s.copy.Load()
	if start, end := s.Bounds(); c == nil || max(from, start) >= end {
		return into, nil
	}
	return c.Read(ctx, from, maxBytes, into)
}

// follow returns the region's copy, which it starts if need be.
func (s *shadow) follow() *regional.Copy {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.read.set(); s.copy.Load() == nil {
		s.copy.Store(s.router.region.Follow(s.ctx, regional.Subject{Ref: s.ref, Owner: s.awaitOwner, Grew: s.wake}))
	}
	return s.copy.Load()
}

func (s *shadow) wake() {
	s.readers.Wake()
	for _, h := range *s.homeList.Load() {
		if set := h.set.Load(); set != nil {
			set.Wake()
		}
	}
}

func (s *shadow) CatchUp(ctx context.Context) (bool, error) { return s.follow().CatchUp(ctx) }

func (s *shadow) OffsetAt(ctx context.Context, publishTime int64) (uint64, error) {
	return s.readers.OffsetAt(ctx, publishTime)
}

// review stops a copy that nobody reads, and reports whether the shadow should
// go: it is idle, or the region has had another for a while, through which the
// entries cross as well.
func (s *shadow) review() (expired bool) {
	if nearby, err := s.router.options.Scheduler.Nearby(s.ref.Topic, s.router.here); err != nil || nearby.Node == s.router.self || s.pinned.Load() {
		s.chosen.set()
	}
	if s.consumers.Load() > 0 || s.readers.Consumers() > 0 || len(*s.homeList.Load()) > 0 {
		s.read.set()
		s.used.set()
	} else if s.producers.Load() > 0 {
		s.used.set()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.copy.Load(); c != nil && s.read.since() >= idleAfter {
		c.Close()
		s.copy.Store(nil)
	}
	return s.used.since() >= idleAfter || s.chosen.since() >= supersededAfter
}

// barred reports that the topic's messages may no longer enter this region.
func (s *shadow) barred() bool { return !s.Policy().Allows(s.router.here) }

// obsolete reports that the topic is deleted or barred, or that its owner can now
// serve the shadow's clients itself.
func (s *shadow) obsolete() bool { return s.displaced(s.pinned.Load()) }

func (s *shadow) displaced(stays bool) bool {
	head, _ := s.router.options.Catalog.Logs().Head(s.ref.Log)
	owner, presence := s.router.options.Broker.Claimant(s.ref.Topic, head)
	return head.Deleted || s.barred() || presence == topic.Present && !s.router.shadowsFor(owner, stays)
}

// over reports that the shadow is of no more use, and sees to its closing.
func (s *shadow) over() bool {
	if s.obsolete() {
		go s.close()
		return true
	}
	return s.ctx.Err() != nil
}

// shutDown lets the homes send their last acks before their consumers go
// elsewhere.
func (s *shadow) shutDown() {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	var ending sync.WaitGroup
	for _, h := range *s.homeList.Load() {
		ending.Go(func() { h.end(topic.ErrClosed, "") })
	}
	ending.Wait()
	s.router.mu.Lock()
	delete(s.router.shadows, s.ref.Log)
	s.router.mu.Unlock()
	s.cancel()
	s.readers.Close(topic.ErrClosed)
	if s.barred() {
		s.router.region.Forget(s.ref.Log)
	}
}

// owner returns the topic's live owner. With takeOver, and none alive, this broker
// tries to become it, which ends the shadow. If it may not, it returns the broker
// that will take the topic when asked for it.
func (s *shadow) owner(ctx context.Context, takeOver bool) (*netmap.Node, error) {
	o := &s.router.options
	location, found, err := o.Broker.Owner(ctx, s.ref.Topic, s.ref.Log)
	if err != nil {
		return nil, err
	}
	if node := o.Nodes.View().Node(location.Node); found && node != nil {
		return s.routed(node, scheduler.Inbound), nil
	}
	if takeOver {
		// The old owner may return first, or another broker get there.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_, err = o.Broker.Open(ctx, s.ref.Topic, false)
		if moved, ok := errors.AsType[*topic.MovedError](err); ok {
			if node := o.Nodes.View().Node(moved.To.Node); node != nil {
				return s.routed(node, scheduler.Inbound), nil
			}
		}
	}
	return nil, errors.Join(topic.ErrClosed, errNoOwner, err)
}

func (s *shadow) routed(node *netmap.Node, direction scheduler.Direction) *netmap.Node {
	return s.router.detours.Route(s.ref.Topic.Namespace(), node, direction)
}

var errNoOwner = errors.New("the topic's owner cannot be reached")

// awaitOwner is owner for consumers. They leave a topic whose owner has gone to the
// regions that publish to it for a moment, and then take it themselves.
func (s *shadow) awaitOwner(ctx context.Context) (*netmap.Node, error) {
	if s.over() {
		return nil, topic.ErrClosed
	}
	head, _ := s.router.options.Catalog.Logs().Head(s.ref.Log)
	last := s.router.options.Nodes.View().Node(head.Owner)
	return s.owner(ctx, last == nil || time.Since(last.LastHeard) >= takeOverAfter)
}

// atOwner makes a request of the owner, and follows the topic if it has moved.
func atOwner[T any](ctx context.Context, s *shadow, request func(*netmap.Node) (T, error)) (T, error) {
	return persist(ctx, s.over, func() (result T, err error) {
		if s.over() {
			return result, topic.ErrClosed
		}
		owner, err := s.owner(ctx, true)
		if err != nil {
			return result, err
		}
		return request(owner)
	})
}

func (s *shadow) Produce(ctx context.Context, info topic.ProducerInfo, sink topic.ProducerSink) (relay.Producer, error) {
	info.Relay, info.Region = s.router.self, s.router.here
	line, err := atOwner(ctx, s, func(owner *netmap.Node) (*relay.Line, error) {
		return relay.Dial(ctx, s.router.options.Nodes, s.routed(owner, scheduler.Outbound), produceService, produceHello{s.ref, info}, new(struct{}))
	})
	if err != nil {
		return nil, err
	}
	return relay.NewProducer(line, sink, s.share, s.tie(&s.producers)(line)), nil
}

// tie returns a function that binds a line to the shadow, and counts it until the
// function which that returns is called.
func (s *shadow) tie(count *atomic.Int64) func(*relay.Line) (ended func()) {
	return func(line *relay.Line) func() {
		count.Add(1)
		unwatch := context.AfterFunc(s.ctx, line.Close)
		return func() {
			unwatch()
			count.Add(-1)
		}
	}
}

func (s *shadow) CreateSubscription(ctx context.Context, name string, start uint64) error {
	_, err := atOwner(ctx, s, func(owner *netmap.Node) ([]byte, error) {
		return relay.Call(ctx, s.router.options.Nodes, owner, createService, transport.Control, creation{s.ref, name, start})
	})
	return err
}

func (s *shadow) Subscribe(ctx context.Context, o subscription.Options, sink subscription.Sink) (relay.Consumer, error) {
	o.Region, o.Transient = s.router.here, !s.Name().Persistent()
	sink = meteredSink{sink, s.meter}
	read := s.follow().Read
	if o.ReadCompacted {
		if err := s.RefreshView(ctx); err != nil {
			return nil, err
		}
		read = s.ReadView
	}
	relayTo := func(home string) (relay.Consumer, error) {
		return s.router.relayConsumer(ctx, home, s.ref, o, sink, read, s.tie(&s.consumers))
	}
	switch {
	case !o.Durable && o.Type == subscription.Exclusive:
		c, err := attach(ctx, s.readers, o, sink)
		if err != nil {
			return nil, err
		}
		return reader{c, s}, nil
	case !o.Durable:
		// Its consumers may be anywhere, and only the owner knows them all.
		return atOwner(ctx, s, func(owner *netmap.Node) (relay.Consumer, error) { return relayTo(owner.Name) })
	}
	return persist(ctx, s.over, func() (relay.Consumer, error) {
		h, err := s.homeOf(ctx, o)
		if elsewhere, ok := errors.AsType[*subscription.ElsewhereError](err); ok {
			// A home learns the bounds with its loan. A relay needs them to read the ids in acks.
			if _, err := s.CatchUp(ctx); err != nil {
				return nil, err
			}
			return relayTo(elsewhere.Home)
		} else if err != nil {
			return nil, err
		}
		return h.attach(ctx, o, sink)
	})
}

// homeOf returns the subscription's home on this broker, which it asks the owner
// for if there is none.
func (s *shadow) homeOf(ctx context.Context, o subscription.Options) (*home, error) {
	s.mu.Lock()
	h, found := s.homes[o.Subscription]
	if !found && !s.closing {
		h = newHome(s, o.Subscription)
		s.setHome(o.Subscription, h)
	}
	s.mu.Unlock()
	switch {
	case h == nil:
		return nil, topic.ErrClosed
	case !found:
		return h, h.borrow(ctx, o)
	}
	return h, nil
}

// setHome adds a home or, with nil, removes one. The caller holds mu.
func (s *shadow) setHome(name string, h *home) {
	if s.homes[name] = h; h == nil {
		delete(s.homes, name)
	}
	s.homeList.Store(new(slices.Collect(maps.Values(s.homes))))
}

// readerHost is the shadow as its readers see it. They have nothing to save.
type readerHost struct{ *shadow }

func (readerHost) Changed()              {}
func (readerHost) Sync(done func(error)) { done(nil) }

// reader is a consumer that is dispatched on a shadow.
type reader struct {
	attached
	shadow *shadow
}

// Last asks the owner first: an answer that is too low would end a reader early.
func (c reader) Last(ctx context.Context) (subscription.Last, error) {
	if _, err := c.shadow.CatchUp(ctx); err != nil {
		return subscription.Last{}, err
	}
	return c.attached.Last(ctx)
}
