package store

import (
	"fmt"
	"hash/crc32"
	"math"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// This file decides requests. It runs on the writer goroutine.

func (s *Store) append(a *segment.Append, acker segment.Acker) {
	var st *segmentState
	err := s.trouble.failure()
	if err == nil {
		st, err = s.segmentState(a.Segment)
	}
	if err == nil {
		err = s.admit(st, a)
	}
	if err == nil && a.Record.Position >= st.end {
		err = s.writeData(st, a)
		st.starved = err != nil
	}
	if err != nil {
		s.batch.refuse(st, acker, a, err)
		return
	}
	s.batch.ack(st, acker, a.Record.Position)
}

// admit says why an append must be refused, if it must.
func (s *Store) admit(st *segmentState, a *segment.Append) error {
	first, next, r := a.First, a.First, &a.Record
	if st.end > 0 {
		first, next = st.first, st.end
	}
	switch {
	case len(r.Body) > segment.MaxBody:
		return fmt.Errorf("a record of %d bytes is over the limit of %d", len(r.Body), segment.MaxBody)
	case r.Position == math.MaxUint64:
		return fmt.Errorf("position %d is out of range", r.Position)
	case !a.Copy && uint64(a.Segment.Epoch) < st.log.end:
		return segment.ErrFenced
	case !a.Copy && s.loss.fences:
		return fmt.Errorf("%w: it may have lost a fence", segment.ErrDamaged)
	case r.Position >= first && r.Position <= next:
		return nil
	case st.starved:
		// The gap is the store's doing: these were in flight behind a refusal.
		return segment.ErrFull
	case s.loss.hides(&st.summary):
		return errHidden
	}
	return segment.ErrGap
}

func (s *Store) writeData(st *segmentState, a *segment.Append) error {
	r := &a.Record
	h := header{
		kind: kindData, id: a.Segment, since: st.since,
		position: r.Position, first: a.First, offset: r.Offset, checkpoint: r.Checkpoint, confirmed: a.Confirmed,
		time: r.Time, bytes: st.bytes + int64(len(r.Body)), entries: r.Entries,
		bodySize: uint32(len(r.Body)), bodySum: crc32.Checksum(r.Body, castagnoli),
	}
	if st.end > 0 {
		h.first = st.first
	}
	if !a.Copy {
		h.doubt = s.loss.doubt
	}
	class := forEntries
	if r.Entries == 0 {
		class = forState
	}
	at, err := s.makeRoom(maxRecordHeader+len(r.Body), class)
	if err != nil {
		return err
	}
	return s.check(s.applyTo(st, &h, at, s.batch.add(&h, r.Body, s.seed)))
}

// writeControl writes a new fence or drop.
func (s *Store) writeControl(k kind, id segment.ID, c class) error {
	at, err := s.makeRoom(maxRecordHeader, c)
	if err != nil {
		return err
	}
	h := header{kind: k, id: id, since: at, confirmed: 1}
	return s.check(s.apply(&h, at, s.batch.add(&h, nil, s.seed)))
}

func (s *Store) fence(id segment.ID, epoch uint32) (segment.Fenced, error) {
	st, err := s.segmentState(id)
	switch {
	case err != nil:
	case uint64(epoch) < st.log.end:
		err = segment.ErrFenced
	case uint64(epoch) > st.log.end:
		err = s.writeControl(kindFence, segment.ID{Log: id.Log, Epoch: epoch}, forFence)
	}
	if err != nil {
		return segment.Fenced{}, err
	}
	if s.loss.hides(&st.summary) {
		return segment.Fenced{}, errHidden
	}
	return segment.Fenced{End: st.end, Confirmed: st.confirmed, Bytes: st.bytes}, nil
}

func (s *Store) drop(ids []segment.ID) error {
	defer alarm.Wake(s.wakeCollect)
	for _, id := range ids {
		st, err := s.segmentState(id)
		if err == nil && st.end > 0 {
			err = s.writeControl(kindDrop, id, forDrop)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) dropLog(log segment.LogID) error {
	l, err := s.logState(log)
	if err != nil {
		return err
	}
	var ids []segment.ID
	for _, st := range l.segments {
		ids = append(ids, st.id)
	}
	c := s.index.Cursor()
	each(c, segmentKey(segment.ID{Log: log}), 1, func(k key, _ []byte) bool {
		ids = append(ids, k.segment())
		return true
	})
	if err := s.indexError(c.Close()); err != nil {
		return err
	}
	if err := s.drop(ids); err != nil || l.end == 0 {
		return err
	}
	return s.writeControl(kindFence, segment.ID{Log: log}, forDrop)
}
