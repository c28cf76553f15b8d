// Package memfs is a simulated disk for tests: a vfs.FS in memory that knows
// which sectors and names have been synced, and can lose the rest.
//
// It is as strict as a real disk may be. Direct I/O must be aligned, unsynced
// sectors and names survive a crash independently of each other, and space runs
// out. A hook sees every change before it happens, and can fail it or copy the
// disk at that moment.
package memfs

import (
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// Op is a kind of change.
type Op string

// The changes that a Hook sees.
const (
	OpCreate   Op = "create"
	OpWrite    Op = "write"
	OpSync     Op = "sync"
	OpAllocate Op = "allocate"
	OpTruncate Op = "truncate"
	OpRemove   Op = "remove"
	OpRename   Op = "rename"
	OpSyncDir  Op = "syncdir"
)

// Hook runs before each change, with no lock held. An error fails the change.
type Hook func(op Op, name string) error

// FS is a simulated disk. Directories exist as soon as they are named.
type FS struct {
	hook atomic.Pointer[Hook]

	mu       sync.Mutex
	capacity int64
	names    map[string]*inode
	durable  map[string]*inode // names as of the last SyncDir of each directory
	locks    map[string]bool
}

// New returns an empty disk of the given size.
func New(capacity int64) *FS {
	return &FS{capacity: capacity, names: map[string]*inode{}, durable: map[string]*inode{}, locks: map[string]bool{}}
}

// SetHook replaces the hook; nil removes it.
func (m *FS) SetHook(h Hook) { m.hook.Store(&h) }

// SetCapacity changes the disk's size, as another user of it would.
func (m *FS) SetCapacity(capacity int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = capacity
}

// Used returns the size of all files.
func (m *FS) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used()
}

func (m *FS) used() (size int64) {
	for _, n := range m.names {
		size += n.now.size
	}
	return size
}

// Crash returns what a power cut would leave: all that is synced, and each
// unsynced sector, file size and name with probability keep. The disk itself
// is not affected.
func (m *FS) Crash(keep float64, random *rand.Rand) *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	survives := func() bool { return random.Float64() < keep }
	all := maps.Clone(m.durable)
	maps.Copy(all, m.names)
	after := New(m.capacity)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		n := m.durable[name]
		if n != m.names[name] && survives() {
			n = m.names[name]
		}
		if n != nil {
			after.names[name] = n.crash(survives)
		}
	}
	after.durable = maps.Clone(after.names)
	return after
}

// change runs the hook and then, under the lock, do.
func (m *FS) change(op Op, name string, do func() error) (err error) {
	if h := m.hook.Load(); h != nil && *h != nil {
		err = (*h)(op, name)
	}
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		err = do()
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: name, Err: err}
	}
	return nil
}

// Open implements vfs.FS.
func (m *FS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	if mode&vfs.Create != 0 {
		err := m.change(OpCreate, name, func() error {
			if m.names[name] == nil {
				m.names[name] = new(inode)
			}
			m.names[name].now = contents{}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	n := m.names[name]
	if n == nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: syscall.ENOENT}
	}
	return &file{fs: m, inode: n, name: name, mode: mode}, nil
}

// Remove implements vfs.FS.
func (m *FS) Remove(name string) error {
	return m.change(OpRemove, name, func() error {
		if m.names[name] == nil {
			return syscall.ENOENT
		}
		delete(m.names, name)
		return nil
	})
}

// RemoveSlowly implements vfs.FS. Memory is freed at no cost, so it never pauses.
func (m *FS) RemoveSlowly(name string, _ func(int) bool) error { return m.Remove(name) }

// Rename implements vfs.FS.
func (m *FS) Rename(from, to string) error {
	return m.change(OpRename, to, func() error {
		if m.names[from] == nil {
			return syscall.ENOENT
		}
		m.names[to] = m.names[from]
		delete(m.names, from)
		return nil
	})
}

// List implements vfs.FS. It lists only files.
func (m *FS) List(dir string) (names []string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.names {
		if filepath.Dir(name) == filepath.Clean(dir) {
			names = append(names, filepath.Base(name))
		}
	}
	slices.Sort(names)
	return names, nil
}

// MkdirAll implements vfs.FS.
func (m *FS) MkdirAll(string) error { return nil }

// SyncDir implements vfs.FS.
func (m *FS) SyncDir(dir string) error {
	dir = filepath.Clean(dir)
	return m.change(OpSyncDir, dir, func() error {
		maps.DeleteFunc(m.durable, func(name string, _ *inode) bool { return filepath.Dir(name) == dir })
		for name, n := range m.names {
			if filepath.Dir(name) == dir {
				m.durable[name] = n
			}
		}
		return nil
	})
}

// Lock implements vfs.FS.
func (m *FS) Lock(name string) (io.Closer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locks[name] {
		return nil, vfs.ErrLocked
	}
	m.locks[name] = true
	return lock{m, name}, nil
}

type lock struct {
	fs   *FS
	name string
}

func (l lock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	delete(l.fs.locks, l.name)
	return nil
}

// Space implements vfs.FS.
func (m *FS) Space(string) (total, free int64, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.capacity, max(m.capacity-m.used(), 0), nil
}
