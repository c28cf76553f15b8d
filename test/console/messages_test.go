//go:build operate

package console_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
)

const orderSchema = `{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}, {"name": "customer", "type": "string"},
	{"name": "total", "type": "double"}, {"name": "paid", "type": "boolean"}, {"name": "items", "type": {"type": "array", "items": "string"}}]}`

func TestNamespacesAndMessagesOverALink(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	east := nodetest.Start(t, func(c *node.Config) { c.Cluster = "east" })
	west := nodetest.Start(t, func(c *node.Config) { c.Cluster = "west" })
	api := client.New(east.AdminURL())
	require.NoError(t, api.CreateNamespace(ctx, "public/shop"))
	require.NoError(t, api.SetPolicies(ctx, client.OfNamespace("public/shop"), object{"ttl": 86400, "deduplication": false}))
	require.NoError(t, api.Grant(ctx, client.OfNamespace("public/shop"), markup, 1))
	must(client.New(west.AdminURL()).Accept(ctx, must(api.Invite(ctx, []string{"public/shop"}))))

	b := open(t, east.AdminURL()+"/console/")
	b.menu("Namespaces")
	b.click("td a", "public/shop")
	b.see("#replication", "Not copied")
	b.see("#policies", markup)
	b.click("#replication button", "Change")
	b.fill("[name=plan]", "east,north")
	b.click("dialog [type=submit]", "")
	b.see("dialog .notice", "not linked")
	b.click("dialog button", "All ways")
	b.shot("namespace-replication")
	b.confirm()
	b.see("#replication", "west → east")
	b.click("#placement button", "Change goal")
	b.click("dialog [value=cost]", "")
	b.confirm()
	b.see("#placement strong", "cost")
	b.onlyText()
	b.shot("namespace")
	b.menu("Namespaces")
	b.see("td", "east ⇄ west")
	b.shot("namespaces")
	b.refusals()

	const orders = "persistent://public/shop/orders"
	producerAt := func(n *node.Node) pulsar.Producer {
		return must(connect(t, n).CreateProducer(pulsar.ProducerOptions{
			Topic: orders, Schema: pulsar.NewAvroSchema(orderSchema, nil), CompressionType: pulsar.ZSTD, BatchingMaxPublishDelay: time.Hour,
		}))
	}
	here, there, sent := producerAt(east), producerAt(west), 0
	order := func(producer pulsar.Producer, count int) {
		for range count {
			customer := []string{"Ada", "Grace", "Édouard", "Zoë"}[sent%4]
			producer.SendAsync(ctx, &pulsar.ProducerMessage{
				Key: fmt.Sprint("order-", sent), Properties: map[string]string{"channel": "web"}, EventTime: time.Now(),
				Value: object{"id": int64(1<<53 + sent), "customer": customer, "total": 12.5 * float64(sent), "paid": sent%3 > 0, "items": []string{"tea", "kettle"}},
			}, nil)
			sent++
		}
		require.NoError(t, producer.FlushWithCtx(ctx))
	}
	for range 10 {
		order(here, 3)
	}
	top := func(text string) { t.Helper(); b.see(".head + .message", text) }
	b.visit(pageOf("messages", orders))
	top("order-29")
	b.click("#messages button", "Older")
	top("order-4")
	b.click(".toolbar button", "Oldest")
	top("order-0")
	b.click("#messages button", "Newer")
	top("order-25")
	b.fill("[name=offset]", "4:1")
	b.click("[name=offset] + button", "")
	top("order-13")
	b.fill("[name=time]", "2001-02-03T04:05")
	b.click("[name=time] + button", "")
	top("order-0")

	b.click("button", "Live tail")
	top("order-29")
	order(there, 2)
	top("order-31")
	top("west")
	b.see(".message", "order-29")
	b.click(".message button", "order-29")
	b.see(".opened", `"id": 9007199254741021`)
	b.see(".opened", "AVRO, version 0")
	b.see("[aria-pressed=false]", "Live tail")
	b.shot("messages")
	require.Empty(t, must(api.Subscriptions(ctx, orders)))

	b.visit(pageOf("topic", orders))
	b.see("#linked", "all 10")
	require.NoError(t, api.PauseLink(ctx, "west"))
	b.see("#linked", "not copying")
	for range 5 {
		order(here, 1)
	}
	b.see("#linked", "10 of 15")
	b.shot("topic-linked")

	const raw = "persistent://public/default/" + markup
	producer := must(connect(t, east).CreateProducer(pulsar.ProducerOptions{Topic: raw, Name: markup, DisableBatching: true}))
	for _, payload := range []string{markup, fmt.Sprintf(`{%q: [18446744073709551615, %[1]q, {}]}`, markup), "\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR\x00\x00\x01"} {
		must(producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte(payload), Key: markup, Properties: map[string]string{markup: markup}, SequenceID: new(int64(math.MaxInt64))}))
	}
	b.visit(pageOf("messages", raw))
	for range 3 {
		b.click(".message [aria-expanded=false]", "")
	}
	for selector, text := range map[string]string{
		".payload.text": markup, ".payload.json": "18446744073709551615", ".payload.hex": "89 50 4e 47", ".properties dt": markup, ".opened dd": "9223372036854775807",
	} {
		b.see(selector, text)
	}
	b.onlyText()
	b.shot("messages-raw")
	require.Empty(t, b.refusals())
}
