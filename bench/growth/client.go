package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// window is the messages that a client has in flight.
const window = 8192

// client is a connection with one producer or one consumer, for what package perf
// does not do: delays, keys, chosen acks, and lying idle without a goroutine.
// A message's payload starts with its number.
type client struct {
	socket net.Conn
	reader *wire.Reader
	frame  wire.Frame
	// out and acks are written before the next read.
	out  []byte
	acks []wire.ID
	// sent is the producer's next sequence id.
	sent uint64
}

// dial connects, and registers what the command describes. The connection ends with the trial.
func (t *trial) dial(register *pb.Command) (*client, error) {
	service, route := reach.Service{}, reach.Route{Address: t.address}
	connect, err := service.Connect("longhaul-growth", route)
	if err != nil {
		return nil, err
	}
	socket, err := service.Dial(t.ctx, route, time.Minute)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(t.ctx, func() { _ = socket.Close() })
	c := &client{socket: socket, reader: wire.NewReader(socket), out: wire.AppendCommand(nil, connect)}
	if err := c.expect(pb.Command_CONNECTED); err != nil {
		return nil, err
	}
	if c.out = wire.AppendCommand(c.out, register); register.Producer != nil {
		return c, c.expect(pb.Command_PRODUCER_SUCCESS)
	}
	return c, c.expect(pb.Command_SUCCESS)
}

func producerOf(topic string) *pb.Command {
	return &pb.Command{Type: pb.Command_PRODUCER.Enum(), Producer: &pb.Producer{Topic: &topic, ProducerId: new(uint64), RequestId: new(uint64(1))}}
}

func consumerOf(topic string, kind pb.Subscribe_Type) *pb.Command {
	return &pb.Command{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: &pb.Subscribe{
		Topic: &topic, Subscription: new("growth"), Type: &kind, InitialPosition: pb.Subscribe_EARLIEST.Enum(), ConsumerId: new(uint64), RequestId: new(uint64(1)),
	}}
}

func (c *client) flush() (err error) {
	if len(c.acks) > 0 {
		c.out, c.acks = (&wire.Ack{IDs: c.acks}).Append(c.out), c.acks[:0]
	}
	if len(c.out) > 0 {
		_, err = c.socket.Write(c.out)
		c.out = c.out[:0]
	}
	return err
}

// expect reads the next frame other than a PING, which must be of the given type.
func (c *client) expect(kind pb.Command_Type) error {
	for {
		switch {
		case !c.reader.Next(&c.frame):
			if err := c.flush(); err != nil {
				return err
			} else if err := c.reader.Fill(); err != nil {
				return err
			}
		case c.frame.Type == kind:
			return nil
		case c.frame.Type == pb.Command_PING:
			c.out = wire.AppendPong(c.out)
		default:
			command, err := c.frame.Decode()
			return errors.Join(fmt.Errorf("the node sent {%v} in place of %v", command, kind), err)
		}
	}
}

// publish sends the messages [first, first+count), and waits for their receipts.
// adorn, if set, adds to the metadata of each.
func (c *client) publish(first, count int, adorn func(n int, m *pb.Metadata)) error {
	payload, base := make([]byte, small), c.sent
	m := &pb.Metadata{ProducerName: new("growth"), SequenceId: &c.sent, PublishTime: new(uint64)}
	for acked := range count {
		for n := int(c.sent - base); n < min(count, acked+window); n++ {
			if *m.PublishTime = uint64(time.Now().UnixMilli()); adorn != nil {
				adorn(first+n, m)
			}
			metadata, err := m.MarshalVT()
			if err != nil {
				return err
			}
			binary.BigEndian.PutUint64(payload, uint64(first+n))
			send := wire.Send{Sequence: c.sent, Messages: 1}
			c.out = wire.AppendEntry(send.Append(c.out, wire.EntrySize(metadata, payload)), metadata, payload)
			c.sent++
		}
		var receipt wire.Receipt
		if err := c.expect(pb.Command_SEND_RECEIPT); err != nil {
			return err
		} else if err := receipt.Parse(c.frame.Body); err != nil {
			return err
		} else if due := base + uint64(acked); receipt.Sequence != due {
			return fmt.Errorf("the receipt of message %d came when %d was due", receipt.Sequence, due)
		}
	}
	return nil
}

// consume receives so many messages, none before its time, and acks those for
// which take says so. It grants no permit beyond them.
func (c *client) consume(count int, take func(n int) (ack bool, err error)) error {
	var message wire.Message
	var e wire.Entry
	for received, granted := 0, 0; received < count; received++ {
		if more := min(count, received+window) - granted; more > 0 && granted-received <= window/2 {
			c.out, granted = (&wire.Flow{Permits: uint32(more)}).Append(c.out), granted+more
		}
		if err := c.expect(pb.Command_MESSAGE); err != nil {
			return err
		}
		if err := errors.Join(message.Parse(c.frame.Body), e.Parse(c.frame.Payload), e.Verify()); err != nil {
			return err
		}
		m, err := entry.ParseMetadata(e.Data)
		if err != nil || len(e.Payload) != small {
			return errors.Join(fmt.Errorf("a message of %d bytes was never sent", len(e.Payload)), err)
		}
		n := int(binary.BigEndian.Uint64(e.Payload))
		if m.DeliverAt > 0 && m.DeliverAt > time.Now().UnixMilli() {
			return fmt.Errorf("message %d came before its time", n)
		}
		if ack, err := take(n); err != nil {
			return err
		} else if ack {
			c.acks = append(c.acks, wire.ID{Ledger: message.ID.Ledger, Entry: message.ID.Entry, Partition: -1})
		}
	}
	return c.flush()
}

// sync returns once the node has acted on all that was sent.
func (c *client) sync() error {
	c.out = wire.AppendPing(c.out)
	return c.expect(pb.Command_PONG)
}

// redeliver asks again for all that the consumer has not acked.
func (c *client) redeliver() {
	c.out = wire.AppendCommand(c.out, &pb.Command{Type: pb.Command_REDELIVER_UNACKNOWLEDGED_MESSAGES.Enum(), Redeliver: &pb.Redeliver{ConsumerId: new(uint64)}})
}
