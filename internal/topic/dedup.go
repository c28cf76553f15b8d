package topic

import (
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Deduplication drops a send whose sequence id is not above its producer's
// sequence mark. The marks are part of the trails, and expire with them. Those
// that a record moves are written at its end, so the two are never apart.

// maxForwardedName bounds the names that a replicator can make a topic keep.
const maxForwardedName = 1024

// Each mark at the end of a record starts with its kind, and a trail's name.
const (
	markOfSequence = iota
	markOfSource
)

// deduplicating reports whether the policy is on. Once it is off the marks are
// durably dropped: producers then count from 0 again, and an old mark would
// swallow their messages when it is turned back on.
func (t *Topic) deduplicating() bool {
	on := t.Policy().Deduplication
	if !on && t.state.marked {
		t.state.unmark()
		t.appendRecord(newBody(kindUnmark, 0), 0)
	}
	return on
}

func (s *state) unmark() {
	s.marked = false
	for name, t := range s.trails {
		if t.marked = false; t.empty() && !t.waitingSince.IsZero() {
			delete(s.trails, name)
		}
	}
}

func (s *state) setSequence(t *trail, sequence int64) {
	s.marked, t.marked, t.mark = true, true, sequence
}

// sequenced is a send as deduplication sees it.
type sequenced struct {
	// forwarded is the original producer's name, if a replicator sent it.
	forwarded      []byte
	first, highest int64
	// partial is set for each chunk but a message's last. They share one sequence
	// id, so only the last may move the mark.
	partial bool
}

func (p *Producer) sequenceOf(send *Send, m *entry.Metadata) sequenced {
	s := sequenced{first: int64(send.Sequence), highest: int64(send.HighestSequence), partial: m.Chunk < m.Chunks-1}
	if p.info.replicates() && len(m.Producer) > 0 {
		s.forwarded, s.first, s.highest = m.Producer, int64(m.Sequence), int64(m.HighestSequence)
		s.partial = s.partial || len(m.Producer) > maxForwardedName
	}
	if s.highest == 0 || s.highest < s.first {
		s.highest = s.first
	}
	return s
}

func (p *Producer) isDuplicate(s *sequenced) bool {
	t := p.trail
	if s.forwarded != nil {
		t = p.topic.state.trails[string(s.forwarded)]
	}
	return t != nil && t.marked && s.first <= t.mark
}

// advance moves the mark past a send that is being added to a run.
func (p *Producer) advance(s *sequenced, r *newRun) {
	state := &p.topic.state
	switch {
	case s.partial:
	case s.forwarded == nil:
		state.setSequence(p.trail, s.highest)
		r.marked = true
	default:
		t := state.trails[string(s.forwarded)]
		if t == nil {
			if len(state.trails)-len(p.topic.producers) >= 2*maxWaitingTrails {
				expireTrails(state.trails, time.Now())
			}
			t = state.trailOf(string(s.forwarded))
		} else if !t.waitingSince.IsZero() {
			t.waitingSince = time.Now()
		}
		state.setSequence(t, s.highest)
		r.marks = appendSequence(r.marks, s.forwarded, s.highest)
	}
}

// appendSequence writes a mark. An empty name stands for the record's producer.
func appendSequence(b, producer []byte, sequence int64) []byte {
	return varint.Append(varint.AppendBlob(append(b, markOfSequence), producer), uint64(sequence))
}

// replaySequences reads the marks at the end of a record of own's producer.
func (s *state) replaySequences(d *varint.Decoder, own *trail) {
	for len(d.Rest) > 0 {
		kind, t := d.Number(), own
		if name := d.Blob(); len(name) > 0 {
			t = s.trailOf(string(name))
		}
		if kind == markOfSource {
			t.source = readSourceMark(d)
		} else {
			s.setSequence(t, int64(d.Number()))
		}
	}
}
