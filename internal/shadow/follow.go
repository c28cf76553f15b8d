package shadow

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// reservedFor is how long a subscription waits for the region that is to be its
// home, before any broker may have it.
const reservedFor = 2 * time.Second

var errHomeMoved = fmt.Errorf("%w: the subscription is moving to its consumers' region", topic.ErrClosed)

// site is where a subscription is dispatched: its owner, or a home on a shadow.
type site interface {
	stats(name string) (subscription.Stats, bool)
	// handOver detaches the consumers, and keeps the subscription for a region.
	handOver(name, region string)
}

// homeWatch follows where a subscription's messages go.
type homeWatch struct {
	site site
	pull scheduler.Pull
	// delivered is each region's count at the last look.
	delivered map[string]uint64
}

func statsOf(set *subscription.Set, name string) (subscription.Stats, bool) {
	if set == nil {
		return subscription.Stats{}, false
	}
	return set.StatsOf(name)
}

func hasConsumerOutside(stats subscription.Stats, region string) bool {
	return slices.ContainsFunc(stats.Consumers, func(c subscription.ConsumerStats) bool { return c.Region != region })
}

func (r *Router) watch(key subscriptionKey, at site) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if w := r.watched[key]; w == nil || w.site != at {
		r.watched[key] = &homeWatch{site: at}
	}
}

// moveHomes hands each subscription to the region that has long been doing most
// of its consuming, and has the homes here report to their owners.
func (r *Router) moveHomes() {
	for _, s := range r.allShadows() {
		for _, h := range *s.homeList.Load() {
			h.report()
		}
	}
	r.mu.Lock()
	watched := maps.Clone(r.watched)
	maps.DeleteFunc(r.reserved, func(_ subscriptionKey, held reservation) bool { return time.Now().After(held.until) })
	r.mu.Unlock()
	for key, w := range watched {
		stats, ok := w.site.stats(key.name)
		if ok && stats.Home == "" && hasConsumerOutside(stats, r.here) {
			region, move := w.pull.Observe(time.Now(), r.here, w.sample(stats))
			if !move || !r.options.Catalog.Logs().Available() {
				continue
			}
			w.site.handOver(key.name, region)
		}
		r.mu.Lock()
		if r.watched[key] == w {
			delete(r.watched, key)
		}
		r.mu.Unlock()
	}
}

// sample returns what each region's consumers were sent since the last call.
func (w *homeWatch) sample(stats subscription.Stats) (sample []scheduler.Source) {
	before := w.delivered
	w.delivered = map[string]uint64{}
	for _, c := range stats.Consumers {
		w.delivered[c.Region] += c.BytesOut
	}
	for region, bytes := range w.delivered {
		if before != nil && bytes > before[region] {
			sample = append(sample, scheduler.Source{Region: region, Bytes: bytes - before[region]})
		}
	}
	return sample
}

// reservation keeps a subscription for the brokers of one region.
type reservation struct {
	region string
	until  time.Time
}

func (r *Router) reserve(key subscriptionKey, region string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reserved[key] = reservation{region, time.Now().Add(reservedFor)}
}

// awaitTurn holds a broker of a region that wants to be a subscription's home,
// for as long as it is kept for another region that has not come for it.
func (r *Router) awaitTurn(ctx context.Context, key subscriptionKey, region string) error {
	_, err := persist(ctx, func() bool { return false }, func() (struct{}, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		held, ok := r.reserved[key]
		switch {
		case !ok || time.Now().After(held.until):
		case held.region != region:
			return struct{}{}, errHomeMoved
		default:
			// The others may come once this one has had time to take it.
			if soon := time.Now().Add(retryPause); soon.Before(held.until) {
				r.reserved[key] = reservation{region, soon}
			}
		}
		return struct{}{}, nil
	})
	return err
}
