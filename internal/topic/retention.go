package topic

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
)

// Space is freed a segment at a time, so retention also ends open segments. That
// costs a write to etcd, during which the topic confirms nothing.
const (
	// sealAfterPause is the pause in a topic's traffic that makes it harmless. A topic
	// that never pauses keeps a segment open for at least sealAfterAge.
	sealAfterPause = time.Second
	sealAfterAge   = 30 * time.Second
	// sealEvery is the least time between two seals of one topic.
	sealEvery = 10 * time.Second
	// minSealBytes is the smallest segment that is ended for its size.
	minSealBytes = 64 << 10
	// releaseWait is how long Truncate waits for links and transactions.
	releaseWait = 3 * time.Second
)

// ErrNeeded is why Truncate removes nothing.
var ErrNeeded = errors.New("messages are still needed")

// needed returns the lowest offset that a subscription or an open transaction still
// waits for. Nothing at or above it is ever freed.
func (t *Topic) needed() uint64 {
	if t.IsJournal() {
		return t.state.holds[JournalHold]
	}
	_, needed := t.Bounds()
	if floor, ok := t.state.subscriptions.Floor(); ok {
		needed = min(needed, floor)
	}
	return needed
}

// keep says which entries stay although nobody needs them: those appended since a
// time, until so many bytes have followed them. Negative bytes are no bound.
type keep struct {
	since time.Time
	bytes int64
	// outgrown is an offset that so many bytes of entries follow.
	outgrown uint64
}

// keepAt returns what the topic's retention keeps at a time.
func (t *Topic) keepAt(now time.Time) keep {
	switch r := t.Policy().Retention; {
	case t.IsJournal():
		return keep{}
	case t.broker.keepingAll():
		return keep{bytes: -1}
	case r.Time < 0:
		return keep{bytes: r.Bytes, outgrown: t.outgrown(r.Bytes)}
	default:
		return keep{since: now.Add(-r.Time), bytes: r.Bytes, outgrown: t.outgrown(r.Bytes)}
	}
}

// sizeBound is the last result of outgrown.
type sizeBound struct {
	bytes  int64
	offset uint64
}

// outgrown returns an offset that so many bytes of entries follow, or 0. The size
// of segments will not do: they also hold acks, checkpoints and compacted views.
func (t *Topic) outgrown(bytes int64) uint64 {
	if bytes <= 0 || t.log.Extent().Bytes < bytes {
		return 0
	}
	bound := sizeBound{bytes: bytes}
	if last := t.upkeep.sizeBound.Load(); last != nil && last.bytes == bytes {
		bound = *last
	}
	ctx, cancel := context.WithTimeout(t.life, checkTimeout)
	defer cancel()
	// If a read fails, no more is freed until the next round.
	if after, err := t.Backlog(ctx, bound.offset); err == nil && after.Bytes >= bytes {
		limit := after.before + uint64(after.Bytes-bytes)
		if next, err := t.search(ctx, after.First, func(p place) bool { return p.before+p.size > limit }); err == nil {
			bound.offset = next
		}
	}
	t.upkeep.sizeBound.Store(&bound)
	return bound.offset
}

// freeing is the outcome of free.
type freeing struct {
	// freed says that entries were given up, and unfinished that more will be once
	// a checkpoint is confirmed, or that the metadata has yet to hear of it.
	freed, unfinished bool
	// oldestKept is the time of the oldest segment that only keep saved, or zero.
	oldestKept time.Time
	// spent says that all of the open segment could go if it were sealed. ripe says
	// that it has grown so old or large that its start would be kept far too long.
	spent, ripe bool
	extent      log.Extent
}

// free gives up the sealed segments that nobody needs and that are not to be kept.
// It is the only place that decides so.
func (t *Topic) free(k keep, now time.Time) (f freeing) {
	t.mu.Lock()
	if t.phase != serving {
		t.mu.Unlock()
		return f
	}
	needed, uncopied := t.needed(), t.linkHold()
	if t.Policy().DropUncopied {
		uncopied = math.MaxUint64
	}
	var held bool
	expendable := func(end log.Edge) bool {
		if end.Offset > needed || end.Position > uncopied {
			return false
		}
		written := time.UnixMilli(end.Time)
		kept := !written.Before(k.since) && (k.bytes < 0 || k.bytes > 0 && end.Offset > k.outgrown)
		if kept && f.oldestKept.IsZero() {
			f.oldestKept = written
		} else if !kept && t.compactionHolds(end) {
			held = true
			return false
		}
		return !kept
	}
	var goal uint64
	if t.log.Trim(func(s *log.Segment) bool {
		if !expendable(s.End) {
			return false
		}
		goal = s.End.Offset
		return true
	}) {
		t.checkpoint()
	}
	e := t.log.Extent()
	f.extent, f.freed, f.unfinished = e, t.start.Swap(e.Start) != e.Start, e.Start < goal || e.Forgetting
	if e.Confirmed.Offset > e.OpenOffset {
		f.spent = expendable(e.Confirmed)
		old := !k.since.IsZero() && now.Sub(time.UnixMilli(e.OpenTime)) > now.Sub(k.since)/2
		large := k.bytes >= 0 && e.OpenBytes >= max(k.bytes/4, minSealBytes)
		f.ripe = needed > e.OpenOffset && uncopied > t.log.Tip().First && (old || large)
	}
	t.compactIfDue(held)
	t.unlock()
	if f.freed {
		t.broker.grew(t)
	}
	return f
}

// retain applies the topic's retention. An open segment takes a few calls: it is
// sealed, then passed by a checkpoint, then freed.
func (t *Topic) retain(now time.Time) {
	if f := t.free(t.keepAt(now), now); f.spent || f.ripe {
		t.sealIfHarmless(f.extent, now)
	}
}

// sealIfHarmless ends the open segment unless that would be felt, or was done lately.
func (t *Topic) sealIfHarmless(e log.Extent, now time.Time) {
	age := func(millis int64) time.Duration { return now.Sub(time.UnixMilli(millis)) }
	// A time in the future is from a clock that was ahead, and is not waited for.
	harmless := age(e.Confirmed.Time) >= sealAfterPause || age(e.OpenTime).Abs() >= sealAfterAge
	if harmless && age(t.upkeep.sealed.Load()).Abs() >= sealEvery && t.broker.rounds.seals.Add(-1) >= 0 {
		t.upkeep.sealed.Store(now.UnixMilli())
		t.log.Seal()
	}
}

// squeeze is retain on a full disk. Unless someone chose the topic's retention, it
// also frees what is older than the cutoff, and returns the time of the oldest
// segment that a later cutoff would free. A log is only freed from its start, so a
// topic that uses S3 is never cut: it makes room by moving more there.
func (t *Topic) squeeze(now, cutoff time.Time) (oldestKept time.Time) {
	t.cool(now)
	k, optional := t.keepAt(now), t.retentionIsOptional()
	cut := optional && cutoff.After(k.since)
	if cut {
		k.since = cutoff
	}
	f := t.free(k, now)
	if f.spent {
		t.log.Seal()
	}
	if f.freed && cut {
		t.broker.noteSqueeze(t, now)
	}
	if !optional {
		return time.Time{}
	}
	return f.oldestKept
}

func (t *Topic) retentionIsOptional() bool {
	return !t.Policy().Retention.Explicit && !t.IsJournal() && !t.HasBucket() && t.Tiers().ColdBytes == 0
}

// Trim applies the topic's retention now.
func (t *Topic) Trim(ctx context.Context) error {
	now := time.Now()
	k := t.keepAt(now)
	if f := t.free(k, now); f.spent || f.ripe {
		if _, err := t.sealNow(ctx); err != nil {
			return err
		}
	}
	return t.poll(ctx, func() bool { return !t.free(k, now).unfinished })
}

// Truncate removes every entry, acked or not, unless a link or a transaction still
// needs some.
func (t *Topic) Truncate(ctx context.Context) error {
	if t.IsJournal() {
		return fmt.Errorf("%w: %s holds the state of transactions", ErrNeeded, t.name)
	}
	data := t.Frontier().End
	end, err := t.sealNow(ctx)
	if err != nil {
		return err
	}
	var released bool
	giveUp := time.Now().Add(releaseWait)
	if err := t.poll(ctx, func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		released = t.end.Load() >= end && t.linkHold() >= data
		return released || time.Now().After(giveUp)
	}); err != nil {
		return err
	}
	if !released {
		return fmt.Errorf("%w: a linked cluster or an open transaction waits for entries of %s", ErrNeeded, t.name)
	}
	if err := t.ackAll(ctx, end, 0); err != nil {
		return err
	}
	if err := t.dropView(ctx, end); err != nil {
		return err
	}
	return t.poll(ctx, func() bool { return !t.free(keep{}, time.Now()).unfinished })
}

// sealNow puts all confirmed entries in sealed segments, and returns their end.
func (t *Topic) sealNow(ctx context.Context) (end uint64, err error) {
	confirmed := t.log.Extent().Confirmed.Offset
	err = t.poll(ctx, func() bool {
		if end = t.log.Extent().OpenOffset; end < confirmed {
			t.log.Seal()
		}
		return end >= confirmed
	})
	return end, err
}

// poll repeats a step until it is done, for as long as the topic is served.
func (t *Topic) poll(ctx context.Context, step func() (done bool)) error {
	for {
		done := step()
		if !t.is(serving) {
			return ErrClosed
		} else if done {
			return nil
		} else if err := pause(ctx); err != nil {
			return err
		}
	}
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
	if t.phase == serving && !t.log.Extent().Forgetting {
		// Until then, the next owner would find the aborted entries again.
		t.state.txns.aborted.Trim(t.start.Load())
	}
	t.waiters.Trim()
	for _, p := range t.producers {
		p.pending.Trim()
		p.trail.sent.Trim()
	}
}
