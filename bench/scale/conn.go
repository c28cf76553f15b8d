package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

// conn is a connection that many goroutines share. Besides requests, each may wait for
// one receipt or message at a time, under the number of its producer or consumer.
type conn struct {
	// ctx ends, with the cause, when the connection does.
	ctx      context.Context
	close    context.CancelCauseFunc
	unsent   chan struct{}
	requests reach.Requests

	mu      sync.Mutex
	out     []byte
	waiting map[uint64]chan answer
}

// answer is the payload of a message, or nothing for a receipt.
type answer struct {
	payload string
	err     error
}

var errDetached = errors.New("the broker closed the producer")

func dial(ctx context.Context, to reach.Route) (*conn, error) {
	var service reach.Service
	socket, err := service.Dial(ctx, to, time.Minute)
	if err != nil {
		return nil, err
	}
	c := &conn{unsent: make(chan struct{}, 1), waiting: map[uint64]chan answer{}}
	c.ctx, c.close = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() {
		_ = socket.Close() // Nothing more is wanted of it.
		c.mu.Lock()
		defer c.mu.Unlock()
		for id := range c.waiting {
			c.answer(id, answer{err: context.Cause(c.ctx)})
		}
	})
	go func() { c.close(c.read(socket)) }()
	go func() { c.close(c.write(socket)) }()
	connect, err := service.Connect("longhaul-scale", to)
	if err == nil {
		_, err = c.request(reach.ConnectRequest, connect)
	}
	if err != nil {
		c.close(err)
		return nil, err
	}
	return c, nil
}

// ask sends frames, and waits for the answer that has the number.
func (c *conn) ask(id uint64, frames []byte) answer {
	reply := make(chan answer, 1)
	c.mu.Lock()
	if c.waiting[id] = reply; c.ctx.Err() != nil {
		c.answer(id, answer{err: context.Cause(c.ctx)})
	}
	c.send(frames)
	c.mu.Unlock()
	return <-reply
}

func (c *conn) request(id uint64, command *pb.Command) (*pb.Command, error) {
	reply, err := c.requests.Exchange(c.ctx, id, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.send(wire.AppendCommand(nil, command))
	})
	return reply, cmp.Or(err, reach.RefusalIn(reply))
}

// send and answer need mu.
func (c *conn) send(frames []byte) {
	c.out = append(c.out, frames...)
	alarm.Wake(c.unsent)
}

func (c *conn) answer(id uint64, a answer) {
	if reply := c.waiting[id]; reply != nil {
		delete(c.waiting, id)
		reply <- a
	}
}

func (c *conn) write(socket net.Conn) error {
	var frames []byte
	for {
		select {
		case <-c.ctx.Done():
			return nil
		case <-c.unsent:
		}
		c.mu.Lock()
		frames, c.out = c.out, frames[:0]
		c.mu.Unlock()
		if _, err := socket.Write(frames); err != nil {
			return err
		}
	}
}

func (c *conn) read(socket net.Conn) error {
	reader := wire.NewReader(socket)
	for {
		err := reader.Fill()
		c.mu.Lock()
		for frame := new(wire.Frame); err == nil && reader.Next(frame); {
			err = c.take(frame, reader)
		}
		c.mu.Unlock()
		if err != nil {
			return fmt.Errorf("connection to %s: %w", socket.RemoteAddr(), err)
		}
	}
}

func (c *conn) take(frame *wire.Frame, reader *wire.Reader) error {
	switch frame.Type {
	case pb.Command_PING:
		c.send(wire.AppendPong(nil))
		return nil
	case pb.Command_SEND_RECEIPT:
		var receipt wire.Receipt
		err := receipt.Parse(frame.Body)
		c.answer(receipt.Producer, answer{err: err})
		return err
	case pb.Command_MESSAGE:
		var message wire.Message
		var entry wire.Entry
		err := errors.Join(message.Parse(frame.Body), entry.Parse(frame.Payload))
		c.answer(message.Consumer, answer{payload: string(entry.Payload), err: err})
		return err
	}
	command, err := c.requests.Hear(frame, reader)
	switch {
	case err != nil:
		return err
	case frame.Type == pb.Command_SEND_ERROR:
		c.answer(command.SendError.GetProducerId(), answer{err: reach.RefusalIn(command)})
	case frame.Type == pb.Command_CLOSE_PRODUCER:
		return errDetached
	}
	return nil
}
