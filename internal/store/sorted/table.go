// Package sorted is an ordered table on disk that is written only in bulk. It
// holds a store's index.
//
// Each Commit adds one immutable run (a B-tree of checksummed nodes) and then
// replaces the manifest, which lists the runs and carries the caller's note of
// what they cover. A crash leaves the table as of some Commit, never between
// two. Merge joins runs of similar size, so that their number stays
// logarithmic, and is where obsolete items go: there is no delete.
//
// There is no write-ahead log, memory table or goroutine. A full disk is an
// ordinary error, after which the table is unchanged. Memory is a fixed cache
// of inner nodes for each run; leaves are left to the page cache.
//
// One Commit, one Merge and any number of cursors may run at once.
package sorted

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const (
	// KeySize is the length of every key.
	KeySize = 29
	// MaxValue is the length of the longest value.
	MaxValue = 32 << 10

	manifestName  = "manifest"
	manifestMagic = "longhaul index 1\n"
	mergeWidth    = 4 // runs of similar size that are worth merging
)

// ErrCorrupt says that the table's files are not as they were written.
var ErrCorrupt = errors.New("the index is corrupt")

// Key orders items, bytewise. The zero Key is not a valid item's key.
type Key [KeySize]byte

// Compare is bytes.Compare for keys.
func (k *Key) Compare(other *Key) int { return bytes.Compare(k[:], other[:]) }

// Table is an ordered map from keys to values.
type Table struct {
	fs    vfs.FS
	dir   string
	last  atomic.Uint64 // the highest run number
	bytes atomic.Int64

	publishing sync.Mutex // held while the manifest is replaced
	note       []byte
	abandoned  bool

	mu   sync.Mutex
	runs []*run // oldest first; changed under both locks
}

// Open opens the table in dir, and returns the note of its last Commit: nil
// if there was none.
func Open(fsys vfs.FS, dir string) (*Table, []byte, error) {
	t := &Table{fs: fsys, dir: dir}
	if err := fsys.MkdirAll(dir); err != nil {
		return nil, nil, err
	}
	err := t.readManifest()
	if err == nil {
		err = t.removeStrays()
	}
	if err != nil {
		t.Close()
		return nil, nil, err
	}
	return t, t.note, nil
}

// Discard makes the next Open of dir find an empty table.
func Discard(fsys vfs.FS, dir string) error {
	if err := fsys.Remove(filepath.Join(dir, manifestName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return fsys.SyncDir(dir)
}

// Abandon is Discard for an open table, which takes no more changes after it.
func (t *Table) Abandon() error {
	t.publishing.Lock()
	defer t.publishing.Unlock()
	t.abandoned = true
	return Discard(t.fs, t.dir)
}

func (t *Table) path(number uint64) string {
	return filepath.Join(t.dir, fmt.Sprintf("%010d.run", number))
}

// The manifest is the magic line, a count, that many (number, root), the note
// and a checksum.
func (t *Table) readManifest() error {
	b, err := vfs.ReadFile(t.fs, filepath.Join(t.dir, manifestName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !intact(b) || !bytes.HasPrefix(b, []byte(manifestMagic)) {
		return fmt.Errorf("%w: bad manifest", ErrCorrupt)
	}
	b = b[len(manifestMagic) : len(b)-4]
	if len(b) < 4 || int64(binary.LittleEndian.Uint32(b)) > int64(len(b)-4)/16 {
		return fmt.Errorf("%w: the manifest is cut short", ErrCorrupt)
	}
	count := binary.LittleEndian.Uint32(b)
	for b = b[4:]; count > 0; count, b = count-1, b[16:] {
		r := &run{number: binary.LittleEndian.Uint64(b), root: extent(binary.LittleEndian.Uint64(b[8:]))}
		if r.file, err = t.fs.Open(t.path(r.number), 0); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w: %w", ErrCorrupt, err)
		} else if err != nil {
			return err
		}
		r.refs.Store(1)
		t.runs = append(t.runs, r)
		t.bytes.Add(r.size())
		t.last.Store(max(t.last.Load(), r.number))
		if _, err := r.load(r.root, new([]byte)); err != nil {
			return err
		}
	}
	t.note = b
	// The manifest may come from a process that died before it synced the name.
	return t.fs.SyncDir(t.dir)
}

func (t *Table) removeStrays() error {
	names, err := t.fs.List(t.dir)
	for _, name := range names {
		path := filepath.Join(t.dir, name)
		if filepath.Ext(name) == ".run" && !slices.ContainsFunc(t.runs, func(r *run) bool { return t.path(r.number) == path }) {
			err = errors.Join(err, t.fs.Remove(path))
		}
	}
	return err
}

// Close releases the table's files. Later cursors find nothing.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.runs {
		r.release()
	}
	t.runs = nil
}

// Bytes is the size of the runs on disk.
func (t *Table) Bytes() int64 { return t.bytes.Load() }

// Cursor returns a cursor that has no position yet. The caller closes it.
func (t *Table) Cursor() *Cursor {
	t.mu.Lock()
	defer t.mu.Unlock()
	return newCursor(t.runs)
}

// Commit durably adds the items that fill writes, and replaces the note.
func (t *Table) Commit(note []byte, fill func(*Writer)) error {
	return t.replace(nil, note, func(w *Writer) error { fill(w); return nil })
}

// Merge joins the newest runs if that is due and takes at most room bytes, and
// reports whether it did. It keeps the items that keep accepts. An item that
// hides older values of its key may be refused only when oldest is true.
func (t *Table) Merge(ctx context.Context, room int64, keep func(key Key, value []byte, oldest bool) bool) (bool, error) {
	t.mu.Lock()
	from := dueFrom(t.runs, room)
	old := slices.Clone(t.runs[from:])
	t.mu.Unlock()
	if len(old) == 0 {
		return false, nil
	}
	err := t.replace(old, nil, func(w *Writer) error {
		c := newCursor(old)
		for ok := c.Seek(Key{}); ok && w.err == nil && ctx.Err() == nil; ok = c.Next() {
			if keep(c.Key(), c.Value(), from == 0) {
				w.Add(c.Key(), c.Value())
			}
		}
		return errors.Join(c.Close(), ctx.Err())
	})
	return err == nil, err
}

// dueFrom returns the oldest run that the newer ones outweigh mergeWidth-1
// times, or len(runs). A merge thus multiplies the size of each item's run.
func dueFrom(runs []*run, room int64) int {
	from, newer := len(runs), int64(0)
	for i := len(runs) - 1; i >= 0 && newer+runs[i].size() <= room; i-- {
		behind := len(runs) - 1 - i
		outweighed := behind >= mergeWidth-1 && newer*5/4 >= (mergeWidth-1)*runs[i].size()
		crowded := behind >= 2*mergeWidth && newer >= runs[i].size()
		if outweighed || crowded {
			from = i
		}
		newer += runs[i].size()
	}
	return from
}

// replace writes a run and publishes it in place of old, or as the newest.
func (t *Table) replace(old []*run, note []byte, fill func(*Writer) error) error {
	r := &run{number: t.last.Add(1)}
	r.refs.Store(1)
	var err error
	if r.file, err = t.fs.Open(t.path(r.number), vfs.Create); err != nil {
		return err
	}
	w := Writer{file: r.file}
	if err = fill(&w); err == nil {
		r.root, err = w.finish()
	}
	if err == nil {
		err = t.fs.SyncDir(t.dir)
	}
	if err == nil {
		err = t.publish(old, r, note)
	}
	if err != nil {
		// Should the manifest name the run after all, Open reports ErrCorrupt.
		r.release()
		return errors.Join(err, t.fs.Remove(t.path(r.number)))
	}
	t.bytes.Add(r.size())
	for _, r := range old {
		t.bytes.Add(-r.size())
		err = errors.Join(err, t.fs.Remove(t.path(r.number)))
		r.release()
	}
	return err
}

func (t *Table) publish(old []*run, r *run, note []byte) error {
	t.publishing.Lock()
	defer t.publishing.Unlock()
	if t.abandoned {
		return ErrCorrupt
	}
	at := len(t.runs)
	if len(old) > 0 {
		at, note = slices.Index(t.runs, old[0]), t.note
	}
	runs := slices.Replace(slices.Clone(t.runs), at, at+len(old), r)
	b := binary.LittleEndian.AppendUint32([]byte(manifestMagic), uint32(len(runs)))
	for _, r := range runs {
		b = binary.LittleEndian.AppendUint64(b, r.number)
		b = binary.LittleEndian.AppendUint64(b, uint64(r.root))
	}
	if err := vfs.ReplaceFile(t.fs, filepath.Join(t.dir, manifestName), appendChecksum(append(b, note...), 0)); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.runs, t.note = runs, note
	return nil
}
