package log

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

func TestCacheDropsTheOldestOfAnyLog(t *testing.T) {
	cache, a, b := NewCache(250), &Log{}, &Log{}
	confirm := func(l *Log) {
		l.tail.push(segment.Record{Position: l.confirmed.Position})
		l.confirmed.Position++
		cache.add(l, l.confirmed.Position, 100)
	}
	cached := func(l *Log, position uint64) bool { return l.Cached(Query{From: position}, func(*segment.Record) {}) }

	confirm(a)
	confirm(b)
	confirm(b)
	require.False(t, cached(a, 0))
	require.True(t, cached(b, 0))

	cache.Expire()
	confirm(a)
	cache.Expire()
	require.False(t, cached(b, 1))
	require.True(t, cached(a, 1), "it came after the previous call")
	cache.Expire()
	require.False(t, cached(a, 1))
	require.Zero(t, cache.bytes)
}

func TestAVolatileRecordCostsAllOfItsBuffer(t *testing.T) {
	var m memory
	m.records.tail.push(segment.Record{Body: make([]byte, 1, 1000)})
	m.confirm()
	require.EqualValues(t, 1000+recordOverhead, m.records.newlyCached)
}
