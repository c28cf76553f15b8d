package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
)

func newTopicPinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pin TOPIC --node NODE | --region REGION",
		Short: "Keep a topic's owner on a node or in a region",
		Long: `Keep a topic's owner on a node or in a region. It moves there within seconds.
While no broker there can take it, it is served elsewhere and then returns.
A partitioned topic is pinned whole; name TOPIC-partition-N to pin one partition.`,
		Example: "  longhaul topic pin greetings --region west",
		Args:    positional("TOPIC"),
	}
	var pin navigator.Pin
	cmd.Flags().StringVar(&pin.Node, "node", "", "the `node` that is to own the topic")
	cmd.Flags().StringVar(&pin.Region, "region", "", "the `region` whose brokers may own it")
	cmd.MarkFlagsMutuallyExclusive("node", "region")
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if pin == (navigator.Pin{}) {
			return usagef("give --node NODE or --region REGION; 'longhaul map' lists both")
		}
		if err := api.Pin(cmd.Context(), topic, pin); err != nil {
			return err
		}
		return report(cmd, struct {
			Pinned names.Topic `json:"pinned"`
			navigator.Pin
		}{topic, pin}, func(w io.Writer) {
			fmt.Fprintf(w, "Topic %s is pinned to %s.\n", printable(string(topic)), printable(formatPin(pin)))
		})
	}))
}

func newTopicUnpinCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "unpin TOPIC",
		Short:   "Let the scheduler place a pinned topic again",
		Example: "  longhaul topic unpin greetings",
		Args:    positional("TOPIC"),
	}, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if err := api.Unpin(cmd.Context(), topic); err != nil {
			return err
		}
		return reportChange(cmd, "Topic", topic, "unpinned")
	}))
}

func newMapPinsCommand() *cobra.Command {
	return reporting(&cobra.Command{
		Use:     "pins",
		Short:   "List the pinned topics",
		Example: "  longhaul map pins",
		Args:    positional(),
	}, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		pins, err := api.Pins(cmd.Context())
		if err != nil {
			return err
		}
		return report(cmd, pins, func(w io.Writer) {
			if len(pins) == 0 {
				fmt.Fprintln(w, "No topic is pinned. 'longhaul topic pin' pins one.")
				return
			}
			t := newTable(w, "TOPIC", "PINNED TO", "OBSTACLE")
			for _, p := range pins {
				t.row(shortTopic(string(p.Topic)), formatPin(p.Pin), cmp.Or(p.Broken, none))
			}
			t.end()
		})
	})
}

func formatPin(pin navigator.Pin) string {
	if pin.Node != "" {
		return "node " + pin.Node
	}
	return "region " + pin.Region
}
