package topic

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func refused(t *testing.T, topic *Topic, info ProducerInfo, want error) {
	t.Helper()
	_, err := topic.AttachProducer(info, &client{})
	require.ErrorIs(t, err, want)
}

func (c *client) close() {
	closed := make(chan struct{})
	c.Close(func() { close(closed) })
	receive(c.t, closed)
}

func (c *client) expectEpoch(epoch uint64) *client {
	c.t.Helper()
	require.Equal(c.t, Grant{LastSequence: -1, TopicEpoch: epoch}, receive(c.t, c.grants))
	return c
}

func waiting(t *testing.T, topic *Topic, name string, epoch uint64) *client {
	t.Helper()
	c := attachAs(t, topic, ProducerInfo{Name: name, Access: WaitForExclusive, TopicEpoch: epoch})
	require.True(t, receive(t, c.grants).Queued)
	return c
}

func TestExclusiveProducersTakeTurns(t *testing.T) {
	topic := newRig(t).takeOver("a")
	shared := attach(t, topic, "shared").expectEpoch(0)
	refused(t, topic, ProducerInfo{Name: "x", Access: Exclusive}, ErrFenced)
	first, quitter, second := waiting(t, topic, "leader", 0), waiting(t, topic, "q", 0), waiting(t, topic, "leader", 0)
	refused(t, topic, ProducerInfo{Name: "other"}, ErrProducerBusy)
	first.Publish([]Send{send(0, "out of turn")})
	quitter.Abandon()
	require.Len(t, topic.Producers(), 3)

	shared.close()
	first.expectEpoch(1).publish(send(0, "first"))
	refused(t, topic, ProducerInfo{Name: "x", Access: Exclusive}, ErrFenced)
	refused(t, topic, ProducerInfo{Name: "leader", Epoch: 9, Generated: true}, ErrProducerBusy)
	first.Abandon()
	second.expectEpoch(2).publish(send(0, "second"))
	refused(t, topic, ProducerInfo{Name: "leader", Access: WaitForExclusive, TopicEpoch: 1}, ErrFenced)

	again := attachAs(t, topic, ProducerInfo{Name: "leader", Access: Exclusive, TopicEpoch: 2}).expectEpoch(2)
	require.ErrorIs(t, receive(t, second.detached), ErrProducerBusy, "a reconnect replaces its own stale registration")
	again.Abandon()
	attachAs(t, topic, ProducerInfo{Name: "leader", Access: Exclusive, TopicEpoch: 2}).expectEpoch(2).close()

	shared = attach(t, topic, "shared")
	newcomer, former := waiting(t, topic, "new", 0), waiting(t, topic, "leader", 2)
	shared.close()
	newcomer.expectEpoch(3).close()
	require.ErrorIs(t, receive(t, former.detached), ErrFenced, "another had the topic while it waited")
	require.Equal(t, []string{"first", "second"}, payloads(t, topic))
}

func TestFencing(t *testing.T) {
	r := newRig(t)
	topic := r.takeOver("a")
	old := attachAs(t, topic, ProducerInfo{Name: "p", Access: Exclusive}).expectEpoch(1)
	queued := waiting(t, topic, "q", 0)
	r.pause()
	old.Publish([]Send{send(0, "before")})
	usurper := attachAs(t, topic, ProducerInfo{Name: "p", Access: ExclusiveWithFencing})
	old.Publish([]Send{send(1, "after")})
	require.Empty(t, usurper.grants, "the epoch is not durable yet")
	r.resume()
	usurper.expectEpoch(2)
	require.ErrorIs(t, receive(t, queued.detached), ErrFenced)
	require.ErrorIs(t, receive(t, old.detached), ErrFenced)
	require.Len(t, old.receipts, 1)

	refused(t, topic, ProducerInfo{Name: "p", Access: ExclusiveWithFencing, TopicEpoch: 1}, ErrFenced)
	usurper.publish(send(0, "usurper"))
	require.Equal(t, []string{"before", "usurper"}, payloads(t, topic))
}

func TestAnExclusiveProducerKeepsItsPlaceThroughATakeover(t *testing.T) {
	r := newRig(t)
	holder := ProducerInfo{Name: "p", Access: Exclusive}
	attachAs(t, r.takeOver("a"), holder).expectEpoch(1)
	holder.TopicEpoch = 1

	// reserved takes the topic over, and stops the clock of its reservation.
	reserved := func(node string) *Topic {
		topic := r.takeOver(node)
		topic.access.reservation.Stop()
		return topic
	}
	topic := reserved("b")
	refused(t, topic, ProducerInfo{Name: "shared"}, ErrProducerBusy)
	queued := waiting(t, topic, "q", 0)
	attachAs(t, topic, holder).expectEpoch(1).publish(send(0, "still mine"))
	require.Empty(t, queued.grants)
	checkpointNow(t, topic)

	topic = reserved("c")
	queued = waiting(t, topic, "q", 0)
	topic.access.reservation.Reset(0)
	queued.expectEpoch(2).close()
	checkpointNow(t, topic)

	topic = r.takeOver("d")
	refused(t, topic, holder, ErrFenced)
	attach(t, topic, "shared").publish(send(0, "free"))
}
