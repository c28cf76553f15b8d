package faults

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A run is judged in sixths. What is flat takes no more in the last than in the third:
// the lower quartile of the one is at most a tenth and an allowance above the upper quartile
// of the other. Faults and moves widen both distributions, and a leak shifts them.
const (
	parts               = 6
	earlyPart, latePart = 2, 5
	tolerance           = 1.1
	// minSamples is the least that says something of a part.
	minSamples = 10
)

// gauge is something that is used up.
type gauge struct {
	name      string
	allowance float64
	// volatile says that a restart sets it back.
	volatile bool
}

var (
	heapGauge      = gauge{"live heap, MiB", 4, true}
	residentGauge  = gauge{"resident, MiB", 16, true}
	goroutineGauge = gauge{"goroutines", 10, true}
	fileGauge      = gauge{"open files", 5, true}
	diskGauge      = gauge{"disk, MiB", 16, false}
	objectGauge    = gauge{"objects", 20, false}
	objectKiBGauge = gauge{"size, KiB", 512, false}

	gauges = []gauge{heapGauge, residentGauge, goroutineGauge, fileGauge, diskGauge, objectGauge, objectKiBGauge}
)

// series has the samples of one gauge of a node, or of the bucket, by part of the run.
type series struct {
	gauge
	of      string
	samples [parts][]float64
	// processes are those that were sampled from the early part on.
	processes map[int]bool
}

func (s *series) add(at, duration time.Duration, process int, value float64) {
	part := int(parts * at / duration)
	if part >= parts {
		return
	}
	if s.samples[part] = append(s.samples[part], value); part >= earlyPart {
		s.processes[process] = true
	}
}

func (s *series) quartile(part, which int) float64 {
	return slices.Sorted(slices.Values(s.samples[part]))[len(s.samples[part])*which/4]
}

// judgement is what a series shows.
type judgement string

const (
	flat      judgement = "flat"
	grows     judgement = "GROWS"
	restarted judgement = "restarted"
	tooFew    judgement = "too few samples"
)

func (s *series) judge() judgement {
	switch {
	case s.volatile && len(s.processes) > 1:
		return restarted
	case min(len(s.samples[earlyPart]), len(s.samples[latePart])) < minSamples:
		return tooFew
	case s.quartile(latePart, 1) > tolerance*s.quartile(earlyPart, 3)+s.allowance:
		return grows
	}
	return flat
}

// tabulate gives the median of each part.
func tabulate(all []*series) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "median by sixth of the run\t\t1\t2\t3\t4\t5\t6")
	for _, s := range all {
		fmt.Fprintf(table, "%s\t%s\t", s.name, s.of)
		for part, samples := range s.samples {
			if len(samples) > 0 {
				fmt.Fprintf(table, "%.0f", s.quartile(part, 2))
			}
			fmt.Fprint(table, "\t")
		}
		fmt.Fprintln(table, s.judge())
	}
	_ = table.Flush() // A Builder takes everything.
	return text.String()
}
