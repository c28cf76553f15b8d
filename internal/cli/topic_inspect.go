package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	maxPeek = 1000
	// shownPayload is how much of a payload fits in a table.
	shownPayload = 200
)

// statsOf returns the stats of a plain topic, or the sum of those of its partitions.
func statsOf(ctx context.Context, api *client.Client, topic names.Topic) (stats client.TopicStats, partitions int, err error) {
	if partitions, err = api.Partitions(ctx, topic); err != nil {
		return stats, 0, err
	} else if partitions == 0 {
		stats, err = api.Stats(ctx, topic)
		return stats, 0, err
	}
	sum, err := api.PartitionedStats(ctx, topic)
	return sum.TopicStats, partitions, err
}

func newTopicStatsCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "stats TOPIC",
		Short:   "Show a topic's rates and backlogs",
		Long:    "Show a topic's rates and backlogs. Rates cover the last 10 to 20 seconds.\nWith --json it prints Pulsar's topic stats.",
		Example: "  longhaul topic stats greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		s, _, err := statsOf(cmd.Context(), api, topic)
		if err != nil {
			return err
		}
		return report(cmd, s, func(w io.Writer) { printStats(w, topic, s) })
	}))
}

func printStats(w io.Writer, topic names.Topic, s client.TopicStats) {
	t := newTable(w)
	t.row("Topic", topic)
	t.row("In", formatFlow(s.RateIn, s.ThroughputIn))
	t.row("Out", formatFlow(s.RateOut, s.ThroughputOut))
	t.row("Stored", fmt.Sprintf("%s in %s", byteSize(s.StorageSize), counted(s.Entries, "entry")))
	if s.OffloadedSize > 0 {
		t.row("Of that in S3", byteSize(s.OffloadedSize))
	}
	if s.BacklogAge >= 0 {
		t.row("Backlog", fmt.Sprintf("%s, %v old, for %s", byteSize(s.BacklogSize), time.Duration(s.BacklogAge)*time.Second, s.BacklogSubscription))
	}
	for _, p := range s.Publishers {
		t.row("Producer "+p.Name, formatFlow(p.RateIn, p.ThroughputIn))
	}
	for _, cluster := range slices.Sorted(maps.Keys(s.Replication)) {
		link := s.Replication[cluster]
		state := "not connected"
		if link.Connected {
			state = "out " + formatFlow(link.RateOut, link.ThroughputOut) + "; in " + formatFlow(link.RateIn, link.ThroughputIn)
		}
		t.row("Link "+cluster, state+"; "+counted(link.Backlog, "entry")+" behind")
	}
	t.end()
	if len(s.Subscriptions) == 0 {
		return
	}
	fmt.Fprintln(w)
	t = newTable(w, "SUBSCRIPTION", "CONSUMERS", "OUT", "BACKLOG ENTRIES", "BACKLOG SIZE", "UNACKED", "DELAYED", "EXPIRED")
	for _, name := range slices.Sorted(maps.Keys(s.Subscriptions)) {
		sub := s.Subscriptions[name]
		t.row(name, len(sub.Consumers), formatFlow(sub.RateOut, sub.ThroughputOut), sub.Backlog, byteSize(sub.BacklogSize), sub.Unacked, sub.Delayed, sub.Expired)
	}
	t.end()
}

func formatFlow(messages, bytes float64) string {
	return fmt.Sprintf("%s msg/s, %s/s", humanize.CommafWithDigits(messages, 1), humanize.IBytes(uint64(bytes)))
}

func newTopicPeekCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "peek TOPIC",
		Short: "Show messages without consuming them",
		Long: "Show messages without consuming them, partition by partition.\n" +
			"The table shortens and escapes payloads. With --json they are whole, in base64.",
		Example: "  longhaul topic peek greetings --from 10m\n  longhaul topic peek greetings --subscription audit --count 3",
		Args:    positional("TOPIC"),
	}
	subscription := cmd.Flags().StringP("subscription", "s", "", "show only what this `subscription` has not acknowledged")
	count := cmd.Flags().IntP("count", "n", 10, "most messages to show, up to 1000")
	from := addFromFlag(cmd)
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if *count < 1 || *count > maxPeek {
			return usagef("--count must be from 1 to %d; 'longhaul consume' prints more", maxPeek)
		}
		partitions, err := partitionsOf(cmd.Context(), api, topic)
		if err != nil {
			return err
		}
		messages := []client.Message{}
		for i := 0; i < len(partitions) && len(messages) < *count; i++ {
			more, err := api.Browse(cmd.Context(), partitions[i], *subscription, int64(*from), *count-len(messages))
			if err != nil {
				return err
			}
			messages = append(messages, more...)
		}
		return report(cmd, messages, func(w io.Writer) { printMessages(w, messages) })
	}))
}

func printMessages(w io.Writer, messages []client.Message) {
	if len(messages) == 0 {
		fmt.Fprintln(w, "No messages.")
		return
	}
	t := newTable(w, "PARTITION", "ID", "PUBLISHED", "KEY", "PROPERTIES", "PAYLOAD")
	for _, m := range messages {
		partition, key, payload := none, none, "(null)"
		if _, index := m.Topic.SplitPartition(); index >= 0 {
			partition = strconv.Itoa(index)
		}
		if m.Key != nil {
			key = *m.Key
		}
		switch {
		case m.Unreadable != "":
			payload = "(" + m.Unreadable + ")"
		case len(m.Payload) > shownPayload:
			payload = fmt.Sprintf("%q... (%s)", m.Payload[:shownPayload], byteSize(len(m.Payload)))
		case m.Payload != nil:
			payload = strconv.Quote(string(m.Payload))
		}
		t.row(partition, m.ID, m.Published.Local().Format(time.RFC3339), key, formatProperties(m.Properties), payload)
	}
	t.end()
}

func formatProperties(properties map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(properties)) {
		pairs = append(pairs, key+"="+properties[key])
	}
	return cmp.Or(strings.Join(pairs, ","), none)
}
