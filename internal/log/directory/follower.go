package directory

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// passPause is the least time between two passes.
	passPause = 500 * time.Millisecond
	// passEvery is the most: some work comes due with time alone.
	passEvery = 30 * time.Second
	// idleRatio stretches that to so many times the length of a pass, if that is more.
	idleRatio = 50
	// restRatio is how many times its own length the rest after a pass is.
	restRatio = 10
	// A pass waits, for up to passEvery, while more than stormClaims logs are taken
	// over in each passPause. Clients are waiting for those.
	stormClaims = 100
)

// Follower paces background work that goes over all sealed segments.
type Follower struct {
	directory *Directory
	poked     chan struct{}
	claims    atomic.Int64
}

// Follow returns a follower, for one call of Run.
func (d *Directory) Follow() *Follower { return &Follower{directory: d, poked: make(chan struct{}, 1)} }

// Poke asks for a pass soon. It does not block.
func (f *Follower) Poke() {
	alarm.Wake(f.poked)
}

// mayEndSegment is false for the heads that a new log, a claim and a rest write.
func mayEndSegment(head log.Head) bool {
	open := head.Open
	return open == nil || head.Rest == nil && open.ID.Epoch == head.Epoch && (head.Epoch > 1 || open.ID.Counter > 0)
}

// awaitCalm takes at least passPause, and reports false if the context ended.
func (f *Follower) awaitCalm(ctx context.Context) bool {
	for range passEvery / passPause {
		if f.claims.Store(0); !alarm.Sleep(ctx, passPause) {
			return false
		} else if f.claims.Load() <= stormClaims {
			break
		}
	}
	return true
}

// Run makes passes until the context ends: after a change to the segments or a poke,
// for as long as a pass asks for another, and now and then anyway. A pass that finds
// nothing to do is followed by a rest of several times its length, which bounds
// its share of the processor however many segments there are.
func (f *Follower) Run(ctx context.Context, logger *slog.Logger, job string, pass func(context.Context) (again bool, err error)) {
	defer f.directory.Watch(func(_ segment.LogID, head log.Head) {
		if mayEndSegment(head) {
			f.Poke()
		} else if head.Open.ID.Epoch < head.Epoch {
			f.claims.Add(1)
		}
	})()
	defer f.directory.sealed.Watch(func(string, meta.Item[log.Segment], meta.Item[log.Segment]) { f.Poke() })()
	rest := passPause
	for {
		if !alarm.Sleep(ctx, rest-passPause) || !f.awaitCalm(ctx) {
			return
		}
		if !f.directory.Available() {
			continue
		}
		start := time.Now()
		again, err := pass(ctx)
		if err != nil && ctx.Err() == nil && f.directory.Available() {
			logger.Warn("could not "+job, "error", err)
		}
		took := time.Since(start)
		rest = min(passPause+restRatio*took, passEvery)
		if again || err != nil {
			rest = min(rest, max(10*passPause, restRatio/2*took))
			f.Poke()
		}
		select {
		case <-ctx.Done():
			return
		case <-f.poked:
		case <-time.After(max(passEvery, idleRatio*took)):
		}
	}
}
