package pulsar

import (
	"context"
	"fmt"
	"time"
)

const (
	// ownWorkers is how many requests a connection can always run at once, and
	// spareWorkers how many more all connections can between them. After a
	// failover one client asks for all its topics together, and each takeover
	// waits for several round trips: they must overlap, not queue.
	ownWorkers   = 16
	spareWorkers = 16384
	// maxRequestBytes bounds those of a connection that run or wait, and
	// allRequestBytes those of all. A client opens all partitions of a topic at
	// once, so there is room for tens of thousands.
	maxRequestBytes = 32 << 20
	allRequestBytes = 256 << 20
	// requestOverhead is what a request is taken to cost beyond its command.
	requestOverhead = 512
	// requestTimeout is under the clients' 30 s, so they learn the reason.
	requestTimeout = 25 * time.Second
)

// request is work that may wait, and so cannot run on the reader.
type request struct {
	cost     int
	deadline time.Time
	// run replies unless it returns an error, which then goes to fail.
	run  func(context.Context) error
	fail func(error)
}

// requestQueue is guarded by the connection's mutex.
type requestQueue struct {
	waiting []request
	bytes   int
	workers int
}

// submit runs a request whose command has the given size, off the reader.
func (c *conn) submit(size int, run func(context.Context) error, fail func(error)) {
	r := request{size + requestOverhead, time.Now().Add(requestTimeout), run, fail}
	q := &c.requests
	c.mu.Lock()
	if q.bytes+r.cost > maxRequestBytes {
		c.mu.Unlock()
		fail(fmt.Errorf("%w: this connection has %d MiB of them unanswered", errTooManyRequests, maxRequestBytes>>20))
		return
	}
	if !c.server.requestBytes.Take(c.role(), r.cost) {
		c.mu.Unlock()
		fail(fmt.Errorf("%w: role %.200q has its share of those that this broker leaves unanswered", errTooManyRequests, c.role()))
		return
	}
	q.bytes += r.cost
	q.waiting = append(q.waiting, r)
	if q.workers < ownWorkers {
		q.workers++
		c.server.running.Go(func() { c.work(func() { q.workers-- }) })
	} else if spare := c.server.spareWorkers; spare.Take(c.role(), 1) {
		c.server.running.Go(func() { c.work(func() { spare.Give(c.role(), 1) }) })
	}
	c.mu.Unlock()
}

// work runs requests until none is waiting, and then retires under the mutex.
func (c *conn) work(retire func()) {
	q := &c.requests
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(q.waiting) > 0 && !c.out.stopped {
		r := q.waiting[0]
		q.waiting[0], q.waiting = request{}, q.waiting[1:]
		c.mu.Unlock()
		ctx, cancel := context.WithDeadline(c.ctx, r.deadline)
		if err := r.run(ctx); err != nil {
			r.fail(err)
		}
		cancel()
		c.mu.Lock()
		q.bytes -= r.cost
		c.server.requestBytes.Give(c.role(), r.cost)
	}
	for _, dropped := range q.waiting {
		c.server.requestBytes.Give(c.role(), dropped.cost)
	}
	q.waiting = nil
	retire()
}
