package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Query asks for consecutive confirmed records.
type Query struct {
	// From is a position or, with ByOffset, the offset of an entry.
	From     uint64
	ByOffset bool
	// MaxBytes bounds the bodies, except that the first record always comes.
	MaxBytes int
	// Shared, with ByOffset, says that other readers may soon want the same entries.
	// The answer may then leave out records that have none.
	Shared bool
}

// Cached calls visit for each record that answers the query, if the first is
// in memory, and reports whether it was. visit runs under the log's lock.
func (l *Log) Cached(q Query, visit func(*segment.Record)) bool {
	if l.memory != nil {
		l = &l.memory.records
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	position, ok := q.From, l.tail.holds(q.From)
	if q.ByOffset {
		position, ok = l.tail.positionOf(q.From)
	}
	if !ok || position >= l.confirmed.Position {
		return false
	}
	records, bytes := l.tail.from(position)[:l.confirmed.Position-position], 0
	for i := range records {
		if bytes += len(records[i].Body); i > 0 && bytes > q.MaxBytes {
			break
		}
		visit(&records[i])
	}
	return true
}

// Read answers a query from the stores or the archive, with at least one record or
// an error. done may run before Read returns.
func (l *Log) Read(q Query, done func([]segment.Record, error)) {
	l.readOnce(q, func(records []segment.Record, err error) {
		if err == nil || errors.Is(err, ErrTrimmed) {
			done(records, err)
			return
		}
		// The segment may have moved since this owner listed it, or been trimmed.
		l.env.Metadata.Sealed(l.id, func(sealed []Segment, listErr error) {
			if listErr != nil {
				done(nil, err)
				return
			}
			l.Refresh(sealed)
			l.readOnce(q, done)
		})
	})
}

func (l *Log) readOnce(q Query, done func([]segment.Record, error)) {
	s, err := l.Locate(q)
	if err != nil {
		done(nil, err)
		return
	}
	request := segment.Read{Segment: s.ID, From: q.From, ByOffset: q.ByOffset, Below: s.End.Position, MaxBytes: q.MaxBytes}
	switch {
	case s.Object == nil && q.Shared: // The archive has a cache of its own.
		l.readShared(s.Ensemble, request, done)
	case s.Object == nil:
		ReadFromAny(l.env.Stores, s.Ensemble, request, done)
	case s.Offloaded():
		l.env.Archive.Read(l.archivedFrom(&s), request, done)
	default:
		ReadFromAny(l.env.Stores, s.Ensemble, request, func(records []segment.Record, err error) {
			if err == nil {
				done(records, nil)
			} else {
				l.env.Archive.Read(l.archivedFrom(&s), request, done)
			}
		})
	}
}

func (l *Log) readShared(members []Member, request segment.Read, done func([]segment.Record, error)) {
	if records := l.env.Shared.Get(l.id, request.From, request.MaxBytes); len(records) > 0 {
		done(records, nil)
		return
	}
	ReadFromAny(l.env.Stores, members, request, func(records []segment.Record, err error) {
		if err == nil {
			l.env.Shared.Add(l.id, records)
		}
		done(records, err)
	})
}

// Locate finds the segment in which a query starts, with its End set to where
// its confirmed records stop.
func (l *Log) Locate(q Query) (Segment, error) {
	if l.memory != nil {
		return Segment{}, ErrTrimmed // What Cached does not find is gone.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed != nil {
		return Segment{}, l.closed
	}
	pick := func(position, offset uint64) uint64 {
		if q.ByOffset {
			return offset
		}
		return position
	}
	if !l.ready || q.From >= pick(l.confirmed.Position, l.confirmed.Offset) {
		return Segment{}, fmt.Errorf("log %s has not confirmed %d", l.id, q.From)
	}
	s := l.tip()
	if i := sort.Search(len(l.sealed), func(i int) bool {
		return q.From < pick(l.sealed[i].End.Position, l.sealed[i].End.Offset)
	}); i < len(l.sealed) {
		s = l.sealed[i]
	}
	if q.From < pick(s.First, s.FirstOffset) {
		return Segment{}, ErrTrimmed
	}
	return s, nil
}

// ReadFromAny asks one member after another, nearest first, until one has the
// records. There must be at least one member.
func ReadFromAny(stores Stores, members []Member, request segment.Read, done func([]segment.Record, error)) {
	members = slices.Clone(members)
	slices.SortStableFunc(members, func(a, b Member) int {
		return cmp.Compare(stores.Distance(a.Store), stores.Distance(b.Store))
	})
	var ask func(i int, failures error)
	ask = func(i int, failures error) {
		stores.Read(members[i].Store, request, func(records []segment.Record, err error) {
			if err == nil {
				done(records, nil)
				return
			}
			failures = errors.Join(failures, fmt.Errorf("store %s: %w", members[i].Store, err))
			if i+1 < len(members) {
				ask(i+1, failures)
			} else {
				done(nil, fmt.Errorf("cannot read segment %s: %w", request.Segment, failures))
			}
		})
	}
	ask(0, nil)
}

// Await starts a read and waits for its answer, or for the context to end.
func Await(ctx context.Context, start func(done func([]segment.Record, error))) ([]segment.Record, error) {
	type result struct {
		records []segment.Record
		err     error
	}
	answer := make(chan result, 1)
	start(func(records []segment.Record, err error) { answer <- result{records, err} })
	select {
	case r := <-answer:
		return r.records, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Walk gives take a sealed segment's records from a position to its end, about
// maxBytes at a time, and checks that it ends where the metadata says.
func (s *Segment) Walk(ctx context.Context, stores Stores, sources []Member, from uint64, maxBytes int, take func([]segment.Record) error) error {
	for from < s.End.Position {
		if len(sources) == 0 {
			return errors.New("no other store has a copy")
		}
		records, err := Await(ctx, func(done func([]segment.Record, error)) {
			ReadFromAny(stores, sources, segment.Read{Segment: s.ID, From: from, Below: s.End.Position, MaxBytes: maxBytes}, done)
		})
		if err != nil {
			return err
		}
		last := &records[len(records)-1]
		if from = last.Position + 1; from == s.End.Position && last.EndOffset() != s.End.Offset {
			return fmt.Errorf("segment %s ends at offset %d, and was sealed at %d", s.ID, last.EndOffset(), s.End.Offset)
		}
		if err := take(records); err != nil {
			return err
		}
	}
	return nil
}

// Tip returns the published open segment of a ready log, with its End set to
// where the confirmed records stop.
func (l *Log) Tip() Segment {
	l.mu.Lock()
	tip := l.tip()
	l.mu.Unlock()
	if l.memory != nil {
		return l.memory.segment(tip.ID)
	}
	return tip
}

func (l *Log) tip() Segment {
	s := l.writer.Segment
	if l.head.Open != nil {
		s = *l.head.Open
	}
	s.End = l.confirmed
	return s
}
