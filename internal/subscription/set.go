package subscription

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fifo"
)

// Set is all subscriptions of one topic. It is safe for concurrent use.
type Set struct {
	host   Host
	logger *slog.Logger
	limits *limits
	pool   *budget.Pool
	rate   *topicLimiter
	runner *Runner
	// borrowed says that the Set is a home's.
	borrowed bool

	// attached lists the subscriptions that have consumers. It is replaced,
	// never changed, so that Wake needs no lock.
	attached  atomic.Pointer[[]*subscription]
	consumers atomic.Int64

	mu   sync.Mutex
	subs map[string]*subscription
	// generation counts creations, seeks and deletions of durable
	// subscriptions, and restored is its value in the restored checkpoint.
	generation, restored uint64
	deletions            []deletion // not yet given to the host
	described            int        // at least the bytes of names and properties; 0 if not counted
	closed               error
	// ended are the last transactions that ended.
	ended       fifo.Queue[entry.Txn]
	subscribers subscribers
	sharing     sharing
}

// NewSet returns an empty Set.
func NewSet(host Host, logger *slog.Logger) *Set {
	return &Set{host: host, logger: logger, limits: &defaultLimits, rate: new(topicLimiter)}
}

// Wake says that the host's end has grown, or become final. It takes no lock.
func (s *Set) Wake() {
	if attached := s.attached.Load(); attached != nil {
		for _, sub := range *attached {
			sub.wake()
		}
	}
}

// PolicyChanged lets dispatch go on where the host's policy has held it back.
func (s *Set) PolicyChanged() {
	if attached := s.attached.Load(); attached != nil {
		rules := s.host.Policy()
		for _, sub := range *attached {
			sub.mu.Lock()
			if d := sub.dispatcher; d != nil && d.rules != rules {
				sub.kick()
			}
			sub.mu.Unlock()
		}
	}
}

// Consumers returns the number of attached consumers.
func (s *Set) Consumers() int { return int(s.consumers.Load()) }

// Attached returns the number of subscriptions that have consumers. It takes no lock.
func (s *Set) Attached() int {
	if attached := s.attached.Load(); attached != nil {
		return len(*attached)
	}
	return 0
}

// Floor returns the lowest unacked offset of any durable subscription, and
// false if there is none. It counts acks that are not saved yet, but not those
// that must still be translated for linked clusters.
func (s *Set) Floor() (offset uint64, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.subs {
		if !sub.durable {
			continue
		}
		sub.mu.Lock()
		sub.bounds()
		floor := sub.acks.Floor()
		if start, _ := s.host.Bounds(); sub.followed() {
			floor = min(floor, max(sub.trace.settled, start))
		}
		if !ok || floor < offset {
			offset, ok = floor, true
		}
		sub.mu.Unlock()
	}
	return offset, ok
}

// Stats describes every subscription, in order of name.
func (s *Set) Stats() []Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Stats, 0, len(s.subs))
	for _, sub := range s.subs {
		all = append(all, sub.describe())
	}
	slices.SortFunc(all, func(a, b Stats) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// StatsOf describes one subscription, if it exists.
func (s *Set) StatsOf(name string) (Stats, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.subs[name]
	if sub == nil {
		return Stats{}, false
	}
	return sub.describe(), true
}

// describe is called under the Set's lock.
func (s *subscription) describe() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.loan.complete(s.stats(s.consumers))
	stats.Properties, stats.Replicated, stats.LastActive = s.profile.properties, s.profile.replicated, s.profile.idleSince
	if s.profile.inUse {
		stats.LastActive = time.Now()
	}
	return stats
}

// Close detaches every consumer with a reason, which later requests get as
// their error. The state can still be saved.
func (s *Set) Close(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = cmp.Or(s.closed, reason, ErrConsumerClosed)
	for _, sub := range s.subs {
		sub.mu.Lock()
		s.vacate(sub, s.closed, nil)
		sub.mu.Unlock()
	}
}

// Attach adds a consumer to a subscription, which it creates if need be. It
// waits until the subscription's creation or last seek is durable. While the
// subscription is lent, the error is an *ElsewhereError.
func (s *Set) Attach(ctx context.Context, o Options, sink Sink) (*Consumer, error) {
	if err := o.prepare(); err != nil {
		return nil, err
	}
	if o.Durable {
		defer s.host.Changed()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	isNew := s.subs[o.Subscription] == nil
	sub, err := s.openStored(ctx, &o)
	if err != nil {
		return nil, err
	}
	if sub.loan != nil {
		return nil, &ElsewhereError{Home: sub.loan.home}
	}
	c, err := s.attach(sub, o, sink)
	if err == nil {
		c.founder = isNew
	}
	return c, err
}

// openStored is open, once the subscription's creation or last seek is durable.
func (s *Set) openStored(ctx context.Context, o *Options) (*subscription, error) {
	for {
		if s.subs[o.Subscription] == nil && s.closed == nil && !o.MustExist {
			if err := s.admitCreation(o); err != nil {
				return nil, err
			}
		}
		sub, err := s.open(o)
		if err != nil || sub.stored == sub.generation {
			return sub, err
		}
		if err := s.store(ctx, sub); err != nil {
			return nil, err
		}
	}
}

// prepare checks the options, and sorts a copy of their ranges.
func (o *Options) prepare() (err error) {
	sticky := modeOf(o).sticky
	switch {
	case o.Subscription == "":
		return fmt.Errorf("%w: the subscription name is empty", ErrInvalid)
	case o.Type > KeyShared:
		return fmt.Errorf("%w: unknown subscription type %d", ErrInvalid, o.Type)
	case sticky && len(o.Ranges) == 0:
		return fmt.Errorf("%w: a sticky consumer needs at least one range", ErrHashRanges)
	case len(o.Ranges) > 0 && !sticky && o.Type != Exclusive:
		return fmt.Errorf("%w: only Exclusive and sticky Key_Shared consumers may have ranges", ErrHashRanges)
	case o.ReadCompacted && (o.Transient || !o.Type.ordered()):
		return fmt.Errorf("%w: readCompacted is for Exclusive and Failover consumers of persistent topics", ErrInvalid)
	case o.Replicated && !o.Durable:
		return errNotReplicable
	}
	o.Ranges, err = sortedRanges(o.Ranges)
	return cmp.Or(err, checkProperties(o.SubscriptionProperties))
}

// open finds or creates the subscription that a consumer asks for.
func (s *Set) open(o *Options) (*subscription, error) {
	sub := s.subs[o.Subscription]
	switch {
	case s.closed != nil:
		return nil, s.closed
	case sub == nil && o.MustExist:
		return nil, fmt.Errorf("%w: %q", ErrNotFound, o.Subscription)
	case sub == nil:
		if err := s.admitSubscription(); err != nil && o.Durable {
			return nil, err
		}
		if o.Durable {
			if err := s.reserve(describedBy(o.Subscription, o.SubscriptionProperties)); err != nil {
				return nil, err
			}
		}
		sub = s.add(o.Subscription, o.Durable)
		sub.profile.properties, sub.profile.replicated = maps.Clone(o.SubscriptionProperties), o.Replicated
		if start, _ := s.host.Bounds(); !o.ReadCompacted {
			o.Start = max(o.Start, start)
		}
		s.restart(sub, Position{Offset: o.Start})
		s.supersede(sub, true, false)
		s.align(sub)
	case sub.durable && !o.Durable:
		return nil, fmt.Errorf("%w: %q is a durable subscription, so a reader cannot use that name", ErrInvalid, sub.name)
	case !sub.durable && o.Durable:
		return nil, fmt.Errorf("%w: %q is in use as a non-durable subscription", ErrInvalid, sub.name)
	}
	return sub, nil
}

func (s *Set) attach(sub *subscription, o Options, sink Sink) (*Consumer, error) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if err := s.admitConsumer(&o, sub.consumers); err != nil {
		return nil, err
	}
	c, err := sub.attach(o, sink)
	if err != nil {
		return nil, err
	}
	s.subscribers.count(&o, s.host.Policy().SubscribeRate, c.since)
	sub.replicate(o.Replicated)
	sub.stopLinger()
	s.counted(sub, 1)
	return c, nil
}

// Create durably adds a subscription that starts at an offset.
func (s *Set) Create(ctx context.Context, name string, offset uint64) error {
	return s.CreateWith(ctx, Options{Subscription: name, Start: offset})
}

// CreateWith is Create with the options that describe a subscription.
func (s *Set) CreateWith(ctx context.Context, o Options) error {
	name := o.Subscription
	o.Durable = true
	if err := o.prepare(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub := s.subs[name]; sub != nil && s.closed == nil {
		// The caller may rely on its existence, so that must be durable too.
		return cmp.Or(s.store(ctx, sub), fmt.Errorf("%w: %q", ErrExists, name))
	}
	sub, err := s.open(&o)
	if err != nil {
		return err
	}
	return s.store(ctx, sub)
}

// Seek is Consumer.Seek for a subscription named by an administrator.
func (s *Set) Seek(ctx context.Context, name string, to Position) error {
	return s.seek(ctx, name, nil, to)
}

func (s *Set) seek(ctx context.Context, name string, by *Consumer, to Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub, err := s.find(name, by)
	if err != nil {
		return err
	}
	return s.seekFound(ctx, sub, to)
}

func (s *Set) seekFound(ctx context.Context, sub *subscription, to Position) error {
	sub.mu.Lock()
	s.vacate(sub, ErrSeek, nil)
	s.restart(sub, to)
	s.supersede(sub, false, false)
	sub.mu.Unlock()
	if !sub.durable {
		s.startLinger(sub)
	}
	return s.store(ctx, sub)
}

// Delete durably removes a subscription. Consumers make it fail with
// ErrConsumerBusy, or with force are detached with ErrDeleted.
func (s *Set) Delete(ctx context.Context, name string, force bool) error {
	return s.delete(ctx, name, nil, force)
}

func (s *Set) delete(ctx context.Context, name string, by *Consumer, force bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub, err := s.find(name, by)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(sub.consumers, func(c *Consumer) bool { return c != by }); i >= 0 && !force {
		return fmt.Errorf("%w: consumer %q is attached to %q", ErrConsumerBusy, sub.consumers[i].member.Name, name)
	}
	if sub.loan != nil && len(sub.loan.stats.Consumers) > 0 && !force {
		return fmt.Errorf("%w: consumer %q is attached to %q at %s", ErrConsumerBusy, sub.loan.stats.Consumers[0].Name, name, sub.loan.home)
	}
	return s.deleteFound(ctx, sub, by)
}

func (s *Set) deleteFound(ctx context.Context, sub *subscription, by *Consumer) error {
	if s.remove(sub, by); !sub.durable {
		return nil
	}
	s.supersede(sub, false, true)
	return s.sync(ctx)
}

func (s *Set) remove(sub *subscription, by *Consumer) {
	sub.mu.Lock()
	s.vacate(sub, ErrDeleted, by)
	sub.mu.Unlock()
	if delete(s.subs, sub.name); sub.durable {
		s.generation++
		s.deletions = append(s.deletions, deletion{sub.name, s.generation})
	}
}

// find returns a subscription on behalf of one of its consumers, or of nobody.
func (s *Set) find(name string, by *Consumer) (*subscription, error) {
	sub := s.subs[name]
	switch {
	case s.closed != nil:
		return nil, s.closed
	case by != nil && (sub == nil || !slices.Contains(sub.consumers, by)):
		return nil, ErrConsumerClosed
	case sub == nil:
		return nil, fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	return sub, nil
}

func (s *Set) add(name string, durable bool) *subscription {
	if s.subs == nil {
		s.subs = make(map[string]*subscription)
	}
	sub := &subscription{
		set: s, name: name, profile: profile{idleSince: time.Now()}, cursor: cursor{durable: durable, pacer: pacer{topic: s.rate}},
	}
	s.subs[name] = sub
	return sub
}

// restart starts a new generation of a cursor that has no consumers.
func (s *Set) restart(sub *subscription, to Position) {
	sub.moveTo(to)
	sub.absorbed, sub.notes, sub.gated = nil, nil, false
	sub.trace = trace{begin: sub.acks.Floor(), settled: sub.acks.Floor(), used: sub.trace.used, whole: true}
	if sub.durable {
		s.generation++
		sub.generation = s.generation
	}
}

// vacate detaches all consumers of a subscription, under both locks.
func (s *Set) vacate(sub *subscription, reason error, unnotified *Consumer) {
	sub.recall(reason)
	n := len(sub.consumers)
	sub.detachAll(reason, unnotified)
	sub.stopLinger()
	s.counted(sub, -n)
}

// counted follows a change in the number of a subscription's consumers.
func (s *Set) counted(sub *subscription, change int) {
	s.consumers.Add(int64(change))
	sub.noteUse()
	now := len(sub.consumers)
	if (now > 0) == (now-change > 0) {
		return
	}
	var attached []*subscription
	if old := s.attached.Load(); old != nil {
		attached = slices.DeleteFunc(slices.Clone(*old), func(other *subscription) bool { return other == sub })
	}
	if now > 0 {
		attached = append(attached, sub)
	}
	s.attached.Store(&attached)
}

func (s *Set) startLinger(sub *subscription) {
	var timer *time.Timer
	timer = time.AfterFunc(seekLinger, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if sub.linger == timer {
			delete(s.subs, sub.name)
		}
	})
	sub.linger = timer
}

func (s *subscription) stopLinger() {
	if s.linger != nil {
		s.linger.Stop()
		s.linger = nil
	}
}

// store makes a subscription's current generation durable. Like sync, it
// releases the Set's lock meanwhile.
func (s *Set) store(ctx context.Context, sub *subscription) error {
	generation := sub.generation
	if sub.stored == generation {
		return nil
	}
	if err := s.sync(ctx); err != nil {
		return err
	}
	sub.stored = max(sub.stored, generation)
	return nil
}

// sync waits, with the Set's lock released, until all changes are durable.
func (s *Set) sync(ctx context.Context) (err error) {
	s.mu.Unlock()
	defer s.mu.Lock()
	done := make(chan error, 1)
	s.host.Sync(func(err error) { done <- err })
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("save subscriptions: %w", err)
	}
	return nil
}
