package ackset

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

// All is the end of a List that leaves nothing out.
const All uint64 = math.MaxUint64

// Run is the entries from From up to, and without, End.
type Run struct{ From, End uint64 }

// Part is a partly acked batch, with a bit set for each message that is not acked.
// The bits are shared, and never changed.
type Part struct {
	At      uint64
	Unacked []int64
}

// List is some acks, spelled out in rising order. Unlike a Set it has no floor, so
// it says nothing of the entries before its first.
type List struct {
	Runs  []Run
	Parts []Part
}

// Len counts the runs and parts.
func (l List) Len() int { return len(l.Runs) + len(l.Parts) }

// Add appends a run that starts at or after the end of the last one.
func (l *List) Add(from, end uint64) {
	if last := len(l.Runs) - 1; from >= end {
		return
	} else if last >= 0 && l.Runs[last].End == from {
		l.Runs[last].End = end
	} else {
		l.Runs = append(l.Runs, Run{from, end})
	}
}

// List returns the acks in [from, end).
func (s *Set) List(from, end uint64) (l List) {
	l.Add(from, min(s.floor, end))
	it := s.above.Iterator()
	for it.AdvanceIfNeeded(from); it.HasNext() && it.PeekNext() < end; {
		first := it.PeekNext()
		next := s.NextUnacked(first)
		l.Add(first, min(next, end))
		it.AdvanceIfNeeded(next)
	}
	for at, unacked := range s.batches {
		if from <= at && at < end {
			l.Parts = append(l.Parts, Part{at, unacked})
		}
	}
	slices.SortFunc(l.Parts, func(a, b Part) int { return cmp.Compare(a.At, b.At) })
	return l
}

// End follows the last entry of which anything is acked.
func (s *Set) End() uint64 {
	end := s.floor
	if !s.above.IsEmpty() {
		end = s.above.Maximum() + 1
	}
	for at := range s.batches {
		end = max(end, at+1)
	}
	return end
}

// AddList acks all of a list, and returns what of it was not acked before.
func (s *Set) AddList(l List) (news List) {
	for _, r := range l.Runs {
		for from := r.From; from < r.End; {
			if from = s.NextUnacked(from); from+1 == r.End {
				news.Add(from, r.End)
				break
			}
			next := min(s.NextAcked(from), r.End)
			news.Add(from, next)
			from = next
		}
	}
	for _, r := range news.Runs {
		s.AckRange(r.From, r.End)
	}
	for _, p := range l.Parts {
		had, before := s.Has(p.At), s.batches[p.At]
		if s.AckPart(p.At, p.Unacked); s.Has(p.At) != had || !slices.Equal(before, s.batches[p.At]) {
			news.Parts = append(news.Parts, p)
		}
	}
	return news
}

// AppendTo appends the list, each place as its distance from the one before:
//
//	count, count × (distance, length) | count, count × (distance, words, words × u64)
func (l List) AppendTo(b []byte) []byte {
	b = varint.Append(b, uint64(len(l.Runs)))
	var at uint64
	for _, r := range l.Runs {
		b, at = varint.Append(b, r.From-at, r.End-r.From), r.End
	}
	b, at = varint.Append(b, uint64(len(l.Parts))), 0
	for _, p := range l.Parts {
		b, at = varint.Append(b, p.At-at, uint64(len(p.Unacked))), p.At
		for _, word := range p.Unacked {
			b = binary.LittleEndian.AppendUint64(b, uint64(word))
		}
	}
	return b
}

// Limit bounds the places in a list that is read.
const Limit = 1 << 40

// ReadList is the inverse of AppendTo.
func ReadList(d *varint.Decoder) (l List) {
	var at uint64
	next := func() uint64 {
		if step := d.Number(); step > Limit-at {
			d.Fail()
		} else {
			at += step
		}
		return at
	}
	for range d.Count() {
		l.Add(next(), next())
	}
	at = 0
	for range d.Count() {
		p := Part{At: next(), Unacked: make([]int64, d.Count())}
		for i := range p.Unacked {
			p.Unacked[i] = int64(d.Word64())
		}
		l.Parts = append(l.Parts, p)
	}
	return l
}
