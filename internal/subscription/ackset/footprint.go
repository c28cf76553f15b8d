package ackset

// The bitmap keeps offsets in blocks. One that is wholly acked is small, and any
// other takes a bit for each offset at most.
const (
	blockOffsets = 1 << 16
	blockBytes   = blockOffsets / 8
	// itemBytes is what a block or a partly acked batch takes besides its bits.
	itemBytes = 64
)

// Footprint is about how many bytes the set holds.
func (s *Set) Footprint() uint64 {
	bytes := s.above.GetSizeInBytes() + s.above.Stats().Containers*itemBytes
	for _, unacked := range s.batches {
		bytes += partBytes(unacked)
	}
	return bytes
}

// Growth is about how many bytes AddList could add to the Footprint. That can be
// far more than the list itself takes.
func (s *Set) Growth(l List) (bytes uint64) {
	floor, uncounted := s.floor, uint64(0)
	for _, r := range l.Runs {
		if r.From <= floor {
			floor = max(floor, r.End)
			continue
		}
		first, last := r.From/blockOffsets, (r.End-1)/blockOffsets
		if last-first > 1 {
			bytes += (s.UnackedBelow(r.End) - s.UnackedBelow(r.From)) / blockOffsets * itemBytes
		}
		for _, block := range []uint64{first, last} {
			if block >= uncounted {
				bytes, uncounted = bytes+itemBytes+blockBytes, block+1
			}
		}
	}
	for _, p := range l.Parts {
		if _, known := s.batches[p.At]; !known && p.At >= floor {
			bytes += partBytes(p.Unacked)
		}
	}
	return bytes
}

func partBytes(unacked []int64) uint64 { return itemBytes + 8*uint64(len(unacked)) }
