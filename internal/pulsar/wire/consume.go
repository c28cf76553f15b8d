package wire

import (
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// ID is a message id: it names an entry.
type ID struct {
	Ledger, Entry int64
	// Partition is -1 for a topic that is not a partition.
	Partition int32
	// AckSet, in an Ack, has a 1 for each message of the batch that is still
	// unacked. Empty means the whole entry.
	AckSet []int64
	// BatchSize is the batch's number of messages, in an Ack that gives it.
	BatchSize int32
}

func appendID(buf []byte, field byte, id *ID) []byte {
	buf = openNested(buf, field)
	start := len(buf)
	buf = appendNumber(buf, 1, uint64(id.Ledger))
	buf = appendNumber(buf, 2, uint64(id.Entry))
	if id.Partition != -1 {
		buf = appendNumber(buf, 3, uint64(id.Partition))
	}
	for _, word := range id.AckSet {
		buf = appendNumber(buf, 5, uint64(word))
	}
	if id.BatchSize != 0 {
		buf = appendNumber(buf, 6, uint64(id.BatchSize))
	}
	return closeNested(buf, start)
}

// id reads the current field as a message id. Its ack set is appended to words.
func (d *decoder) id(id *ID, words []int64) []int64 {
	*id = ID{Partition: -1}
	first := len(words)
	nested := decoder{body: d.bytes()}
	for nested.next() {
		switch nested.field {
		case 1:
			id.Ledger = int64(nested.number())
		case 2:
			id.Entry = int64(nested.number())
		case 3:
			id.Partition = int32(nested.number())
		case 5:
			words = nested.numbers(words)
		case 6:
			id.BatchSize = int32(nested.number())
		}
	}
	d.check(nested.complete(1<<1 | 1<<2))
	if len(words) > first {
		id.AckSet = words[first:len(words):len(words)]
	}
	return words
}

// Message is the command that comes before a delivered entry.
type Message struct {
	Consumer     uint64
	ID           ID
	Redeliveries uint32
	// AckSet has a 1 for each message of a batch that the client should hand
	// on. Empty means all.
	AckSet   []int64
	Epoch    uint64
	HasEpoch bool
}

// Append appends the frame up to its entry. The caller adds entrySize bytes.
func (m *Message) Append(buf []byte, entrySize int) []byte {
	start := len(buf)
	buf = openFrame(buf, pb.Command_MESSAGE)
	buf = appendNumber(buf, 1, m.Consumer)
	buf = appendID(buf, 2, &m.ID)
	if m.Redeliveries != 0 {
		buf = appendNumber(buf, 3, uint64(m.Redeliveries))
	}
	for _, word := range m.AckSet {
		buf = appendNumber(buf, 4, uint64(word))
	}
	if m.HasEpoch {
		buf = appendNumber(buf, 5, m.Epoch)
	}
	return closeFrame(buf, start, entrySize)
}

// Parse reads a frame's Body. It reuses the memory of AckSet.
func (m *Message) Parse(body []byte) error {
	*m = Message{AckSet: m.AckSet[:0]}
	d := decoder{body: body}
	for d.next() {
		switch d.field {
		case 1:
			m.Consumer = d.number()
		case 2:
			d.id(&m.ID, nil)
		case 3:
			m.Redeliveries = uint32(d.number())
		case 4:
			m.AckSet = d.numbers(m.AckSet)
		case 5:
			m.Epoch, m.HasEpoch = d.number(), true
		}
	}
	if !d.complete(1<<1 | 1<<2) {
		return d.fault("MESSAGE")
	}
	return nil
}

// Ack acknowledges the listed entries or, if cumulative, all up to one.
type Ack struct {
	Consumer   uint64
	Cumulative bool
	IDs        []ID
	// HasRequest asks for an ACK_RESPONSE that names Request.
	Request    uint64
	HasRequest bool
	// Parse sets these when the command names a transaction, or says that the
	// client dropped the entry as unreadable. Append does not write them.
	InTxn, HasFault bool
	Txn             entry.Txn
	Fault           pb.Ack_Fault

	words []int64 // backs the ack sets of parsed IDs
}

// Append appends the frame.
func (a *Ack) Append(buf []byte) []byte {
	start := len(buf)
	buf = openFrame(buf, pb.Command_ACK)
	buf = appendNumber(buf, 1, a.Consumer)
	kind := pb.Ack_INDIVIDUAL
	if a.Cumulative {
		kind = pb.Ack_CUMULATIVE
	}
	buf = appendNumber(buf, 2, uint64(kind))
	for i := range a.IDs {
		buf = appendID(buf, 3, &a.IDs[i])
	}
	if a.HasRequest {
		buf = appendNumber(buf, 8, a.Request)
	}
	return closeFrame(buf, start, 0)
}

// Parse reads a frame's Body. It reuses the memory of IDs and their ack sets.
func (a *Ack) Parse(body []byte) error {
	*a = Ack{IDs: a.IDs[:0], words: a.words[:0]}
	d := decoder{body: body}
	for d.next() {
		switch d.field {
		case 1:
			a.Consumer = d.number()
		case 2:
			kind := d.number()
			d.check(kind <= uint64(pb.Ack_CUMULATIVE))
			a.Cumulative = kind == uint64(pb.Ack_CUMULATIVE)
		case 3:
			a.IDs = append(a.IDs, ID{})
			a.words = d.id(&a.IDs[len(a.IDs)-1], a.words)
		case 4:
			a.Fault, a.HasFault = pb.Ack_Fault(d.number()), true
		case 6:
			a.Txn.Sequence, a.InTxn = d.number(), true
		case 7:
			a.Txn.Coordinator, a.InTxn = d.number(), true
		case 8:
			a.Request, a.HasRequest = d.number(), true
		}
	}
	if !d.complete(1<<1 | 1<<2) {
		return d.fault("ACK")
	}
	return nil
}

// Flow lets the server send a consumer that many more messages.
type Flow struct {
	Consumer uint64
	Permits  uint32
}

// Append appends the frame.
func (f *Flow) Append(buf []byte) []byte {
	start := len(buf)
	buf = openFrame(buf, pb.Command_FLOW)
	buf = appendNumber(buf, 1, f.Consumer)
	buf = appendNumber(buf, 2, uint64(f.Permits))
	return closeFrame(buf, start, 0)
}

// Parse reads a frame's Body.
func (f *Flow) Parse(body []byte) error {
	d := decoder{body: body}
	for d.next() {
		switch d.field {
		case 1:
			f.Consumer = d.number()
		case 2:
			f.Permits = uint32(d.number())
		}
	}
	if !d.complete(1<<1 | 1<<2) {
		return d.fault("FLOW")
	}
	return nil
}
