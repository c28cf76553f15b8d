package topic

import (
	"cmp"
	"container/list"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// These bound a topic's memory and its checkpoints. Past either, JoinTxn refuses.
const (
	maxOpenTxns    = 100_000
	maxAbortedTxns = 1_000_000
)

// txn is a transaction that has joined the topic.
type txn struct {
	id entry.Txn
	// deadline is in Unix milliseconds.
	deadline int64
	// place is in txnState.holding, from the first entry on. That entry has the
	// offset first, and own is the topic's own mark before it.
	place *list.Element
	first uint64
	own   Mark

	committed bool
}

// txnState is the topic's half of transactions. In a checkpoint it is:
//
//	count, then each with no entries: txn, deadline
//	count, then each other, oldest entry first: txn, deadline, first, mark
//	the aborted set
type txnState struct {
	open map[entry.Txn]*txn
	// holding has the open ones with entries, in the order of their first.
	holding list.List
	aborted Aborted
	// aborts is aborted's version, to be had without its lock.
	aborts uint64
}

func (s *txnState) join(id entry.Txn, deadline int64) *txn {
	x := &txn{id: id, deadline: deadline}
	put(&s.open, id, x)
	return x
}

// hold notes that a transaction has an entry at an offset.
func (s *txnState) hold(x *txn, offset uint64, own Mark) {
	if x.place == nil {
		x.place, x.first, x.own = s.holding.PushBack(x), offset, own
	}
}

// end closes a transaction when the topic's next entry would get offset next.
func (s *txnState) end(x *txn, commit bool, next uint64) {
	delete(s.open, x.id)
	if x.committed = commit; x.place == nil {
		return
	}
	s.holding.Remove(x.place)
	if !commit {
		s.aborted.add(abort{id: x.id, first: x.first, end: next})
		s.aborts = s.aborted.version()
	}
}

// oldest returns the transaction that holds readers back, or nil.
func (s *txnState) oldest() *txn {
	if front := s.holding.Front(); front != nil {
		return front.Value.(*txn)
	}
	return nil
}

func appendTxnID(b []byte, id entry.Txn) []byte { return varint.Append(b, id.Coordinator, id.Sequence) }

func readTxnID(d *varint.Decoder) entry.Txn {
	return entry.Txn{Coordinator: d.Number(), Sequence: d.Number()}
}

func (x *txn) appendJoin(b []byte) []byte {
	return varint.Append(appendTxnID(b, x.id), uint64(x.deadline))
}

func (s *txnState) readJoin(d *varint.Decoder) *txn { return s.join(readTxnID(d), int64(d.Number())) }

func (s *txnState) readEnd(d *varint.Decoder, next uint64) {
	x, commit := s.open[readTxnID(d)], d.Number() != 0
	if x == nil {
		d.Fail()
		return
	}
	s.end(x, commit, next)
}

func (s *txnState) appendTo(b []byte) []byte {
	b = varint.Append(b, uint64(len(s.open)-s.holding.Len()))
	for _, x := range s.open {
		if x.place == nil {
			b = x.appendJoin(b)
		}
	}
	b = varint.Append(b, uint64(s.holding.Len()))
	for e := s.holding.Front(); e != nil; e = e.Next() {
		x := e.Value.(*txn)
		b = binary.LittleEndian.AppendUint64(varint.Append(x.appendJoin(b), x.first, x.own.Next), x.own.Hash)
	}
	return s.aborted.appendBetween(b, 0, s.aborts)
}

func (s *txnState) restore(d *varint.Decoder) {
	for range d.Count() {
		s.readJoin(d)
	}
	for range d.Count() {
		s.hold(s.readJoin(d), d.Number(), Mark{Next: d.Number(), Hash: d.Word64()})
	}
	s.aborted.read(d)
	s.aborts = s.aborted.version()
}

// JoinTxn durably lets a transaction send to the topic. Joining again changes
// nothing. The deadline is only kept for OpenTxns: the topic never ends a
// transaction by itself.
func (t *Topic) JoinTxn(ctx context.Context, id entry.Txn, deadline time.Time) error {
	return t.change(ctx, func() error {
		switch s := &t.state.txns; {
		case s.open[id] != nil:
		case id == entry.Txn{} || s.aborted.hides(id, math.MaxUint64):
			return errTxnNotOpen(id)
		case len(s.open) >= maxOpenTxns:
			return fmt.Errorf("%w: %s has %d open transactions, which is the limit", ErrNotAllowed, t.name, maxOpenTxns)
		case s.aborted.Len() >= maxAbortedTxns:
			return fmt.Errorf("%w: %s retains messages of %d aborted transactions, which is the limit; shorten its retention",
				ErrNotAllowed, t.name, maxAbortedTxns)
		default:
			t.appendRecord(s.join(id, deadline.UnixMilli()).appendJoin(newBody(kindJoinTxn, 30)), 0)
		}
		return nil
	})
}

func errTxnNotOpen(id entry.Txn) error {
	return fmt.Errorf("%w: transaction %v has ended, or the topic was not added to it", ErrNotAllowed, id)
}

// EndTxn durably commits or aborts a transaction's entries, not its acks. When it
// returns, Bounds shows the result. A transaction that is not open is left as
// it is.
func (t *Topic) EndTxn(ctx context.Context, id entry.Txn, commit bool) error {
	return t.change(ctx, func() error {
		if x := t.state.txns.open[id]; x != nil {
			t.state.txns.end(x, commit, t.next.Offset)
			t.appendRecord(appendFlag(appendTxnID(newBody(kindEndTxn, 30), id), commit), 0)
		}
		return nil
	})
}

// OpenTxn is a transaction that has joined a topic and not ended.
type OpenTxn struct {
	ID       entry.Txn
	Deadline time.Time
	// First is the offset of its first entry, if Sent says that it has one.
	First uint64
	Sent  bool
}

// OpenTxns returns the open transactions, earliest deadline first.
func (t *Topic) OpenTxns() []OpenTxn {
	t.mu.Lock()
	var open []OpenTxn
	for _, x := range t.state.txns.open {
		open = append(open, OpenTxn{ID: x.id, Deadline: time.UnixMilli(x.deadline), First: x.first, Sent: x.place != nil})
	}
	t.mu.Unlock()
	slices.SortFunc(open, func(a, b OpenTxn) int {
		return cmp.Or(a.Deadline.Compare(b.Deadline), cmp.Compare(a.ID.Sequence, b.ID.Sequence))
	})
	return open
}
