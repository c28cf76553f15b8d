// Command growth shows whether a node's cost per message stays flat as what it
// holds grows tenfold: topics, backlog, subscriptions, ack holes, delayed messages
// and connections.
//
// Every size gets a new standalone node as a child process on loopback, at its
// defaults but for the limit on connections. The cost is that process's CPU time while
// messages flow, so building the state is left out. Every workload checks what it receives.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// settings are the command's flags.
type settings struct {
	peers.Options
	only              []string
	sizes             []int
	messages          int
	program, profiles string
	json              bool
}

// result is the cost at one size of one dimension.
type result struct {
	Dimension string `json:"dimension"`
	Size      int    `json:"size"`
	// Micros is the server's CPU time for a message, and Ratio compares that with the size before.
	Micros    float64 `json:"cpu_us_per_message"`
	Ratio     float64 `json:"ratio,omitempty"`
	PerSecond float64 `json:"messages_per_second"`
	PeakRSS   uint64  `json:"peak_rss_bytes"`
	// RSSPerUnit is the growth over an empty node, divided by the size.
	RSSPerUnit float64 `json:"rss_bytes_per_unit"`
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	long := "Measure the server's CPU time per message at a usual size, and at ten times that.\n\nDimensions, and what a message is:"
	for _, d := range dimensions {
		long += fmt.Sprintf("\n  %-19s %s", d.name, d.message)
	}
	cmd := &cobra.Command{
		Use:          "growth",
		Long:         long,
		Example:      "  go run ./bench/growth\n  go run ./bench/growth --only topics --sizes 1000,10000 --json",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.only, "only", []string{"*"}, "`patterns` of the dimensions to run")
	flags.IntSliceVar(&s.sizes, "sizes", nil, "`sizes` to use in place of each dimension's own")
	flags.IntVar(&s.messages, "messages", 1_000_000, "rough `number` of messages measured at each size")
	flags.StringVar(&s.program, "program", "", "the longhaul `program` to measure (default: build the work tree's)")
	flags.StringVar(&s.profiles, "profiles", "", "`directory` for the node's CPU profiles, which adds a little to its cost")
	flags.StringVar(&s.Dir, "dir", "", "`directory` on the disk to measure (default: longhaul-bench in the user's cache)")
	flags.BoolVar(&s.json, "json", false, "print JSON, for scripts")
	return cmd
}

func (s *settings) chosen() (chosen []dimension, err error) {
	for _, pattern := range s.only {
		before := len(chosen)
		for _, d := range dimensions {
			if ok, _ := path.Match(pattern, d.name); ok { // A bad pattern matches nothing.
				chosen = append(chosen, d)
			}
		}
		if len(chosen) == before {
			return nil, fmt.Errorf("no dimension matches %q; --help lists them", pattern)
		}
	}
	if s.messages < 1000 || slices.ContainsFunc(s.sizes, func(size int) bool { return size < 2 }) {
		return nil, errors.New("--messages must be at least 1000, and --sizes at least 2")
	}
	return chosen, nil
}

func (s *settings) run(cmd *cobra.Command) error {
	ctx, log := cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	chosen, err := s.chosen()
	if err != nil {
		return err
	}
	scratch, err := s.MakeScratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if s.program == "" {
		if s.program, err = peers.LonghaulProgram(ctx, scratch); err != nil {
			return err
		}
	}
	var results []result
	var failures error
	for _, d := range chosen {
		measured, err := s.measure(ctx, log, scratch, d)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		results, failures = append(results, measured...), errors.Join(failures, err)
	}
	if s.json {
		return errors.Join(failures, json.NewEncoder(cmd.OutOrStdout()).Encode(results))
	}
	return errors.Join(failures, printTable(cmd.OutOrStdout(), results))
}

// measure runs a dimension's sizes, until one fails.
func (s *settings) measure(ctx context.Context, log *slog.Logger, scratch string, d dimension) (results []result, err error) {
	if len(s.sizes) > 0 {
		d.sizes = s.sizes
	}
	for i, size := range d.sizes {
		r, err := s.try(ctx, scratch, d, size)
		if err != nil {
			return results, fmt.Errorf("%s at %d: %w", d.name, size, err)
		}
		if i > 0 {
			r.Ratio = r.Micros / results[i-1].Micros
		}
		log.Info("measured", "dimension", d.name, "size", size, "cpu_us", fmt.Sprintf("%.2f", r.Micros))
		results = append(results, r)
	}
	return results, nil
}

func printTable(out io.Writer, results []result) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "dimension\tsize\tCPU µs/message\tratio\tmessages/CPU-s\tmessages/s\tpeak RSS MB\tRSS B/unit\t")
	for _, r := range results {
		ratio := "-"
		if r.Ratio > 0 {
			ratio = fmt.Sprintf("%.2f", r.Ratio)
		}
		fmt.Fprintf(table, "%s\t%d\t%.2f\t%s\t%.0f\t%.0f\t%d\t%.0f\t\n",
			r.Dimension, r.Size, r.Micros, ratio, 1e6/r.Micros, r.PerSecond, r.PeakRSS/1e6, r.RSSPerUnit)
	}
	return table.Flush()
}
