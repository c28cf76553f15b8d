// Package cli is the longhaul command line.
//
// Commands parse, call other packages and print. Results go to standard output,
// as tables or with --json as one line of JSON; logs, progress and errors go to
// standard error. Text from a server passes through printable before it is
// shown to a person. Payloads are never altered.
//
// A command reaches its streams and its context only through cobra, so that
// tests can run it in process. The context ends on SIGINT or SIGTERM.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/node"
)

// Exit codes.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "longhaul",
		Short: "A message queue for systems that span distant regions",
		Long: "Longhaul is a message queue for systems that span distant regions.\n" +
			"It speaks Apache Pulsar's protocol and admin API.",
		Example: `  longhaul standalone
  echo hello | longhaul produce greetings
  longhaul consume greetings --count 1`,
		Version:       node.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newStandaloneCommand(),
		newNodeCommand(),
		newRegionCommand(),
		newDemoCommand(),
		newProduceCommand(),
		newConsumeCommand(),
		newStatusCommand(),
		newAuditCommand(),
		newMapCommand(),
		newLinkCommand(),
		newSchemaCommand(),
		newTenantCommand(),
		newNamespaceCommand(),
		newTopicCommand(),
		newSubscriptionCommand(),
		newTokenCommand(),
		newContextCommand(),
		newCompletionCommand(),
		newImportCommand(),
		newBackupCommand(),
		newRestoreCommand(),
		newPerfCommand(),
		newVersionCommand(),
	)
	arrangeHelp(root)
	return root
}

// Run carries out one command line and returns its exit code.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra would read os.Args
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	// Whatever cobra refuses before a command starts is wrong usage.
	started := false
	prepare(root, &started)
	if len(args) > 0 && strings.HasPrefix(args[0], cobra.ShellCompRequestCmd) {
		addCompletions(root)
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintln(stderr, "longhaul:", printable(line))
	}
	if _, usage := errors.AsType[usageError](err); usage || !started {
		fmt.Fprintf(stderr, "Run '%s --help' for usage and an example.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

// prepare gives every command under cmd what all have in common. Each sets started
// when it starts, and one that only groups others refuses a verb that it does not have.
func prepare(cmd *cobra.Command, started *bool) {
	acceptDays(cmd.Flags())
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else {
		cmd.Args = cobra.ArbitraryArgs
		cmd.RunE = runGroup
		// Or else cobra would take the verb after --json for its value.
		addJSONFlag(cmd)
		cmd.Flag("json").Hidden = true
	}
	for _, sub := range cmd.Commands() {
		prepare(sub, started)
	}
}

func runGroup(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	if why := cmd.Annotations[args[0]]; why != "" {
		return usagef("there is no '%s %s': %s", cmd.Name(), args[0], why)
	}
	return usagef("unknown command %q%s", args[0], didYouMean(likelyVerb(cmd, args[0])))
}

// noVerb checks the arguments of a command that both runs and groups others.
func noVerb(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return runGroup(cmd, args)
	}
	return nil
}

// usageError is a mistake in the command line or the settings: exit code 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// positional checks a command's arguments against their names, so that the
// error can name the missing one. A name in square brackets is optional.
func positional(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > len(names):
			return usagef("unexpected argument %q", args[len(names)])
		case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
			return usagef("%s is missing", names[len(args)])
		}
		return nil
	}
}
