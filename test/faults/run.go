// Package faults runs real longhaul processes under a seeded schedule of faults,
// while package workload drives them with the official Go client and package
// check judges what it saw.
//
// The product has no hook for any of it. Faults come from signals, the demo's
// emulated network, a real file system that fills, and a build whose package
// time reads an offset from a file. SIGKILL leaves the page cache alone, so the
// loss of unsynced writes is the business of the store's tests and the log's
// simulation.
//
// A seed fixes the faults, their order and their lengths. It cannot fix how the
// processes interleave, nor so which node owns a topic when a fault aims at one.
package faults

import (
	"context"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/test/faults/check"
	"github.com/longhaul-mq/longhaul/test/faults/workload"
)

const localNamespace = "public/local"

func topicsOf(t Topology) []workload.Topic {
	if len(t.Stretch) > 0 {
		return soakTopics
	}
	var prefix string
	if t.Local {
		prefix = localNamespace + "/"
	}
	return []workload.Topic{
		{Name: prefix + "plain"},
		{Name: "plain-batched", Batched: true},
		{Name: "split", Partitions: 2},
		{Name: prefix + "split-batched", Partitions: 2, Batched: true},
	}
}

// Options describes a run.
type Options struct {
	// Program comes from Build.
	Program  string
	Topology Topology
	Seed     uint64
	// Duration is how long new faults are begun.
	Duration time.Duration
	Faults   []Fault
	// MinHold and MaxHold bound how long a fault lasts.
	MinHold, MaxHold time.Duration
	// MinRest is the least pause after a fault.
	MinRest time.Duration
	// WatchEvery is how often each node is asked about each log during a fault. 0 is twice a second.
	WatchEvery time.Duration
	// Lag, in a soak, is how long after they were written logs are read back and released.
	Lag time.Duration
	// OwnersOnly aims every fault at the owner of a topic.
	OwnersOnly bool
	// Thorough fails a run in which owners or homes never moved, or never died.
	Thorough bool
	// Mount allows a tmpfs for FullDisk, if the system does.
	Mount bool
	// Rate is in messages a second.
	Rate int
	// Patience bounds each wait for the healed cluster.
	Patience time.Duration
}

// Run plays the schedule, and returns what the checker found. If the test fails,
// the schedule and the nodes' logs and data are kept.
func Run(t *testing.T, o Options) check.Findings {
	// An interrupt must not leave the tmpfs mounted.
	ctx, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	n := newNemesis(t, o)
	n.startCluster(ctx, t, "")
	n.startLoad(ctx, t)

	counting, stopCounting := context.WithCancel(ctx)
	var counter sync.WaitGroup
	if !o.Topology.linked() {
		counter.Go(func() { n.census.follow(counting, n.logs, n.cluster.Nodes()) })
	}

	err := n.playAll(ctx, func() {})
	stopCounting()
	counter.Wait()
	require.NoError(t, ctx.Err(), "interrupted")
	if err != nil {
		n.load.Report(check.Stalled, "%v", err)
	}

	// Reading back takes longer after a long run.
	reading, cancel := context.WithTimeout(ctx, o.Patience+o.Duration/10)
	defer cancel()
	if len(n.verify(reading)) == 0 {
		if err := n.awaitHealth(ctx, repairedFor); err != nil {
			n.load.Report(check.Stalled, "%v", err)
		}
	}
	findings := n.load.Findings()
	n.journal.Info("end", "acked", n.load.Acked(), "findings", findings.String())
	if o.Topology.linked() {
		return findings
	}
	n.journal.Info("turnover", "owners", n.census.turnover(ownerRole), "homes", n.census.turnover(homeRole), "shadows", n.census.turnover(shadowRole))
	if o.Thorough && len(findings) == 0 {
		require.Empty(t, n.census.missed(o.Topology), "the run proves less than it should")
	}
	return findings
}

// playAll plays steps until the time is up or something is found, and calls before ahead of each.
func (n *nemesis) playAll(ctx context.Context, before func()) error {
	o := n.options
	n.journal.Info("start", "topology", o.Topology.Name, "seed", o.Seed, "duration", o.Duration, "directory", n.dir)
	err, end := n.settle(ctx), time.Now().Add(o.Duration)
	for s := range schedule(o) {
		if err != nil || time.Now().After(end) || len(n.load.Findings()) > 0 {
			break
		}
		before()
		err = n.play(ctx, s)
	}
	if err != nil {
		return err
	}
	return n.settle(ctx)
}

func newNemesis(t *testing.T, o Options) *nemesis {
	dir, err := os.MkdirTemp("", "longhaul-faults-")
	require.NoError(t, err)
	journal, err := os.Create(filepath.Join(dir, "schedule.log"))
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, journal.Close())
		if t.Failed() {
			t.Logf("seed %d: the schedule, logs and data are in %s", o.Seed, dir)
			return
		}
		require.NoError(t, os.RemoveAll(dir))
	})
	return &nemesis{options: o, dir: dir, journal: slog.New(slog.NewTextHandler(io.MultiWriter(journal, t.Output()), nil))}
}

// startCluster gives each node the settings, as in a --config file, and the flags.
func (n *nemesis) startCluster(ctx context.Context, t *testing.T, settings string, flags ...string) {
	o := n.options
	specs := slices.Clone(o.Topology.Nodes)
	dataDir := func(spec demo.NodeSpec) string { return filepath.Join(n.dir, "nodes", spec.Name) }
	filled := int(o.Seed % uint64(len(specs)))
	if !specs[filled].Has(netmap.Store) || len(o.Topology.Stretch) > 0 {
		filled = 0 // A soak never spares the first.
	}
	var err error
	n.disk, err = newDisk(specs[filled].Name, dataDir(specs[filled]), settings, o.Mount && slices.Contains(o.Faults, FullDisk))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, n.disk.close()) })
	shared := filepath.Join(n.dir, "settings.yaml")
	require.NoError(t, os.WriteFile(shared, []byte(settings), 0o600))
	for i, spec := range specs {
		specs[i].Flags = []string{"--config=" + shared}
		require.NoError(t, shiftClock(dataDir(spec), 0))
	}
	specs[filled].Flags = []string{"--config=" + n.disk.settings}

	var mode demo.Mode = demo.Stretched{Nodes: specs}
	if o.Topology.linked() {
		n.routes.Routes, err = spell(o.Topology.Routes)
		require.NoError(t, err)
		mode = demo.Linked{Nodes: specs, Routes: n.routes.Routes, Stretch: o.Topology.Stretch}
	}
	n.cluster, err = demo.Start(ctx, demo.Options{
		Binary: o.Program, DataDir: n.dir, Mode: mode, RoundTrips: roundTrips(), Regions: o.Topology.Regions(), NodeFlags: flags, Logger: n.journal,
	})
	require.NoError(t, err)
	t.Cleanup(n.cluster.Close)
	n.census = newCensus(n.cluster)
}

func (n *nemesis) startLoad(ctx context.Context, t *testing.T) {
	o := n.options
	starting, cancel := context.WithTimeout(ctx, o.Patience)
	defer cancel()
	api := client.New(n.cluster.Nodes()[0].AdminURL)
	if o.Topology.Local {
		require.NoError(t, api.CreateNamespace(starting, localNamespace))
		require.NoError(t, api.SetDurability(starting, localNamespace, catalog.Durability{Local: true}))
	}
	topics := topicsOf(o.Topology)
	for _, topic := range topics {
		require.NoError(t, api.CreateTopic(starting, fullName(t, topic.Name), topic.Partitions))
		require.NoError(t, n.awaitTopic(starting, fullName(t, topic.Name), topic.Partitions))
		for _, log := range topic.Logs() {
			n.logs = append(n.logs, fullName(t, log))
		}
	}
	load := workload.Options{Sites: Sites(n.cluster.Nodes()...), Topics: topics, Rate: o.Rate, Lag: o.Lag}
	if o.Lag > 0 {
		for i, s := range load.Sites {
			load.Sites[i].Cluster = o.Topology.clusterOf(s.Region)
		}
	} else if o.Topology.linked() {
		load.Routed = n.routes.Routed
	}
	var err error
	n.load, err = workload.Start(starting, load)
	require.NoError(t, err)
	t.Cleanup(n.load.Close)
}

func fullName(t *testing.T, topic string) names.Topic {
	name, err := names.ParseTopic(topic)
	require.NoError(t, err)
	return name
}
