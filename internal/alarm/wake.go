package alarm

import (
	"context"
	"time"
)

// Sleep waits for d or until the context ends, and reports whether the context is
// still alive. It is as precise as the runtime's timers.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}

// Wake leaves a token in a channel of capacity one, unless one is there already.
// It never blocks, and the receiver wakes at least once after it.
func Wake(sleeper chan<- struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}
