package subscription

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPackedDelaysComeDueOnceAndFreeTheirMemory(t *testing.T) {
	const total, span, start = 20_000, 100, 4500
	rng := rand.New(rand.NewPCG(1, 0))
	x := delayIndex{limits: &limits{delayed: total, delayedRun: 1000, packedBytes: 1 << 20}}
	want := make([][]uint64, span+1)
	for offset := range uint64(total) {
		d := delay{1 + rng.Int64N(span), offset}
		if x.add(d, false); offset >= start {
			want[d.at] = append(want[d.at], offset)
		}
	}
	require.Less(t, x.packed.bytes, 4*total)
	x.dropBelow(start)
	require.EqualValues(t, total-start, x.len())
	for now := int64(1); now <= span; now++ {
		require.Equal(t, now, x.alarm(now-1))
		var got []uint64
		x.takeDue(now, func(offset uint64) { got = append(got, offset) })
		slices.Sort(got)
		require.Equal(t, want[now], got)
	}
	require.Zero(t, x.len())
	require.Zero(t, x.packed.bytes)
}
