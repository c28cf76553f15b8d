// Command features times each of Pulsar's features on Longhaul and on Apache
// Pulsar, through the official Go client, HTTP and WebSocket.
//
// One server runs at a time, as a child process on loopback. It is started once
// for each setup, so that no feature pays for what another needs switched on.
// Every trial has a namespace of its own and checks what it receives.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// settings are the command's flags.
type settings struct {
	peers.Options
	systems, only    []string
	runs             int
	duration, warmUp time.Duration
	json             bool
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	long := "Time Pulsar's features on Longhaul and on Apache Pulsar.\n\nFeatures, and what one operation is:"
	for _, f := range features {
		long += fmt.Sprintf("\n  %-18s %s", f.name, f.operation)
	}
	cmd := &cobra.Command{
		Use:          "features",
		Long:         long,
		Example:      "  go run ./bench/features\n  go run ./bench/features --only 'seek-*,txn-*' --json",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.systems, "systems", []string{"*"}, "`names` of the systems to run: longhaul, pulsar")
	flags.StringSliceVar(&s.only, "only", []string{"*"}, "`patterns` of the features to run")
	flags.IntVar(&s.runs, "runs", 3, "`number` of runs that each median is taken over")
	flags.DurationVar(&s.duration, "duration", time.Second, "rough length of a run; counts of messages grow with it")
	flags.DurationVar(&s.warmUp, "warm-up", time.Minute, "a JVM first runs the features in turn, until this much time has passed")
	flags.BoolVar(&s.json, "json", false, "print JSON, for scripts")
	s.AddFlags(flags)
	return cmd
}

func (s *settings) run(cmd *cobra.Command) error {
	ctx, log := cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	chosenSystems, systemsErr := pick(systems, s.systems)
	chosen, featuresErr := pick(features, s.only)
	if err := errors.Join(systemsErr, featuresErr); err != nil {
		return err
	}
	if s.runs < 1 || s.duration <= 0 || s.duration > 10*time.Second || s.warmUp < 0 {
		return errors.New("--runs and --duration (up to 10s) must be above 0, and --warm-up at least 0")
	}
	scratch, err := s.MakeScratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	b := &benchmark{settings: s, scratch: scratch, log: log, results: results{}}
	if b.keys, err = newKeys(scratch); err != nil {
		return err
	}
	var failures error
	for _, setup := range []setup{plain, systemTopics, secured} {
		group := slices.DeleteFunc(slices.Clone(chosen), func(f feature) bool { return f.setup != setup })
		if len(group) == 0 {
			continue
		}
		for _, sys := range chosenSystems {
			if err := b.measure(ctx, sys, setup, group); err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", sys, err))
			}
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
		}
	}
	if s.json {
		return errors.Join(failures, json.NewEncoder(cmd.OutOrStdout()).Encode(b.results))
	}
	return errors.Join(failures, b.results.print(cmd.OutOrStdout(), chosen))
}
