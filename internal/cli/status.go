package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/health"
)

func newStatusCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "status",
		Short: "Show what is wrong, since when, and what to do",
		Long: "Show the cluster's regions, links and conditions, as the node at --url sees them.\n" +
			"The exit code is 1 when something is wrong.",
		Example: "  longhaul status --url http://127.0.0.1:8081",
		Args:    positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		status, err := api.Status(cmd.Context())
		if err != nil {
			return err
		}
		if err := report(cmd, status, func(w io.Writer) { printStatus(w, status) }); err != nil {
			return err
		}
		if !status.Healthy {
			return errors.New("the cluster is not healthy")
		}
		return nil
	})
}

func printStatus(w io.Writer, status client.Status) {
	node := status.Node
	t := newTable(w)
	t.row("Cluster", status.Cluster)
	t.row("Node", fmt.Sprintf("%s, version %s, up %s", node.Name, node.Version, age(node.Started)))
	t.row("Region", node.Region)
	if urls := joinURLs(node.ServiceURL, node.ServiceURLTLS); urls != "" {
		t.row("Pulsar clients", urls)
	}
	t.row("Admin API", joinURLs(node.AdminURL, node.AdminURLTLS))
	t.end()
	if len(status.Regions) > 0 {
		fmt.Fprintln(w)
		printRegions(w, status.Regions)
		printShadowTotals(w, status.Regions)
	}
	if len(status.Links) > 0 {
		fmt.Fprintln(w)
		printLinks(w, status.Links)
	}
	if status.Healthy {
		fmt.Fprintln(w, "\nAll is well.")
	}
	printConditions(w, status.Conditions)
}

// printShadowTotals shows what regions do for topics that are owned in others.
func printShadowTotals(w io.Writer, regions []client.Region) {
	regions = slices.DeleteFunc(slices.Clone(regions), func(r client.Region) bool { return r.Shadows.Count == 0 })
	if len(regions) == 0 {
		return
	}
	fmt.Fprintln(w)
	t := newTable(w, "REGION", "SHADOWS", "RELAYS", "HOMES", "LAG ENTRIES")
	for _, r := range regions {
		t.row(r.Name, r.Shadows.Count, r.Shadows.Relays, r.Shadows.Homes, r.Shadows.Lag)
	}
	t.end()
}

// printConditions shows the first condition of each kind in full, and only the
// subjects of the rest, so that one cause on many nodes fills no screen.
func printConditions(w io.Writer, conditions []health.Condition) {
	subjects := map[string][]string{}
	var kinds []health.Condition
	for _, c := range conditions {
		if len(subjects[c.Code]) == 0 {
			kinds = append(kinds, c)
		}
		if !slices.Contains(subjects[c.Code], c.Subject) {
			subjects[c.Code] = append(subjects[c.Code], c.Subject)
		}
	}
	for _, c := range kinds {
		heading := fmt.Sprintf("%s %s: %s, for %s", strings.ToUpper(string(c.Severity)), c.Code, c.Subject, age(c.Since))
		fmt.Fprintf(w, "\n%s\n  %s\n  %s\n", printable(heading), printable(c.Problem), printable(c.Advice))
		if more := subjects[c.Code][1:]; len(more) > 0 {
			fmt.Fprintf(w, "  Also: %s (--json lists all).\n", printable(someOf(more)))
		}
	}
}

// age is the time since t, in whole seconds.
func age(t time.Time) time.Duration { return max(time.Since(t), 0).Round(time.Second) }
