package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// Collection copies what is live in a mostly dead file to the end of the
// stream, segment by segment, and deletes the file once a checkpoint has
// recorded the copies. A crash in between leaves two good copies.
const (
	collectPause  = time.Second // between passes, while space is not short
	collectGroup  = 1 << 20     // bytes copied in one request
	urgentSpeedup = 8           // of the rate, while space is short
	freeRate      = 1 << 30     // bytes given back to the file system per second, while space is ample
	minRollSize   = 1 << 20     // of an active file that is worth ending early
)

func (s *Store) runCollector(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wakeCollect:
		}
		freed, err := s.collect(ctx)
		if err != nil && ctx.Err() == nil && s.trouble.failure() == nil {
			if !errors.Is(err, segment.ErrFull) {
				s.logger.Warn("collection failed, and will be tried again", "dir", s.dir, "error", err)
			}
			alarm.Wake(s.wakeCollect)
		}
		if freed {
			alarm.Wake(s.wakeCollect)
		}
		// A pass costs a checkpoint, so let garbage gather.
		if (freed && !s.Full() || err != nil) && !alarm.Sleep(ctx, collectPause) {
			return
		}
	}
}

// collect makes one pass, and reports whether it freed a file.
func (s *Store) collect(ctx context.Context) (bool, error) {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	var victims []uint32
	var indexed bool
	err := s.call(func() (err error) {
		victims, err = s.chooseVictims()
		indexed = len(victims) == 0 || slices.Max(victims) < s.indexed.at.file()
		return err
	})
	if err == nil && !indexed {
		err = s.checkpoint()
	}
	var emptied []uint32
	for _, number := range victims {
		if err != nil {
			break
		}
		if err = s.evacuate(ctx, number); err == nil {
			emptied = append(emptied, number)
		} else if errors.Is(err, segment.ErrDamaged) {
			err = s.change([]uint32{number}, func(f *dataFile) { f.stuck = true })
			alarm.Wake(s.wakeCollect)
		}
	}
	if len(emptied) == 0 {
		return false, err
	}
	return true, cmp.Or(s.retire(ctx, emptied), err)
}

// change edits files on the writer.
func (s *Store) change(numbers []uint32, edit func(*dataFile)) error {
	return s.call(func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, number := range numbers {
			edit(s.files.find(number))
		}
		s.retirements.Add(1)
		return nil
	})
}

// chooseVictims returns the files to collect, emptiest first, with no more
// than one file's worth of live records among them. It runs on the writer.
func (s *Store) chooseVictims() ([]uint32, error) {
	worthwhile := func(f *dataFile) bool {
		dead := f.size - f.live
		return f.retired || !f.pinned && !f.stuck && (f.erase || dead >= f.live || s.Full() && dead >= max(f.size/8, 4*vfs.Block))
	}
	if f := s.files.last(); (f.dropped || s.Full()) && worthwhile(f) && f.size >= min(minRollSize, s.tuning.fileSize/2) || f.erase {
		if err := s.roll(); err != nil && !errors.Is(err, segment.ErrFull) {
			return nil, err
		}
	}
	var candidates []*dataFile
	for i := range len(s.files) - 1 {
		if f := &s.files[i]; worthwhile(f) {
			candidates = append(candidates, f)
		}
	}
	slices.SortStableFunc(candidates, func(a, b *dataFile) int { return cmp.Compare(a.live, b.live) })
	var victims []uint32
	live, room := int64(0), s.room(forCollection)
	for _, f := range candidates {
		// Copies that stop halfway would only take more space.
		if live += f.live; live > max(room, vfs.Block) || len(victims) > 0 && live > min(s.tuning.fileSize, room/2) {
			break
		}
		victims = append(victims, f.number)
	}
	return victims, nil
}

// liveChunks visits the records that the index places in a file and that have
// not been dropped, in order of segment and position.
func (s *Store) liveChunks(number uint32, visit func(segment.ID, span) error) error {
	var keys []key
	c := s.index.Cursor()
	each(c, key{space: spaceContents, a: uint64(number)}, 1, func(_ key, value []byte) bool {
		for d := (varint.Decoder{Rest: value}); len(d.Rest) > 0; {
			id := segment.ID{Log: segment.LogID(d.Number()), Epoch: uint32(d.Number()), Counter: uint32(d.Number())}
			keys = append(keys, chunkKey(id, d.Number(), number))
		}
		return true
	})
	slices.SortFunc(keys, func(a, b key) int { return cmp.Or(compareIDs(a.segment(), b.segment()), cmp.Compare(a.c, b.c)) })
	var sp span
	var m summary
	var err error
	keys = slices.Compact(keys)
	for i := 0; i < len(keys) && err == nil; i++ {
		k := keys[i]
		if i == 0 || k.segment() != keys[i-1].segment() {
			m, err = s.summary(k.segment())
		}
		if err == nil && m.end > 0 && c.Get(k.encode()) {
			if sp = parseChunk(k, c.Value(), sp.locs); sp.locs[0].at >= m.since {
				err = visit(k.segment(), sp)
			}
		}
	}
	return cmp.Or(s.indexError(c.Close()), err)
}

// move is a record on its way to the end of the stream.
type move struct {
	header header
	from   address
	body   []byte
}

// mover gathers moves into requests, at a bounded rate.
type mover struct {
	s     *Store
	moves []move
	bytes int
	pacer pacer
}

func (m *mover) add(h *header, from address, body []byte) {
	m.moves, m.bytes = append(m.moves, move{*h, from, body}), m.bytes+h.recordSize()
}

// send writes the gathered records if they make up at least so many bytes.
func (m *mover) send(ctx context.Context, atLeast int) error {
	if m.bytes < atLeast {
		return ctx.Err()
	}
	err := m.s.call(func() (err error) {
		for i := 0; i < len(m.moves) && err == nil; i++ {
			err = m.s.rewrite(&m.moves[i])
		}
		return err
	})
	rate := m.s.tuning.collectRate
	if m.s.Full() {
		rate *= urgentSpeedup
	}
	if err == nil {
		err = m.pacer.wait(ctx, m.bytes, rate)
	}
	clear(m.moves)
	m.moves, m.bytes = m.moves[:0], 0
	return err
}

// evacuate copies everything that is still needed out of a file that the index
// covers. It leaves a file with a damaged live record where it is.
func (s *Store) evacuate(ctx context.Context, number uint32) error {
	var unmoved bool
	if err := s.change([]uint32{number}, func(f *dataFile) { unmoved, f.unmoved = f.unmoved, false }); err != nil {
		return err
	}
	m := mover{s: s}
	err := s.liveChunks(number, func(id segment.ID, sp span) (err error) {
		if !unmoved {
			sp, err = s.notYetMoved(id, sp)
		}
		for err == nil && len(sp.locs) > 0 {
			n := 1
			for n < len(sp.locs) && sp.locs[n].end()-sp.locs[0].at <= collectGroup {
				n++
			}
			if err = s.fetch(id, sp.slice(0, n), 0, m.add); err == nil {
				err = m.send(ctx, collectGroup)
			}
			sp = sp.slice(n, len(sp.locs))
		}
		if rot := (*rotError)(nil); errors.As(err, &rot) {
			s.noteRot(id, rot.at)
		}
		return err
	})
	if err != nil {
		return err
	}
	c := s.index.Cursor()
	each(c, key{space: spaceControl, a: uint64(number)}, 1, func(k key, value []byte) bool {
		var h header
		if h.parse(value, s.seed) {
			m.add(&h, addressOf(number, int64(k.b)), nil)
		}
		err = m.send(ctx, collectGroup)
		return err == nil
	})
	if err = cmp.Or(s.indexError(c.Close()), err); err != nil {
		return err
	}
	return m.send(ctx, 1)
}

// notYetMoved leaves out the leading records that an interrupted pass has
// already copied to a later file.
func (s *Store) notYetMoved(id segment.ID, sp span) (span, error) {
	f := finder{s: s, id: id, since: addressOf(sp.locs[0].at.file()+1, 0)}
	for len(sp.locs) > 0 {
		later, err := f.find(sp.first)
		if rot := (*rotError)(nil); errors.As(err, &rot) || errors.Is(err, segment.ErrNotHeld) {
			break
		} else if err != nil {
			return sp, err
		}
		sp = sp.slice(int(min(later.end(), sp.end())-sp.first), len(sp.locs))
	}
	return sp, nil
}

// rewrite writes a record again if it is still needed. It runs on the writer.
func (s *Store) rewrite(mv *move) error {
	h := &mv.header
	var m *summary
	if h.kind == kindFence {
		l, err := s.logState(h.id.Log)
		if err != nil {
			return err
		}
		m = &l.summary
	} else {
		st, err := s.segmentState(h.id)
		if err != nil {
			return err
		}
		m = &st.summary
	}
	if !s.needed(h, mv.from, m) {
		return nil
	}
	class := forCollection
	if h.kind != kindData {
		class = forDrop
	}
	at, err := s.makeRoom(h.recordSize(), class)
	if err != nil {
		return err
	}
	return s.check(s.apply(h, at, s.batch.add(h, mv.body, s.seed)))
}

// needed reports whether a rebuild of the index would miss a record.
func (s *Store) needed(h *header, at address, m *summary) bool {
	switch {
	case h.kind == kindData:
		return m.end > 0 && at >= m.since
	case h.since != m.since:
		return false
	case m.end > 0:
		// A segment that began again repeats its drop in every record.
		return h.kind == kindFence
	}
	// A drop, or the removal of a fence, outlasts the records that it ends.
	others := s.files.count(m.born, m.since.file())
	if m.born <= at.file() && at.file() <= m.since.file() {
		others--
	}
	return others > 0
}

// retire deletes evacuated files, after a checkpoint that leaves them out.
func (s *Store) retire(ctx context.Context, numbers []uint32) error {
	if err := cmp.Or(s.change(numbers, func(f *dataFile) { f.retired = true }), s.checkpoint()); err != nil {
		return err
	}
	var p pacer
	pause := func(freed int) bool {
		ample := !s.Full() && s.Usage().Free > int64(len(numbers))*s.tuning.fileSize
		return ample && p.wait(ctx, freed, freeRate) == nil
	}
	// The files stay listed until they are durably gone, or a merge might
	// forget a drop that a rebuild needs.
	for _, number := range numbers {
		if err := s.fs.RemoveSlowly(s.dataPath(number), pause); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.trouble.clearMissing(number)
	}
	if err := s.check(s.fs.SyncDir(s.dir)); err != nil {
		return err
	}
	return s.call(func() error {
		s.mu.Lock()
		s.files = slices.DeleteFunc(s.files, func(f dataFile) bool {
			gone := slices.Contains(numbers, f.number)
			if gone {
				s.written -= f.size
				s.attempt.written -= f.size
			}
			return gone
		})
		s.mu.Unlock()
		s.measure()
		return nil
	})
}

// pacer holds work to a rate.
type pacer struct{ due time.Time }

// wait accounts for so many bytes done.
func (p *pacer) wait(ctx context.Context, bytes, perSecond int) error {
	now := time.Now()
	if earliest := now.Add(-10 * time.Millisecond); p.due.Before(earliest) {
		p.due = earliest
	}
	p.due = p.due.Add(time.Duration(float64(bytes) / float64(perSecond) * float64(time.Second)))
	alarm.Sleep(ctx, p.due.Sub(now))
	return ctx.Err()
}
