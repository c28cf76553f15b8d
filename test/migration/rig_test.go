//go:build pulsar

package migration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/migrate"
)

const patient = 2 * time.Minute

// server is Pulsar or Longhaul, as a process.
type server struct {
	peers.Standalone
	dir     string
	process *peers.Server
	// alive ends with the process.
	alive  context.Context
	client pulsar.Client
}

type rig struct {
	program string
	source  *server
}

func TestMigration(t *testing.T) {
	options := peers.Options{Dir: t.TempDir(), Java: "java", JavaOptions: "-Xmx768m -XX:MaxDirectMemorySize=2g -XX:+UseSerialGC -XX:TieredStopAtLevel=1"}
	dir, err := options.MakeScratch()
	require.NoError(t, err)
	standalone, err := options.Pulsar(t.Context(), dir,
		"systemTopicEnabled=true", "topicLevelPoliciesEnabled=true", "transactionCoordinatorEnabled=true",
		"managedLedgerMaxEntriesPerLedger=2000", "managedLedgerMinLedgerRolloverTimeMinutes=0", "replicationStartAt=earliest", "nettyMaxFrameSizeBytes=5253120")
	require.NoError(t, err)
	r := &rig{source: launch(t, standalone, dir)}
	r.program, err = peers.LonghaulProgram(t.Context(), t.TempDir())
	require.NoError(t, err)
	r.source.await(t)
	eventually(t, func() bool {
		status, _ := r.source.try("GET", "persistent/pulsar/system/transaction_coordinator_assign/partitions", "")
		return status == http.StatusOK
	})
	east := r.longhaul(t, "east")
	for name, test := range map[string]func(*testing.T, *server){
		"messages": r.testMessages, "schemas": r.testSchemas, "settings": r.testSettings, "compacted": r.testCompacted,
		"transactions": r.testTransactions, "killed": r.testKilled, "replication": r.testReplication,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, east)
		})
	}
}

func launch(t *testing.T, standalone peers.Standalone, dir string) *server {
	s := &server{Standalone: standalone, dir: dir}
	s.start(t)
	t.Cleanup(func() {
		if s.client != nil {
			s.client.Close()
		}
		var failure error
		if t.Failed() {
			failure = errors.New(s.url())
		}
		require.NoError(t, s.process.Stop(failure))
	})
	return s
}

func (s *server) start(t *testing.T) {
	var err error
	s.process, s.alive, err = peers.Start(context.Background(), exec.Command(s.Command.Path, s.Command.Args[1:]...), s.dir)
	require.NoError(t, err)
}

// crash kills the server with SIGKILL, and starts it again.
func (s *server) crash(t *testing.T) {
	require.NoError(t, s.process.Stop(nil))
	s.start(t)
	s.await(t)
}

func (s *server) await(t *testing.T) {
	eventually(t, func() bool {
		require.NoError(t, s.alive.Err())
		status, _ := s.try("GET", "namespaces/public/default", "")
		return status == http.StatusOK
	})
	if s.client == nil {
		s.client = s.connect(t, false)
	}
}

func (s *server) connect(t *testing.T, transactions bool) pulsar.Client {
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: s.serviceURL(), Logger: log.DefaultNopLogger(), OperationTimeout: patient, EnableTransaction: transactions})
	require.NoError(t, err)
	return client
}

func (r *rig) longhaul(t *testing.T, cluster string) *server {
	ports, err := peers.FreePorts(1)
	require.NoError(t, err)
	standalone, err := peers.LonghaulStandalone(r.program, "--cluster", cluster, "--peer-listen", peers.Loopback(ports[0]))
	require.NoError(t, err)
	s := launch(t, standalone, t.TempDir())
	s.await(t)
	return s
}

func (s *server) url() string        { return "http://" + peers.Loopback(s.AdminPort) }
func (s *server) serviceURL() string { return "pulsar://" + peers.Loopback(s.Port) }

func (s *server) try(method, path, body string) (status int, reply string) {
	request, err := http.NewRequest(method, s.url()+"/admin/v2/"+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: patient}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

func (s *server) admin(t *testing.T, method, path, body string) string {
	t.Helper()
	status, reply := s.try(method, path, body)
	require.Equal(t, 2, status/100, "%s %s: %d %s", method, path, status, reply)
	return reply
}

// namespace creates one at the source, in a tenant of its own, that retains everything.
func (r *rig) namespace(t *testing.T) string {
	tenant := filepath.Base(t.Name())
	r.source.admin(t, "PUT", "tenants/"+tenant, `{"adminRoles": ["boss"], "allowedClusters": ["standalone"]}`)
	r.source.admin(t, "PUT", "namespaces/"+tenant+"/ns", `{"replication_clusters": ["standalone"], "bundles": {"numBundles": 1}}`)
	r.source.admin(t, "POST", "namespaces/"+tenant+"/ns/retention", `{"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}`)
	return tenant + "/ns"
}

func (r *rig) command(t *testing.T, at *server, args ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), r.program, append(args, "--url", at.url())...)
	command.Stderr = t.Output()
	return command
}

func (r *rig) run(t *testing.T, at *server, args ...string) []byte {
	t.Helper()
	output, err := r.command(t, at, args...).Output()
	require.NoError(t, err, "%s", output)
	return output
}

func (r *rig) importInto(t *testing.T, to *server, ns string) (report migrate.Report) {
	t.Helper()
	output := r.run(t, to, "import", "pulsar", r.source.url(), ns, "--json")
	t.Logf("%s", output)
	require.NoError(t, json.Unmarshal(output, &report))
	return report
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patient); !condition(); time.Sleep(50 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting")
	}
}

func (s *server) producer(t *testing.T, options pulsar.ProducerOptions) pulsar.Producer {
	t.Helper()
	options.SendTimeout = patient
	p, err := s.client.CreateProducer(options)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func (s *server) consumer(t *testing.T, topic, name string, change ...func(*pulsar.ConsumerOptions)) pulsar.Consumer {
	t.Helper()
	options := pulsar.ConsumerOptions{Topic: topic, SubscriptionName: name, Type: pulsar.Shared, AckWithResponse: true, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest}
	for _, apply := range change {
		apply(&options)
	}
	c, err := s.client.Subscribe(options)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

// publish sends the numbers from one up to another.
func publish(t *testing.T, p pulsar.Producer, from, to int) {
	t.Helper()
	results := make(chan error, to-from)
	for i := from; i < to; i++ {
		message := &pulsar.ProducerMessage{Payload: fmt.Append(nil, i), Key: fmt.Sprint("k", i%7), EventTime: time.UnixMilli(int64(1000 + i)), Properties: map[string]string{"n": fmt.Sprint(i)}}
		p.SendAsync(t.Context(), message, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { results <- err })
	}
	for range to - from {
		require.NoError(t, <-results)
	}
}

func send(t *testing.T, p pulsar.Producer, message pulsar.ProducerMessage) {
	t.Helper()
	_, err := p.Send(t.Context(), &message)
	require.NoError(t, err)
}

func receive(t *testing.T, c pulsar.Consumer, count int) (messages []pulsar.Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	for range count {
		m, err := c.Receive(ctx)
		require.NoError(t, err, "after %d of %d", len(messages), count)
		messages = append(messages, m)
	}
	return messages
}

// read returns all that a plain topic or partition holds.
func (s *server) read(t *testing.T, options pulsar.ReaderOptions) (messages []pulsar.Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	options.StartMessageID = pulsar.EarliestMessageID()
	reader, err := s.client.CreateReader(options)
	require.NoError(t, err)
	defer reader.Close()
	for reader.HasNext() {
		m, err := reader.Next(ctx)
		require.NoError(t, err, "%s at %s, after %d", options.Topic, s.url(), len(messages))
		messages = append(messages, m)
	}
	return messages
}

func payloads(messages []pulsar.Message) (all []string) {
	for _, m := range messages {
		all = append(all, string(m.Payload()))
	}
	return all
}

func numbers(from, to int) (all []string) {
	for i := from; i < to; i++ {
		all = append(all, fmt.Sprint(i))
	}
	return all
}

// entries counts what a plain topic or partition holds.
func (s *server) entries(topic string) int {
	var stats struct{ NumberOfEntries int }
	_, reply := s.try("GET", "persistent/"+topic+"/internalStats", "")
	_ = json.Unmarshal([]byte(reply), &stats) // a topic that is not there has none
	return stats.NumberOfEntries
}

// backlog returns all that a subscription is yet to get: what comes ahead of a new message.
func (s *server) backlog(t *testing.T, topic, subscription string) (all []string) {
	t.Helper()
	c, end := s.consumer(t, topic, subscription), "end of "+subscription
	defer c.Close()
	send(t, s.producer(t, pulsar.ProducerOptions{Topic: topic}), pulsar.ProducerMessage{Payload: []byte(end)})
	for {
		if payload := string(receive(t, c, 1)[0].Payload()); payload == end {
			return all
		} else if !strings.HasPrefix(payload, "end of ") {
			all = append(all, payload)
		}
	}
}

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}
