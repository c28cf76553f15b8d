package peers

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// Main runs a benchmark's command and exits if it fails. A signal, also that of a
// closed terminal, ends the command's context, so that it stops its servers.
func Main(cmd *cobra.Command) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A closed pipe must not kill the benchmark before that. Nor may it end the context,
	// because every broken socket raises the same signal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err := cmd.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}
