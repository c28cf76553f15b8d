package log

import (
	"sync"
	"time"
)

// tickSlack is how early a log's tick may come, so that it can share a timer.
const tickSlack = tick / 8

// ticks times the reviews of a node's logs. With many topics nearly every append
// asks for one, and a timer each would cost more than the append.
type ticks struct {
	// mu is taken inside a log's lock.
	mu sync.Mutex
	// open is the group that logs join, since the time opened.
	open   *[]*Log
	opened time.Time
}

func (t *ticks) add(l *Log, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil || now.Sub(t.opened).Abs() >= tickSlack {
		group := new([]*Log)
		t.open, t.opened = group, now
		l.env.Clock.After(tick, func() { t.fire(group) })
	}
	*t.open = append(*t.open, l)
}

func (t *ticks) fire(group *[]*Log) {
	t.mu.Lock()
	if t.open == group {
		t.open = nil
	}
	t.mu.Unlock()
	for _, l := range *group {
		l.tick()
	}
}
