package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/audit"
)

func newAuditCommand() *cobra.Command {
	var q audit.Query
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List administrative changes: who, from where, what, and the outcome",
		Long: "List the latest administrative changes in the whole cluster, the oldest first. Refused ones are listed too.\n" +
			"The exit code is 1 when the records of some node could not be read.",
		Example: "  longhaul audit --since 2h",
		Args:    positional(),
	}
	cmd.Flags().Var((*pastTime)(&q.Since), "since", "only from this `time` on: one such as 2026-03-01T12:00:00Z, or an age such as 90m or 7d")
	cmd.Flags().Var((*pastTime)(&q.Until), "until", "only before this `time`, written as --since")
	cmd.Flags().IntVar(&q.Limit, "limit", 1000, "the most `records` to show, up to 10000")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if q.Limit < 1 || q.Limit > audit.MaxLimit {
			return usagef("--limit must be from 1 to %d", audit.MaxLimit)
		}
		page, err := api.Audit(cmd.Context(), q)
		if err != nil {
			return err
		}
		if err := report(cmd, page, func(w io.Writer) { printAudit(w, page.Records) }); err != nil {
			return err
		}
		if page.More && len(page.Records) > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "There are older records: add --until %s\n", page.Records[0].Time.Format(time.RFC3339Nano))
		}
		if len(page.Missing) > 0 {
			return fmt.Errorf("the list lacks the records of %s, which could not be read; see 'longhaul status'", strings.Join(page.Missing, ", "))
		}
		return nil
	})
}

func printAudit(w io.Writer, records []audit.Record) {
	if len(records) == 0 {
		fmt.Fprintln(w, "No changes are recorded.")
		return
	}
	t := newTable(w, "TIME", "NODE", "ROLE", "FROM", "OUTCOME", "REQUEST")
	for _, r := range records {
		outcome := string(r.Outcome)
		if r.Outcome != audit.Done && r.Status != 0 {
			outcome = fmt.Sprintf("%s (%d)", outcome, r.Status)
		}
		t.row(r.Time.Local().Format(time.RFC3339), r.Node, cmp.Or(r.Role, "-"), r.Address, outcome, r.Method+" "+r.Target)
	}
	t.end()
}

// pastTime is a flag that takes a time or an age.
type pastTime time.Time

func (p *pastTime) Set(s string) error {
	at, err := time.Parse(time.RFC3339, s)
	if err != nil {
		seconds, err := parseTime(s, time.Second)
		if err != nil {
			return errors.New("want a time with its zone such as 2026-03-01T12:00:00Z, or an age such as 90m or 7d")
		}
		at = time.Now().Add(-time.Duration(seconds) * time.Second)
	}
	*p = pastTime(at)
	return nil
}

func (p *pastTime) String() string {
	if time.Time(*p).IsZero() {
		return ""
	}
	return time.Time(*p).Format(time.RFC3339Nano)
}

func (*pastTime) Type() string { return "time" }
