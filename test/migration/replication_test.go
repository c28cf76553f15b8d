//go:build pulsar

package migration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/stretchr/testify/require"
)

// testReplication follows the guide: Pulsar replicates to the hub, which is linked to west.
func (r *rig) testReplication(t *testing.T, _ *server) {
	const step = 1000
	ns, hub, west := r.namespace(t), r.longhaul(t, "hub"), r.longhaul(t, "west")
	topic := ns + "/t"
	p := r.source.producer(t, pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	c := r.source.consumer(t, topic, "app", func(o *pulsar.ConsumerOptions) { o.ReplicateSubscriptionState = true })
	publish(t, p, 0, 100)
	require.EqualValues(t, 100, r.importInto(t, hub, ns).Messages)

	invitation := strings.Fields(string(r.run(t, hub, "link", "invite", "--namespace", ns, "--json")))
	r.run(t, west, "link", "accept", strings.Split(invitation[0], `"`)[3])
	r.run(t, hub, "namespace", "set", ns, "--replicate", "hub,west")

	r.source.admin(t, "PUT", "clusters/hub", fmt.Sprintf(`{"serviceUrl": %q, "brokerServiceUrl": %q}`, hub.url(), hub.serviceURL()))
	r.source.admin(t, "POST", "tenants/replication", `{"allowedClusters": ["standalone", "hub"]}`)
	r.source.admin(t, "POST", "namespaces/"+ns+"/replication", `["standalone", "hub"]`)
	r.source.admin(t, "PUT", "persistent/"+ns+"/parted/partitions", "2")

	for round, fault := range []func(){
		func() { hub.crash(t) },
		func() { r.source.admin(t, "PUT", "persistent/"+topic+"/unload", "") },
		func() { hub.crash(t); r.source.admin(t, "PUT", "persistent/"+topic+"/unload", "") },
	} {
		before := hub.entries(topic)
		publish(t, p, max(100, round*step), (round+1)*step)
		eventually(t, func() bool { return hub.entries(topic) > before })
		fault()
	}
	publish(t, p, 3*step, 3*step+1)
	typed := r.source.producer(t, pulsar.ProducerOptions{Topic: ns + "/parted", Schema: avro("name", "string"), CompressionType: pulsar.LZ4})
	for range 20 {
		typed.SendAsync(t.Context(), &pulsar.ProducerMessage{Value: map[string]any{"name": "x"}}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
	}
	require.NoError(t, typed.FlushWithCtx(t.Context()))

	// An unload can make Pulsar itself store a message twice.
	want := payloads(r.source.read(t, pulsar.ReaderOptions{Topic: topic}))
	require.Greater(t, len(want), 3*step)
	for _, s := range []*server{hub, west} {
		eventually(t, func() bool { return s.entries(topic) >= len(want) })
		require.True(t, slices.Equal(want, payloads(s.read(t, pulsar.ReaderOptions{Topic: topic}))))
		eventually(t, func() bool { return s.entries(ns+"/parted-partition-0")+s.entries(ns+"/parted-partition-1") > 0 })
		require.Contains(t, s.admin(t, "GET", "persistent/"+ns+"/parted/partitions", ""), `"partitions":2`)
		for _, m := range receive(t, s.consumer(t, ns+"/parted", "check"), 20) {
			require.Contains(t, s.schemaOf(t, ns+"/parted", m), "name")
		}
	}
	require.Greater(t, r.source.entries(topic), len(want), "the subscription made no markers")

	// The import carries the acks, of imported and of replicated messages.
	c.Close()
	c = r.source.consumer(t, topic, "app")
	var unacked []string
	for i, m := range receive(t, c, 150) {
		if i%5 == 0 {
			require.NoError(t, c.Ack(m))
		} else {
			unacked = append(unacked, want[i])
		}
	}
	unacked = append(unacked, want[150:]...)
	require.Zero(t, r.importInto(t, hub, ns).Messages)
	require.True(t, slices.Equal(unacked, hub.backlog(t, topic, "app")))
}
