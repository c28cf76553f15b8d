package store

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// FuzzFormats reaches what checksums keep FuzzDataFile from.
func FuzzFormats(f *testing.F) {
	const s = seed(7)
	record := header{kind: kindData, id: segment.ID{Log: 1, Epoch: 2}, position: 9, first: 3, offset: 40, entries: 2, bodySize: 1}
	seeds := [][]byte{
		append(record.appendTo(nil, s), 'x'), (&summary{end: 9, bytes: 300}).appendTo(nil),
		appendChunk(nil, []location{{at: 40, headerSize: 30, bodySize: 100, entries: 2}}), varint.Append(nil, uint64(s), 4096, 0, 0, 0, 1, 4096, 10, 0, 0),
	}
	fuzztest.Run(f, seeds,
		func(t *testing.T, b []byte) {
			if len(b) > 4 && b[4] > 4 && int(b[4]) <= len(b) {
				le.PutUint32(b, s.sum(b[4:b[4]]))
			}
			var h, again header
			if !h.parse(b, s) {
				return
			}
			body, _ := h.body(b)
			require.True(t, again.parse(append(h.appendTo(nil, s), body...), s))
			require.Equal(t, h, again)
		},
		func(t *testing.T, b []byte) {
			b = slices.Concat(make([]byte, 4), []byte(batchMagic), b, make([]byte, batchHeaderSize))
			le.PutUint32(b, s.sum(b[4:batchHeaderSize]))
			if h, ok := parseBatchHeader(b, s); ok {
				require.LessOrEqual(t, h.size(), batchSize(maxRecordBytes))
			}
		},
		func(t *testing.T, b []byte) {
			m := parseSummary(b)
			require.Equal(t, m, parseSummary(m.appendTo(nil)))
			parseChunk(chunkKey(record.id, 1000, 1), b, nil)
			(&Store{seed: s}).restoreNote(b)
		})
}
