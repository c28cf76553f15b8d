package store

import (
	"bytes"
	"slices"
	"sort"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// cached is a summary in memory. It stays until it is in the index and has
// gone unused for a while.
type cached struct {
	summary
	changed address // of the last record applied to it
	used    uint64  // Store.work when it was last needed
}

type logState struct {
	cached
	segments []*segmentState // those in memory
}

type segmentState struct {
	cached
	id      segment.ID
	log     *logState
	spans   []span // records that the index does not have yet
	starved bool   // its last append was refused for lack of space
	// Where its latest ack waits, so that the next can join it.
	ackBatch uint64
	ackIndex int
}

// control is a fence or drop record that the index does not have yet.
type control struct {
	at     address
	record []byte
}

// Estimates of what the next checkpoint writes.
const (
	indexBytesPerSummary = 128
	indexBytesPerRecord  = 8
)

// The methods in this file are for the writer, and for Open before it.

func (s *Store) logState(id segment.LogID) (*logState, error) {
	l := s.logs[id]
	if l == nil {
		m, err := s.lookup(logKey(id))
		if err != nil {
			return nil, err
		}
		l = &logState{cached: cached{summary: m}}
		s.logs[id] = l
	}
	l.used = s.work
	return l, nil
}

func (s *Store) segmentState(id segment.ID) (*segmentState, error) {
	st := s.segments[id]
	if st == nil {
		l, err := s.logState(id.Log)
		if err != nil {
			return nil, err
		}
		m, err := s.lookup(segmentKey(id))
		if err != nil {
			return nil, err
		}
		st = &segmentState{cached: cached{summary: m}, id: id, log: l}
		l.segments = append(l.segments, st)
		s.work++
		s.mu.Lock()
		s.segments[id] = st
		s.mu.Unlock()
	}
	st.used, st.log.used = s.work, s.work
	return st, nil
}

// apply brings the state up to date with the record at an address.
func (s *Store) apply(h *header, at address, record []byte) error {
	if h.kind == kindFence {
		l, err := s.logState(h.id.Log)
		if err != nil {
			return err
		}
		if h.since > l.since {
			l.since, l.end = h.since, uint64(h.id.Epoch)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.noteRecord(&l.cached, h, at, record)
		return nil
	}
	st, err := s.segmentState(h.id)
	if err != nil {
		return err
	}
	return s.applyTo(st, h, at, record)
}

// applyTo is apply for data or a drop, whose segment is at hand.
func (s *Store) applyTo(st *segmentState, h *header, at address, record []byte) error {
	if h.since > st.since {
		if err := s.forget(st, h.since); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteRecord(&st.cached, h, at, record)
	if h.kind != kindData {
		return nil
	}
	if h.position >= st.end {
		st.first, st.end, st.bytes = h.first, h.position+1, h.bytes
	}
	st.confirmed, st.doubt = max(st.confirmed, h.confirmed), max(st.doubt, h.doubt)
	st.add(h.position, location{at, h.offset, h.bodySize, h.entries, h.size})
	return nil
}

func (s *Store) noteRecord(c *cached, h *header, at address, record []byte) {
	if c.changed < s.attempt.at || c.changed == 0 {
		s.indexDebt += indexBytesPerSummary
	}
	s.indexDebt += indexBytesPerRecord
	s.work++
	c.changed = at
	if c.born == 0 {
		c.born = at.file()
	}
	s.files.last().live += int64(len(record))
	if h.kind != kindData {
		s.controls = append(s.controls, control{at, bytes.Clone(record)})
		s.indexDebt += indexBytesPerSummary
	}
}

func (st *segmentState) add(position uint64, l location) {
	for i := len(st.spans) - 1; i >= 0; i-- {
		if sp := &st.spans[i]; sp.end() == position {
			sp.locs = append(sp.locs, l)
			return
		}
	}
	st.spans = append(st.spans, span{position, append(make([]location, 0, 4), l)})
}

// forget drops what a segment holds, and counts its bytes as dead.
func (s *Store) forget(st *segmentState, since address) error {
	dead := map[uint32]int64{}
	count := func(sp span) {
		for _, l := range sp.locs {
			dead[l.at.file()] += l.size()
		}
	}
	for _, sp := range st.spans {
		count(sp)
	}
	if st.end > 0 {
		var sp span
		c := s.index.Cursor()
		each(c, chunkKey(st.id, 0, 0), 2, func(k key, value []byte) bool {
			// A checkpoint in progress may have added what spans still has.
			if sp = parseChunk(k, value, sp.locs); sp.locs[0].at >= st.since && sp.locs[0].at < s.indexed.at {
				count(sp)
			}
			return true
		})
		if err := s.indexError(c.Close()); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for number, size := range dead {
		if f := s.files.find(number); f != nil {
			f.live, f.dropped, f.stuck = max(f.live-size, 0), true, false
			f.erase = f.erase || s.erasing
		}
	}
	st.summary, st.spans, st.ackBatch = summary{since: since, born: st.born}, nil, 0
	s.drops.Add(1)
	s.trouble.clearRot(st.id)
	return nil
}

// trim lets go of what the index now has, and of summaries long unused.
func (s *Store) trim() {
	idle := func(c *cached) bool { return c.changed < s.indexed.at && s.work-c.used >= 2*s.tuning.checkpointWork }
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, l := range s.logs {
		l.segments = slices.DeleteFunc(l.segments, func(st *segmentState) bool {
			if !idle(&st.cached) {
				st.trim(s.indexed.at)
				return false
			}
			delete(s.segments, st.id)
			return true
		})
		if len(l.segments) == 0 && idle(&l.cached) {
			delete(s.logs, id)
		}
	}
	s.controls = slices.DeleteFunc(s.controls, func(c control) bool { return c.at < s.indexed.at })
}

// trim removes locations below an address. The span at the segment's end keeps
// its memory if it was making use of it.
func (st *segmentState) trim(below address) {
	kept := st.spans[:0]
	for _, sp := range st.spans {
		n := sort.Search(len(sp.locs), func(i int) bool { return sp.locs[i].at >= below })
		rest := sp.slice(n, len(sp.locs))
		if cap(sp.locs) > 4*len(sp.locs)+8 {
			sp.locs = nil
		}
		if rest.locs = append(sp.locs[:0], rest.locs...); len(rest.locs) > 0 || rest.end() == st.end {
			kept = append(kept, rest)
		}
	}
	clear(st.spans[len(kept):])
	st.spans = kept
}
