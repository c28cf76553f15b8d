package failover

import (
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// maxSamples bounds the places that are remembered for each origin.
const maxSamples = 1024

var errHeldBack = errors.New("an open transaction holds entries back")

// source is a topic as translation sees it.
type source interface {
	Bounds() (start, end uint64)
	Layout() topic.Layout
	ReadSpans(ctx context.Context, from uint64) ([]topic.Span, error)
}

// translator turns offsets into origins and sequences, and back. It reads entries
// only where they are older than the layout's recent spans.
type translator struct {
	source source
	// samples are spans that reads have come across, in order. A search starts at one.
	samples map[replica.Origin][]sample
	// known is how many origins the topic had then.
	known int

	// The rest is the topic as of the last look.
	start, end uint64
	recent     []topic.Span
	origins    map[replica.Origin]stretch
}

type sample struct{ sequence, offset uint64 }

type stretch struct {
	topic.Stretch
	// recent is the origin's first span among the recent ones, if it has any.
	recent sample
}

// look takes in what the topic has now.
func (t *translator) look() {
	t.start, t.end = t.source.Bounds()
	layout := t.source.Layout()
	if len(layout.Origins) != t.known {
		t.samples, t.known = nil, len(layout.Origins) // A fork may have renamed entries.
	}
	t.recent, t.origins = layout.Recent, make(map[replica.Origin]stretch, len(layout.Origins))
	for _, s := range layout.Origins {
		t.origins[s.Origin.Replica()] = stretch{Stretch: s}
	}
	for _, span := range slices.Backward(t.recent) {
		s := t.origins[span.Origin.Replica()]
		s.recent = sample{span.Sequence, span.Offset}
		t.origins[span.Origin.Replica()] = s
	}
}

// rest frees what look took.
func (t *translator) rest() { t.recent, t.origins = nil, nil }

// walk visits the spans in [from, end), cut to fit, and passes over what is freed
// and forgotten. visit returns the next offset that it cares for.
func (t *translator) walk(ctx context.Context, from, end uint64, visit func(topic.Span) (next uint64)) error {
	for from < end && len(t.recent) > 0 {
		spans, last := t.recent, true
		if first := t.recent[0].Offset; max(from, t.start) < first {
			read, err := t.source.ReadSpans(ctx, from)
			if err != nil {
				return err
			} else if len(read) > 0 {
				t.remember(read)
				spans, last = read, false
			} else if start, _ := t.source.Bounds(); start < first {
				return errHeldBack
			}
		}
		for _, s := range spans {
			lo, hi := max(s.Offset, from), min(s.Offset+s.Count, end)
			if lo < hi {
				from = max(hi, visit(topic.Span{Origin: s.Origin, Sequence: s.Sequence + lo - s.Offset, Offset: lo, Count: hi - lo}))
			} else if s.Offset >= end {
				return nil
			}
		}
		if last {
			break
		}
	}
	return nil
}

func (t *translator) remember(spans []topic.Span) {
	if t.samples == nil {
		t.samples = map[replica.Origin][]sample{}
	}
	seen := map[topic.Origin]bool{}
	for _, s := range spans {
		if seen[s.Origin] {
			continue
		}
		seen[s.Origin] = true
		all := t.samples[s.Origin.Replica()]
		if len(all) >= maxSamples {
			n := 0
			all = slices.DeleteFunc(all, func(sample) bool { n++; return n%2 == 1 })
		}
		if i := sort.Search(len(all), func(i int) bool { return all[i].offset >= s.Offset }); i == len(all) || all[i].offset != s.Offset {
			all = slices.Insert(all, i, sample{s.Sequence, s.Offset})
		}
		t.samples[s.Origin.Replica()] = all
	}
}

// notBefore returns an offset below which an origin has no entry from a sequence on.
func (t *translator) notBefore(origin replica.Origin, sequence uint64) uint64 {
	s, all := t.origins[origin], t.samples[origin]
	if sequence >= s.Next {
		return ackset.All
	}
	offset := s.First
	if sequence >= s.recent.sequence {
		offset = max(offset, s.recent.offset)
	}
	if i := sort.Search(len(all), func(i int) bool { return all[i].sequence > sequence }); i > 0 {
		offset = max(offset, all[i-1].offset)
	}
	return offset
}

// queue is a list of acks that is used up from its start.
type queue struct {
	ackset.List
	// done is the place below which it is used up.
	done uint64
}

func (q *queue) first() uint64 {
	first := ackset.All
	if len(q.Runs) > 0 {
		first = max(q.Runs[0].From, q.done)
	}
	if len(q.Parts) > 0 {
		first = min(first, q.Parts[0].At)
	}
	return first
}

// move adds the acks of so many places to a list in which they start at to, and
// drops those before them.
func (q *queue) move(from, count, to uint64, into *ackset.List) {
	q.done = from + count
	for ; len(q.Runs) > 0 && q.Runs[0].From < q.done; q.Runs = q.Runs[1:] {
		r := q.Runs[0]
		if r.End > from {
			into.Add(to+max(r.From, from)-from, to+min(r.End, q.done)-from)
		}
		if r.End > q.done {
			break
		}
	}
	for ; len(q.Parts) > 0 && q.Parts[0].At < q.done; q.Parts = q.Parts[1:] {
		if p := q.Parts[0]; p.At >= from {
			into.Parts = append(into.Parts, ackset.Part{At: to + p.At - from, Unacked: p.Unacked})
		}
	}
}

// toOrigins translates acks of entries that are here.
func (t *translator) toOrigins(ctx context.Context, local ackset.List) (replica.Acks, error) {
	acks, q := replica.Acks{}, queue{List: local}
	err := t.walk(ctx, q.first(), t.end, func(s topic.Span) uint64 {
		l := acks[s.Origin.Replica()]
		if q.move(s.Offset, s.Count, s.Sequence, &l); l.Len() > 0 {
			acks[s.Origin.Replica()] = l
		}
		return q.first()
	})
	return acks, err
}

// toOffsets translates the acks of readable entries from offset floor on. For each
// origin that has acks of later entries, it returns the sequence to go on from.
func (t *translator) toOffsets(ctx context.Context, acks replica.Acks, floor uint64) (local ackset.List, rest replica.Starts, err error) {
	queues := make(map[replica.Origin]*queue, len(acks))
	for origin, l := range acks {
		queues[origin] = &queue{List: l}
	}
	next := func(from uint64) uint64 {
		lowest := ackset.All
		for origin, q := range queues {
			if from < t.origins[origin].End {
				lowest = min(lowest, t.notBefore(origin, q.first()))
			}
		}
		return max(from, lowest)
	}
	err = t.walk(ctx, next(floor), t.end, func(s topic.Span) uint64 {
		if q := queues[s.Origin.Replica()]; q != nil {
			q.move(s.Sequence, s.Count, s.Offset, &local)
		}
		return next(s.Offset + s.Count)
	})
	rest = replica.Starts{}
	for origin, q := range queues {
		if s := t.origins[origin]; s.End <= t.end {
			q.move(s.Next, 0, 0, new(ackset.List))
		}
		if first := q.first(); first != ackset.All {
			rest[origin] = first
		}
	}
	return local, rest, err
}

// startsAt returns, for each origin with entries before an offset, the sequence
// that follows them.
func (t *translator) startsAt(ctx context.Context, offset uint64) (replica.Starts, error) {
	starts, sought := replica.Starts{}, map[topic.Origin]bool{}
	for origin, s := range t.origins {
		if s.First < offset {
			starts[origin] = s.Next
		}
		if s.First < offset && offset < s.End {
			sought[s.Origin] = true
		}
	}
	if len(sought) == 0 {
		return starts, nil
	}
	return starts, t.walk(ctx, offset, ackset.All, func(s topic.Span) uint64 {
		if sought[s.Origin] {
			starts[s.Origin.Replica()] = s.Sequence
		}
		if delete(sought, s.Origin); len(sought) == 0 {
			return ackset.All
		}
		return 0
	})
}

// offsetAt is the inverse of startsAt: the first entry that is not before the starts.
func (t *translator) offsetAt(ctx context.Context, starts replica.Starts) (uint64, error) {
	before, _, err := t.toOffsets(ctx, replica.Update{Starts: starts}.WithStarts(), t.start)
	if len(before.Runs) > 0 && before.Runs[0].From <= t.start {
		return before.Runs[0].End, err
	}
	return t.start, err
}
