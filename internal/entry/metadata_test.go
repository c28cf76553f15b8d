package entry

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
)

func withMetadata(metadata []byte) []byte {
	data := binary.BigEndian.AppendUint32([]byte{0x0e, 0x01, 0, 0, 0, 0}, uint32(len(metadata)))
	return append(append(data, metadata...), "\xffpayload"...)
}

func numberField(buf []byte, field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(buf, field, protowire.VarintType), value)
}

func textField(buf []byte, field protowire.Number, value string) []byte {
	return protowire.AppendString(protowire.AppendTag(buf, field, protowire.BytesType), value)
}

func fullMetadata() []byte {
	m := textField(nil, 1, "producer")
	m = numberField(m, 2, 9)
	m = numberField(m, 3, 1700000000000)
	m = textField(m, 6, "a2V5")
	m = numberField(m, 11, 1)
	m = numberField(m, 17, 1)
	m = numberField(m, 19, 1700000005000)
	m = textField(m, 26, "producer-9")
	m = numberField(m, 27, 3)
	return protowire.AppendFixed32(protowire.AppendTag(m, 900, protowire.Fixed32Type), 1)
}

func TestParseMetadata(t *testing.T) {
	data := withMetadata(fullMetadata())
	m, err := ParseMetadata(data)
	require.NoError(t, err)
	require.Equal(t, Metadata{
		PublishTime: 1700000000000, DeliverAt: 1700000005000, Sequence: 9, BatchSize: 1, Chunks: 3,
		Producer: []byte("producer"), UUID: []byte("producer-9"), PartitionKey: []byte("a2V5"), PartitionKeyIsBase64: true,
	}, m)
	require.Zero(t, testing.AllocsPerRun(10, func() { m, err = ParseMetadata(data) }))
}

func TestMetadataKey(t *testing.T) {
	for name, c := range map[string]struct {
		metadata, key []byte
		isBase64      bool
	}{
		"none":                  {},
		"partition key":         {fullMetadata(), []byte("a2V5"), true},
		"ordering key wins":     {textField(fullMetadata(), 18, "order"), []byte("order"), false},
		"an empty key is a key": {textField(nil, 6, ""), []byte{}, false},
		"wrong wire type":       {numberField(nil, 6, 1), nil, false},
	} {
		m, err := ParseMetadata(withMetadata(c.metadata))
		require.NoError(t, err, name)
		key, isBase64 := m.Key()
		require.Equal(t, c.key, key, name)
		require.Equal(t, c.isBase64, isBase64, name)
	}
}

func TestParseMetadataRefusesTruncation(t *testing.T) {
	metadata := fullMetadata()
	for size := range HeaderSize + len(metadata) {
		_, err := ParseMetadata(withMetadata(metadata)[:size])
		require.ErrorIs(t, err, ErrMetadata)
	}
	_, err := ParseMetadata(withMetadata(metadata[:4]))
	require.ErrorIs(t, err, ErrMetadata)
}
