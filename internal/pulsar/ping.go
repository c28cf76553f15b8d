package pulsar

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
)

// PING has three jobs: it keeps a connection alive, it tells whether the holder
// of a name is still there, and it settles receipts.
//
// The Go, Java and C++ clients handle a connection's frames one at a time, and
// take a send off their resend queue before they look at the next frame. So a
// PONG proves that no send whose receipt came before the PING will be resent.
// A PONG names no PING, which is why only one is ever outstanding.

const (
	// Receipts are settled after this many, or this long after the first.
	settleCount = 1024
	settleDelay = 200 * time.Millisecond
	// Settling costs a visit to each producer's topic, so the count is also at least
	// this for each of them.
	settleEach = 16
	// probeTimeout is how long the holder of a wanted name has to answer.
	probeTimeout = 5 * time.Second
)

// pingState is guarded by the connection's mutex, except for heard.
type pingState struct {
	// heard is set by each socket read, and cleared by the keep-alive timer.
	heard        atomic.Bool
	silentRounds int
	keepAlive    *time.Timer

	outstanding bool
	// answered is closed by the next PONG; nil if nobody waits for one.
	answered chan struct{}

	// unsettled are the producers with receipts after the last PING, and
	// receipts is how many those are in all.
	unsettled   []*producer
	receipts    int
	settleTimer *time.Timer
	settleArmed bool
	// covered is what the outstanding PING will settle.
	covered []settlement
}

type settlement struct {
	producer *producer
	receipts uint64
}

func (c *conn) startPings() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pings.keepAlive = time.AfterFunc(c.server.options.KeepAlive, c.keepAlive)
}

// stopPings is called with mu held.
func (c *conn) stopPings() {
	for _, timer := range []*time.Timer{c.pings.keepAlive, c.pings.settleTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
}

func (c *conn) keepAlive() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.out.stopped {
		return
	}
	interval := c.server.options.KeepAlive
	if c.pings.heard.Swap(false) {
		c.pings.silentRounds = 0
	} else if c.pings.silentRounds++; c.pings.silentRounds == 2 {
		c.close(fmt.Errorf("%w for %v", errSilent, 2*interval))
		return
	}
	c.ping()
	c.forgetDetachments()
	c.pings.keepAlive.Reset(interval)
}

// ping sends a PING unless one is outstanding. The caller holds mu.
func (c *conn) ping() {
	s := &c.pings
	if s.outstanding {
		return
	}
	s.covered = make([]settlement, 0, len(s.unsettled))
	for _, p := range s.unsettled {
		p.unsettled = false
		s.covered = append(s.covered, settlement{p, p.receipts})
	}
	s.outstanding, s.unsettled, s.receipts = true, nil, 0
	c.queue(wire.AppendPing)
}

// noteReceipts records that n receipts were just queued. The caller holds mu.
func (c *conn) noteReceipts(p *producer, n int) {
	p.receipts += uint64(n)
	c.pings.receipts += n
	if !p.unsettled {
		p.unsettled = true
		c.pings.unsettled = append(c.pings.unsettled, p)
	}
	c.planSettlement()
}

// planSettlement pings now or soon if receipts are unsettled. The caller holds mu.
func (c *conn) planSettlement() {
	switch s := &c.pings; {
	case s.outstanding || s.receipts == 0:
	case s.receipts >= max(settleCount, settleEach*len(s.unsettled)):
		c.ping()
	case s.settleTimer == nil:
		s.settleArmed, s.settleTimer = true, time.AfterFunc(settleDelay, c.settleDue)
	case !s.settleArmed:
		s.settleArmed = true
		s.settleTimer.Reset(settleDelay)
	}
}

func (c *conn) settleDue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pings.settleArmed = false
	if c.pings.receipts > 0 {
		c.ping()
	}
}

// pong answers the client's PING.
func (c *conn) pong() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(wire.AppendPong)
}

// ponged handles the client's PONG.
func (c *conn) ponged() {
	c.mu.Lock()
	s := &c.pings
	covered := s.covered
	s.outstanding, s.covered = false, nil
	if s.answered != nil {
		close(s.answered)
		s.answered = nil
	}
	c.planSettlement()
	c.mu.Unlock()
	for _, done := range covered {
		done.producer.handle.Settle(done.receipts)
	}
}

// closeIfDead pings the client, and closes the connection if it does not answer.
// It then returns once its producers and consumers are let go.
func (c *conn) closeIfDead(ctx context.Context) {
	c.mu.Lock()
	if c.pings.answered == nil {
		c.pings.answered = make(chan struct{})
	}
	answered := c.pings.answered
	c.ping()
	c.mu.Unlock()
	defer time.AfterFunc(probeTimeout, func() {
		c.close(fmt.Errorf("%w for %v while another client waited for its place", errSilent, probeTimeout))
	}).Stop()
	select {
	case <-answered:
	case <-c.done:
	case <-ctx.Done():
	}
}
