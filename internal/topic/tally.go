package topic

import (
	"context"
	"maps"
)

// Tally is all that a topic counted at one moment.
type Tally struct {
	// Own is the mark of the entries that were published here. Decided is the same,
	// up to the first entry of the oldest open transaction.
	Own, Decided Mark
	// Copied has the marks of the other origins.
	Copied map[Origin]Mark
	// Written is the offset at which the entries end, and Readable the one at which
	// an open transaction stops readers.
	Written, Readable uint64
}

// Tally counts all that has been appended, and returns once that is confirmed.
func (t *Topic) Tally(ctx context.Context) (Tally, error) {
	var tally Tally
	err := t.await(ctx, func() {
		tally = Tally{Own: t.state.own, Copied: maps.Clone(t.state.copied), Written: t.next.Offset}
		tally.Readable, tally.Decided = t.stable()
	})
	return tally, err
}

// FirstPosition is where Scan starts: all before it has been freed.
func (t *Topic) FirstPosition() uint64 { return t.log.Extent().First }
