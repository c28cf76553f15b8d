package log

import (
	"errors"
	"time"

	"github.com/longhaul-mq/longhaul/internal/prefetch"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// writer is the owner's view of the segment that it is writing.
type writer struct {
	Segment
	// acked[i] is the position below which member i has synced.
	acked    []uint64
	replicas []replica
	// confirmedBytes is the size of the segment's confirmed records.
	confirmedBytes int64
	// firstEntryTime is the Time of the first of them that holds entries.
	firstEntryTime int64
	// tooWeak says that its rule is below what is required now. It confirms nothing.
	tooWeak bool

	// room holds the slices of an ensemble of one, which then are fetched with the writer.
	room struct {
		acked    [1]uint64
		replicas [1]replica
		members  [1]Member
	}
}

type replica struct {
	// failure is the store's last refusal. Nothing is sent to it while it
	// stands, because all that follows would leave a gap.
	failure error
	// waitingSince is when the store last made progress, or was first given
	// work after having none.
	waitingSince time.Time
}

// change is the step from the published segment to the writer's.
type change struct {
	// seal is the segment that ends with it; nil if that is empty.
	seal *Segment
	// mustHold is the position below which the new segment has to satisfy its
	// rule first: a previous owner may have confirmed those records.
	mustHold uint64
	proposed bool
}

// openSegment starts a segment at the confirmed position and sends it the
// unconfirmed records.
func (l *Log) openSegment(rule Rule, ensemble []Member) {
	w := &writer{
		Segment: Segment{
			ID:   segment.ID{Log: l.id, Epoch: l.head.Epoch, Counter: l.counter},
			Rule: rule, First: l.confirmed.Position, FirstOffset: l.confirmed.Offset,
		},
	}
	w.Ensemble = append(w.room.members[:0], ensemble...)
	w.acked = append(w.room.acked[:0], make([]uint64, len(ensemble))...)
	w.replicas = append(w.room.replicas[:0], make([]replica, len(ensemble))...)
	l.counter++
	l.writer = w
	now := l.env.Clock.Now()
	for i := range ensemble {
		w.acked[i], w.replicas[i].waitingSince = w.First, now
		l.resend(i)
	}
	l.setTimer()
	l.advance()
}

func (l *Log) send(record *segment.Record, now time.Time) {
	w := l.writer
	prefetch.Value(w)
	for i := range w.replicas {
		if w.acked[i] == record.Position {
			w.replicas[i].waitingSince = now
		}
		if w.replicas[i].failure == nil {
			l.sendTo(i, record)
		}
	}
}

// resend sends member i all that it has not acked, which must be in the tail.
func (l *Log) resend(i int) {
	records := l.tail.from(l.writer.acked[i])
	for r := range records {
		l.sendTo(i, &records[r])
	}
}

func (l *Log) sendTo(i int, record *segment.Record) {
	w := l.writer
	l.env.Stores.Append(w.Ensemble[i].Store,
		segment.Append{Segment: w.ID, First: w.First, Confirmed: l.confirmed.Position, Record: *record}, l)
}

// Acked implements segment.Acker.
func (l *Log) Acked(store segment.StoreID, id segment.ID, end uint64, err error) {
	prefetch.Value(l)
	l.mu.Lock()
	defer l.unlock()
	w := l.writer
	if l.closed != nil || w == nil {
		return
	}
	if prefetch.Value(w); w.ID != id {
		return
	}
	i := w.indexOf(store)
	switch {
	case i < 0:
	case errors.Is(err, segment.ErrFenced):
		l.close(ErrLost)
	case err != nil:
		if w.replicas[i].failure == nil {
			w.replicas[i].failure = err
		}
		l.setTimer()
	case end > w.acked[i]:
		if w.acked[i] = end; end < l.next.Position {
			w.replicas[i].waitingSince = l.env.Clock.Now()
		}
		l.advance()
	}
}

// advance takes whatever step the acks so far allow.
func (l *Log) advance() {
	w := l.writer
	if w == nil || l.closed != nil {
		return
	}
	end := w.quorumEnd(w.acked)
	if c := l.change; c != nil {
		if !c.proposed && end >= c.mustHold {
			l.publish()
		}
		return
	}
	if end > l.confirmed.Position && !w.tooWeak {
		l.confirm(end)
	}
	if l.successor != nil && l.confirmed.Position == l.next.Position {
		l.handOver()
	} else if w.confirmedBytes >= l.env.SegmentBytes {
		l.setTimer()
	}
}

func (l *Log) confirm(end uint64) {
	records := l.tail.from(l.confirmed.Position)[:end-l.confirmed.Position]
	for i := range records {
		l.writer.confirmedBytes += int64(len(records[i].Body))
		if l.writer.firstEntryTime == 0 && records[i].Entries > 0 {
			l.writer.firstEntryTime = records[i].Time
		}
		l.newlyCached += cachedSize(&records[i])
	}
	l.confirmed = EdgeAfter(&records[len(records)-1])
	l.tellConfirmed, l.stall = true, Stall{}
}

// sealWriter returns the writer's segment as sealed at the confirmed position.
func (l *Log) sealWriter() *Segment {
	return l.writer.sealedAt(l.confirmed, l.writer.confirmedBytes, l.writer.acked)
}

// publish proposes the pending change.
func (l *Log) publish() {
	l.change.proposed = true
	head, open, seal := l.head, l.writer.Segment, l.change.seal
	head.Open = &open
	l.swap(head, seal, func() {
		if seal != nil {
			l.sealed = append(l.sealed, *seal)
		}
		l.change, l.stall = nil, Stall{}
		if !l.ready {
			l.ready, l.tellConfirmed = true, true
		}
		l.setTimer()
		l.advance()
	})
}

func (l *Log) handOver() {
	l.change = &change{proposed: true}
	head := l.head
	head.Owner, head.Open = *l.successor, nil
	l.setTimer()
	l.swap(head, l.sealWriter(), func() { l.close(ErrReleased) })
}

// swap writes the head, and goes on with then if this owner still had it.
func (l *Log) swap(head Head, seal *Segment, then func()) {
	l.env.Metadata.Swap(l.id, l.revision, head, seal, func(revision int64, err error) {
		l.react(func() {
			if err != nil {
				l.close(errors.Join(ErrLost, err))
				return
			}
			l.head, l.revision = head, revision
			then()
		})
	})
}
