package sim

import (
	"bytes"
	"errors"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// oracle is what the log has promised so far.
type oracle struct {
	// history holds every confirmed record, by position.
	history []segment.Record
	// owners are those that became ready.
	owners []*owner
	// expendable is the position below which retention may have freed records.
	expendable uint64
	// changed says that this step touched the metadata or took data off a disk.
	// No other step can break what check looks at.
	changed bool
}

func edgeAfter(r *segment.Record) log.Edge {
	return log.Edge{Position: r.Position + 1, Offset: r.Offset + uint64(r.Entries), Checkpoint: r.Checkpoint, Time: r.Time}
}

func same(a, b *segment.Record) bool {
	return a != nil && edgeAfter(a) == edgeAfter(b) && a.Entries == b.Entries && bytes.Equal(a.Body, b.Body)
}

func (w *world) edgeAt(position uint64) log.Edge {
	if position == 0 {
		return log.Edge{}
	}
	return edgeAfter(&w.history[position-1])
}

// enough counts stores and their true regions against a rule.
func enough(rule log.Rule, holders []*store) bool {
	regions := make([]string, 0, log.MaxEnsemble)
	for _, s := range holders {
		if !slices.Contains(regions, s.region) {
			regions = append(regions, s.region)
		}
	}
	return len(holders) >= rule.Acks && len(regions) >= rule.Regions
}

func (w *world) retainedFrom() uint64 {
	if len(w.etcd.sealed) > 0 {
		return w.etcd.sealed[0].First
	}
	if open := w.etcd.head().Open; open != nil {
		return open.First
	}
	return 0
}

// segmentAt is where a new owner would look for a retained position.
func (w *world) segmentAt(position uint64) *log.Segment {
	for i := range w.etcd.sealed {
		if position < w.etcd.sealed[i].End.Position {
			return &w.etcd.sealed[i]
		}
	}
	open := w.etcd.head().Open
	if open == nil {
		w.failf("confirmed position %d is in no segment", position)
	}
	return open
}

// checkHeld requires a quorum of synced copies of a record in a segment. A store
// holds a gap-free prefix by one writer, so that covers the records before it.
func (w *world) checkHeld(s *log.Segment, r *segment.Record) {
	holders := make([]*store, 0, log.MaxEnsemble)
	for _, m := range s.Ensemble {
		if st := w.byID[m.Store]; same(st.copyOf(s.ID).at(r.Position), r) {
			holders = append(holders, st)
		}
	}
	if s.Rule != w.rule && s.Rule != w.fallback || !enough(s.Rule, holders) {
		w.failf("confirmed record %q needs %v, and is synced on %d of the stores of segment %s", r.Body, s.Rule, len(holders), describe(s))
	}
}

// stored returns what the published segments hold at a position.
func (w *world) stored(position uint64) *segment.Record {
	s := w.segmentAt(position)
	for _, m := range s.Ensemble {
		if r := w.byID[m.Store].copyOf(s.ID).at(position); r != nil {
			return r
		}
	}
	w.failf("position %d is on no store of segment %s", position, describe(s))
	return nil
}

func (o *owner) recordAt(position uint64) *segment.Record {
	if position < o.start || position-o.start >= uint64(len(o.appended)) {
		return nil
	}
	return &o.appended[position-o.start]
}

// extendHistory takes in the records that a confirmation or a seal has made final.
func (w *world) extendHistory(end uint64) {
	for position := uint64(len(w.history)); position < end; position++ {
		r, before := w.stored(position), w.edgeAt(position)
		if !slices.ContainsFunc(w.owners, func(o *owner) bool { return same(o.recordAt(position), r) }) {
			w.failf("nobody appended %q at position %d", r.Body, position)
		}
		if r.Offset != before.Offset || r.Time < before.Time || r.Checkpoint != before.Checkpoint && r.Checkpoint != position {
			w.failf("record %+v does not follow %+v", r, before)
		}
		w.checkHeld(w.segmentAt(position), r)
		w.history = append(w.history, *r)
	}
}

func (w *world) checkConfirmed(o *owner, edge log.Edge) {
	if o.closed != nil || edge.Position < o.confirmed.Position || edge.Position > o.next.Position {
		w.failf("epoch %d confirms below %d, after %d, with %d appended (closed: %v)", o.epoch, edge.Position, o.confirmed.Position, o.next.Position, o.closed)
	}
	for _, other := range w.owners {
		if other.claimed > o.claimed && edge.Position > other.start || other.claimed < o.claimed && other.confirmed.Position > o.start {
			w.failf("of epochs %d and %d, the earlier confirmed records that the later lacks", o.epoch, other.epoch)
		}
		if other != o && other.epoch == o.epoch && (other.claimed == o.claimed || !o.woken && !other.woken) {
			w.failf("epoch %d has two owners", o.epoch)
		}
	}
	w.extendHistory(edge.Position)
	for position := max(o.start, o.confirmed.Position); position < edge.Position; position++ {
		if r := o.recordAt(position); !same(r, &w.history[position]) {
			w.failf("%q is confirmed where the log has %q", r.Body, w.history[position].Body)
		}
	}
	if edge != w.edgeAt(edge.Position) {
		w.failf("epoch %d confirms edge %+v, not %+v", o.epoch, edge, w.edgeAt(edge.Position))
	}
}

func (w *world) checkRead(o *owner, q log.Query, records []segment.Record, err error) {
	if err != nil {
		limit := w.expendable
		if q.ByOffset {
			limit = w.edgeAt(limit).Offset
		}
		if errors.Is(err, log.ErrTrimmed) && q.From >= limit {
			w.failf("read %+v is refused as trimmed, and only what is below %d may be", q, limit)
		}
		return
	}
	if len(records) == 0 {
		w.failf("read %+v gave neither records nor an error", q)
	}
	first, size := &records[0], 0
	if q.ByOffset && (q.From < first.Offset || q.From >= first.EndOffset()) || !q.ByOffset && first.Position != q.From {
		w.failf("read %+v starts at %+v", q, first)
	}
	for i := range records {
		position := first.Position + uint64(i)
		if position >= o.confirmed.Position || !same(&records[i], &w.history[position]) {
			w.failf("epoch %d reads %q at position %d, which is not what was confirmed", o.epoch, records[i].Body, position)
		}
		if size += len(records[i].Body); i > 0 && size > q.MaxBytes {
			w.failf("read %+v gave %d bytes", q, size)
		}
	}
}

// check compares the metadata and the disks with the history.
func (w *world) check() {
	head := w.etcd.head()
	if !w.changed || head.Deleted {
		return
	}
	w.changed = false
	next := w.retainedFrom()
	if next > w.expendable {
		w.failf("the log starts at %d, and only what is below %d may be freed", next, w.expendable)
	}
	follows := func(s *log.Segment) {
		if s.First != next || s.FirstOffset != w.edgeAt(next).Offset {
			w.failf("segment %s at offset %d does not follow %+v", describe(s), s.FirstOffset, w.edgeAt(next))
		}
	}
	for i := range w.etcd.sealed {
		s := &w.etcd.sealed[i]
		follows(s)
		w.checkSealed(s)
		next = s.End.Position
	}
	if head.Open != nil {
		follows(head.Open)
	}
	if end := uint64(len(w.history)); end > next {
		w.checkHeld(w.segmentAt(end-1), &w.history[end-1])
	}
}

func (w *world) checkSealed(s *log.Segment) {
	w.extendHistory(s.End.Position)
	var size int64
	for _, r := range w.history[s.First:s.End.Position] {
		size += int64(len(r.Body))
	}
	if s.End.Position == s.First || s.End != w.edgeAt(s.End.Position) || s.Bytes != size {
		w.failf("segment %s is sealed at %+v with %d bytes, not at %+v with %d", describe(s), s.End, s.Bytes, w.edgeAt(s.End.Position), size)
	}
	last := &w.history[s.End.Position-1]
	w.checkHeld(s, last)
	for _, m := range s.Ensemble {
		if c := w.byID[m.Store].copyOf(s.ID); m.Whole && (c.at(s.First) == nil || !same(c.at(last.Position), last)) {
			w.failf("%s is marked whole and lacks part of segment %s", m.Store, describe(s))
		}
	}
}
