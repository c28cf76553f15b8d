package subscription

import (
	"fmt"
	"iter"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// postponed is what is saved about delayed entries, so that a new dispatcher need
// not read them all before it reaches the others: their offsets, and for each block
// a time before which none was due. These are facts about the topic. Any part of
// them may be missing, and saved forms may be merged in any order.
type postponed struct {
	offsets  roaring64.Bitmap
	earliest map[uint64]int64
	// unsaved are the offsets that the host has not been given, and fresh how many.
	unsaved roaring64.Bitmap
	fresh   uint64
	// pruned is the number of blocks that the last pruning left.
	pruned int
}

func (p *postponed) add(d delay) {
	if p.offsets.CheckedAdd(d.offset) {
		p.unsaved.Add(d.offset)
		p.fresh++
		p.lower(d.offset>>blockBits, d.at)
	}
}

func (p *postponed) lower(block uint64, at int64) {
	if p.earliest == nil {
		p.earliest = map[uint64]int64{}
	}
	if old, ok := p.earliest[block]; !ok || at < old {
		p.earliest[block] = at
	}
}

// worthSaving is false while reading the new entries again would cost little.
func (p *postponed) worthSaving() bool { return p.fresh >= 1<<blockBits }

func blocksOf(offsets *roaring64.Bitmap) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for it := offsets.Iterator(); it.HasNext(); {
			block := it.PeekNext() >> blockBits
			if !yield(block) {
				return
			}
			it.AdvanceIfNeeded((block + 1) << blockBits)
		}
	}
}

// prune forgets the entries that are acked.
func (p *postponed) prune(acks *ackset.Set) {
	if p.earliest == nil {
		return
	}
	acks.RemoveFrom(&p.offsets)
	acks.RemoveFrom(&p.unsaved)
	old := p.earliest
	p.earliest = nil
	for block := range blocksOf(&p.offsets) {
		p.lower(block, old[block])
	}
	p.pruned = len(p.earliest)
}

// state encodes all that is still of use, or returns nil if nothing is.
func (p *postponed) state(acks *ackset.Set) []byte {
	p.prune(acks)
	return p.encode(&p.offsets)
}

// changes encodes what was added since the last call.
func (p *postponed) changes(acks *ackset.Set) []byte {
	if len(p.earliest) > 2*p.pruned {
		p.prune(acks)
	}
	body := p.encode(&p.unsaved)
	p.unsaved, p.fresh = roaring64.Bitmap{}, 0
	return body
}

func (p *postponed) encode(offsets *roaring64.Bitmap) []byte {
	if offsets.IsEmpty() {
		return nil
	}
	offsets.RunOptimize()
	bitmap, _ := offsets.ToBytes() // It writes to memory, which cannot fail.
	body := varint.AppendBlob(nil, bitmap)
	for block := range blocksOf(offsets) {
		body = varint.Append(body, uint64(p.earliest[block]))
	}
	return body
}

// merge adds a saved form, which counts as a change if it is news to the host.
func (p *postponed) merge(body []byte, news bool) error {
	d := varint.Decoder{Rest: body}
	offsets, err := ackset.ReadBitmap(d.Blob())
	if err != nil {
		return fmt.Errorf("delayed entries: %w", err)
	}
	for block := range blocksOf(offsets) {
		p.lower(block, int64(d.Number()))
	}
	if p.offsets.Or(offsets); news {
		p.unsaved.Or(offsets)
		p.fresh += offsets.GetCardinality()
	}
	return d.Err
}

// resume starts a new dispatcher behind the delayed entries that are known. The
// other unacked entries before them are dispatched first.
func (s *shared) resume() {
	d := s.d
	known := &d.postponed
	if known.prune(&d.acks); known.offsets.IsEmpty() {
		return
	}
	s.delayed.coarse.Or(&known.offsets)
	for block, at := range known.earliest {
		s.delayed.schedule(block, at)
	}
	d.next = known.offsets.Maximum() + 1
	s.again.offsets.AddRange(d.acks.Floor(), d.next)
	s.again.offsets.AndNot(&known.offsets)
	d.acks.RemoveFrom(&s.again.offsets)
	s.again.size = int(s.again.offsets.GetCardinality())
}
