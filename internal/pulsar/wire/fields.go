package wire

import (
	"encoding/binary"
	"math/bits"

	"google.golang.org/protobuf/encoding/protowire"
)

// Protobuf's wire types. Groups are obsolete, and are refused.
const (
	wireVarint  = 0
	wireFixed64 = 1
	wireBytes   = 2
	wireFixed32 = 5
)

// decoder walks the fields of one protobuf message. Its first fault ends the
// walk, so callers check once, with complete.
type decoder struct {
	body  []byte
	field uint64 // number of the current field

	// end is where the current field ends. The walk stores no pointer, which would
	// cost a write barrier for each field.
	end     int
	kind    uint64
	value   uint64 // of a varint, or the length of bytes
	seen    uint64 // a bit for each field number below 64
	missing uint64
	bad     bool
}

// next moves to the next field, and reports whether there is one.
func (d *decoder) next() bool {
	b := d.body[d.end:]
	if len(b) == 0 {
		return false
	}
	tag, n := uint64(b[0]), 1
	if tag >= 0x80 {
		tag, n = protowire.ConsumeVarint(b)
	}
	d.field, d.kind = tag>>3, tag&7
	if n < 0 || n == len(b) || d.field == 0 || d.field > uint64(protowire.MaxValidNumber) {
		return d.fail()
	}
	b = b[n:]
	switch d.kind {
	case wireVarint, wireBytes:
		if d.value, n = uint64(b[0]), 1; d.value >= 0x80 {
			if d.value, n = protowire.ConsumeVarint(b); n < 0 {
				return d.fail()
			}
		}
		if d.kind == wireBytes {
			if d.value > uint64(len(b)-n) {
				return d.fail()
			}
			n += int(d.value)
		}
	case wireFixed64:
		n = 8
	case wireFixed32:
		n = 4
	default:
		return d.fail()
	}
	if n > len(b) {
		return d.fail()
	}
	d.end = len(d.body) - len(b) + n
	d.seen |= 1 << d.field
	return true
}

func (d *decoder) fail() bool {
	d.bad, d.end = true, len(d.body)
	return false
}

// check records a fault in the current field unless ok.
func (d *decoder) check(ok bool) {
	if !ok {
		d.fail()
	}
}

// number is the current field, which must be a varint.
func (d *decoder) number() uint64 {
	d.check(d.kind == wireVarint)
	return d.value
}

// bytes is the current field, which must be a string or a nested message.
func (d *decoder) bytes() []byte {
	if d.kind != wireBytes || d.bad {
		d.fail()
		return nil
	}
	return d.body[d.end-int(d.value) : d.end]
}

// numbers appends the current field, a repeated varint, packed or not.
func (d *decoder) numbers(into []int64) []int64 {
	if d.kind != wireBytes {
		return append(into, int64(d.number()))
	}
	for b := d.bytes(); len(b) > 0; {
		v, n := protowire.ConsumeVarint(b)
		if n < 0 {
			d.fail()
			break
		}
		into, b = append(into, int64(v)), b[n:]
	}
	return into
}

// has reports whether the walk has passed a field.
func (d *decoder) has(field int) bool { return d.seen&(1<<field) != 0 }

// complete reports whether the walk found no fault, and each field whose bit is
// set in required.
func (d *decoder) complete(required uint64) bool {
	d.missing = required &^ d.seen
	return !d.bad && d.missing == 0
}

// fault explains why complete was false.
func (d *decoder) fault(what string) error {
	if d.bad {
		return malformed("field %d of %s cannot be parsed", d.field, what)
	}
	return malformed("%s lacks required field %d", what, bits.TrailingZeros64(d.missing))
}

// appendNumber appends a varint field whose number is below 16.
func appendNumber(buf []byte, field byte, v uint64) []byte {
	return binary.AppendUvarint(append(buf, field<<3), v)
}

// openNested starts a nested message, guessing that one byte holds its length.
func openNested(buf []byte, field byte) []byte { return append(buf, field<<3|wireBytes, 0) }

// closeNested fills in the length of the nested message that is buf[start:].
func closeNested(buf []byte, start int) []byte {
	size := len(buf) - start
	if size < 0x80 {
		buf[start-1] = byte(size)
		return buf
	}
	extra := protowire.SizeVarint(uint64(size)) - 1
	var room [binary.MaxVarintLen64]byte
	buf = append(buf, room[:extra]...)
	copy(buf[start+extra:], buf[start:start+size])
	binary.PutUvarint(buf[start-1:], uint64(size))
	return buf
}
