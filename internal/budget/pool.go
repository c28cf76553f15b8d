// Package budget keeps a node inside its memory.
//
// A Pool bounds all that clients make the node hold: frames on their way in and
// out, and entries read ahead. Every holder has an Account. Three rules apply, in
// this order as the pool fills:
//
//   - What only makes a holder faster stays within the Allowance, which shrinks to
//     nothing when half of the pool is in use.
//   - What a holder cannot do without, it must Take, and may wait for. A request is
//     granted if it leaves as much free as it takes, so small ones pass large ones.
//   - While anybody waits, caches are dropped, and clients that hold memory and make
//     no progress are evicted, the largest first.
//
// No wait outlasts maxWait, so holders that wait for each other cannot deadlock.
// A nil Pool has no limit, and its accounts are nil.
//
// LimitHeap tells Go's collector of the budget.
//
// # Locks
//
// An account's mutex is taken before the pool's, and neither is held while a holder
// is called. Only Take blocks. While nobody waits, accounts share one atomic counter.
package budget

import (
	"container/list"
	"errors"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

var (
	// ErrStalled is wrapped by the reason for an eviction.
	ErrStalled = errors.New("the node is short of memory, and this client is too slow")
	// ErrBusy is the error of a Take that has waited too long.
	ErrBusy = errors.New("the node's memory for clients is full; try again later")
)

// Pool is memory that many holders share.
type Pool struct {
	limit int64
	used  atomic.Int64
	// waiting is the number of waiters.
	waiting atomic.Int32
	evicted atomic.Int64

	mu sync.Mutex
	// queues has the waiters by the logarithm of their size, and wanted their bytes.
	queues [bits.UintSize]queue
	wanted int64
	// accounts are those that held something at the last sweep, or have since.
	accounts []*Account
	timer    *time.Timer
	// next is the delay of the sweep that is planned, or 0.
	next time.Duration
	// sweeping orders the sweeps.
	sweeping sync.Mutex
}

type queue struct {
	list.List
	// served is when the queue last moved.
	served time.Time
}

type waiter struct {
	bytes   int64
	since   time.Time
	outcome chan error
}

// NewPool returns a pool of so many bytes. It needs no closing.
func NewPool(limit int64) *Pool { return &Pool{limit: limit} }

// Used is how much the accounts hold.
func (p *Pool) Used() int64 {
	if p == nil {
		return 0
	}
	return p.used.Load()
}

// Evicted counts the clients that were evicted.
func (p *Pool) Evicted() int64 {
	if p == nil {
		return 0
	}
	return p.evicted.Load()
}

// Allowance is how much one holder may have now beyond its needs, within the given
// bounds. However many take it, they leave half of the pool free.
func (p *Pool) Allowance(least, most int) int {
	if p == nil {
		return most
	}
	return int(max(min((p.limit/2-p.used.Load())/16, int64(most), math.MaxInt32), int64(least)))
}

// claim takes n bytes if as much stays free. More than a quarter of the pool is
// granted when half of it is free.
func (p *Pool) claim(n int64) bool {
	for {
		used := p.used.Load()
		if used+2*min(n, p.limit/4) > p.limit {
			return false
		} else if p.used.CompareAndSwap(used, used+n) {
			return true
		}
	}
}

func (p *Pool) add(n int64) {
	if used := p.used.Add(n); n < 0 && p.waiting.Load() > 0 || n > 0 && used > p.limit {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.serve()
	}
}

// serve grants what fits, smallest first, and hastens the sweep if memory stays short.
func (p *Pool) serve() {
	for i := range p.queues {
		q := &p.queues[i]
		for q.Len() > 0 && p.claim(q.first().bytes) {
			p.answer(q, q.Front(), nil)
			q.served = time.Now()
		}
	}
	if p.short() {
		p.plan(urgentSweep)
	}
}

func (p *Pool) short() bool { return p.waiting.Load() > 0 || p.used.Load() > p.limit }

func (q *queue) first() *waiter { return q.Front().Value.(*waiter) }

func (p *Pool) answer(q *queue, place *list.Element, err error) {
	w := q.Remove(place).(*waiter)
	p.waiting.Add(-1)
	p.wanted -= w.bytes
	w.outcome <- err
}

// take adds n to the pool's use, once there is room, unless done is closed first.
func (p *Pool) take(done <-chan struct{}, n int64) error {
	if p.waiting.Load() == 0 && p.claim(n) {
		return nil
	}
	w, q := &waiter{n, time.Now(), make(chan error, 1)}, &p.queues[bits.Len64(uint64(n))]
	p.mu.Lock()
	if q.Len() == 0 {
		q.served = w.since
	}
	place := q.PushBack(w)
	p.waiting.Add(1)
	p.wanted += n
	p.serve()
	p.mu.Unlock()
	select {
	case err := <-w.outcome:
		return err
	case <-done:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(w.outcome) == 0 {
		p.answer(q, place, ErrBusy)
	}
	return <-w.outcome
}
