package transport

import (
	"context"
	"errors"
	"io"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

// Message is a received message.
type Message struct {
	// Data is valid until Release.
	Data []byte

	stream *Stream
	buf    *[]byte
	charge int
}

// Release gives the sender its credit back, and recycles Data. Call it exactly
// once for each message, from any goroutine, when the message has been consumed.
func (m Message) Release() {
	if m.stream != nil {
		m.stream.session.mu.Lock()
		defer m.stream.session.mu.Unlock()
		m.release()
	}
}

func (m Message) release() {
	if m.stream != nil {
		budget.PutBuffer(m.buf)
		m.stream.session.giveBack(m.stream.id, m.charge)
	}
}

// keep releases the message but leaves Data to the caller for good.
func (m Message) keep() []byte {
	m.buf = nil
	m.Release()
	return m.Data
}

// Handler receives a stream's messages. Its functions run one at a time, and may
// block, which stalls only that stream.
type Handler struct {
	// Message gets each message in order and must see to its Release, whatever it
	// returns. An error closes the stream with that reason.
	Message func(Message) error
	// Closed runs once, last, however the stream ended. It may be nil.
	Closed func(reason error)
}

// Handle hands all messages to h, on a goroutine that exists only while there are
// some. Call it at most once, and use Recv only before it.
func (st *Stream) Handle(h Handler) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.handler = h
	if st.inbox.Len() > 0 || st.err != nil {
		st.notify()
	}
}

// Recv waits for the next message. After the last it returns why the stream
// ended. The end of ctx leaves the stream as it is. Close a stream that you stop
// receiving from, or its unread messages keep their credit.
func (st *Stream) Recv(ctx context.Context) (Message, error) {
	mu := &st.session.mu
	mu.Lock()
	for st.inbox.Len() == 0 && st.err == nil {
		if st.changed == nil {
			st.changed = make(chan struct{})
		}
		changed := st.changed
		mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return Message{}, context.Cause(ctx)
		}
		mu.Lock()
	}
	defer mu.Unlock()
	if st.inbox.Len() == 0 {
		return Message{}, st.err
	}
	return st.inbox.Pop(), nil
}

// notify announces a new message or the end of the stream.
func (st *Stream) notify() {
	if st.changed != nil {
		close(st.changed)
		st.changed = nil
	}
	if !st.delivering && (st.handler.Message != nil || st.handler.Closed != nil) {
		st.delivering = true
		go st.deliver(st.handler)
	}
}

func (st *Stream) deliver(h Handler) {
	mu := &st.session.mu
	mu.Lock()
	for st.inbox.Len() > 0 {
		if h.Message == nil {
			st.close(errNoMessages)
			break
		}
		m := st.inbox.Pop()
		mu.Unlock()
		err := h.Message(m)
		mu.Lock()
		if err != nil {
			st.close(err)
			if errors.Is(st.err, io.EOF) { // the peer was done, but this was no orderly end
				st.err = err
			}
		}
	}
	reason := st.err
	st.delivering = reason != nil
	mu.Unlock()
	if reason != nil && h.Closed != nil {
		h.Closed(reason)
	}
}

func (st *Stream) dropInbox() {
	for st.inbox.Len() > 0 {
		st.inbox.Pop().release()
	}
}
