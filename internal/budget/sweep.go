package budget

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Stride is how much of a long frame counts as progress. Piece is how
// much of one to write at a time: the system takes it in lumps anyway.
const Stride, Piece = 64 << 10, 512 << 10

// Farewell is how long an evicted client is given to hear why.
const Farewell = 100 * time.Millisecond

const (
	// Sweeps come at one of these intervals, by whether memory is short.
	calmSweep, urgentSweep = time.Second, 50 * time.Millisecond
	// patience is how long a holder may make no progress while others wait. One with
	// largeHolding or more that moves no byte at all has less, down to leastPatience as
	// the queue grows. That outlasts a distant client's round trip, or a lost packet.
	patience, leastPatience = 2 * time.Second, 500 * time.Millisecond
	largeHolding            = 128 << 10
	// starving is how long small requests may keep a queue of larger ones waiting.
	starving = time.Second
	maxWait  = 10 * time.Second
)

func (p *Pool) enlist(a *Account) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.accounts = append(p.accounts, a)
	p.plan(calmSweep)
}

// plan sees to it that a sweep comes, at this interval or a shorter one.
func (p *Pool) plan(delay time.Duration) {
	if p.next != 0 && p.next <= delay {
		return
	} else if p.timer != nil {
		p.timer.Stop()
	}
	p.next, p.timer = delay, time.AfterFunc(delay, p.sweep)
}

// sweep looks at the waiters and the accounts. It is the only clock of either.
func (p *Pool) sweep() {
	p.sweeping.Lock()
	defer p.sweeping.Unlock()
	now := time.Now()
	p.mu.Lock()
	p.relieveWaiters(now)
	accounts, wanted, short := p.accounts, p.wanted, p.short()
	p.accounts, p.next = nil, 0
	p.mu.Unlock()

	accounts = p.reclaim(accounts, now, wanted, short)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.accounts = append(accounts, p.accounts...)
	if p.serve(); len(p.accounts) > 0 {
		p.plan(calmSweep)
	} else {
		p.accounts = nil
	}
}

// relieveWaiters refuses those that have waited too long, and lets one that starves
// overdraw the pool.
func (p *Pool) relieveWaiters(now time.Time) {
	for i := range p.queues {
		q := &p.queues[i]
		for q.Len() > 0 && now.Sub(q.first().since) >= maxWait {
			p.answer(q, q.Front(), ErrBusy)
		}
		if q.Len() > 0 && now.Sub(q.served) >= starving && p.used.Load() <= p.limit {
			p.used.Add(q.first().bytes)
			p.answer(q, q.Front(), nil)
			q.served = now
		}
	}
}

// holding is an account as one sweep found it.
type holding struct {
	*Account
	bytes int64
	// still is the time without progress, and silent that without any traffic.
	still, silent time.Duration
}

// reclaim frees memory that is not being used, and returns the accounts that hold any.
func (p *Pool) reclaim(accounts []*Account, now time.Time, wanted int64, short bool) []*Account {
	hurried := leastPatience
	if p.used.Load() <= p.limit {
		hurried = max(time.Duration(float64(patience)*float64(p.limit)/float64(p.limit+4*wanted)), leastPatience)
	}
	var stalled []holding
	var coming int64 // from clients that were evicted, and caches that will be used up or dropped
	accounts = slices.DeleteFunc(accounts, func(a *Account) bool {
		h := a.look(now)
		switch {
		case h.bytes == 0:
		case a.evicted:
			coming += h.bytes
		case a.drop != nil:
			if short && h.still >= urgentSweep && !a.excused.Load() || h.still >= patience && p.used.Load() > p.limit/4 {
				a.drop()
			} else if !a.excused.Load() {
				coming += h.bytes
			}
		case short && (h.still >= patience || h.silent >= hurried && h.bytes >= largeHolding):
			stalled = append(stalled, h)
		}
		return h.bytes == 0
	})
	slices.SortFunc(stalled, func(a, b holding) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, h := range stalled {
		if !p.short() || p.used.Load()-coming+wanted <= p.limit/2 {
			break
		}
		h.evicted, coming = true, coming+h.bytes
		p.evicted.Add(1)
		h.evict(fmt.Errorf("%w: %d KiB have waited %v for it", ErrStalled, h.bytes>>10, h.still.Round(urgentSweep)))
	}
	return accounts
}

// look notes an account's progress, and takes it off the list if it is empty.
func (a *Account) look(now time.Time) holding {
	a.mu.Lock()
	held := a.held
	a.listed = held != 0
	moved := a.moved.Swap(false) || a.evict != nil && a.excused.Load()
	a.mu.Unlock()
	if moved {
		a.since, a.stirred = now, now
	} else if traffic := a.traffic(); traffic > a.seen {
		if a.seen, a.stirred = traffic, now; traffic-a.strided >= Stride {
			a.strided, a.since = traffic, now
		}
	}
	return holding{a, held, now.Sub(a.since), now.Sub(a.stirred)}
}
