package wire

import (
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// Send is the command that comes before a produced entry.
type Send struct {
	Producer uint64
	Sequence uint64
	// HighestSequence is that of a batch's last message; 0 if not given.
	HighestSequence uint64
	// Messages is the size of a batch; 1 if not given.
	Messages int32
	// Parse sets these when the command names a transaction, is a chunk or a marker,
	// or brings its own message id. Append does not write them.
	InTxn, Chunk, Marker, HasID bool
	Txn                         entry.Txn
}

// Append appends the frame up to its entry. The caller adds entrySize bytes.
func (s *Send) Append(buf []byte, entrySize int) []byte {
	start := len(buf)
	buf = openFrame(buf, pb.Command_SEND)
	buf = appendNumber(buf, 1, s.Producer)
	buf = appendNumber(buf, 2, s.Sequence)
	if s.Messages > 1 {
		buf = appendNumber(buf, 3, uint64(s.Messages))
	}
	if s.HighestSequence != 0 {
		buf = appendNumber(buf, 6, s.HighestSequence)
	}
	return closeFrame(buf, start, entrySize)
}

// Parse reads a frame's Body.
func (s *Send) Parse(body []byte) error {
	*s = Send{Messages: 1}
	d := decoder{body: body}
	for d.next() {
		switch d.field {
		case 1:
			s.Producer = d.number()
		case 2:
			s.Sequence = d.number()
		case 3:
			s.Messages = int32(d.number())
		case 4:
			s.InTxn, s.Txn.Sequence = true, d.number()
		case 5:
			s.InTxn, s.Txn.Coordinator = true, d.number()
		case 6:
			s.HighestSequence = d.number()
		case 7:
			s.Chunk = d.number() != 0
		case 8:
			s.Marker = d.number() != 0
		case 9:
			s.HasID = true
		}
	}
	if !d.complete(1<<1 | 1<<2) {
		return d.fault("SEND")
	}
	return nil
}

// Receipt is SEND_RECEIPT: the entry of a Send is stored.
type Receipt struct {
	Producer        uint64
	Sequence        uint64
	HighestSequence uint64
	Ledger, Entry   int64
}

// Append appends the frame.
func (r *Receipt) Append(buf []byte) []byte {
	start := len(buf)
	buf = openFrame(buf, pb.Command_SEND_RECEIPT)
	buf = appendNumber(buf, 1, r.Producer)
	buf = appendNumber(buf, 2, r.Sequence)
	buf = appendID(buf, 3, &ID{Ledger: r.Ledger, Entry: r.Entry, Partition: -1})
	buf = appendNumber(buf, 4, r.HighestSequence)
	return closeFrame(buf, start, 0)
}

// Parse reads a frame's Body.
func (r *Receipt) Parse(body []byte) error {
	*r = Receipt{}
	d := decoder{body: body}
	for d.next() {
		switch d.field {
		case 1:
			r.Producer = d.number()
		case 2:
			r.Sequence = d.number()
		case 3:
			var id ID
			d.id(&id, nil)
			r.Ledger, r.Entry = id.Ledger, id.Entry
		case 4:
			r.HighestSequence = d.number()
		}
	}
	if !d.complete(1<<1 | 1<<2) {
		return d.fault("SEND_RECEIPT")
	}
	return nil
}
