package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/node"
	"github.com/longhaul-mq/longhaul/internal/shadow"
)

const settingsHelp = `Each flag can also be set by a variable (--data-dir is LONGHAUL_DATA_DIR) or in
the YAML file named by --config. Flags win over variables, and those over the file.`

func newStandaloneCommand() *cobra.Command {
	var settings nodeSettings
	cmd := &cobra.Command{
		Use:   "standalone",
		Short: "Run one node with every role",
		Long: `Run one node with every role, until SIGINT or SIGTERM.

` + settingsHelp,
		Example: `  longhaul standalone
  longhaul standalone --cluster west --data-dir west --listen 127.0.0.1:6651 --http-listen 127.0.0.1:8081`,
		Args: positional(),
		RunE: func(cmd *cobra.Command, _ []string) error { return settings.serve(cmd) },
	}
	settings.config.Init = true
	settings.addFlags(cmd)
	return cmd
}

// nodeSettings is what every command that runs a node can be told.
type nodeSettings struct {
	config       node.Config
	logLevel     slog.Level
	logFormat    string
	clientRanges []string
}

func (s *nodeSettings) addFlags(cmd *cobra.Command) {
	c, flags := &s.config, cmd.Flags()
	flags.StringVar(&c.DataDir, "data-dir", "data", "`directory` for messages and metadata")
	flags.StringVar(&c.Cluster, "cluster", "", "the cluster's `name`, remembered; linked clusters need different ones (default \"standalone\")")
	flags.StringVar(&c.Name, "name", "", "the node's `name`, remembered (default: --region, or else \"node\", and four random characters)")
	flags.StringVar(&c.Region, "region", "", "`name` of the region that the node is in, remembered (default \"default\")")
	flags.StringVar(&c.Zone, "zone", "", "`name` of the zone inside the region, remembered; copies are spread over zones")
	flags.StringVar(&c.Listen, "listen", "127.0.0.1:6650", "`address` for Pulsar clients; port 0 takes a free one, and off none")
	flags.StringVar(&c.HTTPListen, "http-listen", "127.0.0.1:8080", "`address` for the REST API; port 0 takes a free one, and off none")
	flags.StringVar(&c.PeerListen, "peer-listen", "", "`address` for other nodes and linked clusters (default: a free loopback port, remembered)")
	flags.StringVar(&c.Advertise, "advertise", "", "`host` name that clients and peers are told to use (default: the listen address)")
	flags.StringVar(&c.AdvertisePeer, "advertise-peer", "", "`host` name for peers only (default: as --advertise)")
	flags.BoolVar(&c.Insecure, "insecure", false, "allow listeners beyond loopback without authentication")
	flags.StringSliceVar(&s.clientRanges, "client-ranges", nil, "address `ranges` that place clients in regions, such as 10.1.0.0/16=east,10.2.0.0/16=west")
	flags.Var((*byteSize)(&c.Memory), "memory", "resident memory to stay within, beside what topics and connections take; at least 64MiB (default 1GiB)")
	flags.Var((*byteSize)(&c.MaxDisk), "max-disk", "most disk space to use, such as 50GB (default: the whole disk)")
	flags.Var((*bandwidth)(&c.Bandwidth), "bandwidth", "what the node's network carries, such as 2.5gbit (default: its fastest interface's speed, or else 10gbit)")
	flags.DurationVar(&c.ScrubEvery, "scrub-every", 0, "pause between two checks of all that the store holds (default 24h)")
	flags.StringVar(&c.S3.Endpoint, "s3-endpoint", "", "`URL` of the S3 server for cold segments; credentials come from AWS's variables or files")
	flags.StringVar(&c.S3.Region, "s3-region", "", "the `region` of its buckets (default: ask the server)")
	flags.BoolVar(&c.S3.InstanceRole, "s3-instance-role", false, "without other credentials for S3, use the role of the machine, task or pod")
	flags.TextVar(&s.logLevel, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
	flags.StringVar(&s.logFormat, "log-format", "text", "`format` of the log: text or json")
	s.addSecurityFlags(cmd)
	addJSONFlag(cmd)
	addSettings(cmd)
}

func (s *nodeSettings) addSecurityFlags(cmd *cobra.Command) {
	c, a, flags := &s.config, &s.config.Auth, cmd.Flags()
	flags.DurationVar(&c.CertLifetime, "peer-cert-lifetime", 0, "how long the certificate that the node shows its peers lasts; it renews itself (default 720h)")
	flags.BoolVar(&c.Secure, "secure", false, "serve clients only over TLS and with tokens, both from the cluster's own authority; with --advertise, on every address")
	flags.StringVar(&c.TLSListen, "tls-listen", "", "`address` for Pulsar clients with TLS")
	flags.StringVar(&c.HTTPSListen, "https-listen", "", "`address` for the REST API with TLS")
	flags.StringVar(&c.TLSCert, "tls-cert", "", "PEM `file` with the certificate for those two, and its chain")
	flags.StringVar(&c.TLSKey, "tls-key", "", "PEM `file` with the key of --tls-cert")
	flags.StringVar(&a.TLSClientCA, "tls-client-ca", "", "accept client certificates from the authorities in this PEM `file`; the common name is the role")
	flags.StringVar(&a.JWTSecret, "jwt-secret", "", "accept tokens signed with the secret in this `file`")
	flags.StringVar(&a.JWTPublicKey, "jwt-public-key", "", "accept tokens that a public key in this `file` verifies")
	flags.StringVar(&a.OIDCIssuer, "oidc-issuer", "", "accept tokens from the OpenID Connect provider at this `URL`")
	flags.StringVar(&a.OIDCAudience, "oidc-audience", "", "the `audience` that the provider's tokens must name")
	flags.StringVar(&a.OIDCKeys, "oidc-keys", "", "`URL` of the provider's keys (default: ask the provider)")
	flags.StringVar(&a.RoleClaim, "role-claim", "", "the `claim` that holds a token's role (default \"sub\")")
	flags.StringVar(&a.Htpasswd, "htpasswd", "", "accept the users in this htpasswd `file`, with bcrypt or apr1 hashes")
	flags.StringVar(&a.AnonymousRole, "anonymous-role", "", "the `role` of clients without credentials (default: refuse them)")
	flags.StringSliceVar(&a.Superusers, "superusers", nil, "`roles` that may do everything")
	flags.StringSliceVar(&c.HTTPHosts, "http-hosts", nil, "further host `names` under which clients without credentials reach --http-listen")
	flags.IntVar(&c.MaxConnections, "max-connections", 0, "most client `connections`; a role may have half (default: 3/4 of the limit on open files, up to 200000)")
}

// readiness is the line that --json prints once a node takes clients.
type readiness struct {
	ServiceURL    string `json:"service_url"`
	AdminURL      string `json:"admin_url"`
	PeerAddress   string `json:"peer_address"`
	ServiceURLTLS string `json:"service_url_tls,omitempty"`
	AdminURLTLS   string `json:"admin_url_tls,omitempty"`
}

// serve runs a node until the command's context ends.
func (s *nodeSettings) serve(cmd *cobra.Command) error {
	switch options := (&slog.HandlerOptions{Level: s.logLevel}); s.logFormat {
	case "text":
		s.config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options))
	case "json":
		s.config.Logger = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), options))
	default:
		return usagef("--log-format must be text or json, not %q", s.logFormat)
	}
	for _, text := range s.clientRanges {
		r, err := shadow.ParseRange(text)
		if err != nil {
			return usagef("--client-ranges: %w", err)
		}
		s.config.ClientRanges = append(s.config.ClientRanges, r)
	}
	s.chooseSecureListeners(cmd.Flags())
	return s.run(cmd)
}

func (s *nodeSettings) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	budget.LimitHeap(cmp.Or(s.config.Memory, node.DefaultMemory))
	n, err := node.Start(ctx, s.config)
	switch {
	case errors.Is(err, node.ErrConfig):
		return usageError{err}
	case err != nil && ctx.Err() != nil:
		return nil
	case err != nil:
		return err
	}
	ready := readiness{ServiceURL: n.ServiceURL(), AdminURL: n.AdminURL(), PeerAddress: n.PeerAddress()}
	ready.ServiceURLTLS, ready.AdminURLTLS = n.Member().ServiceURLTLS, n.Member().AdminURLTLS
	if err := report(cmd, ready, func(w io.Writer) { s.greet(w, n) }); err != nil {
		return errors.Join(err, n.Close())
	}
	select {
	case <-ctx.Done():
	case <-n.Restored():
		if err := n.Close(); err != nil {
			return err
		}
		return s.run(cmd)
	case <-n.Revivable():
		s.config.Logger.Warn("the disk has room again, so the node restarts to get its etcd back")
		if err := n.Close(); err != nil {
			s.config.Logger.Warn("the node did not stop cleanly; nothing acknowledged is lost", "error", err)
		}
		return restart(ctx)
	case <-n.Removed():
		fmt.Fprintf(cmd.ErrOrStderr(), "Node %s was removed from cluster %s, and stops. Its data directory is no longer needed.\n", n.Member().Name, n.Cluster())
	}
	return n.Close()
}

// restart replaces this process with a new one that has the same id, unless it is to stop.
func restart(ctx context.Context) error {
	program, err := os.Executable()
	if err == nil && ctx.Err() == nil {
		err = syscall.Exec(program, os.Args, os.Environ())
	}
	if err != nil {
		return fmt.Errorf("cannot restart: %w", err)
	}
	return nil
}

func (s *nodeSettings) greet(w io.Writer, n *node.Node) {
	member := n.Member()
	fmt.Fprintf(w, "Longhaul %s is ready. Ctrl-C stops it.\n\n", node.Version)
	t := newTable(w)
	t.row("  Cluster", n.Cluster())
	t.row("  Node", fmt.Sprintf("%s in region %s (%s)", member.Name, member.Region, joinRoles(member.Roles)))
	if urls := joinURLs(member.ServiceURL, member.ServiceURLTLS); urls != "" {
		t.row("  Pulsar clients", urls)
	}
	t.row("  Admin API", joinURLs(member.AdminURL, member.AdminURLTLS))
	t.row("  Console", cmp.Or(member.AdminURLTLS, member.AdminURL)+"/console/")
	t.row("  Other nodes", member.PeerAddress)
	t.row("  Data", s.config.DataDir)
	t.end()
	at := ""
	if member.AdminURL != defaultURL {
		at = " --url " + cmp.Or(member.AdminURL, member.AdminURLTLS)
	}
	if s.config.Auth.On() {
		at += " --token TOKEN"
	}
	fmt.Fprint(w, "\nTry, in another terminal:\n")
	if file := n.VariablesFile(); file != "" {
		fmt.Fprintf(w, "  source %s\n", shellWord(file))
		if at = ""; s.config.Auth.On() {
			at = " --token TOKEN"
		}
	}
	fmt.Fprintf(w, "  echo hello | longhaul produce greetings%[1]s\n  longhaul consume greetings --count 1%[1]s\n", at)
}

// joinURLs shows a plain and a TLS URL, either of which may be empty.
func joinURLs(plain, secure string) string { return strings.TrimSpace(plain + " " + secure) }
