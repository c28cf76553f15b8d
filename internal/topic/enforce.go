package topic

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// enforce applies the policies that act with the passing of time. TTL and eviction
// only ack: what they leave behind goes when free finds that nobody needs it.
func (t *Topic) enforce(ctx context.Context, now time.Time) error {
	p := t.Policy()
	if p.Cold.To != "" {
		t.cool(now)
	}
	if t.broker.keepingAll() {
		return t.checkQuotas(ctx, now)
	}
	err := errors.Join(t.expireSubscriptions(ctx, p, now), t.expireEntries(ctx, p, now), t.evict(ctx, p), t.checkQuotas(ctx, now))
	if p.Retention.Explicit || p.CompactionThreshold > 0 {
		t.retain(now)
	}
	return errors.Join(err, t.deleteIfInactive(ctx, p.Inactive, now))
}

func (t *Topic) expireSubscriptions(ctx context.Context, p *policy.Effective, now time.Time) error {
	if p.SubscriptionExpiry == 0 {
		return nil
	}
	for _, s := range t.state.subscriptions.Stats() {
		// A replicated subscription may be in use in another cluster.
		if !s.Durable || s.Replicated || inUse(s) || now.Sub(s.LastActive) < p.SubscriptionExpiry {
			continue
		}
		switch err := t.state.subscriptions.Delete(ctx, s.Name, false); {
		case err == nil:
			t.broker.logger.Info("deleted a subscription that has expired", "topic", t.name, "subscription", s.Name, "last_active", s.LastActive)
		case !errors.Is(err, subscription.ErrNotFound) && !errors.Is(err, subscription.ErrConsumerBusy):
			return err
		}
	}
	return nil
}

func inUse(s subscription.Stats) bool { return len(s.Consumers) > 0 || s.Home != "" }

// timeToLive is the TTL, or an age quota that evicts, which is the same. 0 is none.
func timeToLive(p *policy.Effective) time.Duration {
	if age := seconds(p.AgeQuota.Limit); p.AgeQuota.Action == policy.EvictBacklog && age > 0 && (p.TTL == 0 || age < p.TTL) {
		return age
	}
	return p.TTL
}

func (t *Topic) expireEntries(ctx context.Context, p *policy.Effective, now time.Time) error {
	ttl := timeToLive(p)
	if ttl == 0 {
		return nil
	}
	floor, ok := t.state.subscriptions.Floor()
	if !ok {
		return nil
	}
	end, err := t.AppendedSince(ctx, floor, now.Add(-ttl))
	if err != nil || end <= floor {
		return err
	}
	return t.ackAll(ctx, end, t.View().Horizon)
}

// evict cuts backlogs that have reached the size quota to nine tenths of it.
func (t *Topic) evict(ctx context.Context, p *policy.Effective) error {
	if p.SizeQuota.Action != policy.EvictBacklog {
		return nil
	}
	backlog, over, err := t.overSize(ctx, p.SizeQuota.Limit)
	if !over {
		return err
	}
	from := backlog.before + uint64(backlog.Bytes-p.SizeQuota.Limit+p.SizeQuota.Limit/10)
	end, err := t.search(ctx, backlog.First, func(p place) bool { return p.before >= from })
	if err != nil {
		return err
	}
	return t.ackAll(ctx, end, t.View().Horizon)
}

// ackAll acks the entries below end for every durable subscription, but those with
// a consumer that is still reading the compacted view before horizon.
func (t *Topic) ackAll(ctx context.Context, end, horizon uint64) error {
	// Acks that wait together share a sync.
	var group errgroup.Group
	group.SetLimit(checkConcurrency)
	for _, s := range t.state.subscriptions.Stats() {
		inView := s.Floor < horizon && slices.ContainsFunc(s.Consumers, func(c subscription.ConsumerStats) bool { return c.ReadCompacted })
		if s.Durable && s.Floor < end && !inView {
			group.Go(func() error {
				if _, err := t.state.subscriptions.AckThrough(ctx, s.Name, end); !errors.Is(err, subscription.ErrNotFound) {
					return err
				}
				return nil
			})
		}
	}
	return group.Wait()
}

// deleteIfInactive deletes the topic once it has been without use for long enough.
func (t *Topic) deleteIfInactive(ctx context.Context, p policy.Inactive, now time.Time) error {
	u := &t.upkeep
	if !p.Delete {
		u.active.Store(0)
		return nil
	}
	t.mu.Lock()
	traffic := t.traffic.Load()
	if u.traffic.Swap(traffic) != traffic || u.active.Load() == 0 || t.wanted(p) || len(t.state.currentView().pages) > 0 {
		u.active.Store(now.UnixMilli())
		t.mu.Unlock()
		return nil
	}
	t.mu.Unlock()
	if now.Sub(time.UnixMilli(u.active.Load())) < p.After || !t.broker.catalog.Logs().Available() {
		return nil
	}
	if t.usedUnseen() {
		u.active.Store(now.UnixMilli())
		return nil
	}

	// A topic that is leaving takes no client and confirms nothing new.
	t.mu.Lock()
	unused := t.phase == serving && t.traffic.Load() == traffic && !t.wanted(p)
	if unused {
		t.phase = leaving
	}
	t.mu.Unlock()
	if !unused {
		return nil
	}
	defer t.log.Close(ErrClosed)
	if err := t.broker.catalog.DeleteInactive(ctx, t.name, t.log.Tip().ID); err != nil {
		return err
	}
	t.broker.logger.Info("deleted an inactive topic", "topic", t.name)
	return nil
}

// usedUnseen reports whether a transaction or an observer has a use for the topic.
func (t *Topic) usedUnseen() bool {
	return len(t.OpenTxns()) > 0 || slices.ContainsFunc(*t.broker.observers.Load(), func(o *Observer) bool { return o.Uses != nil && o.Uses(t) })
}

// wanted reports whether the topic holds anything that someone may miss, or has
// clients. A partition goes only with its topic.
func (t *Topic) wanted(p policy.Inactive) bool {
	if _, index := t.name.SplitPartition(); index >= 0 || t.start.Load() < t.next.Offset || len(t.producers) > 0 {
		return true
	}
	c := t.broker.catalog
	if policies, err := c.Policies(t.name.Namespace()); err != nil || len(policies.Routes) > 0 || len(c.Whole(t.name).Shadows) > 0 {
		return true
	}
	return slices.ContainsFunc(t.state.subscriptions.Stats(), func(s subscription.Stats) bool { return !p.CaughtUp || inUse(s) })
}
