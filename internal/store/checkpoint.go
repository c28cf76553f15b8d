package store

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store/sorted"
	"github.com/longhaul-mq/longhaul/internal/varint"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const contentsPart = 4 << 10 // bytes in one spaceContents value

// mark is a moment in the life of the writer.
type mark struct {
	at      address
	written int64
	work    uint64
}

// checkpoints is the writer's state for them.
type checkpoints struct {
	indexed        mark // the index has everything before it
	attempt        mark // of the last checkpoint begun
	indexDebt      int64
	running        bool
	waiting        []func(error) // for a checkpoint that has not begun
	checkpointDone chan *checkpoint
}

// checkpoint is a copy of what changed before a mark. It shares the locations,
// which do not change until it is finished.
type checkpoint struct {
	mark
	note     []byte
	debt     int64
	logs     []savedLog
	segments []savedSegment
	spans    []span
	controls []control
	waiting  []func(error)
	err      error
}

type savedLog struct {
	id segment.LogID
	summary
}

type savedSegment struct {
	id segment.ID
	summary
	from, to int // in checkpoint.spans
}

func (s *Store) checkpointDue() bool {
	return s.written-s.attempt.written >= s.tuning.checkpointBytes || s.work-s.attempt.work >= s.tuning.checkpointWork
}

// considerCheckpoint starts a checkpoint if one is due or wanted. If the last
// is still running when the next is due, the writer waits: that bounds both
// memory and the replay after a crash.
func (s *Store) considerCheckpoint() {
	due := s.checkpointDue()
	if due && s.running {
		s.finishCheckpoint(<-s.checkpointDone)
	}
	if !s.running && (due || len(s.waiting) > 0) {
		s.startCheckpoint()
	}
}

// checkpoint waits until the index has all that was written before the call.
func (s *Store) checkpoint() error {
	result := make(chan error, 1)
	err := s.call(func() error {
		s.waiting = append(s.waiting, func(err error) { result <- err })
		return nil
	})
	if err != nil {
		return err
	}
	return <-result
}

func (s *Store) startCheckpoint() {
	s.flush()
	c := s.snapshot()
	c.waiting, s.waiting, s.running = s.waiting, nil, true
	s.batch.then(func(err error) {
		go func() {
			if c.err = err; err == nil {
				c.err = s.commit(c)
			}
			s.checkpointDone <- c
		}()
	}, nil)
	s.flush()
}

func (s *Store) lastCheckpoint() {
	if s.running {
		s.finishCheckpoint(<-s.checkpointDone)
	}
	if s.flush(); s.next != s.indexed.at || len(s.waiting) > 0 {
		s.startCheckpoint()
		s.finishCheckpoint(<-s.checkpointDone)
	}
}

func (s *Store) snapshot() *checkpoint {
	s.attempt = mark{s.next, s.written, s.work}
	c := &checkpoint{mark: s.attempt, note: s.appendNote(nil), debt: s.indexDebt, controls: slices.Clone(s.controls)}
	c.segments, c.spans = make([]savedSegment, 0, len(s.segments)), make([]span, 0, len(s.segments))
	for id, l := range s.logs {
		if l.changed >= s.indexed.at {
			c.logs = append(c.logs, savedLog{id, l.summary})
		}
		for _, st := range l.segments {
			if st.changed >= s.indexed.at {
				from := len(c.spans)
				c.spans = append(c.spans, st.spans...)
				c.segments = append(c.segments, savedSegment{st.id, st.summary, from, len(c.spans)})
			}
		}
	}
	return c
}

// commit adds a checkpoint to the index. Everything before it must be synced.
func (s *Store) commit(c *checkpoint) error {
	slices.SortFunc(c.logs, func(a, b savedLog) int { return cmp.Compare(a.id, b.id) })
	slices.SortFunc(c.segments, func(a, b savedSegment) int { return compareIDs(a.id, b.id) })
	err := s.space.reserve.spend(c.debt+2*vfs.Block, func() error { return s.index.Commit(c.note, c.write) })
	if vfs.IsFull(err) {
		return segment.ErrFull
	}
	return s.check(err)
}

func (s *Store) finishCheckpoint(c *checkpoint) {
	s.running = false
	if c.err == nil {
		s.indexed = c.mark
		s.indexDebt -= c.debt
		s.trim()
		alarm.Wake(s.wakeMerge)
	}
	for _, done := range c.waiting {
		done(c.err)
	}
}

// write gives the checkpoint's items in key order.
func (c *checkpoint) write(w *sorted.Writer) {
	contents := c.writeChunks(w)
	for _, ctl := range c.controls {
		w.Add(key{space: spaceControl, a: uint64(ctl.at.file()), b: uint64(ctl.at.offset())}.encode(), ctl.record)
	}
	for _, file := range slices.Sorted(maps.Keys(contents)) {
		for i, part := range contents[file] {
			w.Add(key{space: spaceContents, a: uint64(file), b: uint64(c.at), c: uint64(i)}.encode(), part)
		}
	}
	var value []byte
	for i := range c.logs {
		value = c.logs[i].appendTo(value[:0])
		w.Add(logKey(c.logs[i].id).encode(), value)
	}
	for i := range c.segments {
		value = c.segments[i].appendTo(value[:0])
		w.Add(segmentKey(c.segments[i].id).encode(), value)
	}
}

// writeChunks returns the spaceContents values that list the chunks, by file.
func (c *checkpoint) writeChunks(w *sorted.Writer) map[uint32][][]byte {
	contents := map[uint32][][]byte{}
	var chunks []span
	var value []byte
	order := func(a, b span) int {
		return cmp.Or(cmp.Compare(a.end(), b.end()), cmp.Compare(a.locs[0].at.file(), b.locs[0].at.file()))
	}
	for i := range c.segments {
		seg := &c.segments[i]
		chunks = chunks[:0]
		for _, sp := range c.spans[seg.from:seg.to] {
			for len(sp.locs) > 0 {
				n := sp.chunkLength()
				chunks, sp = append(chunks, sp.slice(0, n)), sp.slice(n, len(sp.locs))
			}
		}
		// Of two copies with the same key, the longer holds all of the shorter.
		slices.SortFunc(chunks, func(a, b span) int { return cmp.Or(order(a, b), cmp.Compare(a.first, b.first)) })
		for _, chunk := range slices.CompactFunc(chunks, func(a, b span) bool { return order(a, b) == 0 }) {
			k := chunkKey(seg.id, chunk.end(), chunk.locs[0].at.file())
			value = appendChunk(value[:0], chunk.locs)
			w.Add(k.encode(), value)

			parts := contents[k.d]
			if len(parts) == 0 || len(parts[len(parts)-1]) >= contentsPart {
				parts = append(parts, make([]byte, 0, contentsPart+64))
				contents[k.d] = parts
			}
			last := &parts[len(parts)-1]
			*last = varint.Append(*last, k.a, uint64(seg.id.Epoch), uint64(seg.id.Counter), k.c)
		}
	}
	return contents
}

// appendNote encodes what a checkpoint saves besides index items.
func (s *Store) appendNote(b []byte) []byte {
	b = varint.Append(b, uint64(s.seed), uint64(s.next), uint64(s.loss.doubt), bit(s.loss.fences), uint64(s.loss.uncounted))
	for _, f := range s.files {
		if !f.retired {
			b = varint.Append(b, uint64(f.number), uint64(f.size), uint64(f.live), bit(f.pinned), bit(f.erase))
		}
	}
	return b
}

// restoreNote reports false, and changes nothing, if the note is not this
// store's.
func (s *Store) restoreNote(b []byte) bool {
	d := varint.Decoder{Rest: b}
	if seed(d.Number()) != s.seed {
		return false
	}
	s.next = address(d.Number())
	s.loss = loss{doubt: address(d.Number()), fences: d.Number() == 1, uncounted: uint32(d.Number())}
	for len(d.Rest) > 0 {
		s.files = append(s.files, dataFile{number: uint32(d.Number()), size: int64(d.Number()), live: int64(d.Number()), pinned: d.Number() == 1, erase: d.Number() == 1})
		s.written += s.files.last().size
	}
	return true
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// runMerges keeps the index's runs few. A merge that finds no room is tried
// again after the next checkpoint.
func (s *Store) runMerges(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.wakeMerge:
		}
		for merged := true; merged && s.trouble.failure() == nil; {
			s.mu.RLock()
			files := slices.Clone(s.files)
			s.mu.RUnlock()
			var err error
			merged, err = s.index.Merge(ctx, s.space.free.Load()/2+s.tuning.fileSize/8, files.worthKeeping)
			if ctx.Err() == nil && !vfs.IsFull(err) {
				_ = s.check(s.indexError(err))
			}
		}
	}
}
