package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func newTopicOffloadCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:   "offload TOPIC",
		Short: "Move all that a topic holds now to its bucket",
		Long: `Move all that a topic holds now to its bucket, however new it is. The bucket is
the one that 'namespace set --cold-to s3://BUCKET/PREFIX' names. Readers notice nothing.
It waits for the end. After a signal the move goes on.`,
		Example: "  longhaul topic offload greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		ctx, screen := cmd.Context(), io.Discard
		if isTerminal(cmd.ErrOrStderr()) {
			screen = cmd.ErrOrStderr()
		}
		partitions, err := partitionsOf(ctx, api, topic)
		if err != nil {
			return err
		}
		for _, partition := range partitions {
			if err := api.Offload(ctx, partition, client.Latest); err != nil {
				return err
			}
		}
		stats, _, err := statsOf(ctx, api, topic)
		if err != nil {
			return err
		}
		total := max(stats.StorageSize, 1)
		bar := progressbar.NewOptions64(total, progressbar.OptionSetWriter(screen), progressbar.OptionSetDescription("Offloading"),
			progressbar.OptionShowBytes(true), progressbar.OptionShowCount())
		measure := func() (err error) {
			stats, _, err = statsOf(ctx, api, topic)
			_ = bar.Set64(min(stats.OffloadedSize, total)) // fails only if the terminal has gone
			return err
		}
		for _, partition := range partitions {
			if err = awaitOffload(ctx, api, partition, measure); err != nil {
				break
			}
		}
		if err == nil {
			err = measure()
		}
		if _ = bar.Clear(); err != nil {
			return err
		}
		return report(cmd, map[string]any{"offloaded": topic, "offloaded_bytes": stats.OffloadedSize}, func(w io.Writer) {
			fmt.Fprintf(w, "Topic %s offloaded: %s in S3.\n", printable(string(topic)), humanize.IBytes(uint64(stats.OffloadedSize)))
		})
	}))
}

// awaitOffload calls meanwhile now and then until a log's offload has ended.
func awaitOffload(ctx context.Context, api *client.Client, topic names.Topic, meanwhile func() error) error {
	for {
		switch last, err := api.OffloadStatus(ctx, topic); {
		case err != nil || last.Status == client.CompactionSuccess:
			return err
		case last.Status == client.CompactionError:
			return fmt.Errorf("offloading %s: %s", topic, last.LastError)
		case last.Status != client.CompactionRunning:
			return fmt.Errorf("%s moved to another broker before it was offloaded; try again", topic)
		}
		if err := meanwhile(); err != nil {
			return err
		}
		if err := sleep(ctx, compactionPoll); err != nil {
			return err
		}
	}
}
