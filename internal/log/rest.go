package log

import "slices"

// Rest is what a resting log's next owner needs to go on with its open segment.
type Rest struct {
	// End is where the segment's records stop. Every member has all of them.
	End Edge `json:"end"`
	// Bytes and FirstEntryTime are Extent's OpenBytes and OpenTime.
	Bytes          int64 `json:"bytes"`
	FirstEntryTime int64 `json:"first_entry_time"`
	// Note is the owner's own, and may be any bytes.
	Note string `json:"note"`
}

// Rest lets go of a log that has nothing outstanding, and reports whether it was
// such a log. If so nothing more may be appended, and the listener hears ErrClosed
// once the head has the note. Rest itself never calls the listener.
func (l *Log) Rest(note string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ready || l.closed != nil || l.change != nil || l.successor != nil || l.memory != nil ||
		len(l.trimmed) > 0 || l.confirmed.Position != l.next.Position || !l.env.Metadata.Available() {
		return false
	}
	for _, end := range l.writer.acked {
		if end != l.next.Position {
			return false
		}
	}
	l.change = &change{proposed: true}
	head := l.head
	head.Rest = &Rest{End: l.confirmed, Bytes: l.writer.confirmedBytes, FirstEntryTime: l.writer.firstEntryTime, Note: note}
	l.setTimer()
	l.swap(head, nil, func() { l.close(ErrClosed) })
	return true
}

// resumable returns the head's Rest if the open segment is this node's, and still
// good. Any other log is taken over in the ordinary way, which ends that segment.
func (l *Log) resumable() *Rest {
	h := &l.head
	if h.Rest == nil || h.Owner != l.env.Node || h.Open.Rule.below(l.placer.Required()) || !l.placer.Suits(h.Open) {
		return nil
	}
	return h.Rest
}

// resume follows the claim of a resting log. The open segment is the last that
// its epoch has begun, so the counter goes on from there.
func (l *Log) resume(t *takeover) {
	members := len(t.old.Ensemble)
	l.writer = &writer{
		Segment: *t.old, acked: slices.Repeat([]uint64{t.rest.End.Position}, members), replicas: make([]replica, members),
		confirmedBytes: t.rest.Bytes, firstEntryTime: t.rest.FirstEntryTime,
	}
	// A later claimant may have sealed more since the list was asked for.
	l.sealed = slices.DeleteFunc(l.sealed, func(s Segment) bool { return s.First >= t.old.First })
	l.next, l.confirmed, l.takeover, l.stall = t.rest.End, t.rest.End, nil, Stall{}
	l.counter, l.ready, l.tellConfirmed = t.old.ID.Counter+1, true, true
	l.advance()
}
