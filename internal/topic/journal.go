package topic

// JournalHold names the hold below which a journal's entries are no longer needed.
// It alone decides what is freed of a topic for which IsJournal holds.
const JournalHold = "journal"

// IsJournal reports whether the topic's entries are the state of one of the
// cluster's own services, to which no policy applies.
func (t *Topic) IsJournal() bool { return t.journal }

// Journal appends one entry of the broker's own, in the form of package entry. No
// limit refuses it, not even a full disk, which it may be needed to relieve: the
// caller bounds what it has unconfirmed.
//
// done gets the entry's offset once it is confirmed. Calls of done come in order,
// possibly before Journal returns, and must not block. After one error all later
// entries fail too.
func (t *Topic) Journal(data []byte, done func(offset uint64, err error)) {
	t.mu.Lock()
	defer t.unlock()
	s, offset := &t.state, t.next.Offset
	confirmed := func(err error) { done(offset, err) }
	if t.phase != serving {
		t.answer(confirmed, ErrClosed)
		return
	}
	body := s.startOwnRun(ownRun{offset: offset, settled: offset, first: data}, len(data)+entryOverhead)
	s.own = s.own.Add(data)
	s.count(1, len(data))
	t.appendRecord(appendEntry(body, data, 1, 0), 1)
	t.afterConfirmed(confirmed)
	t.checkpointIfDue()
}
