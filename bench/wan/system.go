//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// The two topics that every system copies.
	randomTopic, logTopic = "random", "logs"
	// patience bounds each wait for a server.
	patience = 5 * time.Minute
)

// system is a pair of servers, of which the western one copies the eastern one.
type system struct {
	name, title string
	// syncs says what the west has done with a message when it is counted.
	syncs string
	// fetch brings the programs into the cache or the scratch directory.
	fetch func(context.Context, *settings) error
	start func(*rig) (driver, error)
	// mayRepeat is set for a system that promises only "at least once".
	mayRepeat bool
	// tuned systems are off their defaults, and run only when named.
	tuned bool
	// guess is above the random messages a second that cross, and logGuess above
	// the log lines. They size a first backlog.
	guess, logGuess float64
}

var systems = []system{
	{name: "longhaul", title: "Longhaul", syncs: "synced", fetch: fetchLonghaul, start: startLonghaul, guess: 200_000, logGuess: 400_000},
	{name: "pulsar", title: "Pulsar " + peers.PulsarVersion, syncs: "synced", mayRepeat: true, fetch: fetchPulsar, start: pulsarWith(), guess: 18_000, logGuess: 18_000},
	{name: "kafka", title: "Kafka " + peers.KafkaVersion, syncs: "written", mayRepeat: true, fetch: fetchKafka, start: kafkaSettings{}.start, guess: 15_000, logGuess: 15_000},
	{name: "nats", title: "NATS " + peers.NATSVersion, syncs: "written", fetch: fetchNATS, start: natsWith(""), guess: 60_000, logGuess: 180_000},
	{name: "pulsar-tuned", title: "Pulsar, tuned", syncs: "synced", mayRepeat: true, fetch: fetchPulsar, start: pulsarWith(pulsarTuning...), tuned: true, guess: 40_000, logGuess: 50_000},
	{name: "kafka-tuned", title: "Kafka, tuned", syncs: "written", mayRepeat: true, fetch: fetchKafka, start: kafkaTuning.start, tuned: true, guess: 60_000, logGuess: 50_000},
	{name: "nats-tuned", title: "NATS, tuned", syncs: "written", fetch: fetchNATS, start: natsWith(natsTuning), tuned: true, guess: 60_000, logGuess: 180_000},
}

// driver works a running system. Messages are numbered from 0 in each topic.
type driver interface {
	// publish stores the messages from first up to end in the east.
	publish(ctx context.Context, w *workload, first, end int64) error
	// arrived counts the messages that the west holds.
	arrived(ctx context.Context, topic string) (int64, error)
	// read hands the first count payloads in the west to check, in order.
	read(ctx context.Context, topic string, count int64, check func([]byte) error) error
}

// rig holds the servers of one system.
type rig struct {
	*settings
	*network
	// ctx ends when any server does.
	ctx     context.Context
	dir     string
	log     *slog.Logger
	servers []*peers.Server
	closers []func()
}

// directory makes a server's directory, with a configuration file named "conf".
func (r *rig) directory(name, config string) (string, error) {
	dir := filepath.Join(r.dir, name)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	return dir, os.WriteFile(filepath.Join(dir, "conf"), []byte(config), 0o644)
}

// launch starts a server at a site.
func (r *rig) launch(at *site, dir string, command *exec.Cmd) error {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return at.inside(func() error {
		server, ctx, err := peers.Start(r.ctx, command, dir)
		if err == nil {
			r.servers, r.ctx = append(r.servers, server), ctx
		}
		return err
	})
}

// stop ends the servers, and adds their logs to failure.
func (r *rig) stop(failure error) error {
	for _, closer := range r.closers {
		closer()
	}
	for _, server := range r.servers {
		failure = server.Stop(failure)
	}
	return errors.Join(failure, os.RemoveAll(r.dir))
}

// until repeats a step until it succeeds.
func (r *rig) until(what string, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.ctx, patience)
	defer cancel()
	for {
		err := step(ctx)
		if err == nil {
			return nil
		}
		if sleep(ctx, 200*time.Millisecond) != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	if !alarm.Sleep(ctx, d) {
		return ctx.Err()
	}
	return nil
}
