// Command cluster times a stretched cluster, at work and under faults: real nodes
// behind the demo's emulated network, and the official Go client with its
// default settings, except that it does not batch.
//
// Each run of a scenario has a new cluster, and ends by reading back all that was
// acknowledged. A failed send, or a lost, repeated or reordered message, is an
// error. A missed target is only reported.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// settings are the command's flags.
type settings struct {
	binary, dir  string
	patterns     []string
	runs, topics int
	json, keep   bool
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	help := "Time a stretched cluster of real processes, at work and under faults. The scenarios:\n"
	for _, scenario := range scenarios {
		help += fmt.Sprintf("\n  %-20s %s", scenario.name, scenario.about)
	}
	cmd := &cobra.Command{
		Use: "cluster", Long: help, Args: cobra.NoArgs, SilenceUsage: true,
		Example: "  go run ./bench/cluster\n  go run ./bench/cluster --scenarios 'region-*,latency' --runs 5 --json",
		RunE:    func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.patterns, "scenarios", []string{"*"}, "`names` of scenarios, with * for any text")
	flags.IntVar(&s.runs, "runs", 3, "runs of each scenario")
	flags.IntVar(&s.topics, "topics", 1000, "active topics when a region is lost")
	flags.StringVar(&s.binary, "binary", "", "the longhaul executable (default: built from this source)")
	flags.StringVar(&s.dir, "dir", "", "`directory` on the disk to measure (default: the temporary one)")
	flags.BoolVar(&s.keep, "keep", false, "keep the nodes' data and logs")
	flags.BoolVar(&s.json, "json", false, "print JSON")
	return cmd
}

func (s settings) run(cmd *cobra.Command) (err error) {
	chosen, err := choose(s.patterns)
	if err != nil {
		return err
	}
	if s.runs < 1 || s.topics < 1 {
		return errors.New("--runs and --topics must be at least 1")
	}
	if s.dir, err = os.MkdirTemp(s.dir, "longhaul-bench-"); err != nil {
		return err
	}
	defer func() {
		if err != nil || s.keep {
			cmd.PrintErrln("Data and logs are kept in", s.dir)
		} else {
			err = os.RemoveAll(s.dir)
		}
	}()
	if s.binary == "" {
		if s.binary, err = peers.LonghaulProgram(cmd.Context(), s.dir); err != nil {
			return fmt.Errorf("build longhaul: %w", err)
		}
	}
	var results report
	for _, scenario := range chosen {
		for i := 1; i <= s.runs; i++ {
			samples, err := s.runOnce(cmd.Context(), scenario, i)
			if err != nil {
				return errors.Join(fmt.Errorf("%s, run %d: %w", scenario.name, i, err), results.print(cmd.OutOrStdout(), s.json))
			}
			cmd.PrintErrf("%s, run %d: %v\n", scenario.name, i, samples)
			results.add(scenario.name, samples)
		}
	}
	return results.print(cmd.OutOrStdout(), s.json)
}

func (s settings) runOnce(ctx context.Context, scenario scenario, run int) ([]sample, error) {
	s.dir = filepath.Join(s.dir, fmt.Sprintf("%s-%d", scenario.name, run))
	samples, err := scenario.run(ctx, s)
	if err == nil && !s.keep {
		err = os.RemoveAll(s.dir)
	}
	return samples, err
}

func choose(patterns []string) ([]scenario, error) {
	var names []string
	wanted := map[string]bool{}
	for _, s := range scenarios {
		names = append(names, s.name)
	}
	for _, pattern := range patterns {
		found := false
		for _, name := range names {
			if matches, _ := path.Match(pattern, name); matches { // A malformed pattern matches nothing.
				wanted[name], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no scenario matches %q; they are %s", pattern, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !wanted[s.name] }), nil
}
