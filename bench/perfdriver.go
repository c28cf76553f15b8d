package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

const (
	// readBack bounds the reading of one run's messages.
	readBack = 2 * time.Minute
	// keeper is the subscription that keeps a job's messages.
	keeper = "bench"
)

// perfDriver loads Longhaul and Pulsar, with the code of longhaul perf.
type perfDriver struct {
	endpoints
	// java, if set, runs the official Java client.
	java *javaClient
}

func newPerfDriver(at endpoints) *perfDriver {
	return &perfDriver{endpoints: at}
}

func prepareLonghaul(ctx context.Context, s *settings, dir string) (*exec.Cmd, driver, error) {
	program, err := peers.LonghaulProgram(ctx, dir)
	if err != nil {
		return nil, nil, err
	}
	return prepareStandalone(s, dir, func(tlsPort int) (peers.Standalone, error) {
		if s.keys == nil {
			return peers.LonghaulStandalone(program)
		}
		return peers.LonghaulStandalone(program, "--tls-listen", peers.Loopback(tlsPort), "--tls-cert", s.keys.certificate, "--tls-key", s.keys.key)
	})
}

// preparePulsar without sync is Pulsar as its standalone comes: the bookie's caches
// have a quarter of the direct memory each, and the heap is touched at the start.
func preparePulsar(synced bool) func(context.Context, *settings, string) (*exec.Cmd, driver, error) {
	return func(ctx context.Context, s *settings, dir string) (*exec.Cmd, driver, error) {
		return prepareStandalone(s, dir, func(tlsPort int) (peers.Standalone, error) {
			options := s.Options
			var lines []string
			if !synced {
				options.JavaOptions += " -XX:+AlwaysPreTouch"
				lines = append(lines, "journalSyncData=false", "dbStorage_writeCacheMaxSizeMb=", "dbStorage_readAheadCacheMaxSizeMb=")
			}
			if s.keys != nil {
				lines = append(lines, fmt.Sprint("brokerServicePortTls=", tlsPort), "tlsCertificateFilePath="+s.keys.certificate, "tlsKeyFilePath="+s.keys.key)
			}
			return options.Pulsar(ctx, dir, lines...)
		})
	}
}

func prepareStandalone(s *settings, dir string, configure func(tlsPort int) (peers.Standalone, error)) (*exec.Cmd, driver, error) {
	ports, err := peers.FreePorts(1)
	if err != nil {
		return nil, nil, err
	}
	node, err := configure(ports[0])
	if err != nil {
		return nil, nil, err
	}
	d := newPerfDriver(endpoints{addresses: []string{peers.Loopback(node.Port)}, admins: []string{peers.Loopback(node.AdminPort)}})
	if s.keys != nil {
		d.secure, d.trust = []string{peers.Loopback(ports[0])}, s.keys.trust
	}
	d.java = &javaClient{options: &s.Options, dir: dir, warmUp: 2 * s.warmUp}
	return node.Command, d, nil
}

func (d *perfDriver) tunings(w workload) []tuning {
	tunings := []tuning{
		{Connections: 1, Window: w.window(16 << 20)},
		{Connections: 1, Window: w.window(2 << 20)},
		{Connections: 1, Window: w.window(64 << 20)},
		{Connections: 4, Window: w.window(16 << 20)},
	}
	switch {
	case w.java && d.java == nil:
		return nil
	case w.java:
		return tunings[:1]
	case w.topics >= manyTopics: // so that a topic has more than a message or two in flight
		return tunings[2:3]
	}
	return tunings
}

func (d *perfDriver) options(j job) perf.Options {
	addresses, secure := d.route(j)
	scheme := "pulsar://"
	if secure != nil {
		scheme = perf.TLSScheme
	}
	return perf.Options{
		ServiceURL: scheme + strings.Join(addresses, ","), TLS: secure, Topic: j.topic, Topics: j.topics,
		Count: j.count, Duration: j.duration, Silence: time.Minute, Timeout: time.Minute, Begin: j.onBegin, End: j.onEnd,
	}
}

// readKept reads through the subscription that keeps a job's messages.
func (d *perfDriver) readKept(ctx context.Context, j job, count int64, limit time.Duration) (int64, error) {
	j.count, j.duration = count, limit
	result, err := perf.Consume(ctx, perf.ConsumeOptions{Options: d.options(j), Subscription: keeper})
	return result.Messages, err
}

func (d *perfDriver) create(ctx context.Context, j job) error {
	_, err := d.readKept(ctx, j, 0, time.Nanosecond)
	return err
}

func (d *perfDriver) produce(ctx context.Context, j job) (perf.Result, error) {
	options := d.options(j)
	if j.java {
		return d.java.produce(ctx, options.ServiceURL, j)
	}
	options.Connections, options.Window = j.Connections, j.Window
	return perf.Produce(ctx, perf.ProduceOptions{Options: options, Size: j.size, Batch: j.batch, Keys: j.keys, Rate: j.pace})
}

func (d *perfDriver) consume(ctx context.Context, j job, subscription string) (perf.Result, error) {
	options := d.options(j)
	options.Connections, options.Window = j.consumers, j.consumers*j.readAhead()
	options.Duration = 0
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	startClock := sync.OnceFunc(func() { time.AfterFunc(j.duration, func() { stop(errEnough) }) })
	result, err := perf.Consume(ctx, perf.ConsumeOptions{
		Options: options, Subscription: subscription, Type: j.subscription, Check: func([]byte) error { startClock(); return nil },
	})
	if errors.Is(err, perf.ErrInterrupted) && errors.Is(context.Cause(ctx), errEnough) {
		err = nil
	}
	return result, err
}

// held reads every message back, which checks their order and checksums.
func (d *perfDriver) held(ctx context.Context, j job, acked int64) (int64, error) {
	return d.readKept(ctx, j, acked, readBack)
}

func (d *perfDriver) remove(ctx context.Context, j job) error {
	options := d.options(j)
	topics, err := options.TopicNames()
	if err != nil {
		return err
	}
	for _, topic := range topics {
		// Ask follows the redirect of a Pulsar broker that does not own the topic.
		if _, err := peers.Ask(ctx, http.MethodDelete, "http://"+d.admins[0]+"/admin/v2/"+strings.Replace(string(topic), "://", "/", 1)+"?force=true", ""); err != nil {
			return fmt.Errorf("deleting %s: %w", topic, err)
		}
	}
	return nil
}
