package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

// deliveries counts what the consumers of one subscription receive.
type deliveries struct {
	job  job
	stop context.CancelCauseFunc

	mu          sync.Mutex
	messages    int64
	first, last time.Time
}

var errEnough = errors.New("the job has its messages, or its time is up")

// receive runs the job's consumers until it is done. Each must end with its context.
func receive(ctx context.Context, j job, consumer func(ctx context.Context, index int, got *deliveries) error) (perf.Result, error) {
	got := &deliveries{job: j}
	ctx, got.stop = context.WithCancelCause(ctx)
	defer got.stop(nil)
	var consumers errgroup.Group
	for i := range j.consumers {
		consumers.Go(func() error {
			got.stop(consumer(ctx, i, got))
			return nil
		})
	}
	_ = consumers.Wait() // the context has the first error
	j.end()
	if err := context.Cause(ctx); !errors.Is(err, errEnough) {
		return perf.Result{}, err
	}
	result := perf.Result{Messages: got.messages, Bytes: got.messages * int64(j.size)}
	result.SetElapsed(got.last.Sub(got.first))
	return result, nil
}

// start starts the clock, unless it runs. A consumer calls it as it first asks for
// messages, or at the latest when they come.
func (d *deliveries) start() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.first.IsZero() {
		d.job.begin()
		d.first = time.Now()
	}
}

func (d *deliveries) add(messages int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.last.IsZero() {
		time.AfterFunc(d.job.duration, func() { d.stop(errEnough) })
	}
	d.last = time.Now()
	if d.messages += int64(messages); d.messages >= d.job.count {
		d.stop(errEnough)
	}
}
