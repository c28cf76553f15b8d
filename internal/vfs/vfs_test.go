package vfs_test

import (
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/vfs"
	"github.com/longhaul-mq/longhaul/internal/vfs/memfs"
)

func TestRealAndSimulatedDisksAgree(t *testing.T) {
	for name, disk := range map[string]vfs.FS{"real": vfs.Disk{}, "simulated": memfs.New(1 << 20)} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "a", "b")
			path := filepath.Join(dir, "file")
			require.NoError(t, disk.MkdirAll(dir))
			_, err := disk.Open(path, vfs.Write)
			require.ErrorIs(t, err, fs.ErrNotExist)

			f, err := disk.Open(path, vfs.Create|vfs.Direct)
			require.NoError(t, err)
			require.NoError(t, f.Allocate(3*vfs.Block))
			block := vfs.Aligned(vfs.Block)
			copy(block, "hello")
			_, err = f.WriteAt(block, vfs.Block)
			require.NoError(t, err)
			require.NoError(t, f.Sync())
			require.NoError(t, f.Truncate(2*vfs.Block))
			got := vfs.Aligned(3 * vfs.Block)
			n, err := f.ReadAt(got, 0)
			require.ErrorIs(t, err, io.EOF)
			require.Equal(t, append(make([]byte, vfs.Block), block...), got[:n])
			require.NoError(t, f.Close())

			require.NoError(t, vfs.ReplaceFile(disk, path, []byte("new")))
			data, err := vfs.ReadFile(disk, path)
			require.NoError(t, err)
			require.Equal(t, "new", string(data))
			names, err := disk.List(dir)
			require.NoError(t, err)
			require.Equal(t, []string{"file"}, names)
			total, free, err := disk.Space(dir)
			require.NoError(t, err)
			require.Less(t, free, total)

			for range 2 {
				lock, err := disk.Lock(filepath.Join(dir, "lock"))
				require.NoError(t, err)
				_, err = disk.Lock(filepath.Join(dir, "lock"))
				require.ErrorIs(t, err, vfs.ErrLocked)
				require.NoError(t, lock.Close())
			}
		})
	}
}

func TestCrashKeepsOnlyWhatIsSynced(t *testing.T) {
	disk, random := memfs.New(1<<20), rand.New(rand.NewPCG(1, 1))
	require.NoError(t, vfs.ReplaceFile(disk, "/d/file", []byte("old")))
	for _, name := range []string{"/d/file", "/d/unnamed"} {
		f, err := disk.Open(name, vfs.Create)
		require.NoError(t, err)
		_, err = f.WriteAt([]byte("newer"), 0)
		require.NoError(t, err)
	}
	for keep, want := range map[float64]string{0: "old", 1: "newer"} {
		after := disk.Crash(keep, random)
		data, err := vfs.ReadFile(after, "/d/file")
		require.NoError(t, err)
		require.Equal(t, want, string(data))
		_, err = after.Open("/d/unnamed", 0)
		require.Equal(t, keep == 1, err == nil)
	}
}

func TestRemoveSlowly(t *testing.T) {
	const size = 7 << 20
	path, snapshot := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "snapshot")
	require.NoError(t, os.WriteFile(path, make([]byte, size), 0o600))
	require.NoError(t, os.Link(path, snapshot))
	pauses := 0
	pause := func(int) bool { pauses++; return true }

	require.NoError(t, vfs.Disk{}.RemoveSlowly(path, pause))
	kept, err := os.Stat(snapshot)
	require.NoError(t, err)
	require.EqualValues(t, size, kept.Size(), "a hard link keeps the contents")

	require.NoError(t, vfs.Disk{}.RemoveSlowly(snapshot, pause))
	require.Equal(t, 3, pauses)
	require.NoFileExists(t, snapshot)
	require.ErrorIs(t, vfs.Disk{}.RemoveSlowly(snapshot, pause), fs.ErrNotExist)
}
