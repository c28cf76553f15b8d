// Package segment is the vocabulary that the replicated log and the stores
// share: what a record is, how a segment is named, and the three requests
// (append, fence, read) that an owner makes of a store.
//
// A log is a sequence of records, numbered by position from 0 with no gaps.
// It is cut into segments. One owner writes a segment, once, so two stores
// that hold the same position of the same segment hold the same record. The
// same position in two different segments may differ: a store can be left with
// a tail that was never confirmed.
package segment

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
)

// LogID names one incarnation of a topic. A topic that is deleted and created
// again gets a new one.
type LogID uint64

func (l LogID) String() string {
	var digits [16]byte
	hex.Encode(digits[:], binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(l)))
	return string(digits[:])
}

// StoreID is the random identity of a store's data directory. A wiped store
// has a new one.
type StoreID string

// ID names a segment. The epoch rises with each owner of the log, and the
// counter with each segment that this owner opens.
type ID struct {
	Log     LogID  `json:"log,string"`
	Epoch   uint32 `json:"epoch"`
	Counter uint32 `json:"counter"`
}

// Trailing names a trailing copy of a log that starts at a position: confirmed
// records that a region keeps for its own readers. No owner has epoch 0. The
// metadata does not list trailing copies, and a store may drop one at any time.
func Trailing(log LogID, first uint64) ID { return ID{Log: log, Counter: uint32(first)} }

// IsTrailing reports whether the id is one that Trailing gives.
func (id ID) IsTrailing() bool { return id.Epoch == 0 }

func (id ID) String() string { return fmt.Sprintf("%s.%d.%d", id.Log, id.Epoch, id.Counter) }

// MaxBody is the largest record body that a store accepts.
const MaxBody = 128 << 20

// Record is the unit of storage and replication: a run of entries, or a piece
// of topic state.
type Record struct {
	// Position is the record's place in its log.
	Position uint64
	// Offset is the number of entries in all earlier records, which is also
	// the offset of this record's first entry.
	Offset uint64
	// Entries is how many entries the body holds; 0 for topic state.
	Entries uint32
	// Checkpoint is the position, at or before this one, from which a replay
	// rebuilds the topic's state.
	Checkpoint uint64
	// Time is when the owner appended the record, in Unix milliseconds. It
	// never falls along a log.
	Time int64
	// Body is opaque below the topic layer. Nobody changes it once the record
	// exists, so it may be shared freely.
	Body []byte
}

// EndOffset is the offset of the first entry after this record.
func (r *Record) EndOffset() uint64 { return r.Offset + uint64(r.Entries) }

// Append asks a store to add one record to its copy of a segment.
type Append struct {
	Segment ID
	// First is the position of the segment's first record. A store that has
	// not seen the segment accepts only that position.
	First uint64
	// Confirmed tells the store that the owner has confirmed every position
	// below it. A later owner learns it from the fence.
	Confirmed uint64
	// Copy marks a record that is copied from another store and not written by
	// the segment's owner. Fences do not stop it.
	Copy   bool
	Record Record
}

// Acker hears the outcome of appends.
type Acker interface {
	// Acked with a nil error says that the store has synced every record of
	// the segment below position end. One call may answer many appends.
	// With an error it says that an append was refused or its fate is unknown.
	// It must not block.
	Acked(store StoreID, id ID, end uint64, err error)
}

// Fenced is a store's answer to a fence: what it holds of one segment, now
// that no owner with a lower epoch can add to it.
type Fenced struct {
	// End is the position after the last synced record; 0 if there is none.
	End uint64
	// Confirmed is the highest Append.Confirmed that the store remembers. It
	// may be lower than what the owner last sent, never higher.
	Confirmed uint64
	// Bytes is the room that the records take.
	Bytes int64
}

// Read asks a store for consecutive records of one segment.
type Read struct {
	Segment ID
	// From is the position of the first record wanted or, with ByOffset, an
	// entry's offset: then the first record is the one that holds that entry.
	From     uint64
	ByOffset bool
	// Below is a position that the answer stays under.
	Below uint64
	// MaxBytes bounds the bodies in the answer, except that the first record
	// is returned whatever its size.
	MaxBytes int
}

// The errors that a store answers with. Only ErrFenced, ErrGap and ErrNotHeld
// say anything about what it holds; every other error means "unknown".
var (
	ErrFenced  = errors.New("a newer owner has fenced this log")
	ErrGap     = errors.New("the append would leave a gap in the segment")
	ErrNotHeld = errors.New("the store does not hold that record")
	ErrFull    = errors.New("the store's disk is full")
	ErrDamaged = errors.New("the store's data is damaged")
	ErrFailed  = errors.New("the store has stopped taking writes")
)
