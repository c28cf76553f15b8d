//go:build linux

package main

import (
	"context"
	"fmt"
	"time"
)

const (
	pollGap = 50 * time.Millisecond
	// closedFor is long enough for every connection that is in use to be reset.
	closedFor = time.Second
	// primeMessages cross an undelayed line before the first measurement.
	primeMessages = 50_000
	maxTries      = 3
)

// cell is the result for one workload under one condition.
type cell struct {
	Topic             string    `json:"workload"`
	Condition         condition `json:"condition"`
	MessagesPerSecond float64   `json:"messages_per_second"`
	// BytesPerSecond counts payloads alone, and Fill is that over the line's rate.
	BytesPerSecond float64 `json:"payload_bytes_per_second"`
	Fill           float64 `json:"fill,omitempty"`
	// Seconds is how long the rate was measured for, and ResumeSeconds how long
	// after the line opened the first message arrived.
	Seconds       float64 `json:"seconds"`
	ResumeSeconds float64 `json:"resume_seconds"`
}

// sample is a count, at the time when it was first seen.
type sample struct{ seconds, count float64 }

// slope fits a line by least squares. Messages arrive in bursts, so the first
// and last samples alone would say less.
func slope(samples []sample) float64 {
	var mean sample
	for _, s := range samples {
		mean.seconds += s.seconds / float64(len(samples))
		mean.count += s.count / float64(len(samples))
	}
	var together, spread float64
	for _, s := range samples {
		together += (s.seconds - mean.seconds) * (s.count - mean.count)
		spread += (s.seconds - mean.seconds) * (s.seconds - mean.seconds)
	}
	return together / spread
}

// crossing is a workload on its way through a system.
type crossing struct {
	*rig
	*workload
	driver    driver
	mayRepeat bool
	published int64
}

// stock publishes until the west lacks that many messages.
func (c *crossing) stock(backlog int64) error {
	arrived, err := c.driver.arrived(c.ctx, c.topic)
	if first := c.published; err == nil && arrived+backlog > first {
		c.published = arrived + backlog
		return c.driver.publish(c.ctx, c.workload, first, c.published)
	}
	return err
}

// drain opens the line fully, and waits until all has crossed.
func (c *crossing) drain() error {
	c.set(condition{})
	return c.until("topic "+c.topic+" to cross", func(ctx context.Context) error {
		arrived, err := c.driver.arrived(ctx, c.topic)
		if err == nil && arrived < c.published {
			return fmt.Errorf("%d of %d messages have arrived", arrived, c.published)
		}
		return err
	})
}

// prime gives a JVM work to compile.
func (c *crossing) prime() error {
	if err := c.drain(); err != nil {
		return err
	}
	if err := c.stock(primeMessages); err != nil {
		return err
	}
	return c.drain()
}

// verify compares all that has arrived with what was published. It returns how
// many different messages there are, and how many more are repeats.
func (c *crossing) verify() (verified, repeats int64, err error) {
	arrived, err := c.driver.arrived(c.ctx, c.topic)
	if err != nil {
		return 0, 0, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	checker := newChecker(c.workload, c.mayRepeat)
	if err = c.driver.read(ctx, c.topic, arrived, checker.check); err == nil && checker.reached > c.published {
		err = fmt.Errorf("%d messages of topic %s arrived, and %d were published", checker.reached, c.topic, c.published)
	}
	return checker.reached, arrived - checker.reached, err
}

// measure fills a backlog behind a closed line, opens it, and counts in the
// west. So every condition is met by new connections, and no publishing competes
// for the machine. A backlog that runs out too soon is made larger.
func (c *crossing) measure(under condition, guess float64) (cell, error) {
	if under.Megabits > 0 && c.topic == randomTopic {
		guess = min(guess, under.bytesPerSecond()/c.meanSize)
	}
	for range maxTries {
		c.set(condition{closed: true})
		closed := time.Now()
		if err := c.stock(int64(guess * (c.warmUp + c.duration + time.Second).Seconds())); err != nil {
			return cell{}, err
		}
		if err := sleep(c.ctx, closedFor-time.Since(closed)); err != nil {
			return cell{}, err
		}
		c.set(under)
		resumed, samples, err := c.watch()
		if err != nil {
			return cell{}, err
		}
		if len(samples) > 1 {
			if seconds := samples[len(samples)-1].seconds - samples[0].seconds; seconds >= c.duration.Seconds()*0.6 {
				rate := slope(samples)
				result := cell{Topic: c.topic, Condition: under, MessagesPerSecond: rate, BytesPerSecond: rate * c.meanSize, Seconds: seconds, ResumeSeconds: resumed.Seconds()}
				if under.Megabits > 0 {
					result.Fill = result.BytesPerSecond / under.bytesPerSecond()
				}
				return result, nil
			}
		}
		guess *= 2
	}
	return cell{}, fmt.Errorf("at %s the backlog ran out %d times; choose a longer --duration", under, maxTries)
}

// watch samples from the end of the warm-up, which starts with the first arrival,
// until the samples span the duration or the backlog runs out.
func (c *crossing) watch() (resumed time.Duration, samples []sample, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, patience+c.warmUp+c.duration)
	defer cancel()
	opened := time.Now()
	last, err := c.driver.arrived(ctx, c.topic)
	for err == nil && (len(samples) == 0 || samples[len(samples)-1].seconds-samples[0].seconds < c.duration.Seconds()) {
		time.Sleep(pollGap)
		var count int64
		if count, err = c.driver.arrived(ctx, c.topic); err != nil || count == last {
			continue
		}
		now := time.Since(opened)
		if last = count; resumed == 0 {
			resumed = now
		}
		if count >= c.published {
			break
		}
		if now >= resumed+c.warmUp {
			samples = append(samples, sample{now.Seconds(), float64(count)})
		}
	}
	if err != nil {
		err = fmt.Errorf("counting topic %s, of which %d of %d messages had arrived: %w", c.topic, last, c.published, err)
	}
	return resumed, samples, err
}

// run measures one workload under each condition, and checks what arrived.
func (r *rig) run(d driver, sys system, w *workload, conditions []condition, into *systemResult) error {
	c := &crossing{rig: r, workload: w, driver: d, mayRepeat: sys.mayRepeat}
	if err := c.prime(); err != nil {
		return err
	}
	guess := sys.guess
	if w == r.logs {
		guess = sys.logGuess
	}
	for _, under := range conditions {
		result, err := c.measure(under, guess)
		if err != nil {
			return err
		}
		r.log.Info("measured", "workload", w.topic, "condition", under.String(), "messages/s", int(result.MessagesPerSecond), "fill", result.Fill, "resumed", result.ResumeSeconds)
		into.Cells = append(into.Cells, result)
	}
	// What is left would take from the next workload's share of the line.
	if w == r.logs && len(r.conditions) > 0 {
		if err := c.drain(); err != nil {
			return err
		}
	} else {
		r.set(condition{silent: true})
	}
	verified, repeats, err := c.verify()
	into.Verified, into.Repeats = into.Verified+verified, into.Repeats+repeats
	return err
}
