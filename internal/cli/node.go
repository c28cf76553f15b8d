package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

func newNodeCommand() *cobra.Command {
	var settings nodeSettings
	cmd := &cobra.Command{
		Use:   "node",
		Short: "Run a member of a cluster, or manage the members",
		Long: `Run a member of a cluster, until SIGINT or SIGTERM, or until it is removed.

The first node takes --init, and the others --join with a token from 'longhaul
node token'. The data directory remembers the node's cluster, name, region, zone,
roles, peer address and etcd, so later starts can leave those out.

` + settingsHelp,
		Example: `  longhaul node --init --cluster shop --region east --peer-listen 10.0.1.1:7650
  longhaul node --join "$TOKEN" --region west --peer-listen 10.0.2.1:7650
  longhaul node list`,
		Args: noVerb,
	}
	c, flags := &settings.config, cmd.Flags()
	flags.BoolVar(&c.Init, "init", false, "found a new cluster, if the data directory is empty")
	flags.StringVar(&c.Join, "join", "", "enter the cluster that made this `token`, if the data directory is empty")
	flags.StringVar(&c.JoinSecret, "join-secret", "", "admit, without a token, the nodes that also have the secret in this `file`")
	flags.StringSliceVar(&c.Peers, "peers", nil, "peer `addresses` to join through with --join-secret, waiting for them; --init then applies only to the first")
	roles := flags.StringSlice("roles", nil, "the node's `roles`, of broker, store and meta (default: all; with an external etcd, broker,store)")
	flags.StringSliceVar(&c.Etcd, "etcd", nil, "client `URLs` of an external etcd (default: etcd is embedded in the nodes with the meta role)")
	flags.StringVar(&c.EtcdCA, "etcd-ca", "", "PEM `file` with the authority of the external etcd's certificate")
	flags.StringVar(&c.EtcdCert, "etcd-cert", "", "PEM `file` with a client certificate for the external etcd")
	flags.StringVar(&c.EtcdKey, "etcd-key", "", "PEM `file` with the key of --etcd-cert")
	settings.addFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if c.Roles, err = netmap.ParseRoles(*roles); err != nil {
			return usagef("--roles: %w", err)
		}
		if flags.Changed("roles") && len(c.Roles) == 0 {
			return usagef("--roles is empty: give any of broker, store and meta")
		}
		return settings.serve(cmd)
	}
	cmd.AddCommand(newNodeTokenCommand(), newNodeReadyCommand(), newNodeListCommand(), newDrainCommand(client.OneNode, "west-1"), newRemoveCommand(client.OneNode, "west-1"))
	return cmd
}

func newNodeTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Make a token with which nodes join the cluster",
		Long: "Make a token with which any number of nodes can join the cluster until it expires.\n" +
			"Whoever has it can become a member, so keep it as secret as a password.",
		Example: `  longhaul node --join "$(longhaul node token --url http://127.0.0.1:8080)" --region west`,
		Args:    positional(),
	}
	valid := cmd.Flags().Duration("valid", membership.DefaultTokenLifetime, "how long the token admits nodes")
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if *valid < time.Second {
			return usagef("--valid must be at least 1s")
		}
		token, err := api.JoinToken(cmd.Context(), *valid)
		if err != nil {
			return err
		}
		return report(cmd, token, func(w io.Writer) { fmt.Fprintln(w, printable(token.Token)) })
	})
}

func joinRoles(roles []netmap.Role) string {
	list := make([]string, len(roles))
	for i, role := range roles {
		list[i] = string(role)
	}
	return strings.Join(list, ",")
}
