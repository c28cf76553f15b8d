package main

import (
	"context"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/node/nodetest"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

func named(t *testing.T, names ...string) []workload {
	chosen, err := pick("workload", workloads, names)
	require.NoError(t, err)
	return chosen
}

// untuned has one choice of client settings, and at full speed sends every message however long it takes.
type untuned struct{ driver }

func (d untuned) tunings(w workload) []tuning { return d.driver.tunings(w)[:1] }

func (d untuned) produce(ctx context.Context, j job) (perf.Result, error) {
	if j.pace == 0 {
		j.duration = 0
	}
	return d.driver.produce(ctx, j)
}

// inProcess is a system whose load goes to a node in this process, while a
// child that only sleeps is metered.
func inProcess(t *testing.T, wrap func(driver) driver) (*benchmark, *exec.Cmd) {
	n, child := nodetest.Start(t), exec.Command("sleep", "300")
	d := wrap(untuned{newPerfDriver(endpoints{
		addresses: []string{strings.TrimPrefix(n.ServiceURL(), "pulsar://")}, admins: []string{strings.TrimPrefix(n.AdminURL(), "http://")},
	})})
	return &benchmark{
		settings: &settings{runs: 1, duration: 100 * time.Millisecond, limit: time.Hour, runMiB: 1},
		system: system{name: ours, title: "Test", prepare: func(context.Context, *settings, string) (*exec.Cmd, driver, error) {
			return child, d, nil
		}},
		dir: t.TempDir() + "/test", log: slog.New(slog.DiscardHandler),
	}, child
}

func TestMeasuresAndCleansUp(t *testing.T) {
	b, child := inProcess(t, func(d driver) driver { return d })
	chosen := named(t, "latency", "1k", "key-shared")
	result, err := b.measure(t.Context(), chosen)
	require.NoError(t, err)
	require.NotNil(t, child.ProcessState)
	require.NoDirExists(t, b.dir)
	for _, w := range chosen {
		require.True(t, result.Workloads[w.name].measured(), w.name)
	}
	require.Positive(t, result.Workloads["1k"].MessagesPerSecond)
	require.Positive(t, result.Workloads["latency"].P99)
}

type forgetful struct{ driver }

func (forgetful) held(_ context.Context, _ job, acked int64) (int64, error) { return acked - 1, nil }

func TestALostMessageFailsOnlyItsWorkload(t *testing.T) {
	b, child := inProcess(t, func(d driver) driver { return forgetful{d} })
	recorded := 0
	b.record = func(systemResult) { recorded++ }
	result, err := b.measure(t.Context(), named(t, "1k", "exclusive"))
	require.ErrorContains(t, err, "but holds")
	require.False(t, result.Workloads["1k"].measured())
	require.Contains(t, result.Workloads["1k"].Error, "but holds")
	require.True(t, result.Workloads["exclusive"].measured())
	require.Equal(t, 2, recorded)
	require.NotNil(t, child.ProcessState)
	require.NoDirExists(t, b.dir)
}

func TestReportJoinsRunsAndJudgesTargets(t *testing.T) {
	at := func(rate, p99 float64) workloadResult {
		return workloadResult{Runs: []float64{rate}, MessagesPerSecond: rate, BytesPerSecond: rate * 1024, MessagesPerCPUSecond: rate, P99: p99}
	}
	type cells = map[string]workloadResult
	host := machine{Cores: 2, SyncsPerSecond: 1000, SyncedBytesPerSecond: 1024 * 1000, LoopbackBytesPerSecond: 1e9}
	dir := t.TempDir()
	files := []string{filepath.Join(dir, "first"), filepath.Join(dir, "second")}
	require.NoError(t, results{Machine: host, Systems: []systemResult{
		{Name: ours, Title: "Longhaul", Synced: true, Workloads: cells{"1k": at(1, 0), "latency": at(1, 1), "large": at(699, 0), "64k": {Error: "a | b\nc"}}},
		{Name: "slow", Title: "Slow", Synced: true, Workloads: cells{"1k": at(100, 0), "latency": at(1, 1.5), "64k": at(5, 0)}},
		{Name: "fast", Title: "Fast", Synced: true, Workloads: cells{"1k": at(300, 0), "latency": at(1, 9), "64k": {Unsupported: true}}},
		{Name: unsyncedNATS, Title: "NATS", Durability: "NOT synced", Workloads: cells{"1k": at(400, 0)}},
	}}.save(files[0]))
	require.NoError(t, results{Machine: host, Systems: []systemResult{{Name: ours, Title: "Longhaul", Synced: true, Workloads: cells{"1k": at(600, 0)}}}}.save(files[1]))

	refused := newCommand()
	refused.SilenceErrors = true
	refused.SetArgs([]string{"--from", files[0], "--systems", "fast"})
	require.ErrorContains(t, refused.Execute(), "--systems would have no effect")

	var page strings.Builder
	cmd := newCommand()
	cmd.SetOut(&page)
	cmd.SetArgs([]string{"--from", strings.Join(files, ","), "--plots", dir})
	require.NoError(t, cmd.Execute())
	for _, line := range []string{
		"| 1 KB | 600 (60%) | 100 (10%) | 300 (30%) | 400 (40%) | 1,000 |",
		"| 64 KB | failed | 5 (0%) | n/a |  | 16 |",
		`| Longhaul | 64 KB | a \| b |`,
		"| 2× the messages/s, unbatched | 1 KB | Fast | 2.00× | met |",
		"| 2× the messages/s, unbatched | 64 KB | Slow | 0.00× | **missed** |",
		"| half the p99 | 1 KB at 2,000/s | Slow | 1.50× | **missed** |",
		"| the disk | 0.69× | **missed** |",
		"| 1 KB | NATS, NOT synced | 1.50× | **missed** |",
	} {
		require.Contains(t, page.String(), line)
	}
	require.FileExists(t, filepath.Join(dir, "bench-rate.png"))
}

func TestUnknownNames(t *testing.T) {
	_, err := pick("system", systems, []string{"longhaul", "rabbit"})
	require.ErrorContains(t, err, `unknown system "rabbit"; choose from longhaul, pulsar`)
}
