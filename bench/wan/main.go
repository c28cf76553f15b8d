//go:build linux

// Command wan measures how fast Longhaul and its peers copy a topic over a long
// line. docs/performance.md describes the method. It runs on Linux only.
//
// The command fetches the programs, and then runs itself again in a user and a
// network namespace, so it needs no privileges. There it makes two more network
// namespaces, the sites, and carries the packets between them. One system runs
// at a time; its servers and their data are gone when the command ends.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// scratchVariable names the scratch directory to the process in the namespaces.
const scratchVariable = "WAN_BENCH_SCRATCH"

// settings are the command's flags, and what they stand for.
type settings struct {
	peers.Options
	systemNames, conditionNames, logConditionNames []string
	logPath, outage, congestion, longhaul          string
	backlogMB                                      int64
	duration, warmUp                               time.Duration
	json                                           bool

	systems                   []system
	conditions, logConditions []condition
	outageCondition           condition
	logs                      *workload
	scratch                   string
}

// The main thread stands for the process in /proc, so no site may take it over.
func init() { runtime.LockOSThread() }

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:   "wan",
		Short: "Compare Longhaul's links with Pulsar geo-replication, MirrorMaker 2 and NATS mirrors",
		Example: `  go run ./bench/wan --logs app.log
  go run ./bench/wan --systems longhaul,pulsar --conditions 200ms,200ms/0.5%/50mbit --json
  go run ./bench/wan --systems= --outage 60ms/500mbit`,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.complete(); err != nil {
				return err
			}
			if s.scratch = os.Getenv(scratchVariable); s.scratch == "" {
				return s.enter(cmd)
			}
			return s.run(cmd)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.systemNames, "systems", systemNames(false), "`names` of the systems to run; there are also "+strings.Join(systemNames(true), ", "))
	flags.StringSliceVar(&s.conditionNames, "conditions", []string{
		"60ms", "60ms/0.5%", "200ms", "200ms/0.5%", "60ms/50mbit", "60ms/0.5%/50mbit", "200ms/50mbit", "200ms/0.5%/50mbit",
	}, "`states` of the line for random messages: round trip, loss and rate")
	flags.StringVar(&s.logPath, "logs", "", "also send the lines of this `file`, of 2 MiB or more")
	flags.StringSliceVar(&s.logConditionNames, "log-conditions", []string{"60ms/50mbit", "200ms/50mbit"}, "`states` of the line for --logs")
	flags.StringVar(&s.outage, "outage", "", "also drain a backlog of Longhaul's beside a live topic, in this `state` of the line")
	flags.Int64Var(&s.backlogMB, "backlog-mb", 5000, "size of that backlog, in `MB`; the disk needs room for it twice")
	flags.DurationVar(&s.warmUp, "warm-up", 3*time.Second, "time from the first arrival to the start of a measurement")
	flags.DurationVar(&s.duration, "duration", 5*time.Second, "length of a measurement")
	flags.StringVar(&s.congestion, "congestion", "", "TCP's default congestion control `algorithm` in the sites (default: this machine's)")
	flags.StringVar(&s.longhaul, "longhaul", "", "Longhaul's `program` (default: built from this work tree)")
	s.AddFlags(flags)
	flags.BoolVar(&s.json, "json", false, "print JSON, for scripts")
	return cmd
}

func systemNames(tuned bool) (names []string) {
	for _, sys := range systems {
		if sys.tuned == tuned {
			names = append(names, sys.name)
		}
	}
	return names
}

// complete checks the flags, and fills in what they stand for.
func (s *settings) complete() (err error) {
	if s.duration < time.Second || s.warmUp < 0 || s.backlogMB < 1 || s.backlogMB > 1e6 {
		return errors.New("--duration must be at least 1s, --warm-up at least 0, and --backlog-mb from 1 to 1000000")
	}
	for _, name := range s.systemNames {
		i := slices.IndexFunc(systems, func(sys system) bool { return sys.name == name })
		if i < 0 {
			return fmt.Errorf("unknown system %q; choose from %s", name, strings.Join(append(systemNames(false), systemNames(true)...), ", "))
		}
		s.systems = append(s.systems, systems[i])
	}
	if s.conditions, err = parseConditions(s.conditionNames); err != nil {
		return err
	}
	if s.logConditions, err = parseConditions(s.logConditionNames); err != nil {
		return err
	}
	if s.outage != "" {
		if s.outageCondition, err = parseCondition(s.outage); err != nil {
			return err
		}
		if s.outageCondition.bytesPerSecond() < 2*liveRate*randomSize {
			return errors.New("--outage needs a rate of at least 17mbit, as in 60ms/500mbit")
		}
	}
	if s.logPath != "" && len(s.logConditions) > 0 {
		s.logs, err = logWorkload(s.logPath)
	}
	return err
}

func parseConditions(texts []string) (conditions []condition, err error) {
	for _, text := range texts {
		c, err := parseCondition(text)
		if err != nil {
			return nil, err
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

// enter does what needs the real network, and runs the rest in namespaces.
func (s *settings) enter(cmd *cobra.Command) (err error) {
	if s.scratch, err = s.MakeScratch(); err != nil {
		return err
	}
	defer os.RemoveAll(s.scratch)
	for _, sys := range s.systems {
		err = errors.Join(err, sys.fetch(cmd.Context(), s))
	}
	if s.outage != "" {
		err = errors.Join(err, fetchLonghaul(cmd.Context(), s))
	}
	if err != nil {
		return err
	}
	inner := exec.CommandContext(cmd.Context(), "/proc/self/exe", slices.Concat(os.Args[1:], []string{"--cache", s.Cache, "--longhaul", s.longhaul})...)
	inner.Env = append(os.Environ(), scratchVariable+"="+s.scratch, "NO_PROXY=*", "no_proxy=*", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	inner.Stdout, inner.Stderr = cmd.OutOrStdout(), cmd.ErrOrStderr()
	inner.Cancel = func() error { return inner.Process.Signal(syscall.SIGTERM) }
	inner.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGTERM,
	}
	if err := inner.Start(); err != nil {
		return fmt.Errorf("enter a user namespace, which this system may forbid to users other than root: %w", err)
	}
	cmd.SilenceErrors = true // it has said what went wrong
	return inner.Wait()
}

func (s *settings) run(cmd *cobra.Command) error {
	n, err := newNetwork(s.congestion)
	if err != nil {
		return err
	}
	var all results
	if all.TCP, err = n.east.tcpSettings(); err != nil {
		return err
	}
	var failures error
	withRig := func(name string, work func(*rig) error) error {
		n.set(condition{})
		r := &rig{settings: s, network: n, ctx: cmd.Context(), dir: filepath.Join(s.scratch, "run-"+name)}
		r.log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)).With("system", name)
		err := r.stop(work(r))
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
		}
		return err
	}
	for _, sys := range s.systems {
		result := systemResult{Name: sys.name, Title: sys.title, Syncs: sys.syncs}
		if err := withRig(sys.name, func(r *rig) error { return r.runSystem(sys, &result) }); err != nil {
			result.Error = err.Error()
		}
		all.Systems = append(all.Systems, result)
		if cmd.Context().Err() != nil {
			return errors.Join(errors.New("interrupted"), failures)
		}
	}
	if s.outage != "" {
		_ = withRig("outage", func(r *rig) (err error) { all.Outage, err = r.runOutage(); return err }) // it is in failures
	}
	if s.json {
		return errors.Join(failures, json.NewEncoder(cmd.OutOrStdout()).Encode(all))
	}
	return errors.Join(failures, all.print(cmd.OutOrStdout()))
}

func (r *rig) runSystem(sys system, result *systemResult) error {
	d, err := sys.start(r)
	if err == nil && r.logs != nil {
		err = r.run(d, sys, r.logs, r.logConditions, result)
	}
	if err == nil && len(r.conditions) > 0 {
		err = r.run(d, sys, randomWorkload(), r.conditions, result)
	}
	return err
}
