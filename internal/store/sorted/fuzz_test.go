package sorted

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/vfs"
	"github.com/longhaul-mq/longhaul/internal/vfs/memfs"
)

// The input gets a good checksum, as the manifest and as the only node of a run.
func FuzzFiles(f *testing.F) {
	manifest := func(root int) []byte {
		return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64([]byte{1, 0, 0, 0}, 1), uint64(root))
	}
	leaf := slices.Concat(make([]byte, KeySize), []byte("a"), bytes.Repeat([]byte{1}, KeySize), []byte{0, 0, KeySize + 1, 0, 2, 0, 0})
	loop := slices.Concat(make([]byte, KeySize), binary.LittleEndian.AppendUint64(nil, KeySize+8+2+nodeFooter), []byte{0, 0, 1, 0, 1})
	scan := func(t *testing.T, manifest, node []byte) {
		disk := memfs.New(1 << 30)
		require.NoError(t, disk.MkdirAll("index"))
		require.NoError(t, vfs.ReplaceFile(disk, "index/"+manifestName, appendChecksum(append([]byte(manifestMagic), manifest...), 0)))
		require.NoError(t, vfs.ReplaceFile(disk, "index/0000000001.run", appendChecksum(node, 0)))
		table, _, err := Open(disk, "index")
		if err == nil {
			c := table.Cursor()
			for ok, items := c.Seek(Key{}), 0; ok; ok, items = c.Next(), items+1 {
				require.Less(t, items, len(manifest)*len(node))
			}
			err = c.Close()
			table.Close()
		}
		if err != nil {
			require.ErrorIs(t, err, ErrCorrupt)
		}
	}
	fuzztest.Run(f, [][]byte{leaf, loop, manifest(len(leaf) + 4)},
		func(t *testing.T, input []byte) { scan(t, input, slices.Clone(leaf)) },
		func(t *testing.T, input []byte) { scan(t, manifest(len(input)+4), input) })
}
