package topic

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// maxGaps bounds the gaps that a topic lists for one origin. Beyond it the oldest
// two are listed as one.
const maxGaps = 64

// GapReason says why a topic lacks some of an origin's entries.
type GapReason string

const (
	// GapLateJoin is for an origin's first entries, freed before any were copied.
	GapLateJoin GapReason = "late-join"
	// GapBeforeStart is for entries that are older than their route's start.
	GapBeforeStart GapReason = "before-start"
	// GapFreed is for later entries that no cluster could supply any more.
	GapFreed GapReason = "not-retained"
	// GapDeleted is for entries that came, and went when the topic was deleted here.
	GapDeleted GapReason = "deleted"
	// GapSeveral spans several old gaps and the entries between them.
	GapSeveral GapReason = "several"
)

// Gap is the sequence numbers [From, End) of an origin, which the topic's mark
// counts although the entries never came.
type Gap struct {
	Origin    Origin
	From, End uint64
	Reason    GapReason
}

// Gaps returns the topic's gaps, in the order in which they were recorded.
func (t *Topic) Gaps() []Gap {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.state.gaps)
}

// skip records a gap up to the start of run, unless the topic is that far.
func (t *Topic) skip(run Run) error {
	if !slices.Contains([]GapReason{GapLateJoin, GapBeforeStart, GapFreed, GapDeleted}, run.Skipped) {
		return fmt.Errorf("a gap from %s has the unknown reason %.40q", run.Origin.Cluster, run.Skipped)
	}
	t.mu.Lock()
	defer t.unlock()
	switch {
	case t.phase != serving:
		return ErrClosed
	case run.From.Next <= t.state.copied[run.Origin].Next:
		return nil
	}
	t.appendOffsetless(varint.AppendBlob(appendOriginMark(newBody(kindGap, 64), run.Origin, run.From), run.Skipped))
	t.state.skip(run.Origin, run.From, run.Skipped)
	t.checkpointIfDue()
	return nil
}

func (s *state) skip(origin Origin, end Mark, reason GapReason) {
	from := s.copied[origin].Next
	s.setMark(origin, end)
	var alike []int
	for i := range s.gaps {
		if s.gaps[i].Origin == origin {
			alike = append(alike, i)
		}
	}
	if len(alike) > 0 {
		if last := &s.gaps[alike[len(alike)-1]]; last.End == from && last.Reason == reason {
			last.End = end.Next
			return
		}
	}
	s.gaps = append(s.gaps, Gap{Origin: origin, From: from, End: end.Next, Reason: reason})
	if len(alike) >= maxGaps {
		s.gaps[alike[0]].End, s.gaps[alike[0]].Reason = s.gaps[alike[1]].End, GapSeveral
		s.gaps = slices.Delete(s.gaps, alike[1], alike[1]+1)
	}
}

// Fork says that the entries of Parent that a topic had after the mark At are those of
// Branch, counted from 0.
type Fork struct {
	Parent, Branch Origin
	At             Mark
	// below is the position before which the records have the old name.
	below uint64
}

// Fork is for an origin that was restored from an older copy, and has given out
// the sequence numbers from at.Next on again, or will. What the topic holds beyond
// at becomes a new origin of the same cluster, a branch, and the origin's mark goes
// back to at. No entry moves. Fork does nothing unless the mark is still held.
func (t *Topic) Fork(ctx context.Context, origin Origin, at, held Mark) error {
	defer t.broker.grew(t)
	return t.change(ctx, func() error {
		if t.state.copied[origin] == held && at.Next < held.Next {
			position := t.next.Position
			t.appendRecord(appendOriginMark(newBody(kindFork, 64), origin, at), 0)
			t.state.fork(origin, at, position)
		}
		return nil
	})
}

func (s *state) fork(origin Origin, at Mark, position uint64) {
	// Every cluster that holds the branch gives it the same name.
	branch := origin
	for taken := true; taken; _, taken = s.copied[branch] {
		branch.Log = segment.LogID(Mark{Hash: uint64(branch.Log) ^ at.Hash}.add(make([]byte, 10), uint32(at.Next)).Hash)
	}
	held := s.copied[origin]
	s.setMark(branch, Mark{Next: held.Next - at.Next, Hash: held.Hash})
	s.setMark(origin, at)
	s.forkSubscriptions(origin, branch, at.Next)
	// Readers keep the old slice without the lock.
	s.forks = append(slices.Clip(s.forks), Fork{Parent: origin, Branch: branch, At: at, below: position})
	var gaps []Gap
	for _, g := range s.gaps {
		if g.Origin != origin || g.End <= at.Next {
			gaps = append(gaps, g)
			continue
		}
		if g.From < at.Next {
			gaps = append(gaps, Gap{origin, g.From, at.Next, g.Reason})
		}
		gaps = append(gaps, Gap{branch, max(g.From, at.Next) - at.Next, g.End - at.Next, g.Reason})
	}
	s.gaps = gaps
}

// rename gives visit the parts of a run that was stored at a position, each under
// the origin that it has now.
func rename(forks []Fork, position uint64, run Run, visit func(Run)) {
	for i, f := range forks {
		if position >= f.below || run.Origin != f.Parent || run.Next() <= f.At.Next {
			continue
		}
		if run.From.Next < f.At.Next {
			var head Run
			head, run = run.Cut(int(f.At.Next - run.From.Next))
			rename(forks[i+1:], position, head, visit)
		}
		run.Origin, run.From.Next = f.Branch, run.From.Next-f.At.Next
	}
	visit(run)
}

func (s *state) appendHistory(b []byte) []byte {
	b = varint.Append(b, s.dataEnd, uint64(len(s.gaps)))
	for _, g := range s.gaps {
		b = varint.AppendBlob(varint.Append(appendOrigin(b, g.Origin), g.From, g.End), g.Reason)
	}
	b = binary.AppendUvarint(b, uint64(len(s.forks)))
	for _, f := range s.forks {
		b = varint.Append(appendOriginMark(appendOrigin(b, f.Branch), f.Parent, f.At), f.below)
	}
	return b
}

func (s *state) readHistory(d *varint.Decoder) {
	s.dataEnd, s.gaps, s.forks = d.Number(), nil, nil
	for range d.Count() {
		s.gaps = append(s.gaps, Gap{readOrigin(d), d.Number(), d.Number(), GapReason(d.Blob())})
	}
	for range d.Count() {
		f := Fork{Branch: readOrigin(d)}
		f.Parent, f.At = readOriginMark(d)
		f.below = d.Number()
		s.forks = append(s.forks, f)
	}
}
