//go:build pulsar

package migration

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"
	"github.com/stretchr/testify/require"
)

func describe(messages []pulsar.Message) (all []string) {
	for _, m := range messages {
		all = append(all, fmt.Sprintf("%x %q %v %v %v %s %d", sha256.Sum256(m.Payload()), m.Key(), m.Properties(), m.EventTime(), m.PublishTime(), m.ProducerName(), m.ID().BatchIdx()))
	}
	return all
}

func keyReader(t *testing.T) crypto.KeyReader {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	require.NoError(t, err)
	return crypto.NewFileKeyReader(writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})),
		writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
}

func (r *rig) testMessages(t *testing.T, east *server) {
	ns, keys := r.namespace(t), keyReader(t)
	r.source.admin(t, "PUT", "persistent/"+ns+"/parted/partitions", "2")
	r.source.admin(t, "PUT", "persistent/"+ns+"/empty", "")
	publish(t, r.source.producer(t, pulsar.ProducerOptions{Topic: ns + "/parted", CompressionType: pulsar.ZSTD}), 0, 500)
	publish(t, r.source.producer(t, pulsar.ProducerOptions{Topic: ns + "/secret", Encryption: &pulsar.ProducerEncryptionInfo{KeyReader: keys, Keys: []string{"key"}}}), 0, 20)
	send(t, r.source.producer(t, pulsar.ProducerOptions{Topic: ns + "/large", DisableBatching: true, EnableChunking: true}),
		pulsar.ProducerMessage{Payload: []byte(strings.Repeat(rand.Text(), 250_000))})
	r.source.admin(t, "POST", "persistent/"+ns+"/large/terminate", "")

	const odd = "odd & ends"
	plain := ns + "/plain"
	p, holes := r.source.producer(t, pulsar.ProducerOptions{Topic: plain, DisableBatching: true}), r.source.consumer(t, plain, odd)
	r.source.consumer(t, plain, "idle")
	publish(t, p, 0, 60)
	received := receive(t, holes, 60)
	var unacked []string
	for i, m := range received {
		if i < 10 || i%3 == 0 {
			require.NoError(t, holes.Ack(m))
		} else if i != 10 {
			unacked = append(unacked, string(m.Payload()))
		}
	}

	report := r.importInto(t, east, ns)
	require.EqualValues(t, 581, report.Messages)
	require.Equal(t, []int{5, 2}, []int{report.Topics, report.Subscriptions})
	require.Empty(t, report.Notes)
	require.Zero(t, r.importInto(t, east, ns).Entries)

	require.NoError(t, holes.Ack(received[10]))
	r.source.admin(t, "PUT", "persistent/"+plain+"/unload", "")
	r.source.admin(t, "POST", "persistent/"+ns+"/parted/partitions", "3")
	publish(t, p, 60, 70)
	r.source.admin(t, "PUT", "persistent/"+plain+"/subscription/late", "")
	require.EqualValues(t, 10, r.importInto(t, east, ns).Messages)

	for _, name := range []string{"plain", "parted-partition-0", "parted-partition-1", "parted-partition-2", "secret", "empty"} {
		options := pulsar.ReaderOptions{Topic: ns + "/" + name}
		if name == "secret" {
			options.Decryption = &pulsar.MessageDecryptionInfo{KeyReader: keys}
		}
		require.Equal(t, describe(r.source.read(t, options)), describe(east.read(t, options)), name)
	}
	require.Equal(t, describe(receive(t, r.source.consumer(t, ns+"/large", "s"), 1)), describe(receive(t, east.consumer(t, ns+"/large", "s"), 1)))
	require.Equal(t, append(unacked, numbers(60, 70)...), east.backlog(t, plain, odd))
	require.Equal(t, numbers(0, 70), east.backlog(t, plain, "idle"))
	require.Empty(t, east.backlog(t, plain, "late"))
	_, err := east.client.CreateProducer(pulsar.ProducerOptions{Topic: ns + "/large"})
	require.ErrorContains(t, err, "erminated")
	eventually(t, func() bool {
		return !strings.Contains(r.source.admin(t, "GET", "persistent/"+plain+"/internalStats", ""), "longhaul")
	})
}

func avro(field, kind string) pulsar.Schema {
	return pulsar.NewAvroSchema(fmt.Sprintf(`{"type":"record","name":"R","fields":[{"name":%q,"type":%q}]}`, field, kind), nil)
}

// schemaOf returns the definition of the version that a message names.
func (s *server) schemaOf(t *testing.T, topic string, m pulsar.Message) string {
	require.Len(t, m.SchemaVersion(), 8)
	return s.admin(t, "GET", fmt.Sprintf("schemas/%s/schema/%d", topic, m.SchemaVersion()[7]), "")
}

func (r *rig) testSchemas(t *testing.T, east *server) {
	ns := r.namespace(t)
	topic, fields := ns+"/typed", []string{"first", "second", "first", "third"}
	// The numbers differ here, and the versions could not follow each other.
	east.admin(t, "PUT", "tenants/schemas", "{}")
	east.admin(t, "PUT", "namespaces/"+ns, "")
	east.producer(t, pulsar.ProducerOptions{Topic: topic, Schema: avro("own", "int")})
	r.source.admin(t, "PUT", "namespaces/"+ns+"/schemaCompatibilityStrategy", `"ALWAYS_COMPATIBLE"`)
	r.source.admin(t, "POST", "namespaces/"+ns+"/schemaValidationEnforced", "true")
	for i, field := range fields {
		send(t, r.source.producer(t, pulsar.ProducerOptions{Topic: topic, Schema: avro(field, "string")}), pulsar.ProducerMessage{Value: map[string]any{field: "x"}})
		if i >= 2 {
			require.Equal(t, i, r.importInto(t, east, ns).SchemaVersions)
		}
	}
	messages := east.read(t, pulsar.ReaderOptions{Topic: topic})
	require.Len(t, messages, len(fields))
	for i, m := range messages {
		require.Contains(t, east.schemaOf(t, topic, m), fields[i])
	}
}

func (r *rig) testSettings(t *testing.T, east *server) {
	ns := r.namespace(t)
	topic := "persistent/" + ns + "/t"
	r.source.admin(t, "PUT", topic, `{"owner": "ops"}`)
	r.source.admin(t, "PUT", topic+"/subscription/s", "")
	publish(t, r.source.producer(t, pulsar.ProducerOptions{Topic: ns + "/t", Name: "named", DisableBatching: true}), 0, 50)
	same := map[string]string{
		"namespaces/" + ns + "/messageTTL": "3600", "namespaces/" + ns + "/deduplication": "true",
		"namespaces/" + ns + "/publishRate": `{"publishThrottlingRateInMsg": 1, "publishThrottlingRateInByte": 10}`,
		topic + "/maxConsumers":             "7",
	}
	for path, value := range same {
		r.source.admin(t, "POST", path, value)
	}
	// On a namespace, this policy would stop Pulsar's own readers.
	r.source.admin(t, "POST", topic+"/subscriptionTypesEnabled", `["Failover"]`)
	r.source.admin(t, "POST", "namespaces/"+ns+"/permissions/app", `["produce"]`)
	r.source.admin(t, "PUT", "namespaces/"+ns+"/property/team/red", "")
	r.source.admin(t, "POST", "namespaces/"+ns+"/persistence", `{"bookkeeperEnsemble": 1, "bookkeeperWriteQuorum": 1, "bookkeeperAckQuorum": 1}`)
	eventually(t, func() bool {
		return strings.Contains(r.source.admin(t, "GET", topic+"/subscriptionTypesEnabled", ""), "Failover")
	})

	require.Equal(t, []string{ns + ": the policy persistence was left out"}, r.importInto(t, east, ns).Notes)
	same["namespaces/"+ns+"/permissions"], same["namespaces/"+ns+"/properties"] = `{"app": ["produce"]}`, `{"team": "red"}`
	same[topic+"/properties"], same["tenants/settings"] = `{"owner": "ops"}`, `{"adminRoles": ["boss"], "allowedClusters": []}`
	for path, value := range same {
		require.JSONEq(t, value, east.admin(t, "GET", path, ""), path)
	}
	send(t, east.producer(t, pulsar.ProducerOptions{Topic: ns + "/t", Name: "named"}), pulsar.ProducerMessage{Payload: []byte("again"), SequenceID: new(int64(49))})
	require.Equal(t, 50, east.entries(ns+"/t"))

	east.admin(t, "POST", "namespaces/"+ns+"/messageTTL", "7200")
	require.Contains(t, r.importInto(t, east, ns).Notes, ns+": the policy ttl keeps the other value that it has here")
	require.JSONEq(t, "7200", east.admin(t, "GET", "namespaces/"+ns+"/messageTTL", ""))
}

func (r *rig) testCompacted(t *testing.T, east *server) {
	ns := r.namespace(t)
	topic, path := ns+"/table", "persistent/"+ns+"/table"
	p := r.source.producer(t, pulsar.ProducerOptions{Topic: topic, CompressionType: pulsar.LZ4, BatchingMaxPublishDelay: time.Second})
	publish(t, p, 0, 29)
	// Pulsar may take a new topic for an empty one, until it gets another message.
	single := r.source.producer(t, pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	eventually(t, func() bool {
		publish(t, single, 29, 30)
		r.source.admin(t, "PUT", path+"/compaction", "")
		eventually(t, func() bool { return strings.Contains(r.source.admin(t, "GET", path+"/compaction", ""), "SUCCESS") })
		var stats struct {
			LastConfirmedEntry string
			Cursors            map[string]struct{ MarkDeletePosition string }
		}
		require.NoError(t, json.Unmarshal([]byte(r.source.admin(t, "GET", path+"/internalStats", "")), &stats))
		return stats.Cursors["__compaction"].MarkDeletePosition == stats.LastConfirmedEntry
	})
	r.source.admin(t, "POST", "namespaces/"+ns+"/retention", `{"retentionTimeInMinutes": 0, "retentionSizeInMB": 0}`)
	r.source.admin(t, "PUT", path+"/unload", "")
	publish(t, p, 30, 32)
	eventually(t, func() bool {
		r.source.admin(t, "POST", path+"/trim", "")
		return r.source.entries(topic) <= 2 && strings.Count(r.source.admin(t, "GET", path+"/internalStats", ""), `"ledgerId"`) == 2
	})
	require.EqualValues(t, 9, r.importInto(t, east, ns).Messages)
	require.Equal(t, numbers(25, 32), payloads(east.read(t, pulsar.ReaderOptions{Topic: topic, ReadCompacted: true})))
	require.Zero(t, r.importInto(t, east, ns).Messages)
}

func (r *rig) testTransactions(t *testing.T, east *server) {
	ns := r.namespace(t)
	client := r.source.connect(t, true)
	defer client.Close()
	p, err := client.CreateProducer(pulsar.ProducerOptions{Topic: ns + "/t", DisableBatching: true})
	require.NoError(t, err)
	begin := func(payload string) pulsar.Transaction {
		txn, err := client.NewTransaction(time.Hour)
		require.NoError(t, err)
		send(t, p, pulsar.ProducerMessage{Payload: []byte(payload), Transaction: txn})
		return txn
	}
	require.NoError(t, begin("committed").Commit(t.Context()))
	open := begin("open")
	send(t, p, pulsar.ProducerMessage{Payload: []byte("behind")})
	report := r.importInto(t, east, ns)
	require.EqualValues(t, 1, report.Messages)
	require.Contains(t, fmt.Sprint(report.Notes), "open transaction")
	require.NoError(t, open.Commit(t.Context()))
	r.importInto(t, east, ns)
	require.Equal(t, []string{"committed", "open", "behind"}, payloads(east.read(t, pulsar.ReaderOptions{Topic: ns + "/t"})))
}

// testKilled kills the importer, and Longhaul, while messages are on their way.
func (r *rig) testKilled(t *testing.T, _ *server) {
	const step = 1500
	ns, north := r.namespace(t), r.longhaul(t, "north")
	topic := ns + "/t"
	p := r.source.producer(t, pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	publish(t, p, 0, 2*step)
	var want []string
	for round := range 3 {
		before := north.entries(topic)
		follow := r.command(t, north, "import", "pulsar", r.source.url(), ns, "--follow")
		require.NoError(t, follow.Start())
		eventually(t, func() bool { return north.entries(topic) > before })
		if round < 2 {
			require.NoError(t, follow.Process.Kill())
			require.Error(t, follow.Wait())
			publish(t, p, (round+2)*step, (round+3)*step)
			continue
		}
		north.crash(t)
		r.source.admin(t, "PUT", "persistent/"+topic+"/unload", "")
		publish(t, p, 4*step, 5*step)
		// An unload can make Pulsar itself store a message twice.
		want = payloads(r.source.read(t, pulsar.ReaderOptions{Topic: topic}))
		require.GreaterOrEqual(t, len(want), 5*step)
		eventually(t, func() bool { return north.entries(topic) >= len(want) })
		require.NoError(t, follow.Process.Signal(os.Interrupt))
		require.NoError(t, follow.Wait())
	}
	require.True(t, slices.Equal(want, payloads(north.read(t, pulsar.ReaderOptions{Topic: topic}))))
}
