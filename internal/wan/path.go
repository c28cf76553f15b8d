package wan

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// queueTime is how much traffic waits in front of a limited path before senders block.
	queueTime = 50 * time.Millisecond
	// burstTime is how long one connection may keep a limited path to itself.
	burstTime = 2 * time.Millisecond
	// minBurst keeps bursts on slow paths from shrinking below a small packet.
	minBurst = 576
)

// path is one direction between two regions. It decides when bytes arrive.
type path struct {
	delivered, forwarded atomic.Uint64
	open                 atomic.Int32

	mu        sync.Mutex
	delay     time.Duration
	degraded  bool // delay is not usual, until heal
	usual     time.Duration
	rate      Rate
	busyUntil time.Time     // when the last queued byte will have left
	healed    chan struct{} // non-nil while cut; closed by heal
	reopened  time.Time     // when the first byte after the latest cut arrives
}

func (p *path) state() PathState {
	p.mu.Lock()
	defer p.mu.Unlock()
	return PathState{Delay: p.delay, Degraded: p.degraded, Limit: p.rate, Cut: p.healed != nil, Bytes: p.delivered.Load(), Forwarded: p.forwarded.Load(), Open: int(p.open.Load())}
}

func (p *path) setDelay(delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay, p.usual, p.degraded = delay, delay, false
}

func (p *path) degrade(delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay, p.degraded = delay, delay != p.usual
}

func (p *path) setRate(rate Rate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rate = rate
}

func (p *path) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.healed == nil {
		p.healed = make(chan struct{})
	}
}

func (p *path) heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay, p.degraded = p.usual, false
	if p.healed != nil {
		close(p.healed)
		p.healed = nil
		p.reopened = time.Now().Add(p.delay)
	}
}

// departure is a path's answer to a sender.
type departure struct {
	bytes  int       // how many of the offered bytes were taken
	arrive time.Time // when they reach the other end
	resume time.Time // when the queue has room for more
}

// depart waits out any cut, then queues as many of size bytes as one burst allows.
func (p *path) depart(ctx context.Context, size int) (departure, error) {
	if _, err := p.awaitOpen(ctx); err != nil {
		return departure{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.rate == Unlimited {
		return departure{bytes: size, arrive: now.Add(p.delay)}, nil
	}
	size = min(size, max(p.rate.bytesIn(burstTime), minBurst))
	if p.busyUntil.Before(now) {
		p.busyUntil = now
	}
	p.busyUntil = p.busyUntil.Add(p.rate.timeFor(size))
	return departure{bytes: size, arrive: p.busyUntil.Add(p.delay), resume: p.busyUntil.Add(-queueTime)}, nil
}

// arrive waits until something that is due at the given time has arrived. What
// a cut caught under way sets out again when the path heals.
func (p *path) arrive(ctx context.Context, clock *alarm.Alarm, due time.Time) error {
	for {
		if err := clock.Sleep(time.Until(due)); err != nil {
			return err
		}
		reopened, err := p.awaitOpen(ctx)
		if err != nil || !reopened.After(due) {
			return err
		}
		due = reopened
	}
}

// cross waits for as long as an empty packet takes to travel the path.
func (p *path) cross(ctx context.Context) error {
	clock := alarm.New(ctx)
	defer clock.Close()
	sent, err := p.depart(ctx, 0)
	if err != nil {
		return err
	}
	return p.arrive(ctx, clock, sent.arrive)
}

func (p *path) awaitOpen(ctx context.Context) (reopened time.Time, err error) {
	for {
		p.mu.Lock()
		healed, reopened := p.healed, p.reopened
		p.mu.Unlock()
		if healed == nil {
			return reopened, nil
		}
		select {
		case <-healed:
		case <-ctx.Done():
			return time.Time{}, ctx.Err()
		}
	}
}
