package log

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// oneRead is so many records of two entries and 1 KiB each, which lie in one buffer.
func oneRead(first, count int) (records []segment.Record) {
	buffer := make([]byte, count<<10)
	for i := range count {
		records = append(records, segment.Record{Position: uint64(first + i), Offset: uint64(2 * (first + i)), Entries: 2, Body: buffer[i<<10 : (i+1)<<10]})
	}
	return records
}

func TestReadersThatMissTogetherLeaveOneCopy(t *testing.T) {
	c := NewReadCache(16 << 10)
	c.Add(1, oneRead(0, 4))
	held := c.Bytes()
	for range 100 {
		c.Add(1, oneRead(0, 4))
	}
	require.Equal(t, held, c.Bytes())
	require.Equal(t, oneRead(0, 4), c.Get(1, 0, 1<<20))
}

func TestAReadCacheKeepsToTheSizesThatItIsGiven(t *testing.T) {
	c, read := NewReadCache(16<<10), oneRead(0, 100)
	c.Add(1, read)
	require.LessOrEqual(t, c.Bytes(), int64(16<<10))
	require.Empty(t, c.Get(1, 0, 1<<20), "the oldest have gone")
	require.Equal(t, read[95:96], c.Get(1, 191, 1))
	require.Equal(t, read[95:97], c.Get(1, 191, 3<<10-1))
	require.NotSame(t, &read[95].Body[0], &c.Get(1, 191, 1)[0].Body[0], "a hit keeps no whole read alive")
}

func TestAReadCacheStopsAtGapsAndOtherLogs(t *testing.T) {
	c := NewReadCache(1 << 20)
	c.Add(1, oneRead(0, 2))
	c.Add(1, oneRead(3, 2))
	c.Add(2, oneRead(5, 2))
	require.Equal(t, oneRead(0, 2), c.Get(1, 0, 1<<20))
	require.Empty(t, c.Get(1, 4, 1<<20))
	require.Equal(t, oneRead(3, 2), c.Get(1, 6, 1<<20))

	c.Forget(1)
	require.Empty(t, c.Get(1, 0, 1<<20))
	c.Expire()
	require.Equal(t, oneRead(5, 2), c.Get(2, 10, 1<<20))
	c.Expire()
	require.Zero(t, c.Bytes())
}
