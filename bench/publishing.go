package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// latencyRun is how many times longer a run at a fixed rate is.
const latencyRun = 2

func (b *benchmark) measurePublishing(ctx context.Context, w workload) (result workloadResult, err error) {
	// Topics are deleted between workloads, where the trials absorb what is left of it.
	if err := b.removeSpent(ctx); err != nil {
		return result, err
	}
	client, err := b.tune(ctx, w)
	if err != nil {
		return result, err
	}
	samples, err := b.repeat(w, b.duration, func(length time.Duration, last bool) (sample, error) {
		return b.runJob(ctx, job{workload: w, tuning: client, duration: length}, last)
	})
	if err != nil {
		return result, err
	}
	result = summarize(samples)
	result.Client = &client
	return result, nil
}

// tune returns the fastest client settings. If the workload is like one that has had
// its trials, and has the same choices, a single trial warms its path.
func (b *benchmark) tune(ctx context.Context, w workload) (tuning, error) {
	tunings := b.driver.tunings(w)
	if best, ok := b.best[w.like]; ok && slices.Contains(tunings, best) {
		tunings = []tuning{best}
	}
	if w.once && len(tunings) == 1 {
		return tunings[0], nil
	}
	fastest := 0.0
	for _, t := range tunings {
		s, err := b.runJob(ctx, job{workload: w, tuning: t, duration: b.duration / 2}, false)
		if err != nil {
			return t, fmt.Errorf("trying %s: %w", t, err)
		}
		b.log.Info("tried", "workload", w, "client", t, "per_second", int(s.MessagesPerSecond))
		if s.MessagesPerSecond >= fastest {
			fastest, b.best[w.name] = s.MessagesPerSecond, t
		}
	}
	return b.best[w.name], nil
}

// paced is a workload's job at its fixed rate.
func (b *benchmark) paced(w workload, length time.Duration) job {
	return job{workload: w, tuning: b.driver.tunings(w)[0], duration: length, pace: cmp.Or(b.rate, w.rate)}
}

// measureLatency makes its runs on the same topics, after one that is not counted.
// It leaves them unread, since an ack would let a server free space.
func (b *benchmark) measureLatency(ctx context.Context, w workload) (result workloadResult, err error) {
	j, err := b.newTopics(ctx, b.paced(w, b.duration))
	if err != nil {
		return result, err
	}
	b.spent = append(b.spent, j)
	b.settle(ctx, 3*b.duration)
	if _, err := b.driver.produce(ctx, j); err != nil {
		return result, err
	}
	samples, err := b.repeat(w, latencyRun*b.duration, func(length time.Duration, _ bool) (sample, error) {
		j.duration = length
		return b.metered(ctx, j, b.driver.produce)
	})
	if err != nil {
		return result, err
	}
	result = summarize(samples)
	result.setLatency(j.pace, samples)
	return result, nil
}

func (r *workloadResult) setLatency(rate float64, samples []sample) {
	r.FixedRate, r.AchievedRate = rate, median(samples, func(s sample) float64 { return s.MessagesPerSecond })
	r.P50 = median(samples, func(s sample) float64 { return s.Latency.P50 })
	r.P99 = median(samples, func(s sample) float64 { return s.Latency.P99 })
	for _, s := range samples {
		r.P99Runs = append(r.P99Runs, s.Latency.P99)
	}
}
