package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// diskMargin is how many times a run's bytes must be free before it starts.
const diskMargin = 4

// sample is the outcome of one job.
type sample struct {
	perf.Result
	cpuSeconds float64
	peakRSS    uint64
}

// newTopics gives a job topics of its own, and as many messages as a run may have.
func (b *benchmark) newTopics(ctx context.Context, j job) (job, error) {
	b.jobs++
	bytes := b.runMiB << 20
	j.topic, j.count = fmt.Sprint("run", b.jobs), bytes/int64(j.size)
	space, err := disk.Usage(b.dir)
	if err != nil {
		return j, err
	}
	if need := uint64(diskMargin * bytes); space.Free < need {
		return j, fmt.Errorf("%s has %d MiB free and a run wants %d; lower --run-mib or change --dir", b.dir, space.Free>>20, need>>20)
	}
	if err := b.driver.create(ctx, j); err != nil {
		return j, fmt.Errorf("creating topics: %w", err)
	}
	return j, nil
}

// removeSpent deletes the topics that are of no further use.
func (b *benchmark) removeSpent(ctx context.Context) error {
	spent := b.spent
	b.spent = nil
	for _, j := range spent {
		if err := b.driver.remove(ctx, j); err != nil {
			return err
		}
	}
	return nil
}

// settle lets what came before end, so that no run pays for another: it waits up to
// limit for the server to fall idle, and for the disk to take all that is unsynced.
func (b *benchmark) settle(ctx context.Context, limit time.Duration) {
	const step, idleShare = 50 * time.Millisecond, 10
	syscall.Sync()
	for began := time.Now(); time.Since(began) < limit && ctx.Err() == nil; {
		before, _ := b.server.CPU() // a server that is gone fails the run
		alarm.Sleep(ctx, step)
		if after, _ := b.server.CPU(); after-before < step/idleShare {
			break
		}
	}
	syscall.Sync()
}

// metered runs a job's load, and adds what it cost the server between its beginning
// and its end.
func (b *benchmark) metered(ctx context.Context, j job, load func(context.Context, job) (perf.Result, error)) (s sample, err error) {
	var (
		before, after       time.Duration
		beforeErr, afterErr error
	)
	j.onBegin = func() { before, beforeErr = b.server.CPU() }
	j.onEnd = func() { after, afterErr = b.server.CPU() }
	_, s.peakRSS, err = b.server.Meter(func() (err error) {
		s.Result, err = load(ctx, j)
		return err
	})
	if err := errors.Join(err, beforeErr, afterErr); err != nil {
		return s, err
	}
	if s.Messages == 0 || s.Reconnects > 0 {
		return s, errors.New("the server dropped the client or served nothing, so the run does not count")
	}
	s.cpuSeconds = max(after-before, time.Millisecond).Seconds()
	return s, nil
}

// verify checks that the server holds the messages that it acked.
func (b *benchmark) verify(ctx context.Context, j job, acked int64) error {
	held, err := b.driver.held(ctx, j, acked)
	if err != nil {
		return fmt.Errorf("checking what the server holds: %w", err)
	}
	if held != acked {
		return fmt.Errorf("the server acked %d messages but holds %d", acked, held)
	}
	return nil
}

// runJob publishes to new topics, and leaves them to be deleted.
func (b *benchmark) runJob(ctx context.Context, j job, verify bool) (s sample, err error) {
	if j, err = b.newTopics(ctx, j); err != nil {
		return s, err
	}
	if j.topics < manyTopics {
		b.spent = append(b.spent, j)
	}
	b.settle(ctx, b.duration)
	if s, err = b.metered(ctx, j, b.driver.produce); err != nil || !verify {
		return s, err
	}
	return s, b.verify(ctx, j, s.Messages)
}
