package schema

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"
	"pgregory.net/rapid"

	"github.com/longhaul-mq/longhaul/internal/schema/show"
)

const everyAvroType = `{"type": "record", "name": "R", "fields": [
	{"name": "id", "type": "long"}, {"name": "ok", "type": "boolean"}, {"name": "f", "type": "float"}, {"name": "d", "type": "double"},
	{"name": "raw", "type": "bytes"}, {"name": "price", "type": {"type": "fixed", "name": "P", "size": 2, "logicalType": "decimal", "scale": 2}},
	{"name": "suit", "type": {"type": "enum", "name": "S", "symbols": ["A", "B"]}}, {"name": "tags", "type": {"type": "map", "values": "string"}},
	{"name": "list", "type": {"type": "array", "items": ["null", "int", "R"]}}]}`

func decoderOf(t *testing.T, s Schema) Decoder {
	d, err := s.Decoder()
	require.NoError(t, err)
	return d
}

func protobufStruct(t testing.TB) Schema {
	files, err := proto.Marshal(&descriptorpb.FileDescriptorSet{
		File: []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(structpb.File_google_protobuf_struct_proto)},
	})
	require.NoError(t, err)
	data, err := json.Marshal(map[string]any{
		"fileDescriptorSet": files, "rootMessageTypeName": "google.protobuf.Struct", "rootFileDescriptorName": "google/protobuf/struct.proto",
	})
	require.NoError(t, err)
	return Schema{Type: ProtobufNative, Data: data}
}

func inlinePair(key, value Schema) Schema {
	s := Separated(key, value)
	s.Properties[encodingProperty] = "INLINE"
	return s
}

func TestDecoderReadsWhatEncodersWrite(t *testing.T) {
	for kind, text := range map[Type]string{
		String: "é<b>", JSON: `{"n": 9007199254740993}`, "BOOLEAN": "true", "INT8": "-128", "INT16": "-2", "INT32": "70000", "INT64": "9223372036854775807",
		"FLOAT": "0.1", "DOUBLE": "-1e+300", "INSTANT": "1969-12-31T23:59:59.000000005Z", "LOCAL_DATE": "1901-02-03", "LOCAL_TIME": "23:59:01.5",
		"LOCAL_DATE_TIME": "2030-01-02T03:04:05",
	} {
		s := Schema{Type: kind}
		if kind == JSON {
			s.Data = []byte(everyAvroType)
		}
		data, err := encoders[kind](text)
		require.NoError(t, err)
		require.Equal(t, text, decoderOf(t, s).Value(data, 100).Text, kind)
	}
}

func TestDecoder(t *testing.T) {
	avro := Schema{Type: Avro, Data: []byte(everyAvroType)}
	_, encode, err := avro.Encoders()
	require.NoError(t, err)
	record, err := encode(`{"id": -9223372036854775807, "ok": true, "f": 0.1, "d": 2.5, "raw": "\u00ff", "price": "\u00ff\u006a", "suit": "B",
		"tags": {"<k>": "\""}, "list": [null, {"int": 3}]}`)
	require.NoError(t, err)
	const shownRecord = `{"id":-9223372036854775807,"ok":true,"f":0.1,"d":2.5,"raw":"0xff","price":-1.50,"suit":"B","tags":{"<k>":"\""},"list":[null,3]}`
	fields, err := structpb.NewStruct(map[string]any{"b": []any{nil, math.Inf(1)}, "a": "x"})
	require.NoError(t, err)
	message, err := proto.Marshal(fields)
	require.NoError(t, err)
	listed := Schema{Type: Protobuf, Data: avro.Data, Properties: map[string]string{
		parsingInfo: `[{"number": 1, "name": "id", "type": "UINT64", "label": "LABEL_OPTIONAL"}, {"number": 2, "name": "in", "type": "MESSAGE", "label": "LABEL_REPEATED"}]`,
	}}
	numbered := append(binary.AppendUvarint([]byte{8}, math.MaxUint64), 18, 1, 7, 24, 1)

	for _, c := range []struct {
		schema             Schema
		data               []byte
		format, text, note string
	}{
		{Schema{Type: None}, []byte(" [1]"), "json", " [1]", ""},
		{Schema{Type: None}, []byte("a\x1b"), "hex", "611b", ""},
		{avro, record, "json", shownRecord, ""},
		{avro, []byte("no"), "text", "no", "ends too soon"},
		{Schema{Type: Avro, Data: []byte(`"int"`)}, []byte{2, 2}, "hex", "0202", "1 bytes follow"},
		{Schema{Type: "INT32"}, []byte{1, 0, 0, 0}, "text", "16777216", "it is 1."},
		{Schema{Type: "INT32"}, []byte{1}, "hex", "01", "takes 4 bytes"},
		{Schema{Type: "TIMESTAMP"}, []byte{0, 0, 0, 0, 0, 0, 0, 1}, "text", "1970-01-01T00:00:00.001Z", ""},
		{protobufStruct(t), message, "json", `{"fields":{"a":{"string_value":"x"},"b":{"list_value":{"values":[{"null_value":"NULL_VALUE"},{"number_value":"+Inf"}]}}}}`, ""},
		{listed, numbered, "json", `{"id":18446744073709551615,"in":["0x07"],"(unknown fields)":"0x1801"}`, ""},
		{Schema{Type: Protobuf, Data: avro.Data}, []byte{8, 1}, "hex", "0801", "no field numbers"},
		{inlinePair(Schema{Type: String}, avro), appendHalf(appendHalf(nil, []byte("k")), record), "json", `{"key":"k","value":` + shownRecord + `}`, ""},
		{inlinePair(Schema{Type: String}, avro), []byte{0, 0, 0, 0, 255, 255, 255, 255}, "json", `{"key":"","value":null}`, ""},
		{Separated(Schema{Type: String}, avro), record, "json", shownRecord, ""},
	} {
		shown := decoderOf(t, c.schema).Value(c.data, 1000)
		require.Equal(t, show.Shown{Format: c.format, Text: c.text, Note: shown.Note}, shown)
		require.Contains(t, shown.Note, c.note)
		require.Equal(t, c.note == "", shown.Note == "", shown.Note)
	}
	require.Equal(t, shownRecord, decoderOf(t, Separated(avro, Schema{Type: String})).Key(record, 1000).Text)

	endless := decoderOf(t, Schema{Type: Avro, Data: []byte(`{"type": "array", "items": "null"}`)}).Value(binary.AppendVarint(nil, math.MaxInt64), 51)
	require.Equal(t, show.Shown{Format: "json", Text: "[" + strings.Repeat("null,", 10), Cut: true}, endless)
	circular := Schema{Type: Avro, Data: []byte(`{"type": "record", "name": "R", "fields": [{"name": "r", "type": "R"}]}`)}
	require.Contains(t, decoderOf(t, circular).Value(nil, 1<<20).Note, "nests")
}

func TestAnyBytesAreShownWithinTheLimit(t *testing.T) {
	avro := Schema{Type: Avro, Data: []byte(everyAvroType)}
	decoders := []Decoder{{}, decoderOf(t, avro), decoderOf(t, protobufStruct(t)), decoderOf(t, inlinePair(Schema{Type: String}, avro)), decoderOf(t, Schema{Type: String})}
	rapid.Check(t, func(t *rapid.T) {
		small := rapid.SliceOf(rapid.ByteRange(0, 4))
		data := rapid.OneOf(small, rapid.SliceOf(rapid.Byte()), rapid.Map(rapid.String(), func(s string) []byte { return []byte(s) })).Draw(t, "data")
		limit := rapid.IntRange(1, 200).Draw(t, "limit")
		for _, d := range decoders {
			shown := d.Value(data, limit)
			require.LessOrEqual(t, len(shown.Text), limit)
			require.True(t, utf8.ValidString(shown.Text))
			require.True(t, shown.Format != show.AsJSON || shown.Cut || json.Valid([]byte(shown.Text)), shown.Text)
		}
	})
}
