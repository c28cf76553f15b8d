package backup

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/store"
)

// scene is what stores hold of a log. Each record is one letter, and a checkpoint.
type scene struct {
	evidence
	// histories has all that each epoch's owner had in its log.
	histories map[uint32][]rune
}

func newScene() *scene {
	s := &scene{histories: map[uint32][]rune{}}
	s.read = func(of *log.Segment, from, _ uint64) ([]segment.Record, error) {
		return []segment.Record{{Position: from, Offset: from, Entries: 1, Checkpoint: from, Body: []byte(string(s.histories[of.ID.Epoch][from]))}}, nil
	}
	s.contradicts = func(before, _ []segment.Record) bool { return string(before[len(before)-1].Body) == "!" }
	return s
}

func (s *scene) hold(on string, epoch, counter uint32, first, confirmed, end int) *scene {
	if end > first {
		held := store.Held{ID: segment.ID{Epoch: epoch, Counter: counter}, First: uint64(first), End: uint64(end)}
		s.held = append(s.held, holding{store.Inventoried{Held: held, Confirmed: uint64(confirmed)}, log.Member{Store: segment.StoreID(on)}})
	}
	return s
}

func owners(histories ...string) *scene {
	s := newScene()
	for i, history := range histories {
		s.histories[uint32(i+1)] = []rune(history)
	}
	return s
}

// text returns the rebuilt log, with _ for each record in a hole.
func (s *scene) text(t *testing.T) string {
	result, err := s.rebuild()
	require.NoError(t, err)
	if result == nil {
		return ""
	}
	var text []rune
	for i, of := range result.sealed {
		require.True(t, i == 0 || result.sealed[i-1].End.Position == of.First)
		if of.Has(lostStore) {
			text = append(text, slices.Repeat([]rune{'_'}, int(of.End.Position-of.First))...)
			continue
		}
		require.True(t, of.Ensemble[0].Whole)
		require.Less(t, of.ID.Epoch, s.epoch())
		text = append(text, s.histories[of.ID.Epoch][of.First:of.End.Position]...)
	}
	return string(text)
}

func TestRebuildingALog(t *testing.T) {
	freed := owners("abcdef").hold("A", 1, 1, 3, 5, 6)
	freed.listed = []log.Segment{{ID: segment.ID{Epoch: 1}, End: log.Edge{Position: 3, Offset: 3}}}
	for name, c := range map[string]struct {
		*scene
		want string
	}{
		"an abandoned tail is cut":               {owners("abcxyz", "abcd").hold("A", 1, 0, 0, 2, 6).hold("B", 2, 0, 2, 3, 4), "abcd"},
		"an unfinished takeover cuts nothing":    {owners("abcde", "abcde").hold("A", 1, 0, 0, 2, 5).hold("B", 2, 0, 2, 2, 3), "abcde"},
		"a listed segment was freed":             {freed, "def"},
		"a range is on no store":                 {owners("abcdef").hold("A", 1, 0, 0, 2, 2).hold("B", 1, 2, 4, 5, 6), "ab__ef"},
		"a tail lies where a lost segment was":   {owners("ab!!", "abcdef").hold("A", 1, 0, 0, 2, 4).hold("B", 2, 1, 4, 5, 6), "ab__ef"},
		"owners in between wrote nothing at all": {owners("abcd", "", "abcdef").hold("A", 1, 0, 0, 2, 4).hold("B", 3, 0, 4, 5, 6), "abcdef"},
	} {
		t.Run(name, func(t *testing.T) { require.Equal(t, c.want, c.text(t)) })
	}
}

func TestAnEarlierLossIsToldFromFreeing(t *testing.T) {
	for on, want := range map[segment.StoreID]bool{lostStore: true, "removed": true, "A": false} {
		s := owners("abcdef").hold("A", 1, 0, 0, 2, 2).hold("B", 1, 2, 4, 5, 6)
		s.listed = []log.Segment{{
			ID: segment.ID{Epoch: 1, Counter: 1}, Ensemble: []log.Member{{Store: on}}, First: 2, FirstOffset: 2, End: log.Edge{Position: 4, Offset: 4},
		}}
		require.Equal(t, want, s.lacksRemovedCopies(map[segment.StoreID]bool{"A": true, "B": true}), "the missing segment was on %s", on)
		require.Equal(t, "ab__ef", s.text(t), "nothing is dropped on a guess")
	}
}

// TestRandomHistories has owners write to three stores and confirm at two, while rolls
// and takeovers fail halfway.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(3000) {
		random, s := rand.New(rand.NewPCG(seed, 0)), newScene()
		between := func(low, high int) int { return low + random.IntN(high-low+1) }
		var history, acked []rune
		letter, epoch, first := rune(0x100), uint32(1), 0
		for range between(1, 5) {
			var ends [3]int
			confirmed, mustHold, counter := first, len(history), uint32(0)
			for rolls := between(0, 2); ; rolls, counter = rolls-1, counter+1 {
				for range between(0, 4) {
					history, letter = append(history, letter), letter+1
				}
				ends = [3]int{between(first, len(history)), between(mustHold, len(history)), between(mustHold, len(history))}
				slices.Sort(ends[:])
				confirmed = between(mustHold, ends[1])
				for i, end := range ends {
					s.hold(fmt.Sprint(i), epoch, counter, first, between(first, min(end, confirmed)), end)
				}
				if rolls == 0 {
					break
				}
				first, mustHold = confirmed, confirmed
			}
			s.histories[epoch], acked = history, history[:confirmed]
			if random.IntN(3) == 0 { // A roll that was never published.
				s.hold("0", epoch, counter+1, confirmed, confirmed, between(confirmed, len(history)))
			}
			for epoch++; random.IntN(3) == 0; epoch++ { // Takeovers that were not either.
				from, end := between(first, ends[1]), ends[between(1, 2)]
				s.histories[epoch] = history[:end]
				s.hold("0", epoch, 0, from, from, between(from, end))
			}
			history, first = slices.Clone(history[:ends[between(1, 2)]]), between(first, ends[1])
		}
		got := []rune(s.text(t))
		require.GreaterOrEqual(t, len(got), len(acked), "seed %d", seed)
		require.Equal(t, string(acked), string(got[:len(acked)]), "seed %d", seed)
		someOwners := len(got) == 0
		for _, h := range s.histories {
			someOwners = someOwners || len(h) >= len(got) && slices.Equal(h[:len(got)], got)
		}
		require.True(t, someOwners, "seed %d: no owner wrote this log", seed)
	}
}
