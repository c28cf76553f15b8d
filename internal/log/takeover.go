package log

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// takeover is the state of steps 1 to 3. Each step may be asked again after a
// failure; continueTakeover asks for whatever is still missing.
type takeover struct {
	// old is the previous owner's open segment; nil if there is none.
	old     *Segment
	claimed bool
	// rest is set if old is to be resumed, which takes only step 1.
	rest *Rest

	listing, listed bool

	asked, fenced memberSet
	ends          []uint64
	// shunned are members that could not be read. Until shunnedUntil they are not
	// asked, or one that fences quickly would set the same unreadable end forever.
	shunned      memberSet
	shunnedUntil time.Time
	// confirmed and end bound the records that must be written again. They are
	// final once decided.
	confirmed, end uint64
	bytes          int64
	decided        bool

	reading bool
	// records are those read so far, from readFrom.
	records []segment.Record
}

func (l *Log) startTakeover() {
	l.setTimer()
	if l.head.Deleted {
		// Stores would free whatever it wrote. The listener hears at the tick.
		l.close(ErrLost)
		return
	}
	rest := l.resumable()
	if rest == nil {
		l.head.Epoch++
	}
	l.head.Owner, l.head.Token = l.env.Node, l.env.Random()
	t := &takeover{old: l.head.Open, rest: rest}
	l.head.Rest = nil
	l.takeover = t
	if t.old == nil {
		// Nobody can be writing, so the swap that publishes the first segment
		// is the claim too. It fails if anything changed since this head.
		t.claimed, t.decided, t.listed = true, true, l.revision == 0
		l.continueTakeover()
		return
	}
	t.ends, t.confirmed, t.end = make([]uint64, len(t.old.Ensemble)), t.old.First, t.old.First
	t.listed = t.old.First == 0 // Nothing comes before it.
	l.swap(l.head, nil, func() {
		t.claimed = true
		l.continueTakeover()
	})
}

func (l *Log) continueTakeover() {
	t := l.takeover
	if !t.claimed {
		if !l.env.Metadata.Available() {
			l.stallOn(errMetadataAway)
		}
		return
	}
	if !t.listed && !t.listing {
		l.listSealed(t)
	}
	switch {
	case t.rest != nil:
		if t.listed {
			l.resume(t)
		}
	case !t.decided:
		l.fence(t)
	case t.old != nil && t.readFrom()+uint64(len(t.records)) < t.end:
		l.readOldTail(t)
	case t.listed:
		l.adoptTail(t)
	}
}

// step wraps the handling of an answer to one of the takeover's requests. A
// failed request is repeated at the next tick.
func (l *Log) step(t *takeover, handle func() error) {
	l.react(func() {
		if l.takeover != t {
			return
		}
		if err := handle(); errors.Is(err, segment.ErrFenced) {
			l.close(ErrLost)
		} else if err != nil {
			l.stallOn(err)
		} else {
			l.continueTakeover()
		}
	})
}

func (l *Log) listSealed(t *takeover) {
	t.listing = true
	l.env.Metadata.Sealed(l.id, func(sealed []Segment, err error) {
		l.step(t, func() error {
			t.listing, t.listed, l.sealed = false, err == nil, sealed
			return err
		})
	})
}

func (l *Log) fence(t *takeover) {
	if t.shunned != 0 && !l.env.Clock.Now().Before(t.shunnedUntil) {
		t.shunned = 0
	}
	for i, member := range t.old.Ensemble {
		if (t.asked | t.shunned).has(i) {
			continue
		}
		t.asked |= 1 << i
		l.env.Stores.Fence(member.Store, t.old.ID, l.head.Epoch, func(answer segment.Fenced, err error) {
			l.step(t, func() error {
				if t.decided {
					return nil
				}
				if err != nil {
					t.asked &^= 1 << i
					return fmt.Errorf("cannot fence store %s in region %s: %w", member.Store, member.Region, err)
				}
				t.addFenced(i, answer)
				return nil
			})
		})
	}
}

func (t *takeover) addFenced(i int, answer segment.Fenced) {
	t.fenced |= 1 << i
	t.ends[i] = answer.End
	t.end, t.bytes = max(t.end, answer.End), max(t.bytes, answer.Bytes)
	t.confirmed = max(t.confirmed, answer.Confirmed, t.old.quorumEnd(t.ends))
	unfenced := everyone(t.old.Ensemble) &^ t.fenced
	// Every quorum now includes a fenced store, so end covers all that was ever
	// confirmed. If it does not, a store has lost data: wait for the others.
	t.decided = !t.old.Rule.satisfied(t.old.Ensemble, unfenced) && t.end >= t.confirmed
}

// readFrom includes the last confirmed record, whose edge seals the segment.
func (t *takeover) readFrom() uint64 { return max(t.confirmed, t.old.First+1) - 1 }

func (l *Log) readOldTail(t *takeover) {
	if t.reading {
		return
	}
	t.reading = true
	var holders []Member
	var tried memberSet
	from := t.readFrom() + uint64(len(t.records))
	for i, member := range t.old.Ensemble {
		if t.ends[i] > from {
			holders, tried = append(holders, member), tried|1<<i
		}
	}
	request := segment.Read{Segment: t.old.ID, From: from, Below: t.end, MaxBytes: 8 << 20}
	ReadFromAny(l.env.Stores, holders, request, func(records []segment.Record, err error) {
		l.step(t, func() error {
			t.reading, t.records = false, append(t.records, records...)
			if err != nil {
				l.fenceAgain(t, tried)
			}
			return err
		})
	})
}

// fenceAgain goes back to step 2, because the stores that hold the longest prefix
// may be gone or damaged for good. Any other sufficient set of fences is as valid.
func (l *Log) fenceAgain(t *takeover, unreadable memberSet) {
	l.takeover = &takeover{
		old: t.old, claimed: true, listed: t.listed,
		ends: make([]uint64, len(t.ends)), confirmed: t.old.First, end: t.old.First,
	}
	if !t.old.Rule.satisfied(t.old.Ensemble, unreadable) {
		l.takeover.shunned, l.takeover.shunnedUntil = unreadable, l.env.Clock.Now().Add(slowAfter)
	}
}

// adoptTail ends step 3 and starts step 4.
func (l *Log) adoptTail(t *takeover) {
	rule, ensemble, err := l.placer.Place(nil)
	if err != nil {
		l.stallOn(err)
		return
	}
	if t.old != nil {
		// A later claimant may have sealed more since the list was asked for.
		l.sealed = slices.DeleteFunc(l.sealed, func(s Segment) bool { return s.First >= t.old.First })
		l.confirmed = Edge{Position: t.old.First, Offset: t.old.FirstOffset}
	}
	if len(l.sealed) > 0 {
		l.confirmed = l.sealed[len(l.sealed)-1].End
	}
	l.next = l.confirmed
	for i := range t.records {
		record := &t.records[i]
		l.next = EdgeAfter(record)
		if record.Position < t.confirmed {
			l.confirmed = l.next
			l.newlyCached += cachedSize(record)
		} else {
			t.bytes -= int64(len(record.Body))
		}
		l.tail.push(*record)
	}
	l.change = &change{mustHold: l.next.Position}
	if t.old != nil {
		l.change.seal = t.old.sealedAt(l.confirmed, max(t.bytes, 0), t.ends)
	}
	l.takeover = nil
	l.openSegment(rule, ensemble)
}
