package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	// prefetch is the most messages that are asked for ahead, over all partitions.
	// The protocol has no way to ask in bytes, but the client keeps a consumer's
	// queue near its memory limit of 64 MiB. It does not do that for readers.
	prefetch = 4096
	// handOver is how many messages fit in the channel from a consumer, which the
	// client's memory limit does not cover.
	handOver = 32
	// Only one message over largePayload at a time waits to be printed.
	largePayload = 64 << 10
	// partitionCheck is how often a session looks for new partitions.
	partitionCheck = 2 * time.Second
)

// session is consume's attachment to all partitions of a topic. It delivers each
// partition without a gap, and ends at the first broken connection.
//
// The client could reconnect by itself, but it then drops the messages that it
// holds, and does not always get them again: a reader resumes after the batch
// that it was handing out, and a consumer that reconnects twice in a row gets no
// second redelivery. So nothing is taken from it once it has lost a connection.
type session struct {
	client     pulsar.Client
	ctx        context.Context // ends with the session, and holds the cause
	end        context.CancelCauseFunc
	partitions int
	consumers  []pulsar.Consumer // by partition; none without a subscription
	deliveries chan delivery
	large      chan struct{} // holds a token while a large message is in deliveries

	acking int        // how many acks are in flight
	acked  chan error // their outcome
}

type delivery struct {
	message   pulsar.Message
	partition int
	place     *place
}

func (d delivery) isLarge() bool { return len(d.message.Payload()) > largePayload }

// receipt is what it takes to ack a message, also in a later session.
type receipt struct {
	partition int
	id        pulsar.MessageID
}

func openSession(api *client.Client, broker client.Node, subscription string, partitions []names.Topic, places map[names.Topic]*place, notices io.Writer) (*session, error) {
	c, err := newRegionalClient(api, broker, newClientLog(func(id any) {
		fmt.Fprintf(notices, "Skipped an entry that the client cannot read (%v): an empty message outside a batch, or a damaged one.\n", id)
	}))
	if err != nil {
		return nil, finalError{err}
	}
	s := &session{client: c, partitions: len(partitions), deliveries: make(chan delivery, 256), large: make(chan struct{}, 1), acked: make(chan error, 1)}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	for i, partition := range partitions {
		next, err := s.attach(partition, subscription, places[partition])
		if err != nil {
			s.close()
			return nil, err
		}
		go s.pump(next, delivery{partition: i, place: places[partition]})
	}
	return s, nil
}

// attach opens a consumer or a reader, and returns its way to receive.
func (s *session) attach(partition names.Topic, subscription string, at *place) (func(context.Context) (pulsar.Message, error), error) {
	// The client asks for a backoff when a connection breaks, before it drops
	// anything. It gives no other sign.
	broken := func() backoff.Policy {
		s.end(errors.New("the connection was closed"))
		return steadyBackoff{}
	}
	queue := max(prefetch/s.partitions, 16)
	if start := at.start; subscription == "" {
		reader, err := s.client.CreateReader(pulsar.ReaderOptions{
			Topic:             string(partition),
			StartMessageID:    pulsar.NewMessageID(start.Ledger, start.Entry, -1, -1), // just before the entry's first message
			ReceiverQueueSize: queue,
			BackoffPolicyFunc: broken,
		})
		if err == nil {
			return reader.Next, nil
		}
		if start != client.Earliest && refusedWith(err, "NotAllowedError") {
			*at = place{start: client.Earliest} // the topic has been replaced
			return s.attach(partition, subscription, at)
		}
		return nil, err
	}
	consumer, err := s.client.Subscribe(pulsar.ConsumerOptions{
		Topic:                             string(partition),
		SubscriptionName:                  subscription,
		SubscriptionInitialPosition:       pulsar.SubscriptionPositionEarliest,
		Type:                              pulsar.Exclusive,
		ReceiverQueueSize:                 queue,
		MessageChannel:                    make(chan pulsar.ConsumerMessage, handOver),
		EnableAutoScaledReceiverQueueSize: true,
		AckWithResponse:                   true,
		EnableBatchIndexAcknowledgment:    true,
		AckGroupingOptions:                &pulsar.AckGroupingOptions{MaxSize: 1},
		MaxReconnectToBroker:              new(uint(0)),
		BackOffPolicyFunc:                 broken,
	})
	if err != nil {
		return nil, err
	}
	s.consumers = append(s.consumers, consumer)
	return consumer.Receive, nil
}

// pump passes on one partition's messages until the session ends.
func (s *session) pump(next func(context.Context) (pulsar.Message, error), d delivery) {
	for {
		var err error
		if d.message, err = next(s.ctx); err != nil || s.ctx.Err() != nil {
			s.end(err)
			return
		}
		if d.isLarge() {
			select {
			case s.large <- struct{}{}:
			case <-s.ctx.Done():
				return
			}
		}
		select {
		case s.deliveries <- d:
		case <-s.ctx.Done():
			return
		}
	}
}

// watchPartitions ends the session when the topic has gained partitions.
func (s *session) watchPartitions(api *client.Client, topic names.Topic) {
	for sleep(s.ctx, partitionCheck) == nil {
		if n, err := api.Partitions(s.ctx, topic); err == nil && n > s.partitions {
			s.end(errors.New("the topic has new partitions"))
		}
	}
}

// ack starts to ack messages, one by one and not cumulatively, so that nothing
// unprinted is ever covered. The outcome arrives on s.acked.
func (s *session) ack(receipts []receipt) {
	s.acking = len(receipts)
	go func() {
		ids := make([][]pulsar.MessageID, len(s.consumers))
		for _, r := range receipts {
			if r.partition < len(ids) { // else the topic was replaced by a smaller one
				ids[r.partition] = append(ids[r.partition], r.id)
			}
		}
		var acks errgroup.Group
		for i, consumer := range s.consumers {
			if len(ids[i]) > 0 {
				acks.Go(func() error { return firstAckError(consumer.AckIDList(ids[i])) })
			}
		}
		s.acked <- acks.Wait()
	}()
}

// firstAckError reduces the client's error, which lists every id, to its cause.
func firstAckError(err error) error {
	if each, ok := errors.AsType[pulsar.AckError](err); ok {
		for _, cause := range each {
			if refusedWith(cause, "NotAllowedError") {
				return nil // the ids are of a topic that has since been replaced
			}
			return fmt.Errorf("acknowledging: %w", cause)
		}
	}
	return err
}

func (s *session) close() {
	s.end(nil)
	closePulsarClient(s.client)
}

// compareIDs orders the messages of one partition.
func compareIDs(a, b pulsar.MessageID) int {
	return cmp.Or(cmp.Compare(a.LedgerID(), b.LedgerID()), cmp.Compare(a.EntryID(), b.EntryID()), cmp.Compare(a.BatchIdx(), b.BatchIdx()))
}
