package subscription

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestByOffsetActsLikeAMap(t *testing.T) {
	rng, want := rand.New(rand.NewPCG(1, 0)), map[uint64]int64{}
	var got byOffset[int64]
	for step := range int64(20_000) {
		// Filling and emptying take turns, so that pages get full and go.
		if offset := rng.Uint64N(200); rng.Int64N(20) < 1+18*(step/2000%2) {
			want[offset] = step
			got.set(offset, want[offset])
		} else {
			delete(want, offset)
			got.remove(offset)
		}
		if step%50 == 0 {
			require.True(t, maps.Equal(want, maps.Collect(got.all())), "step %d", step)
		}
	}
	for offset := range got.all() {
		got.remove(offset)
	}
	require.Empty(t, got.pages)
}
