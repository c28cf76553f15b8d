package transport

import (
	"context"
	"fmt"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/fifo"
)

// Send copies a small message and returns at once, so that the next can share
// its write, as long as the stream and the channel have not too much queued.
const (
	maxCopiedMessage   = 16 << 10
	maxCopiedByStream  = 512 << 10
	maxCopiedByChannel = 8 << 20
)

// results holds empty channels for Sends that wait.
var results = sync.Pool{New: func() any { return make(chan error, 1) }}

// outgoing is a message in an outbox. At most one way to finish it is set.
type outgoing struct {
	size   int
	done   func()     // from Queue
	result chan error // from a Send that waits
	copy   *[]byte    // from a Send that does not
}

func sizeOf(parts [][]byte) (int, error) {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	if size > MaxMessage {
		return 0, fmt.Errorf("%w: a message of %d bytes; the limit is %d", ErrTooLarge, size, MaxMessage)
	}
	return size, nil
}

// Send sends the parts, joined, as one message. It blocks while the stream lacks
// credit or the path is busy, and the parts may be reused when it returns. If ctx
// ends during that wait the stream is closed, since half the message may be out.
func (st *Stream) Send(ctx context.Context, parts ...[]byte) error {
	size, err := sizeOf(parts)
	if err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	result, err := st.startSend(size, parts)
	if result == nil {
		return err
	}
	defer results.Put(result)
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if len(result) == 0 {
		st.dropInbox()
		st.abort(context.Cause(ctx))
	}
	return <-result
}

// startSend returns a channel if the caller has to wait for the outcome.
func (st *Stream) startSend(size int, parts [][]byte) (chan error, error) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.err != nil {
		return nil, st.err
	}
	backlog := st.queued + st.outbox.Len()*messageOverhead
	if size > maxCopiedMessage || backlog >= maxCopiedByStream || st.channel.copied >= maxCopiedByChannel {
		result := results.Get().(chan error)
		st.enqueue(outgoing{size: size, result: result}, parts...)
		return result, nil
	}
	buf := budget.GetBuffer(size)
	for _, part := range parts {
		*buf = append(*buf, part...)
	}
	st.channel.copied += cap(*buf)
	st.enqueue(outgoing{size: size, copy: buf}, *buf)
	return nil, nil
}

// Queue is Send that never blocks; the caller bounds the queue, see Queued. The
// bytes must not change until done runs, which it does once they have been taken
// for sending or the stream has ended, unless Queue returns an error.
//
// Done may be nil. It runs on another goroutine with no lock held, possibly at
// the same time as that of another message, and must not block.
func (st *Stream) Queue(done func(), parts ...[]byte) error {
	size, err := sizeOf(parts)
	if err != nil {
		return err
	}
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.err == nil {
		st.enqueue(outgoing{size: size, done: done}, parts...)
	}
	return st.err
}

// Queued is how many bytes of messages have not been taken for sending yet.
func (st *Stream) Queued() int {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	return st.queued
}

func (st *Stream) enqueue(m outgoing, parts ...[]byte) {
	for _, part := range parts {
		if len(part) > 0 {
			st.parts.Push(part)
		}
	}
	st.queued += m.size
	st.outbox.Push(m)
	st.session.untrimmed = true
	if st.outbox.Len() == 1 { // otherwise it has a turn coming, or waits for credit
		st.channel.schedule(st)
	}
}

// resume lets a stream that was stalled try again.
func (st *Stream) resume() {
	if st.outbox.Len() > 0 && !st.waiting {
		st.channel.schedule(st)
	}
}

// finish lets go of a message that has left the outbox. Its callback, which must
// run outside the mutex, is appended to callbacks.
func (st *Stream) finish(m outgoing, err error, callbacks []func()) []func() {
	switch {
	case m.done != nil:
		return append(callbacks, m.done)
	case m.result != nil:
		m.result <- err
	case m.copy != nil:
		st.channel.copied -= cap(*m.copy)
		budget.PutBuffer(m.copy)
	}
	return callbacks
}

func (st *Stream) dropOutbox(reason error) {
	st.channel.withdraw(st)
	var callbacks []func()
	for st.outbox.Len() > 0 {
		callbacks = st.finish(st.outbox.Pop(), reason, callbacks)
	}
	st.parts, st.queued, st.unsent = fifo.Queue[[]byte]{}, 0, 0
	if len(callbacks) > 0 {
		go func() {
			for _, done := range callbacks {
				done()
			}
		}()
	}
}
