// Package ackset records exactly which entries of a topic are acked.
//
// A Set is a floor, below which everything is acked; a roaring bitmap of acked
// offsets above it; and, for each partly acked batch, a bit set of the messages
// still unacked (bit i%64 of word i/64; missing words are zero). Acks in order
// only move the floor.
//
// Acks only accumulate, so saved forms may be merged in any order and any
// number of times. The whole state and a change have the same form, whose
// version is kept by the record around it:
//
//	floor | length, portable roaring64 bitmap | count, count × batch
//	batch: offset | words, words × u64 little-endian
//
// Other numbers are uvarints. A Set is not safe for concurrent use.
package ackset

import (
	"maps"
	"math"
	"slices"
	"sort"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// shortRun is how many offsets are cheaper to visit one by one than in bulk.
const shortRun = 64

// fewAcks is the same for removing them.
const fewAcks = 4

// Set is a set of acks. In the zero value nothing is acked.
type Set struct {
	floor   uint64
	above   roaring64.Bitmap
	batches map[uint64][]int64

	tracking   bool
	changed    bool
	newAbove   roaring64.Bitmap
	newBatches map[uint64][]int64
}

// Track starts to record changes for AppendChanges.
func (s *Set) Track() { s.tracking = true }

// Changed reports whether a tracked Set has changes to save.
func (s *Set) Changed() bool { return s.tracking && s.changed }

// Floor returns the first offset that is not wholly acked.
func (s *Set) Floor() uint64 { return s.floor }

// Above returns the number of acked entries above the floor.
func (s *Set) Above() uint64 { return s.above.GetCardinality() }

// Has reports whether the whole entry is acked.
func (s *Set) Has(offset uint64) bool {
	return offset < s.floor || !s.above.IsEmpty() && s.above.Contains(offset)
}

// Unacked returns the bit set of a partly acked batch, or nil. It must not be
// changed, and is valid until the next ack.
func (s *Set) Unacked(offset uint64) []int64 { return s.batches[offset] }

// NextUnacked returns the first offset from the given one on that is not acked.
func (s *Set) NextUnacked(from uint64) uint64 {
	from = max(from, s.floor)
	for range shortRun {
		if !s.Has(from) {
			return from
		}
		from++
	}
	before := s.above.Rank(from - 1)
	return from + uint64(sort.Search(int(s.Above()-before), func(i int) bool {
		return s.above.Rank(from+uint64(i))-before <= uint64(i)
	}))
}

// Ack acks a whole entry.
func (s *Set) Ack(offset uint64) {
	switch {
	case offset == s.floor:
		s.AckBelow(offset + 1)
	case offset > s.floor && s.above.CheckedAdd(offset):
		s.changed = true
		s.forgetBatch(offset)
		if s.tracking {
			s.newAbove.Add(offset)
		}
	}
}

// AckRange acks the entries in [from, end).
func (s *Set) AckRange(from, end uint64) {
	if from <= s.floor {
		s.AckBelow(end)
		return
	} else if from >= end {
		return
	}
	s.changed = true
	if s.above.AddRange(from, end); s.tracking {
		s.newAbove.AddRange(from, end)
	}
	s.forgetBatches(from, end)
}

// AckBelow acks every entry before the given offset.
func (s *Set) AckBelow(offset uint64) {
	if offset <= s.floor {
		return
	}
	if len(s.batches) > 0 {
		s.forgetBatches(s.floor, offset)
	}
	from := s.floor + 1
	s.floor, s.changed = offset, true
	s.absorb(from)
}

// absorb moves the floor over the acked entries that touch it. The bitmap has
// nothing before from.
func (s *Set) absorb(from uint64) {
	if s.above.IsEmpty() {
		return
	}
	if s.floor = s.NextUnacked(s.floor); s.floor-from > fewAcks {
		s.above.RemoveRange(from, s.floor)
		return
	}
	for ; from < s.floor; from++ {
		s.above.Remove(from)
	}
}

// AckPart acks the messages of a batch whose bits in unacked are zero, and
// with the last of them the entry.
func (s *Set) AckPart(offset uint64, unacked []int64) {
	if s.Has(offset) {
		return
	}
	old, known := s.batches[offset]
	if known {
		unacked = unacked[:min(len(unacked), len(old))]
	}
	left := slices.Clone(unacked)
	for i := range min(len(left), len(old)) {
		left[i] &= old[i]
	}
	for len(left) > 0 && left[len(left)-1] == 0 {
		left = left[:len(left)-1]
	}
	if len(left) == 0 {
		s.Ack(offset)
		return
	}
	if slices.Equal(left, old) {
		return
	}
	s.changed = true
	put(&s.batches, offset, left)
	if s.tracking {
		put(&s.newBatches, offset, left)
	}
}

func put(batches *map[uint64][]int64, offset uint64, unacked []int64) {
	if *batches == nil {
		*batches = make(map[uint64][]int64)
	}
	(*batches)[offset] = unacked
}

func (s *Set) forgetBatch(offset uint64) {
	delete(s.batches, offset)
	delete(s.newBatches, offset)
}

// forgetBatches walks the offsets or the batches, whichever are fewer.
func (s *Set) forgetBatches(from, end uint64) {
	if end-from <= uint64(len(s.batches)) {
		for o := from; o < end; o++ {
			s.forgetBatch(o)
		}
		return
	}
	within := func(o uint64, _ []int64) bool { return from <= o && o < end }
	maps.DeleteFunc(s.batches, within)
	maps.DeleteFunc(s.newBatches, within)
}

// UnackedBelow counts the unacked entries before an offset.
func (s *Set) UnackedBelow(offset uint64) uint64 {
	if offset <= s.floor {
		return 0
	}
	return offset - s.floor - s.above.Rank(offset-1)
}

// NthUnacked returns the unacked offset that has n others before it.
func (s *Set) NthUnacked(n uint64) uint64 {
	first := s.floor + n
	return first + uint64(sort.Search(int(s.Above()), func(i int) bool {
		return s.above.Rank(first+uint64(i)) <= uint64(i)
	}))
}

// Holes counts, up to a limit, the runs of acked entries above the floor.
func (s *Set) Holes(limit int) (runs int) {
	for it := s.above.Iterator(); it.HasNext() && runs < limit; runs++ {
		it.AdvanceIfNeeded(s.NextUnacked(it.PeekNext()))
	}
	return runs
}

// RemoveFrom takes the acked entries out of a bitmap of offsets.
func (s *Set) RemoveFrom(offsets *roaring64.Bitmap) {
	offsets.RemoveRange(0, s.floor)
	offsets.AndNot(&s.above)
}

// NextAcked returns the first acked offset after an unacked one, or the highest
// offset if there is none.
func (s *Set) NextAcked(unacked uint64) uint64 {
	it := s.above.Iterator()
	if it.AdvanceIfNeeded(unacked); !it.HasNext() {
		return math.MaxUint64
	}
	return it.Next()
}
