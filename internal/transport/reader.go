package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

// Credit goes back with the next control batch, which is hurried once
// creditBytes are owed or the oldest is creditDelay old.
const (
	creditBytes = 2 << 20
	creditDelay = 2 * time.Millisecond
)

// readLoop takes batches from one lane until it fails or the session ends.
func (s *Session) readLoop(c *channel, l *lane) error {
	header := make([]byte, batchHeader)
	for {
		if _, err := io.ReadFull(l.conn, header); err != nil {
			return s.laneError(err)
		}
		kind, number, length := header[0], binary.BigEndian.Uint32(header[1:]), binary.BigEndian.Uint32(header[5:])
		if length > maxBatch {
			return fmt.Errorf("%w: a batch of %d bytes", errProtocol, length)
		}
		buf := budget.GetBuffer(int(length))
		body := (*buf)[:length]
		if _, err := io.ReadFull(l.conn, body); err != nil {
			return s.laneError(err)
		}
		if err := s.onBatch(c, l, kind, number, body); err != nil {
			return err
		}
		budget.PutBuffer(buf)
	}
}

// laneError never wraps io.EOF, which is kept for a stream's orderly end.
func (s *Session) laneError(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("lost the connection to %s: %w", s.RemoteAddr(), err)
}

func (s *Session) onBatch(c *channel, l *lane, kind byte, number uint32, body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.guest.receive(batchHeader + len(body)); err != nil {
		return err
	}
	class := Live
	switch kind {
	case batchFrames:
	case batchBulk:
		class = Bulk
	case batchHeartbeat:
		return nil
	case batchGoodbye:
		return fmt.Errorf("the peer disconnected: %w", remoteError(CodeOther, body))
	default:
		return fmt.Errorf("%w: unknown kind of batch %d", errProtocol, kind)
	}
	before := c.received[class] + uint64(number-uint32(c.received[class]))
	if err := s.await(c, l, place{class, before}); err != nil {
		return err
	}
	if err := s.onFrames(c, l, class, body, true); err != nil {
		return err
	}
	if c.received[class] != before {
		return fmt.Errorf("%w: batch %d came twice", errProtocol, number)
	}
	c.received[class]++
	c.turn.Broadcast()
	return s.err
}

// await lets go of the mutex until the batches before a place have been taken.
func (s *Session) await(c *channel, l *lane, p place) error {
	canGoOn := func(l *lane) bool { return !l.parked || c.received[l.awaited.class] >= l.awaited.count }
	for c.received[p.class] < p.count && s.err == nil {
		l.parked, l.awaited = true, p
		if !slices.ContainsFunc(c.lanes, canGoOn) {
			return fmt.Errorf("%w: batch %d is missing", errProtocol, c.received[p.class])
		}
		c.turn.Wait()
	}
	l.parked = false
	return s.err
}

// onFrames and the methods that it calls hold the mutex, except where they say.
func (s *Session) onFrames(c *channel, l *lane, class Class, frames []byte, mayBePacked bool) error {
	for len(frames) > 0 && s.err == nil {
		f, rest, err := parseFrame(frames)
		if err != nil {
			return err
		}
		switch {
		case f.kind == framePacked && mayBePacked:
			err = s.onPacked(c, l, class, f)
		case f.kind == frameAfter:
			err = s.await(c, l, place{Bulk - class, f.value})
		default:
			err = s.onFrame(c, f)
		}
		if err != nil {
			return err
		}
		frames = rest
	}
	return nil
}

// onPacked lets go of the mutex while it decompresses.
func (s *Session) onPacked(c *channel, l *lane, class Class, f frame) error {
	s.mu.Unlock()
	frames, err := unpack(f)
	s.mu.Lock()
	if err != nil {
		return err
	}
	defer budget.PutBuffer(frames)
	if err := s.guest.receive(len(*frames)); err != nil {
		return err
	}
	return s.onFrames(c, l, class, *frames, false)
}

func (s *Session) onFrame(c *channel, f frame) error {
	switch f.kind {
	case framePing:
		return s.onPing(f)
	case framePong:
		return s.onPong(f)
	case frameCredit:
		return s.onCredit(f)
	}
	if c != s.channelOf(f.stream) {
		return fmt.Errorf("%w: stream %d is on the wrong channel", errProtocol, f.stream)
	}
	// Frames for a stream that has ended here were sent before the peer knew.
	st := s.streams[f.stream]
	switch f.kind {
	case frameOpen:
		return s.onOpen(f)
	case frameBegin:
		return s.onBegin(c, st, f)
	case frameMore:
		if st == nil || st.err != nil {
			return nil
		}
		return st.onFragment(f.payload)
	case frameClose:
		return st.onClose(f)
	}
	return fmt.Errorf("%w: unexpected kind of frame %d", errProtocol, f.kind)
}

func (s *Session) onPing(f frame) error {
	if len(f.payload) != 8 {
		return fmt.Errorf("%w: a ping of %d bytes", errProtocol, len(f.payload))
	}
	_, received := s.data.totals()
	s.backlog.pinged(time.Now(), binary.BigEndian.Uint64(f.payload), received)
	s.pong, s.pongValue = true, f.value
	s.control.wake(Live)
	return nil
}

func (s *Session) onPong(f frame) error {
	now := time.Since(s.started)
	if f.value > uint64(now) {
		return fmt.Errorf("%w: an answer to a ping that was not sent", errProtocol)
	}
	s.lastTrip = now - time.Duration(f.value)
	s.data.governor.timed(time.Now(), s.lastTrip)
	if s.roundTrip == 0 {
		s.roundTrip = s.lastTrip
	}
	s.roundTrip += (s.lastTrip - s.roundTrip) / 4
	return nil
}

func (s *Session) onCredit(f frame) error {
	c, st := s.channelOf(f.stream), s.streams[f.stream]
	if f.value > uint64(c.inFlight) || st != nil && f.value > uint64(st.inFlight) {
		return fmt.Errorf("%w: credit for more than was sent", errProtocol)
	}
	c.inFlight -= int(f.value)
	c.admitWaiting()
	if st != nil {
		st.inFlight -= int(f.value)
		st.resume()
	}
	return nil
}

// onOpen lets go of the mutex while it asks whether the peer may.
func (s *Session) onOpen(f frame) error {
	if len(f.payload) == 0 || len(f.payload) <= int(f.payload[0]) {
		return fmt.Errorf("%w: malformed service name", errProtocol)
	}
	split := 1 + int(f.payload[0])
	name, header := string(f.payload[1:split]), f.payload[split:]
	switch {
	case f.stream&idDialler == s.nextID&idDialler || s.streams[f.stream] != nil:
		return fmt.Errorf("%w: stream %d is not the peer's to open", errProtocol, f.stream)
	case len(header) > MaxHeader:
		return fmt.Errorf("%w: a stream header of %d bytes", errProtocol, len(header))
	case len(s.streams) >= 2*MaxStreams: // both sides may open at once
		return fmt.Errorf("%w: too many streams", errProtocol)
	}
	if err := s.guest.open(); err != nil {
		return err
	}
	s.mu.Unlock()
	service, refusal := s.endpoint.authorize(name, s.peer)
	s.mu.Lock()
	if s.err != nil {
		return s.err
	}
	st := s.newStream(f.stream, name, header, f.value&openBulk != 0, f.value&openCompress != 0)
	st.announced = true
	if refusal != nil {
		st.close(refusal)
		return nil
	}
	if s.guest != nil && service.Access == OtherClusters {
		s.guest = nil
		s.endpoint.freeGuestPlace(s)
	}
	go service.Accept(st)
	return nil
}

func (s *Session) onBegin(c *channel, st *Stream, f frame) error {
	if f.value > MaxMessage {
		return fmt.Errorf("%w: a message of %d bytes", errProtocol, f.value)
	}
	size := int(f.value)
	charge := c.chargeFor(size)
	if c.held += charge; c.held > c.window {
		return fmt.Errorf("%w: sent without credit", errProtocol)
	}
	if st == nil || st.err != nil {
		s.giveBack(f.stream, charge)
		return nil
	}
	if err := s.guest.begin(size); err != nil {
		return err
	}
	if st.partial.buf != nil {
		return fmt.Errorf("%w: a message begins inside another", errProtocol)
	}
	buf := budget.GetBuffer(size)
	st.partial = Message{Data: (*buf)[:0:size], stream: st, buf: buf, charge: charge}
	return st.onFragment(f.payload)
}

func (st *Stream) onFragment(fragment []byte) error {
	m := &st.partial
	if m.buf == nil || len(fragment) > cap(m.Data)-len(m.Data) {
		return fmt.Errorf("%w: a fragment outside any message", errProtocol)
	}
	if m.Data = append(m.Data, fragment...); len(m.Data) == cap(m.Data) {
		st.inbox.Push(*m)
		st.session.untrimmed = true
		*m = Message{}
		st.notify()
	}
	return nil
}

// onClose accepts a nil stream.
func (st *Stream) onClose(f frame) error {
	reason := io.EOF
	switch {
	case st == nil:
		return nil
	case f.value > 1+math.MaxUint16 || f.value == 0 && st.partial.buf != nil:
		return fmt.Errorf("%w: malformed end of a stream", errProtocol)
	case f.value > 0:
		reason = remoteError(Code(f.value-1), f.payload)
	}
	st.dropOutbox(reason)
	st.end(reason)
	st.forget()
	return nil
}

// giveBack owes the peer credit for a message.
func (s *Session) giveBack(stream uint64, charge int) {
	if s.err != nil {
		return
	}
	if s.owedBytes == 0 {
		// Against a long round trip a little more delay is nothing, and each notice takes bytes.
		s.creditTimer.Reset(max(creditDelay, s.roundTrip/4))
	}
	s.owed[stream] += charge
	if s.owedBytes += charge; s.owedBytes >= creditBytes {
		s.control.wake(Live)
	}
}
