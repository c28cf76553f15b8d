package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/perf"
)

// perfDuration ends a perf produce that was given no limit, before it fills a disk.
const perfDuration = 10 * time.Second

func newPerfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "perf",
		Short:   "Measure any server that speaks Pulsar's protocol",
		Example: "  longhaul perf produce load --count 1000000\n  longhaul perf consume load --count 1000000",
	}
	cmd.AddCommand(newPerfProduceCommand(), newPerfConsumeCommand())
	return cmd
}

func newPerfProduceCommand() *cobra.Command {
	var options perf.ProduceOptions
	size := byteSize(1024)
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Publish random messages, and report the acked rate and latency",
		Long: `Publish random messages, and report the acked rate and latency. With neither
--count nor --duration, it runs for 10 seconds.

With --rate, latency counts from when a message was due, however late it went out.
If a broker goes away, perf finds the new one and resends; the longest pause between
acks then tells how long the failover took.`,
		Example: "  longhaul perf produce load --size 1024 --count 1000000\n  longhaul perf produce load --topics 100 --rate 20000 --duration 1m --json",
		Args:    positional("TOPIC"),
	}
	cmd.Flags().Var(&size, "size", "bytes of random payload in each message")
	cmd.Flags().IntVar(&options.Batch, "batch", 1, "`messages` in each batch; 1 is unbatched")
	cmd.Flags().IntVar(&options.Keys, "keys", 0, "`number` of keys that messages, or batches, take in turn (default: no key)")
	cmd.Flags().Float64Var(&options.Rate, "rate", 0, "`messages` a second, over all topics (default: as many as the server takes)")
	return measuring(cmd, &options.Options, func(cmd *cobra.Command, api *client.Client, args []string) error {
		if options.Batch < 1 {
			return usagef("--batch must be at least 1")
		}
		if options.Count == 0 && options.Duration == 0 {
			options.Duration = perfDuration
		}
		options.Topic, options.Size = args[0], int(size)
		return runPerf(cmd, api, &options.Options, "Acked", func() (perf.Result, error) { return perf.Produce(cmd.Context(), options) })
	})
}

func newPerfConsumeCommand() *cobra.Command {
	var options perf.ConsumeOptions
	var from string
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Receive and ack messages, and report the rate and end-to-end latency",
		Long: `Receive and ack messages, and report the rate and end-to-end latency. With neither
--count nor --duration, it runs until Ctrl-C.

Latency counts from the send, by the producer's clock, so it includes any time that
a message spent in a backlog.`,
		Example: "  longhaul perf consume load --count 1000000\n  longhaul perf consume load --from latest --duration 1m --json",
		Args:    positional("TOPIC"),
	}
	cmd.Flags().StringVar(&options.Subscription, "subscription", "perf", "`name` of the subscription")
	cmd.Flags().StringVar(&from, "from", "earliest", "`where` a new subscription starts: earliest or latest")
	cmd.Flags().StringVar((*string)(&options.Type), "type", string(perf.Exclusive), "the subscription's `type`: exclusive, failover, shared or key-shared")
	return measuring(cmd, &options.Options, func(cmd *cobra.Command, api *client.Client, args []string) error {
		if from != "earliest" && from != "latest" {
			return usagef("--from must be earliest or latest, not %q", from)
		}
		options.Topic, options.Latest = args[0], from == "latest"
		return runPerf(cmd, api, &options.Options, "Received", func() (perf.Result, error) { return perf.Consume(cmd.Context(), options) })
	})
}

// measuring is reporting for a command that also takes the flags common to perf.
func measuring(cmd *cobra.Command, o *perf.Options, run remoteFunc) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&o.ServiceURL, "service-url", "", "pulsar:// or pulsar+ssl:// `URL` of any server; it may list several host:port, with commas (default: ask the node at --url)")
	flags.IntVar(&o.Topics, "topics", 1, "`number` of topics; several are named TOPIC-0, TOPIC-1 and so on")
	flags.IntVar(&o.Connections, "connections", 1, "`number` of connections to each broker")
	flags.Int64Var(&o.Count, "count", 0, "stop after this many `messages`, over all topics")
	flags.DurationVar(&o.Duration, "duration", 0, "stop after this long")
	flags.IntVar(&o.Window, "window", 0, "most `messages` in flight, over all connections (default: chosen to suit the load)")
	flags.DurationVar(&o.Silence, "silence", perf.DefaultSilence, "reconnect when a broker has been silent for this long")
	flags.DurationVar(&o.Timeout, "timeout", perf.DefaultTimeout, "fail after this long without progress")
	reporting(cmd, run)
	cmd.MarkFlagsMutuallyExclusive("url", "service-url")
	return cmd
}

// runPerf runs a measurement with progress on a terminal, and reports it. A run
// that fails part of the way is reported too.
func runPerf(cmd *cobra.Command, api *client.Client, o *perf.Options, verb string, measure func() (perf.Result, error)) error {
	if o.Topics < 1 || o.Connections < 1 {
		return usagef("--topics and --connections must be at least 1")
	}
	if !cmd.Flags().Changed("service-url") {
		broker, err := api.NearestBroker(cmd.Context())
		if err != nil {
			return err
		}
		if o.ServiceURL, err = serviceURLOf(api, broker); err != nil {
			return err
		}
	} else if !strings.HasPrefix(o.ServiceURL, perf.TLSScheme) && (cmd.Flags().Changed("tls-ca") || cmd.Flags().Changed("tls-cert")) {
		return usagef("--tls-ca and --tls-cert need a %s --service-url", perf.TLSScheme)
	}
	credentials := api.Credentials()
	o.TLS, o.AuthMethod, o.AuthData = credentials.TLS, credentials.Method, credentials.Secret
	screen, total := io.Discard, int64(-1)
	if isTerminal(cmd.ErrOrStderr()) {
		screen = cmd.ErrOrStderr()
	}
	if o.Count > 0 {
		total = o.Count
	}
	bar := progressbar.NewOptions64(total,
		progressbar.OptionSetWriter(screen), progressbar.OptionSetDescription(verb), progressbar.OptionShowCount(),
		progressbar.OptionShowIts(), progressbar.OptionSetItsString("msg"), progressbar.OptionSetSpinnerChangeInterval(0))
	o.Progress = func(messages int64) { _ = bar.Set64(messages) }
	result, err := measure()
	_ = bar.Clear()
	if errors.Is(err, perf.ErrOptions) {
		return usageError{err}
	}
	if err != nil && result.Messages == 0 {
		return err
	}
	return errors.Join(err, report(cmd, result, func(w io.Writer) {
		t, latency := newTable(w), result.Latency
		t.row(verb, fmt.Sprintf("%s (%s) in %.2f s", counted(result.Messages, "message"), humanize.Bytes(uint64(result.Bytes)), result.Seconds))
		t.row("Rate", fmt.Sprintf("%s messages/s, %s/s", humanize.Comma(int64(result.MessagesPerSecond)), humanize.Bytes(uint64(result.BytesPerSecond))))
		t.row("Latency", fmt.Sprintf("p50 %.2f ms, p90 %.2f, p99 %.2f, p99.9 %.2f, max %.2f", latency.P50, latency.P90, latency.P99, latency.P999, latency.Max))
		t.row("Longest pause", fmt.Sprintf("%.1f ms", result.LongestPause))
		if result.Reconnects > 0 {
			t.row("Reconnects", fmt.Sprintf("%d, with %s repeated", result.Reconnects, counted(result.Repeated, "message")))
		}
		t.end()
	}))
}
