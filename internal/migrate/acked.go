package migrate

import (
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// span is the entries after one place, through another.
type span struct{ after, through entry.Position }

// acked is what a subscription has acked at the source: spans in order, the first of
// which runs from the start.
type acked []span

// parseAcked reads a cursor, whose ranges look like "[(3:1..3:4],(3:6..4:0]]".
func parseAcked(c cursor) (acked, error) {
	floor, ok := entry.ParsePosition([]byte(c.Floor))
	set := acked{{earliest, floor}}
	for text := range strings.FieldsFuncSeq(c.Acked, func(r rune) bool { return strings.ContainsRune("[], ", r) }) {
		text, open := strings.CutPrefix(text, "(")
		from, to, _ := strings.Cut(strings.Replace(text, "\u2025", "..", 1), "..")
		after, afterOK := entry.ParsePosition([]byte(from))
		through, throughOK := entry.ParsePosition([]byte(to))
		ok = ok && open && afterOK && throughOK
		if through.Compare(floor) > 0 {
			set = append(set, span{after, through})
		}
	}
	if !ok {
		return nil, finalf("its position is not understood: %.40q and %.200q", c.Floor, c.Acked)
	}
	slices.SortFunc(set, func(a, b span) int { return a.through.Compare(b.through) })
	return set, nil
}

// advance drops the spans that end before a place, and reports whether it is acked.
// Places must come in order.
func (a *acked) advance(at entry.Position) bool {
	for len(*a) > 0 && (*a)[0].through.Compare(at) < 0 {
		*a = (*a)[1:]
	}
	return len(*a) > 0 && (*a)[0].after.Compare(at) < 0
}
