package proof

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// maxDebts bounds what an account remembers of a topic that is far behind. More
	// are merged, so the watermark then moves in longer steps.
	maxDebts = 32
	// unmeasured is the doubt of a line whose copy has not been looked at.
	unmeasured = math.MaxUint64
	// deletedReason is that of the gap that a topic leaves if it is deleted too soon.
	deletedReason = "deleted at the origin before it was copied"
)

// stamp is when a cut was taken. The zero stamp is "unknown".
type stamp struct {
	// round orders stamps, which their times do not if a clock is set back.
	round uint64
	// origin is on the origin's clocks, and local on this node's.
	origin, local time.Time
}

// time is the earliest that any clock makes of the stamp. One reading comes from
// the time elapsed since, in case this node's clock has been set back.
func (s stamp) time(now time.Time) time.Time {
	readings := []time.Time{s.origin.Round(0), s.local.Round(0), now.Round(0).Add(-now.Sub(s.local))}
	return slices.MinFunc(readings, time.Time.Compare).Truncate(time.Millisecond).UTC()
}

// debt is a mark that a copy must reach.
type debt struct {
	mark topic.Mark
	// before is the latest cut that did not need it.
	before stamp
	// until, once the copy has the entries, is the offset that it must be readable to.
	until uint64
}

// line is one of the origin's topics.
type line struct {
	cutLine
	// debts are in the order of their cuts.
	debts []debt
	// doubt is set while the copy may hold entries that the origin has lost and is
	// replacing: up to that count, having more than a debt asks for proves nothing.
	doubt uint64
	// copy is the log here that was last looked at, with its count and its gaps.
	copy segment.LogID
	have uint64
	gaps []Range
}

// account follows what one origin has published in one namespace, and how much
// of it is here. It does no I/O.
type account struct {
	book, page uint64
	latest     stamp
	lines      map[names.Topic]*line
	// lost has lines whose topics were deleted at the origin with debts left.
	lost []*line
	// graves has a line for each of the origin's graves. It takes the place of a lost
	// one, and does not depend on what this account has seen.
	graves map[graveKey]*line
	// late says that the route has a start time.
	late bool
}

type graveKey struct {
	topic  names.Topic
	origin topic.Origin
}

// enter takes a cut, which was asked for at a time on this node's clock.
func (a *account) enter(c cut, asked time.Time) {
	if a.lines == nil {
		a.lines = map[names.Topic]*line{}
	}
	whole, listed := c.Book != a.book, map[names.Topic]bool{}
	for _, next := range c.Lines {
		listed[next.Topic] = true
		a.enterLine(next, whole)
	}
	if whole {
		for name := range a.lines {
			if !listed[name] {
				a.enterLine(cutLine{Topic: name}, whole)
			}
		}
	}
	a.enterGraves(c.Graves)
	a.book, a.page, a.late = c.Book, c.Page, c.Late
	a.latest = stamp{round: a.latest.round + 1, origin: c.Time, local: asked.Add(-c.Age)}
}

func (a *account) enterGraves(all []grave) {
	graves := make(map[graveKey]*line, len(all))
	for _, g := range all {
		key := graveKey{g.Topic, g.Origin}
		if graves[key] = a.graves[key]; graves[key] == nil {
			graves[key] = &line{cutLine: cutLine{Topic: g.Topic, Origin: g.Origin, Mark: g.Mark}, doubt: unmeasured, debts: []debt{{mark: g.Mark}}}
		}
	}
	a.graves = graves
	a.lost = slices.DeleteFunc(a.lost, func(l *line) bool { return graves[l.key()] != nil })
}

func (l *line) key() graveKey { return graveKey{l.Topic, l.Origin} }

// deleted returns the lines whose topics the origin no longer has.
func (a *account) deleted() []*line {
	return slices.AppendSeq(slices.Clone(a.lost), maps.Values(a.graves))
}

func (a *account) enterLine(next cutLine, whole bool) {
	l, before := a.lines[next.Topic], a.latest
	if l != nil && l.Origin != next.Origin {
		if len(l.debts) > 0 && len(a.lost) < maxListed {
			a.lost = append(a.lost, l)
		}
		delete(a.lines, next.Topic)
		l = nil
	}
	switch {
	case next.Origin == topic.Origin{}:
		return
	case !next.Routed:
		a.lines[next.Topic] = &line{cutLine: next}
		return
	case l == nil:
		l = &line{doubt: unmeasured}
		a.lines[next.Topic] = l
	case !l.Routed:
		// No earlier cut needed the topic, and all of them would now.
		before, l.doubt = stamp{}, unmeasured
	case whole:
		l.doubt = unmeasured // The origin may have been restored.
	}
	changed := l.Mark != next.Mark
	if l.cutLine = next; changed {
		l.owe(debt{mark: next.Mark, before: before})
	}
}

func (l *line) owe(d debt) {
	if l.debts = append(l.debts, d); len(l.debts) <= maxDebts {
		return
	}
	// The two closest become one. The first is left alone, or it might never be paid.
	at := 1
	for i := 2; i+2 < len(l.debts); i++ {
		if l.debts[i+2].before.round-l.debts[i].before.round < l.debts[at+2].before.round-l.debts[at].before.round {
			at = i
		}
	}
	l.debts[at+1].before = l.debts[at].before
	l.debts = slices.Delete(l.debts, at, at+1)
}

// review starts a line again if its copy has been deleted since it was looked at.
func (a *account) review(logOf func(names.Topic) segment.LogID) {
	for name, l := range a.lines {
		if l.copy != 0 && l.copy != logOf(name) {
			l.restart()
		}
	}
}

func (l *line) restart() {
	l.copy, l.have, l.gaps, l.doubt, l.debts = 0, 0, nil, unmeasured, []debt{{mark: l.Mark}}
}

// unsettled returns the lines to look at, and a probe for each.
func (a *account) unsettled() (lines []*line, probes []probe) {
	for _, l := range slices.AppendSeq(a.deleted(), maps.Values(a.lines)) {
		if len(l.debts) == 0 {
			continue
		}
		p := probe{Topic: l.Topic, Origin: l.Origin, Buried: a.graves[l.key()] == l}
		if l.doubt > 0 {
			for _, d := range l.debts {
				p.At = append(p.At, d.mark.Next)
			}
		}
		lines, probes = append(lines, l), append(probes, p)
	}
	return lines, probes
}

// settle takes the answers to unsettled.
func (a *account) settle(lines []*line, rows []row) {
	for i, l := range lines {
		r := &rows[i]
		if r.Error != "" {
			continue
		}
		replaced, deleted := l.copy != 0 && l.copy != r.Log, a.lines[l.Topic] != l
		switch {
		case a.graves[l.key()] == l:
			if l.have, l.doubt, l.gaps = r.received(l.Origin), 0, gapsOf(r, l.Origin.Cluster); l.have >= l.Mark.Next {
				l.debts = nil
			}
		case replaced && deleted:
			l.debts = nil // On both sides.
		case replaced:
			l.restart()
		default:
			l.settle(r)
		}
	}
	a.lost = slices.DeleteFunc(a.lost, func(l *line) bool { return len(l.debts) == 0 })
}

func (l *line) settle(r *row) {
	have := r.mark(l.Origin)
	l.copy, l.have, l.gaps, l.doubt = r.Log, have.Next, gapsOf(r, l.Origin.Cluster), min(l.doubt, have.Next)
	for i := len(l.debts) - 1; i >= 0; i-- {
		d := &l.debts[i]
		if d.until == 0 {
			mark, known := r.markAt(l.Origin, d.mark.Next)
			if paid := known && mark.Matches(d.mark) || !known && l.doubt == 0 && have.Next > d.mark.Next; !paid {
				continue
			}
			if d.until = r.Written; d.mark.Next >= l.doubt {
				l.doubt = 0
			}
		}
		if r.Readable >= d.until {
			l.debts = slices.Delete(l.debts, 0, i+1)
			return
		}
	}
}

// watermark reports on the account. Its Origin and Reason are for the caller.
func (a *account) watermark(now time.Time) Watermark {
	w, mark := Watermark{Gaps: []Range{}}, a.latest
	for _, l := range a.lines {
		if w.Gaps = append(w.Gaps, l.gaps...); len(l.debts) == 0 {
			continue
		}
		w.TopicsBehind++
		before := l.debts[0].before
		if w.Slowest == "" || cmp.Or(cmp.Compare(before.round, mark.round), cmp.Compare(l.Topic, w.Slowest)) < 0 {
			mark, w.Slowest = before, l.Topic
		}
	}
	listed := map[names.Topic]bool{}
	for _, l := range a.graves {
		if l.doubt == unmeasured {
			mark, w.Slowest = l.debts[0].before, l.Topic
		} else if a.lines[l.Topic] == nil && !listed[l.Topic] {
			listed[l.Topic], w.Gaps = true, append(w.Gaps, l.gaps...)
		}
	}
	if mark.round > 0 {
		w.Time = new(mark.time(now))
	}
	for _, l := range a.deleted() {
		if l.have < l.Mark.Next && (a.graves[l.key()] != l || l.doubt == 0) {
			w.Gaps = append(w.Gaps, Range{Topic: l.Topic, Kind: KindGap, From: l.have, End: l.Mark.Next, Reason: deletedReason})
		}
	}
	for _, gap := range w.Gaps {
		if gap.beforeStart(a.late) {
			w.BeforeStart += gap.End - gap.From
		} else {
			w.GapEntries += gap.End - gap.From
		}
	}
	w.Gaps = firstRanges(slices.DeleteFunc(w.Gaps, func(gap Range) bool { return gap.beforeStart(a.late) }))
	return w
}
