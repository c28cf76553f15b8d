package subscription

import (
	"bytes"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// keptOverhead is what keeping an entry costs beyond its data.
const keptOverhead = 96

// queue holds offsets that were read before and must be dispatched, lowest
// first, with the entries of as many as its byte limit allows.
type queue struct {
	offsets roaring64.Bitmap
	size    int
	kept    map[uint64]entry.Entry
	bytes   int
	// total is the dispatcher's sum of bytes, once something has been kept.
	total *int
}

func (q *queue) add(offset uint64) {
	if q.offsets.CheckedAdd(offset) {
		q.size++
	}
}

// keep remembers the entry of a queued offset, if there is room. It copies the
// data, since a reference would pin the whole buffer of the read.
func (q *queue) keep(e *entry.Entry, limit int, total *int) {
	if _, ok := q.kept[e.Offset]; ok || q.bytes >= limit {
		return
	}
	if q.kept == nil {
		q.kept, q.total = make(map[uint64]entry.Entry), total
	}
	own := *e
	own.Data = bytes.Clone(e.Data)
	q.kept[e.Offset] = own
	q.count(len(e.Data) + keptOverhead)
}

func (q *queue) count(bytes int) {
	q.bytes += bytes
	*q.total += bytes
}

// head returns the first entry of a queue that is not empty, if it is kept.
func (q *queue) head() (entry.Entry, bool) {
	e, ok := q.kept[q.offsets.Minimum()]
	return e, ok
}

func (q *queue) remove(offset uint64) {
	if q.size == 0 || !q.offsets.CheckedRemove(offset) {
		return
	}
	q.size--
	if e, ok := q.kept[offset]; ok {
		delete(q.kept, offset)
		q.count(-len(e.Data) - keptOverhead)
	}
}

func (q *queue) removeBelow(offset uint64) {
	for q.size > 0 && q.offsets.Minimum() < offset {
		q.remove(q.offsets.Minimum())
	}
}

func (q *queue) dropKept() {
	if q.kept != nil {
		q.count(-q.bytes)
		q.kept = nil
	}
}

// refill returns the read that fetches the head, and what follows it closely.
func (q *queue) refill(entryBytes, limit int) read {
	r := covering(q.offsets.Iterator(), Latest, entryBytes, limit)
	r.queue = q
	return r
}

// covering returns a read of the next offset, and of those before end that follow
// closely enough to be worth reading through to, up to about limit bytes of them.
func covering(it roaring64.IntPeekable64, end uint64, entryBytes, limit int) read {
	first := it.Next()
	last, size := first, uint64(entryBytes)
	for wanted := entryBytes; it.HasNext() && wanted < limit; wanted += entryBytes + keptOverhead {
		next := it.Next()
		if next >= end || (next-last-1)*size > minReadBytes || (next-first)*size > maxReadBytes {
			break
		}
		last = next
	}
	return read{from: first, bytes: int((last - first + 1) * size)}
}
