package tier

import (
	"encoding/binary"
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// The input gets good checksums, as an index and as a block.
func FuzzObject(f *testing.F) {
	var e encoder
	e.add([]segment.Record{{Entries: 2, Body: []byte("ab")}, {Position: 1, Offset: 2, Body: []byte("c")}})
	at, size := e.endSegment(&log.Segment{})
	fuzztest.Run(f, [][]byte{e.out[:at], e.out[at : at+size-int64(footerBytes)]},
		func(t *testing.T, index []byte) {
			s := claimedBy(index)
			s.Object = &log.Object{Index: 1 << 30}
			index = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(index, uint32(len(index))), crc32.Checksum(index, castagnoli))
			blocks, _ := decodeIndex(append(index, magic...), &s)
			for _, b := range blocks {
				require.True(t, b.start >= 0 && b.bytes > 0 && b.start+b.bytes <= s.Object.Index)
			}
		},
		func(t *testing.T, data []byte) {
			b := block{records: 2, entries: 2, checksum: crc32.Checksum(data, castagnoli)}
			records, err := b.decode(data)
			if err != nil {
				require.ErrorIs(t, err, errCorrupt)
				return
			}
			require.Len(t, records, 2)
			require.Less(t, recordOf(records, segment.Read{ByOffset: true, From: 1}), 2)
		})
}
