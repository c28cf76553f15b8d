package topic

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const (
	defaultSegmentBytes = 256 << 20
	// maxReplays bounds the topics that read their state at one time.
	maxReplays = 256
	// maxLeaving bounds the topics that are being handed over at one time.
	maxLeaving = 1024
)

// Options configures a Broker.
type Options struct {
	// Node is this node's name.
	Node    string
	Catalog *catalog.Catalog
	Cluster Cluster
	Stores  log.Stores
	// Archive may be nil if no topic ever has a bucket.
	Archive Archive
	// Memory is the node's budget in bytes. A quarter may hold unconfirmed
	// entries, of which one topic may take a quarter. A thirty-second caches confirmed
	// ones, another those that several subscriptions read, and a twelfth holds those that
	// wait for a publish rate.
	Memory int64
	// Clients, if set, bounds what subscriptions read ahead.
	Clients *budget.Pool
	// SegmentBytes is the size at which segments are sealed; 0 for the default.
	// Space is freed a segment at a time.
	SegmentBytes int64
	// KeepsAll, if set, reports whether policies are to free, expire and evict nothing for now.
	KeepsAll func() bool
	// Timed, if set, hears how long some of the writes took to be confirmed.
	Timed  func(time.Duration)
	Logger *slog.Logger
}

// Observer follows the topics of a broker. Its functions must not block.
type Observer struct {
	// Grew is called when a topic is loaded, and when its bounds have changed.
	Grew func(*Topic)
	// Closed is called when a loaded topic is no longer served here.
	Closed func(*Topic)
	// Uses, if set, reports whether the topic has clients that it cannot see itself.
	Uses func(*Topic) bool
	// Arrived, if set, is called when a topic begins to load. from is the broker
	// that it is taken over from, or empty. It must not call the broker.
	Arrived func(t *Topic, from string)
}

// Broker holds the topics that one node owns.
type Broker struct {
	catalog  *catalog.Catalog
	cluster  Cluster
	archive  Archive
	keepsAll func() bool
	env      *log.Env
	logger   *slog.Logger

	clients     *budget.Pool
	unconfirmed *semaphore.Weighted
	topicShare  int64
	tenants     sync.Map // each tenant's *semaphore.Weighted, for NewShare
	replays     chan struct{}
	compactions *semaphore.Weighted
	observers   atomic.Pointer[[]*Observer]
	// throttled counts the bytes of the sends that wait for a publish rate.
	throttled atomic.Int64
	// waiting is the sum of the topics', and unsaved counts those with a save pending.
	waiting, unsaved atomic.Int64
	runner           subscription.Runner
	rounds           rounds
	demand           demand
	dormitory        dormitory
	ledger           ledger
	timed            func(time.Duration)
	// ratesSince is when the older of the topics' samples were taken, in Unix milliseconds.
	ratesSince atomic.Int64

	stop       context.CancelFunc
	background sync.WaitGroup
	// changed wakes the background work.
	changed chan struct{}

	// mu is taken inside a topic's lock, except by newTopic.
	mu      sync.RWMutex
	topics  map[segment.LogID]*Topic
	closing bool
	// squeezed is when a full disk last cut retention short.
	squeezed time.Time
	// unclaimed are the topics that are wanted here, and whose stores cannot be fenced.
	unclaimed map[names.Topic]*wait
}

// NewBroker starts a broker. It loads topics when they are asked for, and the
// others that it owns in the background, unless they rest.
func NewBroker(o Options) *Broker {
	if o.SegmentBytes == 0 {
		o.SegmentBytes = defaultSegmentBytes
	}
	b := &Broker{
		catalog: o.Catalog, cluster: o.Cluster, archive: o.Archive, logger: o.Logger, timed: o.Timed, keepsAll: o.KeepsAll,
		env: &log.Env{
			Node: o.Node, Stores: o.Stores, Archive: o.Archive, Metadata: o.Catalog.Logs(), Clock: log.SystemClock{},
			Cache: log.NewCache(o.Memory / 32), Shared: log.NewReadCache(o.Memory / 32), Random: rand.Uint64, SegmentBytes: o.SegmentBytes,
		},
		unconfirmed: semaphore.NewWeighted(o.Memory / 4), topicShare: o.Memory / 16,
		replays: make(chan struct{}, maxReplays), compactions: semaphore.NewWeighted(maxCompactions),
		changed: make(chan struct{}, 1), clients: o.Clients,
		topics: map[segment.LogID]*Topic{}, unclaimed: map[names.Topic]*wait{},
	}
	b.demand.since, b.dormitory.keepLoaded = time.Now(), int(o.Memory/memoryPerLoaded)
	b.observers.Store(new([]*Observer))
	ctx, cancel := context.WithCancel(context.Background())
	stopWatching := o.Catalog.Logs().Watch(b.observeHead)
	stopFollowing := o.Catalog.WatchPolicies(func() {
		b.rounds.policiesChanged.Store(true)
		b.wake()
	})
	b.stop = func() {
		stopWatching()
		stopFollowing()
		cancel()
	}
	b.background.Go(func() { b.adopt(ctx) })
	b.background.Go(func() { b.retire(ctx) })
	b.background.Go(func() { b.sweep(ctx) })
	b.background.Go(func() { b.govern(ctx) })
	b.background.Go(func() { b.sampleRates(ctx) })
	b.background.Go(func() { b.standDown(ctx) })
	return b
}

func (b *Broker) keepingAll() bool { return b.keepsAll != nil && b.keepsAll() }

func (b *Broker) observeHead(id segment.LogID, head log.Head) {
	if t := b.topic(id); t != nil {
		t.log.Observe(head)
	} else if head.Owner == b.env.Node && head.Open == nil {
		b.wake() // Another broker has handed it over.
	}
}

func (b *Broker) topic(id segment.LogID) *Topic {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.topics[id]
}

func (b *Broker) forget(t *Topic) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.topics, t.definition.Log)
}

// all returns the topics in any phase.
func (b *Broker) all() []*Topic {
	b.mu.RLock()
	defer b.mu.RUnlock()
	topics := make([]*Topic, 0, len(b.topics))
	for _, t := range b.topics {
		topics = append(topics, t)
	}
	return topics
}

// Loaded returns the topics that are being served.
func (b *Broker) Loaded() []*Topic {
	return slices.DeleteFunc(b.all(), func(t *Topic) bool { return !t.is(serving) })
}

// Count is the number of topics that the broker holds.
func (b *Broker) Count() int {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return len(b.topics)
}

// Serving returns the topic that has a log, if it is being served here, or nil.
func (b *Broker) Serving(id segment.LogID) *Topic {
	if t := b.topic(id); t != nil && t.is(serving) {
		return t
	}
	return nil
}

// Arrived is when this broker began to load the topic.
func (t *Topic) Arrived() time.Time { return t.arrived }

// Stalled reports that the topic cannot confirm entries, so a move would not end.
func (t *Topic) Stalled() bool { return t.log.Stall().Reason != nil }

// Closed reports whether the topic is no longer served here.
func (t *Topic) Closed() bool { return t.is(closed) }

func (t *Topic) is(p phase) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.phase == p
}

// Watch adds an observer.
func (b *Broker) Watch(observer Observer) (stop func()) {
	edit := func(change func([]*Observer) []*Observer) {
		b.mu.Lock()
		defer b.mu.Unlock()
		observers := change(slices.Clone(*b.observers.Load()))
		b.observers.Store(&observers)
	}
	edit(func(all []*Observer) []*Observer { return append(all, &observer) })
	return func() {
		edit(func(all []*Observer) []*Observer {
			return slices.DeleteFunc(all, func(o *Observer) bool { return o == &observer })
		})
	}
}

func (b *Broker) announce(t *Topic, lastOwner string) {
	if lastOwner == b.env.Node {
		lastOwner = ""
	}
	for _, o := range *b.observers.Load() {
		if o.Arrived != nil {
			o.Arrived(t, lastOwner)
		}
	}
}

func (b *Broker) grew(t *Topic) {
	t.upkeep.meter.begin(t)
	b.rounds.hurry(t)
	for _, o := range *b.observers.Load() {
		o.Grew(t)
	}
}

func (b *Broker) closedTopic(t *Topic) {
	for _, o := range *b.observers.Load() {
		o.Closed(t)
	}
}

// Seal ends the open segment of a log that is served here, so that repair can
// work on it.
func (b *Broker) Seal(id segment.LogID) {
	if t := b.topic(id); t != nil {
		t.log.Seal()
	} else if head, _ := b.catalog.Logs().Head(id); head.Rest != nil && head.Owner == b.env.Node {
		b.dormitory.wantSealed(id)
		b.wake()
	}
}

// Move hands a topic that is served here to another broker, and redirects its
// clients there.
func (b *Broker) Move(ctx context.Context, name names.Topic, to Location) error {
	t, err := b.Open(ctx, name, false)
	if err != nil || to.Node == b.env.Node {
		return err
	}
	return t.leave(ctx, &to)
}

// Unload saves the topic and closes it. Its clients come back and load it again.
func (t *Topic) Unload(ctx context.Context) error { return t.leave(ctx, nil) }

// Close hands every topic to the broker that the cluster chooses for it, or
// saves it for this one's next start. It gives up when the context ends; no
// confirmed entry is lost either way.
func (b *Broker) Close(ctx context.Context) error {
	b.mu.Lock()
	b.closing = true
	b.mu.Unlock()
	b.stop()
	b.background.Wait()
	var group errgroup.Group
	group.SetLimit(maxLeaving)
	for _, t := range b.all() {
		group.Go(func() error {
			if t.is(recovering) || t.is(replaying) {
				t.log.Close(ErrClosed)
			}
			if successor, err := b.cluster.Choose(t.name); err == nil && successor.Node != b.env.Node {
				return t.leave(ctx, &successor)
			}
			return t.leave(ctx, nil)
		})
	}
	return group.Wait()
}
