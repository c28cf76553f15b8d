package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Disk is the operating system's file system.
type Disk struct{}

// Open implements FS.
func (Disk) Open(name string, mode Mode) (File, error) {
	flags := os.O_RDONLY
	if mode&Create != 0 {
		flags = os.O_RDWR | os.O_CREATE | os.O_TRUNC
	} else if mode&Write != 0 {
		flags = os.O_RDWR
	}
	f, err := os.OpenFile(name, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if mode&Direct != 0 {
		bypassCache(f)
	}
	return diskFile{f}, nil
}

// Remove implements FS.
func (Disk) Remove(name string) error { return os.Remove(name) }

// RemoveSlowly implements FS.
func (d Disk) RemoveSlowly(name string, pause func(freed int) bool) error {
	const step = 2 << 20
	f, err := os.OpenFile(name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := os.Remove(name); err != nil {
		return err
	}
	var st unix.Stat_t
	// Another name for the file, such as a snapshot's hard link, keeps its blocks.
	if err := unix.Fstat(int(f.Fd()), &st); err != nil || st.Nlink > 0 || st.Size <= step {
		return err
	}
	// A crash must not bring the name back with part of the contents.
	if err := d.SyncDir(filepath.Dir(name)); err != nil {
		return err
	}
	for size := st.Size - step; size > 0 && f.Truncate(size) == nil && pause(step); {
		size -= step
	}
	return nil
}

// Rename implements FS.
func (Disk) Rename(from, to string) error { return os.Rename(from, to) }

// List implements FS.
func (Disk) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

// MkdirAll implements FS.
func (d Disk) MkdirAll(dir string) error {
	dir = filepath.Clean(dir)
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if _, err := os.Stat(parent); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err := d.MkdirAll(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return d.SyncDir(parent)
}

// SyncDir implements FS.
func (Disk) SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Lock implements FS.
func (Disk) Lock(name string) (io.Closer, error) {
	f, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	err = call("lock", f, func(fd int) error { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return diskLock{f}, nil
}

type diskLock struct{ f *os.File }

// Close unlocks explicitly, because a child process that has been forked and
// has not yet started its program shares the descriptor.
func (l diskLock) Close() error {
	err := call("unlock", l.f, func(fd int) error { return unix.Flock(fd, unix.LOCK_UN) })
	return errors.Join(err, l.f.Close())
}

// Space implements FS.
func (Disk) Space(dir string) (total, free int64, err error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return 0, 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	block := uint64(st.Bsize)
	return int64(st.Blocks * block), int64(st.Bavail * block), nil
}

type diskFile struct{ *os.File }

func (f diskFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f diskFile) Allocate(size int64) error {
	have, err := f.Size()
	if err != nil || have >= size {
		return err
	}
	err = call("allocate", f.File, func(fd int) error { return allocate(fd, have, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		return f.Truncate(size)
	}
	return err
}

// call makes a system call on a file, again if a signal interrupts it.
func call(op string, f *os.File, do func(fd int) error) error {
	for {
		err := do(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}
