package link

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/topic"
)

// The questions that set a receiver right after an origin was restored.
const (
	opMark = "link.mark"
	opFork = "link.fork"
)

// locate finds where an origin starts for a receiver that has so many of its entries.
func locate(ctx context.Context, t *topic.Topic, h topic.Holdings, origin topic.Origin, theirs uint64, start int64, hint uint64) (outset, topic.Found, error) {
	found, err := t.Find(ctx, h, origin, theirs, hint)
	o := outset{origin: origin, theirs: theirs, ours: h.Marks[origin], position: found.Position, time: found.Time}
	if o.early = o.time != 0 && o.time < start; o.early {
		var position uint64
		position, err = t.FindTime(ctx, h, start, o.position)
		o.position, o.time = max(o.position, position), min(start, nowMillis())
	}
	return o, found, err
}

// compare checks a receiver's marks against the topic, and finds where each origin
// goes on. If the receiver holds entries that their origin has lost, it has them
// renamed, and returns errAgain.
func (p *peer) compare(ctx context.Context, s *source, h topic.Holdings, held []holding, hold uint64) ([]outset, error) {
	theirs := map[topic.Origin]topic.Mark{}
	for origin := range h.Marks {
		theirs[origin] = topic.Mark{}
	}
	for _, held := range held {
		theirs[held.Origin] = held.Mark
	}
	var outsets []outset
	for origin, mark := range theirs {
		leg, carried := s.plan.legs[origin.Cluster]
		if !carried {
			continue
		}
		o, found, err := locate(ctx, s.topic, h, origin, mark.Next, leg.start, hold)
		if err != nil {
			return nil, err
		}
		// Behind a relay a receiver may be ahead, if it had another path before.
		ahead, differs := mark.Next > o.ours.Next, found.Known && !found.Mark.Matches(mark)
		for _, f := range h.Forks {
			if f.Parent != origin || mark.Next <= f.At.Next || theirs[f.Branch].Next > 0 {
				continue
			}
			branch, err := s.topic.Find(ctx, h, f.Branch, mark.Next-f.At.Next, hold)
			if err != nil {
				return nil, err
			} else if ahead || differs || branch.Known && branch.Mark.Hash == mark.Hash {
				return nil, p.fork(ctx, s.topic, origin, f.At, mark)
			}
		}
		if differs || ahead && origin == s.topic.Origin() {
			return nil, p.reconcile(ctx, s.topic, h, origin, mark, hold)
		}
		outsets = append(outsets, o)
	}
	return outsets, nil
}

// reconcile finds where a receiver's copy of an origin leaves the one here, and has
// it fork there.
func (p *peer) reconcile(ctx context.Context, t *topic.Topic, h topic.Holdings, origin topic.Origin, theirs topic.Mark, hold uint64) error {
	confirmed, err := t.MarkFrom(ctx, h, origin, hold)
	if err != nil {
		return err
	}
	at, err := lastCommon(confirmed, min(h.Marks[origin].Next, theirs.Next-1), func(sequence uint64) (topic.Mark, verdict, error) {
		ours, err := t.Find(ctx, h, origin, sequence, hold)
		if err != nil || !ours.Known {
			return ours.Mark, unknown, err
		}
		other, err := Ask[*topic.Mark](ctx, p.m, p.cluster, OfTopic(t.Name()), opMark, markQuestion{origin, sequence})
		if err != nil || other == nil {
			return ours.Mark, unknown, err
		} else if other.Matches(ours.Mark) {
			return ours.Mark, same, nil
		}
		return ours.Mark, different, nil
	})
	if err != nil {
		return err
	}
	return p.fork(ctx, t, origin, at, theirs)
}

type verdict uint8

const (
	// unknown means that one side has freed that place.
	unknown verdict = iota
	same
	different
)

// lastCommon returns the last mark, up to sequence number high, that two copies of an
// origin are known to share. confirmed is believed unless probe shows otherwise. Erring
// low repeats entries, and erring high would lose some.
func lastCommon(confirmed topic.Mark, high uint64, probe func(sequence uint64) (topic.Mark, verdict, error)) (topic.Mark, error) {
	var best topic.Mark
	if confirmed.Next <= high {
		if _, v, err := probe(confirmed.Next); err != nil {
			return best, err
		} else if v != different {
			best = confirmed
		}
	}
	for low := best.Next + 1; low <= high; {
		middle := low + (high-low)/2
		switch mark, v, err := probe(middle); {
		case err != nil:
			return best, err
		case v == different:
			high = middle - 1
		case v == same:
			best = mark
			fallthrough
		default:
			low = middle + 1
		}
	}
	return best, nil
}

func (p *peer) fork(ctx context.Context, t *topic.Topic, origin topic.Origin, at, theirs topic.Mark) error {
	// To a broker that has lost the topic and does not know it, the receiver is ahead too.
	if err := await(ctx, func(done func(error)) error { t.Vouch(done); return nil }); err != nil {
		return err
	}
	if _, err := Ask[struct{}](ctx, p.m, p.cluster, OfTopic(t.Name()), opFork, forkQuestion{origin, at, theirs}); err != nil {
		return fmt.Errorf("%w: %w", errDiverged, err)
	}
	p.logger.Warn("the other cluster has entries that their origin lost when it was restored; they become a new origin",
		"topic", t.Name(), "origin", origin.Cluster, "entries", theirs.Next-at.Next)
	return errAgain
}

type markQuestion struct {
	Origin   topic.Origin `json:"origin"`
	Sequence uint64       `json:"sequence"`
}

type forkQuestion struct {
	Origin topic.Origin `json:"origin"`
	At     topic.Mark   `json:"at"`
	Held   topic.Mark   `json:"held"`
}

// openFor opens a topic for a question from the cluster that sends it an origin.
func (m *Manager) openFor(ctx context.Context, from string, subject Subject, origin topic.Origin) (*topic.Topic, error) {
	if route, routed := m.routes(subject).Route(origin.Cluster, m.cluster); !routed || route.Upstream() != from {
		return nil, fmt.Errorf("%w: from %s to %s", errNotRouted, from, m.cluster)
	}
	return m.o.Broker.Open(ctx, subject.Topic, false)
}

// answerMark answers with nil if the mark is not known.
func (m *Manager) answerMark(ctx context.Context, from string, subject Subject, q markQuestion) (*topic.Mark, error) {
	t, err := m.openFor(ctx, from, subject, q.Origin)
	if err != nil {
		return nil, err
	}
	mark, err := t.MarkAt(ctx, q.Origin, q.Sequence)
	if errors.Is(err, topic.ErrTrimmed) {
		return nil, nil
	}
	return &mark, err
}

func (m *Manager) answerFork(ctx context.Context, from string, subject Subject, q forkQuestion) (struct{}, error) {
	t, err := m.openFor(ctx, from, subject, q.Origin)
	if err == nil {
		err = t.Fork(ctx, q.Origin, q.At, q.Held)
	}
	return struct{}{}, err
}

// regain fetches, beside the stream, the branches that this topic lost when its
// cluster was restored. The entries of a topic that was deleted here stay away: this
// incarnation does not know their origin. It needs peer.mu.
func (a *attempt) regain(h topic.Holdings, theirs []holding) {
	p, t := a.peer, a.source.topic
	lost := slices.DeleteFunc(slices.Clone(theirs), func(branch holding) bool {
		return branch.Parent == nil || *branch.Parent != t.Origin() || branch.Origin.Cluster != p.m.cluster ||
			branch.Mark.Next <= h.Marks[branch.Origin].Next
	})
	if len(lost) == 0 || p.ctx.Err() != nil {
		return
	}
	var ctx context.Context
	ctx, a.endRegain = context.WithCancel(p.ctx)
	p.workers.Go(func() {
		for _, branch := range lost {
			if err := p.m.fetch(ctx, t, p.cluster, branch.Origin, branch.Mark); err != nil {
				a.stream.Close(fmt.Errorf("fetch what was lost in a restore: %w", err))
				return
			}
		}
	})
}

// await starts something that calls back, and waits for its outcome.
func await(ctx context.Context, start func(done func(error)) error) error {
	outcome := make(chan error, 1)
	if err := start(func(err error) { outcome <- err }); err != nil {
		return err
	}
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
