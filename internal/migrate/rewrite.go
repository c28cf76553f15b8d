package migrate

import (
	"encoding/binary"
	"errors"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/entry/batch"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// Field numbers of pb.Metadata.
const (
	fieldBatchSize     = 11
	fieldSchemaVersion = 16
	fieldTxnLow        = 22
	fieldTxnHigh       = 23
	fieldChunks        = 27
	fieldChunk         = 29
)

// maxOpened bounds a batch of the compacted view once it is decompressed.
const maxOpened = 256 << 20

// rewrite appends the metadata that an entry has here. Every field stays byte for byte,
// except that the schema's version gets its number here, or goes if it has none, and that
// the transaction, which has committed, goes. It also returns how many messages end in
// the entry.
func rewrite(buf, metadata []byte, cluster string, at entry.Position, version func(int64) (int64, bool, error)) (_ []byte, messages int32, err error) {
	messages = 1
	var chunk, chunks uint64
	for len(metadata) > 0 {
		field, _, size := protowire.ConsumeField(metadata)
		if size < 0 {
			return nil, 0, finalError{entry.ErrMetadata}
		}
		whole := metadata[:size]
		metadata = metadata[size:]
		_, _, tag := protowire.ConsumeTag(whole)
		number, _ := protowire.ConsumeVarint(whole[tag:])
		switch field {
		case fieldTxnLow, fieldTxnHigh, entry.FieldSource:
			continue
		case fieldBatchSize:
			messages = int32(number)
		case fieldChunk:
			chunk = number
		case fieldChunks:
			chunks = number
		case fieldSchemaVersion:
			if stamp, _ := protowire.ConsumeBytes(whole[tag:]); len(stamp) == 8 {
				here, known, err := version(int64(binary.BigEndian.Uint64(stamp)))
				if err != nil {
					return nil, 0, err
				} else if known {
					buf = binary.BigEndian.AppendUint64(append(buf, whole[:size-8]...), uint64(here))
				}
				continue
			}
		}
		buf = append(buf, whole...)
	}
	if chunk+1 < chunks {
		messages = 0
	}
	return entry.AppendSource(buf, cluster, at), messages, nil
}

// closeUp takes out of a batch the slots that Pulsar's compaction has emptied, which
// most clients would deliver as empty messages. It reports whether anything is left.
func closeUp(e *wire.Entry) (bool, error) {
	var metadata pb.Metadata
	if err := metadata.UnmarshalVT(e.Metadata); err != nil || metadata.BatchSize == nil || len(metadata.EncryptionKeys) > 0 {
		return true, err
	}
	rest, err := batch.Payload(wire.AppendEntry(nil, e.Metadata, e.Payload), maxOpened)
	if err != nil {
		return false, err
	}
	var kept []byte
	var count int32
	for range metadata.GetBatchSize() {
		var item pb.BatchItem
		if len(rest) < 4 || int64(binary.BigEndian.Uint32(rest)) > int64(len(rest)-4) {
			return false, errors.New("a batch ends early")
		}
		size := 4 + int(binary.BigEndian.Uint32(rest))
		if err := item.UnmarshalVT(rest[4:size]); err != nil {
			return false, err
		}
		if size += int(item.GetPayloadSize()); item.GetPayloadSize() < 0 || size > len(rest) {
			return false, fmt.Errorf("a batch has no room for a message of %d bytes", item.GetPayloadSize())
		}
		if !item.GetCompactedOut() {
			kept, count = append(kept, rest[:size]...), count+1
		}
		rest = rest[size:]
	}
	if count == metadata.GetBatchSize() {
		return true, nil
	}
	metadata.BatchSize, metadata.UncompressedSize = &count, new(uint32(len(kept)))
	metadata.Compression, metadata.CompactedBatchIndexes = nil, nil
	e.Payload = kept
	e.Metadata, err = metadata.MarshalVT()
	return count > 0, err
}
