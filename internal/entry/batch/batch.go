// Package batch opens an entry's payload, for the few jobs that need single
// messages: browsing, gateways and compaction. Dispatch never does.
//
// A payload is compressed as a whole. A batch then holds, for each message:
//
//	u32 metadata length | SingleMessageMetadata | payload
//
// Producers choose every byte, so sizes are checked before they are believed:
// time and memory are bounded by the caller's limit. Results may point into the
// entry's data, and must not be changed. All functions are safe for concurrent use.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// Why an entry cannot be opened. They arrive wrapped.
var (
	ErrEncrypted = errors.New("the payload is encrypted")
	ErrChunk     = errors.New("the payload is one chunk of a compressed message")
	ErrTooLarge  = errors.New("the payload is too large")
	ErrMalformed = errors.New("the payload is malformed")
)

// Property is one of a message's properties.
type Property struct{ Key, Value string }

// Message is one message of an entry.
type Message struct {
	// Index is its place in its batch, or -1 if the entry is not a batch.
	Index   int
	Payload []byte
	// NullValue tells a null payload from an empty one.
	NullValue bool

	Key string
	// KeyIsBase64 marks a Key that encodes binary data.
	HasKey, KeyIsBase64 bool
	OrderingKey         []byte
	Properties          []Property
	// EventTime is in Unix milliseconds, or 0.
	EventTime int64
	Sequence  uint64
}

// fields are the numbers that a message's fields have in one of Pulsar's two
// kinds of metadata.
type fields struct {
	properties, key, keyIsBase64, orderingKey, eventTime, sequence, nullValue, nullKey protowire.Number
}

var (
	entryFields   = fields{properties: 4, key: 6, keyIsBase64: 17, orderingKey: 18, eventTime: 12, sequence: 2, nullValue: 25, nullKey: 30}
	batchedFields = fields{properties: 1, key: 2, keyIsBase64: 6, orderingKey: 7, eventTime: 5, sequence: 8, nullValue: 9, nullKey: 10}
)

// Other fields of MessageMetadata, and of SingleMessageMetadata.
const (
	fieldCompression      = 8
	fieldUncompressedSize = 9
	fieldBatchSize        = 11
	fieldEncryptionKeys   = 13
	fieldChunks           = 27

	fieldPayloadSize  = 3
	fieldCompactedOut = 4
)

// maxMessages bounds a batch, whose messages take far more room opened than packed.
const maxMessages = 1 << 20

// envelope is an entry, with what its metadata says of its payload.
type envelope struct {
	metadata, payload           []byte
	codec, size, count          uint64
	batched, encrypted, chunked bool
}

func open(data []byte) (envelope, error) {
	var e envelope
	var ok bool
	if len(data) >= entry.HeaderSize {
		e.metadata, e.payload, ok = cutSized(data[entry.HeaderSize-4:])
	}
	if !ok || !walk(e.metadata, func(field protowire.Number, number uint64, _ []byte) {
		switch field {
		case fieldCompression:
			e.codec = number
		case fieldUncompressedSize:
			e.size = number
		case fieldBatchSize:
			e.batched, e.count = true, number
		case fieldEncryptionKeys:
			e.encrypted = true
		case fieldChunks:
			e.chunked = int32(number) > 1
		}
	}) {
		return e, entry.ErrMetadata
	}
	return e, nil
}

// Payload returns an entry's payload, decompressed to at most limit bytes. A
// batch keeps its framing.
func Payload(data []byte, limit int) ([]byte, error) {
	e, err := open(data)
	if err != nil {
		return nil, err
	}
	return e.plain(limit)
}

// Messages returns an entry's messages, less those that compaction has removed.
// limit is as for Payload.
func Messages(data []byte, limit int) ([]Message, error) {
	e, err := open(data)
	if err != nil {
		return nil, err
	}
	payload, err := e.plain(limit)
	if err != nil {
		return nil, err
	}
	whole := Message{Index: -1, Payload: payload}
	if !whole.read(e.metadata, &entryFields) {
		return nil, entry.ErrMetadata
	}
	if !e.batched {
		return []Message{whole}, nil
	}
	if e.count > min(uint64(len(payload))/4, maxMessages) {
		return nil, fmt.Errorf("%w: a batch of %d messages in %d bytes", ErrMalformed, e.count, len(payload))
	}
	messages := make([]Message, 0, min(e.count, 1024))
	for i := range int(e.count) {
		m := Message{Index: i, Sequence: whole.Sequence + uint64(i)}
		var size uint64
		var removed bool
		metadata, rest, ok := cutSized(payload)
		ok = ok && m.read(metadata, &batchedFields) && walk(metadata, func(field protowire.Number, number uint64, _ []byte) {
			switch field {
			case fieldPayloadSize:
				size = number
			case fieldCompactedOut:
				removed = number != 0
			}
		})
		if !ok || size > uint64(len(rest)) {
			return nil, fmt.Errorf("%w: message %d of its batch is cut short", ErrMalformed, i)
		}
		if m.Payload, payload = rest[:size:size], rest[size:]; !removed {
			messages = append(messages, m)
		}
	}
	return messages, nil
}

// read fills in a message from its metadata, and reports whether that is valid.
func (m *Message) read(metadata []byte, f *fields) bool {
	valid, nullKey := true, false
	whole := walk(metadata, func(field protowire.Number, number uint64, bytes []byte) {
		switch field {
		case f.properties:
			var p Property
			valid = walk(bytes, func(field protowire.Number, _ uint64, text []byte) {
				switch field {
				case 1:
					p.Key = string(text)
				case 2:
					p.Value = string(text)
				}
			}) && valid
			m.Properties = append(m.Properties, p)
		case f.key:
			m.Key, m.HasKey = string(bytes), true
		case f.keyIsBase64:
			m.KeyIsBase64 = number != 0
		case f.orderingKey:
			m.OrderingKey = bytes
		case f.eventTime:
			m.EventTime = int64(number)
		case f.sequence:
			m.Sequence = number
		case f.nullValue:
			m.NullValue = number != 0
		case f.nullKey:
			nullKey = number != 0
		}
	})
	if nullKey {
		m.Key, m.HasKey = "", false
	}
	return whole && valid
}

// cutSized splits off a run of bytes that has its length before it.
func cutSized(b []byte) (sized, rest []byte, ok bool) {
	if len(b) < 4 || uint64(binary.BigEndian.Uint32(b)) > uint64(len(b)-4) {
		return nil, nil, false
	}
	end := 4 + int(binary.BigEndian.Uint32(b))
	return b[4:end], b[end:], true
}

// walk visits the numbers and byte strings of a protobuf message, and reports
// whether it is valid.
func walk(message []byte, visit func(field protowire.Number, number uint64, bytes []byte)) bool {
	for len(message) > 0 {
		field, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return false
		}
		message = message[n:]
		switch kind {
		case protowire.VarintType:
			var number uint64
			number, n = protowire.ConsumeVarint(message)
			visit(field, number, nil)
		case protowire.BytesType:
			var bytes []byte
			bytes, n = protowire.ConsumeBytes(message)
			visit(field, 0, bytes)
		default:
			n = protowire.ConsumeFieldValue(field, kind, message)
		}
		if n < 0 {
			return false
		}
		message = message[n:]
	}
	return true
}

// Fields visits the fields of an entry's metadata. Each has a number or bytes.
func Fields(data []byte, visit func(field protowire.Number, number uint64, bytes []byte)) error {
	e, err := open(data)
	if err == nil {
		walk(e.metadata, visit)
	}
	return err
}

// Properties returns an entry's own properties. Those of a batch's messages are in
// its payload.
func Properties(data []byte) ([]Property, error) {
	var m Message
	e, err := open(data)
	if err == nil && !m.read(e.metadata, &entryFields) {
		err = entry.ErrMetadata
	}
	return m.Properties, err
}

// Stored returns an entry's payload as its producer sent it.
func Stored(data []byte) ([]byte, error) {
	e, err := open(data)
	return e.payload, err
}
