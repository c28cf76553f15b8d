package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	failoverPoll = 100 * time.Millisecond
	// failoverNotice is the least time between two lines of progress.
	failoverNotice = time.Second
	// failoverGrace is how long the outcome is awaited after the timeout or a signal.
	failoverGrace = 15 * time.Second
)

func newLinkFailoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "failover NAMESPACE",
		Short: "Make another cluster the primary of an active-standby namespace",
		Long: "Make another cluster the primary of an active-standby namespace. Publishing pauses until\n" +
			"that cluster has every message and ack. An interrupt or the timeout undoes the failover.\n" +
			"With no flag, show the primary.",
		Example: "  longhaul link failover public/default --to west\n" +
			"  longhaul link failover public/default --to west --force --url http://west:8080",
		Args: positional("NAMESPACE"),
	}
	to := cmd.Flags().String("to", "", "the `cluster` that is to take publishes")
	force := cmd.Flags().Bool("force", false, "take over at once from a primary that is away; run it on the cluster named by --to")
	cancel := cmd.Flags().Bool("cancel", false, "undo a planned failover that is under way")
	timeout := cmd.Flags().Duration("timeout", failover.DefaultTimeout, "undo a planned failover after this long")
	cmd.MarkFlagsMutuallyExclusive("to", "cancel")
	cmd.MarkFlagsMutuallyExclusive("force", "timeout")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		ns, err := names.ParseNamespace(args[0])
		if err != nil {
			return err
		}
		var status failover.Status
		switch ctx, given := cmd.Context(), cmd.Flags().Changed; {
		case *to == "" && (given("to") || *force || given("timeout")):
			return usagef("name the new primary with --to")
		case *timeout <= 0:
			return usagef("--timeout must be above 0")
		case *cancel:
			status, err = api.CancelFailover(ctx, ns)
		case *to == "":
			status, err = api.FailoverStatus(ctx, ns)
		case *force:
			status, err = api.FailOver(ctx, ns, client.Failover{To: *to, Force: true})
		default:
			status, err = planFailover(ctx, api, ns, *to, *timeout, cmd.ErrOrStderr())
		}
		if err != nil {
			return err
		}
		return report(cmd, status, func(w io.Writer) { printFailover(w, status) })
	})
}

// planFailover starts a planned failover and follows it to its end.
func planFailover(ctx context.Context, api *client.Client, ns names.Namespace, to string, timeout time.Duration, notices io.Writer) (failover.Status, error) {
	status, err := api.FailOver(ctx, ns, client.Failover{To: to, TimeoutSeconds: timeout.Seconds()})
	if err != nil && ctx.Err() == nil {
		return status, err
	}
	var waiting, said string
	for giveUp, noticed := time.Now().Add(timeout+failoverGrace), time.Now(); !status.Writable; time.Sleep(failoverPoll) {
		if ctx.Err() != nil {
			return undoFailover(ctx, api, ns, to)
		}
		waiting = cmp.Or(status.Waiting, waiting)
		if line := failoverProgress(status); line != said && time.Since(noticed) >= failoverNotice {
			fmt.Fprintln(notices, line)
			said, noticed = line, time.Now()
		}
		if time.Now().After(giveUp) {
			return status, fmt.Errorf("the outcome is not known: %s\n'longhaul link failover %s' shows it", waiting, ns)
		}
		// The failover goes on while this node restarts.
		if next, err := api.FailoverStatus(ctx, ns); err == nil {
			status = next
		} else {
			status.Waiting = err.Error()
		}
	}
	if status.Primary != to {
		return status, fmt.Errorf("the failover was undone, and %s takes publishes again: %s", status.Primary, cmp.Or(waiting, "it was cancelled, or the routes were changed"))
	}
	return status, nil
}

func undoFailover(ctx context.Context, api *client.Client, ns names.Namespace, to string) (failover.Status, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), failoverGrace)
	defer cancel()
	switch status, err := api.CancelFailover(ctx, ns); {
	case err != nil:
		return status, fmt.Errorf("interrupted; the failover goes on until its timeout, because it could not be undone: %w", err)
	case status.Primary == to:
		return status, nil
	default:
		return status, errors.New("interrupted; the failover is undone, and " + status.Primary + " takes publishes again")
	}
}

func failoverProgress(s failover.Status) string {
	line := fmt.Sprintf("The primary of %s is %s.", s.Namespace, s.Primary)
	if s.To != "" {
		line = fmt.Sprintf("%s is failing over from %s to %s: %d of %s drained.", s.Namespace, s.Primary, s.To, s.Drained, counted(s.Topics, "topic"))
	} else if !s.Writable {
		line += " It has not confirmed that."
	}
	if s.Waiting != "" {
		line += " Waiting: " + s.Waiting
	}
	return printable(line)
}

func printFailover(w io.Writer, s failover.Status) {
	fmt.Fprintln(w, failoverProgress(s))
	left := s.Stranded
	if left == nil {
		return
	}
	old, fate := printable(left.Cluster), "When it returns it turns read-only, and sends them here once."
	if left.Reachable {
		fate = "It still answers, so it is turning read-only and sending them."
	} else if !left.LinkDownSince.IsZero() {
		fmt.Fprintf(w, "The link to %s has been down since at least %s.\n", old, left.LinkDownSince.Format(time.RFC3339))
	}
	if left.CompleteUntil != nil {
		fmt.Fprintf(w, "All that was published in %s before %s is here.\n", old, left.CompleteUntil.Format(time.RFC3339))
	}
	fmt.Fprintf(w, "Messages and acks that had not crossed are stranded in %s. %s\n", old, fate)
	fmt.Fprintf(w, "Until then, consumers here get again what they acked last in %s.\n", old)
}
