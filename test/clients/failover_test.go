//go:build clients

package clients

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
)

// TestJavaSwitchesClusters moves a client there and back, so that whichever cluster
// starts with the lower ids has to raise them.
func TestJavaSwitchesClusters(t *testing.T) {
	const topic = prefix + "switched"
	d := demotest.Start(t, "east", "west")
	east, west := d.Node("east"), d.Node("west")
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: east.ServiceURL, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	defer c.Close()
	producer, err := c.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	require.NoError(t, err)
	for i := range 40 {
		_, err := producer.Send(t.Context(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, i)})
		require.NoError(t, err)
	}

	p := slices.Concat(java, program{"-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", javaLibraries(t), "testdata/java/Switch.java"})
	r := p.start(t, east.ServiceURL, topic)
	say := func(line string) string {
		r.write([]string{line})
		return r.read(1)[0]
	}
	expect := func(verb string, from, end int) {
		t.Helper()
		for i := from; i < end; i++ {
			require.Equal(t, fmt.Sprint(i), say(verb))
		}
	}
	awaitBacklog := func(at *demo.Node, want int) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			stats, err := client.New(at.AdminURL).Stats(t.Context(), topic)
			require.NoError(c, err)
			require.Contains(c, stats.Subscriptions, "work")
			require.EqualValues(c, want, stats.Subscriptions["work"].Backlog)
		}, patience, 20*time.Millisecond)
	}

	expect("receive", 0, 20)
	expect("read", 0, 10)
	say("ack 9")
	awaitBacklog(west, 30)

	say("switch " + west.ServiceURL)
	say("ack 19") // Late, with the id that it had in the east.
	expect("receive", 10, 30)
	expect("read", 9, 20) // It cannot tell that the first is the one that it had last.
	awaitBacklog(west, 30)
	say("ack 24")
	awaitBacklog(east, 15)

	say("switch " + east.ServiceURL)
	say("ack 29")
	expect("receive", 25, 40)
	expect("read", 19, 40)
	awaitBacklog(east, 15)
	say("ack 39")
	awaitBacklog(west, 0)
	r.finish()
}
