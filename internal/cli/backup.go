package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/node"
)

func newBackupCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "backup FILE",
		Short: "Save the cluster's metadata to a file",
		Long: `Save the cluster's metadata, as of one moment, while it runs: tenants, namespaces,
topics, policies, schemas, links, members and lists of segments. Messages and
subscriptions are on the stores, and are not part of it.

The file holds the cluster's secret key, so only a superuser may take one, and only
its owner may read it. An earlier FILE is replaced once the new one is complete.`,
		Example: "  longhaul backup shop.backup",
		Args:    positional("FILE"),
	}, runBackup)
}

func runBackup(cmd *cobra.Command, api *client.Client, args []string) error {
	path := args[0]
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return usagef("%s exists and is not a plain file", path)
	}
	out, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*") // mode 0600
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	defer func() { _, _ = out.Close(), os.Remove(out.Name()) }() // Both fail after a success.
	body, size, err := api.Backup(cmd.Context())
	if err != nil {
		return err
	}
	defer body.Close()
	var data bytes.Buffer
	if _, err := io.Copy(io.MultiWriter(out, &data, newBackupBar(cmd, "saving", size, true)), body); err != nil {
		return fmt.Errorf("cannot save %s: %w", path, err)
	}
	file, err := backup.Decode(data.Bytes())
	if err != nil {
		return fmt.Errorf("what the node sent cannot be used: %w", err)
	}
	if err = out.Sync(); err == nil {
		err = os.Rename(out.Name(), path)
	}
	if err == nil {
		err = syncFolder(filepath.Dir(path))
	}
	if err != nil {
		return fmt.Errorf("cannot save %s: %w", path, err)
	}
	entries := len(file.Metadata.Entries)
	return report(cmd, map[string]any{"file": path, "cluster": file.Cluster, "taken": file.Taken, "entries": entries, "bytes": data.Len()}, func(w io.Writer) {
		fmt.Fprintf(w, "Saved the metadata of cluster %s to %s (%s). It holds the cluster's key: keep it secret.\n",
			printable(file.Cluster), printable(path), counted(entries, "entry"))
	})
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

func newBackupBar(cmd *cobra.Command, doing string, total int64, inBytes bool) *progressbar.ProgressBar {
	to := cmd.ErrOrStderr()
	if !isTerminal(to) {
		to = io.Discard
	}
	return progressbar.NewOptions64(total, progressbar.OptionSetWriter(to), progressbar.OptionSetDescription(doing), progressbar.OptionShowBytes(inBytes),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [FILE]",
		Short: "Bring a cluster back after its metadata was lost",
		Long: `Bring a cluster back after the loss of its metadata, or of most of etcd's members.

Run it once, on the data directory of one stopped node, and then start that node.
It takes the metadata from the backup FILE, or without one from what the node's own
member of etcd, or an external etcd, still has. The other nodes rejoin by
themselves and keep their stores. When all that are not --lost have, the messages
since the snapshot are found on the stores and in the buckets, and clients are served.`,
		Example: `  longhaul restore --data-dir /var/lib/longhaul --lost central-1,west-1
  longhaul restore shop.backup --data-dir /var/lib/longhaul
  longhaul restore report`,
		Args: positional("[FILE]"),
	}
	var r node.Restoration
	c, flags := &r.Config, cmd.Flags()
	flags.StringVar(&c.DataDir, "data-dir", "data", "`directory` of a stopped node; an empty one makes a new node, given a backup")
	flags.StringSliceVar(&r.Lost, "lost", nil, "`names` of the nodes that are gone for good, with their stores")
	flags.BoolVar(&r.Force, "force", false, "go ahead although the cluster's metadata, or a --lost node, still answers")
	flags.StringVar(&c.Name, "name", "", "the `name` of a new node")
	flags.StringVar(&c.Region, "region", "", "`name` of a new node's region")
	flags.StringSliceVar(&c.Etcd, "etcd", nil, "client `URLs` of the external etcd to restore into (default: those that the node remembers)")
	flags.StringVar(&c.EtcdCA, "etcd-ca", "", "PEM `file` with the authority of the external etcd's certificate")
	flags.StringVar(&c.EtcdCert, "etcd-cert", "", "PEM `file` with a client certificate for the external etcd")
	flags.StringVar(&c.EtcdKey, "etcd-key", "", "PEM `file` with the key of --etcd-cert")
	addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return runRestore(cmd, r, args) }
	cmd.AddCommand(reporting(&cobra.Command{
		Use: "report", Short: "Show how the latest restore went", Example: "  longhaul restore report", Args: positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		record, err := api.RestoreReport(cmd.Context())
		if err != nil {
			return err
		}
		return report(cmd, record, func(w io.Writer) { printRestore(w, record) })
	}), reporting(&cobra.Command{
		Use: "accept", Short: "End a restore, so that retention frees messages again", Example: "  longhaul restore accept", Args: positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		record, err := api.AcceptRestore(cmd.Context())
		if err != nil {
			return err
		}
		return report(cmd, record, func(w io.Writer) {
			fmt.Fprintln(w, "The restore is over, and retention applies again. Take a new backup.")
		})
	}))
	return cmd
}

func runRestore(cmd *cobra.Command, r node.Restoration, args []string) error {
	if len(args) > 0 {
		data, err := os.ReadFile(args[0])
		if err != nil {
			return err
		}
		if r.Backup, err = backup.Decode(data); err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
	}
	r.Progress = func(entries int) func() {
		bar := newBackupBar(cmd, "restoring", int64(entries), false)
		return func() { _ = bar.Add(1) } // It fails only if the terminal has gone.
	}
	plan, err := node.Restore(cmd.Context(), r)
	if errors.Is(err, node.ErrConfig) {
		return usageError{err}
	} else if err != nil {
		return err
	}
	awaited := []string{}
	for _, m := range plan.Roster.Members {
		if m.Store != "" && m.Name != plan.Record.Node {
			awaited = append(awaited, m.Name)
		}
	}
	return report(cmd, map[string]any{"node": plan.Record.Node, "source": plan.Record.Source, "awaited": awaited}, func(w io.Writer) {
		fmt.Fprintf(w, "Restored the metadata from %s. Now start node %s.\n", printable(plan.Record.Source), printable(plan.Record.Node))
		if len(awaited) > 0 {
			fmt.Fprintf(w, "It serves clients once it has seen the stores of %s; 'longhaul status' follows that.\n", printable(strings.Join(awaited, ", ")))
		}
	})
}

func printRestore(w io.Writer, r backup.Record) {
	fmt.Fprintf(w, "Node %s restored the metadata from %s, at %s. The restore is %s.\n",
		printable(r.Node), printable(r.Source), r.Started.Format(time.RFC3339), printable(string(r.Phase)))
	if r.Pending() {
		fmt.Fprintln(w, printable(r.Obstacle))
		return
	}
	fmt.Fprintf(w, "Topics and partitions that are served with their messages: %d.\n", r.Topics)
	if r.StoresLost {
		fmt.Fprintln(w, "Stores were lost. A message that only they had is gone, and leaves no trace if it was among a topic's last.")
	}
	fmt.Fprintln(w, "Changes since the snapshot to policies, permissions, schemas, links and shadow topics are undone.")
	if len(r.Notes) == 0 {
		return
	}
	fmt.Fprintln(w)
	t, unlisted := newTable(w, "OUTCOME", "TOPIC", "LOG", "DETAIL"), -len(r.Notes)
	for _, n := range r.Notes {
		t.row(n.Outcome, n.Topic, n.Log, n.Detail)
	}
	t.end()
	for _, count := range r.Outcomes {
		unlisted += count
	}
	if unlisted > 0 {
		fmt.Fprintf(w, "The log of node %s has %d more.\n", printable(r.Node), unlisted)
	}
}
