package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/health"
)

// statusEvery is the pause between two looks of --watch and --wait.
const statusEvery = time.Second

var errUnhealthy = errors.New("the cluster is not healthy")

func newStatusCommand() *cobra.Command {
	var watch bool
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what is wrong, since when, and what to do",
		Long: "Show the cluster's regions, links and conditions, as the node at --url sees them.\n" +
			"The exit code is 1 when something is wrong.",
		Example: "  longhaul status --url http://127.0.0.1:8081\n  longhaul status --wait 5m",
		Args:    positional(),
	}
	cmd.Flags().BoolVar(&watch, "watch", false, "go on until interrupted: redraw on a terminal, and elsewhere print again when the conditions change")
	cmd.Flags().DurationVar(&wait, "wait", 0, "wait up to this `time` for the node to answer and all to be well")
	cmd.MarkFlagsMutuallyExclusive("watch", "wait")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if watch {
			return watchStatus(cmd, api)
		}
		look := api.Status
		if cmd.Flags().Changed("wait") {
			if wait <= 0 {
				return usagef("--wait needs a time such as 90s or 5m")
			}
			look = func(context.Context) (client.Status, error) { return awaitHealth(cmd, api, wait) }
		}
		status, err := look(cmd.Context())
		if err != nil {
			return err
		}
		if err := report(cmd, status, func(w io.Writer) { printStatus(w, status) }); err != nil {
			return err
		}
		if !status.Healthy {
			return errUnhealthy
		}
		return nil
	})
}

// mayPass tells a node that is away from an answer that waiting will not change.
func mayPass(err error) bool {
	_, away := errors.AsType[*client.UnreachableError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return away && !untrusted || client.HasStatus(err, http.StatusServiceUnavailable) || client.HasStatus(err, http.StatusBadGateway)
}

// gist names what is wrong, and stays the same while only figures change.
func gist(status client.Status, err error) string {
	if err != nil {
		return "the node does not answer"
	}
	var all []string
	for _, c := range status.Conditions {
		all = append(all, fmt.Sprintf("%s (%s)", c.Code, c.Subject))
	}
	slices.Sort(all)
	return strings.Join(slices.Compact(all), ", ")
}

// awaitHealth returns the first healthy status, or the last answer within the time.
func awaitHealth(cmd *cobra.Command, api *client.Client, limit time.Duration) (last client.Status, lastErr error) {
	ctx, cancel := context.WithTimeout(cmd.Context(), limit)
	defer cancel()
	for said := ""; ; {
		status, err := api.Status(ctx)
		if err != nil && ctx.Err() != nil && said != "" {
			return last, lastErr
		}
		if last, lastErr = status, err; status.Healthy || err != nil && !mayPass(err) {
			return last, lastErr
		}
		if now := gist(status, err); now != said {
			fmt.Fprintf(cmd.ErrOrStderr(), "Waiting: %.300s\n", printable(now))
			said = now
		}
		if sleep(ctx, statusEvery) != nil {
			return last, lastErr
		}
	}
}

// watchStatus outlives the node's restarts. Being interrupted is its normal end.
func watchStatus(cmd *cobra.Command, api *client.Client) error {
	const clearScreen = "\x1b[H\x1b[2J"
	ctx, redraw := cmd.Context(), isTerminal(cmd.OutOrStdout()) && !wantsJSON(cmd)
	for first, said := true, ""; ; first = false {
		status, err := api.Status(ctx)
		now := gist(status, err)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && (first || !mayPass(err)):
			return err
		case err != nil && now != said:
			fmt.Fprintf(cmd.ErrOrStderr(), "%s: %s; trying again\n", time.Now().Format(time.TimeOnly), printable(err.Error()))
		case err == nil && (first || redraw || now != said):
			if err := report(cmd, status, func(w io.Writer) {
				if redraw {
					fmt.Fprint(w, clearScreen)
				} else if !first {
					fmt.Fprintln(w)
				}
				fmt.Fprintf(w, "%s\n\n", time.Now().Format(time.RFC3339))
				printStatus(w, status)
			}); err != nil {
				return err
			}
		}
		if said = now; sleep(ctx, statusEvery) != nil {
			return nil
		}
	}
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
		if len(c.Effects) > 0 {
			fmt.Fprintf(w, "  It also causes: %s.\n", printable(strings.Join(c.Effects, ", ")))
		}
		if more := subjects[c.Code][1:]; len(more) > 0 {
			fmt.Fprintf(w, "  Also: %s (--json lists all).\n", printable(someOf(more)))
		}
	}
}

// age is the time since t, in whole seconds.
func age(t time.Time) time.Duration { return max(time.Since(t), 0).Round(time.Second) }
