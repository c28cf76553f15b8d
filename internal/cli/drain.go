package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

const (
	drainPoll = 500 * time.Millisecond
	// obstacleAfter is how long a drain stands still before known obstacles are
	// named, and stuckAfter before the user is told that none is known.
	obstacleAfter = 3 * time.Second
	stuckAfter    = 30 * time.Second
	// spareNodes is how many other nodes may be asked in place of the one at --url.
	spareNodes = 3
)

// onGroup returns a command whose argument is a node or a region.
func onGroup(cmd *cobra.Command, groupOf func(string) client.Group, run func(*cobra.Command, *departure) error) *cobra.Command {
	argument := strings.ToUpper(groupOf("").Kind)
	cmd.Use += " " + argument
	cmd.Args = positional(argument)
	return reporting(cmd, func(cmd *cobra.Command, api *client.Client, args []string) error {
		g := groupOf(args[0])
		if err := names.Check(g.Kind, g.Name); err != nil {
			return err
		}
		d, err := newDeparture(cmd.Context(), api, g, cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		return run(cmd, d)
	})
}

func newDrainCommand(groupOf func(string) client.Group, example string) *cobra.Command {
	kind := groupOf("").Kind
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Move a " + kind + "'s topics and copies to the rest of the cluster",
		Long: "Move a " + kind + "'s topics and copies to the rest of the cluster, under traffic, and\n" +
			"follow that to its end. The drain goes on if this command is interrupted.",
		Example: fmt.Sprintf("  longhaul %[1]s drain %[2]s\n  longhaul %[1]s drain %[2]s --cancel", kind, example),
	}
	cancel := cmd.Flags().Bool("cancel", false, "stop draining, and take topics and copies again")
	noWait := cmd.Flags().Bool("no-wait", false, "start the drain and return")
	cmd.MarkFlagsMutuallyExclusive("cancel", "no-wait")
	return onGroup(cmd, groupOf, func(cmd *cobra.Command, d *departure) error {
		ctx := cmd.Context()
		state, sentence := "drained", "is drained, and can be removed"
		err := d.call(ctx, func(api *client.Client) error { return api.SetDraining(ctx, d.group, !*cancel) })
		switch {
		case *cancel:
			state, sentence = "cancelled", "takes topics and copies again"
		case *noWait:
			state, sentence = "draining", "is draining"
		case err == nil:
			err = d.follow(ctx)
		}
		if err != nil {
			return err
		}
		return d.report(cmd, state, sentence)
	})
}

func newRemoveCommand(groupOf func(string) client.Group, example string) *cobra.Command {
	kind := groupOf("").Kind
	cmd := &cobra.Command{
		Use:   "remove",
		Short: "Drain a " + kind + " and take it out of the cluster",
		Long: "Drain a " + kind + " under traffic, and take it out of the cluster. A removed node stops\n" +
			"by itself, and can come back only with an empty data directory.",
		Example: fmt.Sprintf("  longhaul %[1]s remove %[2]s\n  longhaul %[1]s remove %[2]s --force", kind, example),
	}
	force := cmd.Flags().Bool("force", false, "remove a "+kind+" that is down, without draining; its copies are made again from the others")
	loseData := cmd.Flags().Bool("lose-data", false, "with --force: even if some messages exist nowhere else")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *loseData && !*force {
			return usagef("--lose-data goes with --force")
		}
		return nil
	}
	return onGroup(cmd, groupOf, func(cmd *cobra.Command, d *departure) (err error) {
		if *force {
			err = d.forceOut(cmd.Context(), *loseData)
		} else {
			err = d.drainOut(cmd.Context())
		}
		if err != nil {
			return err
		}
		defer d.noteVotersLeft(cmd.Context())
		return d.report(cmd, "removed", "is removed")
	})
}

// departure drains or removes a group of nodes, which may include the one at --url.
type departure struct {
	group client.Group
	// nodes are the group's, with the one at --url last.
	nodes []client.Node
	// apis are the nodes to ask, in order. One of the group is the last resort.
	apis    []*client.Client
	notices io.Writer
}

func newDeparture(ctx context.Context, api *client.Client, g client.Group, notices io.Writer) (*departure, error) {
	all, err := api.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	d := &departure{group: g, notices: notices}
	var self, others []client.Node
	for _, n := range all {
		switch {
		case g.Has(n) && n.Self:
			self = append(self, n)
		case g.Has(n):
			d.nodes = append(d.nodes, n)
		case !n.Self && !n.Draining && n.RoundTripMillis != nil:
			others = append(others, n)
		}
	}
	if d.nodes = append(d.nodes, self...); len(d.nodes) == 0 {
		return nil, fmt.Errorf("%s is not in the cluster; see 'longhaul %s list'", g, g.Kind)
	}
	slices.SortFunc(others, func(a, b client.Node) int { return cmp.Compare(*a.RoundTripMillis, *b.RoundTripMillis) })
	for _, n := range others[:min(len(others), spareNodes)] {
		d.apis = append(d.apis, api.At(n))
	}
	if len(self) > 0 {
		d.apis = append(d.apis, api)
	} else {
		d.apis = slices.Insert(d.apis, 0, api)
	}
	return d, nil
}

// call asks the first node that can be reached, and keeps to that one.
func (d *departure) call(ctx context.Context, ask func(*client.Client) error) (err error) {
	for range d.apis {
		err = ask(d.apis[0])
		if _, away := errors.AsType[*client.UnreachableError](err); !away || ctx.Err() != nil {
			break
		}
		d.apis = append(d.apis[1:], d.apis[0])
	}
	return err
}

func (d *departure) progress(ctx context.Context) (drain client.Drain, err error) {
	err = d.call(ctx, func(api *client.Client) (err error) {
		drain, err = api.Drain(ctx, d.group)
		return err
	})
	return drain, err
}

// follow waits until the group holds nothing. It prints a line when that has
// changed, and the reasons when it does not.
func (d *departure) follow(ctx context.Context) error {
	var shown, told string
	moved := time.Now()
	for {
		drain, err := d.progress(ctx)
		left := counted(drain.Topics, "topic") + " and " + counted(drain.Segments, "segment")
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%w; the drain goes on. To stop it: longhaul %s drain %s --cancel", errInterrupted, d.group.Kind, d.group.Name)
		case client.HasStatus(err, http.StatusServiceUnavailable):
			drain.Obstacles = []string{err.Error()}
		case err != nil:
			return err
		case drain.Done:
			return nil
		case !drain.Draining:
			return fmt.Errorf("%s is no longer draining: the drain was cancelled, or a node has joined", d.group)
		case left != shown:
			fmt.Fprintf(d.notices, "Draining %s: %s left\n", d.group, left)
			shown, told, moved = left, "", time.Now()
		}
		if len(drain.Obstacles) == 0 && time.Since(moved) >= stuckAfter {
			drain.Obstacles = []string{"nothing is known to be in the way, and large segments take time; see 'longhaul status'"}
		}
		if reasons := strings.Join(drain.Obstacles, "\n"); reasons != told && time.Since(moved) >= obstacleAfter {
			for _, reason := range drain.Obstacles {
				fmt.Fprintln(d.notices, "Not moving:", printable(reason))
			}
			told = reasons
		}
		_ = sleep(ctx, drainPoll) // The next round reports an interrupt.
	}
}

func (d *departure) drainOut(ctx context.Context) error {
	if err := d.call(ctx, func(api *client.Client) error { return api.SetDraining(ctx, d.group, true) }); err != nil {
		return err
	}
	for _, n := range d.nodes {
		for {
			if err := d.follow(ctx); err != nil {
				return err
			}
			err := d.remove(ctx, n, false, false)
			if err == nil {
				break
			}
			// A broker that had not heard of the drain may have placed something there.
			if drain, again := d.progress(ctx); again != nil || drain.Done {
				return err
			}
		}
	}
	return nil
}

func (d *departure) forceOut(ctx context.Context, loseData bool) error {
	if i := slices.IndexFunc(d.nodes, func(n client.Node) bool { return n.State != netmap.Absent }); i >= 0 {
		return fmt.Errorf("node %s is running, and --force is for nodes that are down; leave it out to drain first", printable(d.nodes[i].Name))
	}
	for _, n := range d.nodes {
		if err := d.remove(ctx, n, true, loseData); err != nil {
			return err
		}
	}
	return nil
}

func (d *departure) remove(ctx context.Context, n client.Node, force, loseData bool) error {
	err := d.call(ctx, func(api *client.Client) error { return api.RemoveNode(ctx, n.Name, force, loseData) })
	if err == nil && len(d.nodes) > 1 {
		fmt.Fprintln(d.notices, "Removed node", printable(n.Name))
	}
	return err
}

// noteVotersLeft follows a removal, which stands even if the nodes cannot be listed.
func (d *departure) noteVotersLeft(ctx context.Context) {
	var nodes []client.Node
	err := d.call(ctx, func(api *client.Client) (err error) {
		nodes, err = api.Nodes(ctx)
		return err
	})
	if err != nil {
		fmt.Fprintf(d.notices, "Check etcd's voters with 'longhaul node list', which failed just now: %s\n", printable(err.Error()))
		return
	}
	noteVoters(d.notices, slices.DeleteFunc(nodes, d.group.Has))
}

// report confirms the outcome, as {"<state>": [nodes]} or as a sentence.
func (d *departure) report(cmd *cobra.Command, state, sentence string) error {
	var nodes []string
	for _, n := range d.nodes {
		nodes = append(nodes, n.Name)
	}
	slices.Sort(nodes)
	return report(cmd, map[string][]string{state: nodes}, func(w io.Writer) {
		subject := d.group.String()
		fmt.Fprintf(w, "%s%s %s.\n", strings.ToUpper(subject[:1]), subject[1:], sentence)
	})
}
