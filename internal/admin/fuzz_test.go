package admin

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

func FuzzParsers(f *testing.F) {
	seeds := []string{
		"\x0a\x01p\x10\x01\x18\x02\x22\x06\x0a\x01k\x12\x01v\x32\x03\xc3\xa9 \x40\x01\x58\x02",
		string(appendHeader(nil, http.Header{"Accept": {"a", "b"}})), `{"ledgerId":12,"entryId":0,"batchIndex":3}`,
	}
	fuzztest.Run(f, seeds,
		func(t *testing.T, metadata []byte) {
			header, _ := headersOf(wire.AppendEntry(nil, metadata, nil), false)
			for name, values := range header {
				require.False(t, strings.ContainsFunc(strings.Join(values, ""), func(r rune) bool { return r < ' ' || r > '~' }), name)
			}
		},
		func(t *testing.T, message []byte) {
			header := readHeader(&varint.Decoder{Rest: message})
			require.Equal(t, header, readHeader(&varint.Decoder{Rest: appendHeader(nil, header)}))
		},
		func(t *testing.T, body []byte) {
			if p, err := readPosition(&http.Request{Body: io.NopCloser(bytes.NewReader(body))}, noID); err == nil {
				require.NotEqual(t, noID, p.MessageID)
			}
		})
}
