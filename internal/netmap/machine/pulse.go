package machine

import (
	"context"
	"sync"
	"time"
)

const (
	// beat is the pause between two of a Pulse's timers. A stall is counted from when
	// the timer was due, so it may have been this much longer.
	beat = 20 * time.Millisecond
	// punctual is the lateness that a timer has on an idle machine.
	punctual = 3 * time.Millisecond
)

// Pulse adds up how late this process's timers fire. Its zero value is ready.
type Pulse struct {
	mu    sync.Mutex
	due   time.Time
	total time.Duration
	// late is by how much the last timer was.
	late time.Duration
}

// Run beats until the context ends.
func (p *Pulse) Run(ctx context.Context) {
	defer p.expect(time.Time{})
	for ctx.Err() == nil {
		p.expect(time.Now().Add(beat))
		time.Sleep(beat)
	}
}

func (p *Pulse) expect(due time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.late = p.overdue()
	p.total, p.due = p.total+p.late, due
}

func (p *Pulse) overdue() time.Duration {
	if late := time.Since(p.due); !p.due.IsZero() && late > punctual {
		return late
	}
	return 0
}

// Stalled is for how long in all the process has not run when it should have. It
// includes a stall that has only just ended, whichever goroutine wakes first.
func (p *Pulse) Stalled() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.total + p.overdue()
}

// Held is the longest that a stall can have held up what the process does now.
func (p *Pulse) Held() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if late := p.late + p.overdue(); late > 0 {
		return late + beat
	}
	return 0
}
