package perf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// conn is a lane's connection to one broker.
type conn struct {
	lane  *lane
	route reach.Route
	// ctx ends, with the cause, when the connection does.
	ctx   context.Context
	close context.CancelCauseFunc
	ready chan struct{} // closed after the handshake, which sets the next two
	// socket takes whole frames from any goroutine: Write is atomic.
	socket     net.Conn
	maxMessage int
	heard      atomic.Bool
	requests   reach.Requests

	// Guarded by the lane's mutex.
	seats map[uint64]*seat

	out []byte // belongs to the lane's writer
}

// connect returns the lane's connection on a route, which it opens if need be.
func (l *lane) connect(to reach.Route) (*conn, error) {
	l.mu.Lock()
	c := l.conns[to]
	if c == nil || c.ctx.Err() != nil {
		c = &conn{lane: l, route: to, ready: make(chan struct{}), seats: map[uint64]*seat{}}
		c.ctx, c.close = context.WithCancelCause(l.run.ctx)
		l.conns[to] = c
		l.run.tasks.Go(c.serve)
	}
	l.mu.Unlock()
	select {
	case <-c.ready:
		return c, nil
	case <-c.ctx.Done():
		return nil, context.Cause(c.ctx)
	}
}

func (c *conn) fail(err error) { c.close(fmt.Errorf("connection to %s: %w", c.route.Address, err)) }

// serve opens the connection and keeps watch on it until it ends.
func (c *conn) serve() {
	run := c.lane.run
	socket, err := run.service().Dial(c.ctx, c.route, run.Silence)
	if err != nil {
		c.close(err)
		return
	}
	c.socket = socket
	run.tasks.Go(func() { c.fail(c.read()) })
	run.tasks.Go(c.handshake)
	c.keepAlive()
	_ = socket.Close()
	c.lane.lost(c)
}

func (c *conn) handshake() {
	connect, err := c.lane.run.service().Connect("longhaul-perf", c.route)
	if err != nil {
		c.lane.run.fail(err)
		return
	}
	reply, err := c.request(reach.ConnectRequest, connect)
	if err != nil {
		c.fail(err)
		return
	}
	if c.maxMessage = int(reply.GetConnected().GetMaxMessageSize()); c.maxMessage <= 0 {
		c.maxMessage = wire.MaxMessageSize
	}
	close(c.ready)
}

// refresh answers a broker that asks for new credentials.
func (c *conn) refresh() {
	frame, err := c.lane.run.service().Refresh()
	if err != nil {
		c.lane.run.fail(err)
		return
	}
	c.write(frame)
}

// keepAlive pings a quiet broker, and ends the connection to a silent one.
func (c *conn) keepAlive() {
	const checks = 4
	silence := c.lane.run.Silence
	ticker := time.NewTicker(silence / checks)
	defer ticker.Stop()
	for quiet := 0; ; {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
		}
		if quiet++; c.heard.Swap(false) {
			quiet = 0
		}
		switch quiet {
		case 1:
			c.writeSoon(wire.AppendPing(nil))
		case checks:
			c.fail(fmt.Errorf("silent for %v", silence))
		}
	}
}

func (c *conn) write(frames []byte) {
	if _, err := c.socket.Write(frames); err != nil {
		c.fail(err)
	}
}

// writeSoon is write for a caller that must not wait for the broker to read.
func (c *conn) writeSoon(frame []byte) { c.lane.run.tasks.Go(func() { c.write(frame) }) }

// request sends a command and waits for the reply that names id.
func (c *conn) request(id uint64, command *pb.Command) (*pb.Command, error) {
	reply, err := c.requests.Exchange(c.ctx, id, func() { c.write(wire.AppendCommand(nil, command)) })
	if err != nil {
		return nil, err
	} else if err := reach.RefusalIn(reply); err != nil {
		return nil, err
	}
	return reply, nil
}

// read handles frames until the connection ends. The frames of one read share
// one turn at the lock and one look at the clock.
func (c *conn) read() error {
	l, reader := c.lane, wire.NewReader(c.socket)
	var frame wire.Frame
	for {
		err := reader.Fill()
		if err != nil {
			return err
		}
		c.heard.Store(true)
		l.mu.Lock()
		now := l.run.now()
		for err == nil && reader.Next(&frame) {
			if frame.Type == pb.Command_SEND_RECEIPT || frame.Type == pb.Command_MESSAGE {
				err = l.role.receive(c, &frame, now)
			} else {
				err = c.control(&frame, reader)
			}
		}
		l.mu.Unlock()
		if err != nil {
			l.run.fail(err)
			return err
		}
		l.wakeWriter()
	}
}

// control handles a frame that is not about a message. An error ends the run.
func (c *conn) control(frame *wire.Frame, reader *wire.Reader) error {
	command, err := c.requests.Hear(frame, reader)
	if err != nil {
		return err
	}
	switch frame.Type {
	case pb.Command_PING:
		c.writeSoon(wire.AppendPong(nil))
	case pb.Command_AUTH_CHALLENGE:
		c.lane.run.tasks.Go(c.refresh)
	case pb.Command_CLOSE_PRODUCER:
		c.lane.unseat(c, command.CloseProducer.GetProducerId(), c.lane.run.service().URLIn(command.CloseProducer))
	case pb.Command_CLOSE_CONSUMER:
		c.lane.unseat(c, command.CloseConsumer.GetConsumerId(), c.lane.run.service().URLIn(command.CloseConsumer))
	case pb.Command_SEND_ERROR:
		if s := c.seats[command.SendError.GetProducerId()]; s != nil {
			err := fmt.Errorf("%s: %w", s.topic, reach.RefusalIn(command))
			if isFinal(err) {
				return err
			}
			// Starting afresh keeps the order. Receipts behind this one are void.
			c.close(err)
			c.lane.unseat(c, s.id, "")
		}
	}
	return nil
}

// isFinal says whether trying again would only bring the same error.
func isFinal(err error) bool { return reach.Final(err) || errors.Is(err, ErrOptions) }
