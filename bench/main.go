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
	"github.com/spf13/pflag"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// settings are the command's flags.
type settings struct {
	peers.Options
	systems, workloads      []string
	everything              bool
	nodes, runs             int
	duration, warmUp, limit time.Duration
	rate                    float64
	runMiB, backlogMiB      int64
	from                    []string
	save, plots             string
	json                    bool

	// keys is set if a workload needs TLS.
	keys *tlsKeys
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Compare Longhaul with Apache Pulsar, Kafka and NATS JetStream on this machine",
		Example: `  go run ./bench --save all.json
  go run ./bench --systems longhaul,pulsar --workloads 1k --runs 5 --save more.json
  go run ./bench --from all.json,more.json --plots plots`,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.systems, "systems", namesOf(systems), "`names` of the systems to run")
	flags.StringSliceVar(&s.workloads, "workloads", namesOf(workloads), "`names` of the workloads to run; without this flag, unsynced systems get only the headline ones")
	flags.IntVar(&s.nodes, "nodes", 1, "`number` of nodes: 1, or 3 for clusters and crash failover, with fewer systems and workloads")
	flags.IntVar(&s.runs, "runs", 3, "`number` of runs that each median is taken over")
	flags.DurationVar(&s.duration, "duration", time.Second, "length of a run")
	flags.DurationVar(&s.warmUp, "warm-up", 2*time.Second, "length of the warm-up; a JVM gets eight times as long")
	flags.DurationVar(&s.limit, "limit", 100*time.Second, "the longest that a system may take over one workload, setting up included")
	flags.Float64Var(&s.rate, "rate", 0, "`messages` a second in the latency runs (default: the workload's own)")
	flags.Int64Var(&s.runMiB, "run-mib", 1024, "end a run early once it has sent this many `MiB`")
	flags.Int64Var(&s.backlogMiB, "backlog-mib", 0, "`MiB` of backlog to read (default: a quarter more than the server's memory, and 1024 at least)")
	s.AddFlags(flags)
	flags.StringVar(&s.save, "save", "", "keep the results so far in this JSON `file`, after each workload")
	flags.StringSliceVar(&s.from, "from", nil, "run nothing, and report on these saved `files`; a later one's workloads replace an earlier one's")
	flags.StringVar(&s.plots, "plots", "", "draw plots into this `directory`")
	flags.BoolVar(&s.json, "json", false, "print JSON, for scripts")
	return cmd
}

func (s *settings) run(cmd *cobra.Command) error {
	var (
		all results
		err error
	)
	if len(s.from) > 0 {
		cmd.Flags().Visit(func(f *pflag.Flag) {
			if !slices.Contains([]string{"from", "save", "plots", "json"}, f.Name) {
				err = fmt.Errorf("--from runs nothing, so --%s would have no effect", f.Name)
			}
		})
		if err != nil {
			return err
		} else if all, err = loadResults(s.from); err != nil {
			return err
		}
		err = s.keep(all)
	} else if all, err = s.measureAll(cmd); len(all.Systems) == 0 {
		return err
	}
	if s.plots != "" {
		err = errors.Join(err, all.plot(s.plots))
	}
	if s.json {
		return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(all))
	}
	return errors.Join(err, all.print(cmd.OutOrStdout()))
}

func (s *settings) keep(all results) error {
	if s.save == "" {
		return nil
	}
	return all.save(s.save)
}

// measureAll returns what it measured, also with an error.
func (s *settings) measureAll(cmd *cobra.Command) (all results, err error) {
	ctx, log := cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	offeredSystems, offeredWorkloads, err := s.offer(cmd.Flags())
	if err != nil {
		return all, err
	}
	all.Nodes = s.nodes
	chosenSystems, systemsErr := pick("system", offeredSystems, s.systems)
	_, workloadsErr := pick("workload", offeredWorkloads, s.workloads)
	if err := errors.Join(systemsErr, workloadsErr); err != nil {
		return all, err
	}
	const mostMiB = 1 << 20
	if s.runs < 1 || s.duration <= 0 || s.limit <= 0 || s.runMiB < 1 || s.warmUp < 0 || s.rate < 0 || s.backlogMiB < 0 || max(s.runMiB, s.backlogMiB) > mostMiB {
		return all, fmt.Errorf("--runs, --duration, --limit and --run-mib must be above 0, --warm-up, --rate and --backlog-mib at least 0, and sizes at most %d", mostMiB)
	}
	s.everything = cmd.Flags().Changed("workloads")
	scratch, err := s.MakeScratch()
	if err != nil {
		return all, err
	}
	defer os.RemoveAll(scratch)
	if all.Machine, err = measureMachine(ctx, scratch, min(s.duration, time.Second)); err != nil {
		return all, err
	}
	if err := s.keep(all); err != nil {
		return all, err
	}
	keys, err := newTLSKeys(scratch)
	if err != nil {
		return all, err
	}

	for _, sys := range chosenSystems {
		chosen := s.workloadsOf(sys)
		if s.keys = nil; slices.ContainsFunc(chosen, func(w workload) bool { return w.tls }) {
			s.keys = keys
		}
		b := &benchmark{settings: s, system: sys, dir: filepath.Join(scratch, sys.name), log: log.With("system", sys.name)}
		b.record = func(result systemResult) {
			all.add(result)
			if err := s.keep(all); err != nil {
				log.Error("saving the results", "error", err)
			}
		}
		result, failure := b.measure(ctx, chosen)
		if ctx.Err() != nil {
			return all, errors.New("interrupted")
		}
		if failure != nil {
			result.Error = failure.Error()
			err = errors.Join(err, fmt.Errorf("%s: %w", sys.name, failure))
		}
		b.record(result)
	}
	return all, err
}

// workloadsOf returns what a system is to run, in the plan's order.
func (s *settings) workloadsOf(sys system) []workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool {
		return !slices.Contains(s.workloads, w.name) || !s.everything && !sys.synced && !w.headline
	})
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
