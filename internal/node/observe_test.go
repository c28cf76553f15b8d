package node

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func probe(t require.TestingT, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func TestMetricsAndAuditFollowATopicThatMoves(t *testing.T) {
	t.Parallel()
	const name, subscription = names.Topic("persistent://public/default/watched"), `a"b\c} 1`
	ctx, first := t.Context(), found(t, "east-1")
	second := join(t, first, "east-2")
	api := client.New(first.AdminURL())
	require.NoError(t, api.CreateTopic(ctx, name, 0))
	require.NoError(t, first.pilot.Pause(ctx))
	moveTo := func(n *Node) {
		eventually(t, func(c *assert.CollectT) { require.NoError(c, api.MoveTopic(ctx, name, n.self.Name)) })
	}
	moveTo(first)
	clients := connect(t, first)
	publish := func(count int) {
		producer, err := clients.CreateProducer(pulsar.ProducerOptions{Topic: string(name), DisableBatching: true})
		require.NoError(t, err)
		defer producer.Close()
		for range count {
			_, err = producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte("hush")})
			require.NoError(t, err)
		}
	}
	const inNamespace = `{cluster="standalone",namespace="public/default"} `
	publish(3)
	moveTo(second)
	publish(2)
	began := time.Now()
	require.NoError(t, api.Unload(ctx, name)) // The first node passes it on.
	consumer, err := clients.Subscribe(pulsar.ConsumerOptions{
		Topic: string(name), SubscriptionName: subscription, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
	})
	require.NoError(t, err)
	for range 5 {
		_, err := consumer.Receive(ctx)
		require.NoError(t, err)
	}
	for _, line := range []string{"pulsar_in_messages_total%s3\n", "pulsar_topics_count%s0\n", "pulsar_msg_backlog%s0\n"} {
		require.Contains(t, metricsOf(t, first), fmt.Sprintf(line, inNamespace))
	}
	for _, line := range []string{"pulsar_in_messages_total%s2\n", "pulsar_out_messages_total%s5\n", "pulsar_msg_backlog%s5\n", "pulsar_consumers_count%s1\n"} {
		require.Contains(t, metricsOf(t, second), fmt.Sprintf(line, inNamespace))
	}
	require.NotContains(t, metricsOf(t, second), "watched")
	require.Regexp(t, `pulsar_subscription_back_log{.*subscription=`+regexp.QuoteMeta(`"a\"b\\c} 1"`)+`.*} 5\n`,
		probe(t, second.AdminURL()+"/metrics?topics=public/default/wat"))
	require.NotContains(t, probe(t, second.AdminURL()+"/metrics?topics=public/other"), "watched")

	require.NoError(t, consumer.SeekByTime(time.Unix(1, 0)))
	eventually(t, func(c *assert.CollectT) { require.NoError(c, consumer.Unsubscribe()) })
	page, err := api.Audit(ctx, audit.Query{Since: began, Limit: 100})
	require.NoError(t, err)
	var records []string
	for _, r := range page.Records {
		records = append(records, strings.Join([]string{r.Node, r.Method, string(r.Outcome)}, " "))
	}
	require.Equal(t, []string{"east-1 PUT done", "east-2 SEEK done", "east-2 UNSUBSCRIBE done"}, records)

	for i := range topic.MaxCounted + 50 {
		second.broker.NewMeter(names.Topic(fmt.Sprintf("persistent://public/n%d/t", i)), 0).Consumed(topic.Flow{}, 1)
	}
	require.LessOrEqual(t, strings.Count(metricsOf(t, second), "\npulsar_topics_count{"), topic.MaxCounted+1)

	require.NoError(t, second.Close())
	require.Equal(t, "stopping", second.unready())
	require.Equal(t, "200 ok", probe(t, first.AdminURL()+admin.ReadyPath))
	page, err = api.Audit(ctx, audit.Query{Since: began, Limit: 100})
	require.NoError(t, err)
	require.Equal(t, []string{"east-2"}, page.Missing)
}

func TestANodeThatWaitsIsAliveAndNotReady(t *testing.T) {
	t.Parallel()
	n := &Node{config: configFor(t, "east-1"), dir: &dataDir{}}
	n.logger = n.config.Logger
	require.NoError(t, n.listen(t.Context()))
	require.NoError(t, n.answerProbes(t.Context()))
	defer func() { require.NoError(t, n.runClosers()) }()
	require.Equal(t, "200 ok", probe(t, n.AdminURL()+admin.LivePath))
	require.Equal(t, `503 {"reason":"starting"}`, probe(t, n.AdminURL()+admin.ReadyPath))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := client.New(n.AdminURL()).Status(ctx)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestStarvationIsANoticeUntilItLasts(t *testing.T) {
	report, began := &netmap.Report{Starved: 0.9}, time.Now()
	c := starvation(nil, report, began)
	require.True(t, health.Healthy([]health.Condition{*starvation(c, report, began.Add(time.Minute))}))
	require.False(t, health.Healthy([]health.Condition{*starvation(c, report, began.Add(starvedTooLong))}))
}
