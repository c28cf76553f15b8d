// Package vfs is the file system as a store sees it: the few operations that
// durable, append-only files need, so that tests can put a simulated disk
// (package memfs) in place of the real one.
//
// Nothing is durable until it is synced: a file's contents and size by
// File.Sync, and the names in a directory by FS.SyncDir. A crash may keep any
// subset of the unsynced sectors. Every method is safe for concurrent use.
package vfs

import (
	"errors"
	"io"
	"path/filepath"
	"syscall"
	"unsafe"
)

const (
	// Block is the alignment of offsets, lengths and buffers under Direct.
	Block = 4096
	// Sector is the unit that a disk writes entirely or not at all.
	Sector = 512
)

// Mode says how a file is opened. The zero Mode reads through the page cache.
type Mode uint8

const (
	// Write allows writing.
	Write Mode = 1 << iota
	// Create makes the file, or empties it, and allows writing.
	Create
	// Direct bypasses the page cache where the file system can. All reads and
	// writes must then be aligned to Block.
	Direct
)

// ErrLocked is returned by FS.Lock while somebody else holds the lock.
var ErrLocked = errors.New("the lock is held")

// FS is a file system.
type FS interface {
	Open(name string, mode Mode) (File, error)
	Remove(name string) error
	// RemoveSlowly is Remove for a large file, whose blocks would hold up other
	// writes if they were freed at once. It frees them in steps, and calls pause
	// after each; if that returns false, it frees the rest. The file may be cut short
	// for those who have it open.
	RemoveSlowly(name string, pause func(freed int) bool) error
	Rename(from, to string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	// MkdirAll durably creates a directory and its missing parents.
	MkdirAll(dir string) error
	SyncDir(dir string) error
	// Lock takes an exclusive lock that ends with Close or with the process.
	Lock(name string) (io.Closer, error)
	// Space reports the size of the file system that holds dir, and how much
	// of it is free.
	Space(dir string) (total, free int64, err error)
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
	// Allocate extends the file with zeros to size, and sets the space aside
	// where the file system can.
	Allocate(size int64) error
	Truncate(size int64) error
	Size() (int64, error)
}

// IsFull reports whether err says that the disk or a quota is exhausted.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsUnreadable reports whether err says that the disk could not return a sector.
func IsUnreadable(err error) bool { return errors.Is(err, syscall.EIO) }

// Aligned returns size zero bytes that start at a multiple of Block in memory.
func Aligned(size int) []byte {
	b := make([]byte, size+Block)
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % Block)
	return b[skip : skip+size : skip+size]
}

// ReadFile returns the contents of a small file.
func ReadFile(fs FS, name string) ([]byte, error) {
	f, err := fs.Open(name, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, 0, size))
}

// ReplaceFile durably sets the contents of a small file. A crash leaves either
// the old contents or the new.
func ReplaceFile(fs FS, name string, data []byte) error {
	temp := name + ".new"
	f, err := fs.Open(temp, Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := fs.Rename(temp, name); err != nil {
		return err
	}
	return fs.SyncDir(filepath.Dir(name))
}
