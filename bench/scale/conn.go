package main

import (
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

// conn is a connection that many goroutines share. Each has one question open at a
// time, under a number that is its request id, its producer's or its consumer's.
type conn struct {
	// ctx ends, with the cause, when the connection does.
	ctx    context.Context
	close  context.CancelCauseFunc
	unsent chan struct{}

	mu      sync.Mutex
	out     []byte
	waiting map[uint64]chan answer
}

// answer is a command, the payload of a message, or nothing for a receipt.
type answer struct {
	command *pb.Command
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
	a := c.ask(id, wire.AppendCommand(nil, command))
	return a.command, a.err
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
			err = c.take(frame)
		}
		c.mu.Unlock()
		if err != nil {
			return fmt.Errorf("connection to %s: %w", socket.RemoteAddr(), err)
		}
	}
}

func (c *conn) take(frame *wire.Frame) error {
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
	command, err := frame.Decode()
	if err != nil {
		return err
	}
	switch id, isAnswer := reach.Answers(command); {
	case frame.Type == pb.Command_ERROR:
		c.answer(id, answer{err: &reach.Refusal{Code: command.Error.GetCode(), Message: command.Error.GetMessage()}})
	case frame.Type == pb.Command_SEND_ERROR:
		refusal := &reach.Refusal{Code: command.SendError.GetCode(), Message: command.SendError.GetMessage()}
		c.answer(command.SendError.GetProducerId(), answer{err: refusal})
	case frame.Type == pb.Command_CLOSE_PRODUCER:
		return errDetached
	case isAnswer:
		c.answer(id, answer{command: command})
	}
	return nil
}
