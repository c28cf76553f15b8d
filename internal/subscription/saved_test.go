package subscription

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// cursors spells out every durable cursor of a Set.
func cursors(s *Set, end uint64) map[string]string {
	all := make(map[string]string)
	for name, sub := range s.subs {
		text := fmt.Sprint(sub.acks.Floor())
		for o := sub.acks.NextUnacked(0); o < end; o = sub.acks.NextUnacked(o + 1) {
			text += fmt.Sprint(" ", o, sub.acks.Unacked(o))
		}
		all[name] = fmt.Sprint(text, sub.pending.all(), sub.pending.fence, sub.profile.properties, sub.profile.replicated)
	}
	return all
}

// Any checkpoint, with the changes from any earlier point up to any later one,
// gives the state that was live at the later point. The Set is also replaced by
// a restored one on the way, as in a restart.
func TestReplayEqualsLiveState(t *testing.T) {
	const end = 40
	type checkpoint struct {
		data []byte
		log  int
	}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			scenario(t, func(t *testing.T, h *topic) {
				rng := rand.New(rand.NewPCG(seed, 0))
				h.fill(end, message{batch: 4})
				checkpoints := []checkpoint{{}}
				position := func() Position {
					p := Position{Offset: rng.Uint64N(end + 2)}
					if rng.IntN(2) == 0 {
						p.Unacked = []int64{rng.Int64N(16)}
					}
					return p
				}
				open := uint64(1)
				for range 150 {
					name := fmt.Sprint("s", rng.IntN(3))
					c := h.join(Options{Subscription: name, Durable: true, Start: rng.Uint64N(5)}, 0)
					switch op := rng.IntN(20); {
					case op == 0:
						require.NoError(t, c.Unsubscribe(t.Context(), false))
					case op == 1:
						require.NoError(t, c.Seek(t.Context(), position()))
					case op == 2:
						c.AckCumulative(position())
					case op < 5:
						checkpoints = append(checkpoints, checkpoint{h.AppendCheckpoint(nil), len(h.log)})
					case op < 9:
						_ = c.ackIn(open+rng.Uint64N(2), op == 5, position()) // A conflict changes nothing.
					case op == 9:
						require.NoError(t, h.EndTxn(t.Context(), txn(open), rng.IntN(2) == 0))
						open++
					case op == 10:
						require.NoError(t, h.SetProperties(t.Context(), name, map[string]string{"n": fmt.Sprint(rng.Int())}))
						require.NoError(t, h.SetReplicated(t.Context(), name, rng.IntN(2) == 0))
					case op == 11:
						require.NoError(t, h.Skip(t.Context(), name, 1))
					default:
						c.Ack([]Position{position(), position()})
					}
					c.Close()
					if rng.IntN(3) > 0 {
						continue
					}
					if h.changed.Load() {
						h.save()
					}
					require.Empty(t, h.AppendChanges(nil), "a change was not announced")

					from := checkpoints[rng.IntN(len(checkpoints))]
					restored := NewSet(h, h.logger)
					require.NoError(t, restored.Restore(from.data))
					for _, changes := range h.log[rng.IntN(from.log+1):] {
						require.NoError(t, restored.Apply(changes))
					}
					require.Equal(t, cursors(h.Set, end), cursors(restored, end))
					require.Empty(t, restored.AppendChanges(nil))
					if rng.IntN(4) == 0 {
						h.Set = restored
					}
				}
			})
		})
	}
}

func TestUnreadableStateIsRefused(t *testing.T) {
	h := newTopic(t)
	require.NoError(t, h.Create(t.Context(), "s", 0))
	changes := h.log[0]
	_, rest, err := parseRecord(changes)
	require.NoError(t, err)
	for size := 1; size < len(changes)-len(rest); size++ {
		require.ErrorContains(t, newTopic(t).Apply(changes[:size]), "truncated")
	}
	changes[1] = 99
	require.ErrorContains(t, newTopic(t).Apply(changes), "kind 99")
	changes[0] = 2
	require.ErrorContains(t, newTopic(t).Restore(changes), "version 2")
}
