package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
)

// movesShown is how many moves a table has, unless more are asked for.
const movesShown = 20

func newMapPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Show the moves that are worth making now, or would be after a change",
		Long: `Show the moves that are worth making, and what they do to latency, the bill and
load. It moves nothing, and covers the topics that are or lately were in use.
Each --what-if changes the map first:

  lose=REGION, lose=NODE    it is gone
  add=REGION[:COUNT]        the region has further brokers
  cut=A:B                   two regions cannot reach each other
  rtt=A:B:200ms             their round trip changes
  compute=REGION:0.05       dollars for a core-hour
  storage=REGION:0.02       dollars for a GB-month
  egress=FROM[:TO]:0.09     dollars for a GB`,
		Example: `  longhaul map plan
  longhaul map plan --what-if lose=east --what-if add=west:2
  longhaul map plan --what-if egress=east:0.09`,
		Args: positional(),
	}
	whatIfs := cmd.Flags().StringArray("what-if", nil, "a `change` to suppose; may be repeated")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		plan, err := api.Plan(cmd.Context(), *whatIfs...)
		if client.HasStatus(err, http.StatusBadRequest) {
			return usageError{err}
		} else if err != nil {
			return err
		}
		return report(cmd, plan, func(w io.Writer) { printPlan(w, plan, *whatIfs) })
	})
}

func printPlan(w io.Writer, plan pilot.Plan, whatIfs []string) {
	total := len(plan.Moves) + plan.Unlisted
	summary := "No move is worth making."
	if total > 0 {
		summary = counted(total, "topic") + " would move."
	}
	if len(whatIfs) > 0 {
		fmt.Fprintln(w, "What if", printable(strings.Join(whatIfs, " and "))+"?")
	}
	fmt.Fprint(w, summary, "\n\n")
	if total > 0 {
		t := newTable(w, "TOPIC", "FROM", "TO", "REASON", "WHY")
		for _, m := range plan.Moves[:min(len(plan.Moves), movesShown)] {
			t.row(shortTopic(m.Topic), cmp.Or(m.From, none), m.To, m.Reason, m.Why)
		}
		t.end()
		if total > movesShown {
			fmt.Fprintf(w, "and %d more; --json lists %d\n", total-movesShown, len(plan.Moves))
		}
		fmt.Fprintln(w)
	}
	printTotals(w, plan.Before, plan.After)

	fmt.Fprintln(w)
	t := newTable(w, "REGION", "BROKERS", "NEEDED")
	for _, n := range plan.Brokers {
		t.row(n.Region, n.Have, n.Need)
	}
	t.end()
}

func printTotals(w io.Writer, before, after navigator.Totals) {
	t := newTable(w, "", "WITHOUT MOVES", "WITH THEM", "CHANGE")
	row := func(title string, format func(float64) string, before, after float64) {
		t.row(title, format(before), format(after), cmp.Or(formatChange(before, after), none))
	}
	row("Mean latency", formatMillis, before.Latency, after.Latency)
	row("Publish latency", formatMillis, before.PublishLatency, after.PublishLatency)
	row("Between regions", formatByteRate, before.EgressBytes, after.EgressBytes)
	row("Bill", formatBill, before.Bill, after.Bill)
	row("Busiest broker", formatShare, before.PeakLoad, after.PeakLoad)
	if !before.Feasible() || !after.Feasible() {
		t.row("Overloaded brokers", before.Overloaded, after.Overloaded, none)
		t.row("Topics without a fit owner", before.Misplaced, after.Misplaced, none)
	}
	t.end()
}

// shortTopic is the shortest name that commands take for a topic.
func shortTopic(name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(name, "persistent://"), string(names.DefaultNamespace)+"/")
}

func newMapMovesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "moves [TOPIC]",
		Short: "List the latest changes of owner, with their reasons",
		Long:  "List the latest changes of owner, with their reasons. The cluster keeps 1,000.\nThe table ends with the newest, and --json begins with it.",
		Example: `  longhaul map moves
  longhaul map moves greetings --count 100`,
		Args: positional("[TOPIC]"),
	}
	count := cmd.Flags().IntP("count", "n", movesShown, "how many to list")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) (err error) {
		if *count < 1 {
			return usagef("--count must be 1 or more")
		}
		var topic names.Topic
		if len(args) > 0 {
			if topic, err = names.ParseTopic(args[0]); err != nil {
				return err
			}
		}
		moves, err := api.Moves(cmd.Context(), topic, *count)
		if err != nil {
			return err
		}
		return report(cmd, moves, func(w io.Writer) { printMoves(w, moves) })
	})
}

func printMoves(w io.Writer, moves []scheduler.Moved) {
	if len(moves) == 0 {
		fmt.Fprintln(w, "The log has no moves.")
		return
	}
	t := newTable(w, "TIME", "TOPIC", "FROM", "TO", "REASON", "WHY")
	for _, m := range slices.Backward(moves) {
		topic := shortTopic(m.Topic)
		if m.Others > 0 {
			topic += " and " + counted(m.Others, "other")
		}
		t.row(m.Time.UTC().Format(time.RFC3339), topic, cmp.Or(m.From, none), m.To, m.Reason, m.Why)
	}
	t.end()
}
