// Command bench runs the same work against Longhaul and its peers, and prints
// the results side by side. README.md describes the method.
//
// One server runs at a time, as a child process on loopback, with its data in a
// scratch directory. Both are gone when bench ends, also after a signal. Load
// comes from this process.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// settings are the command's flags.
type settings struct {
	peers.Options
	systems, workloads []string
	runs               int
	duration, warmUp   time.Duration
	rate               float64
	runMiB             int64
	json               bool
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:          "bench",
		Short:        "Compare Longhaul with Apache Pulsar and NATS JetStream on this machine",
		Example:      "  go run ./bench\n  go run ./bench --systems longhaul,pulsar --workloads 1k --runs 5 --json",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.systems, "systems", namesOf(systems), "`names` of the systems to run")
	flags.StringSliceVar(&s.workloads, "workloads", namesOf(workloads), "`names` of the workloads to run")
	flags.IntVar(&s.runs, "runs", 3, "`number` of runs that each median is taken over")
	flags.DurationVar(&s.duration, "duration", 2*time.Second, "length of a run")
	flags.DurationVar(&s.warmUp, "warm-up", 3*time.Second, "length of the warm-up; a JVM gets ten times as long")
	flags.Float64Var(&s.rate, "rate", 0, "`messages` a second in the latency runs (default: the workload's own)")
	flags.Int64Var(&s.runMiB, "run-mib", 2048, "end a run early once it has sent this many `MiB`")
	s.AddFlags(flags)
	flags.BoolVar(&s.json, "json", false, "print JSON, for scripts")
	return cmd
}

func (s *settings) run(cmd *cobra.Command) error {
	ctx, log := cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	chosenSystems, systemsErr := pick("system", systems, s.systems)
	chosenWorkloads, workloadsErr := pick("workload", workloads, s.workloads)
	if err := errors.Join(systemsErr, workloadsErr); err != nil {
		return err
	}
	if s.runs < 1 || s.duration <= 0 || s.runMiB < 1 || s.runMiB > 1<<20 || s.warmUp < 0 || s.rate < 0 {
		return errors.New("--runs, --duration and --run-mib (up to 1048576) must be above 0, and --warm-up and --rate at least 0")
	}
	scratch, err := s.MakeScratch()
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	var all results
	if all.Machine, err = measureMachine(ctx, scratch, min(s.duration, time.Second)); err != nil {
		return err
	}
	var failures error
	for _, sys := range chosenSystems {
		b := &benchmark{settings: s, system: sys, dir: filepath.Join(scratch, sys.name), log: log.With("system", sys.name)}
		result, err := b.measure(ctx, chosenWorkloads)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if err != nil {
			result.Error = err.Error()
			failures = errors.Join(failures, fmt.Errorf("%s: %w", sys.name, err))
		}
		all.Systems = append(all.Systems, result)
	}
	if s.json {
		return errors.Join(failures, json.NewEncoder(cmd.OutOrStdout()).Encode(all))
	}
	return errors.Join(failures, all.print(cmd.OutOrStdout(), chosenWorkloads))
}

func namesOf[T fmt.Stringer](all []T) (names []string) {
	for _, item := range all {
		names = append(names, item.String())
	}
	return names
}

// pick returns the items with the wanted names, in that order.
func pick[T fmt.Stringer](kind string, all []T, wanted []string) (picked []T, err error) {
	names := namesOf(all)
	if len(wanted) == 0 {
		return nil, fmt.Errorf("name at least one %s of %s", kind, strings.Join(names, ", "))
	}
	for _, name := range wanted {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("unknown %s %q; choose from %s", kind, name, strings.Join(names, ", "))
		}
		picked = append(picked, all[i])
	}
	return picked, nil
}
