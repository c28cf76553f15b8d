//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

const (
	liveTopic = "live"
	liveRate  = 1000
	// normalFor is how long the live topic is timed without a backlog.
	normalFor = 20 * time.Second
)

// liveResult is how a topic of steady traffic fared.
type liveResult struct {
	// Publish runs to the ack in the east, and Lag to a consumer in the west.
	Publish perf.Latency `json:"publish_ms"`
	Lag     perf.Latency `json:"lag_ms"`
}

// outageResult describes the draining of a backlog beside a live topic.
type outageResult struct {
	Condition    condition `json:"condition"`
	BacklogBytes int64     `json:"backlog_bytes"`
	// Seconds run from the line's return to the last arrival.
	Seconds float64 `json:"seconds"`
	// Share is the backlog's payload over what the line could have carried in that
	// time besides the live topic's payload.
	Share    float64    `json:"share_of_spare_capacity"`
	Normal   liveResult `json:"normal"`
	Draining liveResult `json:"draining"`
	// PeakRSS is the eastern node's, while it drains.
	PeakRSS uint64 `json:"peak_rss_bytes"`
}

// runOutage cuts Longhaul's line silently, publishes a backlog, and restores the line.
func (r *rig) runOutage() (*outageResult, error) {
	started, err := startLonghaul(r)
	if err != nil {
		return nil, err
	}
	d := started.(*pulsarDriver)
	c := &crossing{rig: r, workload: randomWorkload(), driver: d}
	result := &outageResult{Condition: r.outageCondition, BacklogBytes: r.backlogMB * 1e6}

	r.set(condition{closed: true})
	if err := errors.Join(d.subscribe(r, liveTopic), sleep(r.ctx, closedFor)); err != nil {
		return nil, err
	}
	r.set(result.Condition)
	if _, err := d.live(r.ctx, r.warmUp); err != nil {
		return nil, err
	}
	if result.Normal, err = d.live(r.ctx, normalFor); err != nil {
		return nil, err
	}
	r.log.Info("measured normal traffic", "result", result.Normal)

	r.set(condition{silent: true})
	if err := c.stock(result.BacklogBytes / randomSize); err != nil {
		return nil, err
	}
	r.set(result.Condition)
	if _, result.PeakRSS, err = r.servers[0].Meter(func() error { return c.timeDrain(d, result) }); err != nil {
		return nil, err
	}
	r.log.Info("drained", "result", *result)
	_, _, err = c.verify()
	return result, err
}

// timeDrain runs the live topic from the backlog's first arrival, for as long as
// the rest would take at the line's full rate.
func (c *crossing) timeDrain(d *pulsarDriver, result *outageResult) error {
	opened, rate := time.Now(), result.Condition.bytesPerSecond()
	least := time.Duration(float64(result.BacklogBytes) / rate * float64(time.Second))
	limited, cancel := context.WithTimeout(c.ctx, patience+10*least)
	defer cancel()
	group, ctx := errgroup.WithContext(limited)
	group.Go(func() error {
		for flowing := false; ; time.Sleep(pollGap) {
			arrived, err := d.arrived(ctx, c.topic)
			if err != nil {
				return fmt.Errorf("counting the backlog: %w", err)
			}
			if arrived > 0 && !flowing {
				flowing = true
				group.Go(func() (err error) { result.Draining, err = d.live(ctx, least); return err })
			}
			if arrived >= c.published {
				result.Seconds = time.Since(opened).Seconds()
				return nil
			}
		}
	})
	err := group.Wait()
	result.Share = float64(result.BacklogBytes) / (rate*result.Seconds - liveRate*randomSize*least.Seconds())
	return err
}

// live publishes at a fixed rate for that long, and receives it all in the west.
func (d *pulsarDriver) live(ctx context.Context, length time.Duration) (result liveResult, err error) {
	sending, receiving := d.options(d.east, liveTopic), d.options(d.west, liveTopic)
	sending.Count = max(int64(length.Seconds()*liveRate), 1)
	receiving.Count = sending.Count
	ctx, cancel := context.WithTimeout(ctx, length+patience)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		sent, err := perf.Produce(ctx, perf.ProduceOptions{Options: sending, Size: randomSize, Rate: liveRate})
		result.Publish = sent.Latency
		return err
	})
	group.Go(func() error {
		received, err := perf.Consume(ctx, perf.ConsumeOptions{Options: receiving, Subscription: subscription})
		result.Lag = received.Latency
		return err
	})
	err = group.Wait()
	return result, err
}
