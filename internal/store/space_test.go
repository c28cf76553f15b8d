package store

import (
	"errors"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/vfs/memfs"
)

const bulk = 6000

func putEntries(s *Store, id segment.ID, position uint64, size int) <-chan error {
	r := record(id, position, size)
	r.Entries = 1
	return send(s, segment.Append{Segment: id, Record: r})
}

// fillUp appends entries to the segments in turn until one is refused. It
// returns their ends, and how many were taken after the warning.
func fillUp(t *testing.T, s *Store, ids ...segment.ID) (ends []uint64, afterWarning int) {
	ends = make([]uint64, len(ids))
	for i := 0; ; i = (i + 1) % len(ids) {
		warned := s.Full()
		if err := <-putEntries(s, ids[i], ends[i], bulk); err != nil {
			require.ErrorIs(t, err, segment.ErrFull)
			return ends, afterWarning
		}
		if ends[i]++; warned {
			afterWarning++
		}
	}
}

func requireReadable(t *testing.T, s *Store, id segment.ID, end uint64) {
	t.Helper()
	for p := range end {
		records, err := s.Read(segment.Read{Segment: id, From: p, Below: end})
		require.NoError(t, err)
		require.Equal(t, record(id, p, bulk).Body, records[0].Body)
	}
}

func TestFullDiskRecovers(t *testing.T) {
	for name, c := range map[string]struct{ capacity, maxBytes int64 }{
		"limit":          {1 << 40, 8 << 20},
		"smallest limit": {1 << 40, MinBytes},
		"file system":    {8 << 20, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk := memfs.New(c.capacity)
			var peak atomic.Int64
			disk.SetHook(func(memfs.Op, string) error {
				peak.Store(max(peak.Load(), disk.Used()))
				return nil
			})
			o := Options{Dir: memDir, FS: disk, MaxBytes: c.maxBytes}
			s := openWith(t, o, defaultTuning)
			ids := []segment.ID{seg(1), seg(2), seg(3)}
			// Collection would pack the padded batches, and might end the warning before it is seen.
			var ends []uint64
			require.NoError(t, betweenCollections(s, func() error {
				var afterWarning int
				ends, afterWarning = fillUp(t, s, ids...)
				require.Positive(t, afterWarning, "the warning comes early")
				require.True(t, s.Usage().Full)
				require.Equal(t, []string{"disk-full"}, codes(s))
				return nil
			}))

			// What was in flight behind a refusal is told the cause, not ErrGap.
			refused := putEntries(s, ids[0], ends[0], 4<<20)
			require.ErrorIs(t, <-putEntries(s, ids[0], ends[0]+1, 10), segment.ErrFull)
			require.ErrorIs(t, <-refused, segment.ErrFull)

			require.NoError(t, betweenCollections(s, func() error { return put(s, seg(4), 0, 500) }), "state has room")
			require.NoError(t, s.Close())
			s = openWith(t, o, defaultTuning)
			require.NoError(t, betweenCollections(s, func() error {
				_, err := fence(s, seg(4), 2)
				return err
			}))

			// Every file keeps live records, so space comes back only by copying.
			require.NoError(t, s.Drop(ids[0]))
			// The warning may come and go meanwhile: the store copies only while it is up.
			for p := range ends[0]/8 + 1 {
				eventually(t, func() bool { return len(s.Conditions()) == 0 })
				require.NoError(t, <-putEntries(s, seg(5), p, bulk))
			}
			requireReadable(t, s, ids[1], ends[1])
			requireReadable(t, s, ids[2], ends[2])
			if c.maxBytes > 0 {
				require.LessOrEqual(t, peak.Load(), c.maxBytes)
			}
		})
	}
}

// betweenCollections writes while no pass of collection has borrowed the reserve.
// During one, state may be refused for a moment, and a log then sends it again.
func betweenCollections(s *Store, write func() error) error {
	s.collecting.Lock()
	defer s.collecting.Unlock()
	return write()
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	disk := memfs.New(32 << 20)
	s := openOn(t, disk, defaultTuning)
	fill(t, s, 0, 400, bulk, seg(1), seg(2))
	disk.SetCapacity(disk.Used())
	eventually(t, s.Full)
	fillUp(t, s, seg(3))

	// State, fences, drops, checkpoints and collection live on the reserve.
	for p := uint64(0); p < 100; p++ {
		r := segment.Record{Position: p, Body: []byte("acks")}
		require.NoError(t, betweenCollections(s, func() error { return <-send(s, segment.Append{Segment: seg(4), Record: r}) }))
	}
	require.NoError(t, betweenCollections(s, func() error {
		_, err := fence(s, seg(1), 2)
		return err
	}))
	require.NoError(t, s.Close())
	s = openOn(t, disk, defaultTuning)
	require.NoError(t, s.Drop(seg(1)))
	eventually(t, func() bool { return s.Usage().Used < 3500<<10 })
	requireHolds(t, s, seg(2), 0, 400, bulk)

	disk.SetCapacity(32 << 20)
	eventually(t, func() bool { return !s.Full() })
	fill(t, s, 400, 500, bulk, seg(2))
	require.Empty(t, s.Conditions())
}

// A quota, or a race with another program, runs out with no warning.
func TestUnannouncedFullIsNotFinal(t *testing.T) {
	disk, id := newDisk(), seg(1)
	s := openOn(t, disk, small)
	fill(t, s, 0, 10, bulk, id)
	disk.SetHook(func(op memfs.Op, name string) error {
		if op == memfs.OpAllocate || op == memfs.OpCreate || op == memfs.OpWrite && !strings.HasSuffix(name, ".data") {
			return syscall.EDQUOT
		}
		return nil
	})
	end := uint64(10)
	err := put(s, id, end, bulk)
	for ; err == nil; err = put(s, id, end, bulk) {
		end++
	}
	require.ErrorIs(t, err, segment.ErrFull)
	require.ErrorIs(t, s.checkpoint(), segment.ErrFull)
	require.True(t, s.Full())

	disk.SetHook(nil)
	eventually(t, func() bool { return !s.Full() })
	fill(t, s, end, 100, bulk, id)
	require.NoError(t, s.Close())
	requireHolds(t, openOn(t, disk, small), id, 0, 100, bulk)
}

func TestCollectionLeavesOnlyWhatIsLive(t *testing.T) {
	disk := newDisk()
	s := openOn(t, disk, small)
	// The oldest files stay, and with them the start of what is dropped.
	fill(t, s, 0, 1, 100, seg(1), seg(2))
	_, err := fence(s, seg(2), 1)
	require.NoError(t, err)
	fill(t, s, 0, 100, 2000, seg(3))
	for p := uint64(1); p < 100; p++ {
		fill(t, s, p, p+1, 100, seg(1), seg(2))
		fill(t, s, p-1, p, 500, seg(4))
	}
	_, err = fence(s, seg(4), 9)
	require.NoError(t, err)
	require.NoError(t, s.Drop(seg(1)))
	require.NoError(t, s.DropLog(2))
	for range 20 {
		fill(t, s, 0, 20, bulk, seg(5))
		require.NoError(t, s.Drop(seg(5)))
	}
	for freed := true; freed; {
		freed, err = s.collect(t.Context())
		require.NoError(t, err)
	}
	require.Less(t, len(filesIn(t, disk, memDir, ".data")), 10)
	require.NoError(t, s.Close())

	deleteIndex(t, disk)
	s = openOn(t, disk, small)
	held, err := s.Segments()
	require.NoError(t, err)
	require.Equal(t, []Held{{seg(3), 0, 100, 200_000}, {seg(4), 0, 99, 49_500}}, held)
	requireHolds(t, s, seg(4), 0, 99, 500)
	_, err = fence(s, seg(4), 8)
	require.ErrorIs(t, err, segment.ErrFenced)
	_, err = fence(s, seg(2), 0)
	require.False(t, errors.Is(err, segment.ErrFenced), "a dropped log's fence stays dropped")
}
