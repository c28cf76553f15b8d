package topic

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The log is many probes long, with origins that pause for long stretches.
func TestEverySequenceIsFoundThroughGapsForksAndTakeovers(t *testing.T) {
	r, ctx, random := newRig(t), t.Context(), rand.New(rand.NewPCG(1, 2))
	topic := r.takeOver("a")
	west, north := Origin{Cluster: "west", Log: 5}, Origin{Cluster: "north", Log: 6}
	marks := map[Origin][]Mark{west: {{}}, north: {{}}}
	last := func(origin Origin) Mark { return marks[origin][len(marks[origin])-1] }
	store := func(run Run) {
		done := make(chan error, 1)
		require.NoError(t, topic.AppendRun(ctx, run, func(err error) { done <- err }))
		require.NoError(t, receive(t, done))
	}
	grow := func(origin Origin, runs int) {
		for range runs {
			run := Run{Origin: origin, From: last(origin)}
			for range 1 + random.IntN(3) {
				payload := fmt.Sprint([]string{"secret", "open"}[random.IntN(2)], random.Int(), strings.Repeat("x", 20_000))
				run.Entries, marks[origin] = append(run.Entries, copies(payload)...), append(marks[origin], last(origin).Add(data(payload)))
			}
			store(run)
		}
	}
	for range 6 {
		grow([]Origin{west, north}[random.IntN(2)], 1+random.IntN(8))
		grow(west, 1)
	}

	at, lost := marks[west][3], marks[west][3:]
	require.NoError(t, topic.Fork(ctx, west, at, last(west)))
	marks[west] = marks[west][:4:4]
	grow(west, 5)
	gap := Gap{Origin: north, From: last(north).Next, End: last(north).Next + 2, Reason: GapFreed}
	marks[north] = append(marks[north], Mark{}, Mark{Next: gap.End, Hash: 7})
	store(Run{Origin: north, From: last(north), Skipped: GapFreed})
	grow(north, 5)

	topic = r.takeOver("b")
	require.Equal(t, []Gap{gap}, topic.Gaps())
	h, err := topic.Holdings(ctx)
	require.NoError(t, err)
	branch := h.Forks[0].Branch
	for i, mark := range lost {
		marks[branch] = append(marks[branch], Mark{Next: uint64(i), Hash: mark.Hash})
	}
	for origin, all := range marks {
		for sequence, want := range all {
			found, err := topic.Find(ctx, h, origin, uint64(sequence), random.Uint64N(h.End))
			require.NoError(t, err)
			require.Equal(t, want.Next == uint64(sequence), found.Known, "%v at %d", origin, sequence)
			require.True(t, found.Mark.Matches(want), "%v at %d", origin, sequence)
			if found.First.Next < last(origin).Next {
				scanned, err := topic.Scan(ctx, found.Position, 1, func([]byte) bool { return true })
				require.NoError(t, err)
				require.Contains(t, sequencesOf(scanned.Runs, origin), found.First.Next)
			}
			if origin != north || uint64(sequence) < gap.From || uint64(sequence) >= gap.End {
				require.EqualValues(t, sequence, found.First.Next)
			} else {
				require.Equal(t, gap.End, found.First.Next)
			}
		}
		_, err := topic.MarkAt(ctx, origin, last(origin).Next+1)
		require.ErrorIs(t, err, ErrNotYet)
	}
}

func sequencesOf(runs []Run, origin Origin) (sequences []uint64) {
	for _, run := range runs {
		for sequence := run.From.Next; sequence < run.Next() && run.Origin == origin; sequence++ {
			sequences = append(sequences, sequence)
		}
	}
	return sequences
}
