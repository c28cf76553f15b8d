package segment

import (
	"encoding/binary"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

// maxHeader is the most that a record's header takes.
const maxHeader = 50

// Coder writes or reads a sequence of records as nodes exchange them. Position,
// offset, checkpoint and time are each given as the signed difference from what
// the record before leads one to expect, which is mostly one byte. Then come the
// number of entries and the body, as a blob. The zero Coder starts a sequence.
type Coder struct {
	position, offset, checkpoint uint64
	time                         int64
	// The rest is of the last Append.
	segment ID
	first   uint64
}

func (c *Coder) pass(r *Record) {
	c.position, c.offset, c.checkpoint, c.time = r.Position+1, r.EndOffset(), r.Checkpoint, r.Time
}

func appendStep(b []byte, from, to uint64) []byte { return binary.AppendVarint(b, int64(to-from)) }

func readStep(d *varint.Decoder, from uint64) uint64 {
	zigzag := d.Number()
	return from + (zigzag>>1 ^ -(zigzag & 1))
}

// appendHeader writes all of a record but the bytes of its body.
func (c *Coder) appendHeader(b []byte, r *Record) []byte {
	b = appendStep(appendStep(b, c.position, r.Position), c.offset, r.Offset)
	b = appendStep(appendStep(b, c.checkpoint, r.Checkpoint), uint64(c.time), uint64(r.Time))
	c.pass(r)
	return varint.Append(b, uint64(r.Entries), uint64(len(r.Body)))
}

func (c *Coder) read(d *varint.Decoder) Record {
	r := Record{
		Position: readStep(d, c.position), Offset: readStep(d, c.offset), Checkpoint: readStep(d, c.checkpoint),
		Time: int64(readStep(d, uint64(c.time))), Entries: uint32(d.Number()), Body: d.Blob(),
	}
	c.pass(&r)
	return r
}

// AppendRecords writes whole records.
func (c *Coder) AppendRecords(b []byte, records []Record) []byte {
	size := 0
	for i := range records {
		size += maxHeader + len(records[i].Body)
	}
	b = slices.Grow(b, size)
	for i := range records {
		b = append(c.appendHeader(b, &records[i]), records[i].Body...)
	}
	return b
}

// ReadRecords reads records to the end of the input, or none if it is malformed.
// Their bodies are part of the input.
func (c *Coder) ReadRecords(d *varint.Decoder) []Record {
	var records []Record
	for len(d.Rest) > 0 {
		records = append(records, c.read(d))
	}
	if d.Err != nil {
		return nil
	}
	return records
}

// The flags that start an Append.
const (
	isCopy = 1 << iota
	// otherSegment is followed by the segment's log, epoch, counter and first position.
	otherSegment
)

// AppendRequest writes all of an Append but the bytes of its record's body: flags,
// the confirmed position as a signed difference, and the record's header.
func (c *Coder) AppendRequest(b []byte, a *Append) []byte {
	var flags uint64
	if a.Copy {
		flags = isCopy
	}
	if a.Segment == c.segment && a.First == c.first {
		b = varint.Append(b, flags)
	} else {
		b = varint.Append(b, flags|otherSegment, uint64(a.Segment.Log), uint64(a.Segment.Epoch), uint64(a.Segment.Counter), a.First)
		c.segment, c.first = a.Segment, a.First
	}
	return c.appendHeader(appendStep(b, c.position, a.Confirmed), &a.Record)
}

// ReadRequest reads an Append with its record's body, which is part of the input.
func (c *Coder) ReadRequest(d *varint.Decoder) Append {
	flags := d.Number()
	if flags&otherSegment != 0 {
		c.segment = ID{Log: LogID(d.Number()), Epoch: uint32(d.Number()), Counter: uint32(d.Number())}
		c.first = d.Number()
	}
	a := Append{Segment: c.segment, First: c.first, Copy: flags&isCopy != 0, Confirmed: readStep(d, c.position)}
	a.Record = c.read(d)
	return a
}
