package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/demo"
)

func newDemoURLCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "url REGION",
		Short:   "Print the admin URL of a region or node of the running demo, or its URL for Pulsar clients",
		Example: "  longhaul status --url \"$(longhaul demo url east)\"\n  longhaul demo url west --service",
		Args:    positional("REGION"),
	}
	service := cmd.Flags().Bool("service", false, "print the URL for Pulsar clients")
	addDemoActionFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		outcome, err := sendToDemo(cmd, demo.Command{Action: demo.ActionURL, Targets: args})
		if err != nil {
			return err
		}
		url := outcome.AdminURL
		if *service {
			url = outcome.ServiceURL
		}
		return report(cmd, outcome, func(w io.Writer) { fmt.Fprintln(w, url) })
	}
	return cmd
}
