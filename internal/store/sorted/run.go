package sorted

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sort"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/vfs"
)

const (
	nodeTarget  = 4 << 10   // a node is closed once it is this large
	writeTarget = 256 << 10 // bytes gathered before a write
	nodeFooter  = 7         // count (2), level (1), checksum (4)
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// node is a block of a run: items (key, value), the 16-bit start of each, and
// a footer. Above level 0, a key is the last one of a child and its value is
// the child's extent.
type node []byte

func (n node) count() int { return int(binary.LittleEndian.Uint16(n[len(n)-nodeFooter:])) }
func (n node) leaf() bool { return n[len(n)-5] == 0 }

func (n node) item(i int) (key, value []byte) {
	count := n.count()
	starts := len(n) - nodeFooter - 2*count
	from, to := int(binary.LittleEndian.Uint16(n[starts+2*i:])), starts
	if i+1 < count {
		to = int(binary.LittleEndian.Uint16(n[starts+2*i+2:]))
	}
	return n[from : from+KeySize], n[from+KeySize : to]
}

// sound says whether every item lies within the node, and every child before it.
func (n node) sound(at extent) bool {
	if len(n) < nodeFooter {
		return false
	}
	starts := len(n) - nodeFooter - 2*n.count()
	if starts < 0 {
		return false
	}
	for i, to := n.count()-1, starts; i >= 0; i-- {
		from := int(binary.LittleEndian.Uint16(n[starts+2*i:]))
		size := to - from - KeySize
		if size < 0 || !n.leaf() && (size != 8 || extent(binary.LittleEndian.Uint64(n[to-8:])).offset() >= at.offset()) {
			return false
		}
		to = from
	}
	return true
}

// search returns the index of the first item at or after key.
func (n node) search(key *Key) int {
	return sort.Search(n.count(), func(i int) bool {
		k, _ := n.item(i)
		return bytes.Compare(k, key[:]) >= 0
	})
}

// extent is where a node lies in its run: offset<<16 | size.
type extent uint64

func (e extent) offset() int64 { return int64(e >> 16) }
func (e extent) size() int     { return int(e & 0xffff) }

// run is an immutable sorted file: a B-tree written bottom up, root last.
type run struct {
	number uint64
	root   extent
	file   vfs.File
	refs   atomic.Int32
	cache  [256]atomic.Pointer[cachedNode] // inner nodes, direct-mapped
}

type cachedNode struct {
	at   extent
	node node
}

func (r *run) size() int64 { return r.root.offset() + int64(r.root.size()) }

func (r *run) release() {
	if r.refs.Add(-1) == 0 {
		_ = r.file.Close() // synced long ago, and only read since
	}
}

// load returns a verified node. A leaf lives in *scratch until the next load.
func (r *run) load(at extent, scratch *[]byte) (node, error) {
	slot := &r.cache[uint64(at)*0x9e3779b97f4a7c15>>56]
	if c := slot.Load(); c != nil && c.at == at {
		return c.node, nil
	}
	if cap(*scratch) < at.size() {
		*scratch = make([]byte, at.size()+nodeTarget)
	}
	n := node((*scratch)[:at.size()])
	if _, err := r.file.ReadAt(n, at.offset()); err != nil {
		if errors.Is(err, io.EOF) {
			err = fmt.Errorf("%w: run %d is cut short", ErrCorrupt, r.number)
		}
		return nil, err
	}
	if !intact(n) || !n.sound(at) {
		return nil, fmt.Errorf("%w: bad node in run %d at byte %d", ErrCorrupt, r.number, at.offset())
	}
	if !n.leaf() || at == r.root {
		n = bytes.Clone(n)
		slot.Store(&cachedNode{at, n})
	}
	return n, nil
}

func appendChecksum(b []byte, from int) []byte {
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b[from:], castagnoli))
}

func intact(b []byte) bool {
	n := len(b) - 4
	return n > 0 && crc32.Checksum(b[:n], castagnoli) == binary.LittleEndian.Uint32(b[n:])
}

// Writer builds a run from items given in rising key order.
type Writer struct {
	file    vfs.File
	levels  []*openNode
	pending []byte
	written int64
	err     error
}

type openNode struct {
	items, starts []byte
	last          Key
}

// Add appends an item. Its value is at most MaxValue bytes.
func (w *Writer) Add(key Key, value []byte) {
	if len(value) > MaxValue || len(w.levels) > 0 && key.Compare(&w.levels[0].last) <= 0 {
		panic(fmt.Sprintf("sorted: item %x is out of order or too large (%d bytes)", key, len(value)))
	}
	w.add(0, key, value)
}

func (w *Writer) add(level int, key Key, value []byte) {
	if level == len(w.levels) {
		w.levels = append(w.levels, &openNode{})
	}
	n := w.levels[level]
	if len(n.items) >= nodeTarget {
		w.promote(level)
	}
	n.starts = binary.LittleEndian.AppendUint16(n.starts, uint16(len(n.items)))
	n.items = append(append(n.items, key[:]...), value...)
	n.last = key
}

// promote closes a level's node and enters it in its parent.
func (w *Writer) promote(level int) {
	var value [8]byte
	binary.LittleEndian.PutUint64(value[:], uint64(w.emit(level)))
	w.add(level+1, w.levels[level].last, value[:])
}

func (w *Writer) emit(level int) extent {
	n, from := w.levels[level], len(w.pending)
	w.pending = append(append(w.pending, n.items...), n.starts...)
	w.pending = binary.LittleEndian.AppendUint16(w.pending, uint16(len(n.starts)/2))
	w.pending = appendChecksum(append(w.pending, byte(level)), from)
	n.items, n.starts = n.items[:0], n.starts[:0]
	at := extent(w.written+int64(from))<<16 | extent(len(w.pending)-from)
	if len(w.pending) >= writeTarget {
		w.flush()
	}
	return at
}

func (w *Writer) flush() {
	if w.err == nil {
		_, w.err = w.file.WriteAt(w.pending, w.written)
	}
	w.written += int64(len(w.pending))
	w.pending = w.pending[:0]
}

// finish syncs the run and returns its root.
func (w *Writer) finish() (extent, error) {
	if len(w.levels) == 0 {
		w.levels = append(w.levels, &openNode{})
	}
	level := 0
	for ; level < len(w.levels)-1; level++ {
		w.promote(level)
	}
	root := w.emit(level)
	if w.flush(); w.err != nil {
		return 0, w.err
	}
	return root, w.file.Sync()
}
