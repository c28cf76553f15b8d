package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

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
		{demo.ActionHeal, []string{"[A]", "[B]"}, "End a cut or delay between two regions, or all of one; with none, all of them and all starving", "east west"},
		{demo.ActionDelay, []string{"A", "B", "ROUND-TRIP"}, "Give two regions another round trip, until demo heal", "east west 300ms"},
		{demo.ActionLimit, []string{"A", "B", "RATE"}, "Limit the bandwidth between two regions, each way; none lifts it", "east west 20mbit"},
		{demo.ActionKill, []string{"REGION"}, "Kill a region, or one node by its name, with SIGKILL", "west"},
		{demo.ActionStart, []string{"REGION"}, "Start a killed region or node, with its data and ports", "west"},
		{demo.ActionAdd, []string{"REGION"}, "Join a new broker and store to a region of the stretched demo", "west"},
		{demo.ActionStarve, []string{"NODE", "[SHARE]"}, "Let a node, or a region, run for only a share of the time: 10% unless given", "east-1 20%"},
		{demo.ActionRelieve, []string{"NODE"}, "Give a starved node or region its CPU back", "east-1"},
	} {
		cmd := &cobra.Command{
			Use:     fmt.Sprintf("%s %s", a.action, strings.Join(a.args, " ")),
			Short:   a.short,
			Example: fmt.Sprintf("  longhaul demo %s %s", a.action, a.example),
			Args:    positional(a.args...),
			RunE:    a.run,
		}
		addDemoActionFlags(cmd)
		commands = append(commands, cmd)
	}
	return append(commands, newDemoURLCommand())
}

func addDemoActionFlags(cmd *cobra.Command) {
	cmd.Flags().String("mode", "", "act on the stretched, linked or hub demo (default: the first of those that is running)")
	addJSONFlag(cmd)
}

func (a demoAction) run(cmd *cobra.Command, args []string) error {
	command, err := a.command(args)
	if err != nil {
		return usagef("%w", err)
	}
	outcome, err := sendToDemo(cmd, command)
	if err != nil {
		return err
	}
	return report(cmd, outcome, func(w io.Writer) { fmt.Fprintln(w, demoOutcome(outcome)) })
}

// sendToDemo has the running demo that the flags name carry out a command.
func sendToDemo(cmd *cobra.Command, command demo.Command) (outcome demo.Outcome, _ error) {
	if cmd.Flag("mode").Changed && cmd.Flag("data-dir").Changed {
		return outcome, usagef("--mode and --data-dir both name a demo; give only one")
	}
	dirs, err := demoDataDirs(cmd, cmd.Flag("mode").Value.String())
	if err != nil {
		return outcome, err
	}
	for _, dir := range dirs {
		if outcome, err := demo.Send(cmd.Context(), dir, command); !errors.Is(err, demo.ErrNotRunning) {
			return outcome, err
		}
	}
	return outcome, fmt.Errorf("%w in %s; start one with 'longhaul demo', or give its --data-dir", demo.ErrNotRunning, strings.Join(dirs, " or "))
}

func (a demoAction) command(args []string) (c demo.Command, err error) {
	c = demo.Command{Action: a.action, Targets: args}
	switch a.action {
	case demo.ActionLimit:
		c.Targets = args[:2]
		c.Rate, err = wan.ParseRate(args[2])
	case demo.ActionDelay:
		c.Targets = args[:2]
		if c.RoundTrip, err = time.ParseDuration(args[2]); err != nil {
			err = fmt.Errorf("the round trip needs a number and a unit, such as 300ms, not %q", args[2])
		}
	case demo.ActionStarve:
		c.Targets, c.Share = args[:1], demo.StarvedShare
		if len(args) > 1 {
			number, isPercent := strings.CutSuffix(args[1], "%")
			percent, err := strconv.Atoi(number)
			if c.Share = float64(percent) / 100; err != nil || !isPercent {
				return c, fmt.Errorf("the share is a whole percentage, such as 10%%, not %q", args[1])
			}
		}
	}
	return c, err
}

func demoOutcome(c demo.Outcome) string {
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
	case c.Action == demo.ActionDelay:
		return fmt.Sprintf("The round trip between %s is %v, until 'longhaul demo heal'.", targets, c.RoundTrip)
	case c.Action == demo.ActionAdd:
		return fmt.Sprintf("%s has joined, at %s and %s.", c.Node, c.ServiceURL, c.AdminURL)
	case c.Action == demo.ActionStarve:
		return fmt.Sprintf("%s runs %.0f%% of the time, until 'longhaul demo relieve'.", targets, 100*c.Share)
	case c.Action == demo.ActionRelieve:
		return targets + " has its CPU back."
	case c.Action == demo.ActionKill:
		return targets + " is killed."
	}
	return targets + " is running."
}
