package store

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEraseRewritesAFileThatIsMostlyLive(t *testing.T) {
	disk := newDisk()
	s := openOn(t, disk, small)
	fill(t, s, 0, 1, 100, seg(1))
	fill(t, s, 0, 10, 1000, seg(2))
	path, _ := whereIs(t, disk, seg(1), 0)
	require.NoError(t, s.Erase(seg(1)))

	disk = powerCut(disk)
	s = openOn(t, disk, small)
	eventually(t, func() bool { return !s.Erasing() })
	require.NotContains(t, filesIn(t, disk, memDir, ".data"), path)
	requireHolds(t, s, seg(2), 0, 10, 1000)
}
