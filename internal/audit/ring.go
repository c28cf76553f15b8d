package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// ring is two files of lines. When the newer is full it replaces the older.
type ring struct {
	dir, name string
	limit     int64

	// syncing is taken before mu. synced is the count of the lines that are on disk.
	syncing sync.Mutex
	synced  uint64

	mu sync.Mutex
	// file is nil before the first line, and after an error.
	file   *os.File
	size   int64
	lines  uint64
	closed bool
}

func (r *ring) newer() string { return filepath.Join(r.dir, r.name+".jsonl") }
func (r *ring) older() string { return filepath.Join(r.dir, r.name+".old.jsonl") }

// append returns the count of the lines so far.
func (r *ring) append(line []byte) (uint64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.makeRoom(int64(len(line))); err != nil {
		return 0, errors.Join(err, r.release())
	}
	if _, err := r.file.Write(line); err != nil {
		return 0, errors.Join(err, r.release())
	}
	r.size, r.lines = r.size+int64(len(line)), r.lines+1
	return r.lines, nil
}

func (r *ring) appendDurably(line []byte) error {
	count, err := r.append(line)
	if err != nil {
		return err
	}
	r.syncing.Lock()
	defer r.syncing.Unlock()
	r.mu.Lock()
	file, lines := r.file, r.lines
	r.mu.Unlock()
	if count <= r.synced || file == nil {
		return nil
	}
	// A file is synced before it is closed.
	if err := file.Sync(); err != nil && !errors.Is(err, fs.ErrClosed) {
		return err
	}
	r.synced = lines
	return nil
}

func (r *ring) makeRoom(size int64) error {
	if r.closed {
		return fs.ErrClosed
	}
	if r.file == nil {
		if err := r.open(); err != nil {
			return err
		}
	}
	if r.size+size <= r.limit {
		return nil
	}
	if err := errors.Join(r.release(), os.Rename(r.newer(), r.older())); err != nil {
		return err
	}
	return r.open()
}

// making keeps two rings from making their directory at once.
var making sync.Mutex

func makeDir(dir string) error {
	making.Lock()
	defer making.Unlock()
	path := filepath.Join(dir, "format")
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := (vfs.Disk{}).MkdirAll(dir); err != nil {
		return err
	}
	return vfs.ReplaceFile(vfs.Disk{}, path, []byte(format))
}

func (r *ring) open() (err error) {
	if err := makeDir(r.dir); err != nil {
		return err
	}
	if r.file, err = os.OpenFile(r.newer(), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	// A crash or a full disk may have left half a line, which must not spoil the next.
	if r.size = info.Size(); r.size > 0 {
		var last [1]byte
		if _, err = r.file.ReadAt(last[:], r.size-1); err == nil && last[0] != '\n' {
			_, err = r.file.WriteString("\n")
			r.size++
		}
	}
	return errors.Join(err, vfs.Disk{}.SyncDir(r.dir))
}

func (r *ring) release() error {
	file := r.file
	if r.file = nil; file == nil {
		return nil
	}
	return errors.Join(file.Sync(), file.Close())
}

func (r *ring) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	return r.release()
}

// read returns the newest records that match, the oldest first, and one more than
// the limit if there is one.
func (r *ring) read(q Query) (found []Record, _ error) {
	// Both are opened at one moment, so that no line is missed or read twice.
	r.mu.Lock()
	newer, err1 := os.Open(r.newer())
	older, err2 := os.Open(r.older())
	r.mu.Unlock()
	var failure error
	for _, err := range []error{err1, err2} {
		if !errors.Is(err, fs.ErrNotExist) {
			failure = errors.Join(failure, err)
		}
	}
	for _, file := range []*os.File{newer, older} {
		if file == nil {
			continue
		}
		var content bytes.Buffer
		if len(found) <= q.Limit {
			_, err := content.ReadFrom(file)
			failure = errors.Join(failure, err)
		}
		failure = errors.Join(failure, file.Close())
		for rest := content.Bytes(); len(rest) > 0 && len(found) <= q.Limit; {
			start := bytes.LastIndexByte(rest[:len(rest)-1], '\n') + 1
			var record Record
			if json.Unmarshal(rest[start:], &record) == nil && q.matches(&record) {
				found = append(found, record)
			}
			rest = rest[:start]
		}
	}
	slices.Reverse(found)
	return found, failure
}
