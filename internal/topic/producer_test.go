package topic

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestResentFramesAreStoredOnce(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	first := attach(t, topic, "p")
	first.publish(send(0, "zero"), send(1, "one"), send(2, "two"))
	first.Abandon()

	again := attach(t, topic, "p")
	require.Equal(t, []uint64{1, 2, 3}, again.publish(send(1, "one"), send(2, "two"), send(3, "three")))

	topic = r.takeOver("b")
	require.Equal(t, []uint64{2, 3, 4}, attach(t, topic, "p").publish(send(2, "two"), send(3, "three"), send(4, "four")))
	require.Equal(t, []string{"zero", "one", "two", "three", "four"}, payloads(t, topic))
}

// The Go client closes a producer whose registration has timed out, and registers again.
func TestARegistrationThatIsGivenUpForgetsNothing(t *testing.T) {
	topic := newRig(t).takeOver("a")
	giveUp := func(p *Producer) {
		closed := make(chan struct{})
		p.Close(func() { close(closed) })
		receive(t, closed)
	}
	p := attach(t, topic, "p")
	p.publish(send(0, "zero"))
	p.Abandon()
	giveUp(attach(t, topic, "p").Producer)

	p = attach(t, topic, "p")
	p.publish(send(0, "zero"), send(1, "one"))
	p.Repeat()
	giveUp(p.Producer)

	attach(t, topic, "p").publish(send(1, "one"), send(2, "two"))
	require.Equal(t, []string{"zero", "one", "two"}, payloads(t, topic))
}

func TestOnlyResentFramesAreDropped(t *testing.T) {
	topic := newRig(t).takeOver("a")
	p := attach(t, topic, "p")
	p.publish(send(7, "same"), send(7, "same"))
	p.Abandon()
	attach(t, topic, "other").publish(send(7, "same"))

	p = attach(t, topic, "p")
	p.publish(send(7, "new under an old sequence id"), send(7, "same"))
	closed := make(chan struct{})
	p.Close(func() { close(closed) })
	receive(t, closed)
	attach(t, topic, "p").publish(send(7, "same"))

	require.Equal(t, []string{"same", "same", "same", "new under an old sequence id", "same", "same"}, payloads(t, topic))
}

func TestSettledEntriesAreForgotten(t *testing.T) {
	topic := newRig(t).takeOver("a")
	p := attach(t, topic, "p")
	p.publish(send(0, "a"), send(1, "b"), send(2, "c"))
	p.Settle(2)
	require.Equal(t, 1, p.trail.sent.Len())
	p.Settle(3)
	p.Abandon()
	require.Empty(t, topic.state.trails)
}

// A client sees some of its receipts, and after each broken connection or
// takeover resends the rest.
func TestExactlyOnceThroughReconnectsAndTakeovers(t *testing.T) {
	r := newRig(t)
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	small := func(o *Options) { o.SegmentBytes = 200 << 10 }
	topic := r.takeOver("0", small)
	var want []string
	var pending []Send
	for round := range 60 {
		p := attach(t, topic, "p")
		for range random.IntN(50) {
			want = append(want, fmt.Sprint(len(want), strings.Repeat("x", random.IntN(8000))))
			pending = append(pending, send(random.Uint64N(4), want[len(want)-1]))
		}
		for rest := pending; len(rest) > 0; {
			n := 1 + random.IntN(len(rest))
			p.Publish(rest[:n])
			rest = rest[n:]
		}
		seen := random.IntN(len(pending) + 1)
		for i := range seen {
			require.EqualValues(t, len(want)-len(pending)+i, receive(t, p.receipts).Offset)
		}
		p.Settle(random.Uint64N(uint64(seen) + 1))
		if pending = pending[seen:]; random.IntN(3) == 0 {
			topic = r.takeOver(fmt.Sprint(round+1), small)
		} else {
			p.Abandon()
		}
	}
	attach(t, topic, "p").publish(pending...)
	require.Equal(t, want, payloads(t, topic))
}

func TestNothingIsAckedOrReadableBeforeItIsSynced(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	p := attach(t, topic, "p")
	r.pause()
	p.Publish([]Send{send(0, "early")})
	p.Abandon()
	again := attach(t, topic, "p")
	again.Publish([]Send{send(0, "early")})
	require.Empty(t, again.receipts)
	require.Empty(t, payloads(t, topic))

	r.resume()
	require.Zero(t, receive(t, again.receipts).Offset)
	require.Empty(t, p.receipts)
	require.Equal(t, []string{"early"}, payloads(t, topic))
}

func TestAProducerThatFillsMemoryIsClosed(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	p := attach(t, topic, "p")
	r.pause()
	for i := range uint64(8) {
		p.Publish([]Send{send(i, strings.Repeat("x", 1<<20))})
	}
	require.ErrorIs(t, receive(t, p.detached), ErrOverloaded)

	r.resume()
	attach(t, topic, "q").publish(send(0, "later"))
	require.Len(t, payloads(t, topic), 4, "three megabytes fit the topic's share, and none after the refused one is stored")
}

func TestAFullDiskRefusesProducers(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	p := attach(t, topic, "p")
	r.full.Store(true)
	p.Publish([]Send{send(0, "refused")})
	require.ErrorIs(t, receive(t, p.detached), ErrFull)
	_, err := topic.AttachProducer(ProducerInfo{Name: "p"}, p)
	require.ErrorIs(t, err, ErrFull)

	r.full.Store(false)
	attach(t, topic, "p").publish(send(0, "taken"))
	require.Equal(t, []string{"taken"}, payloads(t, topic))
}

func TestProducerNames(t *testing.T) {
	topic := newRig(t).takeOver("a")
	holder := &client{detached: make(chan error, 1)}
	_, err := topic.AttachProducer(ProducerInfo{Name: "p", Address: "10.0.0.1:1"}, holder)
	require.NoError(t, err)
	for _, rival := range []ProducerInfo{{Name: "p", Address: "10.0.0.1:2"}, {Name: "p", Address: "10.0.0.2:1", Epoch: 5}} {
		_, err = topic.AttachProducer(rival, &client{})
		require.ErrorIs(t, err, ErrProducerBusy)
	}
	_, err = topic.AttachProducer(ProducerInfo{Name: "p", Address: "10.0.0.1:3", Epoch: 1}, &client{detached: make(chan error, 1)})
	require.NoError(t, err, "the holder's own reconnect")
	require.ErrorIs(t, receive(t, holder.detached), ErrProducerBusy)
}

func TestNothingIsAckedBelowTheDurabilityAskedFor(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	p := attach(t, topic, "p")
	r.regions.Store(2)
	topic.broker.Review()
	require.Eventually(t, func() bool { return topic.log.Stall().Reason != nil }, patient, time.Millisecond)
	require.ErrorContains(t, topic.log.Stall().Reason, "raised")
	p.Publish([]Send{send(0, "waits")})
	require.Never(t, func() bool { return len(p.receipts) > 0 }, 300*time.Millisecond, time.Millisecond)

	r.regions.Store(1)
	require.Zero(t, receive(t, p.receipts).Offset)
}
