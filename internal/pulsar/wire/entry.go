package wire

import (
	"encoding/binary"
	"math"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// MaxBatch is the most messages that one entry may hold.
	MaxBatch = 1 << 20
	// MaxChunks is the most entries that one message may be split into.
	MaxChunks = 1 << 20

	brokerMagic = 0x0e02
	// checksumSize covers the magic number and the checksum.
	checksumSize = 6
	// minBatchItem is an empty message in a batch: a length and payload_size.
	minBatchItem = 6
)

// EntrySize is how many bytes AppendEntry appends.
func EntrySize(metadata, payload []byte) int { return entry.HeaderSize + len(metadata) + len(payload) }

// AppendEntry appends an entry, with its checksum. Metadata is an encoded
// pb.Metadata.
func AppendEntry(buf, metadata, payload []byte) []byte {
	start := len(buf)
	buf = append(buf, make([]byte, checksumSize)...)
	buf = binary.BigEndian.AppendUint32(buf, uint32(len(metadata)))
	buf = append(append(buf, metadata...), payload...)
	entry.Seal(buf[start:])
	return buf
}

// Entry is the payload of a SEND or MESSAGE frame, split into its parts.
type Entry struct {
	// Data is the whole entry in the form that package entry describes, or nil
	// if it came without a checksum; AppendEntry then builds that form.
	Data     []byte
	Metadata []byte
	Payload  []byte
}

// Parse splits a frame's Payload, and skips any block of broker metadata. It
// does not verify the checksum.
func (e *Entry) Parse(b []byte) error {
	if len(b) >= 6 && binary.BigEndian.Uint16(b) == brokerMagic {
		size := binary.BigEndian.Uint32(b[2:])
		if uint64(size) > uint64(len(b)-6) {
			return malformed("broker metadata of %d bytes in a frame with room for %d", size, len(b)-6)
		}
		b = b[6+size:]
	}
	e.Data = nil
	if len(b) >= checksumSize && binary.BigEndian.Uint16(b) == entry.Magic {
		e.Data, b = b, b[checksumSize:]
	}
	if len(b) < 4 {
		return malformed("the frame ends before its message")
	}
	size := binary.BigEndian.Uint32(b)
	if b = b[4:]; uint64(size) > uint64(len(b)) {
		return malformed("message metadata of %d bytes in a frame with room for %d", size, len(b))
	}
	e.Metadata, e.Payload = b[:size], b[size:]
	return nil
}

// Verify returns ErrChecksum if the entry has a checksum that is wrong.
func (e *Entry) Verify() error {
	if e.Data != nil && !entry.Intact(e.Data) {
		return ErrChecksum
	}
	return nil
}

// Summary is what a broker needs of an entry's metadata.
type Summary struct {
	// PublishTime is by the producer's clock, in Unix milliseconds.
	PublishTime uint64
	// Messages is how many messages the entry holds, at least 1.
	Messages int32
	// Batch is set if the payload has the form of a batch, even of one message.
	Batch bool
	// InTxn and Marker are set if the metadata names a transaction or a marker type.
	InTxn, Marker bool
}

// Summarize checks that every client can parse the entry's metadata, and that
// the sizes and counts in it are possible. Clients allocate by those numbers.
func (e *Entry) Summarize() (Summary, error) {
	s := Summary{Messages: 1}
	var compression, uncompressed uint64
	var chunks, chunk, chunkedSize int32
	d := decoder{body: e.Metadata}
	for d.next() {
		switch d.field {
		case 1, 5, 6, 7, 14, 15, 16, 18, 26, 32:
			d.bytes()
		case 2, 12, 17, 19, 20, 22, 23, 24, 25, 30:
			d.number()
		case 3:
			s.PublishTime = d.number()
		case 4:
			d.check(validPair(d.bytes(), false))
		case 8:
			compression = d.number()
			d.check(compression <= uint64(pb.Metadata_SNAPPY))
		case 9:
			uncompressed = d.number()
		case 11:
			s.Messages, s.Batch = int32(d.number()), true
		case 13:
			d.check(validPair(d.bytes(), true))
		case 27:
			chunks = int32(d.number())
		case 28:
			chunkedSize = int32(d.number())
		case 29:
			chunk = int32(d.number())
		case 31:
			d.numbers(nil)
		}
	}
	if !d.complete(1<<1 | 1<<2 | 1<<3) {
		return s, d.fault("the message metadata")
	}
	s.InTxn, s.Marker = d.has(22) || d.has(23), d.has(20)

	size := uint64(len(e.Payload))
	if compression != uint64(pb.Metadata_NONE) {
		size = uncompressed
	}
	switch {
	case uncompressed > math.MaxInt32:
		return s, malformed("an uncompressed size of %d bytes; the limit is %d", uncompressed, math.MaxInt32)
	case s.Messages < 1 || s.Messages > MaxBatch:
		return s, malformed("a batch of %d messages; it must have 1 to %d", s.Messages, MaxBatch)
	case s.Batch && uint64(s.Messages)*minBatchItem > size:
		return s, malformed("a batch of %d messages cannot fit in %d bytes", s.Messages, size)
	case chunks < 0 || chunks > MaxChunks:
		return s, malformed("a message of %d chunks; the limit is %d", chunks, MaxChunks)
	case chunks > 1 && (chunk < 0 || chunkedSize < chunks):
		// An index past the last passes, as in Pulsar: consumers drop a chunk that is out of turn.
		return s, malformed("there is no chunk %d of %d in a message of %d bytes", chunk, chunks, chunkedSize)
	}
	return s, nil
}

// validPair checks a pb.Property or, with properties set, a pb.EncryptionKey.
func validPair(b []byte, properties bool) bool {
	d := decoder{body: b}
	for d.next() {
		if d.field <= 2 {
			d.bytes()
		} else if d.field == 3 && properties {
			d.check(validPair(d.bytes(), false))
		}
	}
	return d.complete(1<<1 | 1<<2)
}
