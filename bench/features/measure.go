package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/alarm"
)

// startLimit bounds a server's start.
const startLimit = 3 * time.Minute

type benchmark struct {
	*settings
	scratch string
	keys    *keys
	log     *slog.Logger
	results results
}

// measure starts a system, and runs features that share a setup. One that fails
// is left out of the results, and the others go on.
func (b *benchmark) measure(ctx context.Context, sys system, s setup, group []feature) (err error) {
	dir, err := os.MkdirTemp(b.scratch, sys.name+"-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	tlsPort, err := peers.FreePorts(1)
	if err != nil {
		return err
	}
	standalone, err := sys.prepare(b, ctx, dir, s, tlsPort[0])
	if err != nil {
		return err
	}
	server, ctx, err := peers.Start(ctx, standalone.Command, dir)
	if err != nil {
		return err
	}
	defer func() { err = server.Stop(err) }()
	at := target{
		setup: s, keys: b.keys, usedCPU: server.CPU, serviceURL: "pulsar://" + peers.Loopback(standalone.Port),
		tlsURL: "pulsar+ssl://" + peers.Loopback(tlsPort[0]), adminURL: "http://" + peers.Loopback(standalone.AdminPort),
	}
	if err := at.awaitStart(ctx); err != nil {
		return err
	}
	log := b.log.With("system", sys.name)
	log.Info("started", "admin", at.adminURL)

	failed := map[string]error{}
	pass := func(measured bool) {
		for _, f := range group {
			if failed[f.name] != nil || !measured && f.unit == deviation || ctx.Err() != nil {
				continue
			}
			began := time.Now()
			sample, failure := at.try(ctx, b.duration, f.run)
			if failure != nil {
				log.Error("failed", "feature", f.name, "error", failure)
				failed[f.name], err = failure, errors.Join(err, fmt.Errorf("%s: %w", f, failure))
				delete(b.results[f.name], sys.name)
				continue
			}
			log.Info("ran", "feature", f.name, "measured", measured, "figure", format(sample.figure(f.unit), f.unit),
				"cpu_us", digits(sample.cpuPerOperation()), "took", time.Since(began).Round(time.Millisecond))
			if measured {
				b.results.add(f, sys, sample)
			}
		}
	}
	// The workloads under a rate limit mostly wait, so they warm nothing up.
	warms := sys.jvm && slices.ContainsFunc(group, func(f feature) bool { return f.unit != deviation })
	for began := time.Now(); warms && time.Since(began) < b.warmUp && err == nil && ctx.Err() == nil; {
		pass(false)
	}
	for range b.runs {
		pass(true)
	}
	return err
}

// awaitStart waits for the default namespace, which Pulsar makes last of all.
func (at target) awaitStart(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		_, err := at.request(ctx, http.MethodGet, "/admin/v2/namespaces/public/default", nil)
		if err == nil {
			return nil
		}
		if !alarm.Sleep(ctx, 200*time.Millisecond) {
			return fmt.Errorf("the server did not start: %w", err)
		}
	}
}
