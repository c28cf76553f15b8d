package migrate

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	dialTimeout = 10 * time.Second
	// silence is how long a broker, which pings twice a minute, may say nothing.
	silence = 90 * time.Second
)

var errClosed = errors.New("closed")

// receiver takes the frames that are about messages, on the connection's goroutine. An
// error ends the connection.
type receiver interface {
	receive(*wire.Frame) error
	// flush follows the frames of one read.
	flush() error
}

// conn is a connection to a broker, for the work on one topic. Anything that would make
// a client reconnect ends it, and the step is then tried again from its start.
type conn struct {
	service reach.Service
	route   reach.Route
	// socket takes whole frames from any goroutine.
	socket net.Conn
	// ctx ends, with the cause, when the connection does, and done once nothing reads it.
	ctx  context.Context
	fail context.CancelCauseFunc
	done chan struct{}

	ids      atomic.Uint64
	requests reach.Requests

	mu       sync.Mutex
	receiver receiver
}

// connect returns a connection to the broker that serves a topic.
func connect(ctx context.Context, service reach.Service, topic names.Topic) (c *conn, err error) {
	hosts, err := reach.Addresses(service.URL)
	if err != nil {
		return nil, finalError{err}
	}
	turnTo := func(route reach.Route) (err error) {
		if c != nil && c.route == route {
			return nil
		} else if c != nil {
			c.close()
		}
		c, err = dial(ctx, service, route)
		return err
	}
	first := reach.Route{Address: hosts[rand.N(len(hosts))]}
	route, err := service.Lookup(topic, first, func(at reach.Route, command func(uint64) *pb.Command) (*pb.Command, error) {
		if err := turnTo(at); err != nil {
			return nil, err
		}
		return c.request(command)
	})
	if err == nil {
		err = turnTo(route)
	}
	if err != nil && c != nil {
		c.close()
	}
	return c, err
}

func dial(ctx context.Context, service reach.Service, route reach.Route) (*conn, error) {
	hello, err := service.Connect("longhaul-import", route)
	if err != nil {
		return nil, finalError{err}
	}
	socket, err := service.Dial(ctx, route, dialTimeout)
	if err != nil {
		return nil, err
	}
	c := &conn{service: service, route: route, socket: socket, done: make(chan struct{})}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() { _ = socket.Close() }) // nothing is left to say
	go func() {
		defer close(c.done)
		c.fail(c.read())
	}()
	if _, err := c.exchange(reach.ConnectRequest, wire.AppendCommand(nil, hello)); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// close returns once the receiver is no longer called.
func (c *conn) close() {
	c.fail(errClosed)
	<-c.done
}

func (c *conn) setReceiver(r receiver) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.receiver = r
}

func (c *conn) blame(err error) error { return fmt.Errorf("broker %s: %w", c.route.Address, err) }

func (c *conn) write(frames []byte) error {
	err := c.socket.SetWriteDeadline(time.Now().Add(silence))
	if err == nil {
		_, err = c.socket.Write(frames)
	}
	if err != nil {
		c.fail(c.blame(err))
	}
	return context.Cause(c.ctx)
}

// request sends the command that it builds with a new id, and returns the answer.
func (c *conn) request(command func(id uint64) *pb.Command) (*pb.Command, error) {
	id := c.ids.Add(1)
	return c.exchange(id, wire.AppendCommand(nil, command(id)))
}

func (c *conn) exchange(id uint64, frame []byte) (*pb.Command, error) {
	var late *time.Timer
	reply, err := c.requests.Exchange(c.ctx, id, func() {
		_ = c.write(frame) // a failure ends ctx
		late = time.AfterFunc(requestTimeout, func() { c.fail(c.blame(fmt.Errorf("no answer in %v", requestTimeout))) })
	})
	if late.Stop(); err != nil {
		return nil, err
	} else if err := reach.RefusalIn(reply); err != nil {
		return nil, c.blame(err)
	}
	return reply, nil
}

func (c *conn) read() error {
	reader := wire.NewReader(c.socket)
	var frame wire.Frame
	for {
		err := c.socket.SetReadDeadline(time.Now().Add(silence))
		if err == nil {
			err = reader.Fill()
		}
		if err != nil {
			return c.blame(err)
		}
		c.mu.Lock()
		to := c.receiver
		c.mu.Unlock()
		for err == nil && reader.Next(&frame) {
			if to != nil && (frame.Type == pb.Command_MESSAGE || frame.Type == pb.Command_SEND_RECEIPT) {
				err = to.receive(&frame)
			} else {
				err = c.control(&frame, reader)
			}
		}
		if err == nil && to != nil {
			err = to.flush()
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) control(frame *wire.Frame, reader *wire.Reader) error {
	command, err := c.requests.Hear(frame, reader)
	if err != nil {
		return c.blame(err)
	}
	// This goroutine must not wait to write: the broker may be waiting for it to read.
	reply := func(frame []byte) { _ = c.write(frame) } // a failure ends ctx
	switch frame.Type {
	case pb.Command_PING:
		go reply(wire.AppendPong(nil))
	case pb.Command_AUTH_CHALLENGE:
		credentials, err := c.service.Refresh()
		if err != nil {
			return finalError{err}
		}
		go reply(credentials)
	case pb.Command_CLOSE_PRODUCER, pb.Command_CLOSE_CONSUMER, pb.Command_TOPIC_MIGRATED:
		return c.blame(fmt.Errorf("it sent %v", frame.Type))
	case pb.Command_SEND_ERROR:
		return c.blame(reach.RefusalIn(command))
	}
	return nil
}

// subscribe attaches a consumer under a new id, and returns the topic's last message
// and the last one that the subscription has acked with all before it.
func (c *conn) subscribe(s *pb.Subscribe) (*pb.LastMessageIdResponse, error) {
	s.ConsumerId, s.CreateTopic, s.ConsumerName = new(c.ids.Add(1)), new(false), new("longhaul-import")
	if _, err := c.request(func(id uint64) *pb.Command {
		s.RequestId = &id
		return &pb.Command{Type: pb.Command_SUBSCRIBE.Enum(), Subscribe: s}
	}); err != nil {
		return nil, err
	}
	return c.last(s.GetConsumerId())
}

func (c *conn) last(consumer uint64) (*pb.LastMessageIdResponse, error) {
	reply, err := c.request(func(id uint64) *pb.Command {
		return &pb.Command{Type: pb.Command_GET_LAST_MESSAGE_ID.Enum(), LastMessageId: &pb.LastMessageId{ConsumerId: &consumer, RequestId: &id}}
	})
	return reply.GetLastMessageIdResponse(), err
}

// leave closes a consumer. It is over once this returns, which a closed socket does not promise.
func (c *conn) leave(consumer uint64) error {
	_, err := c.request(func(id uint64) *pb.Command {
		return &pb.Command{Type: pb.Command_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CloseConsumer{ConsumerId: &consumer, RequestId: &id}}
	})
	return err
}
