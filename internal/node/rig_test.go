package node

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	orders  names.Topic = "persistent://public/default/orders"
	patient             = time.Minute
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	m.Run()
}

func configFor(t *testing.T, name string) Config {
	region, _, _ := strings.Cut(name, "-")
	return Config{
		DataDir: t.TempDir(), Name: name, Region: region, Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0",
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)).With("self", name),
	}
}

func start(t *testing.T, config Config) *Node {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	n, err := Start(ctx, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.Close()) })
	return n
}

// found starts a cluster's first node. A name is its region, a dash and more.
func found(t *testing.T, name string, configure ...func(*Config)) *Node {
	config := configFor(t, name)
	config.Init = true
	for _, change := range configure {
		change(&config)
	}
	return start(t, config)
}

func joining(t *testing.T, member *Node, name string) Config {
	config := configFor(t, name)
	var err error
	config.Join, _, err = member.roster.NewToken(t.Context(), time.Hour)
	require.NoError(t, err)
	return config
}

func join(t *testing.T, member *Node, name string, configure ...func(*Config)) *Node {
	config := joining(t, member, name)
	for _, change := range configure {
		change(&config)
	}
	return start(t, config)
}

// restart starts a closed node again, on its old ports.
func restart(t *testing.T, n *Node) *Node {
	config := n.config
	config.Listen, config.HTTPListen = strings.TrimPrefix(n.ServiceURL(), "pulsar://"), strings.TrimPrefix(n.AdminURL(), "http://")
	return start(t, config)
}

func eventually(t *testing.T, check func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patient, 50*time.Millisecond)
}

func awaitVoters(t *testing.T, n *Node, want int) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		members, err := n.meta.Members(t.Context())
		require.NoError(c, err)
		voters := 0
		for _, m := range members {
			if !m.Learner {
				voters++
			}
		}
		require.Equal(c, want, voters)
	})
}

// awaitCopies waits until every segment is on exactly these nodes, the sealed
// ones whole.
func awaitCopies(t *testing.T, nodes ...*Node) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		logs := nodes[0].catalog.Logs()
		heads, err := logs.AllHeads(t.Context())
		require.NoError(c, err)
		sealed, err := logs.AllSealed(t.Context())
		require.NoError(c, err)
		check := func(s *log.Segment, whole bool) {
			var want []log.Member
			for _, n := range nodes {
				want = append(want, log.Member{Store: n.self.Store, Region: n.self.Region, Whole: whole})
			}
			require.ElementsMatch(c, want, s.Ensemble, "segment %s", s.ID)
		}
		for _, head := range heads {
			require.NotNil(c, head.Open)
			check(head.Open, false)
		}
		for i := range sealed {
			check(&sealed[i].Segment, true)
		}
	})
}

func connect(t *testing.T, nodes ...*Node) pulsar.Client {
	var hosts []string
	for _, n := range nodes {
		hosts = append(hosts, strings.TrimPrefix(n.ServiceURL(), "pulsar://"))
	}
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: "pulsar://" + strings.Join(hosts, ","), Logger: pulsarlog.DefaultNopLogger()})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// traffic publishes numbered messages to orders until it is stopped.
type traffic struct {
	t    *testing.T
	stop func() int
}

func startTraffic(t *testing.T, nodes ...*Node) *traffic {
	producer, err := connect(t, nodes...).CreateProducer(pulsar.ProducerOptions{Topic: string(orders), DisableBatching: true, SendTimeout: patient})
	require.NoError(t, err)
	_, err = producer.Send(t.Context(), &pulsar.ProducerMessage{Payload: []byte("0")})
	require.NoError(t, err)
	stopped, count := make(chan struct{}), 1
	var running sync.WaitGroup
	running.Go(func() {
		for ; ; count++ {
			select {
			case <-stopped:
				return
			case <-time.After(5 * time.Millisecond):
			}
			running.Add(1)
			producer.SendAsync(context.Background(), &pulsar.ProducerMessage{Payload: fmt.Append(nil, count)}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
				assert.NoError(t, err)
				running.Done()
			})
		}
	})
	tr := &traffic{t: t, stop: sync.OnceValue(func() int {
		close(stopped)
		running.Wait()
		producer.Close()
		return count
	})}
	t.Cleanup(func() { tr.stop() })
	return tr
}

// verify stops the traffic and reads all of it back, once and in order.
func (tr *traffic) verify(through *Node) {
	t, count := tr.t, tr.stop()
	reader, err := connect(t, through).CreateReader(pulsar.ReaderOptions{Topic: string(orders), StartMessageID: pulsar.EarliestMessageID()})
	require.NoError(t, err)
	defer reader.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	for i := range count {
		message, err := reader.Next(ctx)
		require.NoError(t, err, "message %d of %d", i, count)
		require.Equal(t, fmt.Sprint(i), string(message.Payload()))
	}
	require.False(t, reader.HasNext())
}
