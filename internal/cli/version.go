package cli

import (
	"cmp"
	"fmt"
	"io"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/node"
)

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program",
		Example: "  longhaul version",
		Args:    positional(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			build := map[string]string{"version": node.Version, "commit": node.Commit, "go": runtime.Version(), "platform": platform}
			return report(cmd, build, func(w io.Writer) {
				fmt.Fprintln(w, "longhaul version", node.Version)
				t := newTable(w)
				t.row("Commit", cmp.Or(node.Commit, "not recorded"))
				t.row("Go", runtime.Version())
				t.row("Platform", platform)
				t.end()
			})
		},
	}
	addJSONFlag(cmd)
	return cmd
}
