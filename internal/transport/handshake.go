package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"
)

const version uint16 = 1

// hello follows the version at the start of each lane.
type hello struct {
	Session       [16]byte
	Lane          uint8
	TimeoutMillis uint32
	Window        uint32
}

// arrivalKey includes the peer, so that nobody can join another's session.
type arrivalKey struct {
	session [16]byte
	peer    Peer
}

// arrival is a session whose lanes are still coming in.
type arrival struct {
	lanes    [laneCount]*lane
	complete chan struct{}
}

func checkTimeout(timeout time.Duration) error {
	if timeout < minTimeout || timeout > maxTimeout {
		return fmt.Errorf("the timeout %s is not between %s and %s", timeout, minTimeout, maxTimeout)
	}
	return nil
}

// during closes conn if ctx ends before f returns.
func during(ctx context.Context, conn io.Closer, f func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := f()
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

// greet is the dialler's side of the handshake.
func (l *lane) greet(h hello) error {
	greeting, err := binary.Append(binary.BigEndian.AppendUint16(nil, version), binary.BigEndian, h)
	if err != nil {
		return err
	}
	if _, err := l.conn.Write(greeting); err != nil {
		return err
	}
	if err := l.readAnswer(); err != nil {
		return err
	}
	var window uint32
	err = binary.Read(l.conn, binary.BigEndian, &window)
	l.peerWindow = int(window)
	return err
}

func (l *lane) readAnswer() error {
	var length uint16
	if err := binary.Read(l.conn, binary.BigEndian, &length); err != nil || length == 0 {
		return err
	}
	refusal := make([]byte, length)
	if _, err := io.ReadFull(l.conn, refusal); err != nil {
		return err
	}
	return remoteError(CodeDenied, refusal)
}

// answer ignores a failure to write, which the lane's reader will meet too.
func (l *lane) answer(refusal error) {
	var text string
	if refusal != nil {
		text = export(refusal, CodeDenied).Text
	}
	_, _ = l.conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(text))), text...))
}

func (l *lane) readHello() (h hello, err error) {
	var theirs uint16
	if err := binary.Read(l.conn, binary.BigEndian, &theirs); err != nil {
		return h, err
	}
	if theirs != version {
		return h, fmt.Errorf("the caller speaks version %d of the peer protocol and the node it called speaks version %d", theirs, version)
	}
	if err := binary.Read(l.conn, binary.BigEndian, &h); err != nil {
		return h, err
	}
	if h.Lane >= laneCount {
		return h, fmt.Errorf("%w: lane %d", errProtocol, h.Lane)
	}
	l.peerWindow = int(h.Window)
	return h, checkTimeout(h.timeout())
}

func (h hello) timeout() time.Duration { return time.Duration(h.TimeoutMillis) * time.Millisecond }

// acceptLane is the listener's side of the handshake. The last lane to arrive
// starts the session, or refuses it, on behalf of all.
func (e *Endpoint) acceptLane(ctx context.Context, l *lane) error {
	var h hello
	if err := during(ctx, l.wire, func() (err error) { h, err = l.readHello(); return err }); err != nil {
		l.answer(err)
		return err
	}
	peer, _ := e.peerOf(l.conn.ConnectionState()) // without a valid certificate it is anonymous
	lanes, err := e.gather(ctx, arrivalKey{h.Session, peer}, h.Lane, l)
	if err != nil {
		l.answer(err)
		return err
	}
	if lanes == nil {
		return nil
	}
	s := newSession(e, peer, *lanes, h.timeout(), false)
	if !e.knows(peer) {
		s.guest = &guest{}
	}
	err = e.enrol(s)
	for _, l := range lanes {
		if l.answer(err); err == nil {
			_ = binary.Write(l.conn, binary.BigEndian, uint32(s.data.window)) // As in answer.
		}
	}
	if err != nil {
		s.discard()
		return err
	}
	go e.serve(s)
	return nil
}

// gather waits for a session's other lanes. It returns them all to the last to
// arrive, and nil to the rest.
func (e *Endpoint) gather(ctx context.Context, key arrivalKey, index uint8, l *lane) (*[laneCount]*lane, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	a := e.arriving[key]
	if a == nil {
		a = &arrival{complete: make(chan struct{})}
		e.arriving[key] = a
	}
	if a.lanes[index] != nil {
		return nil, fmt.Errorf("%w: lane %d came twice", errProtocol, index)
	}
	a.lanes[index] = l
	if !slices.Contains(a.lanes[:], nil) {
		delete(e.arriving, key)
		close(a.complete)
		return &a.lanes, nil
	}

	e.mu.Unlock()
	select {
	case <-a.complete:
	case <-ctx.Done():
	}
	e.mu.Lock()
	if !slices.Contains(a.lanes[:], nil) {
		return nil, nil
	}
	if e.arriving[key] == a {
		delete(e.arriving, key)
	}
	return nil, errors.New("only some of the caller's connections arrived; a peer address must lead to a single node")
}

// discard frees a session that will not run.
func (s *Session) discard() {
	s.creditTimer.Stop()
	closeLanes(s.lanes)
}

func closeLanes(lanes [laneCount]*lane) {
	for _, l := range lanes {
		if l != nil {
			_ = l.wire.Close()
		}
	}
}
