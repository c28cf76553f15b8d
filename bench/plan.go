package main

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// workload is a kind of traffic.
type workload struct {
	name, title         string
	size, batch, topics int
	// rate is that of the latency runs, low enough for every system; 0: none.
	rate float64
}

func (w workload) String() string { return w.name }

var workloads = []workload{
	{name: "1k", title: "1 KB, unbatched, one topic", size: 1 << 10, batch: 1, topics: 1, rate: 2000},
	{name: "100b", title: "100 B, unbatched, one topic", size: 100, batch: 1, topics: 1},
	{name: "64k", title: "64 KB, unbatched, one topic", size: 64 << 10, batch: 1, topics: 1},
	{name: "batched", title: "1 KB, batches of 100, one topic", size: 1 << 10, batch: 100, topics: 1},
	{name: "topics", title: "1 KB, unbatched, 100 topics", size: 1 << 10, batch: 1, topics: 100, rate: 2000},
}

// window is how many messages fit in that many bytes, within what every server
// will queue, and enough to keep a few batches in flight.
func (w workload) window(bytes int) int { return max(min(bytes/w.size, 1<<16), 16*w.batch) }

// system is a server in one configuration.
type system struct {
	name, title string
	// durability says what has happened to a message when it is acked.
	durability string
	jvm        bool
	// prepare fetches or builds the server and configures it to keep its data in
	// dir. It returns the command, not yet started, and the way to load it.
	prepare func(ctx context.Context, s *settings, dir string) (*exec.Cmd, driver, error)
}

func (s system) String() string { return s.name }

var systems = []system{
	{name: "longhaul", title: "Longhaul", durability: "synced", prepare: prepareLonghaul},
	{name: "pulsar", title: "Pulsar " + peers.PulsarVersion, durability: "synced", jvm: true, prepare: preparePulsar},
	{name: "nats-sync", title: "NATS " + peers.NATSVersion, durability: "synced", prepare: natsSynced.prepare},
	{name: "nats", title: "NATS " + peers.NATSVersion, durability: "NOT synced (default)", prepare: natsDefault.prepare},
	{name: "nats-buffered", title: "NATS " + peers.NATSVersion, durability: "NOT written (async)", prepare: natsBuffered.prepare},
}

// tuning is one way for a client to send a workload.
type tuning struct {
	Connections int `json:"connections"`
	Window      int `json:"window"`
	// Mode and Streams apply to NATS.
	Mode    natsMode `json:"mode,omitempty"`
	Streams int      `json:"streams,omitempty"`
}

func (t tuning) String() string {
	text := fmt.Sprintf("%dc w%d", t.Connections, t.Window)
	if t.Streams > 1 {
		text += fmt.Sprintf(" %ds", t.Streams)
	}
	if t.Mode != "" {
		text += " " + string(t.Mode)
	}
	return text
}

// job is one run, on topics of its own.
type job struct {
	workload
	tuning
	topic    string
	count    int64
	duration time.Duration
	pace     float64 // messages a second; 0: as fast as the window allows
}

// driver loads one running server.
type driver interface {
	// address is where the server takes clients.
	address() string
	// tunings lists what is worth trying for the highest rate. The first is also
	// that of the latency runs.
	tunings(w workload) []tuning
	// create makes the job's topics, such that they keep every message.
	create(ctx context.Context, j job) error
	produce(ctx context.Context, j job) (perf.Result, error)
	// held counts the messages that the server holds, of which acked are expected.
	held(ctx context.Context, j job, acked int64) (int64, error)
	remove(ctx context.Context, j job) error
}
