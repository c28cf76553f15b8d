package batch

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
)

// proto encodes pairs of a field's number and its value.
func proto(pairs ...any) (b []byte) {
	for i := 0; i < len(pairs); i += 2 {
		field := protowire.Number(pairs[i].(int))
		switch value := pairs[i+1].(type) {
		case int:
			b = protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), uint64(value))
		case string:
			b = protowire.AppendString(protowire.AppendTag(b, field, protowire.BytesType), value)
		}
	}
	return b
}

func sized(metadata, payload []byte) []byte {
	return append(append(binary.BigEndian.AppendUint32(nil, uint32(len(metadata))), metadata...), payload...)
}

func data(metadata, payload []byte) []byte {
	return append([]byte{0x0e, 0x01, 0, 0, 0, 0}, sized(metadata, payload)...)
}

func compressed(t testing.TB, plain []byte) map[int][]byte {
	block := make([]byte, lz4.CompressBlockBound(len(plain)))
	n, err := lz4.CompressBlock(plain, block, nil)
	require.NoError(t, err)
	var unended bytes.Buffer
	w := zlib.NewWriter(&unended)
	_, err = w.Write(plain)
	require.NoError(t, err)
	require.NoError(t, w.Flush())
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	return map[int][]byte{
		codecNone: plain, codecLZ4: block[:n], codecZlib: unended.Bytes(),
		codecZstd: encoder.EncodeAll(plain, nil), codecSnappy: snappy.Encode(nil, plain),
	}
}

func TestBatchesInEveryCompression(t *testing.T) {
	long := bytes.Repeat([]byte("long"), 500)
	plain := bytes.Join([][]byte{
		sized(proto(1, string(proto(1, "a", 2, "b")), 2, "key", 3, len(long), 5, 77), long),
		sized(proto(3, 0, 4, 1), nil),
		sized(proto(3, 0, 9, 1, 2, "", 10, 1, 7, "order", 8, 99), nil),
	}, nil)
	random := rand.New(rand.NewPCG(1, 2))
	for codec, payload := range compressed(t, plain) {
		whole := data(proto(2, 40, 8, codec, 9, len(plain), 11, 3), payload)
		messages, err := Messages(whole, len(plain))
		require.NoError(t, err, codec)
		require.Equal(t, []Message{
			{Payload: long, Key: "key", HasKey: true, Properties: []Property{{"a", "b"}}, EventTime: 77, Sequence: 40},
			{Index: 2, Payload: []byte{}, NullValue: true, OrderingKey: []byte("order"), Sequence: 99},
		}, messages)

		for range 500 {
			damaged := bytes.Clone(whole)
			damaged[random.IntN(min(len(damaged), 60))] = byte(random.Uint32())
			require.NotPanics(t, func() { _, _ = Messages(damaged[:len(damaged)-random.IntN(3)], 1<<16) })
		}
		if codec != codecNone {
			_, err = Payload(whole, len(plain)-1)
			require.ErrorIs(t, err, ErrTooLarge)
			_, err = Payload(data(proto(8, codec, 9, len(plain)+1), payload), 1<<20)
			require.ErrorIs(t, err, ErrMalformed)
			_, err = Payload(data(proto(8, codec, 9, 64<<20), payload[:10]), 64<<20)
			require.ErrorContains(t, err, "10 bytes cannot decompress to")
		}
	}
}

func TestSingleMessagesAndRefusals(t *testing.T) {
	messages, err := Messages(data(proto(2, 5, 6, "a2V5", 17, 1), []byte("hi")), 0)
	require.NoError(t, err)
	require.Equal(t, []Message{{Index: -1, Payload: []byte("hi"), Key: "a2V5", HasKey: true, KeyIsBase64: true, Sequence: 5}}, messages)

	for want, metadata := range map[error][]byte{
		ErrEncrypted: proto(13, "keys"), ErrChunk: proto(8, codecLZ4, 27, 2), ErrMalformed: proto(11, 1<<30),
	} {
		_, err := Messages(data(metadata, []byte("payload")), 100)
		require.ErrorIs(t, err, want)
	}
}
