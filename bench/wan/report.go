//go:build linux

package main

import (
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
)

// results is all that a benchmark found, as --json prints it.
type results struct {
	TCP     map[string]string `json:"tcp"`
	Systems []systemResult    `json:"systems"`
	Outage  *outageResult     `json:"outage,omitempty"`
}

type systemResult struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	Syncs string `json:"a_counted_message_is"`
	// Cells are in the same order for every system. A failure leaves out the last.
	Cells []cell `json:"cells"`
	// Verified counts the messages that were read in the west and compared.
	Verified int64  `json:"verified"`
	Repeats  int64  `json:"repeats"`
	Error    string `json:"error,omitempty"`
}

func (c cell) String() string {
	text := humanize.Comma(int64(c.MessagesPerSecond + 0.5))
	if c.Fill > 0 {
		text += fmt.Sprintf(" (%.0f%%)", 100*c.Fill)
	}
	return text
}

// print writes a table with a column for each system, and one for the outage.
func (r results) print(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	row := func(label string, text func(systemResult) any) {
		for _, s := range r.Systems {
			label += fmt.Sprint("\t", text(s))
		}
		fmt.Fprintln(table, label)
	}
	var longest []cell
	for _, s := range r.Systems {
		if len(s.Cells) > len(longest) {
			longest = s.Cells
		}
	}
	if len(longest) > 0 {
		row("messages/s (payload's share of the line)", func(s systemResult) any { return s.Title })
		for i, c := range longest {
			row(c.Topic+" "+c.Condition.String(), func(s systemResult) any {
				if i >= len(s.Cells) {
					return "failed"
				}
				return s.Cells[i]
			})
		}
		row("a counted message is", func(s systemResult) any { return s.Syncs })
		row("messages verified", func(s systemResult) any { return humanize.Comma(s.Verified) })
		row("repeats besides", func(s systemResult) any { return humanize.Comma(s.Repeats) })
		fmt.Fprintln(table)
	}
	if o := r.Outage; o != nil {
		fmt.Fprintf(table, "%s drained over %s in %.1f s: %.1f%% of the spare capacity, in %s of memory\n",
			humanize.Bytes(uint64(o.BacklogBytes)), o.Condition, o.Seconds, 100*o.Share, humanize.Bytes(o.PeakRSS))
		fmt.Fprintln(table, "a live topic, in ms\tpublish p50\tp99\tlag p50\tp90\tp99")
		for i, l := range []liveResult{o.Normal, o.Draining} {
			fmt.Fprintf(table, "%s\t%.2f\t%.2f\t%.1f\t%.1f\t%.1f\n", []string{"normal", "draining"}[i], l.Publish.P50, l.Publish.P99, l.Lag.P50, l.Lag.P90, l.Lag.P99)
		}
		fmt.Fprintln(table)
	}
	fmt.Fprintf(table, "TCP: %s, send buffers %s, receive buffers %s\n", r.TCP["tcp_congestion_control"], r.TCP["tcp_wmem"], r.TCP["tcp_rmem"])
	return table.Flush()
}
