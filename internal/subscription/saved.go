package subscription

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

// A checkpoint and a list of changes are both a sequence of records:
//
//	u8 version | u8 kind | uvarint generation | uvarint length, name | uvarint length, body
//
// Every creation, seek and deletion takes the next generation of the Set, which
// makes replay idempotent: a cursor record of a higher generation than the
// cursor's replaces it, one of the same adds its acks, and a lower one is old.
// The first record of a generation holds all its acks, later ones only new acks.
// The kinds after recordDeletion follow it, and count only in their own generation.
// Numbers in their bodies are uvarints, and a flag is 0 or 1.
const formatVersion = 1

// Kinds of record.
const (
	// recordCheckpoint opens a checkpoint with the Set's generation. A cursor no
	// newer than that which the checkpoint lacks had been deleted.
	recordCheckpoint = 1 + iota
	// recordCursor holds an ackset.Set.
	recordCursor
	recordDeletion
	// recordProfile replaces the last: replicated, in use, idle since in Unix
	// milliseconds, and then each property as two strings after their lengths.
	recordProfile
	// recordPending adds to a transaction: its two numbers, cumulative, positions.
	recordPending
	// recordEnded removes one: its two numbers, committed. What it commits is saved
	// by the recordCursor before it.
	recordEnded
	// recordDelays adds delayed entries: a portable roaring64 bitmap after its
	// length, then a time for each block that it touches.
	recordDelays
	// recordFloor is only sent to a home: all is acked below an offset.
	recordFloor
	// recordAcks is too: an ackset.List of what another cluster has acked.
	recordAcks
	// recordTrace replaces the last: begin, settled and used, as in share.go.
	recordTrace
	// recordReplica holds a replica.Update, which has a generation of its own.
	recordReplica
)

var errTruncated = errors.New("a record is truncated")

type record struct {
	kind       byte
	generation uint64
	name       string
	body       []byte
}

type deletion struct {
	name       string
	generation uint64
}

func (r record) append(buf []byte) []byte {
	buf = append(buf, formatVersion, r.kind)
	buf = protowire.AppendVarint(buf, r.generation)
	buf = protowire.AppendString(buf, r.name)
	return protowire.AppendBytes(buf, r.body)
}

func parseRecord(data []byte) (r record, rest []byte, err error) {
	if data[0] != formatVersion {
		return r, nil, fmt.Errorf("format version %d is unknown: this build reads version %d", data[0], formatVersion)
	}
	if len(data) < 2 {
		return r, nil, errTruncated
	}
	r.kind, data = data[1], data[2:]
	var a, b, c int
	if r.generation, a = protowire.ConsumeVarint(data); a < 0 {
		return r, nil, errTruncated
	}
	if r.name, b = protowire.ConsumeString(data[a:]); b < 0 {
		return r, nil, errTruncated
	}
	if r.body, c = protowire.ConsumeBytes(data[a+b:]); c < 0 {
		return r, nil, errTruncated
	}
	return r, data[a+b+c:], nil
}

// eachRecord visits records until the first error.
func eachRecord(data []byte, visit func(record) error) error {
	for len(data) > 0 {
		r, rest, err := parseRecord(data)
		if err == nil {
			err = visit(r)
		}
		if err != nil {
			return err
		}
		data = rest
	}
	return nil
}

func appendFlag(buf []byte, flag bool) []byte {
	if flag {
		return append(buf, 1)
	}
	return append(buf, 0)
}

func (s *subscription) record(kind byte, body []byte) record {
	return record{kind, s.generation, s.name, body}
}

// appendCursor appends all that a dispatcher needs, under both locks.
func (s *subscription) appendCursor(buf []byte) []byte {
	buf = s.record(recordCursor, s.acks.AppendState(nil)).append(buf)
	for _, a := range s.pending.all() {
		buf = s.record(recordPending, a.encode()).append(buf)
	}
	return s.appendDelays(buf, s.postponed.state(&s.acks))
}

func (s *subscription) appendDelays(buf, body []byte) []byte {
	if body == nil {
		return buf
	}
	return s.record(recordDelays, body).append(buf)
}

func (s *subscription) appendProfile(buf []byte) []byte {
	if s.set.borrowed {
		return buf
	}
	return s.record(recordProfile, s.profile.encode()).append(buf)
}

func (s *subscription) appendTrace(buf []byte) []byte {
	if s.set.borrowed {
		return buf
	}
	return s.record(recordTrace, s.trace.encode()).append(buf)
}

// AppendChanges appends what changed since the last call, if anything did.
func (s *Set) AppendChanges(buf []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.deletions {
		buf = record{kind: recordDeletion, generation: d.generation, name: d.name}.append(buf)
	}
	buf = append(buf, s.sharing.unsaved...)
	s.deletions, s.sharing.unsaved = nil, nil
	for _, sub := range s.subs {
		if sub.durable {
			buf = sub.appendChanges(buf)
		}
	}
	return buf
}

func (s *subscription) appendChanges(buf []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	fresh := s.appended != s.generation
	if fresh {
		s.acks.AppendChanges(nil) // The whole state has them.
		buf = s.appendCursor(buf)
		s.traceAcks(nil)
	} else if s.acks.Changed() {
		s.absorbed = append(s.absorbed, s.acks.AppendChanges(nil))
	}
	for _, acks := range s.absorbed {
		buf = s.record(recordCursor, acks).append(buf)
		s.traceAcks(acks)
	}
	for _, r := range s.notes {
		buf = r.append(buf)
	}
	if s.postponed.worthSaving() {
		buf = s.appendDelays(buf, s.postponed.changes(&s.acks))
	}
	if fresh || s.profileChanged {
		buf = s.appendProfile(buf)
	}
	if fresh || s.trace.unsaved {
		buf, s.trace.unsaved = s.appendTrace(buf), false
	}
	if s.profileChanged && s.followed() {
		s.set.sharing.changed()
	}
	s.appended, s.announced, s.absorbed, s.notes, s.profileChanged = s.generation, false, nil, nil, false
	return buf
}

// AppendCheckpoint appends the state of all durable subscriptions. It does not
// affect what AppendChanges appends next.
func (s *Set) AppendCheckpoint(buf []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	buf = record{kind: recordCheckpoint, generation: s.generation}.append(buf)
	for _, sub := range s.subs {
		if sub.durable {
			sub.mu.Lock()
			buf = sub.appendTrace(sub.appendProfile(sub.appendCursor(buf)))
			sub.mu.Unlock()
		}
	}
	for name, r := range s.sharing.replicas {
		buf = record{kind: recordReplica, name: name, body: r.Snapshot().Encode()}.append(buf)
	}
	return buf
}

// Restore replaces the state with a checkpoint. It and Apply may be called only
// before the Set is otherwise used.
func (s *Set) Restore(checkpoint []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.subs, s.generation, s.restored, s.sharing = nil, 0, 0, sharing{}
	err := s.replay(checkpoint)
	s.restored = s.generation
	return err
}

// Apply replays changes, in the order in which AppendChanges gave them. The
// checkpoint may hold some of them already.
func (s *Set) Apply(changes []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replay(changes)
}

func (s *Set) replay(data []byte) error {
	if err := eachRecord(data, s.applyRecord); err != nil {
		return fmt.Errorf("read saved subscriptions: %w", err)
	}
	return nil
}

func (s *Set) applyRecord(r record) error {
	s.generation = max(s.generation, r.generation)
	sub := s.subs[r.name]
	switch r.kind {
	case recordCheckpoint:
	case recordDeletion:
		if sub != nil && sub.generation < r.generation {
			delete(s.subs, r.name)
		}
	case recordCursor:
		if sub == nil && r.generation <= s.restored || sub != nil && r.generation < sub.generation {
			return nil
		}
		if sub == nil {
			sub = s.add(r.name, true)
		}
		if r.generation > sub.generation {
			sub.generation, sub.stored, sub.appended = r.generation, r.generation, r.generation
			sub.reset()
			sub.trace = trace{}
			sub.acks.Track()
		}
		if err := sub.acks.Merge(r.body); err != nil {
			return fmt.Errorf("subscription %q: %w", r.name, err)
		}
	case recordReplica:
		return s.replayReplica(r)
	case recordProfile, recordTrace, recordPending, recordEnded, recordDelays:
		if sub == nil || sub.generation != r.generation {
			return nil
		}
		if err := sub.restore(r); err != nil {
			return fmt.Errorf("subscription %q: %w", r.name, err)
		}
	default:
		return fmt.Errorf("record kind %d is unknown", r.kind)
	}
	return nil
}

func (s *subscription) restore(r record) error {
	switch r.kind {
	case recordProfile:
		return s.profile.decode(r.body)
	case recordTrace:
		return s.trace.decode(r.body)
	case recordPending:
		a, err := decodeTxnAck(r.body)
		s.pending.add(&a)
		return err
	case recordEnded:
		d := varint.Decoder{Rest: r.body}
		txn, _ := readTxn(&d)
		s.pending.take(txn)
		return d.Err
	default:
		return s.postponed.merge(r.body, false)
	}
}
