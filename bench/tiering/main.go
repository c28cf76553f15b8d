// Command tiering times reading a topic back from S3 through Longhaul, beside a plain
// download of the same objects from the same server. It needs SeaweedFS's weed on PATH.
//
// The node, the S3 server and the reader are three processes on loopback. Each read
// starts with a node that has just been started, so nothing is in its memory.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/test/seaweed"
)

// workload is a kind of message.
type workload struct {
	name        string
	size, batch int
}

var workloads = []workload{{"64k", 64 << 10, 1}, {"1k", 1 << 10, 1}, {"100b-batched", 100, 100}, {"100b", 100, 1}}

// settings are the command's flags.
type settings struct {
	dir       string
	workloads []string
	mebibytes int64
	runs      int
	restart   bool
	json      bool
	log       *slog.Logger
}

func main() { peers.Main(newCommand()) }

func newCommand() *cobra.Command {
	var s settings
	cmd := &cobra.Command{
		Use:          "tiering",
		Long:         "Time reading a topic back from S3, beside a plain download of its objects.",
		Example:      "  go run ./bench/tiering\n  go run ./bench/tiering --workloads 1k --restart",
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s.log = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			return s.run(cmd.Context(), cmd.OutOrStdout())
		},
	}
	var all []string
	for _, w := range workloads {
		all = append(all, w.name)
	}
	flags := cmd.Flags()
	flags.StringVar(&s.dir, "dir", "", "`directory` for the data of both servers (default: longhaul-bench in the user's cache)")
	flags.StringSliceVar(&s.workloads, "workloads", all, "`names` of the workloads to run")
	flags.Int64Var(&s.mebibytes, "size", 500, "`MiB` of payload in a topic, of which a tenth may stay hot")
	flags.IntVar(&s.runs, "runs", 3, "`number` of runs that each median is taken over")
	flags.BoolVar(&s.restart, "restart", false, "kill the S3 server halfway through each read and download, and start it again")
	flags.BoolVar(&s.json, "json", false, "print JSON, for scripts")
	return cmd
}

func (s *settings) run(ctx context.Context, out io.Writer) (err error) {
	if s.runs < 1 || s.mebibytes < 10 || s.mebibytes > 4096 {
		return errors.New("--runs must be above 0, and --size from 10 to 4096")
	}
	var chosen []workload
	for _, name := range s.workloads {
		i := slices.IndexFunc(workloads, func(w workload) bool { return w.name == name })
		if i < 0 {
			return fmt.Errorf("there is no workload %q; --help lists them", name)
		}
		chosen = append(chosen, workloads[i])
	}
	for name, value := range seaweed.Environment() {
		err = errors.Join(err, os.Setenv(name, value))
	}
	scratch, scratchErr := (&peers.Options{Dir: s.dir}).MakeScratch()
	if err := errors.Join(err, scratchErr); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	program, err := peers.LonghaulProgram(ctx, scratch)
	if err != nil {
		return err
	}
	s3, err := seaweed.Start(ctx, scratch)
	if err != nil {
		return err
	}
	defer s3.Kill()
	var results []result
	for _, w := range chosen {
		r, err := s.measure(ctx, program, scratch, s3, w)
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		results = append(results, r)
	}
	if s.json {
		return json.NewEncoder(out).Encode(results)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORKLOAD\tOBJECTS\tDOWNLOAD\tREAD-BACK\tMESSAGES/S\tRATIO")
	for _, r := range results {
		megabytes := float64(r.Bytes) / 1e6
		fmt.Fprintf(table, "%s\t%d, %.0f MB\t%.2f s, %.0f MB/s\t%.2f s, %.0f MB/s\t%.0f\t%.2f\n", r.Workload, r.Objects, megabytes,
			r.Download, megabytes/r.Download, r.ReadBack, megabytes/r.ReadBack, float64(r.Messages)/r.ReadBack, r.Download/r.ReadBack)
	}
	return table.Flush()
}
