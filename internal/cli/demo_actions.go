package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/wan"
)

// demoAction is a subcommand that acts on a running demo.
type demoAction struct {
	action         demo.Action
	args           []string
	short, example string
}

func newDemoActionCommands() []*cobra.Command {
	var commands []*cobra.Command
	for _, a := range []demoAction{
		{demo.ActionCut, []string{"A", "[B]"}, "Silently stop all traffic between two regions, or between one and all others", "east west"},
		{demo.ActionHeal, []string{"[A]", "[B]"}, "End a cut between two regions, all cuts of one, or every cut", "east west"},
		{demo.ActionLimit, []string{"A", "B", "RATE"}, "Limit the bandwidth between two regions, each way; none lifts it", "east west 20mbit"},
		{demo.ActionKill, []string{"REGION"}, "Kill a region, or one node by its name, with SIGKILL", "west"},
		{demo.ActionStart, []string{"REGION"}, "Start a killed region or node, with its data and ports", "west"},
	} {
		cmd := &cobra.Command{
			Use:     fmt.Sprintf("%s %s", a.action, strings.Join(a.args, " ")),
			Short:   a.short,
			Example: fmt.Sprintf("  longhaul demo %s %s", a.action, a.example),
			Args:    positional(a.args...),
			RunE:    a.run,
		}
		cmd.Flags().String("mode", "", "act on the stretched, linked or hub demo (default: the first of those that is running)")
		addJSONFlag(cmd)
		commands = append(commands, cmd)
	}
	return commands
}

func (a demoAction) run(cmd *cobra.Command, args []string) error {
	if cmd.Flag("mode").Changed && cmd.Flag("data-dir").Changed {
		return usagef("--mode and --data-dir both name a demo; give only one")
	}
	dirs, err := demoDataDirs(cmd, cmd.Flag("mode").Value.String())
	if err != nil {
		return err
	}
	command := demo.Command{Action: a.action, Targets: args}
	if a.action == demo.ActionLimit {
		command.Targets = args[:2]
		if command.Rate, err = wan.ParseRate(args[2]); err != nil {
			return usagef("%w", err)
		}
	}
	for _, dir := range dirs {
		if err := demo.Send(cmd.Context(), dir, command); err == nil {
			return report(cmd, command, func(w io.Writer) { fmt.Fprintln(w, demoOutcome(command)) })
		} else if !errors.Is(err, demo.ErrNotRunning) {
			return err
		}
	}
	return fmt.Errorf("%w in %s; start one with 'longhaul demo', or give its --data-dir", demo.ErrNotRunning, strings.Join(dirs, " or "))
}

func demoOutcome(c demo.Command) string {
	targets := cmp.Or(strings.Join(c.Targets, " and "), "all regions")
	if len(c.Targets) == 1 && (c.Action == demo.ActionCut || c.Action == demo.ActionHeal) {
		targets += " and every other region"
	}
	switch {
	case c.Action == demo.ActionCut:
		return "The network between " + targets + " is cut."
	case c.Action == demo.ActionHeal:
		return "The network between " + targets + " is whole."
	case c.Action == demo.ActionLimit && c.Rate == wan.Unlimited:
		return "The network between " + targets + " has no limit."
	case c.Action == demo.ActionLimit:
		return fmt.Sprintf("The network between %s carries %v each way.", targets, c.Rate)
	case c.Action == demo.ActionKill:
		return targets + " is killed."
	}
	return targets + " is running."
}
