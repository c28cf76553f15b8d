package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
)

// sample is what one trial measured.
type sample struct {
	operations int
	wall, cpu  time.Duration
	// value is the figure of a feature that is not measured as a rate.
	value float64
}

func (s sample) figure(u unit) float64 {
	if u == perSecond {
		return float64(s.operations) / s.wall.Seconds()
	}
	return s.value
}

func (s sample) cpuPerOperation() float64 { return s.cpu.Seconds() * 1e6 / float64(s.operations) }

// results are by feature and then by system, as --json prints them.
type results map[string]map[string]result

// result holds medians, and the runs that they are taken over.
type result struct {
	Unit    unit      `json:"unit"`
	Figure  float64   `json:"figure"`
	CPU     float64   `json:"cpu_us_per_operation"`
	Runs    []float64 `json:"runs"`
	CPURuns []float64 `json:"cpu_runs"`
}

func (all results) add(f feature, sys system, s sample) {
	if all[f.name] == nil {
		all[f.name] = map[string]result{}
	}
	r := all[f.name][sys.name]
	r.Unit, r.Runs, r.CPURuns = f.unit, append(r.Runs, s.figure(f.unit)), append(r.CPURuns, s.cpuPerOperation())
	r.Figure, r.CPU = quantile(r.Runs, 0.5), quantile(r.CPURuns, 0.5)
	all[f.name][sys.name] = r
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	below := int(at)
	return sorted[below] + (sorted[min(below+1, len(sorted)-1)]-sorted[below])*(at-float64(below))
}

func (all results) print(w io.Writer, chosen []feature) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\tLonghaul\tPulsar\tahead by\tLonghaul CPU\tPulsar CPU\tahead by")
	for _, f := range chosen {
		cells := [6]string{"-", "-", "-", "-", "-", "-"}
		for i, sys := range systems {
			if r, ok := all[f.name][sys.name]; ok {
				cells[i], cells[3+i] = format(r.Figure, f.unit), digits(r.CPU)+" µs"
			}
		}
		if len(all[f.name]) == len(systems) {
			ours, theirs := all[f.name][systems[0].name], all[f.name][systems[1].name]
			switch f.unit {
			case perSecond:
				cells[2] = fmt.Sprintf("%.2f×", ours.Figure/theirs.Figure)
			case latency, lateness:
				cells[2] = fmt.Sprintf("%.2f×", theirs.Figure/ours.Figure)
			}
			cells[5] = fmt.Sprintf("%.1f×", theirs.CPU/ours.CPU)
		}
		line := f.name
		for _, cell := range cells {
			line += "\t" + cell
		}
		fmt.Fprintln(table, line)
	}
	fmt.Fprintln(table, "\nCPU is the server's, per operation; --help says what an operation is. Below 1× Longhaul is behind.")
	return table.Flush()
}

func format(figure float64, u unit) string {
	if u == perSecond || u == deviation {
		return digits(figure) + string(u)
	}
	return digits(figure) + " " + string(u)
}

func digits(n float64) string {
	if n >= 100 {
		return humanize.Comma(int64(n + 0.5))
	}
	return fmt.Sprintf("%.3g", n)
}
