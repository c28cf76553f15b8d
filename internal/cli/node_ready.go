package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
)

func newNodeReadyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ready",
		Short: "Exit 0 if the node at --url takes clients",
		Long: "Exit 0 if the node at --url takes clients, and 1 if not. It needs no credentials, and\n" +
			"serves as a container's health check. For the whole cluster, see 'longhaul status'.",
		Example: "  longhaul node ready --url http://127.0.0.1:8080",
		Args:    positional(),
	}
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		if err := api.Ready(cmd.Context()); err != nil {
			return err
		}
		return report(cmd, map[string]bool{"ready": true}, func(w io.Writer) { fmt.Fprintln(w, "The node is ready.") })
	})
}
