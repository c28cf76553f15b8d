package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func newTopicCommand() *cobra.Command {
	return group("topic", "Manage topics",
		newTopicListCommand(), newTopicCreateCommand(), newTopicDescribeCommand(), newTopicStatsCommand(), newTopicPeekCommand(),
		newTopicSetCommand(), newGrantCommand(policy.OnTopic), newRevokeCommand(policy.OnTopic), newTopicGrowCommand(),
		newTopicWhereCommand(), newTopicMoveCommand(), newTopicPinCommand(), newTopicUnpinCommand(), newTopicUnloadCommand(),
		newTopicCompactCommand(), newTopicOffloadCommand(), newTopicTerminateCommand(), newTopicTrimCommand(), newTopicTruncateCommand(), newTopicDeleteCommand())
}

// onTopic adapts the body of a command whose first argument is a topic. It
// passes on the arguments after that.
func onTopic(run func(*cobra.Command, *client.Client, names.Topic, []string) error) remoteFunc {
	return func(cmd *cobra.Command, api *client.Client, args []string) error {
		topic, err := names.ParseTopic(args[0])
		if err != nil {
			return err
		}
		return run(cmd, api, topic, args[1:])
	}
}

func newTopicListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list [NAMESPACE]",
		Short:   "List the topics of a namespace (default public/default)",
		Example: "  longhaul topic list acme/orders",
		Args:    positional("[NAMESPACE]"),
	}, func(cmd *cobra.Command, api *client.Client, args []string) (err error) {
		ns := names.DefaultNamespace
		if len(args) > 0 {
			if ns, err = names.ParseNamespace(args[0]); err != nil {
				return err
			}
		}
		topics, err := listTopics(cmd.Context(), api, ns)
		if err != nil {
			return err
		}
		return reportNames(cmd, topics)
	})
}

func newTopicCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create TOPIC",
		Short:   "Create a topic",
		Example: "  longhaul topic create acme/orders/new --partitions 4\n  longhaul topic create acme/audit/orders --shadow-of acme/orders/new",
		Args:    positional("TOPIC"),
	}
	partitions := cmd.Flags().Int("partitions", 0, "`number` of partitions (default: a plain topic)")
	shadowOf := cmd.Flags().String("shadow-of", "", "make it a read-only name for this `topic`, with subscriptions of its own")
	cmd.MarkFlagsMutuallyExclusive("partitions", "shadow-of")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if *partitions < 0 {
			return usagef("--partitions cannot be negative")
		}
		if cmd.Flags().Changed("shadow-of") {
			source, err := names.ParseTopic(*shadowOf)
			if err != nil {
				return fmt.Errorf("--shadow-of: %w", err)
			}
			if err := api.CreateShadowTopic(cmd.Context(), topic, source); err != nil {
				return err
			}
		} else if err := api.CreateTopic(cmd.Context(), topic, *partitions); err != nil {
			return err
		}
		return reportChange(cmd, "Topic", topic, "created")
	}))
}

func newTopicDescribeCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "describe TOPIC",
		Short:   "Show a topic's size, policies, producers and subscriptions",
		Example: "  longhaul topic describe greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		d, err := describeTopic(cmd.Context(), api, topic)
		if err != nil {
			return err
		}
		if d.Source, err = api.SourceOf(cmd.Context(), topic); err != nil {
			return err
		}
		if d.ShadowTopics, err = api.ShadowTopics(cmd.Context(), topic); err != nil {
			return err
		}
		whole, _ := topic.SplitPartition()
		// Only administrators may see the policies.
		policies, err := api.Policies(cmd.Context(), client.OfTopic(whole))
		if err == nil {
			d.Policies = &policies
		} else if !client.HasStatus(err, http.StatusForbidden) && !client.HasStatus(err, http.StatusUnauthorized) {
			return err
		}
		return report(cmd, d, func(w io.Writer) {
			t := newTable(w)
			t.row("Topic", topic)
			if d.Source != "" {
				t.row("Shadow of", d.Source)
			}
			for _, name := range d.ShadowTopics {
				t.row("Shadow topic", name)
			}
			if d.Partitions > 0 {
				t.row("Partitions", d.Partitions)
			}
			t.row("Stored", fmt.Sprintf("%s in %s", byteSize(d.Bytes), counted(d.Entries, "entry")))
			policyRows(t, policies)
			for _, p := range d.Producers {
				t.row("Producer", p)
			}
			t.end()
			if len(d.Subscriptions) > 0 {
				fmt.Fprintln(w)
				printSubscriptions(w, d.Subscriptions)
			}
		})
	}))
}

func newTopicDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete TOPIC",
		Short:   "Delete a topic with its messages and subscriptions",
		Example: "  longhaul topic delete greetings",
		Args:    positional("TOPIC"),
	}
	force := cmd.Flags().Bool("force", false, "delete it even if clients are connected, it has shadow topics, or links have yet to copy it")
	everywhere := cmd.Flags().Bool("everywhere", false, "delete it in every cluster that its routes name, even if it is in use there")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		remove := api.DeleteTopic
		if *everywhere {
			remove = api.DeleteEverywhere
		}
		if err := remove(cmd.Context(), topic, *force); err != nil {
			return adviseForce(err)
		}
		return reportChange(cmd, "Topic", topic, "deleted")
	}))
}

// adviseForce adds advice to the refusal to delete something that is in use.
func adviseForce(err error) error {
	if client.HasStatus(err, http.StatusPreconditionFailed) && !strings.Contains(err.Error(), "--force") {
		return fmt.Errorf("%w\nStop the clients first, or add --force", err)
	}
	return err
}

// listTopics names each topic of a namespace once, however many partitions it has.
func listTopics(ctx context.Context, api *client.Client, ns names.Namespace) ([]names.Topic, error) {
	topics, err := api.Topics(ctx, ns)
	for i, topic := range topics {
		topics[i], _ = topic.SplitPartition()
	}
	slices.Sort(topics)
	return slices.Compact(topics), err
}

// partitionsOf returns the logs of a topic: itself, or its partitions.
func partitionsOf(ctx context.Context, api *client.Client, topic names.Topic) ([]names.Topic, error) {
	n, err := api.Partitions(ctx, topic)
	return client.Partitioning{Partitions: n}.Logs(topic), err
}

type topicDescription struct {
	Name          names.Topic               `json:"name"`
	Partitions    int                       `json:"partitions"`
	Entries       uint64                    `json:"entries"`
	Bytes         int64                     `json:"bytes"`
	Producers     []clientDescription       `json:"producers"`
	Subscriptions []subscriptionDescription `json:"subscriptions"`
	Source        names.Topic               `json:"source,omitempty"`
	ShadowTopics  []names.Topic             `json:"shadow_topics,omitempty"`
	Policies      *client.Policies          `json:"policies,omitempty"`
}

type subscriptionDescription struct {
	Name         string              `json:"name"`
	Type         string              `json:"type"`
	Durable      bool                `json:"durable"`
	Backlog      uint64              `json:"backlog_entries"`
	BacklogBytes int64               `json:"backlog_bytes"`
	Unacked      int64               `json:"unacked_messages"`
	Delayed      uint64              `json:"delayed_entries"`
	Properties   map[string]string   `json:"properties,omitempty"`
	Consumers    []clientDescription `json:"consumers"`
	Home         string              `json:"home,omitempty"`
}

type clientDescription struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Region  string `json:"region,omitempty"`
	Relay   string `json:"relay,omitempty"`
}

func (c clientDescription) String() string {
	text := c.Name + " at " + c.Address
	if c.Region != "" {
		text += " in " + c.Region
	}
	if c.Relay != "" {
		text += ", relayed by " + c.Relay
	}
	return text
}

func describeTopic(ctx context.Context, api *client.Client, topic names.Topic) (topicDescription, error) {
	stats, partitions, err := statsOf(ctx, api, topic)
	d := topicDescription{
		Name: topic, Partitions: partitions, Entries: stats.Entries, Bytes: stats.StorageSize,
		Producers: []clientDescription{}, Subscriptions: []subscriptionDescription{},
	}
	for _, p := range stats.Publishers {
		d.Producers = append(d.Producers, clientDescription{Name: p.Name, Address: p.Address, Region: p.Region, Relay: p.Relay})
	}
	for _, name := range slices.Sorted(maps.Keys(stats.Subscriptions)) {
		s := stats.Subscriptions[name]
		sub := subscriptionDescription{
			Name: name, Type: s.Type, Durable: s.Durable, Home: s.Home, Properties: s.Properties, Consumers: []clientDescription{},
			Backlog: s.Backlog, BacklogBytes: s.BacklogSize, Unacked: s.Unacked, Delayed: s.Delayed,
		}
		for _, c := range s.Consumers {
			sub.Consumers = append(sub.Consumers, clientDescription{Name: c.Name, Address: c.Address, Region: c.Region})
		}
		d.Subscriptions = append(d.Subscriptions, sub)
	}
	return d, err
}
