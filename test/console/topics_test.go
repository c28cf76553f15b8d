//go:build operate

package console_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T, n *node.Node) pulsar.Client {
	c := must(pulsar.NewClient(pulsar.ClientOptions{URL: n.ServiceURL(), Logger: pulsarlog.DefaultNopLogger()}))
	t.Cleanup(c.Close)
	return c
}

func pageOf(kind string, topic names.Topic) string {
	return "/" + kind + "/" + url.PathEscape(string(topic))
}

// onlyText checks that no name or payload has become an element.
func (b *tab) onlyText() {
	b.t.Helper()
	require.Zero(b.t, eval[int](b, `document.querySelectorAll(":is(#page, dialog, #toasts) img").length`))
}

func TestTopicsInThreeRegions(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first := nodetest.Start(t, func(c *node.Config) { c.Cluster, c.Name, c.Region = "world", "virginia-1", "us-east" })
	api := client.New(first.AdminURL())
	join := func(name, region string) *node.Node {
		token := must(api.JoinToken(ctx, time.Hour))
		return nodetest.Start(t, func(c *node.Config) { c.Cluster, c.Name, c.Region, c.Join = "", name, region, token.Token })
	}
	far := join("frankfurt-1", "eu-central")
	join("oregon-1", "us-west")

	const orders, odd, clicks = "persistent://public/default/orders", "persistent://public/default/" + markup, "persistent://public/default/clicks"
	require.NoError(t, api.CreateTopic(ctx, clicks, 30))
	for i := range 27 {
		require.NoError(t, api.CreateTopic(ctx, names.Topic(fmt.Sprintf("persistent://public/default/sensor-%02d", i)), 0))
	}
	const oddSubscription = markup + " 100%/+."
	require.NoError(t, api.CreateSubscription(ctx, odd, oddSubscription, client.Earliest))
	require.NoError(t, api.CreateSubscription(ctx, orders, "billing", client.Earliest))
	near := connect(t, first)
	publish := func(topic string, count int) {
		producer := must(near.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true}))
		for range count {
			producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: make([]byte, 500)}, nil)
		}
		require.NoError(t, producer.FlushWithCtx(ctx))
	}
	publish(odd, 3)
	publish(orders, 400)
	require.NoError(t, api.MoveTopic(ctx, orders, "oregon-1"))
	require.NoError(t, api.MoveTopic(ctx, orders, "virginia-1"))
	publish(orders, 200)
	consumer := must(connect(t, far).Subscribe(pulsar.ConsumerOptions{Topic: orders, SubscriptionName: "warehouse", Type: pulsar.Shared}))
	defer consumer.Close()

	b := open(t, far.AdminURL()+"/console/")
	b.menu("Topics")
	b.see(".pager", "1–25 of 30")
	b.see(`tr[data-key$=orders]`, "600")
	b.see(`tr[data-key$=clicks]`, "30 partitions")
	b.see(`tr[data-key$=sensor-00]`, "idle")
	b.shot("topics")
	b.click(".pager button", "Next")
	b.see(".pager", "26–30 of 30")
	b.fill("[name=q]", "no such")
	b.see(".empty", "No topic matches")
	b.fill("[name=q]", "ONERROR")
	b.click("td a", markup)
	b.see("h1", markup)
	backlog := func(n string) {
		t.Helper()
		b.until(`document.querySelector("#subscriptions td:nth-last-child(2)")?.innerText === %s`, n)
	}
	backlog("3")
	for _, step := range [][2]string{{"latest", "0"}, {"earliest", "3"}, {"latest", "0"}, {"time", "3"}} {
		b.click("#subscriptions button", "Reset")
		b.see("dialog h2", oddSubscription)
		b.click("dialog [value="+step[0]+"]", "")
		if b.onlyText(); step[0] == "time" {
			b.shot("topic-reset")
		}
		b.confirm()
		backlog(step[1])
	}

	b.visit(pageOf("topic", orders))
	b.see("#subscriptions tr[data-key=warehouse]", "Shared")
	b.see("#shadows", "frankfurt-1")
	b.see("#copies .lanes", "us-east")
	b.see("#copies .axis", "599")
	b.see("#placement tr", "eu-central")
	b.shot("topic")
	b.click("#placement button", "Pin…")
	b.fill("dialog select", `{"region":"us-west"}`)
	b.confirm()
	b.see("#placement", "pinned to us-west")
	b.click("#placement button", "Unpin")
	b.confirm()
	b.gone("#placement", "pinned to")

	require.NoError(t, api.CreateSubscription(ctx, clicks, "analytics", client.Earliest))
	b.visit(pageOf("topic", clicks))
	b.see(".pager", "1–25 of 30")
	b.see("#subscriptions", "analytics")
	b.see("#placement td a", "29")
	b.shot("topic-partitioned")
	b.click("a", "Browse messages")
	b.fill("[name=partition]", "7")
	b.see(".trail", "clicks-partition-7")
	b.see(".empty", "no messages")

	require.NoError(t, api.CreateNamespace(ctx, "public/us"))
	require.NoError(t, api.SetPolicies(ctx, client.OfNamespace("public/us"), object{"regions": []string{"us-east", "us-west"}}))
	publish("persistent://public/us/private", 1)
	b.visit(pageOf("messages", "persistent://public/us/private"))
	b.see(".empty", "may not enter this node's region")
	b.see(".empty a", "Open them")
	for _, refusal := range b.refusals() {
		require.True(t, strings.HasPrefix(refusal, "503 "), refusal) // while a topic or the scheduler moves
	}
	b.visit(pageOf("topic", "persistent://public/default/absent"))
	b.see(".notice.bad", "no such topic")
}
