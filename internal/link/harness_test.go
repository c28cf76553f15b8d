package link_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	m.Run()
}

const (
	patience = time.Minute
	ns       = string(names.DefaultNamespace)
)

// environment guards HTTPS_PROXY, which a node reads as it starts.
var environment sync.Mutex

// world is the regions a, b and c on an emulated network.
type world struct {
	t testing.TB
	*wan.Network
}

// newWorld also lets the test run beside others.
func newWorld(t *testing.T) *world {
	t.Parallel()
	return soleWorld(t)
}

func soleWorld(t testing.TB) *world {
	network, err := wan.New("a", "b", "c")
	require.NoError(t, err)
	t.Cleanup(network.Close)
	return &world{t, network}
}

// cluster is one node, with clients.
type cluster struct {
	*world
	name, region, dir string
	configure         []func(*node.Config)
	// hidden clusters can dial but cannot be dialled, as behind NAT.
	hidden bool
	// direct clusters are outside the emulated network, so that nodes can join them.
	direct bool

	node   *node.Node
	admin  *client.Client
	pulsar pulsar.Client
}

// cluster starts a cluster that is named after its region.
func (w *world) cluster(name string, configure ...func(*node.Config)) *cluster {
	return (&cluster{world: w, name: name, region: name, configure: configure}).start()
}

// pair starts a and b, linked, with the default namespace routed from a to b.
func (w *world) pair() (a, b *cluster) {
	a, b = w.cluster("a"), w.cluster("b")
	a.invite(b, ns)
	a.route(ns, catalog.Route{From: "a", To: "b"})
	a.awaitCopied("b")
	return a, b
}

// chain starts a, b and c. The default namespace goes from a to b, and through b to c.
func (w *world) chain() (a, b, c *cluster) {
	a, b, c = w.cluster("a"), w.cluster("b"), w.cluster("c")
	a.invite(b, ns)
	b.invite(c, ns)
	a.route(ns, aToB, aToCViaB)
	a.awaitCopied("b")
	return a, b, c
}

func (c *cluster) start() *cluster {
	if c.dir == "" {
		c.dir = c.t.TempDir()
	}
	environment.Lock()
	defer environment.Unlock()
	require.NoError(c.t, os.Setenv("HTTPS_PROXY", c.ProxyURL(c.region)))
	require.NoError(c.t, os.Setenv("NO_PROXY", "none.invalid"))
	c.node = nodetest.Start(c.t, append(c.configure, func(config *node.Config) {
		config.DataDir, config.Cluster, config.AdvertisePeer = c.dir, c.name, c.region+".localhost"
		if c.direct {
			config.AdvertisePeer = ""
		}
		if _, quiet := c.t.(*testing.B); quiet {
			config.Logger = slog.New(slog.DiscardHandler)
		}
	})...)
	if address := c.node.PeerAddress(); !c.hidden && !c.direct {
		require.NoError(c.t, c.Register(address, c.region, strings.Replace(address, c.region+".localhost", "127.0.0.1", 1)))
	}
	var err error
	c.admin = client.New(c.node.AdminURL())
	c.pulsar, err = pulsar.NewClient(pulsar.ClientOptions{URL: c.node.ServiceURL(), Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(c.t, err)
	c.t.Cleanup(c.pulsar.Close)
	return c
}

func (c *cluster) stop() {
	c.pulsar.Close()
	require.NoError(c.t, c.node.Close())
}

func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) invitation(namespaces ...string) string {
	invitation, err := c.admin.Invite(c.ctx(), namespaces)
	require.NoError(c.t, err)
	return invitation
}

func (c *cluster) invite(other *cluster, namespaces ...string) {
	linked, err := other.admin.Accept(c.ctx(), c.invitation(namespaces...))
	require.NoError(c.t, err)
	require.Equal(c.t, c.name, linked)
}

func (c *cluster) route(namespace string, routes ...catalog.Route) {
	require.NoError(c.t, c.admin.SetRoutes(c.ctx(), namespace, routes))
}

func (c *cluster) topic(name string) names.Topic {
	full, err := names.ParseTopic(name)
	require.NoError(c.t, err)
	return full
}

func (c *cluster) grow(topic string, partitions int) {
	url := c.node.AdminURL() + "/admin/v2/persistent/" + c.topic(topic).Path() + "/partitions"
	response, err := http.Post(url, "application/json", strings.NewReader(fmt.Sprint(partitions)))
	require.NoError(c.t, err)
	require.NoError(c.t, response.Body.Close())
	require.Equal(c.t, http.StatusNoContent, response.StatusCode)
}

// numbered returns the payloads prefix-from up to, but without, prefix-to.
func numbered(prefix string, from, to int) (payloads []string) {
	for i := from; i < to; i++ {
		payloads = append(payloads, fmt.Sprintf("%s-%d", prefix, i))
	}
	return payloads
}

func (c *cluster) publish(topic string, payloads ...string) {
	var messages []*pulsar.ProducerMessage
	for _, payload := range payloads {
		messages = append(messages, &pulsar.ProducerMessage{Payload: []byte(payload)})
	}
	c.send(topic, messages...)
}

func (c *cluster) send(topic string, messages ...*pulsar.ProducerMessage) {
	producer, err := c.pulsar.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true, SendTimeout: patience})
	require.NoError(c.t, err)
	defer producer.Close()
	ctx, outcomes := c.ctx(), make(chan error, len(messages))
	for _, message := range messages {
		producer.SendAsync(ctx, message, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { outcomes <- err })
	}
	for range messages {
		require.NoError(c.t, <-outcomes)
	}
}

// read returns all that a topic holds now.
func (c *cluster) read(topic string) (payloads []string) {
	ctx := c.ctx()
	stats, err := c.admin.Stats(ctx, c.topic(topic))
	require.NoError(c.t, err)
	reader, err := c.pulsar.CreateReader(pulsar.ReaderOptions{Topic: topic, StartMessageID: pulsar.EarliestMessageID()})
	require.NoError(c.t, err)
	defer reader.Close()
	for range stats.Entries {
		message, err := reader.Next(ctx)
		require.NoError(c.t, err)
		payloads = append(payloads, string(message.Payload()))
	}
	return payloads
}

func (c *cluster) eventually(check func(*assert.CollectT)) {
	c.t.Helper()
	require.EventuallyWithT(c.t, check, patience, 5*time.Millisecond)
}

func (c *cluster) awaitEntries(topic string, count int) {
	c.t.Helper()
	c.eventually(func(t *assert.CollectT) {
		stats, err := c.admin.Stats(c.t.Context(), c.topic(topic))
		require.NoError(t, err)
		require.EqualValues(t, count, stats.Entries)
	})
}

// await returns the status of a link once it is as wanted.
func (c *cluster) await(other string, wanted func(link.Status) bool) (status link.Status) {
	c.t.Helper()
	c.eventually(func(t *assert.CollectT) {
		links, err := c.admin.Links(c.t.Context())
		require.NoError(t, err)
		at := slices.IndexFunc(links, func(l link.Status) bool { return l.Cluster == other })
		require.GreaterOrEqual(t, at, 0)
		status = links[at]
		require.True(t, wanted(status), "%+v", status)
	})
	return status
}

func (c *cluster) status(other string) link.Status {
	return c.await(other, func(link.Status) bool { return true })
}

// awaitCopied waits for a lag of 0, which must mean that nothing is missing.
func (c *cluster) awaitCopied(other string) link.Status {
	c.t.Helper()
	return c.await(other, func(s link.Status) bool { return s.LagSeconds != nil && *s.LagSeconds == 0 })
}

// awaitStall waits until one thing is stalled, for the given reason.
func (c *cluster) awaitStall(other, code string) link.Stall {
	c.t.Helper()
	status := c.await(other, func(s link.Status) bool { return len(s.Stalled) == 1 && s.Stalled[0].Code == code })
	require.Equal(c.t, link.StateStalled, status.State)
	require.True(c.t, status.LagSeconds == nil || *status.LagSeconds > 0)
	return status.Stalled[0]
}

// conditions returns those that links report.
func (c *cluster) conditions() []health.Condition {
	status, err := c.admin.Status(c.ctx())
	require.NoError(c.t, err)
	return slices.DeleteFunc(status.Conditions, func(c health.Condition) bool { return !strings.HasPrefix(c.Code, "link-") })
}

func (c *cluster) requireCondition(code string) health.Condition {
	c.t.Helper()
	conditions := c.conditions()
	require.Len(c.t, conditions, 1)
	require.Equal(c.t, code, conditions[0].Code)
	require.NotZero(c.t, conditions[0].Since)
	require.NotEmpty(c.t, conditions[0].Advice)
	return conditions[0]
}
