package gateway

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const maxBatchBytes = 128 << 10

// batchLength returns how many of the messages go into the next entry. They share
// a key, because Key_Shared subscriptions see only the entry's.
func (o *outlet) batchLength(messages []*outgoing) int {
	first, room := &messages[0].metadata, min(cmp.Or(o.current.maxSize, maxBatchBytes)/2, maxBatchBytes)
	for n, m := range messages {
		meta := &m.metadata
		if n >= o.maxBatch || meta.DeliverAt != nil || meta.ReplicateTo != nil || meta.GetPartitionKey() != first.GetPartitionKey() {
			return max(n, 1)
		} else if room -= len(m.payload) + meta.SizeVT() + 32; room < 0 {
			return max(n, 1)
		}
	}
	return len(messages)
}

// pack makes an entry of the first of the messages, or of several.
func (o *outlet) pack(messages []*outgoing) topic.Send {
	messages = messages[:o.batchLength(messages)]
	for _, m := range messages {
		if m.sequence = o.sequence; m.metadata.SequenceId != nil {
			m.sequence = *m.metadata.SequenceId
		}
		o.sequence, m.metadata.SequenceId = max(o.sequence, m.sequence+1), &m.sequence
	}
	first := messages[0]
	send := topic.Send{Messages: int32(len(messages)), Sequence: first.sequence}
	meta, payload := &first.metadata, first.payload
	if len(messages) > 1 {
		send.HighestSequence, payload = messages[len(messages)-1].sequence, nil
		meta = &pb.Metadata{
			SequenceId: meta.SequenceId, PartitionKey: meta.PartitionKey, BatchSize: new(send.Messages), HighestSequenceId: new(send.HighestSequence),
		}
		for _, m := range messages {
			single := o.encode(&pb.BatchItem{
				Properties: m.metadata.Properties, PartitionKey: m.metadata.PartitionKey, EventTime: m.metadata.EventTime,
				SequenceId: &m.sequence, PayloadSize: new(int32(len(m.payload))),
			})
			payload = append(append(binary.BigEndian.AppendUint32(payload, uint32(len(single))), single...), m.payload...)
		}
	}
	first.published = uint64(first.submitted.UnixMilli())
	meta.ProducerName, meta.PublishTime = &o.author, &first.published
	if meta.UncompressedSize == nil {
		meta.UncompressedSize = new(uint32(len(payload)))
	}
	if o.compression != pb.Metadata_NONE && len(payload) > 0 {
		meta.Compression, payload = &o.compression, compress(o.compression, payload)
	}
	metadata := o.encode(meta)
	send.Data = wire.AppendEntry(make([]byte, 0, wire.EntrySize(metadata, payload)), metadata, payload)
	for _, m := range messages {
		m.payload = nil
	}
	return send
}

// encode returns metadata's bytes, which are valid until the next call.
func (o *outlet) encode(metadata interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
},
) []byte {
	size := metadata.SizeVT()
	data := slices.Grow(o.scratch, size)[:size]
	_, _ = metadata.MarshalToSizedBufferVT(data) // It fails only if a required field is unset.
	if size <= keptBuffer {
		o.scratch = data[:0]
	}
	return data
}

var (
	zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil) // Only options can be wrong.
		return encoder
	})
	zlibWriters = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}
)

// compress cannot fail, because every codec is given the room that it needs.
func compress(codec pb.Metadata_Compression, payload []byte) []byte {
	switch codec {
	case pb.Metadata_LZ4:
		packed := make([]byte, lz4.CompressBlockBound(len(payload)))
		n, _ := lz4.CompressBlock(payload, packed, nil)
		return packed[:n]
	case pb.Metadata_ZLIB:
		var packed bytes.Buffer
		w := zlibWriters.Get().(*zlib.Writer)
		defer zlibWriters.Put(w)
		w.Reset(&packed)
		_, _ = w.Write(payload)
		_ = w.Close()
		return packed.Bytes()
	case pb.Metadata_ZSTD:
		return zstdEncoder().EncodeAll(payload, nil)
	}
	return snappy.Encode(nil, payload)
}
