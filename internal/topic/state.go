package topic

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// state is what a topic rebuilds from its log, as of the last record appended.
//
// A checkpoint holds, in the notation of record.go:
//
//	the Label, as JSON
//	messages, bytes
//	count, then each: origin, mark
//	data end; count, then each gap: origin, from, end, reason
//	count, then each fork: branch, parent, mark, below
//	holds
//	view, as in compacted.go
//	terminated, tenure
//	transactions, as in txn.go
//	count, then each: producer, and its trail as in trail.go
//	layout, as in layout.go
//	the subscriptions' checkpoint, to the end
type state struct {
	origin Origin
	// own is the mark of origin, and copied has those of all others.
	own    Mark
	copied map[Origin]Mark
	// regained says that some of those are of this cluster: branches that came back.
	regained bool
	gaps     []Gap
	forks    []Fork
	// dataEnd is the position after the last record that Scan returns anything of.
	dataEnd uint64
	trails  map[string]*trail
	holds   map[string]uint64
	txns    txnState
	tenure  tenure
	// view is nil until the first compaction.
	view atomic.Pointer[view]
	// marked says that some trail may have a sequence mark.
	marked, terminated bool
	// messages and bytes count all that was ever appended.
	messages, bytes uint64
	layout          layout
	subscriptions   *subscription.Set
}

func (s *state) count(messages int32, bytes int) {
	s.messages += uint64(messages)
	s.bytes += uint64(bytes)
}

func (s *state) setMark(origin Origin, mark Mark) {
	if origin == s.origin {
		s.own = mark
	} else {
		put(&s.copied, origin, mark)
		s.regained = s.regained || origin.Cluster == s.origin.Cluster
	}
}

// put sets a key in a map that is only made when it is first needed, which
// keeps an idle topic small.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

func (s *state) trailOf(producer string) *trail {
	t := s.trails[producer]
	if t == nil {
		t = &trail{waitingSince: time.Now()}
		put(&s.trails, producer, t)
	}
	return t
}

func (s *state) appendHolds(b []byte) []byte {
	b = binary.AppendUvarint(b, uint64(len(s.holds)))
	for name, offset := range s.holds {
		b = binary.AppendUvarint(varint.AppendBlob(b, name), offset)
	}
	return b
}

func (s *state) readHolds(d *varint.Decoder) {
	clear(s.holds)
	for range d.Count() {
		put(&s.holds, string(d.Blob()), d.Number())
	}
}

func (s *state) checkpoint(label []byte, sizeHint int) []byte {
	b := varint.AppendBlob(newBody(kindCheckpoint, max(sizeHint+sizeHint/8, len(label))+64), label)
	b = binary.AppendUvarint(binary.AppendUvarint(b, s.messages), s.bytes)
	b = appendOriginMark(binary.AppendUvarint(b, uint64(len(s.copied)+1)), s.origin, s.own)
	for origin, mark := range s.copied {
		b = appendOriginMark(b, origin, mark)
	}
	b = s.txns.appendTo(s.tenure.appendTo(appendFlag(s.currentView().appendTo(s.appendHolds(s.appendHistory(b))), s.terminated)))
	b = binary.AppendUvarint(b, uint64(len(s.trails)))
	for producer, t := range s.trails {
		b = t.appendTo(varint.AppendBlob(b, producer))
	}
	return s.subscriptions.AppendCheckpoint(s.layout.appendTo(b))
}

// checkpointMark returns an origin's mark in a checkpoint.
func checkpointMark(d *varint.Decoder, origin Origin) Mark {
	_, _, _ = d.Blob(), d.Number(), d.Number()
	for range d.Count() {
		if other, mark := readOriginMark(d); other == origin {
			return mark
		}
	}
	return Mark{}
}

func (s *state) restore(d *varint.Decoder) error {
	_, s.messages, s.bytes = d.Blob(), d.Number(), d.Number()
	for range d.Count() {
		s.setMark(readOriginMark(d))
	}
	s.readHistory(d)
	s.readHolds(d)
	s.readView(d)
	s.terminated, s.tenure = d.Number() != 0, readTenure(d)
	s.txns.restore(d)
	for range d.Count() {
		s.readTrail(d)
	}
	if s.layout.restore(d); d.Err != nil {
		return d.Err
	}
	return s.subscriptions.Restore(d.Rest)
}

// replay applies one record to a state that has seen all from the latest
// checkpoint up to it.
func (s *state) replay(r *segment.Record) error {
	k, d := openBody(r.Body)
	switch {
	case d.Err != nil:
	case k == kindEntries:
		return s.replayRun(readRun(r), true)
	case k == kindCheckpoint:
		return s.restore(&d)
	case k == kindSubscriptions:
		return s.subscriptions.Apply(d.Rest)
	case k == kindWithheld:
		return s.replayRun(readOffsetless(k, d, r), false)
	case k == kindGap:
		origin, end := readOriginMark(&d)
		s.skip(origin, end, GapReason(d.Blob()))
		s.dataEnd = r.Position + 1
	case k == kindFork:
		origin, at := readOriginMark(&d)
		s.fork(origin, at, r.Position)
	case k == kindHolds:
		s.readHolds(&d)
	case k == kindJoinTxn:
		s.txns.readJoin(&d)
	case k == kindEndTxn:
		s.txns.readEnd(&d, r.Offset)
	case k == kindTenure:
		s.tenure = readTenure(&d)
	case k == kindUnmark:
		s.unmark()
	case k == kindSurvivors:
	case k == kindView:
		s.readView(&d)
	case k == kindTerminated:
		s.terminated = true
	default:
		return fmt.Errorf("unknown kind of record %d", k)
	}
	return d.Err
}

func (s *state) replayRun(run runReader, counted bool) error {
	if s.dataEnd = run.position + 1; counted {
		s.layout.note(&run, s.origin)
	}
	var t *trail
	if producer := run.producerName(); producer != "" {
		t = s.trailOf(producer)
		t.settle(run.settled)
	}
	if run.flags&hasTxn != 0 {
		x := s.txns.open[run.txn]
		if x == nil || t == nil {
			return varint.ErrMalformed
		}
		s.txns.hold(x, run.offset, run.mark)
		t.txn = x
	}
	mark := run.mark
	for e, sequence, ok := run.next(); ok; e, sequence, ok = run.next() {
		if mark = mark.add(e.Data, run.checksum(e.Data, sequence)); counted {
			s.count(e.Messages, len(e.Data))
		}
		if t != nil {
			t.add(sent{sequence: sequence, offset: e.Offset, checksum: entry.Checksum(e.Data)})
		}
	}
	if s.setMark(run.origin(s.origin), mark); t != nil {
		s.replaySequences(&run.Decoder, t)
	}
	return run.Err
}
