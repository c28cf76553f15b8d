package store

import (
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const (
	blockBytes = 32 << 10
	blockSlots = 256
)

// blockCache has pieces of the active file, which the page cache cannot hold. When a
// broker dies, the last records of all its topics are read, and they lie side by side.
// It has only synced bytes, which never change.
type blockCache struct {
	slots [blockSlots]block
	used  atomic.Bool
}

type block struct {
	// mu is held while the block is read, so that its other readers wait for that.
	mu  sync.Mutex
	at  address
	buf *buffer
}

// expire empties a cache that was not used since the last call.
func (c *blockCache) expire() {
	if c.used.Swap(false) {
		return
	}
	for i := range c.slots {
		if b := &c.slots[i]; b.mu.TryLock() {
			b.clear()
			b.mu.Unlock()
		}
	}
}

func (b *block) clear() {
	b.buf.release()
	b.buf = nil
}

// sparse reports whether a span starts with a small record that a read of its own
// would fetch nearly alone.
func (sp span) sparse() bool {
	return sp.locs[0].size() <= vfs.Block && (len(sp.locs) <= 4 || sp.locs[1].at-sp.locs[0].end() > maxReadGap)
}

// fetchFromBlock gives visit a small record of the active file, and reports whether
// it could. What went wrong is for an ordinary read to find.
func (s *Store) fetchFromBlock(id segment.ID, position uint64, l location, visit func(*header, address, []byte)) bool {
	start := l.at - address(l.at.offset()%blockBytes)
	synced := address(s.synced.Load())
	if l.end() > start+blockBytes || l.end() > synced || synced.file() != start.file() {
		return false
	}
	if !s.blocks.used.Load() {
		s.blocks.used.Store(true)
	}
	b := &s.blocks.slots[start/blockBytes%blockSlots]
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.buf == nil || b.at != start || l.end() > start+address(len(b.buf.b)) {
		if b.clear(); s.loadBlock(b, start, min(int64(synced-start), blockBytes)) != nil {
			b.clear()
			return false
		}
	}
	var h header
	body, ok := s.verify(&h, b.buf.b[l.at-start:], id, position)
	if !ok {
		b.clear()
		return false
	}
	visit(&h, l.at, bytes.Clone(body))
	return true
}

func (s *Store) loadBlock(b *block, at address, size int64) error {
	f, err := s.fs.Open(s.dataPath(at.file()), vfs.Direct)
	if err != nil {
		return err
	}
	defer f.Close()
	b.at, b.buf = at, getBuffer(blockBytes)
	n, err := f.ReadAt(b.buf.b[:roundUp(size)], at.offset())
	if int64(n) < size {
		return errors.Join(io.ErrUnexpectedEOF, err)
	}
	b.buf.b = b.buf.b[:size]
	return nil
}
