package log

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Head is a log's entry in the metadata store. Every change of owner or of
// open segment is a compare-and-swap on it.
type Head struct {
	Epoch uint32 `json:"epoch"`
	// Owner is the node that claimed the log last, or that it was handed to.
	Owner string `json:"owner,omitempty"`
	// Token makes the writes of two claimants differ even if they share a name,
	// so that neither can take the other's swap for its own.
	Token uint64 `json:"token,string,omitempty"`
	// Open is nil for a new log, and for one that its owner released.
	Open *Segment `json:"open,omitempty"`
	// Deleted is the tombstone that lets stores free the log.
	Deleted bool `json:"deleted,omitempty"`
	// Rest is set while the log rests. The next claim removes it.
	Rest *Rest `json:"rest,omitempty"`
}

// LeftBehind reports whether a segment can never again be the log's open one.
// The zero head, of a log that the metadata does not know, leaves none behind.
func (h Head) LeftBehind(id segment.ID) bool {
	if h.Open == nil {
		return id.Epoch <= h.Epoch
	}
	open := h.Open.ID
	return id.Epoch < open.Epoch || id.Epoch == open.Epoch && id.Counter < open.Counter
}

// Segment is what the metadata store knows of a segment.
type Segment struct {
	ID       segment.ID `json:"id"`
	Rule     Rule       `json:"rule"`
	Ensemble []Member   `json:"ensemble"`
	// First and FirstOffset are the position and offset of its first record.
	First       uint64 `json:"first"`
	FirstOffset uint64 `json:"first_offset"`
	// End and Bytes are set when the segment is sealed.
	End   Edge  `json:"end,omitzero"`
	Bytes int64 `json:"bytes,omitempty"`
	// Object is set once a sealed segment has a verified copy in S3.
	Object *Object `json:"object,omitempty"`
}

// Edge is a point between two records of a log, with what the record before it
// passes on to the next.
type Edge struct {
	Position   uint64 `json:"position"`
	Offset     uint64 `json:"offset"`
	Checkpoint uint64 `json:"checkpoint"`
	Time       int64  `json:"time"`
}

// EdgeAfter is the edge that follows a record.
func EdgeAfter(r *segment.Record) Edge {
	return Edge{Position: r.Position + 1, Offset: r.EndOffset(), Checkpoint: r.Checkpoint, Time: r.Time}
}

// MaxEnsemble is the most stores that one segment may list.
const MaxEnsemble = 32

// Member is one store of an ensemble.
type Member struct {
	Store  segment.StoreID `json:"store"`
	Region string          `json:"region"`
	// Whole says that the store is known to hold all of the sealed segment.
	// Repair completes the other members.
	Whole bool `json:"whole,omitempty"`
}

// Has reports whether the store is in the segment's ensemble.
func (s *Segment) Has(store segment.StoreID) bool { return s.indexOf(store) >= 0 }

// WholeOn reports whether the store is known to hold all of the sealed segment.
func (s *Segment) WholeOn(store segment.StoreID) bool {
	i := s.indexOf(store)
	return i >= 0 && s.Ensemble[i].Whole
}

func (s *Segment) indexOf(store segment.StoreID) int {
	return slices.IndexFunc(s.Ensemble, func(m Member) bool { return m.Store == store })
}

// Fenceable reports whether the stores that can be reached are enough to take
// the open segment over.
func (s *Segment) Fenceable(reachable func(segment.StoreID) bool) bool {
	return !s.Rule.satisfied(s.Ensemble, everyone(s.Ensemble)&^s.among(reachable))
}

func (s *Segment) among(test func(segment.StoreID) bool) (set memberSet) {
	for i, m := range s.Ensemble {
		if test(m.Store) {
			set |= 1 << i
		}
	}
	return set
}

// Rule says which copies make a record confirmed.
type Rule struct {
	// Acks is how many stores must have synced the record.
	Acks int `json:"acks"`
	// Regions is how many distinct regions those stores must be in.
	Regions int `json:"regions"`
}

func (r Rule) String() string {
	return fmt.Sprintf("%d synced in %s", r.Acks, english.Plural(r.Regions, "region", ""))
}

func (r Rule) below(other Rule) bool { return r.Acks < other.Acks || r.Regions < other.Regions }

// SatisfiedBy reports whether copies on all these members are enough.
func (r Rule) SatisfiedBy(members []Member) bool { return r.satisfied(members, everyone(members)) }

// memberSet has bit i set for member i of an ensemble.
type memberSet uint64

func everyone(members []Member) memberSet { return 1<<len(members) - 1 }

func (s memberSet) has(i int) bool { return s&(1<<i) != 0 }

func (r Rule) satisfied(members []Member, set memberSet) bool {
	regions := 0
	for i := range members {
		first := set.has(i)
		for j := 0; j < i && first; j++ {
			first = !set.has(j) || members[j].Region != members[i].Region
		}
		if first {
			regions++
		}
	}
	return bits.OnesCount64(uint64(set)) >= r.Acks && regions >= r.Regions
}

// quorumEnd is the position below which the segment satisfies its rule, given
// that member i holds everything below ends[i].
func (s *Segment) quorumEnd(ends []uint64) uint64 {
	best := s.First
	for _, candidate := range ends {
		if candidate <= best {
			continue
		}
		var holders memberSet
		for i, end := range ends {
			if end >= candidate {
				holders |= 1 << i
			}
		}
		if s.Rule.satisfied(s.Ensemble, holders) {
			best = candidate
		}
	}
	return best
}

// sealedAt returns the segment as sealed at an edge, given what its members
// are known to hold, or nil if that leaves it empty.
func (s Segment) sealedAt(end Edge, bytes int64, ends []uint64) *Segment {
	if end.Position == s.First {
		return nil
	}
	s.End, s.Bytes, s.Ensemble = end, bytes, slices.Clone(s.Ensemble)
	for i := range s.Ensemble {
		s.Ensemble[i].Whole = ends[i] >= end.Position
	}
	return &s
}
