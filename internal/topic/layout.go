package topic

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// maxSpans is how many spans a topic remembers. One that is written in one
	// cluster at a time starts a span only when that cluster changes.
	maxSpans = 128
	// spanReadBytes is how much ReadSpans reads.
	spanReadBytes = 256 << 10
)

// Span is entries of one origin whose sequences and offsets are both consecutive.
type Span struct {
	Origin                  Origin
	Sequence, Offset, Count uint64
}

// Stretch is where an origin's entries lie in a topic.
type Stretch struct {
	Origin Origin
	// It has no entries outside the offsets [First, End).
	First, End uint64
	// Next follows the sequence of its last entry.
	Next uint64
}

// Layout says which origin the entries of a topic have, freed or not.
type Layout struct {
	Origins []Stretch
	// Recent are the latest spans. They leave no offset out.
	Recent []Span
}

// layout is a Layout as a topic keeps it. In a checkpoint it is:
//
//	count, then each: cluster, u64 log, first, end, next
//	count, then each: place among the origins, sequence, offset, count
type layout struct {
	origins []Stretch
	recent  []span
	// room holds both while there is one of each, as in a topic without links.
	room struct {
		origins [1]Stretch
		recent  [1]span
	}
}

func (l *layout) reset() { l.origins, l.recent = l.room.origins[:0], l.room.recent[:0] }

type span struct {
	origin                  int
	sequence, offset, count uint64
}

// note adds an entries record that has not been read from yet.
func (l *layout) note(run *runReader, own Origin) {
	if l.origins == nil {
		l.reset()
	}
	origin := run.origin(own)
	i := slices.IndexFunc(l.origins, func(s Stretch) bool { return s.Origin == origin })
	if i < 0 {
		i, l.origins = len(l.origins), append(l.origins, Stretch{Origin: origin, First: run.offset})
	}
	count, last := run.end-run.offset, len(l.recent)-1
	if last >= 0 && l.recent[last].origin == i && l.origins[i].Next == run.mark.Next {
		l.recent[last].count += count
	} else {
		if len(l.recent) >= maxSpans {
			l.recent = slices.Delete(l.recent, 0, maxSpans/4)
		}
		l.recent = append(l.recent, span{i, run.mark.Next, run.offset, count})
	}
	l.origins[i].End, l.origins[i].Next = run.end, run.mark.Next+count
}

// forkSubscriptions follows a fork in the layout, and in the acks that name origins.
func (s *state) forkSubscriptions(parent, branch Origin, at uint64) {
	s.subscriptions.Fork(parent.Replica(), branch.Replica(), at)
	l := &s.layout
	i := slices.IndexFunc(l.origins, func(s Stretch) bool { return s.Origin == parent })
	if i < 0 || l.origins[i].Next <= at {
		return
	}
	// First and End stay as bounds for both.
	l.origins = append(l.origins, Stretch{branch, l.origins[i].First, l.origins[i].End, l.origins[i].Next - at})
	l.origins[i].Next = at
	var recent []span
	for _, r := range l.recent {
		kept := r.count
		if r.origin == i {
			kept = min(r.count, at-min(at, r.sequence))
		}
		if kept > 0 {
			recent = append(recent, span{r.origin, r.sequence, r.offset, kept})
		}
		if kept < r.count {
			recent = append(recent, span{len(l.origins) - 1, r.sequence + kept - at, r.offset + kept, r.count - kept})
		}
	}
	l.recent = recent
}

// Replica is the origin as replicated subscriptions name it.
func (o Origin) Replica() replica.Origin {
	return replica.Origin{Cluster: o.Cluster, Log: uint64(o.Log)}
}

func (l *layout) appendTo(b []byte) []byte {
	b = varint.Append(b, uint64(len(l.origins)))
	for _, s := range l.origins {
		b = binary.LittleEndian.AppendUint64(varint.AppendBlob(b, s.Origin.Cluster), uint64(s.Origin.Log))
		b = varint.Append(b, s.First, s.End, s.Next)
	}
	b = varint.Append(b, uint64(len(l.recent)))
	for _, s := range l.recent {
		b = varint.Append(b, uint64(s.origin), s.sequence, s.offset, s.count)
	}
	return b
}

func (l *layout) restore(d *varint.Decoder) {
	l.reset()
	for range d.Count() {
		origin := Origin{Cluster: string(d.Blob()), Log: segment.LogID(d.Word64())}
		l.origins = append(l.origins, Stretch{origin, d.Number(), d.Number(), d.Number()})
	}
	for range d.Count() {
		i := d.Number()
		if i >= uint64(len(l.origins)) {
			d.Fail()
			return
		}
		l.recent = append(l.recent, span{int(i), d.Number(), d.Number(), d.Number()})
	}
}

// Layout describes all entries that have been appended, which may be more than
// can be read. It reads nothing.
func (t *Topic) Layout() Layout {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := &t.state.layout
	recent := make([]Span, len(l.recent))
	for i, s := range l.recent {
		recent[i] = Span{l.origins[s.origin].Origin, s.sequence, s.offset, s.count}
	}
	return Layout{Origins: slices.Clone(l.origins), Recent: recent}
}

// ReadSpans reads the spans of some records, starting with the one that holds an
// offset, or the topic's start if that is later. There are none past Written.
func (t *Topic) ReadSpans(ctx context.Context, from uint64) (spans []Span, err error) {
	t.mu.Lock()
	forks := t.state.forks
	t.mu.Unlock()
	err = t.readRuns(ctx, from, t.Written(), spanReadBytes, func(run *runReader, _ uint64, _ bool) {
		spans = appendRenamed(spans, forks, run.position, Span{run.origin(t.origin), run.mark.Next, run.offset, run.end - run.offset})
	})
	return spans, err
}

// appendRenamed is rename for a span.
func appendRenamed(spans []Span, forks []Fork, position uint64, s Span) []Span {
	for i, f := range forks {
		if position >= f.below || s.Origin != f.Parent || s.Sequence+s.Count <= f.At.Next {
			continue
		}
		kept := f.At.Next - min(f.At.Next, s.Sequence)
		if kept > 0 {
			spans = appendRenamed(spans, forks[i+1:], position, Span{s.Origin, s.Sequence, s.Offset, kept})
		}
		s = Span{f.Branch, s.Sequence + kept - f.At.Next, s.Offset + kept, s.Count - kept}
	}
	return append(spans, s)
}
