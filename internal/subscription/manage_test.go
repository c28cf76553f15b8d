package subscription

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestUnackedEntriesAreCountedAndListed(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		const end = 400
		rng := rand.New(rand.NewPCG(1, 0))
		h.fill(end, message{})
		c := h.join(Options{Type: Shared, Durable: true}, 0)
		var unacked []uint64
		for offset := range uint64(end) {
			if offset > 100 && offset < 200 || offset < end-1 && rng.IntN(2) == 0 {
				c.ack(offset)
			} else {
				unacked = append(unacked, offset)
			}
		}
		for len(unacked) > 0 {
			runs, err := h.Pending("s", 0, end)
			require.NoError(t, err)
			var listed []uint64
			for _, run := range runs {
				for offset := run.Start; offset < run.End; offset++ {
					listed = append(listed, offset)
					nth, _ := h.Unacked("s", len(listed))
					require.Equal(t, offset, nth)
				}
			}
			require.Equal(t, unacked, listed)
			require.Equal(t, len(runs)-1, c.Stats().AckHoles)
			_, ok := h.Unacked("s", len(listed)+1)
			require.False(t, ok)

			n := min(rng.IntN(20), len(unacked))
			require.NoError(t, h.Skip(t.Context(), "s", uint64(n)))
			unacked = unacked[n:]
		}
		h.fill(5, message{})
		c.ack(end + 1)
		acked, err := h.AckThrough(t.Context(), "s", end+3)
		require.NoError(t, err)
		require.EqualValues(t, 2, acked)
		require.EqualValues(t, 2, c.Stats().Expired)
		require.NoError(t, h.Skip(t.Context(), "s", math.MaxUint64))
		require.EqualValues(t, end+5, c.Stats().Floor)
		require.Empty(t, c.detached)
		require.ErrorIs(t, h.Skip(t.Context(), "other", 1), ErrNotFound)
	})
}

func TestProfileOutlivesSeeksAndOwners(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		given := map[string]string{"team": "billing", "": "\x00"}
		h.join(Options{Durable: true, SubscriptionProperties: given}, 0).Close()
		h.join(Options{Durable: true, SubscriptionProperties: map[string]string{"late": ""}, Replicated: true}, 0).Close()
		left := time.Now()
		h.join(Options{Subscription: "used", Durable: true}, 0)
		time.Sleep(time.Hour)
		require.NoError(t, h.Seek(t.Context(), "s", Position{}))
		h.takeOver()
		all := h.Stats()
		require.Equal(t, given, all[0].Properties)
		require.True(t, all[0].Replicated)
		require.WithinDuration(t, left, all[0].LastActive, 0)
		require.WithinDuration(t, time.Now(), all[1].LastActive, 0)

		require.ErrorIs(t, h.SetProperties(t.Context(), "s", map[string]string{"k": strings.Repeat("v", maxPropertyBytes)}), ErrInvalid)
		require.NoError(t, h.SetProperties(t.Context(), "s", nil))
		h.takeOver()
		properties, ok := h.Properties("s")
		require.True(t, ok)
		require.Empty(t, properties)
	})
}

func TestHiddenEntriesAndTheEndOfATopic(t *testing.T) {
	for _, kind := range []Type{Exclusive, Shared} {
		scenario(t, func(t *testing.T, h *topic) {
			h.publish(message{hidden: true}, message{}, message{hidden: true}, message{hidden: true})
			idle := h.join(Options{Subscription: "idle", Type: kind, Start: Latest}, 10)
			c := h.join(Options{Type: kind}, 10)
			c.expect(t, 1)
			last, err := c.Last(t.Context())
			require.NoError(t, err)
			require.Equal(t, Last{Found: true, Offset: 1, Floor: 1}, last)
			require.Zero(t, idle.drained)

			h.terminated.Store(true)
			h.Wake()
			synctest.Wait()
			require.Equal(t, []int{1, 0}, []int{idle.drained, c.drained})
			c.ack(1)
			c.ack(1)
			late := h.join(Options{Subscription: "late", Start: Latest}, 0)
			synctest.Wait()
			require.Equal(t, []int{1, 1, 1}, []int{idle.drained, c.drained, late.drained})
		})
	}
}

// viewed is a topic whose first entry has survived compaction.
type viewed struct {
	*topic
	CompactedHost
}

func (viewed) View() View { return View{Horizon: 4} }

func TestFreedEntriesAreNoBacklog(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.host = viewed{topic: h}
		h.fill(10, message{})
		require.NoError(t, h.Create(t.Context(), "s", Earliest))
		h.start.Store(4)
		require.Zero(t, h.Stats()[0].Floor)
		require.EqualValues(t, 6, h.Stats()[0].Backlog)
		first, _ := h.Unacked("s", 1)
		require.EqualValues(t, 4, first)
		runs, err := h.Pending("s", 0, 9)
		require.NoError(t, err)
		require.Equal(t, []Range{{4, 10}}, runs)
		require.NoError(t, h.Skip(t.Context(), "s", 2))
		require.EqualValues(t, 6, h.Stats()[0].Floor)
	})
}
