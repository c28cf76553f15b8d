package topic

import (
	"encoding/binary"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// maxTrail bounds one producer's trail. A client that answers pings stays
	// far below it: the trail is only what it has in flight.
	maxTrail = 1 << 20
	// maxTrails bounds a topic's trails together, as of each checkpoint: 48 MiB.
	maxTrails = 2 << 20
	// A trail whose producer does not come back is kept this long, and at most
	// so many of them.
	trailLifetime    = 6 * time.Hour
	maxWaitingTrails = 10_000
)

// trail is what a topic remembers of a producer's name. That is mostly the entries
// whose receipts it may not have seen. After a reconnect it sends those again, in
// order and with the same bytes. Sequence ids alone cannot identify them, because
// applications may set ids that repeat or fall.
type trail struct {
	sent fifo.Queue[sent]
	// waitingSince is when the producer went away; zero while it is attached.
	waitingSince time.Time
	// mark is the highest sequence id under deduplication, if marked is set.
	mark   int64
	marked bool
	// txn is the latest transaction in which it sent, or nil.
	txn *txn
	// source is the mark of source.go, or nil. A trail that has one never expires.
	source *sourceMark
}

func (t *trail) empty() bool {
	return t.sent.Len() == 0 && !t.marked && t.txn == nil && t.source == nil
}

// The flags of a trail in a checkpoint.
const (
	trailMarked = 1 << iota
	trailInTxn
	trailCommitted
	trailOfSource
)

// appendTo writes flags, [mark], [txn], [source], a count, and for each entry its sequence
// and offset as differences from the one before, and a u32 checksum.
func (t *trail) appendTo(b []byte) []byte {
	flags := len(b)
	if b = append(b, 0); t.marked {
		b[flags] |= trailMarked
		b = varint.Append(b, uint64(t.mark))
	}
	if t.txn != nil {
		if b[flags] |= trailInTxn; t.txn.committed {
			b[flags] |= trailCommitted
		}
		b = appendTxnID(b, t.txn.id)
	}
	if t.source != nil {
		b[flags] |= trailOfSource
		b = t.source.appendTo(b)
	}
	b = varint.Append(b, uint64(t.sent.Len()))
	var last sent
	for _, e := range t.sent.All() {
		b = varint.Append(b, e.sequence-last.sequence, e.offset-last.offset)
		b, last = binary.LittleEndian.AppendUint32(b, e.checksum), e
	}
	return b
}

func (s *state) readTrail(d *varint.Decoder) {
	t, flags := s.trailOf(string(d.Blob())), d.Number()
	if flags&trailMarked != 0 {
		s.setSequence(t, int64(d.Number()))
	}
	if flags&trailCommitted != 0 {
		t.txn = &txn{id: readTxnID(d), committed: true}
	} else if flags&trailInTxn != 0 {
		t.txn = s.txns.open[readTxnID(d)]
	}
	if flags&trailOfSource != 0 {
		t.source = readSourceMark(d)
	}
	var last sent
	for range d.Count() {
		last = sent{sequence: last.sequence + d.Number(), offset: last.offset + d.Number(), checksum: d.Word32()}
		t.add(last)
	}
}

type sent struct {
	sequence, offset uint64
	checksum         uint32
}

func (t *trail) add(s sent) {
	if t.sent.Len() == maxTrail {
		t.sent.Drop(1)
	}
	t.sent.Push(s)
}

// index returns the place of the first entry at or after an offset.
func (t *trail) index(offset uint64) int {
	items := t.sent.All()
	return sort.Search(len(items), func(i int) bool { return items[i].offset >= offset })
}

// settle forgets the entries below an offset.
func (t *trail) settle(below uint64) { t.sent.Drop(t.index(below)) }

// settled is an offset below which the trail has nothing, given that the
// topic's next entry gets offset next.
func (t *trail) settled(next uint64) uint64 {
	if t.sent.Len() == 0 {
		return next
	}
	return t.sent.All()[0].offset
}

// find looks for a frame among the entries at or after offset from.
func (t *trail) find(from, sequence uint64, checksum uint32) (offset uint64, ok bool) {
	for _, s := range t.sent.All()[t.index(from):] {
		if s.sequence == sequence && s.checksum == checksum {
			return s.offset, true
		}
	}
	return 0, false
}

// boundTrails keeps at most so many entries. Those of the producers that have stayed
// away longest go first, and then the oldest of the longest trails.
func boundTrails(trails map[string]*trail, limit int) {
	total := 0
	for _, t := range trails {
		total += t.sent.Len()
	}
	if total <= limit {
		return
	}
	var away, attached []*trail
	for _, t := range trails {
		if t.waitingSince.IsZero() {
			attached = append(attached, t)
		} else {
			away = append(away, t)
		}
	}
	slices.SortFunc(away, func(a, b *trail) int { return a.waitingSince.Compare(b.waitingSince) })
	for _, t := range away {
		total -= t.sent.Len()
		if t.keep(0); total <= limit {
			return
		}
	}
	slices.SortFunc(attached, func(a, b *trail) int { return a.sent.Len() - b.sent.Len() })
	for i, t := range attached {
		t.keep(limit / (len(attached) - i))
		limit -= t.sent.Len()
	}
}

// keep forgets all but the newest n entries, and frees their memory.
func (t *trail) keep(n int) {
	if all := t.sent.All(); len(all) > n {
		t.sent = fifo.Queue[sent]{}
		for _, s := range all[len(all)-n:] {
			t.sent.Push(s)
		}
	}
}

// expireTrails forgets the producers that have stayed away longest.
func expireTrails(trails map[string]*trail, now time.Time) {
	waiting := slices.DeleteFunc(slices.Collect(maps.Keys(trails)), func(name string) bool {
		return trails[name].waitingSince.IsZero() || trails[name].source != nil
	})
	slices.SortFunc(waiting, func(a, b string) int { return trails[b].waitingSince.Compare(trails[a].waitingSince) })
	for i, name := range waiting {
		if i >= maxWaitingTrails || now.Sub(trails[name].waitingSince) > trailLifetime {
			delete(trails, name)
		}
	}
}
