package subscription

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

// What a subscription has read and not delivered is a cache in the node's pool. A
// read waits for room there, and the pool may have the entries dropped at any time.

const (
	// recordBytes is about the least that a read of a backlog brings into memory.
	recordBytes = 256 << 10
	// minQueueBytes is what a queue may keep however short memory is.
	minQueueBytes = 16 << 10
)

// SizedHost is a Host that knows how large its entries are, before any is read.
type SizedHost interface{ MeanEntryBytes() uint64 }

// Within has a new Set count its memory in a pool, and returns the Set.
func (s *Set) Within(pool *budget.Pool) *Set {
	s.pool = pool
	return s
}

// holdings is what a dispatcher has in memory.
type holdings struct {
	pool *budget.Pool
	// aheadBytes is what the read-ahead keeps alive, and keptBytes what the queues do.
	aheadBytes, keptBytes int
	// measured says that entryBytes comes from a read.
	measured bool
}

// keepLimit is how many bytes of entries one queue may keep now.
func (d *dispatcher) keepLimit() int {
	return min(d.pool.Allowance(4*minQueueBytes, 4*d.limits.queueBytes)/4, d.limits.queueBytes)
}

// settle brings the account up to date. The caller holds the lock.
func (s *subscription) settle() {
	if d := s.dispatcher; d != nil {
		s.account.Set(d.aheadBytes + d.keptBytes)
	} else {
		s.account.Set(0)
	}
}

// shed drops the entries that wait in memory. They are read again when they are due.
func (s *subscription) shed() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.dispatcher; d != nil {
		d.setAhead(nil)
		if keyed, ok := d.strategy.(*shared); ok && d.keptBytes > 0 {
			keyed.again.dropKept()
			for _, m := range d.members {
				m.queue.dropKept()
			}
		}
	}
	s.settle()
}

// reserve fits a read to the pool and waits for room. It is called by the goroutine
// that dispatches, which alone changes a dispatcher's sizes.
func (s *subscription) reserve(ctx context.Context, d *dispatcher, r *read) error {
	if d.pool == nil {
		return nil
	}
	entryBytes := d.entryBytes
	if h, ok := s.set.host.(SizedHost); ok && !d.measured {
		entryBytes = max(entryBytes, int(h.MeanEntryBytes()))
	}
	r.bytes = min(r.bytes, d.pool.Allowance(minReadBytes, maxReadBytes))
	r.reserved = max(r.bytes, recordBytes, entryBytes)
	if _, end := s.set.host.Bounds(); end > r.from && end-r.from < uint64(r.reserved/entryBytes+1) {
		r.reserved = int(end-r.from) * entryBytes
	}
	s.account.Excuse(true)
	return s.account.Take(ctx, r.reserved)
}
