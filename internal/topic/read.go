package topic

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Read appends consecutive entries from offset from on, or from the topic's
// start if that is later: at least one if there is one. Recent entries come
// from memory and keep to maxBytes. Older ones come from a store in whole
// records, which may be more. The entries' data is never changed or reused.
// Those of aborted transactions are Hidden.
func (t *Topic) Read(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	bytes := 0
	err := t.readRuns(ctx, from, t.end.Load(), maxBytes, func(run *runReader, from uint64, cached bool) {
		if !cached {
			maxBytes = math.MaxInt
		}
		into, bytes = run.appendEntries(into, from, bytes, maxBytes)
	})
	t.traffic.Add(uint64(bytes))
	return into, err
}

// appendEntries adds the run's entries from an offset on, at least one in all,
// while bytes stays below maxBytes. It returns the new count of bytes.
func (r *runReader) appendEntries(into []entry.Entry, from uint64, bytes, maxBytes int) ([]entry.Entry, int) {
	for bytes == 0 || bytes < maxBytes {
		e, _, ok := r.next()
		if !ok {
			break
		}
		if e.Offset >= from {
			into, bytes = append(into, e), bytes+len(e.Data)
		}
	}
	return into, bytes
}

// Unpack appends the entries of a topic's records from an offset on: about
// maxBytes of them, and at least one if there is one. Aborted ones are Hidden.
func (a *Aborted) Unpack(into []entry.Entry, records []segment.Record, from uint64, maxBytes int) ([]entry.Entry, error) {
	bytes := 0
	for i := range records {
		if records[i].Entries == 0 {
			continue
		}
		run := readRun(&records[i])
		run.hidden = a.hides(run.txn, run.offset)
		if into, bytes = run.appendEntries(into, from, bytes, maxBytes); run.Err != nil {
			return into, fmt.Errorf("position %d: %w", records[i].Position, run.Err)
		}
	}
	return into, nil
}

// Tip returns the open segment of the topic's log, with its End set to where the
// confirmed records stop.
func (t *Topic) Tip() log.Segment { return t.log.Tip() }

// MeanEntryBytes is the mean size of the entries that were ever appended.
func (t *Topic) MeanEntryBytes() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state.bytes / max(t.next.Offset, 1)
}

// MeanEntryBytes implements subscription.SizedHost.
func (h *host) MeanEntryBytes() uint64 { return (*Topic)(h).MeanEntryBytes() }

// Locate returns the segment that holds a confirmed position.
func (t *Topic) Locate(position uint64) (log.Segment, error) {
	return t.log.Locate(log.Query{From: position})
}

// Records returns confirmed records of the topic's log, at least one.
func (t *Topic) Records(ctx context.Context, query log.Query) ([]segment.Record, error) {
	var records []segment.Record
	var err error
	if !t.log.Cached(query, func(r *segment.Record) { records = append(records, *r) }) {
		records, err = t.readStored(ctx, query)
	}
	if errors.Is(err, log.ErrTrimmed) {
		t.raiseStart() // A non-persistent topic loses entries without hearing of it.
		t.broker.grew(t)
	}
	for i := range records {
		t.traffic.Add(uint64(len(records[i].Body)))
	}
	return records, err
}

// ReadRuns is like Read, in whole records, and tells the entries' origins.
func (t *Topic) ReadRuns(ctx context.Context, from uint64, maxBytes int) ([]Run, error) {
	t.mu.Lock()
	end, forks := t.horizon.end, t.state.forks
	t.mu.Unlock()
	var builder runBuilder
	err := t.readRuns(ctx, from, end, maxBytes, func(run *runReader, from uint64, _ bool) { builder.add(run, t.origin, forks, from) })
	return builder.runs, err
}

// readRuns visits the entries records that start with the one holding offset
// from, which it raises to the topic's start, and lie below offset end.
func (t *Topic) readRuns(ctx context.Context, from, end uint64, maxBytes int, visit func(run *runReader, from uint64, cached bool)) error {
	for {
		if from = max(from, t.start.Load()); from >= end {
			return nil
		}
		var fault error
		var run runReader
		cached := true
		each := func(r *segment.Record) {
			if r.Entries == 0 || r.Offset >= end || fault != nil {
				return
			}
			run = readRun(r)
			run.hidden = t.state.txns.aborted.hides(run.txn, r.Offset)
			if visit(&run, from, cached); run.Err != nil {
				fault = fmt.Errorf("%s, position %d: %w", t.name, r.Position, run.Err)
			}
		}
		query := log.Query{From: from, ByOffset: true, MaxBytes: maxBytes}
		if t.log.Cached(query, each) {
			return fault
		}
		query.Shared = t.state.subscriptions.Attached() > 1
		records, err := t.readStored(ctx, query)
		if errors.Is(err, log.ErrTrimmed) {
			t.raiseStart()
			continue
		}
		cached = false
		for i := range records {
			each(&records[i])
		}
		return errors.Join(err, fault)
	}
}

func (t *Topic) readStored(ctx context.Context, query log.Query) ([]segment.Record, error) {
	return log.Await(ctx, func(done func([]segment.Record, error)) { t.log.Read(query, done) })
}
