package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// natsDurability is what JetStream does with a message before it acks.
type natsDurability int

const (
	natsSynced   natsDurability = iota // sync_interval: always
	natsDefault                        // writes, and syncs every two minutes
	natsBuffered                       // persist_mode: async; it writes later
)

func (d natsDurability) prepare(ctx context.Context, s *settings, dir string) (*exec.Cmd, driver, error) {
	program, err := s.NATSProgram(ctx)
	if err != nil {
		return nil, nil, err
	}
	ports, err := peers.FreePorts(1)
	if err != nil {
		return nil, nil, err
	}
	at := endpoints{addresses: []string{peers.Loopback(ports[0])}}
	syncing := ""
	if d == natsSynced {
		syncing = "sync_interval: always\n"
	}
	config := fmt.Sprintf("listen: %q\njetstream {\nstore_dir: data\n%s}\n", at.addresses[0], syncing)
	if keys := s.keys; keys != nil {
		config += fmt.Sprintf("tls {\ncert_file: %q\nkey_file: %q\n}\nallow_non_tls: true\n", keys.certificate, keys.key)
		at.secure, at.trust = at.addresses, keys.trust
	}
	if err := os.WriteFile(filepath.Join(dir, "nats.conf"), []byte(config), 0o644); err != nil {
		return nil, nil, err
	}
	return exec.Command(program, "--config", "nats.conf"), newNATSDriver(at, d), nil
}

// natsDriver loads JetStream. A topic is a subject; a job's subjects share one
// stream, or several.
type natsDriver struct {
	endpoints
	durability natsDurability
}

func newNATSDriver(at endpoints, durability natsDurability) *natsDriver {
	return &natsDriver{endpoints: at, durability: durability}
}

// dial connects to the first address that answers.
func (d *natsDriver) dial(ctx context.Context, j job) (conn *natsConn, err error) {
	addresses, secure := d.route(j)
	for _, address := range addresses {
		if conn, err = dialNATS(ctx, address, secure); err == nil {
			break
		}
	}
	return conn, err
}

func (d *natsDriver) tunings(w workload) []tuning {
	if w.java || w.subscription == perf.Failover || w.subscription == perf.KeyShared {
		return nil
	}
	large, small := w.window(16<<20), w.window(2<<20)
	if d.durability == natsSynced { // a deep queue would only take long to drain
		large = min(large, 512)
	}
	async := tuning{Connections: 1, Window: large, Mode: natsAsync, Streams: 1}
	if w.strict || w.rate > 0 {
		return []tuning{async}
	}
	tunings := []tuning{{Connections: 1, Window: large, Mode: natsFast, Streams: 1}}
	if d.durability == natsSynced {
		tunings = slices.Insert(tunings, 0,
			tuning{Connections: 1, Window: w.window(16 << 20), Mode: natsAtomic, Streams: 1},
			tuning{Connections: 2, Window: w.window(16 << 20), Mode: natsAtomic, Streams: 1})
	} else {
		tunings = append(tunings, async,
			tuning{Connections: 1, Window: small, Mode: natsFast, Streams: 1},
			tuning{Connections: 2, Window: large, Mode: natsFast, Streams: 1})
	}
	if w.topics > 1 {
		tunings = append(tunings, tuning{Connections: 1, Window: w.window(2 << 20), Mode: natsFast, Streams: min(w.topics, 100)})
	}
	return tunings
}

func streamName(j job, stream int) string { return fmt.Sprint(j.topic, "-", stream) }

// eachStream makes one call of JetStream's API for each of a job's streams, and
// adds up the messages that the replies show.
func (d *natsDriver) eachStream(ctx context.Context, j job, verb string, body func(name string) any) (messages int64, err error) {
	conn, err := d.dial(ctx, j)
	if err != nil {
		return 0, err
	}
	defer conn.close()
	for stream := range j.Streams {
		name := streamName(j, stream)
		var request any
		if body != nil {
			request = body(name)
		}
		reply, err := conn.call("$JS.API.STREAM."+verb+"."+name, request)
		if err != nil {
			return 0, err
		}
		messages += reply.State.Messages
	}
	return messages, nil
}

func (d *natsDriver) create(ctx context.Context, j job) error {
	_, err := d.eachStream(ctx, j, "CREATE", func(name string) any {
		config := map[string]any{
			"name": name, "subjects": []string{name + ".*"}, "storage": "file", "num_replicas": d.copies(),
			"allow_batched": j.Mode == natsFast, "allow_atomic": j.Mode == natsAtomic,
		}
		if d.durability == natsBuffered {
			config["persist_mode"] = "async"
		}
		return config
	})
	return err
}

func (d *natsDriver) held(ctx context.Context, j job, _ int64) (int64, error) {
	return d.eachStream(ctx, j, "INFO", nil)
}

func (d *natsDriver) remove(ctx context.Context, j job) error {
	_, err := d.eachStream(ctx, j, "DELETE", nil)
	return err
}

func (d *natsDriver) produce(ctx context.Context, j job) (perf.Result, error) {
	payloads := perf.NewPayloads(j.size, 1)
	group, ctx := errgroup.WithContext(ctx)
	publishers := make([]*natsPublisher, j.Connections)
	for i := range publishers {
		conn, err := d.dial(ctx, j)
		if err != nil {
			return perf.Result{}, err
		}
		defer conn.close()
		publishers[i] = newNATSPublisher(conn, j, i, payloads)
	}
	j.begin()
	defer j.end()
	var (
		mu      sync.Mutex
		result  perf.Result
		latency = perf.NewHistogram()
		began   = time.Now()
	)
	for _, p := range publishers {
		group.Go(func() error {
			err := p.run(began)
			mu.Lock()
			defer mu.Unlock()
			result.Messages += p.acked.Load()
			latency.Add(p.latency)
			return err
		})
	}
	err := group.Wait()
	result.Bytes = result.Messages * int64(j.size)
	result.SetElapsed(time.Since(began))
	result.Latency = latency.Latency()
	return result, err
}
