package log

import "slices"

// forgetBatch is how many segments one metadata write removes.
const forgetBatch = 32

// Extent is what a log retains.
type Extent struct {
	// Start is the offset of the first entry.
	Start uint64
	// First is the position of the first record. A volatile log leaves it 0.
	First uint64
	// Confirmed is where the confirmed records end.
	Confirmed Edge
	Bytes     int64
	// OpenOffset is the offset at which the open segment starts.
	OpenOffset uint64
	// OpenBytes is its part of Bytes, and OpenTime when its first entry was
	// appended, in Unix milliseconds, or 0.
	OpenBytes, OpenTime int64
	// Forgetting says that the metadata still lists segments that were trimmed.
	Forgetting bool
}

// Extent reports what a ready log retains.
func (l *Log) Extent() Extent {
	if l.memory != nil {
		return l.memory.extent()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	open := l.head.Open
	if open == nil {
		open = &l.writer.Segment
	}
	e := Extent{
		Start: open.FirstOffset, Confirmed: l.confirmed, Bytes: l.writer.confirmedBytes, Forgetting: len(l.trimmed) > 0,
		OpenOffset: open.FirstOffset, OpenBytes: l.writer.confirmedBytes, OpenTime: l.writer.firstEntryTime,
	}
	if l.change != nil && l.change.seal != nil {
		e.Bytes += l.change.seal.Bytes
	}
	if e.First = open.First; len(l.sealed) > 0 {
		e.First = min(e.First, l.sealed[0].First)
	}
	for i := range l.sealed {
		e.Start, e.Bytes = min(e.Start, l.sealed[i].FirstOffset), e.Bytes+l.sealed[i].Bytes
	}
	return e
}

// Trim frees sealed segments from the start of the log for as long as
// expendable agrees. It keeps any that a replay needs, and reports whether a
// new checkpoint would let it go on. expendable runs under the log's lock. Trim
// never calls the listener.
func (l *Log) Trim(expendable func(*Segment) bool) (needsCheckpoint bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.ready || l.closed != nil {
		return false
	}
	n := 0
	for ; n < len(l.sealed) && expendable(&l.sealed[n]); n++ {
		if l.sealed[n].End.Position > l.confirmed.Checkpoint {
			needsCheckpoint = l.next.Checkpoint == l.confirmed.Checkpoint
			break
		}
	}
	l.trimmed = append(l.trimmed, l.sealed[:n]...)
	l.sealed = slices.Delete(l.sealed, 0, n)
	l.forgetTrimmed()
	return needsCheckpoint
}

// forgetTrimmed goes oldest first and one batch at a time, so that the list in
// metadata never has a hole. After a failure the next Trim tries again.
func (l *Log) forgetTrimmed() {
	if l.forgetting || len(l.trimmed) == 0 {
		return
	}
	l.forgetting = true
	batch := slices.Clone(l.trimmed[:min(len(l.trimmed), forgetBatch)])
	l.env.Metadata.Forget(l.id, l.revision, batch, func(err error) {
		if err == nil && slices.ContainsFunc(batch, func(s Segment) bool { return s.Object != nil }) {
			l.env.Archive.Forgotten(l.id)
		}
		l.react(func() {
			l.forgetting = false
			if err == nil {
				l.trimmed = slices.Delete(l.trimmed, 0, len(batch))
				l.forgetTrimmed()
			}
		})
	})
}
