// Command placement replays recorded round trips, prices and loads through the
// forecaster and the navigator, beside other ways to place topics. No server runs,
// and the same files and flags give the same report.
//
// Every policy sees the same demand and chooses only owners. One function,
// navigator.Scorer, gives them all the same shadows and ensembles, and scores them
// on the demand that came next. docs/placement-evaluation.md has the assumptions.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

// settings are the command's flags.
type settings struct {
	rtt, plots         string
	regions            []string
	mix                map[string]int
	topics, brokers    int
	learn, days, cases int
	load               float64
	seed               uint64
	json               bool
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use: "placement --rtt FILE TRACE...", SilenceUsage: true,
		Long:    "Replay round trips, prices and loads through Longhaul's planner and four other policies.\nEach TRACE is a CSV file with the columns timestamp and value.",
		Example: "  go run ./bench/placement --rtt rtt.csv --regions eastus=-5,westeurope=1,japaneast=9 traces/*.csv",
		RunE:    s.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&s.rtt, "rtt", "", "CSV `file` with the columns from, to and rtt_ms, and optionally throughput_mbps and egress_usd_per_gb")
	flags.StringSliceVar(&s.regions, "regions", nil, "`names` from that file, each optionally with =HOURS ahead of UTC (default: eight at random)")
	flags.StringToIntVar(&s.mix, "mix", map[string]int{"regional": 2, "pipeline": 1, "shared": 1, "global": 1}, "`parts` of each kind of topic")
	flags.IntVar(&s.topics, "topics", 200, "topics in the cluster")
	flags.IntVar(&s.brokers, "brokers", 3, "brokers in each region")
	flags.Float64Var(&s.load, "load", 0.25, "mean `share` of the brokers' capacity in use")
	flags.IntVar(&s.learn, "learn-days", 7, "days that the forecaster watches first")
	flags.IntVar(&s.days, "days", 2, "days that are scored")
	flags.IntVar(&s.cases, "cases", 50, "small cases to solve exactly, for each goal")
	flags.Uint64Var(&s.seed, "seed", 1, "what all random choices come from")
	flags.StringVar(&s.plots, "plots", "", "`directory` to write plots to")
	flags.BoolVar(&s.json, "json", false, "print JSON")
	return cmd
}

func (s *settings) check(traces []string) error {
	switch {
	case s.rtt == "" || len(traces) == 0:
		return errors.New("give a table of round trips with --rtt, and at least one trace; see --help")
	case s.topics < 1 || s.topics > 100_000 || s.brokers < 1 || s.brokers > 100:
		return errors.New("--topics must be from 1 to 100000, and --brokers from 1 to 100")
	case s.days < 1 || s.learn < 0 || max(s.days, s.learn) > 365:
		return errors.New("--days must be from 1 to 365, and --learn-days from 0 to 365")
	case s.cases < 0 || s.cases > 100_000:
		return errors.New("--cases must be from 0 to 100000")
	case !(s.load > 0 && s.load <= 1):
		return errors.New("--load must be above 0 and at most 1")
	}
	return nil
}

func (s *settings) run(cmd *cobra.Command, paths []string) error {
	if err := s.check(paths); err != nil {
		return err
	}
	n, err := readFile(s.rtt, readNetwork)
	if err != nil {
		return err
	}
	var r recipe
	if r.kinds, err = dealKinds(s.mix); err != nil {
		return err
	}
	for _, path := range paths {
		t, err := readTrace(path)
		if err != nil {
			return err
		}
		if days := len(t.shape) / stepsADay; days <= s.learn+s.days {
			cmd.PrintErrf("%s has %d whole days, so the replay repeats it, which flatters the forecast.\n", path, days)
		}
		r.traces = append(r.traces, t)
	}

	found, err := s.evaluate(cmd.Context(), n, r)
	if err != nil {
		return err
	}
	if s.json {
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(found)
	} else {
		err = found.print(cmd.OutOrStdout())
	}
	if err != nil || s.plots == "" {
		return err
	}
	return found.plot(s.plots)
}

func (s *settings) evaluate(ctx context.Context, n *network, r recipe) (*report, error) {
	random := rand.New(rand.NewPCG(s.seed, 0))
	places, err := n.places(s.regions, random)
	if err != nil {
		return nil, err
	}
	m := n.chart(places, s.brokers*len(places))
	w := r.draw(places, s.topics, len(m.Nodes), s.load, random)

	found, gaps := &report{Regions: places}, make([][]gap, len(goals))
	var group errgroup.Group
	group.Go(func() (err error) {
		found.Outcomes, err = replay(ctx, m, w, s.learn*stepsADay, s.days*stepsADay, s.seed)
		return err
	})
	for g, goal := range goals {
		group.Go(func() (err error) {
			gaps[g], err = smallCases(ctx, n, places, r, goal, s.cases, s.seed)
			return err
		})
	}
	for _, t := range r.traces {
		found.Accuracy = append(found.Accuracy, measureAccuracy(t))
	}
	found.Settling = settle(m, w, s.seed)
	err = group.Wait()
	found.Gaps = slices.Concat(gaps...)
	return found, err
}
