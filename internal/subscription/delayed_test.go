package subscription

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

// With far more entries than exact times, each still comes once and on time, also
// after a takeover, and the log is read only a few times over.
func TestManyDelayedEntriesAreOnTime(t *testing.T) {
	const total, limit, seconds = 20_000, 2000, 200
	for name, delayOf := range map[string]func(rng *rand.Rand, i int) int{
		"random":  func(rng *rand.Rand, _ int) int { return rng.IntN(seconds) },
		"rising":  func(_ *rand.Rand, i int) int { return i * seconds / total },
		"falling": func(_ *rand.Rand, i int) int { return (total - 1 - i) * seconds / total },
		"at once": func(*rand.Rand, int) int { return seconds - 1 },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, h *topic) {
				h.limit(func(l *limits) { l.delayed = limit })
				rng, start := rand.New(rand.NewPCG(1, 0)), time.Now().UnixMilli()
				due := make([][]uint64, seconds)
				for i := range total {
					second := delayOf(rng, i)
					due[second] = append(due[second], uint64(i))
					h.publish(message{deliverAt: start + 1000*int64(second+1)})
				}
				o := Options{Type: Shared, Durable: true}
				c := h.join(o, total)
				c.expect(t)
				onePass, left := h.readBytes, total
				for second, want := range due {
					if second == seconds/2 {
						h.takeOver()
						c = h.join(o, total)
					}
					time.Sleep(999 * time.Millisecond)
					c.expect(t)
					require.EqualValues(t, left, c.Stats().Delayed)
					c.sub.mu.Lock()
					exact := len(c.sub.dispatcher.strategy.(*shared).delayed.exact)
					c.sub.mu.Unlock()
					require.LessOrEqual(t, exact, 2*limit)
					time.Sleep(time.Millisecond)
					got := c.offsets()
					require.Len(t, got, len(want))
					for _, offset := range got {
						require.Equal(t, time.Now().UnixMilli(), metadata(&h.entries[offset]).DeliverAt)
					}
					c.ack(got...)
					left -= len(got)
				}
				require.Zero(t, c.Stats().Backlog)
				require.Less(t, len(h.AppendCheckpoint(nil)), 50)
				if name != "random" { // There, delivering alone reads the log once each second.
					require.Less(t, h.readBytes, 6*onePass)
				}
			})
		})
	}
}

func TestANewOwnerDoesNotReadDelayedEntries(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.limit(func(l *limits) { l.delayed = 100 })
		later := message{size: 1000, deliverAt: time.Now().Add(time.Hour).UnixMilli()}
		for range 2 {
			h.fill(10_000, later)
			h.publish(message{size: 1000})
		}
		o := Options{Type: KeyShared, Durable: true}
		h.join(o, 10).expect(t, 10_000, 20_001)
		require.True(t, h.changed.Load())
		h.takeOver()
		require.Less(t, len(h.AppendCheckpoint(nil)), 300)

		h.readBytes = 0
		c := h.join(o, 30_000)
		c.expect(t, 10_000, 20_001)
		require.Less(t, h.readBytes, 10_000)
		require.EqualValues(t, 20_000, c.Stats().Delayed)
		h.rule(func(p *policy.Effective) { p.DelayedDelivery = false })
		require.Len(t, c.take(), 20_000)
	})
}

func TestNewEntriesDoNotWaitForScans(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.limit(func(l *limits) { l.delayed = 1 })
		now := time.Now().UnixMilli()
		for range 20 {
			h.fill(1<<blockBits-1, message{deliverAt: now + 3_600_000})
			h.publish(message{deliverAt: now + 1000})
		}
		h.publish(message{})
		c := h.join(Options{Type: Shared}, 1)
		c.expect(t, 20<<blockBits)
		time.Sleep(time.Minute)
		h.publish(message{})
		c.Flow(2)
		require.Contains(t, c.offsets(), uint64(20<<blockBits+1))
	})
}

func TestDelayedChunksStayInOrder(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.limit(func(l *limits) { l.delayed = 1 })
		now := time.Now().UnixMilli()
		for i := range 2 {
			h.fill(2, message{uuid: fmt.Sprint(i), deliverAt: now + 1000})
		}
		c := h.join(Options{Type: Shared, Durable: true}, 1)
		c.expect(t)
		time.Sleep(time.Second)
		h.publish(message{uuid: "1", deliverAt: now + 1000})
		c.Flow(10)
		c.expect(t, 0, 1, 2, 3, 4)
	})
}
