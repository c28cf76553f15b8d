package subscription

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/policy"
)

func (h *topic) limit(change func(*limits)) {
	l := defaultLimits
	change(&l)
	h.limits = &l
}

func TestSharedGoesByPriorityThenInTurn(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		low := h.join(Options{Type: Shared, Priority: 1}, 10)
		a, b := h.join(Options{Type: Shared}, 2), h.join(Options{Type: Shared}, 3)
		h.fill(7, message{})
		a.expect(t, 0, 2)
		b.expect(t, 1, 3, 4)
		low.expect(t, 5, 6)
	})
}

func TestOnlyRequestsRaiseTheRedeliveryCount(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(2, message{})
		o := Options{Type: Shared, Durable: true}
		a := h.join(o, 10)
		a.expect(t, 0, 1)
		other := h.join(o, 0)
		other.Redeliver([]uint64{0, 99})
		other.AckCumulative(Position{Offset: 1})
		other.Close()
		a.Redeliver([]uint64{1, 1})
		a.expect(t, 1)
		a.Close()
		got := h.join(o, 10).take()
		require.Equal(t, []Delivery{{Entry: h.entries[0]}, {Entry: h.entries[1], Redeliveries: 1}}, got)
	})
}

func TestUnackedLimits(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.rule(func(p *policy.Effective) { p.MaxUnackedPerConsumer, p.MaxUnackedPerSubscription = 2, 3 })
		h.fill(9, message{})
		a := h.join(Options{Type: Shared}, 100)
		a.expect(t, 0, 1)
		require.True(t, a.Stats().Consumers[0].Blocked)
		b := h.join(Options{Type: Shared}, 100)
		b.expect(t, 2)
		require.True(t, b.Stats().Blocked)
		a.ack(2)
		b.expect(t, 3)
		h.rule(func(p *policy.Effective) { p.MaxUnackedPerSubscription = 0 })
		b.expect(t, 4)
	})
}

func TestChunksStayTogether(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		a, b := h.join(Options{Type: Shared}, 1), h.join(Options{Type: Shared}, 100)
		x, y := message{uuid: "x"}, message{uuid: "y"}
		h.publish(x, y, x, y, x, y)
		a.expect(t, 0)
		b.expect(t, 1, 3, 5)
		a.Flow(1)
		a.expect(t, 2)
		a.Redeliver(nil)
		b.expect(t, 0, 2, 4)
	})
}

func TestANackOfOneChunkReturnsTheWholeMessage(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		c := h.join(Options{Type: Shared}, 100)
		x, y := message{uuid: "x"}, message{uuid: "y"}
		h.publish(x, y, x, message{}, y, x)
		c.expect(t, 0, 1, 2, 3, 4, 5)
		c.Redeliver([]uint64{5})
		c.expect(t, 0, 2, 5)
	})
}

func TestDelayedEntries(t *testing.T) {
	for _, kind := range []Type{Shared, KeyShared} {
		scenario(t, func(t *testing.T, h *topic) {
			now := time.Now().UnixMilli()
			h.publish(message{deliverAt: now + 3_600_000}, message{deliverAt: now + 1000}, message{deliverAt: math.MaxInt64}, message{})
			h.join(Options{Subscription: "exclusive"}, 10).expect(t, 0, 1, 2, 3)
			c := h.join(Options{Type: kind, Durable: true}, 10)
			c.expect(t, 3)
			require.EqualValues(t, 3, c.Stats().Delayed)
			time.Sleep(999 * time.Millisecond)
			c.expect(t)
			time.Sleep(time.Millisecond)
			c.expect(t, 1)
			c.ack(1, 3)
			c.Close()
			require.Nil(t, c.sub.timer)
			c = h.join(Options{Type: kind, Durable: true}, 10)
			time.Sleep(time.Hour - time.Second)
			c.expect(t, 0)
		})
	}
}

func TestScatteredRedeliveryReadsEachPartOnce(t *testing.T) {
	for _, gap := range []uint64{2, 50, 1000} {
		scenario(t, func(t *testing.T, h *topic) {
			h.fill(40_000, message{size: 100})
			c := h.join(Options{Type: Shared}, 40_000)
			require.Len(t, c.take(), 40_000)
			var again []uint64
			for offset := uint64(0); offset < 40_000; offset += gap {
				again = append(again, offset)
			}
			firstBytes := h.readBytes
			h.reads, h.readBytes = 0, 0
			c.Redeliver(again)
			for _, offset := range again {
				c.Flow(1)
				c.expect(t, offset)
			}
			require.LessOrEqual(t, h.reads, 40)
			require.Less(t, h.readBytes, firstBytes*11/10)
		})
	}
}

func TestKeyHashIsPulsars(t *testing.T) {
	// Murmur3 x86 32-bit with seed 0 gives 0x248bfa47 for "hello".
	require.EqualValues(t, 0xfa47, hashOf(message{key: "hello"}))
	require.EqualValues(t, 0xfa47, hashOf(message{key: "aGVsbG8=", base64: true}))
	require.Equal(t, hashOf(message{key: "producer-7"}), hashOf(message{sequence: 7}))
}

func TestStickyRanges(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		sticky := func(ranges ...HashRange) Options { return Options{Type: KeyShared, Sticky: true, Ranges: ranges} }
		h.publish(message{key: "b"}, message{key: "a"}, message{key: "b"})
		h.join(sticky(only("a")...), 10).expect(t, 1)
		for _, o := range []Options{
			sticky(), sticky(HashRange{0, 65535}), sticky(HashRange{5, 4}), sticky(HashRange{-1, 4}),
			sticky(HashRange{65535, 65536}), sticky(HashRange{3, 5}, HashRange{1, 3}), {Type: Shared, Ranges: only("b")},
		} {
			_, err := h.try(o)
			require.ErrorIs(t, err, ErrHashRanges)
		}
		_, err := h.try(Options{Type: KeyShared})
		require.ErrorIs(t, err, ErrConsumerBusy)
		h.join(sticky(only("b")...), 10).expect(t, 0, 2)
	})
}

// keysOf returns n keys that go to one of the consumers "a" and "b", which came second.
func keysOf(name string, n int) (keys []string) {
	split := owners{}.split([]*member{{Options: Options{Name: "a"}}, {Options: Options{Name: "b"}}})
	for i := 0; len(keys) < n; i++ {
		if key := fmt.Sprint("key", i); split.of(hashOf(message{key: key})).Name == name {
			keys = append(keys, key)
		}
	}
	return keys
}

func TestMovedKeyWaitsForItsFormerOwner(t *testing.T) {
	for _, outOfOrder := range []bool{false, true} {
		scenario(t, func(t *testing.T, h *topic) {
			keys := keysOf("b", 2)
			a := h.join(Options{Type: KeyShared, Name: "a", AllowOutOfOrder: outOfOrder}, 10)
			h.fill(2, message{key: keys[0]})
			a.expect(t, 0, 1)
			b := h.join(Options{Type: KeyShared, Name: "b", AllowOutOfOrder: outOfOrder}, 10)
			h.publish(message{key: keys[0]}, message{key: keys[1]})
			if outOfOrder {
				b.expect(t, 2, 3)
				return
			}
			b.expect(t, 3)
			a.Redeliver([]uint64{1})
			b.expect(t)
			a.ack(0)
			b.expect(t, 1, 2)
			a.expect(t)
		})
	}
}

func TestChunksFollowTheFirstWhenTheirKeyMoves(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		chunk := message{key: keysOf("b", 1)[0], uuid: "x"}
		a := h.join(Options{Type: KeyShared, Name: "a"}, 10)
		h.publish(chunk)
		a.expect(t, 0)
		b := h.join(Options{Type: KeyShared, Name: "b"}, 10)
		h.publish(chunk, chunk, message{key: chunk.key})
		a.expect(t, 1, 2)
		b.expect(t)
		a.ack(0, 1, 2)
		b.expect(t, 3)
	})
}

func TestSlowConsumerStopsOthersOnlyAtTheLookAhead(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.limit(func(l *limits) { l.lookAhead, l.queueBytes = 1000, 100_000 })
		slow, fast := h.join(Options{Type: KeyShared, Name: "a"}, 0), h.join(Options{Type: KeyShared, Name: "b"}, 5000)
		pair := []message{{key: keysOf("b", 1)[0], size: 500}, {key: keysOf("a", 1)[0], size: 500}}
		for range 2000 {
			h.publish(pair...)
		}
		require.Len(t, fast.take(), 1000)
		require.True(t, fast.Stats().Blocked)
		require.Less(t, slow.member.queue.bytes, 101_000)
		h.reads = 0
		for i := range uint64(2000) {
			slow.Flow(1)
			slow.expect(t, 2*i+1)
		}
		require.Len(t, fast.take(), 1000)
		require.Less(t, h.reads, 50)
	})
}

func TestSplitIsEvenAndMovesFewKeys(t *testing.T) {
	a, b := &member{}, &member{}
	members := []*member{a, b}
	split := owners{}.split(members[:1]).split(members)
	require.True(t, slices.Equal(owners{{HashRange{0, 32767}, b}, {HashRange{32768, 65535}, a}}, split))

	rng := rand.New(rand.NewPCG(1, 0))
	for range 100 {
		before, changed := split, &member{}
		if i := rng.IntN(len(members)); len(members) > 1 && rng.IntN(5) < 2 {
			changed = members[i]
			members = slices.Delete(members, i, i+1)
		} else {
			members = append(members, changed)
		}
		split = before.split(members)
		shares, next := map[*member]int32{}, int32(0)
		for _, arc := range split {
			require.Equal(t, next, arc.Start)
			next = arc.End + 1
			shares[arc.owner] += next - arc.Start
		}
		require.EqualValues(t, hashes, next)
		for _, m := range members {
			require.InDelta(t, hashes/len(members), shares[m], 1)
		}
		for hash := 0; hash < hashes; hash += 7 {
			if was, is := before.of(uint16(hash)), split.of(uint16(hash)); was != is && was != changed && is != changed {
				t.Fatalf("hash %d moved between two consumers that stayed", hash)
			}
		}
	}
}
