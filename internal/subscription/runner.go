package subscription

import (
	"sync"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/prefetch"
)

// Runner runs the subscriptions of many topics. One write to a store may wake thousands,
// and a goroutine each, with a stack to grow, would cost more than their deliveries. So a
// goroutine that is done with one takes the next. None waits behind another that blocks:
// while any is queued, a goroutine is on its way that has taken none yet.
//
// The zero Runner is ready to use, and has no goroutine while there is no work.
type Runner struct {
	// mu is taken inside every other lock.
	mu       sync.Mutex
	queue    fifo.Queue[*subscription]
	starting bool
}

// RunBy has a Runner run the Set's subscriptions, which otherwise start a goroutine
// each. Call it before the Set is used.
func (s *Set) RunBy(r *Runner) { s.runner = r }

func (r *Runner) add(s *subscription) {
	if r == nil {
		go s.run()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue.Push(s)
	r.staff()
}

func (r *Runner) staff() {
	if r.queue.Len() > 0 && !r.starting {
		r.starting = true
		go r.work()
	}
}

func (r *Runner) work() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.starting = false; r.queue.Len() > 0; {
		s := r.queue.Pop()
		r.staff()
		r.mu.Unlock()
		prefetch.Value(s)
		s.run()
		r.mu.Lock()
	}
}
