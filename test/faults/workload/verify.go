package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"

	"github.com/longhaul-mq/longhaul/test/faults/check"
)

// Verify stops sending, reads every log back through a new client of the given
// brokers, lets the subscriptions drain, and returns all findings. What is not
// done by the context's deadline, which it must have, is a finding too.
func (w *Workload) Verify(ctx context.Context, serviceURL string) check.Findings {
	if err := w.verify(ctx, serviceURL); err != nil {
		w.Report(check.Stalled, "%v", err)
	}
	return w.Findings()
}

// flush stops sending, and waits for the answers.
func (w *Workload) flush(ctx context.Context) {
	w.stopSending()
	w.sending.Wait()
	// Producers that are stuck get half the time, so that the logs are still read.
	deadline, _ := ctx.Deadline()
	flushing, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	defer cancel()
	for _, p := range w.producers {
		err := retryEvery(flushing, pollEvery, func() error {
			if pending := p.pending.Load(); pending > 0 {
				return fmt.Errorf("%s: %d sends from %s have no answer", p.topic.Name, pending, p.site.Region)
			}
			return nil
		})
		if err != nil {
			w.Report(check.Stalled, "%v", err)
		}
	}
}

func (w *Workload) verify(ctx context.Context, serviceURL string) error {
	w.flush(ctx)
	client, err := connect(serviceURL)
	if err != nil {
		return err
	}
	defer client.Close()
	errs := make([]error, len(w.logs))
	var reading sync.WaitGroup
	for i, l := range w.logs {
		reading.Go(func() {
			if err := l.readBack(ctx, client); err != nil {
				errs[i] = fmt.Errorf("%s: read it back: %w", l.name, err)
			}
		})
	}
	reading.Wait()
	if err := errors.Join(errs...); err != nil || len(w.Findings()) > 0 {
		return err // The subscriptions of a broken log may never drain.
	}
	w.drain(ctx)
	return nil
}

// drain judges the subscriptions, once they have had the final logs.
func (w *Workload) drain(ctx context.Context) {
	for _, l := range w.logs {
		_ = retryEvery(ctx, pollEvery, func() error { // Finish names what is missing.
			if !l.history.Drained() {
				return errors.New("not drained")
			}
			return nil
		})
		l.history.Finish()
	}
}

// readBack ends the log with one more message, and reads up to that. So where
// the log ends is not taken on trust.
func (l *log) readBack(ctx context.Context, client pulsar.Client) error {
	last, acked := l.history.Producer("the last").Send(keys[0])
	messages, err := l.endWith(ctx, client, &pulsar.ProducerMessage{Payload: last, Key: keys[0]}, acked)
	if err != nil {
		return err
	}
	for _, m := range messages {
		l.history.Holds(m)
	}
	l.history.Compare()
	return nil
}

// endWith publishes a message, and returns the log up to and with it.
func (l *log) endWith(ctx context.Context, client pulsar.Client, last *pulsar.ProducerMessage, acked func(check.ID)) (messages []check.Message, _ error) {
	if err := l.publish(ctx, client, last, acked); err != nil {
		return nil, err
	}
	err := retry(ctx, func() (err error) { messages, err = l.readUpTo(ctx, client, last.Payload, false); return err })
	return messages, err
}

// publish sends one message with a producer of its own.
func (l *log) publish(ctx context.Context, client pulsar.Client, m *pulsar.ProducerMessage, acked func(check.ID)) error {
	var producer pulsar.Producer
	err := retry(ctx, func() (err error) {
		producer, err = client.CreateProducer(pulsar.ProducerOptions{
			Topic: l.name, DisableBatching: true, SendTimeout: -1, BackOffPolicyFunc: newSteadyBackoff,
		})
		return err
	})
	if err != nil {
		return err
	}
	id, err := producer.Send(ctx, m)
	if err == nil {
		acked(idOf(id))
	}
	return err
}

// readUpTo reads over one connection, or fails: a reader that reconnects may
// repeat or skip messages by the client's own doing.
func (l *log) readUpTo(ctx context.Context, client pulsar.Client, last []byte, compacted bool) ([]check.Message, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reader, err := client.CreateReader(pulsar.ReaderOptions{
		Topic: l.name, StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: compacted,
		BackoffPolicyFunc: func() backoff.Policy {
			cancel()
			return steadyBackoff{}
		},
	})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	var messages []check.Message
	for {
		m, err := reader.Next(ctx)
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, fmt.Errorf("after %d messages: %w", len(messages), err)
		}
		if messages = append(messages, messageOf(m)); bytes.Equal(m.Payload(), last) {
			return messages, nil
		}
	}
}
