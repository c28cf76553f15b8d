package topic

import (
	"context"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// place is where an entry lies in its topic, in bytes and in time.
type place struct {
	offset uint64
	// before counts the bytes of all earlier entries, and size its own. The zero
	// place has no size.
	before, size uint64
	// appended is on the owner's clock and published on the producer's, in Unix
	// milliseconds.
	appended, published int64
}

// places visits all entries of the record that holds an offset, or of the first
// record if that one is gone.
func (t *Topic) places(ctx context.Context, offset uint64, visit func(p place, data []byte)) error {
	return t.readRuns(ctx, offset, t.Written(), 1, func(run *runReader, _ uint64, _ bool) {
		before := run.before
		for e, _, ok := run.next(); ok; e, _, ok = run.next() {
			visit(place{offset: e.Offset, before: before, size: uint64(len(e.Data)), appended: e.Time}, e.Data)
			before += uint64(len(e.Data))
		}
	})
}

// placeOf returns the first place at or after an offset, or the zero place. It
// reads nothing if memo has the answer.
func (t *Topic) placeOf(ctx context.Context, offset uint64, memo *place) (found place, err error) {
	t.upkeep.mu.Lock()
	known := *memo
	t.upkeep.mu.Unlock()
	if known.size > 0 && known.offset == offset {
		return known, nil
	}
	err = t.places(ctx, offset, func(p place, data []byte) {
		if found.size == 0 && p.offset >= offset {
			m, _ := entry.ParseMetadata(data) // Without metadata it has no publish time.
			found, found.published = p, m.PublishTime
		}
	})
	t.upkeep.mu.Lock()
	defer t.upkeep.mu.Unlock()
	*memo = found
	return found, err
}

// search returns the first offset from low on whose place is past, or the topic's
// end. All later places must be past too. The answer is usually near low, so it
// looks there first, in steps that double.
func (t *Topic) search(ctx context.Context, low uint64, past func(place) bool) (uint64, error) {
	_, high := t.Bounds()
	for step := uint64(64); ; step = min(2*step, high) {
		start, _ := t.Bounds()
		if low = max(low, start); low >= high {
			return high, nil
		}
		if err := t.places(ctx, low+min(step, (high-low)/2), func(p place, _ []byte) {
			if past(p) {
				high = min(high, max(p.offset, low))
			} else {
				low = max(low, p.offset+1)
			}
		}); err != nil {
			return 0, err
		}
	}
}

// AppendedSince returns the offset, not below from, before which all entries are
// known to have been appended earlier than a time.
func (t *Topic) AppendedSince(ctx context.Context, from uint64, since time.Time) (uint64, error) {
	recent := func(p place) bool { return p.appended >= since.UnixMilli() }
	// What lies before the topic's start, in a compacted view, is known to be old only
	// once the first entry after it is.
	if first, err := t.placeOf(ctx, from, &t.upkeep.oldest); err != nil || first.size == 0 || recent(first) {
		return from, err
	}
	return t.search(ctx, from, recent)
}

// Backlog is the entries from some offset to the topic's end. It is zero if there
// are none.
type Backlog struct {
	First uint64
	Bytes int64
	// Appended is when the topic took the first, and Published its producer's time.
	Appended, Published time.Time
	// before counts the bytes of all earlier entries.
	before uint64
}

// Backlog measures the entries from an offset on, also those that an open transaction
// holds back. It reads at most two records.
func (t *Topic) Backlog(ctx context.Context, from uint64) (Backlog, error) {
	start, end := t.start.Load(), t.Written()
	if from = max(from, start); from >= end {
		return Backlog{}, nil
	}
	first, err := t.placeOf(ctx, from, &t.upkeep.oldest)
	if err != nil || first.size == 0 {
		return Backlog{}, err
	}
	last, err := t.placeOf(ctx, max(end-1, first.offset), &t.upkeep.newest)
	if err != nil || last.size == 0 {
		return Backlog{}, err
	}
	return Backlog{
		First: first.offset, Bytes: int64(last.before + last.size - first.before), before: first.before,
		Appended: time.UnixMilli(first.appended), Published: time.UnixMilli(first.published),
	}, nil
}

// longestBacklog is that of the durable subscription that is furthest behind.
func (t *Topic) longestBacklog(ctx context.Context) (Backlog, error) {
	floor, ok := t.state.subscriptions.Floor()
	if !ok {
		return Backlog{}, nil
	}
	return t.Backlog(ctx, floor)
}
