package directory

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/meta/metatest"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// BenchmarkList100000Segments is how each pass of a store's upkeep begins.
func BenchmarkList100000Segments(b *testing.B) {
	const count = 100_000
	d, err := Open(b.Context(), metatest.New(b))
	require.NoError(b, err)
	s := log.Segment{Rule: log.Rule{Acks: 2, Regions: 2}, End: log.Edge{Position: 1 << 10, Offset: 1 << 18, Time: 1 << 40}, Bytes: 256 << 20}
	for i := range 3 {
		s.Ensemble = append(s.Ensemble, log.Member{Store: segment.StoreID(fmt.Sprintf("%032x", i)), Region: fmt.Sprint("region-", i), Whole: true})
	}
	swapped := make(chan error, count)
	for i := range count {
		s.ID = segment.ID{Log: segment.LogID(i + 1), Epoch: 1}
		d.Swap(s.ID.Log, 0, log.Head{Epoch: 1}, &s, func(_ int64, err error) { swapped <- err })
	}
	for range count {
		require.NoError(b, <-swapped)
	}
	list := func() {
		all, err := d.AllSealed(b.Context())
		require.NoError(b, err)
		require.Len(b, all, count)
	}
	before, began := liveBytes(), time.Now()
	list()
	first, cached := time.Since(began), liveBytes()-before
	for b.Loop() {
		list()
	}
	b.ReportMetric(first.Seconds(), "s/first")
	b.ReportMetric(cached/count, "cached-B/segment")
	b.ReportMetric(float64(len(sealedKey(&s))+len(compactSegment(s))), "stored-B/segment")
}

func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
