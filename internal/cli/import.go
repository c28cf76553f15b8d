package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/migrate"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
)

const maxImportParallel = 256

func newImportCommand() *cobra.Command {
	var o migrate.Options
	var source target
	cmd := &cobra.Command{
		Use:   "pulsar URL NAMESPACE",
		Short: "Copy a namespace from a Pulsar cluster",
		Long: `Copy a namespace from the Pulsar cluster with this admin URL: policies, topics,
schemas, messages, and what each subscription has acked. Pulsar is only read.

Run it again after an interruption, or to pick up what is new: nothing is added twice.
A policy, property or grant that is set here already keeps its value.`,
		Example: "  longhaul import pulsar http://pulsar.example.com:8080 acme/orders\n" +
			"  longhaul import pulsar https://pulsar.example.com:8443 acme/orders --source-token file:pulsar.jwt --follow",
		Args: positional("URL", "NAMESPACE"),
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.Follow, "follow", false, "go on copying what is new, until Ctrl-C")
	flags.IntVar(&o.Parallel, "parallel", 8, "`number` of topics or partitions to copy at once")
	flags.DurationVar(&o.Patience, "timeout", time.Minute, "give up on a topic that has failed for this long without progress")
	flags.StringVar(&o.SourceServiceURL, "source-service-url", "", "Pulsar's pulsar:// or pulsar+ssl:// `URL`, such as a proxy's (default: ask Pulsar for each topic's broker)")
	flags.StringVar(&o.SourceCluster, "source-cluster", "", "the Pulsar cluster's `name`, under which topics remember how far they have got (default: ask Pulsar)")
	flags.StringVar(&source.Token, "source-token", "", "log in to Pulsar with this `token`, or the one in file:PATH")
	flags.StringVar(&source.Basic, "source-basic", "", "log in to Pulsar with this `user:password`, or the one in file:PATH")
	flags.StringVar(&source.CA, "source-tls-ca", "", "PEM `file` with the authorities to trust for Pulsar (default: the system's)")
	flags.StringVar(&source.Cert, "source-tls-cert", "", "PEM `file` with a client certificate for Pulsar")
	flags.StringVar(&source.Key, "source-tls-key", "", "PEM `file` with the key of --source-tls-cert")
	return group("import", "Copy data from another system", reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) (err error) {
		source.URL, o.SourceURL, o.Longhaul = args[0], args[0], api
		if o.Namespace, err = names.ParseNamespace(args[1]); err != nil {
			return err
		}
		if err := checkImport(&o, source); err != nil {
			return err
		}
		broker, err := api.NearestBroker(cmd.Context())
		if err != nil {
			return err
		}
		if o.ServiceURL, err = serviceURLOf(api, broker); err != nil {
			return err
		}
		return runImport(cmd, o)
	}))
}

// checkImport checks the flags, and reads the source's credentials.
func checkImport(o *migrate.Options, source target) error {
	switch {
	case o.Parallel < 1 || o.Parallel > maxImportParallel:
		return usagef("--parallel must be from 1 to %d", maxImportParallel)
	case o.Patience <= 0:
		return usagef("--timeout must be above 0")
	case strings.HasPrefix(source.URL, "pulsar"):
		return usagef("URL must be Pulsar's admin URL, such as http://host:8080; a service URL goes in --source-service-url")
	case source.CA+source.Cert != "" && !strings.HasPrefix(source.URL, "https:") && !strings.HasPrefix(o.SourceServiceURL, reach.TLSScheme):
		return usagef("--source-tls-ca and --source-tls-cert need an https:// URL")
	}
	if err := names.Check("cluster", o.SourceCluster); err != nil && o.SourceCluster != "" {
		return err
	}
	if _, err := reach.Addresses(o.SourceServiceURL); err != nil && o.SourceServiceURL != "" {
		return usageError{err}
	}
	api, err := source.client()
	if err != nil {
		return usageError{errors.New(strings.NewReplacer("--url", "URL", "--t", "--source-t", "--basic", "--source-basic").Replace(err.Error()))}
	}
	o.SourceCredentials = api.Credentials()
	return nil
}

func runImport(cmd *cobra.Command, o migrate.Options) error {
	screen := io.Discard
	if isTerminal(cmd.ErrOrStderr()) {
		screen = cmd.ErrOrStderr()
	}
	bar := progressbar.NewOptions64(-1,
		progressbar.OptionSetWriter(screen), progressbar.OptionSetDescription("Copied"), progressbar.OptionShowCount(), progressbar.OptionShowIts(),
		progressbar.OptionSetItsString("msg"), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
	o.Progress = func(c migrate.Counts) { _ = bar.Set64(c.Messages) }
	r, err := migrate.Run(cmd.Context(), o)
	_ = bar.Clear()
	// Longhaul has answered, so these are Pulsar's. They must not get advice on Longhaul's flags.
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		err = errors.New(err.Error() + "\nName the authority of Pulsar's certificate with --source-tls-ca")
	} else if client.HasStatus(err, http.StatusUnauthorized) {
		err = errors.New(err.Error() + "\nLog in to Pulsar with --source-token, --source-basic or --source-tls-cert")
	}
	if err != nil && r.Topics+len(r.Failures) == 0 {
		return err
	}
	for _, failure := range r.Failures {
		fmt.Fprintln(cmd.ErrOrStderr(), "longhaul:", printable(failure))
	}
	return errors.Join(err, report(cmd, r, func(w io.Writer) {
		t := newTable(w)
		t.row("Namespace", fmt.Sprintf("%s, from cluster %s", r.Namespace, r.Cluster))
		t.row("Topics", r.Topics)
		t.row("Schema versions", r.SchemaVersions)
		t.row("Subscriptions", r.Subscriptions)
		t.row("Added", fmt.Sprintf("%s in %s (%s) in %.1f s",
			counted(r.Messages, "message"), counted(r.Entries, "entry"), humanize.Bytes(uint64(r.Bytes)), r.Seconds))
		t.end()
		for _, note := range r.Notes {
			fmt.Fprintln(w, "Note:", printable(note))
		}
	}))
}
