package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
)

// results is all that a benchmark found, as --json prints it.
type results struct {
	Machine machine        `json:"machine"`
	Nodes   int            `json:"nodes"`
	Systems []systemResult `json:"systems"`
}

type systemResult struct {
	Name         string                    `json:"name"`
	Title        string                    `json:"title"`
	Durability   string                    `json:"durability"`
	Synced       bool                      `json:"synced"`
	StartSeconds float64                   `json:"start_seconds"`
	IdleRSS      uint64                    `json:"idle_rss_bytes"`
	Workloads    map[string]workloadResult `json:"workloads"`
	Crash        *crashResult              `json:"crash,omitempty"`
	// Error says what went wrong, with the end of the server's log.
	Error string `json:"error,omitempty"`
}

// workloadResult holds medians, except for the runs and PeakRSS.
type workloadResult struct {
	// There are no figures if the system has nothing like the workload, or it failed.
	Unsupported bool   `json:"unsupported,omitempty"`
	Error       string `json:"error,omitempty"`

	Client               *tuning   `json:"client,omitempty"`
	Runs                 []float64 `json:"runs,omitempty"`
	MessagesPerSecond    float64   `json:"messages_per_second,omitempty"`
	BytesPerSecond       float64   `json:"bytes_per_second,omitempty"`
	MessagesPerCPUSecond float64   `json:"messages_per_cpu_second,omitempty"`
	PeakRSS              uint64    `json:"peak_rss_bytes,omitempty"`
	BacklogBytes         uint64    `json:"backlog_bytes,omitempty"`
	// The rest is from publishing at a fixed rate.
	FixedRate    float64   `json:"fixed_rate,omitempty"`
	AchievedRate float64   `json:"achieved_rate,omitempty"`
	P50          float64   `json:"p50_ms,omitempty"`
	P99          float64   `json:"p99_ms,omitempty"`
	P99Runs      []float64 `json:"p99_runs_ms,omitempty"`
}

func (m workloadResult) measured() bool { return len(m.Runs) > 0 }

// system returns the results under a name, which are empty if there are none.
func (r results) system(name string) systemResult {
	for _, s := range r.Systems {
		if s.Name == name {
			return s
		}
	}
	return systemResult{}
}

// add takes a system's results, which replace earlier ones workload by workload.
func (r *results) add(s systemResult) {
	i := slices.IndexFunc(r.Systems, func(other systemResult) bool { return other.Name == s.Name })
	if i < 0 {
		r.Systems = append(r.Systems, s)
		return
	}
	earlier, joined := r.Systems[i], map[string]workloadResult{}
	maps.Copy(joined, earlier.Workloads)
	maps.Copy(joined, s.Workloads)
	s.Workloads, s.StartSeconds, s.IdleRSS = joined, cmp.Or(s.StartSeconds, earlier.StartSeconds), cmp.Or(s.IdleRSS, earlier.IdleRSS)
	s.Crash = cmp.Or(s.Crash, earlier.Crash)
	r.Systems[i] = s
}

// loadResults joins saved results. The machine's figures are those of the first file.
func loadResults(paths []string) (all results, err error) {
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return all, err
		}
		var part results
		if err := json.Unmarshal(data, &part); err != nil {
			return all, fmt.Errorf("%s: %w", path, err)
		}
		if part.Machine.Cores == 0 {
			return all, fmt.Errorf("%s does not hold this benchmark's results", path)
		}
		if all.Nodes = cmp.Or(all.Nodes, part.Nodes); part.Nodes != all.Nodes {
			return all, fmt.Errorf("%s is from a run with --nodes %d, and %s is not", path, part.Nodes, paths[0])
		}
		all.Machine = cmp.Or(all.Machine, part.Machine)
		for _, s := range part.Systems {
			all.add(s)
		}
	}
	return all, nil
}

// save replaces a file in one step, so that it is whole whenever the benchmark ends.
func (r results) save(path string) error {
	data, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
