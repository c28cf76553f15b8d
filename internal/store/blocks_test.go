package store

import (
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs"
)

// openCounter counts how often a data file is opened.
type openCounter struct {
	vfs.FS
	opens atomic.Int64
}

func (c *openCounter) Open(name string, mode vfs.Mode) (vfs.File, error) {
	if strings.HasSuffix(name, ".data") {
		c.opens.Add(1)
	}
	return c.FS.Open(name, mode)
}

func TestNeighboursInTheActiveFileShareReads(t *testing.T) {
	disk := &openCounter{FS: newDisk()}
	s := openOn(t, disk, defaultTuning)
	ids := make([]segment.ID, 2000)
	for i := range ids {
		ids[i] = seg(i + 1)
	}
	fill(t, s, 0, 1, 50, ids...)
	before := disk.opens.Load()
	for _, id := range ids {
		requireHolds(t, s, id, 0, 1, 50)
	}
	require.Less(t, disk.opens.Load()-before, int64(len(ids)/4))

	// These land in blocks that have been read in part.
	for position := uint64(1); position < 20; position++ {
		require.NoError(t, put(s, ids[0], position, 50))
		require.NoError(t, compare(s, ids[0], position, position+1, func(uint64) int { return 50 }))
	}
}
