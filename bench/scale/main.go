// Command scale measures one node with very many topics, and the replacement of a
// broker that has very many active ones. It runs real processes at their defaults,
// and speaks Pulsar's protocol to them.
//
// Every topic gets a message. An active topic also has a producer that stays, and
// keeps publishing. A sample is read back after each crash, and a wrong or missing
// message is an error. A missed target is only reported.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/bench/peers"
)

const sampleSize = 1000

// run is the command's flags, and what it has measured.
type run struct {
	topics, active    int
	hold              time.Duration
	binary, dir, keep string
	parts             []string
	json              bool

	progress io.Writer
	figures  []figure
}

type figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
	// Target is the most that it should be, if there is one.
	Target float64 `json:"target,omitempty"`
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var r run
	cmd := &cobra.Command{
		Use: "scale", Args: cobra.NoArgs, SilenceUsage: true,
		Long:    "Measure one node with very many topics, and the replacement of a broker with very many active ones.",
		Example: "  go run ./bench/scale\n  go run ./bench/scale --parts node --keep /var/tmp/filled --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			r.progress = cmd.ErrOrStderr()
			return errors.Join(r.measure(cmd.Context()), r.print(cmd.OutOrStdout()))
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&r.topics, "topics", 1_400_000, "topics on the one node")
	flags.IntVar(&r.active, "active", 100_000, "how many of them are active, and how many the broker that dies has")
	flags.StringSliceVar(&r.parts, "parts", []string{"node", "cluster"}, "what to measure: node, cluster or both")
	flags.DurationVar(&r.hold, "hold", 20*time.Second, "how long the node is watched while idle, and again under traffic")
	flags.StringVar(&r.binary, "binary", "", "the longhaul executable (default: built from this source)")
	flags.StringVar(&r.dir, "dir", "", "`directory` on the disk to measure (default: the temporary one)")
	flags.StringVar(&r.keep, "keep", "", "keep the one node in this `directory`, and fill only what it lacks")
	flags.BoolVar(&r.json, "json", false, "print JSON")
	return cmd
}

func (r *run) measure(ctx context.Context) (err error) {
	if r.active < 1 || r.topics < r.active || r.hold <= 0 {
		return errors.New("--active must be between 1 and --topics, and --hold above 0")
	} else if slices.ContainsFunc(r.parts, func(part string) bool { return part != "node" && part != "cluster" }) {
		return errors.New("--parts takes node and cluster")
	}
	if r.dir, err = os.MkdirTemp(r.dir, "longhaul-scale-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(r.dir)) }()
	if r.binary == "" {
		if r.binary, err = peers.LonghaulProgram(ctx, r.dir); err != nil {
			return fmt.Errorf("build longhaul: %w", err)
		}
	}
	if r.binary, err = filepath.Abs(r.binary); err != nil {
		return err
	}
	if slices.Contains(r.parts, "node") {
		err = r.measureNode(ctx)
	}
	if err == nil && slices.Contains(r.parts, "cluster") {
		err = r.measureCluster(ctx)
	}
	return err
}

func (r *run) note(f figure) {
	r.figures = append(r.figures, f)
	_, _ = fmt.Fprintf(r.progress, "%s: %.2f %s\n", f.Name, f.Value, f.Unit) // It is printed again at the end.
}

func (r *run) print(to io.Writer) error {
	if r.json {
		return json.NewEncoder(to).Encode(map[string]any{"topics": r.topics, "active": r.active, "figures": r.figures})
	}
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	for _, f := range r.figures {
		verdict := ""
		if f.Target > 0 {
			verdict = fmt.Sprintf("target %g: %s", f.Target, map[bool]string{true: "met", false: "MISSED"}[f.Value <= f.Target])
		}
		if _, err := fmt.Fprintf(table, "%s\t%.2f %s\t%s\n", f.Name, f.Value, f.Unit, verdict); err != nil {
			return err
		}
	}
	return table.Flush()
}
