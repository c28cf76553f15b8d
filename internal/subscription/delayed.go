package subscription

import (
	"cmp"
	"container/heap"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// blockBits makes blocks of 1,024 consecutive offsets.
const blockBits = 10

// longAgo is an alarm that rings at once.
const longAgo = 1

// delayIndex holds the entries that are not due yet. Up to a limit, it knows their
// exact times: the latest arrivals in a heap, and the rest packed. Of the others it keeps the offsets in a bitmap, and one time for
// each block: the earliest. When that comes the block is scanned, which means read
// again, and its next few entries join the exact ones.
type delayIndex struct {
	limits *limits
	exact  delays
	packed packedDelays

	coarse roaring64.Bitmap
	// earliest has the time of each block that is not being scanned. blocks has
	// the same as a heap, along with superseded times.
	earliest map[uint64]int64
	blocks   delays
	scan     *scan
}

// scan is the progress through one block.
type scan struct {
	next, end uint64
	// later are the entries that it found not due.
	later []delay
}

func (x *delayIndex) len() uint64 {
	return uint64(len(x.exact)+x.packed.count) + x.coarse.GetCardinality()
}

// add takes an entry that is not due. A chunk is kept exact beyond the limit, so
// that those of one message come due together and stay in order.
func (x *delayIndex) add(d delay, chunk bool) {
	if len(x.exact) < x.limits.delayed || chunk && len(x.exact) < maxDelayedChunks {
		x.addExact(d)
		return
	}
	x.coarse.Add(d.offset)
	x.schedule(d.offset>>blockBits, d.at)
}

func (x *delayIndex) addExact(d delay) {
	if x.exact.add(d); len(x.exact) >= x.limits.delayedRun && x.packed.bytes < x.limits.packedBytes {
		x.packed.pack(x.exact)
		x.exact = nil
	}
}

// takeDue hands out the entries whose exact time has come.
func (x *delayIndex) takeDue(now int64, due func(offset uint64)) {
	for d, ok := x.exact.takeDue(now); ok; d, ok = x.exact.takeDue(now) {
		due(d.offset)
	}
	x.packed.takeDue(now, func(d delay) { due(d.offset) })
}

// schedule sees to it that a block is scanned no later than at a time.
func (x *delayIndex) schedule(block uint64, at int64) {
	if old, ok := x.earliest[block]; ok && old <= at {
		return
	}
	if x.earliest == nil {
		x.earliest = map[uint64]int64{}
	}
	x.earliest[block] = at
	if x.blocks.add(delay{at, block}); len(x.blocks) > 2*len(x.earliest)+64 {
		x.blocks.remove(x.superseded)
	}
}

func (x *delayIndex) superseded(block delay) bool {
	at, ok := x.earliest[block.offset]
	return !ok || at != block.at
}

// dropBelow forgets the entries before an offset.
func (x *delayIndex) dropBelow(start uint64) {
	x.coarse.RemoveRange(0, start)
	x.packed.dropBelow(start)
	x.exact.remove(func(d delay) bool { return d.offset < start })
}

// alarm returns when the next pass is due, or 0. A block that is due already
// waits for a consumer that is ready.
func (x *delayIndex) alarm(now int64) (at int64) {
	if len(x.blocks) > 0 && x.blocks[0].at > now {
		at = x.blocks[0].at
	}
	for _, heap := range []delays{x.exact, x.packed.heads} {
		if len(heap) == 0 {
			continue
		} else if heap[0].at <= now { // It came due while its block was being scanned.
			return longAgo
		}
		at = sooner(at, heap[0].at)
	}
	return at
}

// sooner returns the earlier of two alarms, of which 0 is none.
func sooner(a, b int64) int64 {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}

// nextRead returns the read that a due block needs, if there is one.
func (x *delayIndex) nextRead(now int64, entryBytes int) (read, bool) {
	for {
		if x.scan != nil {
			it := x.coarse.Iterator()
			if it.AdvanceIfNeeded(x.scan.next); it.HasNext() && it.PeekNext() < x.scan.end {
				r := covering(it, x.scan.end, entryBytes, math.MaxInt)
				r.scan = true
				return r, true
			}
			x.finishScan()
		}
		block, ok := x.blocks.takeDue(now)
		if !ok {
			return read{}, false
		}
		if !x.superseded(block) {
			delete(x.earliest, block.offset)
			x.scan = &scan{next: block.offset << blockBits, end: (block.offset + 1) << blockBits}
		}
	}
}

// scanned takes the result of nextRead, and hands out the entries that are due.
func (x *delayIndex) scanned(entries []entry.Entry, now int64, due func(offset uint64)) {
	s := x.scan
	for i := range entries {
		e := &entries[i]
		if e.Offset < s.next || e.Offset >= s.end || !x.coarse.Contains(e.Offset) {
			continue
		}
		if at := metadata(e).DeliverAt; at > now {
			s.later = append(s.later, delay{at, e.Offset})
		} else {
			x.coarse.Remove(e.Offset)
			due(e.Offset)
		}
	}
	s.next = max(s.next, entries[len(entries)-1].Offset+1)
}

// finishScan makes the block's next entries exact: its fair share of the limit, or
// half the room that is left if that is more. A block is scanned again only when its
// share has been delivered, so the exact entries stay within a small multiple of
// the limit.
func (x *delayIndex) finishScan() {
	later := x.scan.later
	x.scan = nil
	slices.SortStableFunc(later, func(a, b delay) int { return cmp.Compare(a.at, b.at) })
	limit := x.limits.delayed
	share := min(max(limit/(len(x.earliest)+1), (limit-len(x.exact))/2, 1), len(later))
	for _, d := range later[:share] {
		if x.coarse.CheckedRemove(d.offset) {
			x.addExact(d)
		}
	}
	if share < len(later) {
		x.schedule(later[share].offset>>blockBits, later[share].at)
	}
}

// delay is an entry, or a block, that is due at a time in Unix milliseconds.
type delay struct {
	at     int64
	offset uint64
}

// delays is a heap, earliest first.
type delays []delay

func (h *delays) add(d delay) {
	*h = append(*h, d)
	heap.Fix(h, len(*h)-1)
}

// takeDue removes and returns one whose time has come.
func (h *delays) takeDue(now int64) (d delay, ok bool) {
	if len(*h) == 0 || (*h)[0].at > now {
		return d, false
	}
	d = (*h)[0]
	heap.Pop(h)
	return d, true
}

func (h *delays) remove(match func(delay) bool) {
	if left := slices.DeleteFunc(*h, match); len(left) < len(*h) {
		*h = left
		heap.Init(h)
	}
}

func (h *delays) Len() int      { return len(*h) }
func (h *delays) Swap(i, j int) { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *delays) Push(d any)    { *h = append(*h, d.(delay)) }

func (h *delays) Less(i, j int) bool {
	a, b := (*h)[i], (*h)[j]
	return a.at < b.at || a.at == b.at && a.offset < b.offset
}

// Pop returns nothing, since that would allocate.
func (h *delays) Pop() any {
	if *h = (*h)[:len(*h)-1]; len(*h) == 0 {
		*h = nil
	}
	return nil
}
