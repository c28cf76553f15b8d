// Package relay lets a client's broker act for it at another broker: as a
// producer at the topic's owner, and as a consumer at a subscription's home.
//
// Each relayed producer or consumer is one [Line]. Nothing is retried or resent
// here. When a line breaks, the client's producer or consumer is closed, and the
// client comes back as it would after any move. So receipts, errors and order
// mean what they mean at the far end.
package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Kind is the first byte of a message on a Line.
type Kind byte

// A line opens with a hello and a welcome, both JSON. The kinds that follow are:
//
//	ask       id, operation blob, JSON
//	answer    id, error, JSON
//	farewell  error
//	error     0 for none, else code plus 1, then text blob
//
// and those of the service, whose name carries the version of them all.
const (
	kindAsk Kind = iota
	kindAnswer
	kindFarewell
	// FirstKind is where each service starts to number its own.
	FirstKind
)

// Line is a conversation between two brokers. It ends within about a second of
// the other falling silent, and when its route is given up.
type Line struct {
	// Peer is the broker at the other end.
	Peer *netmap.Node

	stream *transport.Stream
	ctx    context.Context
	cancel func()

	mu sync.Mutex
	// held are messages that wait for the welcome to go first.
	held    []heldMessage
	opened  bool
	asks    map[uint64]func(answer []byte, err error)
	lastAsk uint64
	// parting is set by Part and by a farewell from the other end, and ended once the
	// stream is closed.
	parting bool
	ended   error
}

type heldMessage struct {
	message []byte
	written func()
}

// Handler is what a line does with the messages of its service. Any part may be
// nil.
type Handler struct {
	// Message gets them in order. It may block; the input is valid until it
	// returns. An error ends the line.
	Message func(Kind, *varint.Decoder) error
	// Ask answers a question, on a goroutine of its own. It starts after Message
	// has had all that came before.
	Ask func(ctx context.Context, operation string, question []byte) (answer any, err error)
	// Ended runs once, after the last Message.
	Ended func(reason error)
}

func newLine(nodes *netmap.Map, peer *netmap.Node, stream *transport.Stream) *Line {
	l := &Line{Peer: peer, stream: stream}
	l.ctx, l.cancel = nodes.WhileRouted(context.Background(), peer)
	context.AfterFunc(l.ctx, func() { stream.Close(context.Cause(l.ctx)) })
	return l
}

// Dial opens a line to a service of another broker, and waits for its welcome.
// The caller must then call Handle.
func Dial(ctx context.Context, nodes *netmap.Map, peer *netmap.Node, service string, hello, welcome any) (*Line, error) {
	ctx, cancel := nodes.WhileRouted(ctx, peer)
	defer cancel()
	stream, err := nodes.Open(ctx, peer, service, transport.Live, peer.Region != nodes.View().Self.Region)
	if err != nil {
		return nil, fromPeer(peer.Name, err)
	}
	l := newLine(nodes, peer, stream)
	if err = l.open(hello); err == nil {
		err = l.receive(ctx, welcome)
	}
	if err != nil {
		l.Close()
		return nil, fromPeer(peer.Name, err)
	}
	return l, nil
}

// Listen serves lines. accept returns the welcome and a handler, or an error
// that Dial then returns. What it sends meanwhile follows the welcome.
func Listen[Hello any](endpoint *transport.Endpoint, nodes *netmap.Map, service string, accept func(context.Context, *Line, Hello) (any, Handler, error)) {
	endpoint.Register(service, transport.Service{Accept: func(stream *transport.Stream) {
		peer := nodes.Caller(stream)
		if peer == nil {
			stream.Close(errors.New("the caller is not a member of the cluster yet"))
			return
		}
		l := newLine(nodes, peer, stream)
		ctx, cancel := accepting(l.ctx, peer.Name)
		defer cancel()
		var hello Hello
		var welcome any
		var handler Handler
		err := l.receive(ctx, &hello)
		if err == nil {
			welcome, handler, err = accept(ctx, l, hello)
		}
		if err == nil {
			l.Handle(handler)
			err = l.open(welcome)
		}
		if err != nil {
			stream.Close(errorTable.Export(err))
			l.cancel()
		}
	}})
}

func (l *Line) open(first any) error {
	body, err := json.Marshal(first)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range append([]heldMessage{{message: body}}, l.held...) {
		if err == nil {
			err = l.stream.Queue(m.written, m.message)
		}
	}
	l.opened, l.held = true, nil
	return err
}

func (l *Line) receive(ctx context.Context, into any) error {
	m, err := l.stream.Recv(ctx)
	if err != nil {
		return err
	}
	defer m.Release()
	return json.Unmarshal(m.Data, into)
}

// Context ends with the line.
func (l *Line) Context() context.Context { return l.ctx }

// Handle starts to take messages.
func (l *Line) Handle(h Handler) {
	end := func(reason error) {
		if ended := h.Ended; ended != nil {
			h.Ended = nil
			ended(reason)
		}
	}
	l.stream.Handle(transport.Handler{
		Message: func(m transport.Message) error {
			defer m.Release()
			if len(m.Data) == 0 {
				return varint.ErrMalformed
			}
			d := &varint.Decoder{Rest: m.Data[1:]}
			var err error
			switch kind := Kind(m.Data[0]); kind {
			case kindAsk:
				l.answer(h.Ask, d)
			case kindAnswer:
				l.answered(d)
			case kindFarewell:
				end(l.readError(d))
				l.part(true)
			default:
				if err = varint.ErrMalformed; h.Message != nil {
					err = h.Message(kind, d)
				}
			}
			return errors.Join(d.Err, err)
		},
		Closed: func(reason error) {
			reason = fromPeer(l.Peer.Name, reason)
			l.cancel()
			end(reason)
			l.mu.Lock()
			asks := l.asks
			l.asks, l.ended = nil, reason
			l.mu.Unlock()
			for _, done := range asks {
				done(nil, reason)
			}
		},
	})
}

// Start begins a message, with room for size more bytes.
func Start(kind Kind, size int) []byte { return append(make([]byte, 0, 1+size), byte(kind)) }

// Send queues a message and keeps it. It never blocks: callers bound what they
// send. On a line that has ended it does nothing.
func (l *Line) Send(message []byte) { l.SendThen(message, nil) }

// SendThen is Send that reports false if the line has ended. Otherwise written,
// unless it is nil, runs later, when the message is no longer kept.
func (l *Line) SendThen(message []byte, written func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.opened {
		return l.stream.Queue(written, message) == nil
	}
	l.held = append(l.held, heldMessage{message, written})
	return true
}

// Queued is the bytes that wait to be sent.
func (l *Line) Queued() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	queued := l.stream.Queued()
	for _, m := range l.held {
		queued += len(m.message)
	}
	return queued
}

// Farewell tells the other end, after all that was sent, why it must let go. It
// then closes the line once its own questions are answered.
func (l *Line) Farewell(reason error) { l.Send(errorTable.Append(Start(kindFarewell, 64), reason)) }

// Hangup closes the line after all that was sent.
func (l *Line) Hangup() { l.stream.Close(nil) }

// Close ends the line at once.
func (l *Line) Close() { l.cancel() }

// Part closes the line once the questions that were put on it are answered.
func (l *Line) Part() { l.part(true) }

func (l *Line) part(farewell bool) {
	l.mu.Lock()
	l.parting = l.parting || farewell
	done := l.parting && len(l.asks) == 0
	l.mu.Unlock()
	if done {
		l.Hangup()
	}
}

// AskThen puts a question, and calls done with the answer's JSON. done must not
// block, and may run before AskThen returns.
func (l *Line) AskThen(operation string, question any, done func(answer []byte, err error)) {
	body, err := json.Marshal(question)
	l.mu.Lock()
	l.lastAsk++
	id := l.lastAsk
	if err = errors.Join(err, l.ended); err == nil {
		if l.asks == nil {
			l.asks = map[uint64]func([]byte, error){}
		}
		l.asks[id] = done
	}
	l.mu.Unlock()
	if err != nil {
		done(nil, err)
		return
	}
	l.Send(append(varint.AppendBlob(varint.Append(Start(kindAsk, 32+len(body)), id), operation), body...))
}

// Ask puts a question and waits for its answer, which may be nil.
func (l *Line) Ask(ctx context.Context, operation string, question, answer any) error {
	var body []byte
	result := make(chan error, 1)
	l.AskThen(operation, question, func(b []byte, err error) {
		body = append(body, b...)
		result <- err
	})
	select {
	case err := <-result:
		if err != nil || answer == nil {
			return err
		}
		return json.Unmarshal(body, answer)
	case <-ctx.Done():
		return fmt.Errorf("no answer from %s: %w", l.Peer.Name, ctx.Err())
	}
}

func (l *Line) answer(ask func(context.Context, string, []byte) (any, error), d *varint.Decoder) {
	id, operation, question := d.Number(), string(d.Blob()), append([]byte(nil), d.Rest...)
	if ask == nil {
		d.Fail()
		return
	}
	go func() {
		value, err := ask(l.ctx, operation, question)
		body, marshalErr := json.Marshal(value)
		l.Send(append(errorTable.Append(varint.Append(Start(kindAnswer, 16+len(body)), id), errors.Join(err, marshalErr)), body...))
	}()
}

func (l *Line) answered(d *varint.Decoder) {
	id, err := d.Number(), l.readError(d)
	l.mu.Lock()
	done := l.asks[id]
	delete(l.asks, id)
	l.mu.Unlock()
	if done != nil {
		done(d.Rest, errors.Join(err, d.Err))
	}
	l.part(false)
}

func (l *Line) readError(d *varint.Decoder) error {
	if err := transport.ReadError(d); err != nil {
		return fromPeer(l.Peer.Name, err)
	}
	return nil
}
