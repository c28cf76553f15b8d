package faults

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/test/planted/bugs"
)

const (
	shortRun = 20 * time.Second
	// shortLinkedRun is what linked topologies get of a short run.
	shortLinkedRun = 7 * time.Second
	// thoroughRun is long enough to deal every fault a few times.
	thoroughRun = 20 * time.Minute
)

var (
	duration = flag.Duration("duration", shortRun, "how long to inject faults into each topology")
	seed     = flag.Uint64("seed", 0, "the schedule's seed (default: 1 in a short run, else a new one)")
	only     = flag.String("faults", "", "the faults to pick from, with commas (default: all, but no shift or clock-jump in a short run)")
	rate     = flag.Int("rate", 120, "messages a second in each topology")
	maxHold  = flag.Duration("hold", 0, "the longest that a fault lasts (default: 3s in a short run, else 8s)")
	mount    = flag.Bool("mount", true, "fill a tmpfs where mounting is allowed, in place of --max-disk")
)

func optionsFromFlags(t *testing.T) Options {
	require.Positive(t, *rate, "-rate")
	o := Options{
		Seed: 1, Duration: *duration, Rate: *rate, Mount: *mount,
		MinHold: 200 * time.Millisecond, MaxHold: 3 * time.Second, Patience: 90 * time.Second,
		// Clock jumps take a second build of everything, which is too much for every go
		// test, and a shift would take most of the run.
		Faults: slices.DeleteFunc(slices.Clone(AllFaults), func(f Fault) bool { return f == ClockJump || f == Shift }),
	}
	if *duration > shortRun {
		o.Seed, o.Faults, o.MaxHold = 1+rand.Uint64N(1e9), AllFaults, 8*time.Second
		o.Thorough = *duration >= thoroughRun
	}
	if *seed != 0 {
		o.Seed = *seed
	}
	if *maxHold != 0 {
		o.MaxHold = max(*maxHold, o.MinHold)
	}
	if *only != "" {
		o.Faults, o.Thorough = nil, false
		for name := range strings.SplitSeq(*only, ",") {
			require.Contains(t, AllFaults, Fault(name), "-faults")
			o.Faults = append(o.Faults, Fault(name))
		}
	}
	if deadline, ok := t.Deadline(); ok {
		require.Greater(t, time.Until(deadline), *duration+o.Patience, "go test would end before -duration does: add -timeout 0")
	}
	return o
}

func build(t *testing.T, dir string, o Options) string {
	var clock []bugs.Edit
	var err error
	if slices.Contains(o.Faults, ClockJump) {
		clock, err = ShiftableClock()
		require.NoError(t, err)
	}
	program, err := Build(dir, clock)
	require.NoError(t, err)
	return program
}

func TestFaults(t *testing.T) {
	o := optionsFromFlags(t)
	o.Program = build(t, t.TempDir(), o)
	runTogether(t, o, ThreeRegions, OneRegion, Witness, Uneven)
	if o.Duration != shortRun {
		runTogether(t, o, Mesh, Hub, Relay, Pair)
		return
	}
	// Few steps fit, so they are short, and of the faults that say most about links.
	if o.Duration, o.MaxHold = shortLinkedRun, time.Second; *only == "" {
		o.Faults = []Fault{KillNode, Freeze, Cut, Move, Pause, Reroute}
	}
	runTogether(t, o, Hub, Relay)
}

// runTogether runs all at once whatever -parallel is, as they mostly wait.
func runTogether(t *testing.T, o Options, topologies ...Topology) {
	var runs sync.WaitGroup
	for _, topology := range topologies {
		runs.Go(func() {
			t.Run(topology.Name, func(t *testing.T) {
				o := o
				o.Topology = topology
				if findings := Run(t, o); len(findings) > 0 {
					t.Errorf("the checker found:\n%v", findings)
				}
			})
		})
	}
	runs.Wait()
}

func TestTheSeedFixesTheSchedule(t *testing.T) {
	first := func(seed uint64, topology Topology) (steps []step) {
		for s := range schedule(Options{Seed: seed, Topology: topology, Faults: AllFaults, MaxHold: time.Second}) {
			if steps = append(steps, s); len(steps) == 100 {
				break
			}
		}
		return steps
	}
	require.Equal(t, first(1, Witness), first(1, Witness))
	require.NotEqual(t, first(1, Witness), first(2, Witness))
	var dealt []Fault
	for _, s := range first(1, ThreeRegions) {
		dealt = append(dealt, s.faults[0])
		require.False(t, slices.Contains(s.faults, WipeDisk) && len(s.faults) > 1, "a wipe must come alone")
	}
	require.ElementsMatch(t, AllFaults, append(dealt[:len(AllFaults)-3], Pause, Reroute, KillS3))
	for _, s := range first(1, OneRegion) {
		require.NotContains(t, s.faults, Isolate)
	}
}

func TestDetoursStayWithinTheRoutes(t *testing.T) {
	for _, topology := range []Topology{Mesh, Hub, Relay, Pair, Everything} {
		routes, err := spell(topology.Routes)
		require.NoError(t, err)
		usual := catalog.Policies{Routes: routes}
		for _, detour := range topology.Detours {
			routes, err := spell(detour)
			require.NoError(t, err)
			for _, r := range routes {
				require.True(t, usual.Routed(r.From, r.To), "%s: %+v", detour, r)
				require.True(t, usual.Sends(r.Upstream(), r.To) || usual.Sends(r.To, r.Upstream()), "%s: %+v", detour, r)
			}
		}
	}
}
