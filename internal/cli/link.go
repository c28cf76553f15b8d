package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

// maxInvitation bounds an invitation that is read from standard input.
const maxInvitation = 256 << 10

func newLinkCommand() *cobra.Command {
	return group("link", "Pair clusters and watch the links between them",
		newLinkInviteCommand(), newLinkAcceptCommand(), newLinkListCommand(), newLinkStatusCommand(),
		newLinkVerifyCommand(), newLinkWatermarkCommand(),
		newLinkPauseCommand(), newLinkResumeCommand(), newLinkLimitCommand(), newLinkFailoverCommand(), newLinkRemoveCommand())
}

func newLinkInviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Print an invitation for another cluster to accept",
		Long: "Print an invitation for another cluster to accept. It works once, within 24 hours.\n" +
			"It is a secret: whoever accepts it can copy the granted namespaces.",
		Example: "  longhaul link invite --namespace public/default --url http://east:8080",
		Args:    positional(),
	}
	namespaces := cmd.Flags().StringSlice("namespace", []string{string(names.DefaultNamespace)}, "the `namespaces` that the link may reach")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		for _, ns := range *namespaces {
			if _, err := names.ParseNamespace(ns); err != nil {
				return err
			}
		}
		invitation, err := api.Invite(cmd.Context(), *namespaces)
		if err != nil {
			return err
		}
		return report(cmd, client.Invitation{Invitation: invitation}, func(w io.Writer) {
			fmt.Fprintln(cmd.ErrOrStderr(), "Give this to 'longhaul link accept' on the other cluster:")
			fmt.Fprintln(w, printable(invitation))
		})
	})
}

func newLinkAcceptCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "accept INVITATION",
		Short:   "Link this cluster to the one that made an invitation",
		Long:    `Link this cluster to the one that made an invitation. "-" reads it from standard input.`,
		Example: "  longhaul link invite --url http://east:8080 | longhaul link accept - --url http://west:8080",
		Args:    positional("INVITATION"),
	}, func(cmd *cobra.Command, api *client.Client, args []string) error {
		invitation := args[0]
		if invitation == "-" {
			text, err := io.ReadAll(io.LimitReader(transform.NewReader(cmd.InOrStdin(), unicode.BOMOverride(transform.Nop)), maxInvitation))
			if err != nil {
				return err
			}
			invitation = string(text)
		}
		status, err := api.Status(cmd.Context())
		if err != nil {
			return err
		}
		cluster, err := api.Accept(cmd.Context(), strings.TrimSpace(invitation))
		if err != nil {
			return err
		}
		return report(cmd, client.Linked{Cluster: cluster}, func(w io.Writer) {
			fmt.Fprintf(w, "Linked to %[1]s. To copy a namespace both ways:\n  longhaul namespace set NS --replicate %[1]s,%[2]s --url %[3]s\n",
				printable(cluster), printable(status.Cluster), printable(api.Prefer(status.Node.AdminURL, status.Node.AdminURLTLS)))
		})
	})
}

func newLinkListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list",
		Short:   "List the linked clusters",
		Example: "  longhaul link list",
		Args:    positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		clusters, err := linked(cmd.Context(), api)
		if err != nil {
			return err
		}
		return reportNames(cmd, clusters)
	})
}

// linked names the linked clusters, in order.
func linked(ctx context.Context, api *client.Client) (clusters []string, _ error) {
	links, err := api.Links(ctx)
	for _, l := range links {
		clusters = append(clusters, l.Cluster)
	}
	slices.Sort(clusters)
	return clusters, err
}

func newLinkStatusCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "status [CLUSTER]",
		Short:   "Show each link's state, lag and traffic, and why it is slow",
		Example: "  longhaul link status\n  longhaul link status west --json",
		Args:    positional("[CLUSTER]"),
	}, func(cmd *cobra.Command, api *client.Client, args []string) error {
		links, err := api.LinkStatuses(cmd.Context())
		if err != nil {
			return err
		}
		if len(args) > 0 {
			if links = slices.DeleteFunc(links, func(l proof.LinkStatus) bool { return l.Cluster != args[0] }); len(links) == 0 {
				return fmt.Errorf("there is no link to %q; 'longhaul link list' shows the links", args[0])
			}
		}
		return report(cmd, links, func(w io.Writer) {
			if len(links) == 0 {
				fmt.Fprintln(w, "No links. 'longhaul link invite' starts one.")
				return
			}
			printLinks(w, links)
			printCauses(w, links)
		})
	})
}

// changingLink makes a command that does one thing to a link.
func changingLink(cmd *cobra.Command, done string, change func(*client.Client, context.Context, string) error) *cobra.Command {
	cmd.Args, cmd.Example = positional("CLUSTER"), "  longhaul link "+cmd.Name()+" west"
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		if err := names.Check("cluster", args[0]); err != nil {
			return err
		}
		if err := change(api, cmd.Context(), args[0]); err != nil {
			return err
		}
		return reportChange(cmd, "Link to", args[0], done)
	})
}

func newLinkRemoveCommand() *cobra.Command {
	return changingLink(&cobra.Command{
		Use: "remove CLUSTER", Short: "End the link to a cluster; no messages are deleted",
	}, "removed", (*client.Client).RemoveLink)
}

func newLinkPauseCommand() *cobra.Command {
	return changingLink(&cobra.Command{
		Use: "pause CLUSTER", Short: "Stop copying to and from a cluster; messages are kept meanwhile",
	}, "paused", (*client.Client).PauseLink)
}

func newLinkResumeCommand() *cobra.Command {
	return changingLink(&cobra.Command{
		Use: "resume CLUSTER", Short: "End a pause that was set on this cluster",
	}, "resumed", (*client.Client).ResumeLink)
}

func newLinkLimitCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "limit CLUSTER RATE",
		Short: "Limit the bandwidth that this cluster uses towards another",
		Long: "Limit what all of this cluster's brokers together send to another, counted after compression.\n" +
			"RATE is in bits per second, such as 500kbit, 20mbit or 1gbit; none lifts the limit.",
		Example: "  longhaul link limit west 20mbit\n  longhaul link limit west none",
		Args:    positional("CLUSTER", "RATE"),
	}, func(cmd *cobra.Command, api *client.Client, args []string) error {
		if err := names.Check("cluster", args[0]); err != nil {
			return err
		}
		rate, err := wan.ParseRate(args[1])
		if err != nil {
			return usageError{err}
		}
		if err := api.LimitLink(cmd.Context(), args[0], int64(rate/8)); err != nil {
			return err
		}
		return report(cmd, map[string]any{"cluster": args[0], "limit_bytes_per_second": int64(rate / 8)}, func(w io.Writer) {
			fmt.Fprintf(w, "The limit on the link to %s is now %s.\n", printable(args[0]), rate)
		})
	})
}

// printLinks prints a row for each link, the worst first.
func printLinks(w io.Writer, links []proof.LinkStatus) {
	t := newTable(w, "LINK", "STATE", "LAG", "BEHIND", "CATCH-UP", "SENDING", "ROUND TRIP", "TOPICS", "SENT", "RECEIVED")
	for _, l := range slices.SortedStableFunc(slices.Values(links), worseLink) {
		state, lag, behind, catchUp, roundTrip := l.State, "unknown", "unknown", "unknown", "-"
		if l.LagSeconds != nil && l.LagBytes != nil {
			lag, behind = proof.Seconds(*l.LagSeconds).String(), byteSize(*l.LagBytes).String()
		}
		if l.CatchUpSeconds != nil {
			catchUp = proof.Seconds(*l.CatchUpSeconds).String()
		}
		if l.Connected {
			roundTrip = fmt.Sprintf("%.1f ms", l.RoundTripMillis)
		} else {
			state += " for " + age(l.Since).String()
		}
		sending := humanize.SIWithDigits(math.Round(l.WireBytesPerSecond*8), 1, "bit/s")
		if l.Limit > 0 {
			sending += " of " + wan.Rate(l.Limit*8).String()
		}
		t.row(l.Cluster, state, lag, behind, catchUp, sending, roundTrip, l.Topics, byteSize(l.SentBytes), byteSize(l.ReceivedBytes))
	}
	t.end()
}

func worseLink(a, b proof.LinkStatus) int {
	if a.Connected != b.Connected {
		if b.Connected {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(len(b.Stalled), len(a.Stalled)), cmp.Compare(b.LagEntries, a.LagEntries))
}

// printCauses says why links and their topics are slow or not moving.
func printCauses(w io.Writer, links []proof.LinkStatus) {
	for _, l := range links {
		say := func(format string, args ...any) {
			fmt.Fprintln(w, printable(l.Cluster+": "+fmt.Sprintf(format, args...)))
		}
		if why, advice := l.Explanation(); why != "" {
			say("%s: %s. %s", l.Slow, why, advice)
		} else if l.Reason != "" {
			say("%s", l.Reason)
		}
		for _, stall := range l.Stalled {
			say("%s is stalled: %s", stall.Topic, stall.Reason)
		}
		if l.DiskFullSeconds != nil {
			say("the backlog grows, and may fill a disk in %s", proof.Seconds(*l.DiskFullSeconds))
		}
		if len(l.Unanswered) > 0 {
			say("the numbers leave out %s, which did not answer", someOf(l.Unanswered))
		}
	}
}
