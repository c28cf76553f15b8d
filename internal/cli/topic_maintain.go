package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// topicChange makes a command that does one thing to a topic, and confirms it with a verb.
func topicChange(cmd *cobra.Command, verb string, change func(*client.Client, context.Context, names.Topic) error) *cobra.Command {
	cmd.Args = positional("TOPIC")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if err := change(api, cmd.Context(), topic); err != nil {
			return err
		}
		return reportChange(cmd, "Topic", topic, verb)
	}))
}

func newTopicGrowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "grow TOPIC --partitions N",
		Short:   "Add partitions to a partitioned topic",
		Long:    "Add partitions to a partitioned topic. Keys then map to other partitions, and a topic cannot shrink.",
		Example: "  longhaul topic grow acme/orders/new --partitions 8",
	}
	partitions := cmd.Flags().Int("partitions", 0, "the new `number` of partitions")
	return topicChange(cmd, "grown", func(api *client.Client, ctx context.Context, topic names.Topic) error {
		if *partitions < 1 {
			return usagef("--partitions must give the new number of partitions")
		}
		return api.GrowTopic(ctx, topic, *partitions)
	})
}

func newTopicTerminateCommand() *cobra.Command {
	return topicChange(&cobra.Command{
		Use:     "terminate TOPIC",
		Short:   "End publishing to a topic for good; its messages stay readable",
		Example: "  longhaul topic terminate greetings",
	}, "terminated", func(api *client.Client, ctx context.Context, topic names.Topic) error {
		partitions, err := partitionsOf(ctx, api, topic)
		if err != nil {
			return err
		}
		for _, partition := range partitions {
			if _, err := api.Terminate(ctx, partition); err != nil {
				return fmt.Errorf("terminating %s: %w", partition, err)
			}
		}
		return nil
	})
}

func newTopicUnloadCommand() *cobra.Command {
	return topicChange(&cobra.Command{
		Use:     "unload TOPIC",
		Short:   "Close a topic, so that its clients reconnect",
		Example: "  longhaul topic unload greetings",
	}, "unloaded", (*client.Client).Unload)
}

func newTopicTruncateCommand() *cobra.Command {
	return topicChange(&cobra.Command{
		Use:     "truncate TOPIC",
		Short:   "Delete all messages of a topic, consumed or not; subscriptions stay",
		Example: "  longhaul topic truncate greetings",
	}, "truncated", (*client.Client).Truncate)
}

func newTopicTrimCommand() *cobra.Command {
	return topicChange(&cobra.Command{
		Use:     "trim TOPIC",
		Short:   "Free now what a topic's retention no longer keeps",
		Example: "  longhaul topic trim greetings",
	}, "trimmed", (*client.Client).Trim)
}

// compactionPoll is how often topic compact and topic offload ask whether the work has ended.
const compactionPoll = 200 * time.Millisecond

func newTopicCompactCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "compact TOPIC",
		Short:   "Give readers of the compacted topic only the latest message of each key",
		Long:    "Give readers of the compacted topic only the latest message of each key.\nIt waits for the end. After a signal the compaction goes on.",
		Example: "  longhaul topic compact settings",
	}
	return topicChange(cmd, "compacted", func(api *client.Client, ctx context.Context, topic names.Topic) error {
		defer spin(cmd.ErrOrStderr(), "Compacting")()
		if err := api.Compact(ctx, topic); err != nil {
			return err
		}
		for {
			switch last, err := api.Compaction(ctx, topic); {
			case err != nil || last.Status == client.CompactionSuccess:
				return err
			case last.Status == client.CompactionError:
				return fmt.Errorf("compacting %s: %s", topic, last.LastError)
			case last.Status != client.CompactionRunning:
				return fmt.Errorf("%s moved to another broker before it was compacted; try again", topic)
			}
			if err := sleep(ctx, compactionPoll); err != nil {
				return err
			}
		}
	})
}
