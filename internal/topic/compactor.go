package topic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/compaction"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const (
	// maxCompactions is how many topics of a broker are compacted at one time.
	maxCompactions = 2
	// compactionReadBytes is the size of a compaction's reads.
	compactionReadBytes = 1 << 20
	// maxPages bounds the index of a view, which is in memory and in each checkpoint, at 16 MiB.
	maxPages = 1 << 20
	// compactionRest is the least time between the end of one compaction and the
	// start of one that nobody asked for.
	compactionRest = 5 * time.Second
)

// ErrCompacting answers a request for a compaction while one runs.
var ErrCompacting = errors.New("a compaction is already running")

// Compaction is how the last compaction on this broker went.
type Compaction struct {
	Running bool
	// Ended is zero if none has.
	Ended time.Time
	Err   error
}

// compacting needs the lock.
func (t *Topic) compacting() bool { return t.compaction != nil && t.compaction.Running }

// Compaction reports on the last compaction.
func (t *Topic) Compaction() Compaction {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.compaction == nil {
		return Compaction{}
	}
	return *t.compaction
}

// Compact starts to compact all that is readable now.
func (t *Topic) Compact() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.startCompaction()
}

func (t *Topic) startCompaction() error {
	switch {
	case t.phase != serving:
		return ErrClosed
	case !t.name.Persistent() || t.IsJournal():
		return fmt.Errorf("%w: %s cannot be compacted", ErrNotAllowed, t.name)
	case t.compacting():
		return ErrCompacting
	}
	t.compaction = &Compaction{Running: true}
	_, end := t.Bounds()
	go func() {
		err := t.compact(t.life, end)
		if err != nil && t.life.Err() == nil {
			t.broker.logger.Warn("cannot compact a topic", "topic", t.name, "error", err)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.compaction = &Compaction{Ended: time.Now(), Err: err}
	}()
	return nil
}

// compactIfDue starts a compaction at the policy's threshold, but not before half the
// view's size is new: each one writes the whole view again. With held, retention
// is waiting for one, which is worth it once the view is the smaller part.
// The caller holds the lock.
func (t *Topic) compactIfDue(held bool) {
	v, threshold := t.state.currentView(), t.Policy().CompactionThreshold
	fresh := t.state.bytes - v.before
	due := threshold > 0 && fresh >= max(uint64(threshold), v.bytes/2) || held && fresh >= v.bytes
	if _, end := t.Bounds(); due && end > v.Horizon && (t.compaction == nil || time.Since(t.compaction.Ended) >= compactionRest) {
		_ = t.startCompaction() // It is running already, or cannot.
	}
}

// compactionHolds reports whether the records before an edge must stay for
// compaction's sake: they hold its view, or entries that it has yet to see.
// The caller holds the lock.
func (t *Topic) compactionHolds(end log.Edge) bool {
	v := t.state.currentView()
	switch {
	case !t.name.Persistent() || t.IsJournal():
		return false
	case t.compacting():
		return true
	case v == &noView:
		return t.Policy().CompactionThreshold > 0
	}
	return end.Offset > v.Horizon || len(v.pages) > 0 && end.Position > v.pages[0].position
}

func (t *Topic) compact(ctx context.Context, end uint64) error {
	if err := t.broker.compactions.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.broker.compactions.Release(1)
	for old := t.state.currentView(); old.Horizon < end; old = t.state.currentView() {
		pass, horizon := compaction.NewPass(old.Horizon, compaction.MaxKeys), end
		if err := t.scan(ctx, 0, end, func(e *entry.Entry) (bool, error) {
			if pass.See(e); pass.Full() {
				horizon = e.Offset + 1
			}
			return !pass.Full(), nil
		}); err != nil {
			return err
		}
		if err := t.writeView(ctx, pass, horizon); err != nil {
			return err
		}
	}
	return nil
}

// scan visits the view and then the log, between two offsets, while visit says so.
func (t *Topic) scan(ctx context.Context, from, end uint64, visit func(*entry.Entry) (more bool, err error)) (err error) {
	var entries []entry.Entry
	for from < end {
		if entries, err = t.ReadView(ctx, from, compactionReadBytes, entries[:0]); err != nil || len(entries) == 0 {
			return err
		}
		for i := 0; i < len(entries) && entries[i].Offset < end; i++ {
			if more, err := visit(&entries[i]); !more || err != nil {
				return err
			}
		}
		from = entries[len(entries)-1].Offset + 1
	}
	return nil
}

// writeView copies the survivors before a horizon, and then makes them the view.
// If the topic is lost in between, the old view stands.
func (t *Topic) writeView(ctx context.Context, pass *compaction.Pass, horizon uint64) error {
	// In a segment of their own, the survivors keep none of what they replace.
	if _, err := t.sealNow(ctx); err != nil {
		return err
	}
	v := new(view)
	t.mu.Lock()
	v.Horizon, v.before = horizon, t.state.bytes
	t.mu.Unlock()
	var body []byte
	var first uint64
	flush := func() error {
		if len(v.pages) == maxPages {
			return fmt.Errorf("%w: more than %d GiB survive compaction; use more partitions", ErrNotAllowed, maxPages*runBytes>>30)
		}
		position, err := t.appendSurvivors(ctx, body)
		v.pages, body = append(v.pages, page{position, first}), nil
		return err
	}
	err := t.scan(ctx, 0, horizon, func(e *entry.Entry) (bool, error) {
		if e.Data = pass.Sift(e); e.Data == nil {
			return true, nil
		}
		if body == nil {
			body, first = newBody(kindSurvivors, len(e.Data)), e.Offset
		}
		body, v.Last, v.entries, v.bytes = e.Append(body), e.Offset, v.entries+1, v.bytes+uint64(len(e.Data))
		if len(body) < runBytes {
			return true, nil
		}
		return true, flush()
	})
	if err == nil && body != nil {
		err = flush()
	}
	if err != nil {
		return err
	}
	return t.publishView(ctx, v)
}

func (t *Topic) appendSurvivors(ctx context.Context, body []byte) (position uint64, err error) {
	if t.placement.Full() {
		return 0, ErrFull
	}
	if err := t.share.Take(ctx, len(body)); err != nil {
		return 0, err
	}
	t.mu.Lock()
	defer t.unlock()
	if t.phase != serving {
		t.share.Give(len(body))
		return 0, ErrClosed
	}
	position = t.next.Position
	t.appendRecord(body, 0)
	t.wait(waiter{bytes: len(body)})
	t.checkpointIfDue()
	return position, nil
}

// publishView replaces the view once its pages can be read, and waits until that
// is durable. Until then the running compaction keeps the old one's pages.
func (t *Topic) publishView(ctx context.Context, v *view) error {
	if err := t.await(ctx, func() {}); err != nil {
		return err
	}
	err := t.change(ctx, func() error {
		t.state.setView(v)
		t.appendRecord(v.appendTo(newBody(kindView, 0)), 0)
		return nil
	})
	t.broker.grew(t)
	return err
}

// dropView forgets the survivors, and holds no entry before an offset any longer.
func (t *Topic) dropView(ctx context.Context, horizon uint64) error {
	if err := t.poll(ctx, func() bool { return !t.Compaction().Running }); err != nil {
		return err
	}
	if t.state.currentView() == &noView && t.Policy().CompactionThreshold <= 0 {
		return nil
	}
	return t.publishView(ctx, &view{View: subscription.View{Horizon: horizon}})
}
