package topic

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/names"
)

// maxPause is how long a producer may hold up its connection while memory is
// full. Pulsar has no credit for producers, and a paused socket also blocks
// the client's acks and pings, so after that the one producer is closed.
const maxPause = 2 * time.Second

// Share is one topic's part of the memory that a node gives to entries which are
// on their way: to the stores, or through a relay to the owner. A topic that
// cannot move fills only its own share, and a tenant always leaves room for one
// whole share of another.
type Share struct {
	own    semaphore.Weighted
	tenant *tenantUse
	broker *Broker
}

// pools are the topic's, the tenant's and the node's. Room is taken in that order.
func (s *Share) pools() []*semaphore.Weighted {
	return []*semaphore.Weighted{&s.own, s.tenant.unconfirmed, s.broker.unconfirmed}
}

// tenantUse is what one tenant has of a broker's memory.
type tenantUse struct {
	unconfirmed *semaphore.Weighted
	// throttled is its part of Broker.throttled, of which it leaves a quarter to others.
	throttled atomic.Int64
}

// tenantShares is how many topics' shares one tenant may fill, of the node's four.
const tenantShares = 3

// NewShare returns the share of one more topic.
func (b *Broker) NewShare(name names.Topic) *Share {
	known, _ := b.tenants.LoadOrStore(name.Namespace().Tenant(), &tenantUse{unconfirmed: semaphore.NewWeighted(tenantShares * b.topicShare)})
	return &Share{own: *semaphore.NewWeighted(b.topicShare), tenant: known.(*tenantUse), broker: b}
}

// weight lets an entry that is larger than the whole share go alone.
func (s *Share) weight(size int) int64 { return min(int64(size), s.broker.topicShare) }

// Take waits for room.
func (s *Share) Take(ctx context.Context, size int) error {
	for i, pool := range s.pools() {
		if err := pool.Acquire(ctx, s.weight(size)); err != nil {
			s.release(i, size)
			return errors.Join(ErrOverloaded, err)
		}
	}
	return nil
}

// TakeSoon waits for room as long as a producer may.
func (s *Share) TakeSoon(ctx context.Context, size int) error {
	taken, pools := 0, s.pools()
	for taken < len(pools) && pools[taken].TryAcquire(s.weight(size)) {
		taken++
	}
	if taken == len(pools) {
		return nil
	}
	s.release(taken, size)
	ctx, cancel := context.WithTimeout(ctx, maxPause)
	defer cancel()
	return s.Take(ctx, size)
}

// Give returns room.
func (s *Share) Give(size int) {
	if size > 0 {
		s.release(len(s.pools()), size)
	}
}

// release returns room to the first n pools.
func (s *Share) release(n, size int) {
	for _, pool := range s.pools()[:n] {
		pool.Release(s.weight(size))
	}
}
