package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/longhaul-mq/longhaul/internal/navigator"
)

// report is all that a run finds.
type report struct {
	Regions  []place    `json:"regions"`
	Outcomes []outcome  `json:"outcomes"`
	Gaps     []gap      `json:"smallCases"`
	Settling []int      `json:"movesUnderSteadyLoad"`
	Accuracy []accuracy `json:"forecast"`
}

func (r *report) outcome(goal navigator.Goal, policy string) outcome {
	return r.Outcomes[slices.IndexFunc(r.Outcomes, func(o outcome) bool { return o.Goal == goal && o.Policy == policy })]
}

// change says how a differs from b.
func change(a, b float64) string {
	if b == 0 {
		return "-"
	}
	return fmt.Sprintf("%+.1f%%", 100*(a/b-1))
}

func (r *report) print(out io.Writer) error {
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }

	var regions []string
	for _, p := range r.Regions {
		regions = append(regions, fmt.Sprintf("%s=%g", p.Name, p.Zone))
	}
	line("Regions and time zones: %s", strings.Join(regions, ","))

	line("\nGOAL\tPOLICY\tLATENCY\tEGRESS/H\tBILL/H\tOBJECTIVE\tPEAK LOAD\tOVERLOADED\tMOVES/TOPIC/DAY")
	for _, o := range r.Outcomes {
		line("%s\t%s\t%.1f ms\t$%.0f\t$%.0f\t%.0f\t%.0f%%\t%.1f%%\t%.2f", o.Goal, o.Policy, o.Latency, o.Egress, o.Bill, o.Objective, 100*o.PeakLoad, 100*o.Overloaded, o.Moves)
	}
	line("\nGOAL\tLONGHAUL AGAINST\tLATENCY\tBILL\tOBJECTIVE\tWHILE CALM\tPEAK LOAD\tMOVES")
	for _, o := range r.Outcomes {
		if ours := r.outcome(o.Goal, longhaulName); o.Policy != longhaulName {
			line("%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s", o.Goal, o.Policy, change(ours.Latency, o.Latency), change(ours.Bill, o.Bill),
				change(ours.Objective, o.Objective), change(ours.CalmObjective, o.CalmObjective), change(ours.PeakLoad, o.PeakLoad), change(ours.Moves, o.Moves))
		}
	}
	line("\nGOAL\tSMALL CASES\tCASES\tABOVE OPTIMUM\tAT WORST\tOVER A LIMIT\tBEHIND BUSIEST REGION")
	for _, g := range r.Gaps {
		line("%s\t%s\t%d\t%.2f%%\t%.2f%%\t%d\t%d", g.Goal, g.Policy, g.Cases, 100*g.Mean, 100*g.Worst, g.Infeasible, g.BehindBusiest)
	}
	line("\nMoves in each %.0f minutes of steady, noisy load: %v", steadyPeriod.Minutes(), r.Settling)
	line("\nTRACE\tFORECAST'S ERROR\tAGAINST SAME AS NOW\tAGAINST THE LAST HALF HOUR\tTRUSTED")
	for _, a := range r.Accuracy {
		line("%q\t%.4g\t%s\t%s\t%.0f%%", a.Trace, a.Error, change(a.Error, a.SameAsNow), change(a.Error, a.LastHalfHour), 100*a.Trusted)
	}

	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if _, err := io.WriteString(table, text.String()); err != nil {
		return err
	}
	return table.Flush()
}
