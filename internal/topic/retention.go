package topic

import (
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
)

// Retention is how long a topic keeps entries that nobody is waiting for, while
// the disk has room.
const Retention = 7 * 24 * time.Hour

// upkeep is what a topic keeps for its policies and rates.
type upkeep struct{}

// LinkHold names the hold of the link to a cluster.
func LinkHold(cluster string) string { return "link/" + cluster }

// needed returns the lowest offset that someone still waits for: a durable
// subscription, or a cluster that the namespace is routed to. Nothing at or
// above it is ever freed.
func (t *Topic) needed() uint64 {
	policies, err := t.broker.catalog.Policies(t.name.Namespace())
	if err != nil {
		return 0
	}
	needed := t.end.Load()
	if floor, ok := t.state.subscriptions.Floor(); ok {
		needed = min(needed, floor)
	}
	for _, cluster := range policies.Destinations(t.origin.Cluster) {
		needed = min(needed, t.state.holds[LinkHold(cluster)])
	}
	return needed
}

// free gives up the segments that nobody needs and that were last written
// before the cutoff. It reports whether it gave up any entries, and the time of
// the oldest segment that only the cutoff saved, or zero. An open segment takes
// a few calls: it is sealed, then passed by a checkpoint, then freed.
func (t *Topic) free(cutoff time.Time) (freed bool, oldestKept time.Time) {
	t.mu.Lock()
	if t.phase != serving {
		t.mu.Unlock()
		return false, time.Time{}
	}
	needed := t.needed()
	expendable := func(end log.Edge) bool {
		if end.Offset > needed {
			return false
		}
		written := time.UnixMilli(end.Time)
		if !written.Before(cutoff) && oldestKept.IsZero() {
			oldestKept = written
		}
		return written.Before(cutoff)
	}
	if t.log.Trim(func(s *log.Segment) bool { return expendable(s.End) }) {
		t.checkpoint()
	}
	extent := t.log.Extent()
	freed = t.start.Swap(extent.Start) != extent.Start
	seal := extent.Confirmed.Offset > extent.OpenOffset && expendable(extent.Confirmed)
	t.unlock()
	if freed {
		t.broker.grew(t)
	}
	if seal {
		t.log.Seal()
	}
	return freed, oldestKept
}

func (t *Topic) raiseStart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.start.Store(t.log.Extent().Start)
}

// tidy gives back memory that the topic needed only while it was busy.
func (t *Topic) tidy(now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	expireTrails(t.state.trails, now)
	t.waiters.Trim()
	for _, p := range t.producers {
		p.pending.Trim()
		p.trail.sent.Trim()
	}
}
