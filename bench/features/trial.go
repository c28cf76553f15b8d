package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

// patience is how long a trial may take, for each second of its length.
const patience = 30

// trial is one run of one feature. As in a test, a failed check ends the calling
// goroutine, so a workload's goroutines are all started by together.
type trial struct {
	target
	sample
	ctx       context.Context
	fail      context.CancelCauseFunc
	length    time.Duration
	namespace string
	client    pulsar.Client

	mu       sync.Mutex
	cleanups []func()
}

// try runs a workload in a new namespace.
func (at target) try(ctx context.Context, length time.Duration, run func(*trial)) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, patience*max(length, time.Second))
	defer cancel()
	t := &trial{target: at, length: length, namespace: "public/" + rand.Text()}
	t.ctx, t.fail = context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		t.admin(http.MethodPut, "namespaces/"+t.namespace, nil, nil)
		t.client = t.connect(t.serviceURL)
		t.later(t.client.Close)
		run(t)
	})
	running.Wait()
	err := context.Cause(t.ctx)
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
	return t.sample, err
}

func (t *trial) later(cleanup func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, cleanup)
}

func (t *trial) check(err error) {
	if err != nil {
		t.fail(err)
		runtime.Goexit()
	}
}

func expect[T comparable](t *trial, what string, got, want T) {
	if got != want {
		t.check(fmt.Errorf("%s is %v, not %v", what, got, want))
	}
}

// together runs n calls at once, and waits for them.
func (t *trial) together(n int, work func(i int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { work(i) })
	}
	running.Wait()
	t.check(t.ctx.Err())
}

func (t *trial) both(first, second func()) {
	t.together(2, func(i int) { []func(){first, second}[i]() })
}

// until polls for a condition.
func (t *trial) until(pause time.Duration, done func() bool) {
	for !done() {
		t.check(t.ctx.Err())
		time.Sleep(pause)
	}
}

// count scales what suits a trial of one second to this one.
func (t *trial) count(perSecond int) int { return max(int(float64(perSecond)*t.length.Seconds()), 2) }

// timed measures work, which is that many operations.
func (t *trial) timed(operations int, work func()) {
	before, err := t.usedCPU()
	t.check(err)
	began := time.Now()
	work()
	t.wall = time.Since(began)
	after, err := t.usedCPU()
	t.check(err)
	t.operations, t.cpu = operations, after-before
}

// repeat times one operation after another, for the trial's length or until it
// has done the most that it may. It returns how many it did.
func (t *trial) repeat(most int, operation func(i int)) int {
	var times []float64
	t.timed(0, func() {
		for end := time.Now().Add(t.length); len(times) == 0 || len(times) < most && time.Now().Before(end); {
			began := time.Now()
			operation(len(times))
			times = append(times, time.Since(began).Seconds()*1000)
		}
	})
	t.operations, t.value = len(times), quantile(times, 0.5)
	return len(times)
}
