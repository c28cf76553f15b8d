package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const (
	maxReadGap     = 16 << 10 // between records that one pread fetches
	maxReadSpan    = 4 << 20  // of one pread, unless one record is larger
	maxReadRecords = 64 << 10 // in one answer
	readAttempts   = 16
)

// Read returns consecutive synced records, at least one, with their checksums
// verified. The caller owns them.
func (s *Store) Read(r segment.Read) ([]segment.Record, error) {
	for attempt := 1; ; attempt++ {
		removals := s.removals()
		records, err := s.read(r)
		if len(records) > 0 {
			return records, nil
		}
		// A stopped store may hold more, on disk, than its index can show.
		var rot *rotError
		unlocated := errors.Is(err, segment.ErrNotHeld) || errors.As(err, &rot) && rot.at == 0
		if failure := s.trouble.failure(); failure != nil && unlocated {
			return nil, failure
		}
		// What looks like damage may have been dropped or moved meanwhile.
		if errors.Is(err, segment.ErrDamaged) && removals != s.removals() {
			if attempt < readAttempts {
				continue
			}
		} else if rot != nil {
			s.noteRot(r.Segment, rot.at)
		}
		return nil, err
	}
}

func (s *Store) removals() uint64 { return s.drops.Load() + s.retirements.Load() }

// rotError says that a record which the store should hold cannot be read.
type rotError struct {
	id       segment.ID
	position uint64
	at       address // 0 if the index has no location for it
}

func (e *rotError) Error() string {
	return fmt.Sprintf("%v: record %d of segment %v is unreadable", segment.ErrDamaged, e.position, e.id)
}

func (e *rotError) Unwrap() error { return segment.ErrDamaged }

// read returns the records up to the first problem, and that problem.
func (s *Store) read(r segment.Read) ([]segment.Record, error) {
	m, err := s.summary(r.Segment)
	if err != nil {
		return nil, err
	}
	f := finder{s: s, id: r.Segment, since: m.since}
	from, below := r.From, min(r.Below, m.end)
	if r.ByOffset {
		if from, err = f.positionOf(r.From, m.first, below, s.marks.of(r.Segment, r.From).Load()); err != nil {
			return nil, err
		}
	}
	if from < m.first || from >= below {
		if from >= m.end && s.loss.hides(&m) {
			return nil, errHidden
		}
		return nil, segment.ErrNotHeld
	}
	wanted, err := f.gather(from, below, r.MaxBytes)
	if len(wanted.locs) == 0 {
		return nil, err
	}
	if r.ByOffset {
		s.marks.of(r.Segment, wanted.locs[len(wanted.locs)-1].endOffset()).Store(wanted.end())
	}
	records := make([]segment.Record, 0, len(wanted.locs))
	collect := func(h *header, _ address, body []byte) {
		records = append(records, segment.Record{Position: h.position, Offset: h.offset, Entries: h.entries, Checkpoint: h.checkpoint, Time: h.time, Body: body})
	}
	for len(wanted.locs) > 0 && wanted.sparse() && s.fetchFromBlock(r.Segment, wanted.first, wanted.locs[0], collect) {
		wanted = wanted.slice(1, len(wanted.locs))
	}
	err = s.fetch(r.Segment, wanted, 0, collect)
	return records, err
}

func (s *Store) summary(id segment.ID) (summary, error) {
	s.mu.RLock()
	if st := s.segments[id]; st != nil {
		defer s.mu.RUnlock()
		return st.summary, nil
	}
	s.mu.RUnlock()
	return s.lookup(segmentKey(id))
}

// bookmarks are the positions at which recent reads ended, where their readers are
// likely to go on. They are only guesses, so a collision costs a step of a search.
type bookmarks [1024]atomic.Uint64

func (b *bookmarks) of(id segment.ID, offset uint64) *atomic.Uint64 {
	const spread = 0x9e3779b97f4a7c15
	return &b[(uint64(id.Log)+offset)*spread>>32%uint64(len(b))]
}

// finder locates the records of one segment.
type finder struct {
	s     *Store
	id    segment.ID
	since address    // it ignores copies below this
	last  span       // its last answer
	locs  []location // the memory of that
}

// find returns synced records around a position below the segment's end. It
// answers segment.ErrNotHeld if that one is not synced yet.
func (f *finder) find(position uint64) (span, error) {
	if f.last.holds(position) {
		return f.last, nil
	}
	for {
		// A search that overlaps a move can miss both copies: the new one while
		// it is unsynced, and then the old one because its file is retired.
		retirements := f.s.retirements.Load()
		sp, err := f.search(position)
		if f.last = sp; err == nil || retirements == f.s.retirements.Load() {
			return sp, err
		}
	}
}

func (f *finder) search(position uint64) (span, error) {
	found, unsynced := f.inMemory(position)
	if found.holds(position) {
		return found, nil
	}
	// Memory is trimmed only after the index has grown, so this misses nothing.
	c := f.s.index.Cursor()
	each(c, chunkKey(f.id, position+1, 0), 2, func(k key, value []byte) bool {
		if k.c-position > maxChunk {
			return false
		}
		if k.d < f.since.file() {
			return true
		}
		sp := parseChunk(k, value, f.locs)
		if f.locs = sp.locs; sp.holds(position) && sp.locs[0].at >= f.since && f.s.hasFile(k.d) {
			found = sp
		}
		return found.locs == nil
	})
	switch err := f.s.indexError(c.Close()); {
	case err != nil || found.locs != nil:
		return found, err
	case unsynced:
		return span{}, segment.ErrNotHeld
	}
	return span{}, &rotError{id: f.id, position: position}
}

func (f *finder) inMemory(position uint64) (found span, unsynced bool) {
	synced := address(f.s.synced.Load())
	f.s.mu.RLock()
	defer f.s.mu.RUnlock()
	st := f.s.segments[f.id]
	if st == nil {
		return span{}, false
	}
	for _, sp := range slices.Backward(st.spans) {
		if !sp.holds(position) {
			continue
		}
		i := int(position - sp.first)
		if at := sp.locs[i].at; at >= synced {
			unsynced = true
		} else if at >= f.since && f.s.files.readable(at.file()) {
			sp = sp.slice(i, min(i+maxChunk, len(sp.locs)))
			n := sort.Search(len(sp.locs), func(i int) bool { return sp.locs[i].at >= synced })
			f.locs = append(f.locs[:0], sp.locs[:n]...)
			return span{position, f.locs}, false
		}
	}
	return span{}, unsynced
}

func (s *Store) hasFile(number uint32) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.files.readable(number)
}

// positionOf searches positions from low to below high for the record that
// holds an entry, first at a guess. It returns high if the entry comes after them all.
func (f *finder) positionOf(offset, low, high, guess uint64) (uint64, error) {
	// The answer is the first record that ends after the offset.
	beyond, starts := high, uint64(0)
	for low < high {
		middle := low + (high-low)/2
		if guess > low && guess < high {
			middle, guess = guess, 0
		}
		sp, err := f.find(middle)
		if errors.Is(err, segment.ErrNotHeld) {
			high = middle
			continue
		} else if err != nil {
			return 0, err
		}
		sp = sp.slice(0, int(min(sp.end(), high)-sp.first))
		i := sort.Search(len(sp.locs), func(i int) bool { return sp.locs[i].endOffset() > offset })
		if i == len(sp.locs) {
			low = sp.end()
			continue
		}
		high, starts = sp.first+uint64(i), sp.locs[i].offset
		if starts <= offset {
			return high, nil
		}
	}
	if starts > offset {
		return 0, segment.ErrNotHeld
	}
	return beyond, nil
}

// gather locates what a read returns, up to the first problem.
func (f *finder) gather(from, below uint64, maxBytes int) (span, error) {
	wanted := span{first: from}
	for wanted.end() < below {
		sp, err := f.find(wanted.end())
		if err != nil {
			return wanted, err
		}
		for _, l := range sp.locs[wanted.end()-sp.first : min(sp.end(), below)-sp.first] {
			if maxBytes -= int(l.bodySize); maxBytes < 0 && len(wanted.locs) > 0 || len(wanted.locs) == maxReadRecords {
				return wanted, nil
			}
			wanted.locs = append(wanted.locs, l)
		}
	}
	return wanted, nil
}

// fetch reads and verifies records, with one pread for each group that lies
// close together. It stops at the first that is damaged. Bodies are visit's to
// keep.
//
// Finished files are read through the page cache, unless mode says otherwise.
// The active one never is, because it is written past the cache.
func (s *Store) fetch(id segment.ID, sp span, mode vfs.Mode, visit func(h *header, at address, body []byte)) error {
	active := address(s.synced.Load()).file()
	for len(sp.locs) > 0 {
		number, n := sp.locs[0].at.file(), 1
		for n < len(sp.locs) && sp.locs[n].at.file() == number {
			n++
		}
		fileMode := mode
		if number >= active {
			fileMode = vfs.Direct
		}
		if err := s.fetchFromFile(id, sp.slice(0, n), fileMode, visit); err != nil {
			return err
		}
		sp = sp.slice(n, len(sp.locs))
	}
	return nil
}

func (s *Store) fetchFromFile(id segment.ID, sp span, mode vfs.Mode, visit func(*header, address, []byte)) error {
	f, err := s.fs.Open(s.dataPath(sp.locs[0].at.file()), mode)
	if errors.Is(err, fs.ErrNotExist) {
		return &rotError{id, sp.first, sp.locs[0].at}
	} else if err != nil {
		return err
	}
	defer f.Close()
	for len(sp.locs) > 0 && err == nil {
		n := 1
		for ; n < len(sp.locs); n++ {
			// Unsigned, so a step backwards is a large gap too.
			if l := &sp.locs[n]; l.at-sp.locs[n-1].end() > maxReadGap || l.end()-sp.locs[0].at > maxReadSpan {
				break
			}
		}
		err = s.fetchGroup(f, id, sp.slice(0, n), mode, visit)
		sp = sp.slice(n, len(sp.locs))
	}
	return err
}

func (s *Store) fetchGroup(f vfs.File, id segment.ID, sp span, mode vfs.Mode, visit func(*header, address, []byte)) error {
	start, end := sp.locs[0].at.offset(), sp.locs[len(sp.locs)-1].end().offset()
	if mode&vfs.Direct != 0 {
		start, end = roundDown(start), roundUp(end)
	}
	var bodyBytes int64
	for _, l := range sp.locs {
		bodyBytes += int64(l.bodySize)
	}
	// Bodies stay where they were read unless that would pin much else.
	var data, copies []byte
	if end-start+vfs.Block <= bodyBytes+bodyBytes/4 {
		data = vfs.Aligned(int(end - start))
	} else {
		buf := getBuffer(end - start)
		defer buf.release()
		data, copies = buf.b[:end-start], make([]byte, 0, bodyBytes)
	}
	n, err := f.ReadAt(data, start)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var h header
	for i, l := range sp.locs {
		position, record := sp.first+uint64(i), data[min(l.at.offset()-start, int64(n)):n]
		body, ok := s.verify(&h, record, id, position)
		if !ok {
			return &rotError{id, position, l.at}
		}
		if copies != nil {
			copies = append(copies, body...)
			body = slices.Clip(copies[len(copies)-len(body):])
		}
		visit(&h, l.at, body)
	}
	return nil
}

// verify parses the record that should be at a position, and returns its body.
func (s *Store) verify(h *header, record []byte, id segment.ID, position uint64) ([]byte, bool) {
	if !h.parse(record, s.seed) || h.kind != kindData || h.id != id || h.position != position {
		return nil, false
	}
	return h.body(record)
}
