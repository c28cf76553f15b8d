package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// patience bounds a server's start, and what its warm-up takes beyond its length.
	patience = 3 * time.Minute
	// revival is how long a server may take to ack again after a workload has failed.
	revival = 10 * time.Second
	// jvmWarmUp is how many times longer a JIT compiler's warm-up is.
	jvmWarmUp = 8
)

// benchmark measures one system.
type benchmark struct {
	*settings
	system system
	dir    string
	log    *slog.Logger
	// record, if set, is given the results so far after each workload.
	record func(systemResult)

	server server
	driver driver
	jobs   int
	// best is, by workload, the fastest of the client settings that were tried.
	best map[string]tuning
	// spent holds jobs whose topics wait to be deleted, and stock is the topic that
	// the consuming workloads read.
	spent []job
	stock *job
}

// measure runs the workloads, and removes all trace of the system. A workload that
// fails costs no other: if it leaves the server unable to ack, a new one takes over.
func (b *benchmark) measure(ctx context.Context, chosen []workload) (result systemResult, err error) {
	result = systemResult{
		Name: b.system.name, Title: b.system.title, Durability: b.system.durability, Synced: b.system.synced, Workloads: map[string]workloadResult{},
	}
	b.best = map[string]tuning{}
	for {
		left, failure := b.session(ctx, chosen, &result)
		if err = errors.Join(err, failure); len(left) == 0 || len(left) == len(chosen) || ctx.Err() != nil {
			return result, err
		}
		chosen = left
	}
}

// session starts the server and runs workloads for as long as it works. It returns
// those that it did not get to.
func (b *benchmark) session(ctx context.Context, chosen []workload, result *systemResult) (left []workload, err error) {
	if err := os.Mkdir(b.dir, 0o755); err != nil {
		return chosen, err
	}
	defer os.RemoveAll(b.dir)
	b.spent, b.stock = nil, nil
	b.log.Info("preparing")
	ctx, began, err := b.start(ctx)
	if err != nil {
		return chosen, err
	}
	defer func() { err = b.server.Stop(err) }()
	if err := b.firstAck(ctx, patience); err != nil {
		return chosen, err
	}
	result.StartSeconds = time.Since(began).Seconds()
	alarm.Sleep(ctx, b.duration)
	if result.IdleRSS, err = b.server.RSS(); err != nil {
		return chosen, err
	}
	if err := b.warm(ctx); err != nil {
		return chosen, fmt.Errorf("warming up: %w", err)
	}

	for i, w := range chosen {
		began := time.Now()
		measured, failure := b.measureWorkload(ctx, w)
		if failure != nil {
			measured = workloadResult{Error: failure.Error()}
			err = errors.Join(err, fmt.Errorf("workload %s: %w", w, failure))
		}
		b.log.Info("done", "workload", w, "took", time.Since(began).Round(100*time.Millisecond), "error", failure)
		if result.Workloads[w.name] = measured; b.record != nil {
			b.record(*result)
		}
		if left = chosen[i+1:]; failure != nil && len(left) > 0 && b.firstAck(ctx, revival) != nil {
			return left, err
		}
	}
	if cluster, ok := b.server.(*peers.Cluster); ok {
		var failure error
		result.Crash, failure = b.measureCrash(ctx, cluster)
		err = errors.Join(failure, err)
	}
	return nil, err
}

// start sets the server and the driver. It returns a context that ends with the
// server, and when that was launched.
func (b *benchmark) start(ctx context.Context) (_ context.Context, began time.Time, err error) {
	if b.system.trio != nil {
		return b.startTrio(ctx)
	}
	command, driver, err := b.system.prepare(ctx, b.settings, b.dir)
	if err != nil {
		return nil, began, err
	}
	syscall.Sync()
	b.driver, began = driver, time.Now()
	b.server, ctx, err = peers.Start(ctx, command, b.dir)
	return ctx, began, err
}

// firstAck waits until the server has acked one message.
func (b *benchmark) firstAck(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	w := plain(1)
	w.rate = 1 // asks for the settings that ack each message
	j := job{workload: w, tuning: b.driver.tunings(w)[0], topic: "first", count: 1}
	for began := time.Now(); ; {
		err := b.driver.create(ctx, j)
		if err == nil {
			_, err = b.driver.produce(ctx, j)
		}
		if err == nil {
			return nil
		}
		// Asking more often would slow a long start.
		if alarm.Sleep(ctx, min(time.Since(began)/10+time.Millisecond, 100*time.Millisecond)); ctx.Err() != nil {
			return fmt.Errorf("no first ack: %w", err)
		}
	}
}

// warm publishes in the ways that the workloads do, until the warm-up is over. It
// deletes nothing, so that no server is still freeing space when latency is measured.
func (b *benchmark) warm(ctx context.Context) error {
	length := b.warmUp
	if b.system.jvm {
		length *= jvmWarmUp
	}
	b.log.Info("warming up", "for", length)
	ctx, cancel := context.WithTimeout(ctx, length+patience)
	defer cancel()
	// Small messages make many calls and little data. Full speed takes turns with
	// single messages, which is what warms a path that runs once for each request.
	fast, single := plain(1), plain(1)
	fast.size, single.rate = 100, 20_000
	for i, began := 0, time.Now(); time.Since(began) < length; i++ {
		w := []workload{fast, single}[i%2]
		j, err := b.newTopics(ctx, job{workload: w, tuning: b.driver.tunings(w)[0], duration: min(b.duration, length), pace: w.rate})
		if err != nil {
			return err
		}
		if w.rate > 0 {
			j.Window = min(j.Window, 16)
			j.count = max(int64(w.rate*j.duration.Seconds()/4), 1) // a server that falls behind must send them all
		}
		if _, err := b.driver.produce(ctx, j); err != nil {
			return err
		}
		b.spent = append(b.spent, j)
	}
	return nil
}

// measureWorkload runs one workload, within the time limit.
func (b *benchmark) measureWorkload(ctx context.Context, w workload) (result workloadResult, err error) {
	if len(b.driver.tunings(w)) == 0 {
		return workloadResult{Unsupported: true}, nil
	}
	limited, cancel := context.WithTimeout(ctx, b.limit)
	defer cancel()
	switch w.kind {
	case publishing:
		result, err = b.measurePublishing(limited, w)
	case pacing:
		result, err = b.measureLatency(limited, w)
	case consuming:
		result, err = b.measureConsuming(limited, w)
	case catchingUp:
		result, err = b.measureCatchingUp(limited, w)
	}
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		err = fmt.Errorf("not done within %v: %w", b.limit, err)
	}
	return result, err
}

// repeat makes a workload's measured runs. Run is told how long each is, and
// whether it is the last.
func (b *benchmark) repeat(w workload, length time.Duration, run func(length time.Duration, last bool) (sample, error)) (samples []sample, err error) {
	runs := b.runs
	if w.once {
		runs, length = 1, 3*length
	}
	for i := range runs {
		s, err := run(length, i == runs-1)
		if err != nil {
			return nil, err
		}
		b.log.Info("measured", "workload", w, "per_second", int(s.MessagesPerSecond), "p99_ms", s.Latency.P99)
		samples = append(samples, s)
	}
	return samples, nil
}

// summarize returns the medians of the runs.
func summarize(samples []sample) (result workloadResult) {
	for _, s := range samples {
		result.Runs = append(result.Runs, s.MessagesPerSecond)
		result.PeakRSS = max(result.PeakRSS, s.peakRSS)
	}
	result.MessagesPerSecond = median(samples, func(s sample) float64 { return s.MessagesPerSecond })
	result.BytesPerSecond = median(samples, func(s sample) float64 { return s.BytesPerSecond })
	result.MessagesPerCPUSecond = median(samples, func(s sample) float64 { return float64(s.Messages) / s.cpuSeconds })
	return result
}

func median(samples []sample, of func(sample) float64) float64 {
	values := make([]float64, len(samples))
	for i, s := range samples {
		values[i] = of(s)
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
