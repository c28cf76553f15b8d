package schema

import (
	"bytes"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/schema/avro"
)

// An input is a definition, a line break, and a value to show or to encode by it.
func FuzzSchemas(f *testing.F) {
	const order = `{"type":"record","name":"a.R","fields":[{"name":"n","type":["null","long","R"],"default":null},` +
		`{"name":"m","type":{"type":"map","values":{"type":"array","items":{"type":"enum","name":"E","symbols":["X"]}}}},` +
		`{"name":"d","type":{"type":"fixed","name":"F","size":1,"logicalType":"decimal","precision":2,"scale":1}}]}`
	pair := string(appendHalf(appendHalf(nil, nil), []byte(`{"type":"array","items":"string"}`)))
	descriptors := protobufStruct(f)
	seeds := []string{
		order + "\n\x02\x04\x02\x02k\x02\x00\x00\x00\x07", order + "\n" + `{"n":{"long":2},"m":{"k":["X"]},"d":"a"}`,
		`/* note */ "double"` + "\n1.5", pair + "\n\x00\x00\x00\x01k\x00\x00\x00\x01\x00", `{"key":"","value":"int"}` + "\n12345678",
		string(descriptors.Data) + "\n\n\x07\n\x01k\x12\x02\x08\x00", "\n2030-01-31T12:00:00Z",
	}
	const limit = 256
	use := func(t *testing.T, s Schema, value []byte) {
		p, err := parse(s)
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
			return
		}
		_, err = s.Text()
		require.NoError(t, err)
		shown := p.decoder().orGuess(value, limit)
		require.True(t, utf8.ValidString(shown.Text) && len(shown.Text) <= 4*limit)
		if encode, err := p.encoder(); err == nil && p.decoder() != nil && utf8.Valid(value) {
			if data, err := encode(string(value)); err == nil {
				_, err = p.decoder()(data, limit)
				require.NoError(t, err, "what was encoded can be shown")
			}
		}
		if p.Type == Avro {
			_ = avro.CanRead(p.avro, p.avro)
		}
	}
	known, err := descriptors.Decoder()
	require.NoError(f, err)
	fuzztest.Run(f, seeds, func(t *testing.T, input []byte) {
		definition, value, _ := bytes.Cut(input, []byte("\n"))
		for _, kind := range []Type{Avro, Protobuf, ProtobufNative, KeyValue} {
			use(t, Schema{Type: kind, Data: definition, Properties: map[string]string{"key.schema.type": "STRING", "value.schema.type": "AVRO"}}, value)
		}
		use(t, Schema{Type: types[len(input)%len(types)]}, value)
		known.Value(value, limit)
		if s, err := FromText(KeyValue, string(definition), nil); err == nil {
			use(t, s, value)
		}
	})
}
