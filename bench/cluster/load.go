package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/demo"
	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	// patience bounds every wait for the cluster.
	patience = time.Minute
	// setUpConcurrency is how many topics are opened or checked at one time.
	setUpConcurrency = 200
)

// stream is one topic's numbered messages.
type stream struct {
	topic    names.Topic
	producer pulsar.Producer

	mu      sync.Mutex
	sent    int
	acks    []ack
	failure error
}

type ack struct{ sent, acked time.Time }

// load is a client with a producer on each of some topics.
type load struct {
	client  pulsar.Client
	streams []*stream
	stop    func()
}

// openLoad creates producers through a client that knows only the given nodes.
func openLoad(topics int, nodes ...*demo.Node) (*load, error) {
	var hosts []string
	for _, n := range nodes {
		hosts = append(hosts, strings.TrimPrefix(n.ServiceURL, "pulsar://"))
	}
	client, err := pulsar.NewClient(pulsar.ClientOptions{URL: "pulsar://" + strings.Join(hosts, ","), Logger: pulsarlog.DefaultNopLogger()})
	if err != nil {
		return nil, err
	}
	l := &load{client: client, stop: func() {}}
	for i := range topics {
		l.streams = append(l.streams, &stream{topic: names.Topic(fmt.Sprintf("persistent://public/default/load-%d", i))})
	}
	err = l.each(func(s *stream) (err error) {
		s.producer, err = client.CreateProducer(pulsar.ProducerOptions{Topic: string(s.topic), DisableBatching: true})
		return err
	})
	return l, err
}

func (l *load) each(action func(*stream) error) error {
	var group errgroup.Group
	group.SetLimit(setUpConcurrency)
	for _, s := range l.streams {
		group.Go(func() error {
			if err := action(s); err != nil {
				return fmt.Errorf("%s: %w", s.topic, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// close waits only briefly for a client whose brokers may be gone.
func (l *load) close() {
	var closing sync.WaitGroup
	closed, done := context.WithTimeout(context.Background(), patience/4)
	go func() {
		defer done()
		l.stop()
		for _, s := range l.streams {
			closing.Go(s.producer.Close)
		}
		closing.Wait()
		l.client.Close()
	}()
	<-closed.Done()
}

// start has every topic publish at an interval, whether or not acks come.
func (l *load) start(ctx context.Context, every time.Duration) {
	running, cancel := context.WithCancel(ctx)
	var publishing sync.WaitGroup
	l.stop = func() { cancel(); publishing.Wait() }
	for i, s := range l.streams {
		publishing.Go(func() {
			time.Sleep(every * time.Duration(i) / time.Duration(len(l.streams)))
			for tick := time.Tick(every); running.Err() == nil; <-tick {
				s.send(ctx)
			}
		})
	}
}

func (s *stream) payload(number int) string { return fmt.Sprintf("%s %060d", s.topic, number) }

func (s *stream) send(ctx context.Context) {
	s.mu.Lock()
	number, sent := s.sent, time.Now()
	s.sent++
	s.mu.Unlock()
	s.producer.SendAsync(ctx, &pulsar.ProducerMessage{Payload: []byte(s.payload(number))}, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil {
			s.acks = append(s.acks, ack{sent, time.Now()})
		} else if s.failure == nil {
			s.failure = fmt.Errorf("message %d failed: %w", number, err)
		}
	})
}

// await waits until a condition holds of the stream, unless a send fails.
func (s *stream) await(ctx context.Context, holds func() bool) error {
	return await(ctx, 50*time.Millisecond, func() (bool, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return holds(), s.failure
	})
}

func await(ctx context.Context, every time.Duration, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("still waiting after %v", patience))
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := sleep(ctx, every); err != nil {
			return err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	if !alarm.Sleep(ctx, d) {
		return context.Cause(ctx)
	}
	return nil
}

// resumedAfter waits until every topic has the ack of a message that was sent
// after a moment, and gives the time until the last of them had. Acks that were
// already under way do not count.
func (l *load) resumedAfter(ctx context.Context, moment time.Time) (longest time.Duration, _ error) {
	for _, s := range l.streams {
		err := s.await(ctx, func() bool {
			for _, a := range s.acks {
				if a.sent.After(moment) {
					longest = max(longest, a.acked.Sub(moment))
					return true
				}
			}
			return false
		})
		if err != nil {
			return 0, fmt.Errorf("wait for an ack on %s: %w", s.topic, err)
		}
	}
	return longest, nil
}

// longestPause is the longest that a topic waited for its next ack, between two
// moments, while it had a message outstanding. The load must have finished.
func (l *load) longestPause(from, to time.Time) (longest time.Duration) {
	for _, s := range l.streams {
		for i := 1; i < len(s.acks); i++ {
			if a := s.acks[i]; a.acked.After(from) && a.sent.Before(to) {
				longest = max(longest, min(a.acked.Sub(s.acks[i-1].acked), a.acked.Sub(a.sent)))
			}
		}
	}
	return longest
}

// finish stops publishing, waits for every ack, and checks that each topic holds
// exactly its messages, in order.
func (l *load) finish(ctx context.Context) error {
	l.stop()
	return l.each(func(s *stream) error {
		if err := s.await(ctx, func() bool { return len(s.acks) == s.sent }); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		// Any further copy of a message comes before this one.
		s.send(ctx)
		reader, err := l.client.CreateReader(pulsar.ReaderOptions{Topic: string(s.topic), StartMessageID: pulsar.EarliestMessageID()})
		if err != nil {
			return err
		}
		defer reader.Close()
		for number := range s.sent {
			message, err := reader.Next(ctx)
			if err != nil {
				return fmt.Errorf("read message %d of %d: %w", number, s.sent, err)
			}
			if string(message.Payload()) != s.payload(number) {
				return fmt.Errorf("in the place of message %d is %q", number, message.Payload())
			}
		}
		if reader.HasNext() {
			return fmt.Errorf("there are more than the %d messages that were sent", s.sent)
		}
		return s.await(ctx, func() bool { return len(s.acks) == s.sent })
	})
}
