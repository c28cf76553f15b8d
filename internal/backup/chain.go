package backup

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// This file puts one log together from its segments. It does no I/O but through
// evidence.read.
//
// The segments that were published follow each other in the order of their ids, and each
// ends where the next starts: what a store has beyond that is an abandoned tail. Stores
// also have segments that were never published. Those hold only what a published one
// holds, or what its owner went on to write. So going by id and cutting each segment
// where the next starts is right, with one exception: a takeover that did not finish has
// copied only part of a tail that may be confirmed. A segment that ends before the log
// does is therefore compared with it, and passed over if it says nothing new.

// errUnusable marks what is wrong with one log's records, and that waiting will not cure.
var errUnusable = errors.New("its records cannot be put together")

// lostStore is the ensemble of a range that no store has.
const lostStore segment.StoreID = "lost"

// evidence is all that is known of a log.
type evidence struct {
	// head and listed are from the snapshot, held from the stores, and archived from buckets.
	head     log.Head
	listed   []log.Segment
	held     []holding
	archived []log.Segment
	// copiesLost says that what is missing may not have been freed.
	copiesLost bool

	// read returns at least one record of a segment, from a position on and below another.
	read func(s *log.Segment, from, below uint64) ([]segment.Record, error)
	// contradicts reports whether some records cannot have been followed by others.
	contradicts func(before, after []segment.Record) bool
}

// piece is a segment on its way into the log, which takes it up to End.Position.
type piece struct {
	log.Segment
	held []holding
	// sealed says that the segment is known to end there, and that its edges are filled in.
	sealed bool
	// confirmed is the position below which it certainly is no abandoned tail.
	confirmed uint64
}

func compareIDs(a, b segment.ID) int {
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.Counter, b.Counter))
}

// epoch is above every one that the log is known to have had. Owners that wrote nothing
// and fenced only stores with nothing of the log leave no trace, hence the margin.
func (e *evidence) epoch() uint32 {
	highest := e.head.Epoch
	for _, h := range e.held {
		highest = max(highest, h.ID.Epoch, h.Fence)
	}
	for _, s := range e.archived {
		highest = max(highest, s.ID.Epoch)
	}
	return highest + 1<<16
}

// lacksRemovedCopies reports whether a segment of the snapshot is whole nowhere, and was
// on a store that has left the cluster. It may then have been given up, not freed.
func (e *evidence) lacksRemovedCopies(members map[segment.StoreID]bool) bool {
	ends := map[segment.ID]uint64{}
	for _, h := range e.held {
		ends[h.ID] = max(ends[h.ID], h.End)
	}
	for _, s := range e.archived {
		ends[s.ID] = max(ends[s.ID], s.End.Position)
	}
	lacks := func(s log.Segment) bool {
		return ends[s.ID] < max(s.End.Position, s.First+1) && slices.ContainsFunc(s.Ensemble, func(m log.Member) bool { return !members[m.Store] })
	}
	return slices.ContainsFunc(e.listed, lacks) || e.head.Open != nil && lacks(*e.head.Open)
}

// pieces returns the segments that may be part of the log, by id.
func (e *evidence) pieces() []*piece {
	byID := map[segment.ID]*piece{}
	for _, h := range e.held {
		p := byID[h.ID]
		if p == nil {
			p = &piece{Segment: log.Segment{ID: h.ID, First: h.First}, confirmed: h.First}
			byID[h.ID] = p
		}
		p.held, p.confirmed = append(p.held, h), max(p.confirmed, min(h.Confirmed, h.End))
		if h.End > p.End.Position {
			p.End.Position, p.Bytes = h.End, h.Bytes
		}
	}
	listed := map[segment.ID]bool{}
	for _, s := range e.listed {
		listed[s.ID] = true
		if p := byID[s.ID]; p != nil && p.End.Position >= s.End.Position {
			p.Segment, p.sealed = s, true
			p.Object = nil // unless a bucket still has it
		} else if p != nil {
			p.confirmed = p.End.Position
		}
	}
	for _, s := range e.archived {
		if byID[s.ID] == nil {
			byID[s.ID] = new(piece)
		}
		if p := byID[s.ID]; p.Object == nil {
			s.Rule = cmp.Or(s.Rule, p.Rule)
			p.Segment, p.sealed = s, true
		}
	}
	maps.DeleteFunc(byID, func(id segment.ID, _ *piece) bool { return !listed[id] && e.head.LeftBehind(id) })
	return slices.SortedFunc(maps.Values(byID), func(a, b *piece) int { return compareIDs(a.ID, b.ID) })
}

// records reads a range of a piece.
func (e *evidence) records(p *piece, from, below uint64) (all []segment.Record, _ error) {
	for from < below {
		records, err := e.some(p, from, below)
		if err != nil {
			return nil, err
		}
		all, from = append(all, records...), from+uint64(len(records))
	}
	return all, nil
}

func (e *evidence) some(p *piece, from, below uint64) ([]segment.Record, error) {
	s := p.Segment
	s.Ensemble = nil
	for _, h := range p.held {
		if h.End > from {
			s.Ensemble = append(s.Ensemble, h.on)
		}
	}
	return e.read(&s, from, below)
}

// repeats reports whether the chain has every record of a piece.
func (e *evidence) repeats(chain []*piece, p *piece) (bool, error) {
	at := p.First
	for _, c := range chain {
		for below := min(c.End.Position, p.End.Position); c.First <= at && at < below; {
			ours, err := e.some(p, at, below)
			if err != nil {
				return false, err
			}
			theirs, err := e.records(c, at, at+uint64(len(ours)))
			if err != nil || !slices.EqualFunc(ours, theirs, sameRecord) {
				return false, err
			}
			at += uint64(len(ours))
		}
	}
	return at == p.End.Position, nil
}

func sameRecord(a, b segment.Record) bool {
	return a.Offset == b.Offset && a.Entries == b.Entries && a.Checkpoint == b.Checkpoint && a.Time == b.Time && bytes.Equal(a.Body, b.Body)
}

// order returns the pieces of the log, which do not overlap.
func (e *evidence) order() (chain []*piece, _ error) {
	var sealedEnd uint64
	for _, p := range e.pieces() {
		if p.First < sealedEnd {
			continue // It was never published.
		} else if p.sealed {
			sealedEnd = p.End.Position
		} else if len(chain) > 0 && p.End.Position < chain[len(chain)-1].End.Position {
			if repeats, err := e.repeats(chain, p); err != nil {
				return nil, err
			} else if repeats {
				continue
			}
		}
		for len(chain) > 0 && chain[len(chain)-1].First >= p.First {
			chain = chain[:len(chain)-1]
		}
		if len(chain) > 0 {
			last := &chain[len(chain)-1].End
			last.Position = min(last.Position, p.First)
		}
		chain = append(chain, p)
	}
	return chain, nil
}

// measure fills in a piece's edges.
func (e *evidence) measure(p *piece) error {
	if p.sealed {
		return nil
	}
	first, err := e.records(p, p.First, p.First+1)
	if err != nil {
		return err
	}
	last, err := e.records(p, p.End.Position-1, p.End.Position)
	if err == nil {
		p.FirstOffset, p.End = first[0].Offset, log.EdgeAfter(&last[0])
	}
	return err
}

// abandoned reports whether the end of a piece that is not known to be confirmed shows
// itself as an abandoned tail. It can be one only if the segment that cut it off is gone.
func (e *evidence) abandoned(p, next *piece) (bool, error) {
	switch {
	case p.sealed || p.confirmed >= p.End.Position:
		return false, nil
	case p.End.Position < next.First:
		return p.End.Offset > next.FirstOffset, nil
	case p.End.Offset != next.FirstOffset:
		return true, nil
	case next.ID.Epoch == p.ID.Epoch || next.ID.Epoch == p.ID.Epoch+1 && next.ID.Counter == 0:
		return false, nil
	}
	before, err := e.records(p, p.confirmed, p.End.Position)
	if err != nil {
		return false, err
	}
	after, err := e.some(next, next.First, next.End.Position)
	return err == nil && e.contradicts(before, after), err
}

// rebuilt is a log that can be served.
type rebuilt struct {
	sealed []log.Segment
	// checkpoint is its last one.
	checkpoint segment.Record
	// holes are the ranges among sealed that no store has.
	holes []log.Segment
}

// rebuild returns nil if nothing is left of the log.
func (e *evidence) rebuild() (*rebuilt, error) {
	chain, err := e.order()
	if err != nil || len(chain) == 0 {
		return nil, err
	}
	var result rebuilt
	var next *piece
	checkpoint := uint64(math.MaxUint64) // while it is still to be read
	for _, p := range slices.Backward(chain) {
		if err := e.measure(p); err != nil {
			return nil, err
		}
		if next == nil {
			checkpoint = p.End.Checkpoint
		} else if abandoned, err := e.abandoned(p, next); err != nil {
			return nil, err
		} else if abandoned {
			if p.End.Position = p.confirmed; p.confirmed == p.First {
				continue
			} else if err := e.measure(p); err != nil {
				return nil, err
			}
		}
		if next != nil && (p.End.Position != next.First || p.End.Offset != next.FirstOffset) {
			// What precedes a gap may only be what a store was slow to free. But the gap may
			// as well be a loss that the snapshot is too old to know, so it is kept.
			if checkpoint < next.First || p.End.Position == next.First || p.End.Offset > next.FirstOffset {
				break
			}
			hole := holeBetween(p, next)
			result.sealed, result.holes = append(result.sealed, hole), append(result.holes, hole)
		}
		if p.First <= checkpoint && checkpoint < p.End.Position {
			records, err := e.records(p, checkpoint, checkpoint+1)
			if err != nil {
				return nil, err
			}
			result.checkpoint, checkpoint = records[0], math.MaxUint64
		}
		result.sealed, next = append(result.sealed, p.segment()), p
	}
	if checkpoint != math.MaxUint64 {
		return nil, fmt.Errorf("%w: some since its last checkpoint are on no store", errUnusable)
	}
	slices.Reverse(result.sealed)
	return &result, nil
}

func holeBetween(p, next *piece) log.Segment {
	hole := log.Segment{
		ID:   segment.ID{Log: p.ID.Log, Epoch: p.ID.Epoch, Counter: math.MaxUint32 - p.ID.Counter},
		Rule: log.Rule{Acks: 1, Regions: 1}, Ensemble: []log.Member{{Store: lostStore}},
		First: p.End.Position, FirstOffset: p.End.Offset, End: p.End,
	}
	hole.End.Position, hole.End.Offset = next.First, next.FirstOffset
	return hole
}

// segment returns the piece as sealed on the stores that have it. Repair does the rest.
func (p *piece) segment() log.Segment {
	s := p.Segment
	// The first member's region is the segment's home, so the snapshot's order stays.
	rank := func(h holding) uint {
		return uint(slices.IndexFunc(p.Ensemble, func(m log.Member) bool { return m.Store == h.on.Store }))
	}
	slices.SortFunc(p.held, func(a, b holding) int {
		return cmp.Or(cmp.Compare(min(b.End, s.End.Position), min(a.End, s.End.Position)), cmp.Compare(rank(a), rank(b)), cmp.Compare(a.on.Store, b.on.Store))
	})
	s.Ensemble = nil
	regions := map[string]bool{}
	for _, h := range p.held[:min(len(p.held), log.MaxEnsemble)] {
		if h.on.Whole = h.End >= s.End.Position; h.on.Whole || s.Object == nil {
			s.Ensemble, regions[h.on.Region] = append(s.Ensemble, h.on), true
		}
	}
	s.Rule = cmp.Or(s.Rule, log.Rule{Acks: min(max(len(s.Ensemble), 1), 2), Regions: min(max(len(regions), 1), 2)})
	return s
}
