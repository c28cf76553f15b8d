// Package cluster tests what a cluster promises its operator, one story at a
// time: real processes, the real commands, and the checked workload of the
// fault harness. No test asserts on speed.
package cluster

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/demo/demotest"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/test/faults"
	"github.com/longhaul-mq/longhaul/test/faults/workload"
)

const (
	// patience bounds each wait. Only a hang should ever reach it.
	patience = 90 * time.Second
	poll     = 250 * time.Millisecond
	// silence is how long an ack that must not come is waited for. It outlasts
	// the time after which a slow store is replaced.
	silence = 5 * time.Second

	orders = "orders"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	demotest.Main(m)
}

func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, condition func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, condition, patience, poll)
}

func start(t *testing.T, nodes ...demo.NodeSpec) *demo.Demo {
	return demotest.Run(t, demo.Options{Mode: demo.Stretched{Nodes: nodes}, Regions: faults.Topology{Nodes: nodes}.Regions()})
}

// command prepares a longhaul process that the user's own settings do not reach.
func command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, demotest.Binary(), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LONGHAUL_") })
	return cmd
}

// try runs a command against a node.
func try(at *demo.Node, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr strings.Builder
	cmd := command(ctx, append(args, "--url", at.AdminURL)...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("longhaul %v: %w: %s%s", args, err, output, &stderr)
	}
	return output, err
}

func longhaul(t require.TestingT, at *demo.Node, args ...string) []byte {
	output, err := try(at, args...)
	require.NoError(t, err)
	return output
}

func ask[T any](t require.TestingT, at *demo.Node, args ...string) (answer T) {
	require.NoError(t, json.Unmarshal(longhaul(t, at, append(args, "--json")...), &answer))
	return answer
}

func where(t require.TestingT, at *demo.Node, topic string) client.Whereabouts {
	return ask[client.Whereabouts](t, at, "topic", "where", topic)
}

func awaitHealth(t *testing.T, at *demo.Node) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) { longhaul(c, at, "status") })
}

// awaitCritical waits until status fails and names a critical condition.
func awaitCritical(t *testing.T, at *demo.Node, code string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		output, err := try(at, "status", "--json")
		require.Error(c, err)
		var status client.Status
		require.NoError(c, json.Unmarshal(output, &status))
		require.True(c, slices.ContainsFunc(status.Conditions, func(found health.Condition) bool {
			return (found.Code == code || slices.Contains(found.Effects, code)) && found.Severity == health.Critical
		}), "%s", output)
	})
}

// awaitCopies waits until exactly these regions hold every offset of a topic.
func awaitCopies(t *testing.T, at *demo.Node, topic string, regions ...string) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		ranges := where(c, at, topic).Ranges
		require.Len(c, ranges, 1)
		require.Zero(c, ranges[0].First)
		require.ElementsMatch(c, regions, ranges[0].Regions)
	})
}

// load is the checked workload on orders and on a partitioned topic.
type load struct {
	*workload.Workload
	t *testing.T
}

// startLoad has the first node create the topics, and runs clients beside each.
func startLoad(t *testing.T, nodes ...*demo.Node) load {
	return startLoadAt(t, nodes[0], faults.Sites(nodes...)...)
}

// startLoadAt returns once messages flow, with orders owned by the given broker.
func startLoadAt(t *testing.T, owner *demo.Node, sites ...workload.Site) load {
	longhaul(t, owner, "topic", "create", orders)
	longhaul(t, owner, "topic", "create", "events", "--partitions=2")
	longhaul(t, owner, "topic", "move", orders, "--to", owner.Name)
	w, err := workload.Start(patiently(t), workload.Options{
		Sites: sites, Rate: 80, Topics: []workload.Topic{{Name: orders}, {Name: "events", Partitions: 2, Batched: true}},
	})
	require.NoError(t, err)
	t.Cleanup(w.Close)
	l := load{w, t}
	l.flows()
	return l
}

// flows waits until every client has got somewhere since the call.
func (l load) flows() {
	l.t.Helper()
	require.NoError(l.t, l.Progress(patiently(l.t)))
	require.Empty(l.t, l.Findings())
}

// flowsFor requires progress again and again.
func (l load) flowsFor(duration time.Duration) {
	l.t.Helper()
	for end := time.Now().Add(duration); time.Now().Before(end); {
		l.flows()
	}
	l.flows()
}

// verify reads everything back through the nodes.
func (l load) verify(through ...*demo.Node) {
	l.t.Helper()
	require.Empty(l.t, l.Verify(patiently(l.t), demo.ServiceURL(through...)))
}

// newProducer has the client's default keep-alive, so it stays with a silent
// broker for a minute.
func newProducer(t *testing.T, at *demo.Node, topic string) (producer pulsar.Producer) {
	c, err := pulsar.NewClient(pulsar.ClientOptions{URL: at.ServiceURL, OperationTimeout: patience, Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	t.Cleanup(c.Close)
	// The client does not retry if it is sent to an owner that has only just died.
	eventually(t, func(collect *assert.CollectT) {
		producer, err = c.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true, SendTimeout: -1})
		require.NoError(collect, err)
	})
	return producer
}

// receipt gives the outcome of one send.
type receipt chan error

func send(producer pulsar.Producer, text string) receipt {
	r := make(receipt, 1)
	producer.SendAsync(context.Background(), &pulsar.ProducerMessage{Payload: []byte(text)},
		func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { r <- err })
	return r
}

func (r receipt) comes(t *testing.T) {
	t.Helper()
	select {
	case err := <-r:
		require.NoError(t, err)
	case <-time.After(patience):
		require.Fail(t, "the send has no answer")
	}
}

func (r receipt) staysAway(t *testing.T) {
	t.Helper()
	select {
	case err := <-r:
		require.Fail(t, "the send was answered", "its error: %v", err)
	case <-time.After(silence):
	}
}

// requireLog requires a topic to begin with exactly these messages.
func requireLog(t *testing.T, at *demo.Node, topic string, texts ...string) {
	t.Helper()
	output := longhaul(t, at, "consume", topic, "--from=earliest", fmt.Sprint("--count=", len(texts)))
	require.Equal(t, texts, strings.Fields(string(output)))
}
