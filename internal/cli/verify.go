package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

// maxPrintedRanges bounds a list of problems that is not JSON.
const maxPrintedRanges = 50

func newLinkVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify NAMESPACE",
		Short: "Prove that the linked clusters hold the same messages",
		Long: "Compare the counts and running hashes of every topic at both ends of every route. No messages are moved,\n" +
			"and traffic may go on. The exit code is 1 if anything is missing, differs, or could not be compared.",
		Example: "  longhaul link verify public/default\n  longhaul link verify public/default --deep --json",
		Args:    positional("NAMESPACE"),
	}
	var o proof.VerifyOptions
	cmd.Flags().DurationVar(&o.Wait, "wait", client.DefaultVerifyWait, "how long to wait for entries that are on their way, and for clusters to answer")
	cmd.Flags().BoolVar(&o.Deep, "deep", false, "also have each cluster read all its retained entries and hash them again")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		if _, err := names.ParseNamespace(args[0]); err != nil {
			return err
		}
		if o.Wait < 0 || o.Wait > client.MaxVerifyWait {
			return usagef("--wait must be from 0s to %s", client.MaxVerifyWait)
		}
		stop := spin(cmd.ErrOrStderr(), "Comparing")
		found, err := api.Verify(cmd.Context(), args[0], o)
		stop()
		if err != nil {
			return err
		}
		if err := report(cmd, found, func(w io.Writer) { printVerification(w, found) }); err != nil || found.Verified {
			return err
		}
		return fmt.Errorf("%s is not verified: %s", args[0], counted(found.ProblemCount, "problem"))
	})
}

func printVerification(w io.Writer, found proof.Report) {
	t := newTable(w, "FROM", "TO", "TOPICS", "ENTRIES", "RESULT")
	for _, r := range found.Routes {
		result := "same"
		if !r.Verified {
			result = "NOT VERIFIED"
		}
		if r.Undecided > 0 {
			result += fmt.Sprintf("; %d more wait for open transactions", r.Undecided)
		}
		if r.BeforeStart > 0 {
			result += fmt.Sprintf("; %d lie before the route's start", r.BeforeStart)
		}
		if r.Orphaned > 0 {
			result += fmt.Sprintf("; %s has %d more that %s has deleted", r.To, r.Orphaned, r.From)
		}
		t.row(r.From, r.To, r.Topics, humanize.Comma(int64(r.Entries)), result)
	}
	t.end()
	for _, s := range found.Scans {
		fmt.Fprintf(w, "%s read %s again (%s).\n", printable(s.Cluster), counted(s.Entries, "entry"), byteSize(s.Bytes))
	}
	if found.Verified {
		fmt.Fprintf(w, "\n%s is verified.\n", printable(string(found.Namespace)))
	}
	printRanges(w, found.Problems)
}

func printRanges(w io.Writer, ranges []proof.Range) {
	if len(ranges) == 0 {
		return
	}
	fmt.Fprintln(w)
	t := newTable(w, "PROBLEM", "ORIGIN", "AT", "TOPIC", "ENTRIES", "REASON")
	for _, r := range ranges[:min(len(ranges), maxPrintedRanges)] {
		entries := "-"
		if r.End == r.From+1 {
			entries = fmt.Sprint(r.From)
		} else if r.End > r.From {
			entries = fmt.Sprintf("%d to %d", r.From, r.End-1)
		}
		t.row(r.Kind, cmp.Or(r.Origin, "-"), r.Cluster, cmp.Or(r.Topic, "-"), entries, r.Reason)
	}
	if t.end(); len(ranges) > maxPrintedRanges {
		fmt.Fprintln(w, "--json lists more.")
	}
}

func newLinkWatermarkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watermark NAMESPACE",
		Short: "Show, or wait for, the time up to which this cluster has every origin's messages",
		Long: "Show for each origin a time such that everything published there before it can be read in this cluster.\n" +
			"With --wait, the exit code is 0 once every origin has reached that time, and 1 after --timeout or if there are gaps.",
		Example: "  longhaul link watermark public/default\n  longhaul link watermark public/default --wait 2026-03-01T00:00:00Z --timeout 1h && ./daily-report",
		Args:    positional("NAMESPACE"),
	}
	flags := cmd.Flags()
	origins := flags.StringSlice("origin", nil, "only these origin `clusters`")
	wait := flags.String("wait", "", "wait for this `time`: now, one such as 2026-03-01T12:00:00Z, or an age such as 90m")
	timeout := flags.Duration("timeout", 0, "give up waiting after this long (default: never)")
	allowGaps := flags.Bool("allow-gaps", false, "let --wait succeed although some entries will never arrive")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		ns, err := names.ParseNamespace(args[0])
		if err != nil {
			return err
		}
		q := proof.WatermarkQuery{Namespace: ns, Origins: *origins}
		var deadline time.Time
		switch {
		case flags.Changed("origin") && len(*origins) == 0:
			return usagef("--origin is empty")
		case *timeout < 0:
			return usagef("--timeout is negative")
		case flags.Changed("wait"):
			if q.Wait, err = parseMoment(*wait); err != nil {
				return usagef("--wait %q: %v", *wait, err)
			}
			if flags.Changed("timeout") {
				deadline = time.Now().Add(*timeout)
			}
		case flags.Changed("timeout") || *allowGaps:
			return usagef("--timeout and --allow-gaps need --wait")
		}
		found, err := pollWatermarks(cmd, api, q, deadline)
		if err != nil {
			return err
		}
		if err := report(cmd, found, func(w io.Writer) { printWatermarks(w, found) }); err != nil || found.Reached == nil {
			return err
		}
		if !*found.Reached {
			return fmt.Errorf("%s was not complete up to %s within %s", ns, q.Wait.UTC().Format(time.RFC3339), *timeout)
		}
		if found.GapEntries > 0 && !*allowGaps {
			return fmt.Errorf("%s will never arrive; --allow-gaps accepts that", counted(found.GapEntries, "entry"))
		}
		return nil
	})
}

func parseMoment(text string) (time.Time, error) {
	if text == "now" {
		return time.Now(), nil
	}
	if at, err := time.Parse(time.RFC3339, text); err == nil && at.Unix() >= 0 {
		return at, nil
	}
	if ago, err := time.ParseDuration(text); err == nil && ago > 0 {
		return time.Now().Add(-ago), nil
	}
	return time.Time{}, errors.New("want now, a time with its zone such as 2026-03-01T12:00:00Z, or an age such as 90m")
}

// pollWatermarks asks until the query's time is reached, or a deadline if there is
// one. A wait outlasts a restart of the node, once that has answered.
func pollWatermarks(cmd *cobra.Command, api *client.Client, q proof.WatermarkQuery, deadline time.Time) (proof.Watermarks, error) {
	for first := true; ; first = false {
		if q.Timeout = client.MaxPoll; first {
			q.Timeout = 0
		} else if !deadline.IsZero() {
			q.Timeout = min(max(time.Until(deadline), 0), q.Timeout)
		}
		found, err := api.Watermarks(cmd.Context(), q)
		_, away := errors.AsType[*client.UnreachableError](err)
		passing := away && !first || client.HasStatus(err, http.StatusServiceUnavailable)
		switch {
		case q.Wait.IsZero(), !deadline.IsZero() && time.Now().After(deadline):
			return found, err
		case passing:
			if !alarm.Sleep(cmd.Context(), time.Second) {
				return found, cmd.Context().Err()
			}
		case err != nil, found.Reached == nil, *found.Reached:
			return found, err
		}
	}
}

func printWatermarks(w io.Writer, found proof.Watermarks) {
	var gaps []proof.Range
	t := newTable(w, "ORIGIN", "COMPLETE BEFORE", "AGE", "TOPICS BEHIND", "ENTRIES IN GAPS", "NOTE")
	for _, o := range found.Origins {
		before, old, note := "unknown", "-", o.Reason
		if o.Time != nil {
			before, old = o.Time.Format("2006-01-02T15:04:05.000Z07:00"), age(*o.Time).String()
		}
		if note == "" && o.Slowest != "" {
			note = "waiting for " + string(o.Slowest)
		}
		if note == "" && o.BeforeStart > 0 {
			note = fmt.Sprintf("without %d from before the route's start", o.BeforeStart)
		}
		t.row(o.Origin, before, old, o.TopicsBehind, o.GapEntries, note)
		for _, gap := range o.Gaps {
			gap.Origin, gap.Cluster = o.Origin, found.Cluster
			gaps = append(gaps, gap)
		}
	}
	t.end()
	printRanges(w, gaps)
}
