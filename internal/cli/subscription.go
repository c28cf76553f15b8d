package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func newSubscriptionCommand() *cobra.Command {
	return group("subscription", "Manage subscriptions, which remember what has been consumed",
		newSubscriptionListCommand(), newSubscriptionCreateCommand(), newSubscriptionDescribeCommand(),
		newSubscriptionResetCommand(), newSubscriptionSkipCommand(), newSubscriptionClearCommand(), newSubscriptionExpireCommand(),
		newSubscriptionDeleteCommand())
}

// onSubscription returns a command whose arguments are a topic and a subscription.
func onSubscription(cmd *cobra.Command, run func(*cobra.Command, *client.Client, names.Topic, string) error) *cobra.Command {
	cmd.Args = positional("TOPIC", "SUBSCRIPTION")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, args []string) error {
		if err := names.CheckText("subscription", args[0]); err != nil {
			return err
		}
		return run(cmd, api, topic, args[0])
	}))
}

func newSubscriptionListCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "list TOPIC",
		Short:   "List the subscriptions of a topic",
		Example: "  longhaul subscription list greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		subscriptions, err := api.Subscriptions(cmd.Context(), topic)
		if err != nil {
			return err
		}
		return reportNames(cmd, subscriptions)
	}))
}

func newSubscriptionCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create TOPIC SUBSCRIPTION",
		Short:   "Create a subscription",
		Example: "  longhaul subscription create greetings audit --from latest",
	}
	from := addFromFlag(cmd)
	return onSubscription(cmd, func(cmd *cobra.Command, api *client.Client, topic names.Topic, name string) error {
		partitions, err := partitionsOf(cmd.Context(), api, topic)
		if err != nil {
			return err
		}
		created := false
		for _, partition := range partitions {
			start, err := from.resolve(cmd.Context(), api, partition)
			if err != nil {
				return err
			}
			err = api.CreateSubscription(cmd.Context(), partition, name, start)
			if err != nil && !client.HasStatus(err, http.StatusConflict) {
				return err
			}
			created = created || err == nil
		}
		if !created {
			return fmt.Errorf("subscription %q of %s already exists", name, topic)
		}
		return reportChange(cmd, "Subscription", name, "created")
	})
}

func newSubscriptionDescribeCommand() *cobra.Command {
	return onSubscription(&cobra.Command{
		Use:     "describe TOPIC SUBSCRIPTION",
		Short:   "Show a subscription's backlog and consumers",
		Example: "  longhaul subscription describe greetings audit",
	}, func(cmd *cobra.Command, api *client.Client, topic names.Topic, name string) error {
		d, err := describeTopic(cmd.Context(), api, topic)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(d.Subscriptions, func(s subscriptionDescription) bool { return s.Name == name })
		if i < 0 {
			return fmt.Errorf("%s has no subscription %q; 'longhaul subscription list' shows those it has", topic, name)
		}
		s := d.Subscriptions[i]
		return report(cmd, s, func(w io.Writer) {
			t := newTable(w)
			t.row("Subscription", s.Name)
			t.row("Type", s.Type)
			t.row("Durable", s.Durable)
			t.row("Backlog", counted(s.Backlog, "entry")+", "+byteSize(s.BacklogBytes).String())
			t.row("Unacknowledged", counted(s.Unacked, "message"))
			t.row("Delayed", counted(s.Delayed, "entry"))
			t.row("Properties", formatProperties(s.Properties))
			t.row("Home", cmp.Or(s.Home, none))
			for _, c := range s.Consumers {
				t.row("Consumer", c)
			}
			t.end()
		})
	})
}

func newSubscriptionDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "delete TOPIC SUBSCRIPTION",
		Short:   "Delete a subscription",
		Example: "  longhaul subscription delete greetings audit",
	}
	force := cmd.Flags().Bool("force", false, "delete it even if consumers are connected")
	return onSubscription(cmd, func(cmd *cobra.Command, api *client.Client, topic names.Topic, name string) error {
		if err := api.DeleteSubscription(cmd.Context(), topic, name, *force); err != nil {
			return adviseForce(err)
		}
		return reportChange(cmd, "Subscription", name, "deleted")
	})
}

func printSubscriptions(w io.Writer, subscriptions []subscriptionDescription) {
	t := newTable(w, "SUBSCRIPTION", "TYPE", "BACKLOG ENTRIES", "CONSUMERS", "HOME")
	for _, s := range subscriptions {
		t.row(s.Name, s.Type, s.Backlog, len(s.Consumers), cmp.Or(s.Home, none))
	}
	t.end()
}
