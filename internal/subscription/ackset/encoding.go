package ackset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/encoding/protowire"
)

var errTruncated = errors.New("ack set is truncated")

// AppendState appends the whole Set to buf.
func (s *Set) AppendState(buf []byte) []byte {
	return appendAcks(buf, s.floor, &s.above, s.batches)
}

// AppendChanges appends to buf what was acked since the last call.
func (s *Set) AppendChanges(buf []byte) []byte {
	s.newAbove.RemoveRange(0, s.floor)
	buf = appendAcks(buf, s.floor, &s.newAbove, s.newBatches)
	s.changed, s.newAbove, s.newBatches = false, roaring64.Bitmap{}, nil
	return buf
}

func appendAcks(buf []byte, floor uint64, above *roaring64.Bitmap, batches map[uint64][]int64) []byte {
	var bitmap []byte
	if !above.IsEmpty() {
		above.RunOptimize()
		bitmap, _ = above.ToBytes() // It writes to memory, which cannot fail.
	}
	buf = protowire.AppendVarint(buf, floor)
	buf = protowire.AppendBytes(buf, bitmap)
	buf = protowire.AppendVarint(buf, uint64(len(batches)))
	for _, offset := range slices.Sorted(maps.Keys(batches)) {
		buf = protowire.AppendVarint(buf, offset)
		buf = protowire.AppendVarint(buf, uint64(len(batches[offset])))
		for _, word := range batches[offset] {
			buf = binary.LittleEndian.AppendUint64(buf, uint64(word))
		}
	}
	return buf
}

// Merge adds the acks of a saved state or change. They do not count as changes.
func (s *Set) Merge(saved []byte) error {
	defer func(tracking, changed bool) { s.tracking, s.changed = tracking, changed }(s.tracking, s.changed)
	s.tracking = false

	floor, n := protowire.ConsumeVarint(saved)
	if n < 0 {
		return errTruncated
	}
	bitmap, m := protowire.ConsumeBytes(saved[n:])
	if m < 0 {
		return errTruncated
	}
	s.AckBelow(floor)
	if len(bitmap) > 0 {
		if err := s.mergeBitmap(bitmap); err != nil {
			return err
		}
	}
	return s.mergeBatches(saved[n+m:])
}

func (s *Set) mergeBitmap(saved []byte) error {
	acked, err := ReadBitmap(saved)
	if err != nil {
		return fmt.Errorf("ack set's bitmap: %w", err)
	}
	if acked.GetCardinality() < uint64(len(s.batches)) {
		for it := acked.Iterator(); it.HasNext(); {
			s.forgetBatch(it.Next())
		}
	} else {
		maps.DeleteFunc(s.batches, func(o uint64, _ []int64) bool { return acked.Contains(o) })
	}
	s.above.Or(acked)
	s.absorb(0)
	return nil
}

func (s *Set) mergeBatches(saved []byte) error {
	count, n := protowire.ConsumeVarint(saved)
	if n < 0 {
		return errTruncated
	}
	for saved = saved[n:]; count > 0; count-- {
		offset, n := protowire.ConsumeVarint(saved)
		if n < 0 {
			return errTruncated
		}
		words, m := protowire.ConsumeVarint(saved[n:])
		if m < 0 || words > uint64(len(saved)-n-m)/8 {
			return errTruncated
		}
		saved = saved[n+m:]
		unacked := make([]int64, words)
		for i := range unacked {
			unacked[i], saved = int64(binary.LittleEndian.Uint64(saved)), saved[8:]
		}
		s.AckPart(offset, unacked)
	}
	if len(saved) > 0 {
		return fmt.Errorf("ack set is followed by %d stray bytes", len(saved))
	}
	return nil
}

// ReadBitmap reads a saved bitmap. The library takes its input on trust, and
// may later panic or loop on one that it is not asked to validate.
func ReadBitmap(saved []byte) (*roaring64.Bitmap, error) {
	bitmap := roaring64.New()
	if err := bitmap.UnmarshalBinary(saved); err != nil {
		return nil, err
	}
	return bitmap, bitmap.Validate()
}
