package subscription

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAttachRefusals(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		holder := h.join(Options{Durable: true, Name: "first"}, 0)
		_, err := h.try(Options{Durable: true})
		var busy *BusyError
		require.ErrorAs(t, err, &busy)
		require.ErrorIs(t, err, ErrConsumerBusy)
		require.ErrorContains(t, err, "first")
		require.Equal(t, []Sink{holder}, busy.Holders)
		holder.Close()
		holder.Close()

		h.join(Options{Durable: true, Type: Shared}, 0)
		_, err = h.try(Options{Durable: true, Type: Failover})
		require.ErrorIs(t, err, ErrConsumerBusy)
		_, err = h.try(Options{Type: Shared})
		require.ErrorIs(t, err, ErrInvalid)
		_, err = h.try(Options{Subscription: "new", Type: 9})
		require.ErrorIs(t, err, ErrInvalid)
		_, err = h.try(Options{Subscription: "new", MustExist: true})
		require.ErrorIs(t, err, ErrNotFound)
		require.ErrorIs(t, h.Create(t.Context(), "s", 0), ErrExists)
		require.ErrorIs(t, h.Create(t.Context(), "", 0), ErrInvalid)
		require.Len(t, h.Stats(), 1)
		require.Equal(t, 1, h.Consumers())
	})
}

func TestAnswersWaitUntilDurable(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(3, message{})
		h.holdSyncs = true
		// held checks that no request is answered before the host's answer.
		held := func(result error, requests ...func() error) {
			answers := make(chan error, len(requests))
			for _, request := range requests {
				go func() { answers <- request() }()
				synctest.Wait()
			}
			require.Empty(t, answers)
			for _, done := range h.heldSyncs {
				done(result)
			}
			h.heldSyncs = nil
			for range requests {
				require.ErrorIs(t, <-answers, result)
			}
		}
		var c *client
		attach := func() (err error) {
			c, err = h.try(Options{Durable: true, Start: Latest})
			return err
		}
		held(errors.New("disk failed"), attach)
		held(nil, attach)
		held(nil, func() error {
			receipt := make(chan error, 1)
			c.Sync(func(err error) { receipt <- err })
			return <-receipt
		})
		held(nil, func() error { return c.Seek(t.Context(), Position{Offset: 1}) }, attach)
		require.EqualValues(t, 1, c.Stats().Floor)
		held(nil, func() error { return c.Unsubscribe(t.Context(), false) })
		held(nil, func() error { return h.Create(t.Context(), "s", 0) })
	})
}

func TestSeekForgetsAcksAndDetaches(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(3, message{batch: 2})
		o := Options{Type: Shared, Durable: true}
		a, b := h.join(o, 0), h.join(o, 0)
		a.ack(0, 2)
		require.NoError(t, a.Seek(t.Context(), Position{Offset: 1, Unacked: []int64{0b10}}))
		require.Equal(t, []error{ErrSeek}, a.detached)
		require.Equal(t, []error{ErrSeek}, b.detached)
		b.ack(1)
		b.Sync(func(err error) { require.ErrorIs(t, err, ErrConsumerClosed) })
		require.ErrorIs(t, b.Seek(t.Context(), Position{}), ErrConsumerClosed)
		require.Equal(t, []Delivery{{Entry: h.entries[1], Unacked: []int64{0b10}}, {Entry: h.entries[2]}}, h.join(o, 9).take())
	})
}

func TestReaderOutlivesOnlyASeek(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		h.fill(3, message{})
		c := h.join(Options{Start: Latest}, 9)
		c.expect(t)
		_, holds := h.Floor()
		require.False(t, holds)
		require.NoError(t, c.Seek(t.Context(), Position{Offset: 2}))
		c.Close()
		c = h.join(Options{Start: Earliest}, 9)
		time.Sleep(2 * seekLinger)
		c.expect(t, 2)
		c.ack(2)
		require.Len(t, h.Stats(), 1)
		c.Close()
		require.Empty(t, h.Stats())

		require.NoError(t, h.join(Options{}, 0).Seek(t.Context(), Position{}))
		time.Sleep(seekLinger + time.Second)
		require.Empty(t, h.Stats())
		require.Empty(t, h.AppendChanges(nil))
		require.False(t, h.changed.Load())
	})
}

func TestDeletion(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		o := Options{Type: Shared, Durable: true}
		a, b := h.join(o, 0), h.join(o, 0)
		require.ErrorIs(t, h.Delete(t.Context(), "s", false), ErrConsumerBusy)
		require.ErrorIs(t, a.Unsubscribe(t.Context(), false), ErrConsumerBusy)
		require.NoError(t, a.Unsubscribe(t.Context(), true))
		require.Empty(t, a.detached)
		require.Equal(t, []error{ErrDeleted}, b.detached)
		require.Zero(t, h.Consumers())
		require.ErrorIs(t, h.Delete(t.Context(), "s", true), ErrNotFound)
	})
}

func TestCursorsMoveUpToTheStart(t *testing.T) {
	for _, kind := range []Type{Exclusive, Shared, KeyShared} {
		scenario(t, func(t *testing.T, h *topic) {
			h.fill(6, message{})
			c := h.join(Options{Type: kind, Durable: true}, 3)
			c.expect(t, 0, 1, 2)
			c.Redeliver([]uint64{1})
			h.start.Store(4)
			floor, _ := h.Floor()
			require.EqualValues(t, 4, floor)
			require.Zero(t, c.Stats().Unacked)
			c.Flow(9)
			c.expect(t, 4, 5)
		})
	}
}

func TestOffsetAtAndLast(t *testing.T) {
	scenario(t, func(t *testing.T, h *topic) {
		c := h.join(Options{}, 0)
		last, err := c.Last(t.Context())
		require.NoError(t, err)
		require.Equal(t, Last{}, last)
		for i := range int64(1000) {
			h.publish(message{published: 10 * (i / 2)})
		}
		h.start.Store(100)
		for at, want := range map[int64]uint64{0: 100, 1000: 200, 1001: 202, 4990: 998, 4991: 1000} {
			h.reads = 0
			offset, err := h.OffsetAt(t.Context(), at)
			require.NoError(t, err)
			require.Equal(t, want, offset)
			require.LessOrEqual(t, h.reads, 10)
		}
		last, err = c.Last(t.Context())
		require.NoError(t, err)
		require.Equal(t, Last{Found: true, Offset: 999, Floor: 100}, last)
	})
}
