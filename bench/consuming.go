package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

const (
	// stockKeys is how many keys the messages of the consuming workloads have.
	stockKeys = 1000
	// leastBacklog and backlogMargin size a backlog that was not given a size: it
	// is that many bytes at least, and that many times the server's memory.
	leastBacklog  = 1 << 30
	backlogMargin = 1.25
)

// filler is a job that fills a new topic fast, in batches of that size.
func (b *benchmark) filler(ctx context.Context, batch int) (job, error) {
	if err := b.removeSpent(ctx); err != nil {
		return job{}, err
	}
	w := plain(batch)
	return b.newTopics(ctx, job{workload: w, tuning: b.driver.tunings(w)[0]})
}

// stocked returns the job that filled the topic which the consuming workloads read.
func (b *benchmark) stocked(ctx context.Context) (job, error) {
	if b.stock == nil {
		j, err := b.filler(ctx, 1)
		if err != nil {
			return j, err
		}
		j.count, j.keys = j.count/2, stockKeys
		if _, err := b.driver.produce(ctx, j); err != nil {
			return j, fmt.Errorf("filling the topic: %w", err)
		}
		b.stock = &j
	}
	return *b.stock, nil
}

func (b *benchmark) measureConsuming(ctx context.Context, w workload) (result workloadResult, err error) {
	j, err := b.stocked(ctx)
	if err != nil {
		return result, err
	}
	j.workload = w
	run := func(length time.Duration, _ bool) (sample, error) {
		j.duration = length
		b.settle(ctx, b.duration)
		return b.metered(ctx, j, b.consume)
	}
	if b.system.jvm && !w.once { // each type of subscription has code of its own to compile
		if _, err := run(b.duration, false); err != nil {
			return result, err
		}
	}
	samples, err := b.repeat(w, b.duration, run)
	if err != nil {
		return result, err
	}
	return summarize(samples), nil
}

// consume reads through the job's subscriptions, which start together.
func (b *benchmark) consume(ctx context.Context, j job) (total perf.Result, err error) {
	b.jobs++
	name := fmt.Sprint("read", b.jobs, "-")
	if j.subscriptions == 1 {
		return b.driver.consume(ctx, j, name)
	}
	var (
		mu           sync.Mutex
		ready, done  int
		began, ended time.Time
	)
	group, ctx := errgroup.WithContext(ctx)
	gate, each := make(chan struct{}), j
	each.onBegin = func() {
		mu.Lock()
		if ready++; ready == j.subscriptions {
			j.begin()
			began = time.Now()
			close(gate)
		}
		mu.Unlock()
		select {
		case <-gate:
		case <-ctx.Done():
		}
	}
	each.onEnd = func() {
		mu.Lock()
		defer mu.Unlock()
		if done++; done == j.subscriptions {
			ended = time.Now()
			j.end()
		}
	}
	for i := range j.subscriptions {
		group.Go(func() error {
			result, err := b.driver.consume(ctx, each, fmt.Sprint(name, i))
			mu.Lock()
			defer mu.Unlock()
			total.Messages, total.Bytes, total.Reconnects = total.Messages+result.Messages, total.Bytes+result.Bytes, total.Reconnects+result.Reconnects
			return err
		})
	}
	err = group.Wait()
	total.SetElapsed(ended.Sub(began))
	return total, err
}

// measureCatchingUp reads a backlog from its start, which no memory holds, while
// publishing to its end at a fixed rate.
func (b *benchmark) measureCatchingUp(ctx context.Context, w workload) (result workloadResult, err error) {
	reading, err := b.backlog(ctx)
	if err != nil {
		return result, fmt.Errorf("building the backlog: %w", err)
	}
	b.spent = append(b.spent, reading)
	reading.workload = w
	b.settle(ctx, 3*b.duration)
	if err := evict(b.dir); err != nil {
		return result, err
	}
	var published sample
	writing := b.paced(w, 0)
	samples, err := b.repeat(w, b.duration, func(length time.Duration, _ bool) (read sample, err error) {
		reading.duration, writing.duration, writing.topic, writing.count = length, length, reading.topic, reading.count
		group, ctx := errgroup.WithContext(ctx)
		// Publishing starts with the reading, which for some waits for a group to form.
		read, err = b.metered(ctx, reading, func(ctx context.Context, j job) (perf.Result, error) {
			begin := j.onBegin
			j.onBegin = func() {
				begin()
				group.Go(func() (err error) {
					published.Result, err = b.driver.produce(ctx, writing)
					return err
				})
			}
			return b.consume(ctx, j)
		})
		return read, cmp.Or(group.Wait(), err)
	})
	if err != nil {
		return result, err
	}
	result = summarize(samples)
	result.setLatency(writing.pace, []sample{published})
	result.BacklogBytes = uint64(reading.count) * uint64(w.size)
	return result, nil
}

// backlog fills a topic, and returns a job with its count of messages.
func (b *benchmark) backlog(ctx context.Context) (job, error) {
	j, err := b.filler(ctx, 100)
	if err != nil {
		return j, err
	}
	for held := int64(0); ; held += j.count {
		want := b.backlogMiB << 20
		if want == 0 {
			rss, err := b.server.RSS()
			if err != nil {
				return j, err
			}
			want = max(leastBacklog, int64(backlogMargin*float64(rss)))
		}
		if j.count = want/int64(j.size) - held; j.count <= held/100 {
			j.count = held
			return j, nil
		}
		if _, err := b.driver.produce(ctx, j); err != nil {
			return j, err
		}
	}
}
