package pulsar_test

import (
	"testing"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"
)

func TestGoConsumerGoesOnAfterARefusedSeek(t *testing.T) {
	t.Parallel()
	r, topic := newRig(t), "persistent://public/default/refused-seek"
	consumer := newConsumer(t, r.client, client.ConsumerOptions{Topic: topic, AckWithResponse: true})
	ids := publish(t, newProducer(t, r.client, client.ProducerOptions{Topic: topic, DisableBatching: true}), texts(0, 5))
	require.NoError(t, consumer.Ack(take(t, consumer.Receive, 1)[0]))

	require.ErrorContains(t, consumer.Seek(client.NewMessageID(ids[0].LedgerID(), 999, -1, 0)), "is not from "+topic)
	require.Equal(t, texts(1, 5), payloads(take(t, consumer.Receive, 4)))
}
