package transport

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/fifo"
)

// Class says how urgent a stream's messages are.
type Class uint8

const (
	// Live goes ahead of Bulk.
	Live Class = iota
	// Bulk is for catching up and repair. It gets at least a quarter of the path,
	// and beyond that what it can take without delaying Live.
	Bulk
	// Control is for small messages that must not wait behind data. It has a
	// connection and a window of its own.
	Control
)

// StreamOptions configures a stream, in both directions.
type StreamOptions struct {
	Class Class
	// Compress uses zstd for as long as it makes the stream's data smaller.
	Compress bool
	// Header tells the acceptor what the stream is for.
	Header []byte
}

// Stream is an ordered sequence of messages in each direction.
type Stream struct {
	session  *Session
	channel  *channel
	id       uint64
	service  string
	header   []byte
	compress bool
	packing  packing

	// The rest is guarded by the session's mutex.
	err       error  // set when the stream ends; a close frame may still be due
	farewell  *Error // what that frame says; nil if the end is orderly
	onEnd     func()
	bulk      bool
	announced bool // the peer knows of the stream
	forgotten bool // no more frames will be sent
	scheduled bool // in channel.live or channel.bulk
	waiting   bool // in channel.waiting
	prepaid   bool // the first message of the outbox has been charged

	last place // the end of the latest batch with frames of its own

	outbox   fifo.Queue[outgoing]
	parts    fifo.Queue[[]byte] // the outbox's bytes
	queued   int                // their total length
	unsent   int                // what is left of a message that has begun
	inFlight int

	partial    Message // being put together
	inbox      fifo.Queue[Message]
	handler    Handler
	delivering bool          // a goroutine is calling the handler, or has called it for the last time
	changed    chan struct{} // closed to wake Recv
}

// Open starts a stream to one of the peer's services without waiting for an
// answer. A refusal arrives as the reason that the stream ended.
func (s *Session) Open(service string, options StreamOptions) (*Stream, error) {
	switch {
	case len(service) > maxServiceName:
		return nil, fmt.Errorf("%w: a service name of %d bytes; the limit is %d", ErrTooLarge, len(service), maxServiceName)
	case len(options.Header) > MaxHeader:
		return nil, fmt.Errorf("%w: a stream header of %d bytes; the limit is %d", ErrTooLarge, len(options.Header), MaxHeader)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	if len(s.streams) >= MaxStreams {
		return nil, fmt.Errorf("%d streams to one peer are open, which is the limit", MaxStreams)
	}
	s.nextID += idStep
	id := s.nextID
	if options.Class == Control {
		id |= idControl
	}
	st := s.newStream(id, service, options.Header, options.Class == Bulk, options.Compress)
	st.channel.schedule(st)
	return st, nil
}

func (s *Session) newStream(id uint64, service string, header []byte, bulk, compress bool) *Stream {
	st := &Stream{session: s, channel: s.channelOf(id), id: id, service: service, header: slices.Clone(header), bulk: bulk, compress: compress}
	s.streams[id] = st
	return st
}

// Session is the session that carries the stream.
func (st *Stream) Session() *Session { return st.session }

// Header is the opener's StreamOptions.Header.
func (st *Stream) Header() []byte { return st.header }

// SetClass moves what this side sends between Live and Bulk, from its next turn
// on. A stream never changes connection, so Control here counts as Live.
func (st *Stream) SetClass(class Class) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.bulk = class == Bulk
}

// Err says why the stream ended, and is nil until it has.
func (st *Stream) Err() error {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	return st.err
}

// Close ends the stream in both directions, and releases the messages that have
// not been received yet. With a nil reason, what is queued is sent first and the
// peer then sees io.EOF. Otherwise it is dropped, and the peer sees an *Error.
// Only the first reason counts. Close never blocks and calls nothing back.
func (st *Stream) Close(reason error) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.close(reason)
}

func (st *Stream) close(reason error) {
	st.dropInbox()
	if st.err != nil {
		return
	}
	if reason != nil {
		st.abort(reason)
		return
	}
	st.end(ErrClosed)
	st.channel.schedule(st)
}

// abort also cuts short an orderly end that is still sending.
func (st *Stream) abort(reason error) {
	st.farewell = export(reason, CodeOther)
	st.dropOutbox(reason)
	st.end(reason)
	if st.announced {
		st.channel.schedule(st)
	} else {
		st.forget()
	}
}

// end tells this side's users that the stream is over.
func (st *Stream) end(reason error) {
	st.err = cmp.Or(st.err, reason)
	st.partial.release()
	st.partial = Message{}
	if st.onEnd != nil {
		st.onEnd()
	}
	st.notify()
}

func (st *Stream) forget() {
	st.forgotten = true
	delete(st.session.streams, st.id)
}

// context returns a context that ends with the stream.
func (st *Stream) context() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	if st.onEnd = cancel; st.err != nil {
		cancel()
	}
	return ctx
}
