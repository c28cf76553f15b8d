package subscription

import (
	"context"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// OffsetAt returns the first entry published at or after a time in Unix
// milliseconds, or the topic's end. It searches by halving, as Pulsar does, so
// where producers' clocks disagree it finds one of the places where the
// publish time passes the given one.
func (s *Set) OffsetAt(ctx context.Context, publishTime int64) (uint64, error) {
	start, end := s.host.Bounds()
	offset, err := searchTime(ctx, s.host.Read, start, end, publishTime)
	h, compacts := s.host.(CompactedHost)
	if err != nil || offset > start || start == 0 || !compacts {
		return offset, err
	}
	// Survivors of compaction may be older still. Consumers that do not read them
	// start at the topic's start anyway, and so must not wait for a cut-off owner.
	brief, cancel := context.WithTimeout(ctx, viewPatience)
	defer cancel()
	_ = h.RefreshView(brief)
	if v := h.View(); v.First < min(v.Horizon, start) {
		return searchTime(ctx, h.ReadView, v.First, start, publishTime)
	}
	return offset, nil
}

type reader func(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error)

func searchTime(ctx context.Context, read reader, low, high uint64, publishTime int64) (_ uint64, err error) {
	var entries []entry.Entry
	for low < high {
		middle := low + (high-low)/2
		if entries, err = read(ctx, middle, 1, entries[:0]); err != nil {
			return 0, fmt.Errorf("search for a publish time at offset %d: %w", middle, err)
		}
		switch {
		case len(entries) == 0: // All was trimmed meanwhile.
			low = high
		case entries[0].Data != nil && metadata(&entries[0]).PublishTime < publishTime:
			low = entries[0].Offset + 1
		default:
			high = middle
		}
	}
	return low, nil
}

// lastEntry finds the last entry that passes the ranges. It searches back from
// the end in blocks that double in length.
func lastEntry(ctx context.Context, host Host, ranges []HashRange) (Last, error) {
	var (
		last    Last
		h       hasher
		entries []entry.Entry
		err     error
	)
	start, high := host.Bounds()
	for block := uint64(1); high > start && !last.Found; block *= 2 {
		low := high - min(block, high-start)
		for from := low; from < high; from = entries[len(entries)-1].Offset + 1 {
			size := int(min((high-from-1)<<10+1, maxReadBytes))
			if entries, err = host.Read(ctx, from, size, entries[:0]); err != nil {
				return Last{}, fmt.Errorf("search for the last entry at offset %d: %w", from, err)
			}
			if len(entries) == 0 {
				break
			}
			for i := range entries {
				if e := &entries[i]; wants(ranges, &h, e) {
					last = Last{Found: true, Offset: e.Offset, BatchSize: metadata(e).BatchSize}
				}
			}
		}
		high = low
	}
	return last, nil
}
