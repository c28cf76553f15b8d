package scheduler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// pullOver feeds a sample a second, moves when told to, and returns the seconds
// at which it moved.
func pullOver(seconds int, demand func(second int) (east, west uint64)) (moves []int) {
	var p Pull
	here := "east"
	for second := range seconds {
		var sample []Source
		east, west := demand(second)
		for region, bytes := range map[string]uint64{"east": east, "west": west} {
			if bytes > 0 {
				sample = append(sample, Source{Region: region, Bytes: bytes})
			}
		}
		if region, ok := p.Observe(now.Add(time.Duration(second)*time.Second), here, sample); ok {
			p, here, moves = Pull{}, region, append(moves, second)
		}
	}
	return moves
}

func TestPull(t *testing.T) {
	require.Equal(t, []int{110}, pullOver(300, func(s int) (uint64, uint64) {
		if s < 100 {
			return 1e6, 0
		}
		return 0, 10
	}), "demand that moves for good is followed, however small")
	require.Equal(t, []int{120}, pullOver(300, func(s int) (uint64, uint64) { return 0, uint64(max(1-s%60, 0)) }), "a message a minute")
	require.Empty(t, pullOver(300, func(int) (uint64, uint64) { return 40, 60 }), "split demand")
	require.Empty(t, pullOver(300, func(s int) (uint64, uint64) { return uint64(s / 8 % 2), uint64(1 - s/8%2) }), "demand in turns")
	require.Empty(t, pullOver(300, func(s int) (uint64, uint64) { return 10, 1e9 * uint64(max(1-s%30, 0)) }), "bursts")
}

func TestEveryNodeChoosesTheSameShadow(t *testing.T) {
	v := cluster("e1 f1:down w1 w2 w3 z1")
	v.Node("f1").ToRegions = map[string]time.Duration{"e": 90 * time.Millisecond, "w": 50 * time.Millisecond, "z": 10 * time.Millisecond}
	first, err := chooseShadow(v, "topic", "w")
	require.NoError(t, err)
	require.Equal(t, "w", first.Region)
	first.CPU = 1
	for _, v.Self = range v.Nodes {
		chosen, err := chooseShadow(v, "topic", "w")
		require.NoError(t, err)
		require.Same(t, first, chosen)
		chosen, err = chooseShadow(v, "topic", "f")
		require.NoError(t, err)
		require.Equal(t, "z1", chosen.Name, "the region nearest to one without a broker")
	}
}
