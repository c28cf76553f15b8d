package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func newSubscriptionResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset TOPIC SUBSCRIPTION --to POSITION",
		Short: "Move a subscription back or forward",
		Long: "Move a subscription back or forward. All messages from there on are delivered, acknowledged or not,\n" +
			"and its consumers reconnect. A message id is for a plain topic or one partition.",
		Example: "  longhaul subscription reset greetings audit --to 90m\n  longhaul subscription reset greetings audit --to 12:40",
	}
	to := cmd.Flags().String("to", "", "`position`: earliest, latest, a time (2026-03-01T12:00:00Z), an age (90m) or an id from 'topic peek'")
	return onSubscription(cmd, func(cmd *cobra.Command, api *client.Client, topic names.Topic, name string) (err error) {
		var at startPoint
		if id, ok := parseMessageID(*to); ok {
			err = api.ResetTo(cmd.Context(), topic, name, id)
		} else if err = at.Set(*to); err != nil {
			return usagef("--to: %v, or a message id such as 12:40", err)
		} else {
			err = api.ResetToTime(cmd.Context(), topic, name, int64(at))
		}
		if err != nil {
			return err
		}
		return reportChange(cmd, "Subscription", name, "reset")
	})
}

// parseMessageID reads ledger:entry, or ledger:entry:index.
func parseMessageID(text string) (id client.Position, ok bool) {
	parts := strings.Split(text, ":")
	if len(parts) == 2 {
		parts = append(parts, "-1")
	} else if len(parts) != 3 {
		return id, false
	}
	var err1, err2, err3 error
	id.Ledger, err1 = strconv.ParseInt(parts[0], 10, 64)
	id.Entry, err2 = strconv.ParseInt(parts[1], 10, 64)
	id.BatchIndex, err3 = strconv.Atoi(parts[2])
	return id, errors.Join(err1, err2, err3) == nil
}

func newSubscriptionSkipCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "skip TOPIC SUBSCRIPTION",
		Short:   "Acknowledge the next entries of a plain topic or one partition, unseen",
		Example: "  longhaul subscription skip greetings audit --count 3",
	}
	count := cmd.Flags().Int64P("count", "n", 1, "`number` of entries, each a message or a whole batch")
	return onSubscription(cmd, func(cmd *cobra.Command, api *client.Client, topic names.Topic, name string) error {
		if *count < 1 {
			return usagef("--count must be at least 1")
		}
		if err := api.Skip(cmd.Context(), topic, name, *count); err != nil {
			return err
		}
		return reportChange(cmd, "Subscription", name, "advanced")
	})
}

func newSubscriptionClearCommand() *cobra.Command {
	return onSubscription(&cobra.Command{
		Use:     "clear TOPIC SUBSCRIPTION",
		Short:   "Acknowledge a subscription's whole backlog, unseen",
		Example: "  longhaul subscription clear greetings audit",
	}, func(cmd *cobra.Command, api *client.Client, topic names.Topic, name string) error {
		if err := api.ClearBacklog(cmd.Context(), topic, name); err != nil {
			return err
		}
		return reportChange(cmd, "Subscription", name, "cleared")
	})
}

func newSubscriptionExpireCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "expire TOPIC SUBSCRIPTION --older-than AGE",
		Short:   "Acknowledge a subscription's old messages, unseen",
		Example: "  longhaul subscription expire greetings audit --older-than 12h",
	}
	age := cmd.Flags().String("older-than", "", "an `age` such as 90s, 12h or 7d")
	return onSubscription(cmd, func(cmd *cobra.Command, api *client.Client, topic names.Topic, name string) error {
		seconds, err := parseTime(*age, time.Second)
		if err != nil {
			return usagef("--older-than: %v", err)
		}
		if err := api.Expire(cmd.Context(), topic, name, int64(seconds)); err != nil {
			return err
		}
		return reportChange(cmd, "Subscription", name, "advanced")
	})
}
