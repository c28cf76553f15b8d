package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/pflag"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// trio is how a system runs on three nodes. three-nodes.md describes the method.
type trio struct {
	start  func(ctx context.Context, o *peers.Options, dir string) (*peers.Cluster, error)
	driver func(at endpoints, c *peers.Cluster) driver
	// open gives the client under which a node is killed.
	open func(ctx context.Context, b *benchmark, c *peers.Cluster) (officialClient, error)
}

// trios are by the system's name.
var trios = map[string]trio{
	ours:         {peers.LonghaulCluster, drivePulsarProtocol, openLonghaulClient},
	syncedPulsar: {peers.PulsarCluster, drivePulsarProtocol, openPulsarClient},
	"kafka-sync": kafkaTrio(true),
	"kafka":      kafkaTrio(false),
	"nats-sync":  natsTrio(natsSynced, "sync_interval: always"),
	unsyncedNATS: natsTrio(natsDefault, ""),
}

// trioWorkloads are run unless others are named.
var trioWorkloads = []string{"latency", baseline, "batched", "100-topics"}

func drivePulsarProtocol(at endpoints, _ *peers.Cluster) driver { return newPerfDriver(at) }

func kafkaTrio(synced bool) trio {
	return trio{peers.KafkaCluster, func(at endpoints, _ *peers.Cluster) driver { return newKafkaDriver(at, synced) }, openKafkaClient}
}

func natsTrio(durability natsDurability, setting string) trio {
	return trio{
		start: func(ctx context.Context, o *peers.Options, dir string) (*peers.Cluster, error) {
			return peers.NATSCluster(ctx, o, dir, setting)
		},
		driver: func(at endpoints, c *peers.Cluster) driver { return &natsTrioDriver{newNATSDriver(at, durability), c} },
		open:   openNATSClient,
	}
}

// offer returns the systems and workloads that run on the chosen number of nodes,
// and makes the defaults of their flags fit. A cluster only publishes, without TLS.
func (s *settings) offer(flags *pflag.FlagSet) (offered []system, _ []workload, _ error) {
	if s.nodes == 1 {
		return systems, workloads, nil
	}
	if s.nodes != peers.ClusterSize {
		return nil, nil, fmt.Errorf("--nodes must be 1 or %d", peers.ClusterSize)
	}
	for _, sys := range systems {
		if t, ok := trios[sys.name]; ok {
			sys.trio = &t
			offered = append(offered, sys)
		}
	}
	if !flags.Changed("systems") {
		s.systems = namesOf(offered)
	}
	if !flags.Changed("workloads") {
		s.workloads = trioWorkloads
	}
	return offered, slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool {
		return w.kind != publishing && w.kind != pacing || w.tls || w.java || w.topics >= manyTopics
	}), nil
}

// startTrio is start for three nodes.
func (b *benchmark) startTrio(ctx context.Context) (_ context.Context, began time.Time, _ error) {
	syscall.Sync()
	c, err := b.system.trio.start(ctx, &b.Options, b.dir)
	if err != nil {
		return nil, began, err
	}
	at := endpoints{addresses: c.Addresses(), replicas: peers.ClusterSize}
	for _, n := range c.Nodes {
		at.admins = append(at.admins, peers.Loopback(n.AdminPort))
	}
	b.server, b.driver = c, b.system.trio.driver(at, c)
	return c.Context(), c.Began, nil
}

// measureCrash leaves the cluster with two nodes.
func (b *benchmark) measureCrash(ctx context.Context, c *peers.Cluster) (*crashResult, error) {
	b.log.Info("killing a node")
	b.settle(ctx, b.duration)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := b.system.trio.open(ctx, b, c)
	if err != nil {
		return nil, fmt.Errorf("crash failover: opening the client: %w", err)
	}
	defer client.close()
	result, err := crash(ctx, client, c.Kill)
	if err != nil {
		return nil, fmt.Errorf("crash failover: %w", err)
	}
	b.log.Info("failed over", "seconds", result.Seconds)
	return result, nil
}

// natsTrioDriver sends to a stream's leader, as the other systems' clients do,
// which saves each message a hop.
type natsTrioDriver struct {
	*natsDriver
	cluster *peers.Cluster
}

// tunings keeps to one stream, since each needs an election. It adds deep queues,
// which pay where a synced Raft log takes many messages to an entry.
func (d *natsTrioDriver) tunings(w workload) []tuning {
	tunings := slices.DeleteFunc(d.natsDriver.tunings(w), func(t tuning) bool { return t.Streams > 1 })
	if d.durability == natsSynced && w.rate == 0 {
		deep := tuning{Connections: 1, Window: w.window(16 << 20), Mode: natsAsync, Streams: 1}
		if tunings = append(tunings, deep); !w.strict {
			deep.Mode = natsFast
			tunings = append(tunings, deep)
		}
	}
	return tunings
}

func (d *natsTrioDriver) produce(ctx context.Context, j job) (perf.Result, error) {
	conn, err := nats.Connect(strings.Join(d.addresses, ","))
	if err != nil {
		return perf.Result{}, err
	}
	defer conn.Close()
	jetStream, err := jetstream.New(conn)
	if err != nil {
		return perf.Result{}, err
	}
	stream, err := jetStream.Stream(ctx, streamName(j, 0))
	if err != nil {
		return perf.Result{}, err
	}
	leader := slices.IndexFunc(d.cluster.Nodes, func(n peers.Node) bool { return n.Name == stream.CachedInfo().Cluster.Leader })
	if leader < 0 {
		return perf.Result{}, fmt.Errorf("stream %s has no leader", streamName(j, 0))
	}
	return newNATSDriver(endpoints{addresses: d.addresses[leader : leader+1]}, d.durability).produce(ctx, j)
}

// diskLimit is how many bytes of messages a second the disk can take, with a copy for each node.
func (r results) diskLimit() float64 {
	return r.Machine.SyncedBytesPerSecond / float64(max(r.Nodes, 1))
}

func (r results) crashTable() table {
	t := table{
		heading: "SIGKILL of the node that leads a topic",
		header:  []string{"", "to the next ack, s", "to a new leader, s", "acked and read back", "read twice", "failed sends"},
	}
	for _, s := range r.Systems {
		if c := s.Crash; c != nil {
			t.rows = append(t.rows, []string{
				s.label(), fmt.Sprintf("%.2f", c.Seconds), fmt.Sprintf("%.2f", c.LeaderSeconds), whole(float64(c.Acked)), whole(float64(c.Repeated)), whole(float64(c.Failed)),
			})
		}
	}
	return t
}

// crashTargets also sets Longhaul's next ack against the soonest that Pulsar's could be, with no back-off.
func (r results) crashTargets() []target {
	const goal = "crash failover 10× sooner"
	own, pulsar := r.system(ours).Crash, r.system(syncedPulsar)
	if own == nil || pulsar.Crash == nil {
		return nil
	}
	return []target{
		{goal, "to the next ack", pulsar.label(), pulsar.Crash.Seconds / own.Seconds, 10},
		{goal, "to the next ack, against Pulsar's new leader", pulsar.label(), pulsar.Crash.LeaderSeconds / own.Seconds, 10},
	}
}
