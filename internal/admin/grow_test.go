package admin_test

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"
)

func TestNewPartitionsKeepMessagesForSubscriptions(t *testing.T) {
	t.Parallel()
	n, api := startCluster(t, "east")
	c := must(pulsar.NewClient(pulsar.ClientOptions{URL: n.ServiceURL(), Logger: pulsarlog.DefaultNopLogger()}))
	defer c.Close()
	topics, split, added := api.Topics(), topicNamed("split"), topicNamed("split-partition-2")
	require.NoError(t, topics.Create(split, 2))
	options := pulsar.ConsumerOptions{Topic: "split", SubscriptionName: "s", SubscriptionProperties: map[string]string{"a": "b"}}
	must(c.Subscribe(options)).Close()
	reader := must(c.CreateReader(pulsar.ReaderOptions{Topic: "split-partition-0", StartMessageID: pulsar.LatestMessageID()}))
	defer reader.Close()

	require.NoError(t, topics.Update(split, 3))
	require.Equal(t, []string{"s"}, must(api.Subscriptions().List(added)))
	require.Equal(t, options.SubscriptionProperties, must(topics.GetStats(added)).Subscriptions["s"].SubscriptionProperties)

	require.NoError(t, api.Subscriptions().Delete(added, "s"))
	must(must(c.CreateProducer(pulsar.ProducerOptions{Topic: added.String()})).Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte("early")}))
	require.NoError(t, topics.Update(split, 3))
	require.EqualValues(t, 1, must(topics.GetStats(added)).Subscriptions["s"].MsgBacklog)
	require.Equal(t, "early", string(must(must(c.Subscribe(options)).Receive(t.Context())).Payload()))
}
