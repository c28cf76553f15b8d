package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWhatCountsAsFlat(t *testing.T) {
	judge := func(g gauge, sample func(minute int) (process, value int)) judgement {
		s := &series{gauge: g, processes: map[int]bool{}}
		for minute := range 61 {
			process, value := sample(minute)
			s.add(time.Duration(minute)*time.Minute, time.Hour, process, float64(value))
		}
		return s.judge()
	}
	require.Equal(t, flat, judge(goroutineGauge, func(minute int) (int, int) { return 1, 200 + minute%7*30 }), "noise")
	require.Equal(t, flat, judge(heapGauge, func(minute int) (int, int) { return min(minute, 15), min(minute, 20) }), "a cache that fills")
	require.Equal(t, grows, judge(goroutineGauge, func(minute int) (int, int) { return 1, 200 + 2*minute }))
	require.Equal(t, restarted, judge(goroutineGauge, func(minute int) (int, int) { return minute / 10, 200 + minute%10 }))
	require.Equal(t, grows, judge(diskGauge, func(minute int) (int, int) { return minute / 10, 30 + minute }), "a restart frees no disk")
	require.Equal(t, tooFew, (&series{gauge: fileGauge}).judge())
}
