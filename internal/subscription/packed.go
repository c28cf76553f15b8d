package subscription

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

// packedDelays keeps exact times in about 5 bytes each, in runs that are sorted by time.
type packedDelays struct {
	runs map[uint64]*delayRun
	// heads has the time of each run's first entry, and the run's key in place of an offset.
	heads        delays
	nextKey      uint64
	count, bytes int
}

// delayRun is some delays, earliest first.
type delayRun struct {
	head delay
	// rest has for each further one, as uvarints, the time since the one before
	// and the distance of its offset from lowest.
	rest   []byte
	lowest uint64
	// size is the memory that rest holds on to.
	size int
}

// runOverhead is what a run takes besides its entries.
const runOverhead = 128

// pack adds some delays, and reorders the slice.
func (p *packedDelays) pack(all []delay) {
	if len(all) == 0 {
		return
	}
	slices.SortFunc(all, func(a, b delay) int { return cmp.Compare(a.at, b.at) })
	r := &delayRun{head: all[0], lowest: slices.MinFunc(all, func(a, b delay) int { return cmp.Compare(a.offset, b.offset) }).offset}
	for i, d := range all[1:] {
		r.rest = varint.Append(r.rest, uint64(d.at-all[i].at), d.offset-r.lowest)
	}
	if p.runs == nil {
		p.runs = map[uint64]*delayRun{}
	}
	p.runs[p.nextKey] = r
	p.heads.add(delay{r.head.at, p.nextKey})
	p.nextKey, p.count = p.nextKey+1, p.count+len(all)
	p.shrink(r)
}

func (p *packedDelays) shrink(r *delayRun) {
	r.rest, p.bytes = bytes.Clone(r.rest), p.bytes-r.size
	r.size = len(r.rest) + runOverhead
	p.bytes += r.size
}

// take removes a run's entries up to a time, and reports whether any is left.
func (p *packedDelays) take(key uint64, until int64, visit func(delay)) bool {
	r := p.runs[key]
	d := varint.Decoder{Rest: r.rest}
	for r.head.at <= until {
		p.count--
		if visit(r.head); len(d.Rest) == 0 {
			delete(p.runs, key)
			p.bytes -= r.size
			return false
		}
		r.head = delay{r.head.at + int64(d.Number()), r.lowest + d.Number()}
	}
	if r.rest = d.Rest; 2*(len(r.rest)+runOverhead) < r.size {
		p.shrink(r)
	}
	return true
}

// takeDue removes and visits those whose time has come.
func (p *packedDelays) takeDue(now int64, visit func(delay)) {
	for head, ok := p.heads.takeDue(now); ok; head, ok = p.heads.takeDue(now) {
		if key := head.offset; p.take(key, now, visit) {
			p.heads.add(delay{p.runs[key].head.at, key})
		}
	}
}

// dropBelow forgets the entries before an offset.
func (p *packedDelays) dropBelow(start uint64) {
	var touched []uint64
	p.heads.remove(func(head delay) bool {
		if p.runs[head.offset].lowest >= start {
			return false
		}
		touched = append(touched, head.offset)
		return true
	})
	var kept []delay
	for _, key := range touched {
		kept = kept[:0]
		p.take(key, math.MaxInt64, func(d delay) {
			if d.offset >= start {
				kept = append(kept, d)
			}
		})
		p.pack(kept)
	}
}
