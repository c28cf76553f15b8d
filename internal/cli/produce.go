package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	// maxPendingLines bounds the lines in flight. The client also bounds their
	// bytes, at 64 MiB.
	maxPendingLines = 20_000
	batchDelay      = 5 * time.Millisecond
	// watchInterval is how often produce looks at its progress.
	watchInterval = 20 * time.Millisecond
)

func newProduceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "produce TOPIC [FILE]",
		Short: "Publish each line of a file or of standard input as a message",
		Long: `Publish each line of a file or of standard input as a message, byte for byte and
in order. A topic that does not exist is created. If the broker goes away, produce
waits for it and carries on. The exit code is 0 only when every line is acknowledged.

Order exists only within a partition, so on a partitioned topic all lines go to
partition 0. To use another, name it: TOPIC-partition-3.

A byte order mark and the CR of a Windows line end stay in the payload, and produce
says so. --text leaves them out, and turns UTF-16 into UTF-8.`,
		Example: "  echo hello | longhaul produce greetings\n  longhaul produce acme/logs/web access.log\n  longhaul produce orders export.csv --text",
		Args:    positional("TOPIC", "[FILE]"),
	}
	wait := addTimeoutFlag(cmd)
	splitter := addSplitFlags(cmd)
	return reporting(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, args []string) error {
		input := cmd.InOrStdin()
		if len(args) > 0 && args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			input = file
		}
		broker, err := api.NearestBroker(cmd.Context())
		if err != nil {
			return err
		}
		p := &publisher{split: splitter(), wait: wait, log: newClientLog(nil), bar: newProduceBar(input, cmd.ErrOrStderr())}
		c, err := newRegionalClient(api, broker, p.log)
		if err != nil {
			return err
		}
		defer closePulsarClient(c)
		if err := p.open(cmd.Context(), c, topic); err != nil {
			return fmt.Errorf("cannot publish to %s: %w", topic, err)
		}
		began := time.Now()
		err = p.publish(cmd.Context(), input)
		return p.conclude(cmd, topic, time.Since(began), err)
	}))
}

// newProduceBar shows acknowledged bytes on a terminal, unless someone is
// typing the input there.
func newProduceBar(input io.Reader, stderr io.Writer) *progressbar.ProgressBar {
	size := int64(-1)
	if file, ok := input.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			size = info.Size()
		}
	}
	if !isTerminal(stderr) || isTerminal(input) {
		stderr = io.Discard
	}
	return progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(stderr), progressbar.OptionSetDescription("acknowledged"),
		progressbar.OptionShowBytes(true), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0))
}

// publisher sends lines through one producer. That keeps unacknowledged frames
// and resends them after a reconnect; the broker stores each once.
type publisher struct {
	producer pulsar.Producer
	split    splitFunc
	wait     *patience
	log      *clientLog
	bar      *progressbar.ProgressBar

	sent, acked, ackedBytes atomic.Int64
	// failure is the first send that failed. Lines count as acknowledged only
	// until then, so that they are always a prefix of the input.
	failure atomic.Pointer[error]
}

func (p *publisher) open(ctx context.Context, c pulsar.Client, topic names.Topic) error {
	for {
		partitions, err := c.TopicPartitions(string(topic))
		if err == nil {
			p.producer, err = c.CreateProducer(pulsar.ProducerOptions{
				Topic:                   partitions[0],
				Name:                    "cli-" + rand.Text(),
				SendTimeout:             -1, // a timeout would drop some lines and send later ones
				MaxPendingMessages:      maxPendingLines,
				BatchingMaxPublishDelay: batchDelay,
				BackOffPolicyFunc:       newSteadyBackoff,
			})
		}
		if err == nil {
			p.wait.progressed()
			return nil
		}
		if refusedWith(err, "TopicNotFound") {
			return fmt.Errorf("%w\nCheck with 'longhaul namespace list' that %s exists. If it creates no topics by itself, use 'longhaul topic create'", err, topic.Namespace())
		}
		if err := p.wait.pause(ctx, err); err != nil {
			return err
		}
	}
}

// publish sends the input and waits for the acknowledgements. If the input
// fails or a signal comes, it still waits for those of the lines already sent.
func (p *publisher) publish(ctx context.Context, input io.Reader) error {
	grace, cancel := withGrace(ctx)
	defer cancel()
	sending, stop := context.WithCancel(ctx)
	defer stop()
	inputEnded := make(chan error, 1)
	go func() { inputEnded <- p.send(sending, stop, input) }()

	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var (
		interrupted = ctx.Done()
		ended       bool
		outcome     error
		acked       int64
	)
	for {
		select {
		case outcome = <-inputEnded:
			ended, inputEnded, interrupted = true, nil, nil
		case <-interrupted:
			ended, inputEnded, interrupted, outcome = true, nil, nil, errInterrupted
		case <-grace.Done():
			return errInterrupted
		case <-ticker.C:
		}
		if failure := p.failure.Load(); failure != nil {
			return *failure
		}
		before := acked
		acked = p.acked.Load()
		idle := acked == p.sent.Load()
		if acked > before || idle {
			p.wait.progressed()
			p.log.lastError.Store(nil)
			_ = p.bar.Set64(p.ackedBytes.Load() + acked) // fails only past the end of a file that grew
		} else if err := p.wait.stalled(p.stallReason()); err != nil {
			return err
		}
		if ended && idle {
			return outcome
		}
	}
}

func (p *publisher) stallReason() error {
	if err := p.log.lastError.Load(); err != nil && *err != nil {
		return *err
	}
	return errors.New("it does not acknowledge")
}

// send hands each line to the producer, until ctx ends. A failed send calls stop.
func (p *publisher) send(ctx context.Context, stop func(), input io.Reader) (err error) {
	defer func() {
		// When a reconnect finds the namespace gone, the client closes the
		// producer's channel under a send that is in progress.
		if r := recover(); r != nil {
			if e, ok := r.(runtime.Error); !ok || e.Error() != "send on closed channel" {
				panic(r)
			}
			err = pulsar.ErrProducerClosed
			p.failure.CompareAndSwap(nil, &err)
		}
	}()
	done := func(_ pulsar.MessageID, m *pulsar.ProducerMessage, err error) {
		switch {
		case err == nil && p.failure.Load() == nil:
			p.ackedBytes.Add(int64(len(m.Payload)))
			p.acked.Add(1)
		case errors.Is(err, context.Canceled) || errors.Is(err, pulsar.ErrContextExpired):
			p.sent.Add(-1) // the last line, which never left
		case err != nil:
			failure := err
			p.failure.CompareAndSwap(nil, &failure)
			stop()
		}
	}
	return p.split(input, func(line []byte) error {
		p.sent.Add(1)
		p.producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: line}, done)
		if ctx.Err() != nil {
			return errInterrupted
		}
		return nil
	})
}

// conclude says how much was published, whether or not it was all.
func (p *publisher) conclude(cmd *cobra.Command, topic names.Topic, took time.Duration, err error) error {
	_ = p.bar.Clear() // cosmetic
	acked, bytes := p.acked.Load(), p.ackedBytes.Load()
	lines := counted(acked, "line")
	if wantsJSON(cmd) {
		value := map[string]any{"topic": topic, "messages": acked, "bytes": bytes, "seconds": took.Seconds(), "complete": err == nil}
		err = errors.Join(err, report(cmd, value, nil))
	} else if err == nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "Published %s (%s) to %s in %s.\n", lines, byteSize(bytes), printable(string(topic)), took.Round(time.Millisecond))
	}
	if err == nil {
		return nil
	}
	if unsure := p.sent.Load() - acked; unsure > 0 {
		return fmt.Errorf("%w\nAcknowledged: the first %s. Of the next %s, some may be stored too", err, lines, counted(unsure, "line"))
	}
	return fmt.Errorf("%w\nAcknowledged: the first %s. Nothing after that was sent", err, lines)
}
