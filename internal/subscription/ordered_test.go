package subscription

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPermitsCountMessages(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(3, message{batch: 10})
		c := h.join(Options{}, 0)
		c.expect(t)
		c.Flow(1)
		c.expect(t, 0)
		c.Flow(9)
		c.expect(t)
		c.Flow(100)
		c.expect(t, 1, 2)
		h.publish(message{})
		c.expect(t, 3)
		require.EqualValues(t, 79, c.Stats().Consumers[0].Permits)
		require.EqualValues(t, 31, c.Stats().MessagesOut)
	})
}

func TestFullSinkPausesUntilResumed(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		c := h.join(Options{}, 100)
		c.setRoom(1500)
		h.fill(4, message{size: 1000})
		c.expect(t, 0, 1)
		c.setRoom(1)
		c.expect(t, 2)
	})
}

func TestSinkIsSilentBeforeStart(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.publish(message{})
		c, err := h.try(Options{Type: Failover})
		require.NoError(t, err)
		c.Flow(1)
		c.expect(t)
		moved := errors.New("moved")
		h.Close(moved)
		require.Empty(t, c.notices)
		require.Empty(t, c.detached)
		c.Start()
		require.Equal(t, []error{moved}, c.detached)
		require.Zero(t, h.Consumers())
		_, err = h.try(Options{})
		require.ErrorIs(t, err, moved)
	})
}

func TestRewindSkipsAcksAndStampsTheEpoch(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(5, message{batch: 4})
		c := h.join(Options{Epoch: 1}, 20)
		require.EqualValues(t, 1, c.take()[0].Epoch)
		c.AckCumulative(Position{Offset: 1, Unacked: []int64{0b1100}})
		c.Ack([]Position{{Offset: 2, Unacked: nil}, {Offset: 3, Unacked: []int64{-1 << 4, 1}}, {Offset: 5, Unacked: nil}})
		c.AckCumulative(Position{Offset: 5})
		c.RedeliverAll(2)
		c.Flow(3)
		got := c.take()
		require.Equal(t, []Delivery{
			{Entry: h.entries[1], Unacked: []int64{0b1100}, Epoch: 2},
			{Entry: h.entries[4], Epoch: 2},
		}, got, "entry 3 has unacked bits only beyond its size")
		require.EqualValues(t, 2, c.Stats().Backlog)

		h.publish(message{})
		c.Flow(10)
		c.expect(t, 5)
	})
}

func TestFailover(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(3, message{})
		b := h.join(Options{Type: Failover, Name: "b", Partition: 2}, 10)
		b.expect(t, 0, 1, 2)
		low := h.join(Options{Type: Failover, Name: "0", Partition: 2, Priority: 1}, 10)
		a := h.join(Options{Type: Failover, Name: "a", Partition: 2}, 10)
		a.expect(t)
		b.ack(0)
		time.Sleep(failoverGrace)
		a.expect(t, 1, 2)
		b.Redeliver(nil)
		a.expect(t)

		a.ack(1)
		a.Close()
		b.expect(t, 2)
		low.expect(t)
		require.Equal(t, []bool{true}, a.notices)
		require.Equal(t, []bool{true, false, true}, b.notices)
		require.Equal(t, []bool{false, false, false}, low.notices)
	})
}

func TestFailoverWithoutPartitionsKeepsTheFirst(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.join(Options{Type: Failover, Name: "z", Partition: -1}, 1)
		c := h.join(Options{Type: Failover, Name: "a", Partition: -1}, 1)
		require.Equal(t, "z", c.Stats().ActiveConsumer)
	})
}

func TestHashRangeReader(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.publish(message{key: "b"}, message{key: "a", batch: 3})
		h.fill(50, message{key: "b"})
		c := h.join(Options{Ranges: only("a")}, 4)
		c.expect(t, 1)
		last, err := c.Last(t.Context())
		require.NoError(t, err)
		require.Equal(t, Last{Found: true, Offset: 1, BatchSize: 3, Floor: 1}, last)
		c.ack(1)
		require.Zero(t, c.Stats().Backlog)

		last, err = h.join(Options{Subscription: "c", Ranges: only("c")}, 0).Last(t.Context())
		require.NoError(t, err)
		require.False(t, last.Found)
	})
}

func TestSinglePermitsShareReads(t *testing.T) {
	for _, kind := range []Type{Exclusive, Shared, KeyShared} {
		scenario(t, func(t *testing.T, h *topic) {
			h.fill(2000, message{size: 1000})
			c := h.join(Options{Type: kind}, 0)
			for offset := range uint64(1000) {
				c.Flow(1)
				c.expect(t, offset)
			}
			require.Less(t, h.reads, 25)
			require.Less(t, h.readBytes, 1_200_000)
		})
	}
}

func TestFailedReadsAreRetriedWithBackoff(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.readError = errors.New("store is away")
		h.publish(message{})
		c := h.join(Options{}, 1)
		time.Sleep(time.Minute)
		c.expect(t)
		require.Less(t, h.reads, 50)
		h.locked(func() { h.readError = nil })
		time.Sleep(maxBackoff)
		c.expect(t, 0)
	})
}

func TestIdleSubscriptionHoldsNothing(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		c := h.join(Options{Type: Shared, Durable: true}, 10)
		h.publish(message{deliverAt: time.Now().UnixMilli() + 5})
		time.Sleep(time.Second)
		synctest.Wait()
		require.Equal(t, hungry, c.sub.state.Load())
		require.Nil(t, c.sub.timer)
		require.Nil(t, c.sub.dispatcher.ahead)
		c.Close()
		require.Nil(t, c.sub.dispatcher)
	})
}
