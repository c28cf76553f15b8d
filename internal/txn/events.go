package txn

import (
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The payload of a journal's entry is the format version and any number of events.
// Numbers are uvarints, and strings have a length before them.
//
//	begin     1, number, first half of the id, role, began, deadline
//	add       2, number, name, log, subscription
//	commit    3, number
//	abort     4, number
//	finish    5, number
//	outcomes  6, transactions begun, portable roaring64 bitmap of those aborted
//
// A snapshot is the whole state said again in the same events. An event that is
// known already, or is about a transaction that is not, does no harm. So a replay may
// start at any entry up to the first of a complete snapshot.
const formatVersion = 1

const (
	eventBegin = iota + 1
	eventAdd
	eventCommit
	eventAbort
	eventFinish
	eventOutcomes
)

// snapshotPart is the size at which a snapshot goes on in another entry.
const snapshotPart = 128 << 10

func appendBegin(b []byte, number, asked uint64, role string, began, deadline int64) []byte {
	return varint.Append(varint.AppendBlob(varint.Append(b, eventBegin, number, asked), role), uint64(began), uint64(deadline))
}

func appendAdd(b []byte, number uint64, p Participant) []byte {
	b = varint.AppendBlob(varint.Append(b, eventAdd, number), p.Name)
	return varint.AppendBlob(varint.AppendBlob(b, p.Log), p.Subscription)
}

func appendDecide(b []byte, number uint64, commit bool) []byte {
	if commit {
		return varint.Append(b, eventCommit, number)
	}
	return varint.Append(b, eventAbort, number)
}

func appendFinish(b []byte, number uint64) []byte { return varint.Append(b, eventFinish, number) }

// emit takes unwritten with one more event, and applies that.
func (m *machine) emit(unwritten []byte) {
	m.applyEvent(&varint.Decoder{Rest: unwritten[len(m.unwritten):]})
	m.unwritten = unwritten
}

// take returns the unwritten events. They are valid until the next change.
func (m *machine) take() []byte {
	events := m.unwritten
	m.unwritten = m.unwritten[:0]
	return events
}

// replay applies events from the journal.
func (m *machine) replay(events []byte) error {
	d := varint.Decoder{Rest: events}
	for len(d.Rest) > 0 {
		m.applyEvent(&d)
	}
	return d.Err
}

func (m *machine) applyEvent(d *varint.Decoder) {
	event, number := d.Number(), d.Number()
	u := m.live[number]
	m.begun = max(m.begun, number)
	switch event {
	case eventBegin:
		id, role, began, deadline := m.idOf(d.Number(), number), string(d.Blob()), int64(d.Number()), int64(d.Number())
		if u == nil {
			u = &unfinished{id: id, role: role, status: Open, began: began, deadline: deadline, participants: map[Participant]struct{}{}}
			m.live[number] = u
			m.charge(u, transactionCost+len(role))
		}
	case eventAdd:
		p := Participant{Name: string(d.Blob()), Log: names.Topic(d.Blob()), Subscription: string(d.Blob())}
		if u == nil {
			break
		}
		if _, held := u.participants[p]; !held {
			u.participants[p] = struct{}{}
			m.charge(u, p.cost())
		}
	case eventCommit:
		if u != nil {
			u.status = Committing
		}
	case eventAbort:
		if m.aborted.Add(number); u != nil {
			u.status = Aborting
		}
	case eventFinish:
		if u != nil {
			m.charge(u, -u.bytes)
			delete(m.live, number)
		}
	case eventOutcomes:
		aborted, err := ackset.ReadBitmap(d.Blob())
		if err != nil {
			d.Err = fmt.Errorf("the list of aborted transactions: %w", err)
			d.Fail()
			return
		}
		m.aborted.Or(aborted)
	default:
		d.Fail()
	}
}

// snapshot says the whole state again, in parts that write must not keep.
func (m *machine) snapshot(write func(events []byte)) {
	m.aborted.RemoveRange(0, m.forgotten()+1)
	m.aborted.RunOptimize()
	aborted, _ := m.aborted.MarshalBinary() // It writes to memory, which cannot fail.
	b := varint.AppendBlob(varint.Append(nil, eventOutcomes, m.begun), aborted)
	cut := func() {
		if len(b) >= snapshotPart {
			write(b)
			b = b[:0]
		}
	}
	for number, u := range m.live {
		cut()
		b = appendBegin(b, number, u.id.Coordinator, u.role, u.began, u.deadline)
		for p := range u.participants {
			cut()
			b = appendAdd(b, number, p)
		}
		if u.status != Open {
			b = appendDecide(b, number, u.status.Commits())
		}
	}
	write(b)
}
