package link_test

import (
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"
)

func TestOnlyCommittedMessagesCross(t *testing.T) {
	a, b := newWorld(t).pair()
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: a.node.ServiceURL(), EnableTransaction: true, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	defer client.Close()
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: "t", DisableBatching: true})
	require.NoError(t, err)
	sendInTxn := func(payload string) pulsar.Transaction {
		txn, err := client.NewTransaction(5 * time.Minute)
		require.NoError(t, err)
		_, err = producer.Send(a.ctx(), &pulsar.ProducerMessage{Payload: []byte(payload), Transaction: txn})
		require.NoError(t, err)
		return txn
	}
	a.publish("t", "before")
	committed, aborted := sendInTxn("committed"), sendInTxn("aborted")
	a.publish("t", "after")
	require.NoError(t, aborted.Abort(a.ctx()))
	b.awaitEntries("t", 1)

	// The link starts again while entries are held back.
	b.stop()
	b.start()
	a.awaitCopied("b")
	require.Equal(t, []string{"before"}, b.read("t"))

	require.NoError(t, committed.Commit(a.ctx()))
	b.awaitEntries("t", 3)
	require.Equal(t, []string{"before", "committed", "after"}, b.read("t"))
}
