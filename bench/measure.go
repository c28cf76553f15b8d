package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

const (
	// patience bounds a server's start, and what a run takes beyond its length.
	patience = 3 * time.Minute
	// jvmWarmUp is how many times longer a JIT compiler's warm-up is.
	jvmWarmUp = 10
	// diskMargin is how many times a run's bytes must be free before it starts.
	diskMargin = 4
)

// benchmark measures one system.
type benchmark struct {
	*settings
	system system
	dir    string
	log    *slog.Logger

	server *peers.Server
	driver driver
	jobs   int
}

// sample is the outcome of one job.
type sample struct {
	perf.Result
	cpuSeconds float64
	peakRSS    uint64
}

// measure starts the system, runs the workloads, and removes all trace of it.
func (b *benchmark) measure(ctx context.Context, chosen []workload) (result systemResult, err error) {
	result = systemResult{Name: b.system.name, Title: b.system.title, Durability: b.system.durability, Workloads: map[string]workloadResult{}}
	if err := os.Mkdir(b.dir, 0o755); err != nil {
		return result, err
	}
	defer os.RemoveAll(b.dir)
	b.log.Info("preparing")
	command, driver, err := b.system.prepare(ctx, b.settings, b.dir)
	if err != nil {
		return result, err
	}
	b.driver = driver

	syscall.Sync()
	began := time.Now()
	if b.server, ctx, err = peers.Start(ctx, command, b.dir); err != nil {
		return result, err
	}
	defer func() { err = b.server.Stop(err) }()
	if err := b.firstAck(ctx); err != nil {
		return result, err
	}
	result.StartSeconds = time.Since(began).Seconds()
	sleep(ctx, b.duration)
	if result.IdleRSS, err = b.server.RSS(); err != nil {
		return result, err
	}

	if err := b.warm(ctx, chosen); err != nil {
		return result, fmt.Errorf("warming up: %w", err)
	}
	for _, w := range chosen {
		measured, err := b.measureWorkload(ctx, w)
		if err != nil {
			return result, fmt.Errorf("workload %s: %w", w, err)
		}
		result.Workloads[w.name] = measured
	}
	return result, nil
}

// firstAck waits until the server has acked one message.
func (b *benchmark) firstAck(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	w := workload{batch: 1, topics: 1}
	j := job{workload: w, tuning: b.driver.tunings(workloads[0])[0], topic: "first", count: 1}
	for {
		probe, err := new(net.Dialer).DialContext(ctx, "tcp", b.driver.address())
		pause := 2 * time.Millisecond
		if err == nil {
			_ = probe.Close()
			if err = b.driver.create(ctx, j); err == nil {
				_, err = b.driver.produce(ctx, j)
			}
			pause = 100 * time.Millisecond // asking more often would slow the start
		}
		if err == nil {
			return nil
		}
		if sleep(ctx, pause); ctx.Err() != nil {
			return fmt.Errorf("no first ack: %w", err)
		}
	}
}

// warm runs the workloads in turn until the warm-up is over. It reads the first
// run back, so that a JVM has seen that path too before it is measured.
func (b *benchmark) warm(ctx context.Context, chosen []workload) error {
	left := b.warmUp
	if b.system.jvm {
		left *= jvmWarmUp
	}
	b.log.Info("warming up", "for", left)
	for i := 0; left > 0; i++ {
		w := chosen[i%len(chosen)]
		s, err := b.runJob(ctx, job{workload: w, tuning: b.driver.tunings(w)[0], duration: b.duration}, i == 0)
		if err != nil {
			return err
		}
		left -= max(time.Duration(s.Seconds*float64(time.Second)), b.duration/4)
	}
	return nil
}

func (b *benchmark) measureWorkload(ctx context.Context, w workload) (result workloadResult, err error) {
	tunings, best := b.driver.tunings(w), 0.0
	for _, t := range tunings {
		s, err := b.runJob(ctx, job{workload: w, tuning: t, duration: b.duration / 2}, false)
		if err != nil {
			return result, fmt.Errorf("trying %s: %w", t, err)
		}
		b.log.Info("tried", "workload", w, "client", t, "per_second", int(s.MessagesPerSecond))
		if s.MessagesPerSecond > best {
			best, result.Client = s.MessagesPerSecond, t
		}
	}

	full, err := b.repeat(ctx, job{workload: w, tuning: result.Client, duration: b.duration})
	if err != nil {
		return result, err
	}
	for _, s := range full {
		result.Runs = append(result.Runs, s.MessagesPerSecond)
		result.PeakRSS = max(result.PeakRSS, s.peakRSS)
	}
	result.MessagesPerSecond = median(full, func(s sample) float64 { return s.MessagesPerSecond })
	result.BytesPerSecond = median(full, func(s sample) float64 { return s.BytesPerSecond })
	result.MessagesPerCPUSecond = median(full, func(s sample) float64 { return float64(s.Messages) / s.cpuSeconds })

	if result.FixedRate = cmp.Or(b.rate, w.rate); result.FixedRate == 0 {
		return result, nil
	}
	paced, err := b.repeat(ctx, job{workload: w, tuning: tunings[0], duration: b.duration, pace: result.FixedRate})
	if err != nil {
		return result, err
	}
	result.AchievedRate = median(paced, func(s sample) float64 { return s.MessagesPerSecond })
	result.P50 = median(paced, func(s sample) float64 { return s.Latency.P50 })
	result.P99 = median(paced, func(s sample) float64 { return s.Latency.P99 })
	return result, nil
}

// repeat makes the measured runs of a job.
func (b *benchmark) repeat(ctx context.Context, j job) (samples []sample, err error) {
	for range b.runs {
		s, err := b.runJob(ctx, j, true)
		if err != nil {
			return nil, err
		}
		b.log.Info("measured", "workload", j.workload, "client", j.tuning, "per_second", int(s.MessagesPerSecond), "p99_ms", s.Latency.P99)
		samples = append(samples, s)
	}
	return samples, nil
}

// runJob runs a job on new topics, and removes them.
func (b *benchmark) runJob(ctx context.Context, j job, verify bool) (s sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, j.duration+patience)
	defer cancel()
	b.jobs++
	bytes := b.runMiB << 20
	j.topic, j.count = fmt.Sprint("run", b.jobs), bytes/int64(j.size)
	space, err := disk.Usage(b.dir)
	if err != nil {
		return s, err
	}
	if need := uint64(diskMargin * bytes); space.Free < need {
		return s, fmt.Errorf("%s has %d MiB free and a run wants %d; lower --run-mib or change --dir", b.dir, space.Free>>20, need>>20)
	}
	if err := b.driver.create(ctx, j); err != nil {
		return s, err
	}
	syscall.Sync() // so that no run pays for the unsynced writes of the one before

	s.cpuSeconds, s.peakRSS, err = b.server.Meter(func() (err error) {
		s.Result, err = b.driver.produce(ctx, j)
		return err
	})
	if err != nil {
		return s, err
	}
	if s.Messages == 0 || s.Reconnects > 0 {
		return s, errors.New("the server dropped the client or acked nothing, so the run does not count")
	}
	if verify {
		held, err := b.driver.held(ctx, j, s.Messages)
		if err != nil {
			return s, fmt.Errorf("checking what the server holds: %w", err)
		}
		if held != s.Messages {
			return s, fmt.Errorf("the server acked %d messages but holds %d", s.Messages, held)
		}
	}
	return s, b.driver.remove(ctx, j)
}

func median(samples []sample, of func(sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = of(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
