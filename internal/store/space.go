package store

import (
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// class is what a write is for, given as the sixteenths of the reserve that it
// must leave free. The reserve is two data files, or less in a small store, so
// what state leaves is enough to collect any one file.
type class int64

const (
	forEntries    class = 16
	forState      class = 10
	forFence      class = 4
	forCollection class = 1
	forDrop       class = 0
)

const (
	minFileSize = 32 << 10
	minReserve  = 256 << 10
	reserveStep = 4 << 20 // the reserve grows with the data
	maxSpared   = 64 << 20
	minExtent   = 1 << 20
	smallFiles  = 32 << 10 // the identity, manifest and directories
)

// refusalMemory is how long a refusal by the file system keeps the warning up.
const refusalMemory = 2 * time.Second

// space accounts for the disk.
type space struct {
	maxBytes int64
	spared   int64 // of the file system, which entries leave to metadata and logs
	reserve  reserve

	// The writer's own: what the file system lets data and index add up to.
	diskLimit int64
	refused   time.Time // when the file system last said that it was full

	used, free atomic.Int64
	fullSince  atomic.Pointer[time.Time]
}

// Usage says how much of its disk a store takes.
type Usage struct {
	// Used is the size of the data and the index. Free is how much more of
	// entries the store would take; it leaves out the reserve.
	Used, Free int64
	// Full is what Store.Full returns.
	Full bool
}

// Usage returns the store's use of the disk. It takes no lock.
func (s *Store) Usage() Usage {
	return Usage{Used: s.space.used.Load(), Free: s.space.free.Load(), Full: s.Full()}
}

// Full is the early warning that space is short: admit no new entries while it
// is true. The store still takes those in flight, until it reaches its reserve
// and answers segment.ErrFull. It clears by itself, and takes no lock.
func (s *Store) Full() bool { return s.space.fullSince.Load() != nil }

func (s *Store) openSpace(maxBytes int64) error {
	capacity, _, err := s.fs.Space(s.dir)
	if err != nil {
		return err
	}
	s.space.spared = min(maxSpared, capacity/4)
	if s.space.maxBytes = maxBytes; maxBytes > 0 {
		capacity = min(capacity, maxBytes)
	}
	s.tuning.fileSize = min(max(roundDown(capacity/32), minFileSize), s.tuning.fileSize)
	return s.space.reserve.open(s.fs, s.path("reserve"))
}

func (s *Store) reserveSize() int64 {
	return max(min((s.written/reserveStep+1)*reserveStep, 2*s.tuning.fileSize), minReserve)
}

// committed is what the store takes, with the batch and the checkpoint to come.
func (s *Store) committed() int64 {
	size := s.written + s.index.Bytes() + s.indexDebt + smallFiles
	if s.batch != nil {
		size += s.batch.size()
	}
	return size
}

// room is how much more a class may write. It may be negative.
func (s *Store) room(c class) int64 {
	limit := s.space.diskLimit
	if c == forEntries {
		limit -= s.space.spared
	}
	if s.space.maxBytes > 0 {
		limit = min(limit, s.space.maxBytes)
	}
	if c == forDrop {
		// Drops are the way out, so they may take what the estimates hold back.
		limit += s.indexDebt + smallFiles
	}
	return limit - s.committed() - s.reserveSize()*int64(c)/16
}

func (s *Store) affords(size int, c class) bool { return batchSize(size) <= s.room(c) }

// measure asks the file system what is free, and fits the reserve file to it.
func (s *Store) measure() {
	_, free, err := s.fs.Space(s.dir)
	if err != nil || s.trouble.failure() != nil {
		return // the last figures stand; a broken disk shows at the next write
	}
	ahead, held := s.allocated-s.next.offset(), s.space.reserve.size.Load()
	s.space.diskLimit = s.written + s.index.Bytes() + ahead + held + free

	want := s.reserveSize()
	if s.space.maxBytes > 0 {
		want = min(want, s.space.maxBytes-s.committed()-ahead)
	}
	if want < held/2 || want < min(held, s.reserveSize()) || want >= held+minReserve/4 && free-s.space.spared >= want-held {
		if err := s.space.reserve.resize(want); !vfs.IsFull(err) {
			_ = s.check(err)
		}
	}
	s.publishUsage()
	if s.Full() {
		alarm.Wake(s.wakeCollect)
	}
}

func (s *Store) publishUsage() {
	free := s.room(forEntries)
	if !s.space.refused.IsZero() && time.Since(s.space.refused) < refusalMemory {
		free = 0
	}
	s.space.used.Store(s.written + s.index.Bytes())
	s.space.free.Store(max(free, 0))
	switch warning := 2 * s.tuning.fileSize; {
	case !s.Full() && free < warning:
		now := time.Now()
		s.space.fullSince.Store(&now)
		alarm.Wake(s.wakeCollect)
	case s.Full() && free >= warning+warning/4:
		s.space.fullSince.Store(nil)
	}
}

// extend allocates the active file up to at least end, for a record of size
// bytes. Allocating before writing is what keeps a full disk from being a
// failed write.
func (s *Store) extend(end int64, size int, c class) error {
	if s.measure(); !s.affords(size, c) {
		return segment.ErrFull
	}
	// Take a stride ahead, but never out of the reserve.
	stride := min(max(s.written, minExtent), s.tuning.fileSize/4, s.room(forEntries)-batchSize(size))
	target := max(end, min(roundDown(end+stride), s.tuning.fileSize))
	err := s.active.Allocate(target)
	if vfs.IsFull(err) && c != forEntries {
		target = end
		err = s.space.reserve.spend(end-s.allocated, func() error { return s.active.Allocate(end) })
	}
	if err != nil {
		return s.allocationError(err)
	}
	s.allocated = target
	s.measure()
	return nil
}

// allocationError tells a full disk from a broken one. A quota runs out while
// the file system reports free space, so a refusal itself raises the warning.
func (s *Store) allocationError(err error) error {
	if !vfs.IsFull(err) {
		return s.check(err)
	}
	s.space.refused = time.Now()
	s.publishUsage()
	return segment.ErrFull
}

// reserve is a file that holds the store's reserve, so that no other user of
// the file system can take it.
type reserve struct {
	mu   sync.Mutex
	file vfs.File
	size atomic.Int64
}

func (r *reserve) open(fsys vfs.FS, path string) (err error) {
	if r.file, err = fsys.Open(path, vfs.Write); errors.Is(err, fs.ErrNotExist) {
		r.file, err = fsys.Open(path, vfs.Create)
	}
	if err != nil {
		return err
	}
	size, err := r.file.Size()
	r.size.Store(size)
	return err
}

func (r *reserve) resize(size int64) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	size, old := max(roundDown(size), 0), r.size.Load()
	if size < old {
		err = r.file.Truncate(size)
	} else if err = r.file.Allocate(size); err != nil {
		err = errors.Join(err, r.file.Truncate(old))
	}
	if err == nil {
		r.size.Store(size)
	}
	return err
}

// spend runs write, which needs about so many bytes, and gives up more and
// more of the reserve for as long as it finds the disk full.
func (r *reserve) spend(need int64, write func() error) error {
	for need = roundUp(max(need, 1)); ; need *= 2 {
		err := write()
		held := r.size.Load()
		if !vfs.IsFull(err) || held == 0 {
			return err
		}
		// Some file systems free blocks only once the truncation is synced.
		if err := errors.Join(r.resize(held-need), r.file.Sync()); err != nil {
			return err
		}
	}
}
