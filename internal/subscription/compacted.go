package subscription

import (
	"context"
	"math/bits"
	"sort"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
)

// View describes what has survived a topic's compaction. The zero View is that of
// a topic that was never compacted.
type View struct {
	// Horizon is the first offset that compaction has not seen.
	Horizon uint64 `json:"horizon,omitempty"`
	// First and Last are survivors, unless First is the horizon. They may lie
	// before the topic's start.
	First uint64 `json:"first,omitempty"`
	Last  uint64 `json:"last,omitempty"`
}

// CompactedHost is a Host whose topic can be compacted.
type CompactedHost interface {
	// View takes no lock.
	View() View
	// RefreshView makes View include every compaction that ended before the call.
	RefreshView(context.Context) error
	// ReadView is Read, except that before the horizon it gives only survivors.
	// After the last of them comes one Hidden entry, just before the horizon or the start.
	ReadView(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error)
}

func viewOf(host Host) View {
	if h, ok := host.(CompactedHost); ok {
		return h.View()
	}
	return View{}
}

// Find returns the place of the first of some entries that is at or after an offset.
func Find(entries []entry.Entry, offset uint64) int {
	if len(entries) > 0 {
		if i := offset - entries[0].Offset; i < uint64(len(entries)) && entries[i].Offset == offset {
			return int(i)
		}
	}
	return sort.Search(len(entries), func(i int) bool { return entries[i].Offset >= offset })
}

// compacted reports whether the consumer being served reads the view.
func (d *dispatcher) compacted() bool {
	o, ok := d.strategy.(*ordered)
	return ok && o.active != nil && o.active.ReadCompacted
}

// loadView acks what a read of the view has passed over, and the messages that
// compaction has taken out of batches.
func (d *dispatcher) loadView(from uint64, entries []entry.Entry) {
	for i := range entries {
		e := &entries[i]
		if d.acks.AckRange(from, e.Offset); e.Messages > 1 {
			if retained := batch.Retained(e); retained != nil {
				d.acks.AckPart(e.Offset, retained)
			}
		}
		from = e.Offset + 1
	}
}

// start is where the topic starts for this subscription. Without consumers it is
// not known whether the next one reads the view.
func (s *subscription) start(start uint64) uint64 {
	switch {
	case len(s.consumers) == 0:
	case s.dispatcher.compacted():
		return 0 // Its reads say what is gone.
	default:
		return start
	}
	if v := viewOf(s.set.host); v.First < v.Horizon {
		return min(start, v.First)
	}
	return start
}

// lastSurvivor is lastEntry for a consumer that reads the view.
func lastSurvivor(ctx context.Context, host Host, ranges []HashRange) (Last, error) {
	if h, ok := host.(CompactedHost); ok {
		if err := h.RefreshView(ctx); err != nil {
			return Last{}, err
		}
	}
	v := viewOf(host)
	last, err := lastEntry(ctx, host, ranges)
	if err != nil || v.Horizon == 0 || last.Found && last.Offset >= v.Horizon {
		return last, err
	}
	last = Last{}
	from := v.Last
	if len(ranges) > 0 {
		from = v.First
	}
	var h hasher
	var entries []entry.Entry
	for ; v.First < v.Horizon && from <= v.Last; from = entries[len(entries)-1].Offset + 1 {
		if entries, err = host.(CompactedHost).ReadView(ctx, from, maxReadBytes, entries[:0]); err != nil || len(entries) == 0 {
			return last, err
		}
		for i := range entries {
			if e := &entries[i]; wants(ranges, &h, e) {
				last = Last{Found: true, Offset: e.Offset, BatchSize: metadata(e).BatchSize}
				if retained := batch.Retained(e); retained != nil {
					last.BatchSize = int32(64*(len(retained)-1) + bits.Len64(uint64(retained[len(retained)-1])))
				}
			}
		}
	}
	return last, nil
}
