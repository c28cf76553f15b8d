package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul-mq/longhaul/bench/peers"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// workers is how many topics are being worked on at a time.
	workers = 2048
	// lanes is the connections to each broker.
	lanes = 32
	// patience bounds the attempts for one topic.
	patience     = 3 * time.Minute
	payloadBytes = 100
)

// client speaks to a cluster about very many topics, which go by number. Unlike the
// official clients it has no goroutine for each, and tries again without backing off.
type client struct {
	ctx context.Context
	// seeds are where lookups start.
	seeds []string
	ids   atomic.Uint64
	lanes [lanes]lane
}

type lane struct {
	mu    sync.Mutex
	conns map[reach.Route]*conn
}

// producer is attached to a topic.
type producer struct {
	*conn
	id, sequence uint64
	name         string
}

func topicName(topic int) names.Topic {
	return names.Topic(fmt.Sprint("persistent://public/default/device-", topic))
}

// payloadOf is what every message of a topic holds.
func payloadOf(topic int) string { return fmt.Sprintf("%0*d", payloadBytes, topic) }

// each runs a job for the topics [from, to).
func (c *client) each(from, to int, job func(topic int) error) error {
	group, ctx := errgroup.WithContext(c.ctx)
	var taken atomic.Int64
	for range workers {
		group.Go(func() error {
			for ctx.Err() == nil {
				topic := from + int(taken.Add(1)) - 1
				if topic >= to {
					return nil
				} else if err := job(topic); err != nil {
					return fmt.Errorf("%s: %w", topicName(topic), err)
				}
			}
			return ctx.Err()
		})
	}
	return group.Wait()
}

func (c *client) connect(topic int, to reach.Route) (*conn, error) {
	l := &c.lanes[topic%lanes]
	l.mu.Lock()
	defer l.mu.Unlock()
	if known := l.conns[to]; known != nil && known.ctx.Err() == nil {
		return known, nil
	} else if l.conns == nil {
		l.conns = map[reach.Route]*conn{}
	}
	opened, err := dial(c.ctx, to)
	l.conns[to] = opened
	return opened, err
}

// lookup returns a connection to the broker that serves a topic.
func (c *client) lookup(topic int) (*conn, error) {
	seed := reach.Route{Address: c.seeds[topic%len(c.seeds)]}
	route, err := reach.Service{}.Lookup(topicName(topic), seed, func(at reach.Route, command func(uint64) *pb.Command) (*pb.Command, error) {
		to, err := c.connect(topic, at)
		if err != nil {
			return nil, err
		}
		id := c.ids.Add(1)
		return to.request(id, command(id))
	})
	if err != nil {
		return nil, err
	}
	return c.connect(topic, route)
}

// start attaches a producer at the broker that find gives, and has one message acknowledged.
func (c *client) start(topic int, find func(topic int) (*conn, error)) (p producer, err error) {
	try := func(context.Context) (err error) {
		if p.conn, err = find(topic); err != nil {
			return err
		}
		p.id, p.sequence = c.ids.Add(1), 0
		reply, err := p.request(p.id, &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: &pb.Producer{
			Topic: new(string(topicName(topic))), ProducerId: new(p.id), RequestId: new(p.id),
		}})
		if err != nil {
			return err
		}
		p.name = reply.GetProducerSuccess().GetName()
		return p.publish(topic)
	}
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	err = peers.Retry(ctx, try)
	return p, err
}

func (p *producer) publish(topic int) error {
	metadata, err := proto.Marshal(&pb.Metadata{ProducerName: &p.name, SequenceId: &p.sequence, PublishTime: new(uint64(time.Now().UnixMilli()))})
	if err != nil {
		return err
	}
	send, payload := wire.Send{Producer: p.id, Sequence: p.sequence, Messages: 1}, []byte(payloadOf(topic))
	p.sequence++
	return p.ask(p.id, wire.AppendEntry(send.Append(nil, wire.EntrySize(metadata, payload)), metadata, payload)).err
}

func (p *producer) leave() error {
	_, err := p.request(p.id, &pb.Command{Type: pb.Command_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CloseProducer{ProducerId: &p.id, RequestId: &p.id}})
	return err
}

// readBack checks a topic's first message.
func (c *client) readBack(topic int) error {
	to, err := c.lookup(topic)
	if err != nil {
		return err
	}
	id := c.ids.Add(1)
	if _, err := to.request(id, &pb.Command{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: &pb.Subscribe{
		Topic: new(string(topicName(topic))), Subscription: new(fmt.Sprint("check-", id)), Type: pb.Subscribe_EXCLUSIVE.Enum(),
		Durable: new(false), InitialPosition: pb.Subscribe_EARLIEST.Enum(), ConsumerId: &id, RequestId: &id,
	}}); err != nil {
		return err
	}
	defer time.AfterFunc(patience, func() { to.close(fmt.Errorf("%s delivered no message", topicName(topic))) }).Stop()
	if message := to.ask(id, (&wire.Flow{Consumer: id, Permits: 1}).Append(nil)); message.err != nil {
		return message.err
	} else if message.payload != payloadOf(topic) {
		return fmt.Errorf("its first message is %q", message.payload)
	}
	_, err = to.request(id, &pb.Command{Type: pb.Command_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CloseConsumer{ConsumerId: &id, RequestId: &id}})
	return err
}

// activate starts a producer on each of the first topics.
func (c *client) activate(count int, find func(topic int) (*conn, error), acked func()) ([]producer, error) {
	producers := make([]producer, count)
	return producers, c.each(0, count, func(topic int) (err error) {
		if producers[topic], err = c.start(topic, find); err == nil {
			acked()
		}
		return err
	})
}

// sample reads back so many topics, spread evenly over those below a number.
func (c *client) sample(below int) error {
	count := min(sampleSize, below)
	return c.each(0, count, func(i int) error { return c.readBack(i * below / count) })
}
