package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

func whole(n float64) string { return humanize.Comma(int64(n + 0.5)) }

func megabytes[T uint64 | float64](bytes T) string { return whole(float64(bytes) / 1e6) }

// table is a Markdown table under a heading. One without rows is left out.
type table struct {
	heading string
	header  []string
	rows    [][]string
}

func (t table) write(w io.Writer) {
	if len(t.rows) == 0 {
		return
	}
	fmt.Fprintf(w, "### %s\n\n| %s |\n|%s\n", t.heading, strings.Join(t.header, " | "), strings.Repeat("---|", len(t.header)))
	for _, row := range t.rows {
		fmt.Fprintf(w, "| %s |\n", strings.Join(row, " | "))
	}
	fmt.Fprintln(w)
}

// label tells a system from the same server at another durability.
func (s systemResult) label() string {
	if s.Synced {
		return s.Title
	}
	return s.Title + ", " + s.Durability
}

// print writes the report as Markdown.
func (r results) print(w io.Writer) error {
	var page strings.Builder
	m := r.Machine
	fmt.Fprintf(&page, `Machine: %s, %d cores of %s, shared by the server and the load.
Disk: %s synced 4 KiB appends/s; %s MB/s in synced 4 MiB appends.
Loopback: %s MB/s; a round trip takes %.3f ms.

`, m.Platform, m.Cores, m.CPU, whole(m.SyncsPerSecond), megabytes(m.SyncedBytesPerSecond), megabytes(m.LoopbackBytesPerSecond), m.LoopbackRoundTrip)
	for _, t := range r.tables() {
		t.write(&page)
	}
	_, err := io.WriteString(w, page.String())
	return err
}

func (r results) tables() []table {
	m := r.Machine
	rate := func(limit float64) func(workloadResult) string {
		return func(c workloadResult) string {
			return fmt.Sprintf("%s (%.0f%%)", whole(c.MessagesPerSecond), 100*c.BytesPerSecond/limit)
		}
	}
	messages := func(limit float64) func(workload) string {
		return func(w workload) string { return whole(limit / float64(w.size)) }
	}
	disk, loopback := min(r.diskLimit(), m.LoopbackBytesPerSecond), m.LoopbackBytesPerSecond
	floor := func(workload) string { return fmt.Sprintf("%.2f", 1000/m.SyncsPerSecond+m.LoopbackRoundTrip) }
	return []table{
		r.figures("Publishing: messages/s, and the share of the disk's limit", rate(disk), publishing).beside("the disk's limit", messages(disk)),
		r.figures("Consuming: messages/s, and the share of loopback's limit", rate(loopback), consuming, catchingUp).beside("loopback's limit", messages(loopback)),
		r.figures("Messages per server CPU-second", func(c workloadResult) string { return whole(c.MessagesPerCPUSecond) }, publishing, consuming, catchingUp).table,
		r.figures("Time to an ack at a fixed rate: p50 / p99, ms", workloadResult.latencyText, pacing, catchingUp).beside("a synced append and a round trip", floor),
		r.footprints(),
		r.crashTable(),
		r.figures("Slowest and fastest run, and client settings (c connections, w messages in flight, s streams)", workloadResult.detailText, publishing, consuming, catchingUp).table,
		r.failures(),
		r.targetTable(),
	}
}

// figures is a table with a row for each of its workloads, and a column for each system.
type figures struct {
	table
	workloads []workload
}

// ran returns the workloads of those kinds that some system was given.
func (r results) ran(kinds ...kind) []workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool {
		return !slices.Contains(kinds, w.kind) || len(r.given(w)) == 0
	})
}

// given returns the systems that were given any of the workloads.
func (r results) given(chosen ...workload) []systemResult {
	return slices.DeleteFunc(slices.Clone(r.Systems), func(s systemResult) bool {
		return !slices.ContainsFunc(chosen, func(w workload) bool { _, ok := s.Workloads[w.name]; return ok })
	})
}

func (r results) figures(heading string, text func(workloadResult) string, kinds ...kind) figures {
	f := figures{table{heading: heading, header: []string{""}}, r.ran(kinds...)}
	columns := r.given(f.workloads...)
	for _, s := range columns {
		f.header = append(f.header, s.label())
	}
	for _, w := range f.workloads {
		row := []string{w.title}
		for _, s := range columns {
			cell := ""
			switch result := s.Workloads[w.name]; {
			case result.measured():
				cell = text(result)
			case result.Unsupported:
				cell = "n/a"
			case result.Error != "":
				cell = "failed"
			}
			row = append(row, cell)
		}
		f.rows = append(f.rows, row)
	}
	return f
}

// beside adds a column.
func (f figures) beside(header string, cell func(workload) string) table {
	f.header = append(f.header, header)
	for i, w := range f.workloads {
		f.rows[i] = append(f.rows[i], cell(w))
	}
	return f.table
}

func (r results) footprints() table {
	t := table{heading: "Start and memory", header: []string{"", "an acked message is", "start to first ack, s", "idle, MB", "peak at 1 KB, MB", "highest peak, MB"}}
	for _, s := range r.Systems {
		if s.IdleRSS == 0 {
			continue
		}
		var highest uint64
		for _, result := range s.Workloads {
			highest = max(highest, result.PeakRSS)
		}
		atBaseline := ""
		if result := s.Workloads[baseline]; result.measured() {
			atBaseline = megabytes(result.PeakRSS)
		}
		t.rows = append(t.rows, []string{s.Title, s.Durability, fmt.Sprintf("%.2f", s.StartSeconds), megabytes(s.IdleRSS), atBaseline, megabytes(highest)})
	}
	return t
}

func (r results) failures() table {
	t := table{heading: "Failures", header: []string{"system", "workload", "why"}}
	note := func(s systemResult, what, why string) {
		why, _, _ = strings.Cut(why, "\n")
		t.rows = append(t.rows, []string{s.label(), what, strings.ReplaceAll(why, "|", `\|`)})
	}
	for _, s := range r.Systems {
		before := len(t.rows)
		for _, w := range workloads {
			if why := s.Workloads[w.name].Error; why != "" {
				note(s, w.title, why)
			}
		}
		if s.Error != "" && len(t.rows) == before {
			note(s, "", s.Error)
		}
	}
	return t
}

func (m workloadResult) latencyText() string {
	text := fmt.Sprintf("%.2f / %.2f", m.P50, m.P99)
	if len(m.P99Runs) > 1 {
		text += fmt.Sprintf(" (worst run %.2f)", slices.Max(m.P99Runs))
	}
	if m.AchievedRate < 0.9*m.FixedRate {
		text += " (fell behind)"
	}
	return text
}

func (m workloadResult) detailText() string {
	parts := []string{"one run"}
	if len(m.Runs) > 1 {
		parts[0] = whole(slices.Min(m.Runs)) + " to " + whole(slices.Max(m.Runs))
	}
	if m.Client != nil {
		parts = append(parts, m.Client.String())
	}
	if m.BacklogBytes > 0 {
		parts = append(parts, fmt.Sprintf("%s MB behind, %s MB of memory", megabytes(m.BacklogBytes), megabytes(m.PeakRSS)))
	}
	return strings.Join(parts, "; ")
}
