package subscription

import (
	"iter"
	"math/bits"
	"slices"
)

// pageOffsets is how many consecutive offsets share a page.
const pageOffsets = 32

// byOffset is a map from offsets, empty when zero. Deliveries and acks mostly come in
// runs, so neighbours share a page: a plain map would miss the processor's cache
// for each entry once many are unacked.
type byOffset[T any] struct {
	pages map[uint64]*page[T]
	// last is the page that was used last, or nil.
	last *page[T]
}

// page has an item for each bit of present, in order. It is never empty.
type page[T any] struct {
	number  uint64
	present uint32
	items   []T
}

// find returns the page of an offset, if there is one, and the offset's bit and place in it.
func (h *byOffset[T]) find(offset uint64) (p *page[T], bit uint32, i int) {
	if bit = 1 << (offset % pageOffsets); h.last == nil || h.last.number != offset/pageOffsets {
		if p = h.pages[offset/pageOffsets]; p == nil {
			return nil, bit, 0
		}
		h.turnTo(p)
	}
	return h.last, bit, bits.OnesCount32(h.last.present & (bit - 1))
}

// turnTo makes a page the last, and shrinks the one before if that is mostly empty.
func (h *byOffset[T]) turnTo(p *page[T]) {
	if old := h.last; old != nil && 8*len(old.items) <= cap(old.items) {
		h.pages[old.number] = &page[T]{old.number, old.present, slices.Clone(old.items)}
	}
	h.last = p
}

func (h *byOffset[T]) get(offset uint64) (item T, ok bool) {
	if p, bit, i := h.find(offset); p != nil && p.present&bit != 0 {
		return p.items[i], true
	}
	return item, false
}

func (h *byOffset[T]) set(offset uint64, item T) {
	p, bit, i := h.find(offset)
	if p == nil {
		p = h.add(offset / pageOffsets)
	}
	if p.present&bit != 0 {
		p.items[i] = item
	} else {
		p.present, p.items = p.present|bit, slices.Insert(p.items, i, item)
	}
}

// add makes a page, with room for all its items if a run leads up to it.
func (h *byOffset[T]) add(number uint64) (p *page[T]) {
	if h.last != nil && len(h.last.items) > pageOffsets/4 {
		whole := new(struct {
			page[T]
			room [pageOffsets]T
		})
		p, whole.items = &whole.page, whole.room[:0]
	} else {
		p = new(page[T])
	}
	if h.pages == nil {
		h.pages = map[uint64]*page[T]{}
	}
	p.number, h.pages[number] = number, p
	h.turnTo(p)
	return p
}

func (h *byOffset[T]) remove(offset uint64) {
	p, bit, i := h.find(offset)
	if p == nil || p.present&bit == 0 {
		return
	}
	if p.present, p.items = p.present&^bit, slices.Delete(p.items, i, i+1); p.present == 0 {
		delete(h.pages, p.number)
		h.last = nil
	}
}

// all visits the entries in no order. The one at hand may be removed.
func (h *byOffset[T]) all() iter.Seq2[uint64, T] {
	return func(yield func(uint64, T) bool) {
		for number, p := range h.pages {
			for left := p.present; left != 0; left &= left - 1 {
				offset := number*pageOffsets + uint64(bits.TrailingZeros32(left))
				if item, ok := h.get(offset); ok && !yield(offset, item) {
					return
				}
			}
		}
	}
}

func (h *byOffset[T]) empty() bool { return len(h.pages) == 0 }
