package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// remoteFunc is the body of a command that talks to a running node.
type remoteFunc func(cmd *cobra.Command, api *client.Client, args []string) error

// remote gives cmd the flags of a target, and makes run its body.
func remote(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	addTargetFlags(cmd.Flags())
	cmd.Flags().String("context", "", "take the URL and credentials from the context with this `name`; also "+contextVariable)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkVariables(cmd.Root()); err != nil {
			return err
		}
		t, context, err := chooseTarget(cmd.Flags())
		if err != nil {
			return err
		}
		api, err := t.client()
		if err != nil {
			return err
		}
		if isDestructive(cmd) && !cmd.Flags().Changed("url") {
			announce(cmd, args, t, context)
		}
		return advise(run(cmd, api, args))
	}
	return cmd
}

// destructiveVerbs lose messages, positions or rights, or take something out of service.
var destructiveVerbs = []string{
	"delete", "remove", "truncate", "trim", "terminate", "reset", "skip", "clear", "expire", "revoke", "drain", "pause",
}

func isDestructive(cmd *cobra.Command) bool {
	switch path := strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" "); path {
	case "link failover":
		return cmd.Flags().Changed("to")
	case "restore", "restore accept":
		return true
	}
	return slices.Contains(destructiveVerbs, cmd.Name())
}

// announce names the cluster that a command is about to change.
func announce(cmd *cobra.Command, args []string, t target, context string) {
	where := t.URL
	if context != "" {
		where = fmt.Sprintf("context %s (%s)", context, t.URL)
	}
	what := strings.Join(slices.Concat(strings.Fields(cmd.CommandPath())[1:], args), " ")
	fmt.Fprintln(cmd.ErrOrStderr(), printable("Changing "+where+": "+what))
}

// reporting is remote for a command that also takes --json.
func reporting(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	addJSONFlag(cmd)
	return remote(cmd, run)
}

// nextSteps turn a node's reasons, which are worded for any client, into commands.
var nextSteps = []struct {
	reason *regexp.Regexp
	advice string
}{
	{regexp.MustCompile(`no such topic: persistent://([^/]+/[^/]+)/`), "'longhaul topic list $1' shows the topics"},
	{regexp.MustCompile(`no such namespace: ([\w.=:-]+/[\w.=:-]+)$`), "'longhaul namespace list' shows the namespaces, and 'longhaul namespace create $1' adds it"},
	{regexp.MustCompile(`no such tenant: ([\w.=:-]+)$`), "'longhaul tenant list' shows the tenants, and 'longhaul tenant create $1' adds it"},
	{regexp.MustCompile(`no such link`), "'longhaul link list' shows the links, and 'longhaul link invite' starts one"},
	{regexp.MustCompile(`no such route: (\S+) is not copied`), "'longhaul namespace set $1 --replicate A,B' starts copying it"},
	{regexp.MustCompile(`^([^/\s]+/[^/\s]+) is not empty`), "Delete its topics first; 'longhaul topic list $1' shows them"},
	{regexp.MustCompile(`^([^/\s]+) is not empty`), "Delete its namespaces first; 'longhaul namespace list $1' shows them"},
	{regexp.MustCompile(`schema not found: \S+ has none`), "'longhaul schema create' adds one"},
}

// advise classifies the errors that any remote command can meet, and says what
// to do about them.
func advise(err error) error {
	if errors.Is(err, names.ErrInvalid) {
		return usageError{err}
	}
	if client.HasStatus(err, http.StatusUnauthorized) {
		return fmt.Errorf("%w\nLog in with --token, --basic or --tls-cert", err)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w\nName the authority of the node's certificate with --tls-ca, and use a host that the certificate names", err)
	}
	if refusal, ok := errors.AsType[*client.Error](err); ok && !strings.Contains(err.Error(), "longhaul ") {
		for _, step := range nextSteps {
			if at := step.reason.FindStringSubmatchIndex(refusal.Error()); at != nil {
				return fmt.Errorf("%w\n%s", err, step.reason.ExpandString(nil, step.advice, refusal.Error(), at))
			}
		}
	}
	down, ok := errors.AsType[*client.UnreachableError](err)
	switch {
	case !ok:
		return err
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w\nNothing is listening at %s. Start a node with 'longhaul standalone', or name another with --url", err, down.URL)
	default:
		return fmt.Errorf("%w\nCheck that the node is running and that --url is its admin URL (--http-listen)", err)
	}
}

// group returns a command that only holds others.
func group(noun, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: noun, Short: short, Example: verbs[0].Example}
	cmd.AddCommand(verbs...)
	return cmd
}

// reportChange confirms a change, as {"<verb>": name} or as a sentence.
func reportChange[Name ~string](cmd *cobra.Command, kind string, name Name, verb string) error {
	return report(cmd, map[string]Name{verb: name}, func(w io.Writer) {
		fmt.Fprintf(w, "%s %s %s.\n", kind, printable(string(name)), verb)
	})
}

// reportNames prints a list, one name a line.
func reportNames[Name ~string](cmd *cobra.Command, list []Name) error {
	return report(cmd, append([]Name{}, list...), func(w io.Writer) {
		for _, name := range list {
			fmt.Fprintln(w, printable(string(name)))
		}
	})
}
