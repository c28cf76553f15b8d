package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// trialLimit ends a trial that waits for a message that never comes.
const trialLimit = 10 * time.Minute

// spareConnections leaves room for the admin API. The node's default depends on the limit on open files.
const spareConnections = 1000

// trial is one workload at one size, on a node of its own.
type trial struct {
	ctx            context.Context
	fail           context.CancelCauseFunc
	server         *peers.Server
	address, admin string
	size, messages int
	// profiles starts the names of the profiles, if any are wanted.
	profiles string

	mu sync.Mutex
	// The measurement runs from the first reading to the last.
	first, last reading
	peakRSS     uint64
	failure     error
	profiling   sync.WaitGroup
	over        bool
}

// reading is the server's CPU time once so many messages had passed.
type reading struct {
	at       time.Time
	cpu      time.Duration
	messages int64
}

func (s *settings) try(ctx context.Context, scratch string, d dimension, size int) (r result, err error) {
	dir, err := os.MkdirTemp(scratch, d.name+"-")
	if err != nil {
		return r, err
	}
	defer os.RemoveAll(dir)
	node, err := peers.LonghaulStandalone(s.program, "--max-connections", strconv.Itoa(size+spareConnections))
	if err != nil {
		return r, err
	}
	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	t := &trial{address: peers.Loopback(node.Port), admin: "http://" + peers.Loopback(node.AdminPort), size: size, messages: s.messages}
	if s.profiles != "" {
		t.profiles = filepath.Join(s.profiles, fmt.Sprint(d.name, "-", size))
	}
	ctx, t.fail = context.WithCancelCause(ctx)
	if t.server, t.ctx, err = peers.Start(ctx, node.Command, dir); err != nil {
		return r, err
	}
	defer func() { err = t.server.Stop(err) }()
	if err := t.awaitStart(); err != nil {
		return r, err
	}
	empty, err := t.server.RSS()
	if err != nil {
		return r, err
	}
	err = d.run(t)
	t.mu.Lock()
	t.over = true
	t.mu.Unlock()
	t.profiling.Wait()
	messages := float64(t.last.messages - t.first.messages)
	if err = errors.Join(err, t.failure); err != nil {
		return r, err
	} else if messages == 0 {
		return r, errors.New("it was over too soon to be measured; raise --messages")
	}
	return result{
		Dimension: d.name, Size: size, Micros: (t.last.cpu - t.first.cpu).Seconds() * 1e6 / messages,
		PerSecond: messages / t.last.at.Sub(t.first.at).Seconds(),
		PeakRSS:   t.peakRSS, RSSPerUnit: (float64(t.peakRSS) - float64(empty)) / float64(size),
	}, nil
}

// await repeats a check until it passes.
func (t *trial) await(check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		if !alarm.Sleep(t.ctx, 200*time.Millisecond) {
			return err
		}
	}
}

func (t *trial) awaitStart() error {
	return t.await(func() error {
		_, err := t.request(http.MethodGet, "/admin/v2/namespaces/public/default", "")
		return err
	})
}

// awaitConsumers waits until so many are attached.
func (t *trial) awaitConsumers(n int) error {
	gauge := regexp.MustCompile(fmt.Sprintf(`(?m)^pulsar_consumers_count\{.*public/default.*\} %d$`, n))
	return t.await(func() error {
		metrics, err := t.request(http.MethodGet, "/metrics", "")
		if err == nil && !gauge.Match(metrics) {
			err = fmt.Errorf("the node does not have %d consumers", n)
		}
		return err
	})
}

func (t *trial) request(method, path, body string) ([]byte, error) {
	return peers.Ask(t.ctx, method, t.admin+path, body)
}

// note takes a reading.
func (t *trial) note(messages int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	cpu, cpuErr := t.server.CPU()
	rss, rssErr := t.server.RSS()
	t.last, t.peakRSS, t.failure = reading{time.Now(), cpu, messages}, max(t.peakRSS, rss), errors.Join(t.failure, cpuErr, rssErr)
	if t.first.at.IsZero() {
		if t.first = t.last; t.profiles != "" {
			t.profiling.Go(t.profile)
		}
	}
}

// timed measures work that is so many messages.
func (t *trial) timed(messages int, work func() error) error {
	t.note(0)
	err := work()
	t.note(int64(messages))
	return err
}

// progress measures a run of package perf from one count of messages until its
// last, which leaves out its registering and leaving.
func (t *trial) progress(from, count int64) func(int64) {
	return func(messages int64) {
		if messages > from && messages < count {
			t.note(messages)
		}
	}
}

// profile saves a CPU profile for each two seconds of the measurement.
func (t *trial) profile() {
	for i, over := 0, false; !over; i++ {
		began := time.Now()
		data, err := t.request(http.MethodGet, "/debug/pprof/profile?seconds=2", "")
		t.mu.Lock()
		if err == nil && (t.over || t.last.at.After(began)) {
			err = os.WriteFile(fmt.Sprintf("%s.%d.pprof", t.profiles, i), data, 0o644)
		}
		t.failure, over = errors.Join(t.failure, err), t.over || err != nil
		t.mu.Unlock()
	}
}

// load describes so many messages on the trial's topics.
func (t *trial) load(topics, messages int) perf.Options {
	return perf.Options{ServiceURL: "pulsar://" + t.address, Topic: topic, Topics: topics, Count: int64(messages), Silence: time.Minute, Timeout: time.Minute}
}
