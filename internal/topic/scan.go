package topic

// Links read a topic by the positions of its log, not by offsets, because they also
// pass on what has no offset.

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// probeBytes is what a search reads at a time.
const probeBytes = 64 << 10

// Why MarkAt has no answer.
var (
	ErrTrimmed = log.ErrTrimmed
	ErrNotYet  = errors.New("the topic does not have so many entries of the origin")
)

// Frontier is how far Scan can read at one moment.
type Frontier struct {
	// End is the position at which the confirmed entries, withheld ones and gaps end.
	End uint64
	// Published is as in Topic.Published. Exact says that it counts all that this
	// cluster has published below End.
	Published uint64
	Exact     bool
}

// Frontier returns the topic's frontier.
func (t *Topic) Frontier() Frontier {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Frontier{
		End: min(t.state.dataEnd, t.confirmed), Published: t.horizon.published,
		Exact: t.horizon.end == t.written.Load() && !t.state.regained,
	}
}

// Scanned is the result of Scan.
type Scanned struct {
	Runs []Run
	// Next is the position to go on from, and More says that there is more to read.
	Next uint64
	More bool
	// Time is when the last record that was read was appended.
	Time int64
	// Forks counts the forks under which the runs are named.
	Forks int
}

// Scan reads about maxBytes of records from a position on, or from the log's start
// if that is later. It returns the decided entries and the gaps of the wanted
// clusters, with the withheld entries. Aborted ones are Hidden.
func (t *Topic) Scan(ctx context.Context, from uint64, maxBytes int, wanted func(cluster []byte) bool) (Scanned, error) {
	t.mu.Lock()
	end, decided, forks := min(t.state.dataEnd, t.confirmed), t.horizon.end, t.state.forks
	t.mu.Unlock()
	s, own := Scanned{Next: from, Forks: len(forks)}, []byte(t.origin.Cluster)
	if from >= end {
		return s, nil
	}
	var builder runBuilder
	stopped := false
	err := t.visit(ctx, from, end, maxBytes, func(r *segment.Record) error {
		if stopped = stopped || r.Entries > 0 && r.Offset >= decided; stopped {
			return nil
		}
		s.Next, s.Time = r.Position+1, r.Time
		reader, ok := t.readData(r)
		if reader.flags&hasOrigin == 0 {
			reader.cluster = own
		}
		if ok && wanted(reader.cluster) {
			builder.add(&reader, t.origin, forks, 0)
		}
		return reader.Err
	})
	if errors.Is(err, errPastEnd) {
		return Scanned{Next: end, Forks: len(forks)}, nil
	}
	s.Runs, s.More = builder.runs, !stopped && s.Next < end
	return s, err
}

var errPastEnd = errors.New("all that was asked for is freed")

// visit gives each some confirmed records in [from, end), at least one. It starts at
// the log's start if that is later. each may run under the log's lock.
func (t *Topic) visit(ctx context.Context, from, end uint64, maxBytes int, each func(*segment.Record) error) error {
	var fault error
	one := func(r *segment.Record) {
		if r.Position < end && fault == nil {
			if err := each(r); err != nil {
				fault = fmt.Errorf("%s, position %d: %w", t.name, r.Position, err)
			}
		}
	}
	for from < end {
		query := log.Query{From: from, MaxBytes: maxBytes}
		if t.log.Cached(query, one) {
			return fault
		}
		records, err := t.readStored(ctx, query)
		if errors.Is(err, log.ErrTrimmed) {
			if first := t.log.Extent().First; first > from {
				from = first
				continue
			}
		}
		for i := range records {
			one(&records[i])
		}
		return errors.Join(err, fault)
	}
	return errPastEnd
}

// readData opens a record of entries, of withheld entries or of a gap.
func (t *Topic) readData(r *segment.Record) (reader runReader, ok bool) {
	switch k, d := openBody(r.Body); k {
	case kindEntries:
		reader = readRun(r)
		reader.hidden = t.state.txns.aborted.hides(reader.txn, r.Offset)
	case kindWithheld, kindGap:
		reader = readOffsetless(k, d, r)
	default:
		return reader, false
	}
	return reader, true
}

// runBuilder joins the entries of records into runs.
type runBuilder struct{ runs []Run }

// add takes a record's entries from an offset on.
func (b *runBuilder) add(r *runReader, own Origin, forks []Fork, from uint64) {
	origin := r.origin(own)
	if last := len(b.runs) - 1; last >= 0 && len(forks) == 0 && r.skipped == "" {
		if run := &b.runs[last]; run.Origin == origin && run.Next() == r.mark.Next && run.Skipped == "" {
			r.appendTo(run)
			return
		}
	}
	run, before := Run{Origin: origin, From: r.mark, Skipped: r.skipped}, max(from, r.offset)-r.offset
	r.appendTo(&run)
	rename(forks, r.position, run.Since(run.From.Next+before), func(part Run) { b.runs = append(b.runs, part) })
}

// appendTo adds the record's entries to a run.
func (r *runReader) appendTo(run *Run) {
	run.Entries = slices.Grow(run.Entries, int(min(r.end-r.offset, uint64(len(r.Rest)))))
	for e, sequence, ok := r.next(); ok; e, sequence, ok = r.next() {
		if r.rewritten(sequence) {
			run.KeepChecksums()
		}
		if run.Entries = append(run.Entries, e); run.Checksums != nil {
			run.Checksums = append(run.Checksums, r.checksum(e.Data, sequence))
		}
	}
}

// Holdings is what a topic had confirmed at one moment.
type Holdings struct {
	// Marks are as in Topic.Marks.
	Marks map[Origin]Mark
	// Forks are in the order in which they were made, and must not be changed.
	Forks []Fork
	// End is the position below which lies all that Marks count. Open is that of the
	// first entry that an open transaction holds back, or else End.
	End, Open uint64
}

// Holdings returns what the topic holds, once that is confirmed.
func (t *Topic) Holdings(ctx context.Context) (Holdings, error) {
	var h Holdings
	var decided, written uint64
	if err := t.await(ctx, func() {
		h = Holdings{Marks: t.marks(), End: t.state.dataEnd, Open: t.state.dataEnd, Forks: t.state.forks}
		decided, _ = t.stable()
		written = t.next.Offset
	}); err != nil {
		return Holdings{}, err
	}
	if decided < written {
		return h, t.readRuns(ctx, decided, written, 1, func(run *runReader, _ uint64, _ bool) { h.Open = min(h.Open, run.position) })
	}
	return h, nil
}

// Found is the result of Find.
type Found struct {
	// Position is where to Scan for the entries from the sequence number on.
	Position uint64
	// First is the mark before the first of those that is retained, and Time when
	// that was appended. If there is none they are the origin's last mark, and 0.
	First Mark
	Time  int64
	// Mark is the one at the sequence number, if Known.
	Mark  Mark
	Known bool
}

// Find looks for a sequence number of an origin, among h. It tries the position
// hint first, and reads little if that is right.
func (t *Topic) Find(ctx context.Context, h Holdings, origin Origin, sequence, hint uint64) (Found, error) {
	last := h.Marks[origin]
	none := Found{Position: h.End, First: last, Mark: last, Known: sequence == last.Next}
	if origin == t.origin {
		none.Position = h.Open
	}
	f := none
	f.Mark, f.Known = Mark{}, sequence == 0
	for want, low := sequence, uint64(0); want < last.Next; {
		var first Run
		position, err := t.bisect(ctx, low, h.End, hint, func(r *segment.Record) (past, telling bool) {
			t.tell(r, origin, h.Forks, func(run Run) {
				if telling = true; run.From.Next <= sequence && sequence <= run.Next() && !f.Known {
					f.Mark, f.Known = run.Since(sequence).From, true
				}
				if past = run.Next() > want; past {
					first = run.Since(want)
				}
			})
			return past, telling
		})
		if err != nil {
			return Found{}, err
		} else if position == h.End {
			break
		} else if len(first.Entries) > 0 {
			f.Position, f.First, f.Time = position, first.From, first.Entries[0].Time
			return f, nil
		}
		// A checkpoint or a gap is the first to count the entry, so it is not here.
		want, low, hint = first.From.Next, position+1, position+1
	}
	if none.Known {
		return none, nil
	}
	return f, nil
}

// tell gives visit what a record says of an origin: entries, or only a mark.
func (t *Topic) tell(r *segment.Record, origin Origin, forks []Fork, visit func(Run)) {
	if k, d := openBody(r.Body); k == kindCheckpoint {
		if !slices.ContainsFunc(forks, func(f Fork) bool { return r.Position < f.below && f.Parent.Cluster == origin.Cluster }) {
			visit(Run{Origin: origin, From: checkpointMark(&d, origin)})
		}
	} else if reader, ok := t.readData(r); ok && reader.origin(t.origin).Cluster == origin.Cluster {
		var builder runBuilder
		builder.add(&reader, t.origin, forks, 0)
		for _, run := range builder.runs {
			if run.Origin == origin {
				visit(run)
			}
		}
	}
}

// bisect returns the position of the first retained record in [low, end) that is
// past, or end. Of the records that are telling, those that are past come last.
// The one that it returns is the last that judge found to be past.
func (t *Topic) bisect(ctx context.Context, low, end, hint uint64, judge func(*segment.Record) (past, telling bool)) (uint64, error) {
	low = max(low, t.log.Extent().First)
	best, high := end, end
	for from := max(hint, low); low < high; from = low + (high-low)/2 {
		// Nothing from here up to at is telling.
		from = min(from, high-1)
		at, told := from, false
		for !told && at < high {
			err := t.visit(ctx, at, high, probeBytes, func(r *segment.Record) error {
				if r.Position >= high {
					return nil
				}
				at = r.Position + 1
				if past, telling := judge(r); past {
					best, high, told = r.Position, from, true
				} else if telling {
					low, from, told = at, at, true
				}
				return nil
			})
			if errors.Is(err, errPastEnd) {
				return best, nil
			} else if err != nil {
				return 0, err
			}
		}
		if !told {
			high = from
		}
	}
	return best, nil
}

// MarkFrom returns an origin's mark before its first retained entry, among h, at or
// after a position.
func (t *Topic) MarkFrom(ctx context.Context, h Holdings, origin Origin, position uint64) (Mark, error) {
	mark := h.Marks[origin]
	_, err := t.bisect(ctx, position, h.End, position, func(r *segment.Record) (past, telling bool) {
		t.tell(r, origin, h.Forks, func(run Run) {
			if past = true; run.From.Next < mark.Next {
				mark = run.From
			}
		})
		return past, past
	})
	return mark, err
}

// FindTime returns the position of the first retained record, among h, that was
// appended at or after a time in Unix milliseconds.
func (t *Topic) FindTime(ctx context.Context, h Holdings, time int64, hint uint64) (uint64, error) {
	position, err := t.bisect(ctx, 0, h.End, hint, func(r *segment.Record) (past, telling bool) { return r.Time >= time, true })
	return min(position, h.Open), err
}

// MarkAt returns an origin's mark after so many entries. The error is ErrTrimmed if
// they are freed or end in a gap, and ErrNotYet if the topic has fewer.
func (t *Topic) MarkAt(ctx context.Context, origin Origin, sequence uint64) (Mark, error) {
	h, err := t.Holdings(ctx)
	if err != nil || sequence == 0 {
		return Mark{}, err
	}
	if have := h.Marks[origin].Next; sequence > have {
		return Mark{}, fmt.Errorf("%w: it has %d from %s, not %d", ErrNotYet, have, origin.Cluster, sequence)
	}
	found, err := t.Find(ctx, h, origin, sequence, h.End)
	if err == nil && !found.Known {
		err = fmt.Errorf("%w: entry %d from %s", ErrTrimmed, sequence, origin.Cluster)
	}
	return found.Mark, err
}
