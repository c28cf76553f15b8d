package shadow

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// scopeMark is a control character, so no client's name holds it.
	scopeMark   = "\x1f"
	scopeLength = len(scopeMark) + 16
	// sweepEvery is how often owners look for the subscriptions of shadow topics
	// that were deleted while the source was not loaded.
	sweepEvery   = 30 * time.Second
	sweepTimeout = 10 * time.Second
)

// Scope is one topic's part of a log's subscriptions: empty for the log's own
// topic, and for a shadow topic the prefix of their names, which is scopeMark and
// its id in hexadecimal.
type Scope string

// ScopeOf returns a shadow topic's scope.
func ScopeOf(s catalog.ShadowTopic) Scope { return Scope(fmt.Sprintf("%s%016x", scopeMark, s.ID)) }

// Stored returns the name that a subscription has in the log.
func (s Scope) Stored(name string) string { return string(s) + name }

// Visible is the inverse of Stored. It returns false for another topic's.
func (s Scope) Visible(stored string) (string, bool) {
	name, ok := strings.CutPrefix(stored, string(s))
	return name, ok && !strings.HasPrefix(name, scopeMark)
}

// Explain makes an error quote subscriptions by the names that clients know.
func (s Scope) Explain(err error) error {
	if err == nil || s == "" {
		return err
	}
	return reworded{err, strings.ReplaceAll(err.Error(), strings.Trim(strconv.Quote(string(s)), `"`), "")}
}

type reworded struct {
	cause error
	text  string
}

func (e reworded) Error() string { return e.text }
func (e reworded) Unwrap() error { return e.cause }

// shadowID returns the shadow topic that a stored subscription belongs to, if any.
func shadowID(stored string) (uint64, bool) {
	if !strings.HasPrefix(stored, scopeMark) || len(stored) < scopeLength {
		return 0, false
	}
	id, err := strconv.ParseUint(stored[len(scopeMark):scopeLength], 16, 64)
	return id, err == nil
}

// named is a shadow topic: its source, under another name and scope.
type named struct {
	Topic
	router *Router
	is     catalog.ShadowTopic
}

// openNamed is open for a shadow topic.
func (r *Router) openNamed(ctx context.Context, name names.Topic, stays bool) (Topic, error) {
	c := r.options.Catalog
	is, ok := c.ShadowTopic(name)
	if !is.Listed && c.Logs().Available() {
		// It may have been listed a moment ago, through another node.
		if err := c.Refresh(ctx, name); err != nil {
			return nil, err
		}
		is, ok = c.ShadowTopic(name)
	}
	if !ok {
		return nil, topic.ErrClosed
	} else if err := is.Check(); err != nil {
		return nil, fmt.Errorf("%w: %w", subscription.ErrInvalid, err)
	}
	source, err := r.open(ctx, is.Source, false, stays)
	if err != nil {
		return nil, err
	}
	t := named{source, r, is}
	if !t.served() {
		// What was opened may be a new topic with the source's name.
		return nil, topic.ErrClosed
	}
	return t, nil
}

func (t named) Name() names.Topic { return t.is.Name }

func (t named) served() bool {
	now, _ := t.router.options.Catalog.ShadowTopic(t.is.Name)
	return now.Listed && now.ID == t.is.ID
}

func (t named) readOnly() error {
	return fmt.Errorf("%w: %s is a shadow topic, which is read-only; publish to %s", subscription.ErrInvalid, t.is.Name, t.is.Source)
}

func (t named) Produce(context.Context, topic.ProducerInfo, topic.ProducerSink) (relay.Producer, error) {
	return nil, t.readOnly()
}

// CreateSubscription serves a producer's initial subscription, so it is refused too.
func (t named) CreateSubscription(context.Context, string, uint64) error { return t.readOnly() }

func (t named) Subscribe(ctx context.Context, o subscription.Options, sink subscription.Sink) (_ relay.Consumer, err error) {
	c := &namedConsumer{topic: t, scope: ScopeOf(t.is), sink: sink}
	o.Subscription = c.scope.Stored(o.Subscription)
	if c.Consumer, err = t.Topic.Subscribe(ctx, o, namedSink{sink, c}); err != nil {
		return nil, c.scope.Explain(err)
	}
	return c, nil
}

// namedConsumers are this broker's clients of shadow topics. Each broker detaches
// its own, wherever they are dispatched.
type namedConsumers struct {
	// mu is taken inside every other lock.
	mu      sync.Mutex
	started map[*namedConsumer]struct{}
}

type namedConsumer struct {
	relay.Consumer
	topic named
	scope Scope
	sink  subscription.Sink
	// ended is guarded by the lock of namedConsumers.
	ended bool
}

func (c *namedConsumer) Start() {
	c.Consumer.Start()
	all := &c.topic.router.named
	all.mu.Lock()
	if !c.ended {
		all.started[c] = struct{}{}
	}
	all.mu.Unlock()
	c.detachUnlessServed()
}

// end forgets the consumer, and reports whether it was the first to do so.
func (c *namedConsumer) end() (first bool) {
	all := &c.topic.router.named
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.started, c)
	first, c.ended = !c.ended, true
	return first
}

// detachUnlessServed makes the client subscribe again, which tells it the reason.
func (c *namedConsumer) detachUnlessServed() {
	if !c.topic.served() && c.end() {
		c.Consumer.Close()
		c.sink.Detached(topic.ErrClosed)
	}
}

func (c *namedConsumer) Close() {
	c.end()
	c.Consumer.Close()
}

func (c *namedConsumer) Seek(ctx context.Context, to subscription.Position) error {
	return c.scope.Explain(c.Consumer.Seek(ctx, to))
}

func (c *namedConsumer) Unsubscribe(ctx context.Context, force bool) error {
	err := c.Consumer.Unsubscribe(ctx, force)
	if err == nil {
		c.end()
	}
	return c.scope.Explain(err)
}

func (c *namedConsumer) Describe(ctx context.Context) (subscription.Stats, error) {
	stats, err := c.Consumer.Describe(ctx)
	stats.Name, _ = c.scope.Visible(stats.Name)
	return stats, c.scope.Explain(err)
}

// namedSink notices that the source has ended a consumer.
type namedSink struct {
	subscription.Sink
	consumer *namedConsumer
}

func (s namedSink) Detached(reason error) {
	if s.consumer.end() {
		s.Sink.Detached(reason)
	}
}

// Probe implements relay.Prober.
func (s namedSink) Probe(ctx context.Context) { relay.Probe(ctx, s.Sink) }

// followNamed acts on changes to shadow topics until the context ends.
func (r *Router) followNamed(ctx context.Context) {
	var jobs sync.WaitGroup
	// Apart, because a sweep can wait for stores and etcd.
	for _, job := range []func(context.Context){r.detachUnserved, r.sweepDeleted} {
		jobs.Go(func() {
			changed := make(chan struct{}, 1)
			defer r.options.Catalog.WatchShadowTopics(func() { alarm.Wake(changed) })()
			for ctx.Err() == nil {
				job(ctx)
				select {
				case <-ctx.Done():
				case <-changed:
				case <-time.After(sweepEvery):
				}
			}
		})
	}
	jobs.Wait()
}

func (r *Router) detachUnserved(context.Context) {
	r.named.mu.Lock()
	consumers := slices.Collect(maps.Keys(r.named.started))
	r.named.mu.Unlock()
	for _, c := range consumers {
		c.detachUnlessServed()
	}
}

// sweepDeleted removes the subscriptions of deleted shadow topics from this
// broker's logs, whose data they would hold for ever.
func (r *Router) sweepDeleted(ctx context.Context) {
	for _, t := range r.options.Broker.Loaded() {
		if !r.options.Catalog.Whole(t.Name()).Shadowed {
			continue
		}
		if err := r.sweep(ctx, t); err != nil {
			r.options.Logger.Debug("a deleted shadow topic keeps its subscriptions for now", "source", t.Name(), "error", err)
		}
	}
}

func (r *Router) sweep(ctx context.Context, t *topic.Topic) error {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	c := r.options.Catalog
	wanted := func(s subscription.Stats) bool {
		id, scoped := shadowID(s.Name)
		return !scoped || c.Whole(t.Name()).HasShadow(id)
	}
	unwanted := slices.DeleteFunc(t.Subscriptions().Stats(), wanted)
	if len(unwanted) == 0 {
		return nil
	}
	// Another broker may have heard of a new shadow topic before this one.
	if err := c.Refresh(ctx, t.Name()); err != nil {
		return err
	}
	for _, s := range slices.DeleteFunc(unwanted, wanted) {
		if err := t.Subscriptions().Delete(ctx, s.Name, true); err != nil && !errors.Is(err, subscription.ErrNotFound) {
			return err
		}
	}
	return nil
}
