package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// remoteFunc is the body of a command that talks to a running node.
type remoteFunc func(cmd *cobra.Command, api *client.Client, args []string) error

// remote gives cmd the flags of a target, and makes run its body. Flags win over
// a context, which takes the place of the variables.
func remote(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	var flags target
	flags.addFlags(cmd.Flags())
	saved := cmd.Flags().String("context", os.Getenv(contextVariable), "take the URL and credentials from the context with this `name`; also "+contextVariable)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		// An empty variable in a script must not lead to another node, or another role.
		for _, name := range []string{"url", "token", "basic", "context"} {
			if flag := cmd.Flags().Lookup(name); flag.Changed && flag.Value.String() == "" {
				return usagef("--%s is empty", name)
			}
		}
		base := targetFromVariables()
		if *saved != "" {
			if base, err = loadContext(*saved); err != nil {
				return err
			}
		}
		t := flags.over(base)
		if flags.CA+flags.Cert != "" && !strings.HasPrefix(t.URL, "https:") && !cmd.Flags().Changed("service-url") {
			return usagef("--tls-ca and --tls-cert need an https:// --url, not %s", t.URL)
		}
		api, err := t.client()
		if err != nil {
			return err
		}
		return advise(run(cmd, api, args))
	}
	return cmd
}

// reporting is remote for a command that also takes --json.
func reporting(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	addJSONFlag(cmd)
	return remote(cmd, run)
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
