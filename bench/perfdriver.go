package main

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// readBack bounds the reading of one run's messages.
const readBack = 2 * time.Minute

// perfDriver loads Longhaul and Pulsar, with the code of longhaul perf.
type perfDriver struct {
	port  int
	admin *client.Client
}

func prepareLonghaul(ctx context.Context, _ *settings, dir string) (*exec.Cmd, driver, error) {
	s, err := peers.Longhaul(ctx, dir)
	return s.Command, newPerfDriver(s.Port, s.AdminPort), err
}

func preparePulsar(ctx context.Context, o *settings, dir string) (*exec.Cmd, driver, error) {
	s, err := o.Pulsar(ctx, dir)
	return s.Command, newPerfDriver(s.Port, s.AdminPort), err
}

func newPerfDriver(port, adminPort int) *perfDriver {
	return &perfDriver{port: port, admin: client.New("http://" + peers.Loopback(adminPort))}
}

func (d *perfDriver) address() string { return peers.Loopback(d.port) }

func (d *perfDriver) tunings(w workload) []tuning {
	return []tuning{
		{Connections: 1, Window: w.window(16 << 20)},
		{Connections: 1, Window: w.window(2 << 20)},
		{Connections: 1, Window: w.window(64 << 20)},
		{Connections: 4, Window: w.window(16 << 20)},
	}
}

func (d *perfDriver) options(j job) perf.Options {
	return perf.Options{ServiceURL: "pulsar://" + d.address(), Topic: j.topic, Topics: j.topics, Silence: time.Minute, Timeout: time.Minute}
}

// consume reads through the subscription that keeps a job's messages.
func (d *perfDriver) consume(ctx context.Context, j job, count int64, limit time.Duration) (int64, error) {
	options := d.options(j)
	options.Count, options.Duration = count, limit
	result, err := perf.Consume(ctx, perf.ConsumeOptions{Options: options, Subscription: "bench"})
	return result.Messages, err
}

func (d *perfDriver) create(ctx context.Context, j job) error {
	_, err := d.consume(ctx, j, 0, time.Nanosecond)
	return err
}

func (d *perfDriver) produce(ctx context.Context, j job) (perf.Result, error) {
	options := d.options(j)
	options.Connections, options.Window, options.Count, options.Duration = j.Connections, j.Window, j.count, j.duration
	return perf.Produce(ctx, perf.ProduceOptions{Options: options, Size: j.size, Batch: j.batch, Rate: j.pace})
}

// held reads every message back, which checks their order and checksums.
func (d *perfDriver) held(ctx context.Context, j job, acked int64) (int64, error) {
	return d.consume(ctx, j, acked, readBack)
}

func (d *perfDriver) remove(ctx context.Context, j job) error {
	options := d.options(j)
	topics, err := options.TopicNames()
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if err := d.admin.DeleteTopic(ctx, topic, true); err != nil {
			return fmt.Errorf("deleting %s: %w", topic, err)
		}
	}
	return nil
}
