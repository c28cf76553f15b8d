package log

import (
	"sort"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// tail is the consecutive records at the end of a log that are in memory.
type tail struct {
	records []segment.Record
	// first is the position of records[0].
	first uint64
}

func (t *tail) push(r segment.Record) {
	if len(t.records) == 0 {
		t.first = r.Position
	}
	t.records = append(t.records, r)
}

func (t *tail) holds(position uint64) bool {
	return len(t.records) > 0 && position >= t.first
}

// from returns the records at and after a position that the tail holds.
func (t *tail) from(position uint64) []segment.Record {
	if len(t.records) == 0 {
		return nil
	}
	return t.records[position-t.first:]
}

// positionOf finds the record that holds the entry at an offset.
func (t *tail) positionOf(offset uint64) (uint64, bool) {
	i := sort.Search(len(t.records), func(i int) bool { return t.records[i].EndOffset() > offset })
	if i == len(t.records) || t.records[i].Offset > offset {
		return 0, false
	}
	return t.records[i].Position, true
}

func (t *tail) dropBelow(position uint64) {
	if !t.holds(position) {
		return
	}
	kept := t.from(position)
	clear(t.records[:len(t.records)-len(kept)])
	if t.records, t.first = kept, position; len(kept) == 0 {
		t.records = nil
	}
}
