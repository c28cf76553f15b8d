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
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/shadow"
)

func newTopicWhereCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "where TOPIC",
		Short:   "Show a topic's owner, shadows and subscription homes, and which regions hold which offsets",
		Example: "  longhaul topic where greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		where, err := api.Where(cmd.Context(), topic)
		if err != nil {
			return err
		}
		return report(cmd, where, func(w io.Writer) { printWhereabouts(w, where) })
	}))
}

func printWhereabouts(w io.Writer, where client.Whereabouts) {
	t := newTable(w)
	t.row("Topic", where.Name)
	if where.Source != "" {
		t.row("Shadow of", where.Source)
	}
	t.row("Durability", where.Durability)
	if len(where.Partitions) == 0 {
		t.row("Owner", formatOwner(where.Owner))
		for _, r := range where.Ranges {
			t.row("Offsets "+formatOffsets(r), formatHolders(r))
		}
		for _, r := range where.Trailing {
			t.row("Offsets "+formatOffsets(r), formatTrailing(r))
		}
		printServing(t, "", where.Placement)
		t.end()
		return
	}
	t.end()
	fmt.Fprintln(w)
	t = newTable(w, "PARTITION", "OWNER", "OFFSETS", "REGIONS")
	for i, p := range where.Partitions {
		partition, owner := fmt.Sprint(i), formatOwner(p.Owner)
		if len(p.Ranges) == 0 {
			t.row(partition, owner, none, none)
		}
		for _, r := range p.Ranges {
			t.row(partition, owner, formatOffsets(r), formatHolders(r))
			partition, owner = "", ""
		}
		for _, r := range p.Trailing {
			t.row("", "", formatOffsets(r), formatTrailing(r))
		}
	}
	t.end()
	if slices.ContainsFunc(where.Partitions, func(p client.Placement) bool { return len(p.Shadows)+len(p.Subscriptions) > 0 }) {
		fmt.Fprintln(w)
		t = newTable(w)
		for i, p := range where.Partitions {
			printServing(t, fmt.Sprintf(" (partition %d)", i), p)
		}
		t.end()
	}
}

// printServing adds a row for each of a log's shadows and subscriptions.
func printServing(t table, suffix string, p client.Placement) {
	for _, s := range p.Shadows {
		t.row("Shadow"+suffix, formatShadow(s))
	}
	for _, s := range p.Subscriptions {
		text := "no consumers"
		if s.Home != nil {
			text = "home " + formatOwner(s.Home)
		}
		if s.Backlog != nil {
			text += ", backlog " + counted(*s.Backlog, "entry")
		}
		t.row("Subscription "+s.Name+suffix, text)
	}
}

func formatShadow(s shadow.Status) string {
	text := fmt.Sprintf("%s in %s: %s, %s, %s", s.Node, s.Region, counted(s.Relays, "relay"),
		counted(len(s.Homes), "home"), counted(s.Readers, "reader"))
	switch {
	case s.Copy == nil:
		return text
	case !s.Copy.LostSince.IsZero():
		return fmt.Sprintf("%s, cut off for %s", text, age(s.Copy.LostSince))
	case s.Copy.Via != "":
		text += ", fed by way of " + s.Copy.Via
	}
	return text + ", " + counted(s.Copy.Lag, "entry") + " behind"
}

func formatTrailing(r client.Range) string { return formatHolders(r) + " (trailing copy)" }

func formatOwner(o *client.Owner) string {
	switch {
	case o == nil:
		return "none yet"
	case o.Region == "":
		return o.Node + " (removed)"
	case o.State != netmap.Present:
		return fmt.Sprintf("%s in %s (%s)", o.Node, o.Region, o.State)
	}
	return o.Node + " in " + o.Region
}

func formatOffsets(r client.Range) string {
	if r.Last == nil {
		return fmt.Sprintf("%d onwards", r.First)
	}
	return fmt.Sprintf("%d to %d", r.First, *r.Last)
}

func formatHolders(r client.Range) string {
	if r.Bucket != "" && len(r.Regions) > 0 {
		return strings.Join(r.Regions, ",") + " and " + r.Bucket
	}
	return cmp.Or(r.Bucket, strings.Join(r.Regions, ","), "no whole copy is known")
}

func newTopicMoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move TOPIC --to NODE",
		Short: "Hand a topic to another broker",
		Long: `Hand a topic to another broker. Its clients are redirected, and nothing is lost
or repeated. A partitioned topic moves whole; name TOPIC-partition-N to move one
partition. The scheduler may move it again, unless 'longhaul topic pin' holds it.`,
		Example: "  longhaul topic move greetings --to west-1",
		Args:    positional("TOPIC"),
	}
	to := cmd.Flags().String("to", "", "the `node` that is to own the topic")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if *to == "" {
			return usagef("--to NODE is missing")
		}
		if err := names.Check("node", *to); err != nil {
			return err
		}
		if err := api.MoveTopic(cmd.Context(), topic, *to); err != nil {
			return err
		}
		return report(cmd, map[string]any{"moved": topic, "to": *to}, func(w io.Writer) {
			fmt.Fprintf(w, "Topic %s moved to %s.\n", printable(string(topic)), *to)
		})
	}))
}
