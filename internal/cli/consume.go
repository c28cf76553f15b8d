package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/spf13/cobra"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func newConsumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's messages, one per line",
		Long: `Print a topic's payloads, each followed by a newline, until --count is reached or
Ctrl-C. If the topic does not exist yet, or the broker goes away, consume waits;
it misses nothing and prints nothing twice.

With --subscription, what has been printed is acknowledged, and the next run
continues after it; --from then only places a new subscription. Without it,
consume leaves no trace.`,
		Example: `  longhaul consume greetings
  longhaul consume acme/logs/web --subscription archive --count 1000 >> web.log
  longhaul consume acme/logs/web --from 15m`,
		Args: positional("TOPIC"),
	}
	subscription := cmd.Flags().StringP("subscription", "s", "", "`name` of a durable subscription, created if needed")
	count := cmd.Flags().Int64P("count", "n", 0, "stop after this `number` of messages (default: never)")
	from := addFromFlag(cmd)
	wait := addTimeoutFlag(cmd)
	cmd.Flags().Bool("json", false, "print each message as a line of JSON, with its id, time, key and properties")
	return remote(cmd, onTopic(func(cmd *cobra.Command, api *client.Client, topic names.Topic, _ []string) error {
		if cmd.Flags().Changed("count") && *count < 1 {
			return usagef("--count must be at least 1")
		}
		if cmd.Flags().Changed("subscription") {
			if err := names.CheckText("subscription", *subscription); err != nil {
				return err
			}
		}
		if _, err := api.NearestBroker(cmd.Context()); err != nil {
			return err
		}
		c := &consumption{
			api: api, topic: topic, subscription: *subscription, count: *count,
			from: *from, fromGiven: cmd.Flags().Changed("from"),
			wait: wait, out: cmd.OutOrStdout(), notices: cmd.ErrOrStderr(),
			places: map[names.Topic]*place{}, json: wantsJSON(cmd),
		}
		return c.run(cmd.Context())
	}))
}

const (
	// Output is written once it holds flushBytes or flushMessages, or its oldest
	// message has waited for flushDelay.
	flushBytes    = 256 << 10
	flushMessages = 4096
	flushDelay    = 2 * time.Millisecond
	// maxUnacked is how many written messages may wait for their turn to be acked.
	maxUnacked = 64 << 10
)

// consumption is one run of consume. It outlives its sessions with the broker.
// A message is buffered, then written, then acked, and its id is kept until the
// broker has confirmed the ack.
type consumption struct {
	api          *client.Client
	topic        names.Topic
	subscription string // "": read without acking
	count        int64  // 0: no limit
	from         startPoint
	fromGiven    bool
	json         bool
	wait         *patience
	out, notices io.Writer

	places   map[names.Topic]*place
	attached bool // there has been a session
	missing  bool // the user has been told that the topic does not exist

	printed  int64
	buffer   []byte
	buffered []receipt // of the messages in buffer
	unacked  []receipt // of written messages
	outErr   error
}

// place is how far one partition has been printed.
type place struct {
	// start is where reading begins, if there is no subscription.
	start client.MessageID
	// last is the id of the last message printed, or nil.
	last pulsar.MessageID
}

// advance moves past a message, and says whether it is new.
func (p *place) advance(id pulsar.MessageID) bool {
	if p.last != nil && compareIDs(id, p.last) <= 0 {
		return false
	}
	p.last = id
	p.start = client.MessageID{Ledger: id.LedgerID(), Entry: id.EntryID()}
	return true
}

func (c *consumption) run(ctx context.Context) error {
	grace, cancel := withGrace(ctx)
	defer cancel()
	for !c.finished(ctx) || len(c.unacked) > 0 {
		// A signal cuts waiting short, unless acks are owed.
		waiting := ctx
		if len(c.unacked) > 0 {
			waiting = grace
		}
		s, err := c.connect(waiting)
		if err == nil {
			err = c.use(ctx, grace, s)
			s.close()
		}
		if err == nil {
			continue
		}
		if len(c.unacked) > 0 {
			waiting = grace
		}
		if client.HasStatus(err, http.StatusNotFound) {
			err = c.awaitTopic(ctx, err)
		} else {
			err = c.wait.pause(waiting, err)
		}
		if err != nil && len(c.unacked) > 0 {
			return fmt.Errorf("%w\nThe next run may repeat up to %s", err, counted(len(c.unacked), "message"))
		}
		if err != nil && !errors.Is(err, errInterrupted) {
			return err
		}
	}
	if c.outErr == nil && c.printed < c.count {
		return fmt.Errorf("interrupted after %d of %d messages", c.printed, c.count)
	}
	return c.outErr
}

// finished says whether there is nothing more to print.
func (c *consumption) finished(ctx context.Context) bool {
	return c.count > 0 && c.printed == c.count || c.outErr != nil || ctx.Err() != nil
}

// awaitTopic pauses for a topic that does not exist. Subscribing would create
// it, perhaps in another shape than a link is about to give it.
func (c *consumption) awaitTopic(ctx context.Context, reason error) error {
	c.wait.progressed()
	c.unacked = nil
	clear(c.places)
	if c.from == latest {
		c.from = earliest // whatever it will hold is new
	}
	if !c.missing {
		c.missing = true
		fmt.Fprintf(c.notices, "Waiting for the topic: %s\n", printable(reason.Error()))
	}
	return sleep(ctx, retryDelay)
}

// connect opens a session on all partitions of the topic.
func (c *consumption) connect(ctx context.Context) (*session, error) {
	broker, err := c.api.NearestBroker(ctx)
	if err != nil {
		return nil, err
	}
	partitions, err := partitionsOf(ctx, c.api, c.topic)
	if err != nil {
		return nil, err
	}
	c.missing = false
	for _, partition := range partitions {
		if c.places[partition] == nil {
			if err := c.locate(ctx, partition); err != nil {
				return nil, err
			}
		}
		if c.subscription != "" && len(c.unacked) == 0 {
			// No ack is in doubt, so whatever the subscription delivers is wanted.
			c.places[partition].last = nil
		}
	}
	if c.from == latest {
		c.from = earliest // for partitions that are added later
	}
	s, err := openSession(c.api, broker, c.subscription, partitions, c.places, c.notices)
	if err != nil {
		// After a reconnect, the holder may be our own last session.
		if !c.attached && refusedWith(err, "ConsumerBusy") {
			err = finalError{fmt.Errorf("subscription %q has another consumer; stop it, or choose another --subscription", c.subscription)}
		}
		return nil, err
	}
	c.attached = true
	go s.watchPartitions(c.api, c.topic)
	return s, nil
}

// locate applies --from to a partition that this run has not seen before.
func (c *consumption) locate(ctx context.Context, partition names.Topic) error {
	start, err := c.from.resolve(ctx, c.api, partition)
	if err != nil {
		return err
	}
	// By default subscribing creates it, without a call to the owner's region.
	if c.subscription != "" && (c.fromGiven || start != client.Earliest) {
		err := c.api.CreateSubscription(ctx, partition, c.subscription, start)
		if err != nil && !client.HasStatus(err, http.StatusConflict) {
			return err
		}
		if err != nil && c.fromGiven {
			c.fromGiven = false
			fmt.Fprintf(c.notices, "Subscription %q exists, so it continues where it left off; --from only places a new one.\n", c.subscription)
		}
	}
	c.places[partition] = &place{start: start}
	return nil
}

// use prints from a session until the run is finished or the session fails.
func (c *consumption) use(ctx, grace context.Context, s *session) error {
	// Old acks go out on their own. In one request, the client would let a
	// redelivered part of a batch override the ack of the whole.
	if err := c.settle(grace, s); err != nil {
		return err
	}
	c.wait.progressed()
	err := c.print(ctx, s)
	c.flush()
	if err != nil {
		return err
	}
	return c.settle(grace, s)
}

// print takes messages, with one request of acks in flight beside it.
func (c *consumption) print(ctx context.Context, s *session) error {
	flushDue, due := time.NewTimer(flushDelay), true
	defer flushDue.Stop()
	for !c.finished(ctx) {
		if s.acking == 0 && len(c.unacked) > 0 {
			s.ack(c.unacked)
		}
		deliveries := s.deliveries
		if len(c.unacked) >= maxUnacked {
			deliveries = nil
		}
		select {
		case d := <-deliveries:
			if !due {
				due = true
				flushDue.Reset(flushDelay)
			}
			c.take(s, d)
			// The rest of a burst needs no full select.
			for n := len(deliveries); n > 0 && !c.finished(ctx); n-- {
				c.take(s, <-deliveries)
			}
		case <-flushDue.C:
			due = false
			c.flush()
		case err := <-s.acked:
			if err := c.confirm(s, err); err != nil {
				return err
			}
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-ctx.Done():
		}
	}
	return nil
}

// take buffers a message, unless it is a redelivery. Either way it will be acked.
func (c *consumption) take(s *session, d delivery) {
	if d.isLarge() {
		<-s.large
	}
	id := d.message.ID()
	if d.place.advance(id) {
		line := d.message.Payload()
		if c.json {
			line = describeMessage(d.message)
		}
		c.buffer = append(append(c.buffer, line...), '\n')
		c.printed++
	}
	if c.subscription != "" {
		c.buffered = append(c.buffered, receipt{partition: d.partition, id: id})
	}
	if len(c.buffer) >= flushBytes || len(c.buffered) >= flushMessages {
		c.flush()
	}
}

// describeMessage gives a message as JSON, in the form of topic peek. JSON holds
// only text, so the payload is in base64, and again as it is if it is UTF-8.
func describeMessage(m pulsar.Message) []byte {
	id := m.ID()
	value := struct {
		client.Message
		Text *string `json:"text,omitempty"`
	}{Message: client.Message{
		Topic: names.Topic(m.Topic()), ID: fmt.Sprintf("%d:%d", id.LedgerID(), id.EntryID()), Producer: m.ProducerName(),
		Published: m.PublishTime().UTC(), Properties: m.Properties(), Payload: append([]byte{}, m.Payload()...),
	}}
	if id.BatchSize() > 1 {
		value.ID += fmt.Sprintf(":%d", id.BatchIdx())
	}
	if m.Key() != "" {
		value.Key = new(m.Key())
	}
	if utf8.Valid(value.Payload) {
		value.Text = new(string(value.Payload))
	}
	line, _ := json.Marshal(value) // Only a year past 9999 fails, and PublishTime ends in 2262.
	return line
}

// flush writes the buffer, which holds only whole messages.
func (c *consumption) flush() {
	if len(c.buffer) > 0 {
		if _, err := c.out.Write(c.buffer); err != nil {
			c.outErr = fmt.Errorf("writing the output: %w", err)
		}
	}
	if c.outErr == nil {
		c.unacked = append(c.unacked, c.buffered...)
	}
	c.buffer, c.buffered = c.buffer[:0], c.buffered[:0]
}

// settle waits until the acks of all written messages are durable.
func (c *consumption) settle(ctx context.Context, s *session) error {
	for len(c.unacked) > 0 {
		if s.acking == 0 {
			s.ack(c.unacked)
		}
		select {
		case err := <-s.acked:
			if err := c.confirm(s, err); err != nil {
				return err
			}
		case <-ctx.Done():
			return errInterrupted
		}
	}
	return nil
}

// confirm takes the outcome of the acks that were in flight.
func (c *consumption) confirm(s *session, outcome error) error {
	if outcome == nil {
		c.unacked, s.acking = c.unacked[s.acking:], 0
	}
	return outcome
}
