package avro

import (
	"fmt"
	"strings"
	"testing"

	hamba "github.com/hamba/avro/v2"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func record(fields string) string { return `{"type":"record","name":"R","fields":[` + fields + `]}` }

func mustParse(t require.TestingT, text string) *Schema {
	s, err := Parse([]byte(text))
	require.NoError(t, err, text)
	return s
}

func TestParse(t *testing.T) {
	const fixed = `{"type":"fixed","name":"X","size":1}`
	for _, text := range []string{
		`{"type":"record","name":"Inner","namespace":"com.acme.Outer$","fields":[{"name":"größe","type":"int","default":null}]}`,
		"/* a comment */ {\"type\": // another\r\n \"string\", \"doc\": \"http://x /* y\"}",
		record(`{"name":"a","type":"X"},{"name":"b","type":` + fixed + `},{"name":"c","type":` + fixed + `}`),
		record(`{"name":"next","type":["null","R"]}`),
	} {
		mustParse(t, text)
	}
	for text, reason := range map[string]string{
		``:                                    "not JSON",
		`"int" 1`:                             "text follows",
		`"Missing"`:                           `"Missing" is not defined`,
		`["int","int"]`:                       "appears twice",
		`["int",["long"]]`:                    "another union",
		`{"type":"array"}`:                    `needs "items"`,
		record(`3`):                           "field name is missing",
		record(`{"name":"a-b","type":"int"}`): "may not hold '-'",
		strings.Repeat("[", 1<<20):            "nests more than",
		record(`{"name":"a","type":` + fixed + `},{"name":"b","type":{"type":"fixed","name":"X","size":2}}`): "defined twice",
	} {
		_, err := Parse([]byte(text))
		require.ErrorContains(t, err, reason)
	}
}

func TestFingerprint(t *testing.T) {
	base := mustParse(t, `{"type":"record","name":"a.R","fields":[{"name":"x","type":"int"}]}`).Fingerprint()
	require.Equal(t, base, mustParse(t, `{"fields":[{"type":{"type":"int"},"name":"x","doc":"d"}], "name":"R","namespace":"a","type":"record"}`).Fingerprint())
	for _, field := range []string{`"type":"long"`, `"type":"int","default":0`, `"type":{"type":"int","logicalType":"date"}`} {
		require.NotEqual(t, base, mustParse(t, `{"type":"record","name":"a.R","fields":[{"name":"x",`+field+`}]}`).Fingerprint())
	}
}

// The verdicts are those of Avro 1.12 for Java.
func TestCanRead(t *testing.T) {
	enum := func(name, symbols string) string {
		return `{"type":"enum","name":"` + name + `","symbols":[` + symbols + `]}`
	}
	for _, c := range []struct {
		reader, writer string
		ok             bool
	}{
		{`"long"`, `"int"`, true},
		{`"int"`, `"long"`, false},
		{`["null","double"]`, `"int"`, true},
		{`"int"`, `["null","int"]`, false},
		{`{"type":"map","values":"bytes"}`, `{"type":"map","values":"string"}`, true},
		{record(`{"name":"a","type":"int"}`), record(``), false},
		{record(`{"name":"a","type":"int","default":1}`), record(``), true},
		{record(`{"name":"a","type":"int","default":null}`), record(``), false},
		{record(`{"name":"a","type":["null","int"],"default":3}`), record(``), true},
		{record(`{"name":"a","type":"int","aliases":["b"]}`), record(`{"name":"b","type":"int"}`), true},
		{`["null",{"type":"record","name":"Other","fields":[]}]`, record(``), true},
		{record(`{"name":"n","type":["null","R"]},{"name":"v","type":"int"}`), record(`{"name":"n","type":["null","R"]},{"name":"v","type":"long"}`), false},
		{enum("a.E", `"X"`), enum("b.E", `"X","Y"`), true},
		{enum("E", `"X"`), enum("F", `"X"`), false},
		{`["null",` + enum("a.E", `"X"`) + `]`, enum("b.E", `"X"`), false},
		{`{"type":"fixed","name":"F","size":1}`, `{"type":"fixed","name":"F","size":2}`, false},
	} {
		err := CanRead(mustParse(t, c.reader), mustParse(t, c.writer))
		require.Equal(t, c.ok, err == nil, "%s reading %s: %v", c.reader, c.writer, err)
	}
}

func TestSharedTypesAreVisitedOnce(t *testing.T) {
	text := `{"type":"record","name":"R0","fields":[]}`
	for i := 1; i < 70; i++ {
		text = fmt.Sprintf(`{"type":"record","name":"R%d","fields":[{"name":"a","type":%s},{"name":"b","type":"R%d"}]}`, i, text, i-1)
	}
	require.NoError(t, CanRead(mustParse(t, text), mustParse(t, text)))
	require.NotEmpty(t, mustParse(t, text).Fingerprint())
}

func TestFromJSONAgreesWithTheGoClient(t *testing.T) {
	text := record(`{"name":"n","type":"long"},{"name":"f","type":"double"},{"name":"b","type":"bytes"},{"name":"on","type":"boolean"},
		{"name":"s","type":["null","string"]},{"name":"e","type":{"type":"enum","name":"E","symbols":["A","B"]}},
		{"name":"l","type":{"type":"array","items":"int"}},{"name":"m","type":{"type":"map","values":"float"}}`)
	ours, theirs := mustParse(t, text), hamba.MustParse(text)
	rapid.Check(t, func(t *rapid.T) {
		n, i, f, s := rapid.Int64().Draw(t, "n"), rapid.Int32().Draw(t, "i"), rapid.Float64().Draw(t, "f"), rapid.StringMatching(`[a-zé]*`).Draw(t, "s")
		data, err := ours.FromJSON(fmt.Appendf(nil, `{"f":%g,"n":%d,"b":"\u00ff","on":true,"s":{"string":%q},"e":"B","l":[%d,1],"m":{"k":0.5}}`, f, n, s, i))
		require.NoError(t, err)
		var got map[string]any
		require.NoError(t, hamba.Unmarshal(theirs, data, &got))
		require.Equal(t, map[string]any{
			"n": n, "f": f, "b": []byte{255}, "on": true, "s": s, "e": "B", "l": []any{int(i), 1}, "m": map[string]any{"k": float32(0.5)},
		}, got)
	})
	small := mustParse(t, record(`{"name":"a","type":["null","int"]}`))
	for value, reason := range map[string]string{
		`{}`: `"a" is missing`, `{"a":1}`: `{"type": value}`, `{"a":null,"b":1}`: `no field "b"`, `{"a":{"int":4294967296}}`: "not of type int",
	} {
		_, err := small.FromJSON([]byte(value))
		require.ErrorContains(t, err, reason)
	}
}
