package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

func newMapExplainCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "explain TOPIC",
		Short: "Say why a topic is where it is, and how each other region would do",
		Long: `Say why a topic is where it is, and how each other region would do as its home.
The score adds up waiting, the bill and load, weighted by the namespace's goal.
The lowest is best. A partitioned topic gets a line for each partition; name
TOPIC-partition-N for the whole account of one.`,
		Example: "  longhaul map explain greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		e, err := api.Explain(cmd.Context(), topic)
		if err != nil {
			return err
		}
		return report(cmd, e, func(w io.Writer) {
			if len(e.Partitions) > 0 {
				printPartitionVerdicts(w, e)
			} else {
				printExplanation(w, e)
			}
		})
	}))
}

func printExplanation(w io.Writer, e client.Explanation) {
	t := newTable(w)
	t.row("Topic", e.Topic)
	t.row("Goal", e.Goal)
	t.row("Owner", formatPlace(e.Owner, e.Region))
	if e.Pin != (navigator.Pin{}) {
		t.row("Pinned to", formatPin(e.Pin))
	}
	if m := e.LastMove; m != nil {
		t.row("Last move", fmt.Sprintf("%v ago, from %s: %s", age(m.Time), cmp.Or(m.From, "nowhere"), m.Why))
	}
	t.row("Verdict", e.Verdict)
	t.end()

	fmt.Fprintln(w)
	t = newTable(w, "  OWNER IN", "BROKER", "LATENCY", "EGRESS", "BILL", "LOAD", "SCORE", "COPIES", "SHADOWS")
	for _, c := range e.Candidates {
		if c.Excluded == "" {
			t.row(marked(c.Current, c.Region), c.Node, formatMillis(c.Latency), formatByteRate(c.EgressBytes), formatBill(c.Bill),
				formatShare(c.Load), formatScore(c, e.Candidates[0]), cmp.Or(strings.Join(c.Ensemble, ","), none), formatShadows(c.Shadows))
		}
	}
	t.end()
	for _, c := range e.Candidates {
		if c.Excluded != "" {
			fmt.Fprintf(w, "%s is ruled out: %s\n", printable(marked(c.Current, c.Region)), printable(c.Excluded))
		}
	}
	if at := slices.IndexFunc(e.Candidates, func(c navigator.Candidate) bool { return c.Current }); at >= 0 && e.Candidates[at].Objective > 0 {
		c := e.Candidates[at]
		fmt.Fprintf(w, "\n* is where it is now. Its score there is %s waiting, %s bill and %s load.\n",
			formatShare(c.LatencyTerm/c.Objective), formatShare(c.BillTerm/c.Objective), formatShare(c.LoadTerm/c.Objective))
	}
}

func printPartitionVerdicts(w io.Writer, e client.Explanation) {
	t := newTable(w)
	t.row("Topic", e.Topic)
	t.row("Goal", e.Goal)
	t.end()
	fmt.Fprintln(w)
	t = newTable(w, "PARTITION", "OWNER", "VERDICT")
	for i, p := range e.Partitions {
		t.row(i, formatPlace(p.Owner, p.Region), p.Verdict)
	}
	t.end()
	if e.Unlisted > 0 {
		fmt.Fprintf(w, "and %d more; name one as %s\n", e.Unlisted, printable(shortTopic(string(names.Topic(e.Topic).Partition(len(e.Partitions))))))
	}
}

func marked(current bool, region string) string {
	if current {
		return "* " + region
	}
	return "  " + region
}

func formatPlace(node, region string) string {
	if node == "" {
		return "none"
	}
	return node + " in " + region
}

// formatScore compares a candidate with the best, because the objective's unit says little.
func formatScore(c, best navigator.Candidate) string {
	switch {
	case c.Objective <= best.Objective:
		return "best"
	case c.Objective >= 100*best.Objective:
		return "over 100x"
	case c.Objective >= 2*best.Objective:
		return fmt.Sprintf("%.1fx", c.Objective/best.Objective)
	}
	return cmp.Or(formatChange(best.Objective, c.Objective), "as good")
}

func formatShadows(shadows []navigator.Shadow) string {
	var texts []string
	for _, s := range shadows {
		texts = append(texts, fmt.Sprintf("%s (%s)", s.Region, formatSource(s.Source, s.Via)))
	}
	return cmp.Or(strings.Join(texts, ", "), none)
}

func formatSource(source navigator.Source, via string) string {
	switch {
	case via != "":
		return "feed via " + via
	case source == navigator.FromEnsemble:
		return "local copy"
	}
	return cmp.Or(string(source), "relay")
}

func newMapRouteCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "route TOPIC",
		Short: "Name the best region to run a consumer of a topic",
		Long: `Rank the regions for a new consumer of a topic, by the namespace's goal. The
latency is from a message's confirmation to its delivery, and the bill is what
the consumer would add at the topic's present rate.`,
		Example: "  longhaul map route greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		route, err := api.Route(cmd.Context(), topic)
		if err != nil {
			return err
		}
		return report(cmd, route, func(w io.Writer) { printRoute(w, route) })
	}))
}

func printRoute(w io.Writer, route client.Route) {
	topic, url := printable(string(route.Topic)), printable(cmp.Or(route.ServiceURL, route.ServiceURLTLS))
	switch {
	case route.Region == "":
		fmt.Fprintf(w, "No region can serve a consumer of %s now. See 'longhaul status'.\n", topic)
	case len(route.Stops) == 0:
		fmt.Fprintf(w, "%s has no owner yet, and will go to its first client. Any allowed region will do, such as %s at %s.\n", topic, printable(route.Region), url)
	default:
		fmt.Fprintf(w, "Run a consumer of %s in %s, at %s.\n\n", topic, printable(route.Region), url)
		t := newTable(w, "REGION", "READS FROM", "LATENCY", "ADDED BILL", "BROKER LOAD")
		for _, s := range route.Stops {
			if s.Excluded == "" {
				t.row(s.Region, formatSource(s.Source, s.Via), formatMillis(s.Latency), formatBill(s.Bill), formatShare(s.Load))
			}
		}
		t.end()
	}
	for _, s := range route.Stops {
		if s.Excluded != "" {
			fmt.Fprintf(w, "%s is ruled out: %s\n", printable(s.Region), printable(s.Excluded))
		}
	}
}
