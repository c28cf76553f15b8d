package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/perf"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	topic     = "persistent://public/default/growth"
	topicPath = "/admin/v2/persistent/public/default/growth"
	// The sizes of payloads. Small ones show the cost of bookkeeping best.
	small = 100
	large = 1024
	// parallel is how many calls a workload has under way, where each waits for the disk.
	parallel = 256
)

// dimension is something that a node may hold much of.
type dimension struct {
	name, message string
	sizes         []int
	run           func(*trial) error
}

var dimensions = []dimension{
	{"topics", "1 KB published unbatched, to the topics in turn", []int{1000, 10_000, 100_000}, (*trial).topics},
	{"consumed-topics", "the same, and delivered and acked", []int{1000, 10_000}, (*trial).consumedTopics},
	{"backlog", "one published, and the oldest delivered and acked", []int{500_000, 5_000_000}, (*trial).backlog},
	{"subscriptions", "one delivered to one of the subscriptions, and acked", []int{10, 100}, (*trial).fanOut},
	{"idle-subscriptions", "one published, delivered and acked beside subscriptions without consumers", []int{1000, 10_000}, (*trial).idleSubscriptions},
	{"keys", "one published, delivered by its key and acked, among so many keys", []int{10_000, 100_000}, (*trial).keys},
	{"holes", "one published, delivered and acked behind unacked ones", []int{100_000, 1_000_000}, (*trial).holes},
	{"filled-holes", "one of those holes delivered again and acked", []int{100_000, 1_000_000}, (*trial).filledHoles},
	{"delayed", "one published with a short delay, delivered and acked, while others wait a day", []int{100_000, 1_000_000}, (*trial).delayed},
	{"connections", "one published on one connection, and delivered and acked on another", []int{1500, 15_000}, (*trial).connections},
}

// together runs work for 0 to n-1, so many at a time. The first error ends the trial's
// connections, which the other calls may be waiting on.
func (t *trial) together(n, limit int, work func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() error {
			err := work(i)
			if err != nil {
				t.fail(err)
			}
			return err
		})
	}
	if group.Wait() != nil {
		return context.Cause(t.ctx)
	}
	return nil
}

func (t *trial) both(first, second func() error) error {
	return t.together(2, 2, func(i int) error { return []func() error{first, second}[i]() })
}

// produce publishes messages that start with their number, from first on.
func (t *trial) produce(load perf.Options, size, first int) error {
	payload := make([]byte, size)
	_, err := perf.Produce(t.ctx, perf.ProduceOptions{Options: load, Size: size, Payload: func(n int64) []byte {
		binary.BigEndian.PutUint64(payload, uint64(first)+uint64(n))
		return payload
	}})
	return err
}

// drain receives the messages from 0 on, and checks that each topic has its own in order.
func (t *trial) drain(load perf.Options, subscription string) error {
	topics := uint64(load.Topics)
	seen := make([]uint64, topics)
	_, err := perf.Consume(t.ctx, perf.ConsumeOptions{Options: load, Subscription: subscription, Check: func(payload []byte) error {
		n := binary.BigEndian.Uint64(payload)
		if due := seen[n%topics]*topics + n%topics; n != due {
			return fmt.Errorf("message %d came when %d was due", n, due)
		}
		seen[n%topics]++
		return nil
	}})
	return err
}

// spread is a load on all the topics. The measurement starts once each has had two messages.
func (t *trial) spread(messages int) perf.Options {
	load := t.load(t.size, 2*t.size+messages)
	load.Progress = t.progress(2*int64(t.size), load.Count)
	return load
}

func (t *trial) topics() error { return t.produce(t.spread(t.messages), large, 0) }

func (t *trial) consumedTopics() error {
	consumed := t.spread(t.messages / 2)
	published := t.load(t.size, int(consumed.Count))
	// The consumers must be there first, or they would read a backlog.
	return t.both(func() error { return t.drain(consumed, "growth") }, func() error {
		if err := t.awaitConsumers(t.size); err != nil {
			return err
		}
		return t.produce(published, large, 0)
	})
}

func (t *trial) backlog() error {
	if err := t.subscribe("growth"); err != nil {
		return err
	} else if err := t.produce(t.load(1, t.size), small, 0); err != nil {
		return err
	}
	load := t.load(1, min(t.messages/2, t.size))
	return t.timed(int(load.Count), func() error {
		return t.both(func() error { return t.produce(load, small, t.size) }, func() error { return t.drain(load, "growth") })
	})
}

func (t *trial) subscribe(name string) error {
	_, err := t.request(http.MethodPut, topicPath+"/subscription/"+name, "")
	return err
}

func (t *trial) fanOut() error {
	load := t.load(1, max(5*t.messages/t.size, 1))
	return t.both(func() error {
		err := t.together(t.size, t.size, func(i int) error { return t.drain(load, strconv.Itoa(i)) })
		t.note(load.Count * int64(t.size))
		return err
	}, func() error {
		if err := t.awaitConsumers(t.size); err != nil {
			return err
		}
		t.note(0)
		return t.produce(load, small, 0)
	})
}

func (t *trial) idleSubscriptions() error {
	if err := t.together(t.size, parallel, func(i int) error { return t.subscribe(strconv.Itoa(i)) }); err != nil {
		return err
	}
	p, err := t.pair(pb.Subscribe_EXCLUSIVE)
	if err != nil {
		return err
	}
	return t.timed(t.messages, func() error { return p.pass(0, t.messages, nil) })
}

func (t *trial) keys() error {
	p, err := t.pair(pb.Subscribe_KEY_SHARED)
	if err != nil {
		return err
	}
	return t.timed(t.messages, func() error {
		return p.pass(0, t.messages, func(n int, m *pb.Metadata) { m.PartitionKey = new(strconv.Itoa(n % t.size)) })
	})
}

// pair is a producer and a consumer on the trial's topic.
type pair struct {
	*trial
	producer, consumer *client
}

func (t *trial) pair(kind pb.Subscribe_Type) (p pair, err error) {
	p.trial = t
	if p.consumer, err = t.dial(consumerOf(topic, kind)); err == nil {
		p.producer, err = t.dial(producerOf(topic))
	}
	return p, err
}

// pass publishes the messages [first, first+count), and receives and acks each once.
func (p pair) pass(first, count int, adorn func(int, *pb.Metadata)) error {
	take := once(first, count)
	return p.both(func() error { return p.producer.publish(first, count, adorn) }, func() error { return p.consumer.consume(count, take) })
}

// once acks each of the messages [first, first+count), and fails for any other or a repeat.
func once(first, count int) func(int) (bool, error) {
	seen := make([]atomic.Bool, count)
	return func(n int) (bool, error) {
		if n < first || n >= first+count || seen[n-first].Swap(true) {
			return false, fmt.Errorf("message %d was not due", n)
		}
		return true, nil
	}
}

// makeHoles leaves the even ones of twice as many messages unacked. That is over
// the default limits on unacked messages, so it lifts them.
func (t *trial) makeHoles() (pair, error) {
	for _, limit := range []string{"Consumer", "Subscription"} {
		if _, err := t.request(http.MethodPost, "/admin/v2/namespaces/public/default/maxUnackedMessagesPer"+limit, "0"); err != nil {
			return pair{}, err
		}
	}
	p, err := t.pair(pb.Subscribe_SHARED)
	if err != nil {
		return p, err
	}
	if err := t.both(func() error { return p.producer.publish(0, 2*t.size, nil) }, func() error {
		return p.consumer.consume(2*t.size, func(n int) (bool, error) { return n%2 == 1, nil })
	}); err != nil {
		return p, err
	}
	return p, p.consumer.sync()
}

// fillHoles has the holes delivered again, and nothing else.
func (p pair) fillHoles() error {
	p.consumer.redeliver()
	take := once(0, p.size)
	if err := p.consumer.consume(p.size, func(n int) (bool, error) {
		if n%2 == 1 {
			return false, fmt.Errorf("message %d came again after its ack", n)
		}
		return take(n / 2)
	}); err != nil {
		return err
	}
	return p.consumer.sync()
}

func (t *trial) holes() error {
	p, err := t.makeHoles()
	if err != nil {
		return err
	} else if err := t.timed(t.messages, func() error { return p.pass(2*t.size, t.messages, nil) }); err != nil {
		return err
	}
	return p.fillHoles()
}

func (t *trial) filledHoles() error {
	p, err := t.makeHoles()
	if err != nil {
		return err
	}
	return t.timed(t.size, p.fillHoles)
}

func (t *trial) delayed() error {
	p, err := t.pair(pb.Subscribe_SHARED)
	if err != nil {
		return err
	}
	// after spreads the delays over a span, in no order.
	after := func(least, span time.Duration) func(int, *pb.Metadata) {
		return func(n int, m *pb.Metadata) {
			m.DeliverAt = new(int64(m.GetPublishTime()) + least.Milliseconds() + int64(n)*7919%span.Milliseconds())
		}
	}
	if err := p.producer.publish(0, t.size, after(24*time.Hour, time.Hour)); err != nil {
		return err
	}
	// Once a message behind them has come, the dispatcher has seen them all.
	if err := p.pass(t.size, 1, nil); err != nil {
		return err
	}
	return t.timed(t.messages, func() error { return p.pass(t.size+1, t.messages, after(50*time.Millisecond, 200*time.Millisecond)) })
}

// connections gives half of them a producer and half a consumer, a hundred to a topic.
// In each round every producer sends a message, and every consumer takes one.
func (t *trial) connections() error {
	pairs := make([]pair, t.size/2)
	if err := t.together(len(pairs), parallel, func(i int) (err error) {
		name := fmt.Sprint(topic, "-", i/50)
		if pairs[i].consumer, err = t.dial(consumerOf(name, pb.Subscribe_SHARED)); err == nil {
			pairs[i].producer, err = t.dial(producerOf(name))
		}
		return err
	}); err != nil {
		return err
	}
	rounds := max(t.messages/10/len(pairs), 1)
	take := once(0, rounds*len(pairs))
	for round := range rounds {
		t.note(int64(round * len(pairs)))
		if err := t.together(len(pairs), parallel, func(i int) error {
			if err := pairs[i].producer.publish(round*len(pairs)+i, 1, nil); err != nil {
				return err
			}
			return pairs[i].consumer.consume(1, take)
		}); err != nil {
			return err
		}
	}
	t.note(int64(rounds * len(pairs)))
	return nil
}
