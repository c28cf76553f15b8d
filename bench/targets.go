package main

import (
	"fmt"
	"math"
	"slices"
)

// target is one comparison that Longhaul is meant to win by some margin.
type target struct {
	goal, subject, against string
	// lead is how many times better Longhaul is, and wanted the least that meets the goal.
	lead, wanted float64
}

func (t target) met() bool { return t.lead >= t.wanted }

// measure is a figure by which systems are compared.
type measure struct {
	of            func(workloadResult) float64
	lowerIsBetter bool
}

var (
	byRate   = measure{of: func(m workloadResult) float64 { return m.MessagesPerSecond }}
	byCPU    = measure{of: func(m workloadResult) float64 { return m.MessagesPerCPUSecond }}
	byP99    = measure{of: func(m workloadResult) float64 { return m.P99 }, lowerIsBetter: true}
	byMemory = measure{of: func(m workloadResult) float64 { return float64(m.PeakRSS) }, lowerIsBetter: true}
)

// compare sets Longhaul against the best of the rivals that ran a workload. If
// Longhaul failed it, the lead is 0. There is no target where nothing can be compared.
func (r results) compare(goal string, wanted float64, w workload, by measure, rivals ...systemResult) []target {
	own, given := r.system(ours).Workloads[w.name]
	t := target{goal: goal, subject: w.title, wanted: wanted, lead: math.Inf(1)}
	for _, rival := range rivals {
		theirs, lead := rival.Workloads[w.name], 0.0
		switch {
		case !given || !theirs.measured():
			continue
		case own.measured() && by.lowerIsBetter:
			lead = by.of(theirs) / by.of(own)
		case own.measured():
			lead = by.of(own) / by.of(theirs)
		}
		if lead < t.lead {
			t.lead, t.against = lead, rival.label()
		}
	}
	if t.against == "" {
		return nil
	}
	return []target{t}
}

func (r results) targets() (all []target) {
	synced := slices.DeleteFunc(slices.Clone(r.Systems), func(s systemResult) bool { return !s.Synced || s.Name == ours })
	unbatched := slices.DeleteFunc(r.ran(publishing), func(w workload) bool { return w.batch > 1 })
	for _, w := range unbatched {
		all = append(all, r.compare("2× the messages/s, unbatched", 2, w, byRate, synced...)...)
	}
	for _, w := range r.ran(publishing, consuming, catchingUp) {
		all = append(all, r.compare("2× the messages per CPU-second", 2, w, byCPU, synced...)...)
	}
	for _, w := range r.ran(pacing, catchingUp) {
		all = append(all, r.compare("half the p99", 2, w, byP99, synced...)...)
	}
	own := r.system(ours)
	for _, w := range r.ran(publishing) {
		if result, given := own.Workloads[w.name]; given && w.name == largeBatches {
			all = append(all, target{"70% of the disk's limit", w.title, "the disk", result.BytesPerSecond / r.diskLimit(), 0.7})
		}
	}
	for _, w := range unbatched {
		all = append(all, r.compare("2× the messages/s of NATS without sync", 2, w, byRate, r.system(unsyncedNATS))...)
	}
	for _, pulsar := range []systemResult{r.system(unsyncedPulsar), r.system(syncedPulsar)} {
		const goal = "a tenth of Pulsar's memory"
		if own.IdleRSS > 0 && pulsar.IdleRSS > 0 {
			all = append(all, target{goal, "idle", pulsar.label(), float64(pulsar.IdleRSS) / float64(own.IdleRSS), 10})
		}
		for _, w := range unbatched {
			if w.name == baseline {
				all = append(all, r.compare(goal, 10, w, byMemory, pulsar)...)
			}
		}
	}
	return append(all, r.crashTargets()...)
}

func (r results) targetTable() table {
	t := table{heading: "Targets", header: []string{"target", "workload", "against", "Longhaul's lead", ""}}
	for _, target := range r.targets() {
		verdict := "**missed**"
		if target.met() {
			verdict = "met"
		}
		// Rounded down, so that a miss never reads as the wanted figure.
		t.rows = append(t.rows, []string{target.goal, target.subject, target.against, fmt.Sprintf("%.2f×", math.Floor(100*target.lead)/100), verdict})
	}
	return t
}
