// Package replica is a subscription as linked clusters share it: its acks by origin
// and sequence, which mean the same everywhere, where offsets do not.
//
// # Merging
//
// A State belongs to a Generation, which a seek or a deletion raises. A higher one
// replaces a lower, and equal ones merge by union, so updates may be repeated and
// come in any order. Where a generation starts is not an ack. It is taken only
// together with the generation, so a subscription that someone creates at the end
// of the topic in one cluster cannot wipe out its backlog in another.
//
// # Format
//
// Numbers are uvarints, and the record or message around an update has the version.
//
//	counter, tie, deleted, switches, whole
//	count, then each: cluster, u64 log, start, ackset.List
//
// A State does no I/O, and is not safe for concurrent use.
package replica

import (
	"encoding/binary"
	"fmt"
	"maps"

	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Origin is a cluster, and the incarnation of the topic there.
type Origin struct {
	Cluster string
	Log     uint64
}

// Acks are acks by origin, in sequences.
type Acks map[Origin]ackset.List

// Len counts the runs and parts.
func (a Acks) Len() (n int) {
	for _, l := range a {
		n += l.Len()
	}
	return n
}

// Starts has, for each origin, the first sequence that is meant for a subscription.
type Starts map[Origin]uint64

// Generation names a subscription's life between two seeks.
type Generation struct {
	Counter uint64
	// Tie is 0 for a creation, so that those made apart merge. It is random otherwise.
	Tie     uint64
	Deleted bool
}

// After reports whether g replaces other. At equal counters a deletion loses.
func (g Generation) After(other Generation) bool {
	if g.Counter != other.Counter {
		return g.Counter > other.Counter
	} else if g.Deleted != other.Deleted {
		return other.Deleted
	}
	return g.Tie > other.Tie
}

// Header is all of a state but its acks.
type Header struct {
	Generation
	// Switches counts how often replication was turned off or on. The higher count wins.
	Switches uint64
}

// Off reports whether replication is turned off, so that only Switches travels.
func (h Header) Off() bool { return h.Switches%2 == 1 }

// Active reports whether there are acks to share.
func (h Header) Active() bool { return !h.Off() && !h.Deleted }

// Update is a state or a piece of one.
type Update struct {
	Header
	// Whole says that it has the Starts, and so can begin a generation.
	Whole  bool
	Starts Starts
	Acks   Acks
}

// WithStarts returns the acks together with all that lies before the starts.
func (u Update) WithStarts() Acks {
	s := State{}
	s.Place(u.Starts)
	s.Add(u.Acks)
	return s.Everything()
}

// State is what a cluster knows of a replicated subscription.
type State struct {
	Header
	// placed says that the starts are known. Each set is acked up to its start.
	placed bool
	starts Starts
	acks   map[Origin]*ackset.Set
}

// Begin forgets the acks and enters a generation, which is yet to be placed.
func (s *State) Begin(g Generation) { *s = State{Header: Header{g, s.Switches}} }

// Placed reports whether the generation's starts are known.
func (s *State) Placed() bool { return s.placed }

func (s *State) of(origin Origin) *ackset.Set {
	if s.acks == nil {
		s.acks, s.starts = map[Origin]*ackset.Set{}, Starts{}
	}
	if s.acks[origin] == nil {
		s.acks[origin] = new(ackset.Set)
	}
	return s.acks[origin]
}

// Place sets the starts, or raises them. Acks below them are forgotten.
func (s *State) Place(starts Starts) {
	s.placed = true
	for origin, start := range starts {
		s.of(origin).AckBelow(start)
		s.starts[origin] = max(s.starts[origin], start)
	}
}

// Add merges acks of the same generation, and returns those that are new.
func (s *State) Add(acks Acks) Acks {
	news := Acks{}
	for origin, l := range acks {
		if l = s.of(origin).AddList(l); l.Len() > 0 {
			news[origin] = l
		}
	}
	return news
}

const (
	// MaxBytes bounds the memory that another cluster's acks can make a State hold.
	MaxBytes = 64 << 20
	// originBytes is what an origin takes before it has any acks.
	originBytes = 256
)

// Admit returns an error if adding the acks could take the state past MaxBytes.
// Acks that only move floors are always admitted, so a full state can empty.
func (s *State) Admit(acks Acks) error {
	var bytes uint64
	for origin, l := range acks {
		set := s.acks[origin]
		if set == nil {
			set, bytes = new(ackset.Set), bytes+originBytes
		}
		bytes += set.Growth(l)
	}
	if bytes == 0 {
		return nil
	}
	for _, set := range s.acks {
		bytes += originBytes + set.Footprint()
	}
	if bytes > MaxBytes {
		return fmt.Errorf("the acks that follow an unacked entry would take more than %d MiB", MaxBytes>>20)
	}
	return nil
}

// Snapshot returns the state as one update.
func (s *State) Snapshot() Update {
	u := Update{Header: s.Header, Whole: s.placed, Starts: maps.Clone(s.starts), Acks: Acks{}}
	for origin, set := range s.acks {
		u.Acks[origin] = set.List(s.starts[origin], ackset.All)
	}
	return u
}

// Everything returns all that needs no delivery: the acks, and what is before the starts.
func (s *State) Everything() Acks {
	all := Acks{}
	for origin, set := range s.acks {
		all[origin] = set.List(0, ackset.All)
	}
	return all
}

// Between is Everything for some sequences of one origin. It also reports whether
// there is more from end on.
func (s *State) Between(origin Origin, from, end uint64) (l ackset.List, more bool) {
	if set := s.acks[origin]; set != nil {
		return set.List(from, end), set.End() > end
	}
	return l, false
}

// Holes counts, up to a limit for each origin, the gaps between acks.
func (s *State) Holes(limit int) (n int) {
	for _, set := range s.acks {
		n += set.Holes(limit)
	}
	return n
}

// Fork moves what is known of an origin from a sequence on to a branch, which
// counts from 0.
func (s *State) Fork(parent, branch Origin, at uint64) {
	old, start := s.acks[parent], s.starts[parent]
	if old == nil {
		return
	}
	delete(s.acks, parent)
	s.of(parent).AddList(old.List(0, at))
	tail := old.List(at, ackset.All)
	for i, r := range tail.Runs {
		tail.Runs[i] = ackset.Run{From: r.From - at, End: r.End - at}
	}
	for i := range tail.Parts {
		tail.Parts[i].At -= at
	}
	s.of(branch).AddList(tail)
	s.starts[parent], s.starts[branch] = min(start, at), max(s.starts[branch], start-min(start, at))
}

// Replay applies an update that this cluster has saved.
func (s *State) Replay(u Update) {
	if s.Switches = max(s.Switches, u.Switches); u.After(s.Generation) {
		s.Begin(u.Generation)
	}
	if u.Generation != s.Generation {
		return
	}
	if u.Whole {
		s.Place(u.Starts)
	}
	s.Add(u.Acks)
}

// Split cuts an update into pieces of at most about limit runs or words, which
// must be applied in order.
func (u Update) Split(limit int) []Update {
	pieces, room := []Update{{Header: u.Header, Whole: u.Whole, Starts: u.Starts, Acks: Acks{}}}, limit
	add := func(origin Origin, cost int, change func(*ackset.List)) {
		if room <= 0 {
			pieces, room = append(pieces, Update{Header: u.Header, Acks: Acks{}}), limit
		}
		acks := pieces[len(pieces)-1].Acks
		l := acks[origin]
		change(&l)
		acks[origin], room = l, room-cost
	}
	for origin, all := range u.Acks {
		for _, r := range all.Runs {
			add(origin, 1, func(l *ackset.List) { l.Runs = append(l.Runs, r) })
		}
		for _, p := range all.Parts {
			add(origin, 1+len(p.Unacked), func(l *ackset.List) { l.Parts = append(l.Parts, p) })
		}
	}
	return pieces
}

func flag(on bool) uint64 {
	if on {
		return 1
	}
	return 0
}

// Encode returns the update's saved form.
func (u Update) Encode() []byte {
	origins := Starts{}
	for origin := range u.Acks {
		origins[origin] = 0
	}
	maps.Copy(origins, u.Starts)
	b := varint.Append(nil, u.Counter, u.Tie, flag(u.Deleted), u.Switches, flag(u.Whole), uint64(len(origins)))
	for origin, start := range origins {
		b = binary.LittleEndian.AppendUint64(varint.AppendBlob(b, origin.Cluster), origin.Log)
		b = u.Acks[origin].AppendTo(varint.Append(b, start))
	}
	return b
}

// Decode is the inverse of Encode.
func Decode(data []byte) (Update, error) {
	d := varint.Decoder{Rest: data}
	u := Update{
		Header: Header{Generation{d.Number(), d.Number(), d.Number() != 0}, d.Number()},
		Whole:  d.Number() != 0, Starts: Starts{}, Acks: Acks{},
	}
	for range d.Count() {
		origin := Origin{string(d.Blob()), d.Word64()}
		if start := d.Number(); start > ackset.Limit {
			d.Fail()
		} else if start > 0 {
			u.Starts[origin] = start
		}
		u.Acks[origin] = ackset.ReadList(&d)
	}
	if len(d.Rest) > 0 {
		d.Fail()
	}
	return u, d.Err
}
