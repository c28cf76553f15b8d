package log

import (
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/prefetch"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// tick is how often a log with outstanding work looks at it.
	tick = 200 * time.Millisecond
	// slowAfter is how long a store may owe acks without progress.
	slowAfter = time.Second
	// patience is how long a log that can still confirm puts up with a slow or
	// failed store. A store often falls silent together with etcd's leader, and
	// a swap proposed then would stop the log for the whole election.
	patience = 3 * time.Second
	// calm is how long a log stays away from a store that was slow for it while
	// the placer thought it fine, so that the two do not take turns.
	calm = 30 * time.Second
)

var errMetadataAway = errors.New("the metadata store is not answering")

// Review makes the log look at its ensemble again soon. Call it when stores or
// policies have changed: an idle log has no timer of its own.
func (l *Log) Review() { l.react(l.setTimer) }

// Seal ends the open segment if it holds anything and nothing speaks against a
// swap now, so that retention can free it.
func (l *Log) Seal() {
	l.react(func() {
		if !l.ready || l.change != nil || l.confirmed.Position == l.writer.First || !l.env.Metadata.Available() {
			return
		}
		if rule, ensemble, err := l.placer.Place(nil); err == nil {
			l.replaceSegment(rule, ensemble)
		}
	})
}

func (l *Log) setTimer() {
	if !l.timerSet {
		l.setTimerFrom(l.env.Clock.Now())
	}
}

func (l *Log) setTimerFrom(now time.Time) {
	if !l.timerSet {
		l.timerSet = true
		l.env.ticks.add(l, now)
	}
}

func (l *Log) tick() {
	prefetch.Value(l)
	l.react(func() {
		l.timerSet = false
		if l.review() {
			l.setTimer()
		}
	})
}

// survey is the state of the writer's ensemble at one moment.
type survey struct {
	// troubled are the stores that are slow or refuse, and cause says how.
	troubled []segment.StoreID
	cause    error
	// blocked says that the other stores do not satisfy the rule.
	blocked bool
	// stranded says that a store needs records that have left memory.
	stranded bool
	// longestWait is the longest that any store has owed an ack.
	longestWait time.Duration
	outstanding bool
}

// surveyAndRetry inspects the ensemble, and gives each store that refused
// another try.
func (l *Log) surveyAndRetry(now time.Time) survey {
	var s survey
	w := l.writer
	sound := everyone(w.Ensemble)
	for i := range w.replicas {
		r := &w.replicas[i]
		if w.acked[i] == l.next.Position {
			r.failure = nil
			continue
		}
		wait := now.Sub(r.waitingSince)
		s.outstanding, s.longestWait = true, max(s.longestWait, wait)
		cause := r.failure
		if cause == nil && wait >= slowAfter {
			cause = errors.New("no answer")
		}
		if cause != nil {
			sound &^= 1 << i
			s.troubled = append(s.troubled, w.Ensemble[i].Store)
			s.cause = fmt.Errorf("store %s in region %s: %w", w.Ensemble[i].Store, w.Ensemble[i].Region, cause)
		}
		if r.failure != nil {
			if l.tail.holds(w.acked[i]) {
				r.failure = nil
				l.resend(i)
			} else {
				s.stranded = true
			}
		}
	}
	s.blocked = !w.Rule.satisfied(w.Ensemble, sound)
	return s
}

// review retries what failed and replaces the segment if that is due. It
// reports whether to look again.
func (l *Log) review() bool {
	if l.takeover != nil {
		l.continueTakeover()
		return true
	}
	now := l.env.Clock.Now()
	s := l.surveyAndRetry(now)
	required, w := l.placer.Required(), l.writer
	wasTooWeak := w.tooWeak
	if w.tooWeak = w.Rule.below(required); w.tooWeak {
		s.blocked, s.outstanding, s.cause = true, true, fmt.Errorf("the durability has been raised to %s", required)
	} else if wasTooWeak {
		l.stall = Stall{}
		l.advance()
	}
	if s.blocked {
		l.stallOn(s.cause)
	}
	if l.change != nil && l.change.proposed {
		if !l.env.Metadata.Available() {
			l.stallOn(errMetadataAway)
		}
		return true
	}

	suits := l.placer.Suits(&l.writer.Segment)
	wanted := l.writer.confirmedBytes >= l.env.SegmentBytes || !suits
	switch {
	case s.blocked, len(s.troubled) > 0 && s.longestWait >= patience:
	case !wanted:
		return s.outstanding
	case s.longestWait >= slowAfter/2, l.writer.confirmedBytes < l.env.SegmentBytes && now.Before(l.calmUntil):
		return true
	}
	if !l.env.Metadata.Available() {
		return true
	}

	rule, ensemble, err := l.placer.Place(s.troubled)
	if err == nil && len(s.troubled) > 0 && suits {
		l.calmUntil = now.Add(calm)
	}
	if err != nil && s.stranded {
		rule, ensemble, err = l.placer.Place(nil)
	}
	if err != nil {
		if s.blocked {
			l.stallOn(fmt.Errorf("%w, and %w", s.cause, err))
		}
		return s.outstanding
	}
	l.replaceSegment(rule, ensemble)
	return true
}

// replaceSegment stops confirming and moves on to a new segment. During a
// takeover it abandons an attempt that was never proposed.
func (l *Log) replaceSegment(rule Rule, ensemble []Member) {
	if l.change == nil {
		l.change = &change{seal: l.sealWriter(), mustHold: l.confirmed.Position}
	}
	l.openSegment(rule, ensemble)
}
