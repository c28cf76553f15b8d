package topic

import "context"

// horizon is what readers may see once the log is confirmed up to some position.
// It never moves back, not even in a takeover.
type horizon struct {
	// end is the offset of the oldest open transaction's first entry, or else of
	// the next entry. published counts the topic's own entries below it.
	end, published uint64
	// aborts is the version of the aborted set.
	aborts uint64
	// final says that end will never move again.
	final bool
}

// stable returns where the decided entries end, and the topic's own mark there,
// as of the last record appended.
func (t *Topic) stable() (end uint64, own Mark) {
	if x := t.state.txns.oldest(); x != nil {
		return x.first, x.own
	}
	return t.next.Offset, t.state.own
}

// nextHorizon is the horizon after the last record appended.
func (t *Topic) nextHorizon() horizon {
	end, own := t.stable()
	return horizon{end: end, published: own.Next, aborts: t.state.txns.aborts, final: t.state.terminated && end == t.next.Offset}
}

// reveal shows readers a confirmed horizon, and reports whether it is news.
func (t *Topic) reveal(h horizon) bool {
	if h == t.horizon {
		return false
	}
	t.horizon = h
	t.end.Store(h.end)
	if h.final {
		t.final.Store(true)
	}
	return true
}

// Written returns the offset at which the confirmed entries end. It is past the
// end of Bounds while a transaction holds entries back. It takes no lock.
func (t *Topic) Written() uint64 { return t.written.Load() }

// Visibility is what a copy of a topic's records needs in order to serve them.
type Visibility struct {
	// End is that of Bounds. It lies between two records.
	End uint64
	// Aborted is for Aborted.Apply, which must come before End is used.
	Aborted    []byte
	Terminated bool
}

// Visibility returns what readers may see. Aborted has only what is new since
// an earlier result of this Topic, whose version is given, or 0 for all of it.
// Observer.Grew is called after any change.
func (t *Topic) Visibility(since uint64) (v Visibility, version uint64) {
	t.mu.Lock()
	h := t.horizon
	t.mu.Unlock()
	v = Visibility{End: h.end, Terminated: h.final}
	if since < h.aborts {
		v.Aborted = t.state.txns.aborted.appendBetween(nil, since, h.aborts)
	}
	return v, h.aborts
}

// Terminate durably closes the topic to producers and links, and returns the
// offset at which its entries end. Each producer first gets the receipts of what
// was stored. Open transactions can still end.
func (t *Topic) Terminate(ctx context.Context) (end uint64, err error) {
	err = t.change(ctx, func() error {
		if end = t.next.Offset; !t.state.terminated {
			t.state.terminated = true
			t.appendRecord(newBody(kindTerminated, 0), 0)
			t.dismissAll(ErrTerminated, (*Producer).dismiss)
		}
		return nil
	})
	return end, err
}

// Terminated reports whether the end of Bounds is final: the topic is
// terminated, and no open transaction has entries. It takes no lock.
func (t *Topic) Terminated() bool { return t.final.Load() }
