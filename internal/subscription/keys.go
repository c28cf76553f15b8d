package subscription

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"slices"
	"sort"
	"strconv"

	"github.com/twmb/murmur3"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// hashes is the number of key hashes.
const hashes = 1 << 16

// metadata returns an entry's metadata. An entry whose metadata is unreadable
// is still delivered, as one without key or delay.
func metadata(e *entry.Entry) entry.Metadata {
	m, _ := entry.ParseMetadata(e.Data)
	return m
}

// hasher computes Pulsar's hash of an entry's key. Entries without one are spread
// by their producer and sequence id.
type hasher struct{ decoded []byte }

func (h *hasher) hash(m *entry.Metadata) uint16 {
	key, isBase64 := m.Key()
	if key == nil {
		key = strconv.AppendInt(append(append(h.decoded[:0], m.Producer...), '-'), int64(m.Sequence), 10)
		h.decoded = key
	} else if isBase64 {
		if decoded, err := base64.StdEncoding.AppendDecode(h.decoded[:0], key); err == nil {
			key, h.decoded = decoded, decoded
		}
	}
	return max(uint16(murmur3.Sum32(key)), 1) // Pulsar reserves 0.
}

// sortedRanges returns a checked, sorted copy of a consumer's ranges.
func sortedRanges(ranges []HashRange) ([]HashRange, error) {
	ranges = slices.Clone(ranges)
	slices.SortFunc(ranges, func(a, b HashRange) int { return cmp.Compare(a.Start, b.Start) })
	for i, r := range ranges {
		if r.Start < 0 || r.Start > r.End || r.End > math.MaxUint16 {
			return nil, fmt.Errorf("%w: %d-%d is not a range within 0-65535", ErrHashRanges, r.Start, r.End)
		}
		if i > 0 && r.Start <= ranges[i-1].End {
			return nil, fmt.Errorf("%w: %d-%d overlaps %d-%d", ErrHashRanges, r.Start, r.End, ranges[i-1].Start, ranges[i-1].End)
		}
	}
	return ranges, nil
}

// overlaps reports whether any of the sorted ranges shares a hash with r.
func overlaps(sorted []HashRange, r HashRange) bool {
	i := sort.Search(len(sorted), func(i int) bool { return sorted[i].End >= r.Start })
	return i < len(sorted) && sorted[i].Start <= r.End
}

// covers reports whether one of the sorted ranges holds the hash.
func covers(sorted []HashRange, hash uint16) bool {
	return overlaps(sorted, HashRange{int32(hash), int32(hash)})
}

// arc gives a consumer a range of hashes.
type arc struct {
	HashRange
	owner *member
}

// owners maps hashes to KeyShared consumers: arcs, sorted and disjoint.
type owners []arc

func (o owners) of(hash uint16) *member {
	i := sort.Search(len(o), func(i int) bool { return o[i].End >= int32(hash) })
	if i == len(o) || o[i].Start > int32(hash) {
		return nil
	}
	return o[i].owner
}

// tidy sorts the arcs, and joins neighbours of one owner.
func (o owners) tidy() owners {
	slices.SortFunc(o, func(a, b arc) int { return cmp.Compare(a.Start, b.Start) })
	joined := o[:0]
	for _, a := range o {
		if last := len(joined) - 1; last >= 0 && joined[last].owner == a.owner && joined[last].End+1 == a.Start {
			joined[last].End = a.End
		} else {
			joined = append(joined, a)
		}
	}
	return joined
}

// stickyOwners gives each consumer the ranges that it asked for.
func stickyOwners(members []*member) owners {
	var o owners
	for _, m := range members {
		for _, r := range m.Ranges {
			o = append(o, arc{r, m})
		}
	}
	return o.tidy()
}

// split gives every consumer an equal share of the hashes, and moves as few as
// that takes: each keeps its highest ones, and the rest go to those that have too
// few, newest first. So a second consumer gets the lower half, as in Pulsar.
func (o owners) split(members []*member) owners {
	if len(members) == 0 {
		return nil
	}
	if len(o) == 0 {
		o = owners{{HashRange: HashRange{0, hashes - 1}}}
	}
	lacks := make(map[*member]int32, len(members))
	for i, m := range members {
		lacks[m] = int32((hashes + len(members) - 1 - i) / len(members))
	}
	var next owners
	// grant gives a consumer what it lacks from the top of a range, and returns the rest.
	grant := func(m *member, r HashRange) HashRange {
		if n := min(lacks[m], r.End-r.Start+1); n > 0 {
			next = append(next, arc{HashRange{r.End - n + 1, r.End}, m})
			lacks[m] -= n
			r.End -= n
		}
		return r
	}
	var spare []HashRange
	for _, a := range slices.Backward(o) {
		spare = append(spare, grant(a.owner, a.HashRange))
	}
	for _, r := range spare {
		for r.Start <= r.End {
			if r = grant(members[0], r); lacks[members[0]] == 0 {
				members = members[1:]
			}
		}
	}
	return next.tidy()
}
