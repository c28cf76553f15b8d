package admin_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func TestMessagesAndCursors(t *testing.T) {
	t.Parallel()
	n, api := startCluster(t, "east")
	c := must(pulsar.NewClient(pulsar.ClientOptions{URL: n.ServiceURL(), Logger: pulsarlog.DefaultNopLogger()}))
	defer c.Close()
	ctx, topics, subs, name := t.Context(), api.Topics(), api.Subscriptions(), topicNamed("t")
	ask := func(method, path, body string, status int) (string, http.Header) {
		t.Helper()
		url := n.AdminURL() + "/admin/v2/persistent/public/default/" + path
		response := must(http.DefaultClient.Do(must(http.NewRequestWithContext(ctx, method, url, strings.NewReader(body)))))
		reply := string(must(io.ReadAll(response.Body)))
		require.NoError(t, response.Body.Close())
		require.Equal(t, status, response.StatusCode, "%s %s: %s", method, path, reply)
		return reply, response.Header
	}
	answer := func(method, path, body string) string {
		t.Helper()
		reply, _ := ask(method, path, body, http.StatusOK)
		return strings.TrimSpace(reply)
	}

	require.NoError(t, subs.Create(name, "s", utils.Earliest), "it creates the topic too")
	require.EqualValues(t, -1, must(topics.GetLastMessageID(name)).EntryID)
	ask("GET", "t/examinemessage", "", http.StatusPreconditionFailed)

	const text = "é\r\nX-Evil: \x00😀 "
	single := must(c.CreateProducer(pulsar.ProducerOptions{Topic: "t", DisableBatching: true, CompressionType: pulsar.ZSTD}))
	var ids []pulsar.MessageID
	for i := range 4 {
		ids = append(ids, must(single.Send(ctx, &pulsar.ProducerMessage{Payload: fmt.Append(nil, i), Key: text, Properties: map[string]string{text: text}})))
	}
	batching := must(c.CreateProducer(pulsar.ProducerOptions{Topic: "t", BatchingMaxPublishDelay: time.Hour, CompressionType: pulsar.LZ4}))
	for i := 4; i < 7; i++ {
		batching.SendAsync(ctx, &pulsar.ProducerMessage{Payload: fmt.Append(nil, i)}, nil)
	}
	require.NoError(t, batching.FlushWithCtx(ctx))
	ledger := ids[0].LedgerID()
	at := func(entry int, more string) string {
		return fmt.Sprintf(`{"ledgerId": %d, "entryId": %d%s}`, ledger, entry, more)
	}

	peeked := must(subs.PeekMessages(name, "s", 7))
	for i, m := range peeked {
		require.Equal(t, fmt.Sprint(i), string(m.Payload))
	}
	require.Equal(t, text, peeked[0].Properties[text])
	payload, header := ask("GET", "t/examinemessage?initialPosition=latest&messagePosition=2", "", http.StatusOK)
	require.Equal(t, "3", payload)
	require.Empty(t, header.Get("X-Evil"))
	require.Equal(t, base64.StdEncoding.EncodeToString([]byte(text)), header.Get("X-Pulsar-partition-key"))
	require.Equal(t, "true", header.Get("X-Pulsar-partition-key-b64-encoded"))
	require.Len(t, must(subs.GetMessagesByID(name, ledger, 4)), 3)
	require.JSONEq(t, at(4, `, "partitionIndex": -1, "batchIndex": 2`), answer("GET", "t/lastMessageId", ""))
	for _, path := range []string{"t/subscription/s/position/6", fmt.Sprintf("t/ledger/%d/entry/5", ledger)} {
		ask("GET", path, "", http.StatusNotFound)
	}

	require.Equal(t, "0", answer("GET", "t/subscription/new/position/1", ""))

	consumer := must(c.Subscribe(pulsar.ConsumerOptions{Topic: "t", SubscriptionName: "s", Type: pulsar.Shared, AckWithResponse: true}))
	require.NoError(t, consumer.AckID(ids[2]))
	consumer.Close()
	cursor := must(topics.GetInternalStats(name)).Cursors["s"]
	require.Equal(t, fmt.Sprintf("%d:-1", ledger), cursor.MarkDeletePosition)
	require.Equal(t, fmt.Sprintf("[(%d:1..%[1]d:2]]", ledger), cursor.IndividuallyDeletedMessages)
	require.Len(t, must(topics.GetInternalInfo(name)).Cursors["s"].IndividualDeletedMessages, 1)
	require.Contains(t, answer("POST", "t/subscription/s/analyzeBacklog", ""), `"entries":4,"messages":6`)
	require.Contains(t, answer("GET", "t/backlog", ""), `"messageBacklog":9`)

	var stats client.TopicStats
	require.NoError(t, json.Unmarshal([]byte(answer("GET", "t/stats?getEarliestTimeInBacklog=true&subscriptionBacklogSize=false", "")), &stats))
	require.EqualValues(t, stats.BytesIn, stats.BacklogSize)
	require.Equal(t, fmt.Sprint(stats.BytesIn), answer("PUT", "t/backlogSize", at(0, "")))
	require.EqualValues(t, -1, stats.Subscriptions["s"].BacklogSize)
	require.Positive(t, stats.Subscriptions["s"].BacklogPublished)

	ask("POST", "t/subscription/s/expireMessages", at(1, ""), http.StatusNoContent)
	require.Equal(t, "3", answer("GET", "t/subscription/s/position/1", ""))
	ask("POST", "t/subscription/s/resetcursor", "", http.StatusBadRequest)
	ask("POST", "t/subscription/s/resetcursor", at(4, `, "batchIndex": 0, "excluded": true`), http.StatusNoContent)
	consumer = must(c.Subscribe(pulsar.ConsumerOptions{Topic: "t", SubscriptionName: "s", EnableBatchIndexAcknowledgment: true}))
	require.Equal(t, "5", string(must(consumer.Receive(ctx)).Payload()))
	consumer.Close()

	// A shadow topic has cursors of its own, and cannot change its source.
	require.NoError(t, client.New(n.AdminURL()).CreateShadowTopic(ctx, names.TopicAt("public/default/ro"), names.TopicAt("public/default/t")))
	require.NoError(t, subs.Create(topicNamed("ro"), "s", utils.Earliest))
	require.NoError(t, subs.SkipMessages(topicNamed("ro"), "s", 1))
	require.Equal(t, "1", answer("GET", "ro/subscription/s/position/1", ""))
	require.EqualValues(t, 1, must(topics.GetStats(name)).Subscriptions["s"].MsgBacklog)
	ask("DELETE", "ro/truncate", "", http.StatusMethodNotAllowed)
	ask("POST", "ro/terminate", "", http.StatusMethodNotAllowed)

	require.NoError(t, topics.Create(topicNamed("split"), 2))
	ask("POST", "split/terminate", "", http.StatusMethodNotAllowed)
	ask("GET", "split/subscription/s/position/1", "", http.StatusMethodNotAllowed)
	ask("GET", "split/stats", "", http.StatusNotFound)
	require.EqualValues(t, 4, must(topics.Terminate(name)).EntryID)
}

func TestReplicationStats(t *testing.T) {
	t.Parallel()
	east, eastAPI := startCluster(t, "east")
	west, westAPI := startCluster(t, "west")
	const ns = "public/default"
	must(client.New(west.AdminURL()).Accept(t.Context(), must(client.New(east.AdminURL()).Invite(t.Context(), []string{ns}))))
	require.NoError(t, eastAPI.Namespaces().SetNamespaceReplicationClusters(ns, []string{"east", "west"}))
	c := must(pulsar.NewClient(pulsar.ClientOptions{URL: east.ServiceURL(), Logger: pulsarlog.DefaultNopLogger()}))
	defer c.Close()
	p := must(c.CreateProducer(pulsar.ProducerOptions{Topic: "t"}))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		must(p.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte("x")}))
		out := must(eastAPI.Topics().GetStats(topicNamed("t"))).Replication["west"]
		require.True(c, out.Connected)
		require.Positive(c, out.MsgRateOut)
		in, err := westAPI.Topics().GetStats(topicNamed("t"))
		require.NoError(c, err)
		require.Positive(c, in.Replication["east"].MsgThroughputIn)
	}, time.Minute, 20*time.Millisecond)

	require.NoError(t, west.Close())
	must(p.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte("x")}))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		out := must(eastAPI.Topics().GetStats(topicNamed("t"))).Replication["west"]
		require.False(c, out.Connected)
		require.Positive(c, out.ReplicationBacklog)
	}, time.Minute, 20*time.Millisecond)
}
