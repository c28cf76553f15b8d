package perf

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// poolSize is how many random bytes go out before they repeat. It is more than
// the window of any compressor in common use.
const poolSize = 16 << 20

// Payloads hands out random payloads of one size, without copying.
type Payloads struct {
	pool          []byte
	record, batch int // a message's bytes in the pool, and the messages in a slot
	slots         int64
}

// NewPayloads prepares payloads of size bytes. With batch above 1 they are laid
// out as Pulsar's batches of that many messages.
func NewPayloads(size, batch int) *Payloads {
	header := batchItemHeader(size, batch)
	p := &Payloads{record: len(header) + size, batch: batch}
	p.slots = int64(poolSize/max(p.record*batch, 1) + 1)
	p.pool = make([]byte, int(p.slots)*batch*p.record)
	rand.Read(p.pool)
	for at := 0; header != nil && at < len(p.pool); at += p.record {
		copy(p.pool[at:], header)
	}
	return p
}

// At returns the payload of the nth entry, which holds that many messages.
func (p *Payloads) At(n int64, messages int) []byte {
	return p.pool[int(n%p.slots)*p.batch*p.record:][:messages*p.record]
}

// batchItemHeader is what precedes each message inside a batch.
func batchItemHeader(size, batch int) []byte {
	if batch == 1 {
		return nil
	}
	item := appendNumber(nil, fieldItemSize, uint64(size))
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(item))), item...)
}

// Field numbers of pb.Metadata and, last, of pb.BatchItem.
const (
	fieldProducer         = 1
	fieldSequence         = 2
	fieldPublishTime      = 3
	fieldKey              = 6
	fieldUncompressedSize = 9
	fieldBatchSize        = 11
	fieldItemSize         = 3
)

// The publish time counts only milliseconds, so metadata ends with a property
// that holds the intended send in Unix nanoseconds: stampHead, then hex digits.
const (
	stampHead   = "\x22\x1b" + "\x0a\x07perf-ns" + "\x12\x10"
	stampDigits = 16
	// metadataRoom is more than appendKey and appendMetadata ever append.
	metadataRoom = 128
)

func appendNumber(buf []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(buf, field, protowire.VarintType), value)
}

// appendKey appends the field of a pb.Metadata that makes a number its key.
func appendKey(buf []byte, key int64) []byte {
	var digits [20]byte
	return protowire.AppendBytes(protowire.AppendTag(buf, fieldKey, protowire.BytesType), strconv.AppendInt(digits[:0], key, 10))
}

// appendMetadata appends a pb.Metadata. BatchSize is 0 for a plain message.
func appendMetadata(buf []byte, producer string, sequence uint64, sentNanos int64, payloadSize, batchSize int) []byte {
	buf = protowire.AppendString(protowire.AppendTag(buf, fieldProducer, protowire.BytesType), producer)
	buf = appendNumber(buf, fieldSequence, sequence)
	buf = appendNumber(buf, fieldPublishTime, uint64(sentNanos/int64(time.Millisecond)))
	buf = appendNumber(buf, fieldUncompressedSize, uint64(payloadSize))
	if batchSize > 0 {
		buf = appendNumber(buf, fieldBatchSize, uint64(batchSize))
	}
	var stamp [stampDigits / 2]byte
	binary.BigEndian.PutUint64(stamp[:], uint64(sentNanos))
	return hex.AppendEncode(append(buf, stampHead...), stamp[:])
}

// sentAt returns when an entry was sent, in Unix nanoseconds: by its stamp if it
// has one, and otherwise by its publish time.
func sentAt(metadata []byte, publishMillis uint64) int64 {
	var stamp [stampDigits / 2]byte
	if digits := len(metadata) - stampDigits; digits > 0 && bytes.HasSuffix(metadata[:digits], []byte(stampHead)) {
		if _, err := hex.Decode(stamp[:], metadata[digits:]); err == nil {
			return int64(binary.BigEndian.Uint64(stamp[:]))
		}
	}
	return int64(publishMillis) * int64(time.Millisecond)
}
