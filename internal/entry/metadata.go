package entry

import (
	"encoding/binary"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of Pulsar's MessageMetadata.
const (
	fieldProducer     = 1
	fieldSequence     = 2
	fieldPublishTime  = 3
	fieldPartitionKey = 6
	fieldBatchSize    = 11
	fieldEncryption   = 13
	fieldKeyIsBase64  = 17
	fieldOrderingKey  = 18
	fieldDeliverAt    = 19
	fieldHighest      = 24
	fieldUUID         = 26
	fieldChunks       = 27
	fieldChunk        = 29
)

// ErrMetadata is returned for an entry whose metadata cannot be read.
var ErrMetadata = errors.New("message metadata is truncated or is not valid protobuf")

// Metadata holds the fields of an entry's metadata that a broker needs. Its
// slices point into the entry's data, and are nil where the field is absent.
type Metadata struct {
	// PublishTime and DeliverAt are Unix milliseconds on the producer's clock.
	// DeliverAt is 0 for an entry that is not delayed.
	PublishTime, DeliverAt int64
	// Sequence is the producer's id for the first message, and HighestSequence for
	// a batch's last, or 0.
	Sequence, HighestSequence uint64
	// BatchSize is 0 for an entry that is not a batch.
	BatchSize int32
	// Chunks is the number of entries that the message was split into, if it
	// was, and UUID is what they have in common. Chunk counts them from 0.
	Chunks, Chunk int32
	UUID          []byte

	Producer, PartitionKey, OrderingKey []byte
	// PartitionKeyIsBase64 marks a PartitionKey that encodes binary data.
	PartitionKeyIsBase64 bool
	// Encrypted says that the payload is.
	Encrypted bool
}

// Key returns the key that orders the entry, or nil, and whether it is in base64.
func (m *Metadata) Key() (key []byte, isBase64 bool) {
	if m.OrderingKey != nil {
		return m.OrderingKey, false
	}
	return m.PartitionKey, m.PartitionKeyIsBase64
}

// ParseMetadata reads the metadata in an entry's data without allocating. Like
// any protobuf reader, it skips fields that have an unexpected wire type and
// keeps the last value of a repeated one.
func ParseMetadata(data []byte) (Metadata, error) {
	if len(data) < HeaderSize {
		return Metadata{}, ErrMetadata
	}
	size, rest := binary.BigEndian.Uint32(data[HeaderSize-4:]), data[HeaderSize:]
	if uint64(size) > uint64(len(rest)) {
		return Metadata{}, ErrMetadata
	}
	var m Metadata
	for rest = rest[:size]; len(rest) > 0; {
		field, kind, n := protowire.ConsumeTag(rest)
		if n < 0 {
			return Metadata{}, ErrMetadata
		}
		rest = rest[n:]
		switch kind {
		case protowire.VarintType:
			var value uint64
			value, n = protowire.ConsumeVarint(rest)
			m.setNumber(field, value)
		case protowire.BytesType:
			var value []byte
			value, n = protowire.ConsumeBytes(rest)
			m.setBytes(field, value)
		default:
			n = protowire.ConsumeFieldValue(field, kind, rest)
		}
		if n < 0 {
			return Metadata{}, ErrMetadata
		}
		rest = rest[n:]
	}
	return m, nil
}

func (m *Metadata) setNumber(field protowire.Number, value uint64) {
	switch field {
	case fieldPublishTime:
		m.PublishTime = int64(value)
	case fieldDeliverAt:
		m.DeliverAt = int64(value)
	case fieldSequence:
		m.Sequence = value
	case fieldHighest:
		m.HighestSequence = value
	case fieldChunk:
		m.Chunk = int32(value)
	case fieldBatchSize:
		m.BatchSize = int32(value)
	case fieldChunks:
		m.Chunks = int32(value)
	case fieldKeyIsBase64:
		m.PartitionKeyIsBase64 = value != 0
	}
}

func (m *Metadata) setBytes(field protowire.Number, value []byte) {
	switch field {
	case fieldProducer:
		m.Producer = value
	case fieldPartitionKey:
		m.PartitionKey = value
	case fieldOrderingKey:
		m.OrderingKey = value
	case fieldEncryption:
		m.Encrypted = true
	case fieldUUID:
		m.UUID = value
	}
}
