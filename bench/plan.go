package main

import (
	"context"
	"os/exec"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// kind is what a workload measures.
type kind int

const (
	publishing kind = iota // the highest rate of acked messages
	pacing                 // the time to an ack, at a fixed rate
	consuming              // the highest rate of deliveries from a full topic
	catchingUp             // both of those, with a backlog that is not in memory
)

// workload is a kind of traffic.
type workload struct {
	name, title         string
	kind                kind
	size, batch, topics int
	// rate is the fixed rate of publishing, low enough for every system.
	rate float64
	// strict forbids a client to put several messages in one request or under one ack.
	strict bool
	// tls and java say how the load reaches the server.
	tls, java bool
	// Each of the subscriptions has that type and that many consumers.
	subscription             perf.SubscriptionType
	subscriptions, consumers int
	// like names a workload whose best client settings are used in place of trials.
	like string
	// once makes a single, longer run, where setting one up takes long.
	once bool
	// headline workloads are those that the unsynced systems get too.
	headline bool
}

func (w workload) String() string { return w.name }

const (
	baseline     = "1k"
	largeBatches = "large"
	// manyTopics is where topics become too slow to make anew, or to delete.
	manyTopics = 10_000
)

// workloads run in this order, whichever are chosen. Latency comes before anything
// is deleted, and last come the topics that stay.
var workloads = []workload{
	{name: "latency", title: "1 KB at 2,000/s", kind: pacing, size: 1 << 10, batch: 1, topics: 1, rate: 2000, headline: true},
	{name: "latency-100", title: "1 KB at 2,000/s, 100 topics", kind: pacing, size: 1 << 10, batch: 1, topics: 100, rate: 2000},
	{name: baseline, title: "1 KB", size: 1 << 10, batch: 1, topics: 1, headline: true},
	{name: "100b", title: "100 B", size: 100, batch: 1, topics: 1, headline: true},
	{name: "64k", title: "64 KB", size: 64 << 10, batch: 1, topics: 1},
	{name: "strict", title: "1 KB, one request each", size: 1 << 10, batch: 1, topics: 1, strict: true, like: baseline},
	{name: "batched", title: "1 KB, batches of 100", size: 1 << 10, batch: 100, topics: 1, like: baseline},
	{name: largeBatches, title: "1 KB, batches of 1,000", size: 1 << 10, batch: 1000, topics: 1},
	{name: "tls", title: "1 KB, TLS", size: 1 << 10, batch: 1, topics: 1, tls: true, like: baseline},
	{name: "100-topics", title: "1 KB, 100 topics", size: 1 << 10, batch: 1, topics: 100},
	{name: "java", title: "1 KB, Java client", size: 1 << 10, batch: 1, topics: 1, java: true, once: true},
	{name: "java-batched", title: "1 KB, Java client, batches of 100", size: 1 << 10, batch: 100, topics: 1, java: true, once: true},
	reader("exclusive", "Exclusive", perf.Exclusive, 1, 1),
	reader("failover", "Failover, 2 consumers", perf.Failover, 1, 2),
	reader("shared", "Shared, 4 consumers", perf.Shared, 1, 4),
	reader("key-shared", "Key_Shared, 4 consumers", perf.KeyShared, 1, 4),
	reader("fan-out", "fan-out to 100 subscriptions", perf.Exclusive, 100, 1),
	{
		name: "backlog", title: "a backlog on disk, while publishing", kind: catchingUp, size: 1 << 10, batch: 1, topics: 1, rate: 2000,
		subscription: perf.Exclusive, subscriptions: 1, consumers: 1, once: true,
	},
	{name: "10k-topics", title: "1 KB, 10,000 topics", size: 1 << 10, batch: 1, topics: manyTopics, like: "100-topics", once: true},
}

func reader(name, title string, subscription perf.SubscriptionType, subscriptions, consumers int) workload {
	return workload{
		name: name, title: title, kind: consuming, size: 1 << 10, batch: 1, topics: 1,
		subscription: subscription, subscriptions: subscriptions, consumers: consumers, once: subscriptions > 1,
	}
}

// plain is the baseline's traffic, in batches of that size.
func plain(batch int) workload { return workload{size: 1 << 10, batch: batch, topics: 1} }

// window is how many messages fit in that many bytes, within what every server
// will queue, and enough to keep a few batches in flight.
func (w workload) window(bytes int) int { return max(min(bytes/w.size, 1<<16), 8*w.batch) }

// server is the running processes of a system.
type server interface {
	RSS() (uint64, error)
	CPU() (time.Duration, error)
	Meter(work func() error) (cpuSeconds float64, peakRSS uint64, err error)
	Stop(failure error) error
}

// system is a server in one configuration.
type system struct {
	name, title string
	// durability says what has happened to a message when it is acked.
	durability  string
	synced, jvm bool
	// prepare fetches or builds the server and configures it to keep its data in
	// dir. It returns the command, not yet started, and the way to load it.
	prepare func(ctx context.Context, s *settings, dir string) (*exec.Cmd, driver, error)
	// trio, if set, takes the place of prepare.
	trio *trio
}

func (s system) String() string { return s.name }

// The systems that the targets name.
const (
	ours           = "longhaul"
	syncedPulsar   = "pulsar"
	unsyncedPulsar = "pulsar-default"
	unsyncedNATS   = "nats"
)

var systems = []system{
	{name: ours, title: "Longhaul", durability: "synced", synced: true, prepare: prepareLonghaul},
	{name: syncedPulsar, title: "Pulsar " + peers.PulsarVersion, durability: "synced", synced: true, jvm: true, prepare: preparePulsar(true)},
	{name: "kafka-sync", title: "Kafka " + peers.KafkaVersion, durability: "synced", synced: true, jvm: true, prepare: prepareKafka(true)},
	{name: "nats-sync", title: "NATS " + peers.NATSVersion, durability: "synced", synced: true, prepare: natsSynced.prepare},
	{name: unsyncedNATS, title: "NATS " + peers.NATSVersion, durability: "NOT synced (default)", prepare: natsDefault.prepare},
	{name: unsyncedPulsar, title: "Pulsar " + peers.PulsarVersion, durability: "NOT synced (default)", jvm: true, prepare: preparePulsar(false)},
	{name: "kafka", title: "Kafka " + peers.KafkaVersion, durability: "NOT synced (default)", jvm: true, prepare: prepareKafka(false)},
	{name: "nats-buffered", title: "NATS " + peers.NATSVersion, durability: "NOT written (async)", prepare: natsBuffered.prepare},
}
