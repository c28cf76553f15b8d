package gateway

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

const (
	maxOutput = 4 << 20
	// keptBuffer is the largest buffer that a session keeps for reuse.
	keptBuffer = 4 << 10
	// A client is pinged every pingTicks, and dropped after silentTicks without a frame or a pong.
	tick                   = time.Second
	pingTicks, silentTicks = 30, 300
	// maxReason is what a close frame has room for.
	maxReason = 123
)

var (
	errForbidden = errors.New("no longer allowed")
	errSilent    = errors.New("the client has not answered pings for five minutes")
	errFinished  = errors.New("finished")
)

// The route's guard has checked the origin.
var upgrader = websocket.Upgrader{ReadBufferSize: 8 << 10, CheckOrigin: func(*http.Request) bool { return true }}

// socket is a client's WebSocket. Its context ends with the session's reason.
type socket struct {
	ctx   context.Context
	end   context.CancelCauseFunc
	conn  *websocket.Conn
	out   *output
	heard atomic.Bool
	// in pays for the frame that is being read, which has at most maxFrame bytes.
	in       *budget.Account
	maxFrame int
	// sending orders the frames.
	sending sync.Mutex
}

// session is what runs on a socket.
type session struct {
	maxFrame int
	allowed  func() error
	// run returns once the socket's context has ended. release is always called.
	run     func(*socket)
	release func()
}

// serve opens a session, and runs it until it ends. An error is for the caller to
// send: the connection has not been upgraded.
func (g *Gateway) serve(w http.ResponseWriter, r *http.Request, open func(_ context.Context, end func(error)) (session, error)) error {
	if !websocket.IsWebSocketUpgrade(r) {
		return invalid("this path takes WebSocket connections only")
	}
	g.serving.RLock()
	defer g.serving.RUnlock()
	s := &socket{out: &output{}}
	s.ctx, s.end = context.WithCancelCause(g.ctx)
	defer s.end(nil)
	s.out.changed.L, s.out.failed = &s.out.mu, s.end
	s.in, s.out.account, s.out.pool = g.options.Memory.Client(s.end), g.options.Memory.Client(s.end), g.options.Memory
	defer s.in.Close()
	defer s.out.account.Close()
	if s.ctx.Err() != nil {
		return errStopping
	}
	opening, cancel := context.WithTimeout(s.ctx, attachTimeout)
	stop := context.AfterFunc(r.Context(), cancel)
	session, err := open(opening, s.end)
	stop()
	if cancel(); err != nil {
		return err
	}
	if s.conn, err = upgrader.Upgrade(hijacker{w, s.out}, r, nil); err != nil {
		session.release()
		return nil // The library has answered.
	}
	s.out.account.Watch(s.out.Conn)
	s.configure(session.maxFrame)
	var watching sync.WaitGroup
	watching.Go(func() { s.watch(session.allowed) })
	session.run(s)
	watching.Wait()
	session.release()
	if cause := context.Cause(s.ctx); errors.Is(cause, budget.ErrStalled) || errors.Is(cause, budget.ErrBusy) {
		g.options.Logger.Warn("closed a WebSocket session", "reason", cause, "address", r.RemoteAddr)
	}
	s.close()
	return nil
}

func (s *socket) configure(maxFrame int) {
	s.maxFrame, s.out.maxFrame = maxFrame, maxFrame
	s.conn.SetReadLimit(int64(maxFrame))
	// A close is answered last, so that the client can at once take the session's place.
	s.conn.SetCloseHandler(func(int, string) error { return nil })
	s.conn.SetPongHandler(func(string) error {
		s.heard.Store(true)
		return nil
	})
	s.conn.SetPingHandler(func(data string) error {
		s.heard.Store(true)
		s.awaitRoom()
		return s.conn.WriteControl(websocket.PongMessage, []byte(data), time.Time{})
	})
}

// watch pings the client and checks its rights. At the end it frees whoever waits for the client.
func (s *socket) watch(allowed func() error) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for ticks, silence := 1, 0; ; ticks++ {
		select {
		case <-s.ctx.Done():
			// These fail only on a closed connection.
			_ = s.out.SetReadDeadline(time.Now())
			patience := 2 * farewell
			if errors.Is(context.Cause(s.ctx), budget.ErrStalled) {
				patience = budget.Farewell
			}
			_ = s.out.Conn.SetWriteDeadline(time.Now().Add(patience))
			return
		case <-ticker.C:
		}
		if silence++; s.heard.Swap(false) {
			silence = 0
		}
		if err := allowed(); err != nil {
			s.end(errors.Join(errForbidden, err))
		} else if silence > silentTicks {
			s.end(errSilent)
		} else if ticks%pingTicks == 0 {
			_ = s.conn.WriteControl(websocket.PingMessage, nil, time.Time{}) // The output reports failures.
		}
	}
}

// close tells the client why the session has ended.
func (s *socket) close() {
	defer s.out.Close()
	cause := context.Cause(s.ctx)
	code, reason := websocket.CloseInternalServerErr, strings.ReplaceAll(cause.Error(), "\n", ": ")
	_, left := errors.AsType[*websocket.CloseError](cause)
	switch {
	case left, errors.Is(cause, errFinished):
		code, reason = websocket.CloseNormalClosure, ""
	case errors.Is(cause, errStopping), errors.Is(cause, errSilent):
		code = websocket.CloseGoingAway
	case errors.Is(cause, budget.ErrStalled), errors.Is(cause, budget.ErrBusy):
		code = websocket.CloseTryAgainLater
	case errors.Is(cause, errForbidden):
		code = websocket.ClosePolicyViolation
	case errors.Is(cause, ErrInvalid):
		code = websocket.CloseInvalidFramePayloadData
	}
	// The client may be gone, and then there is nobody to tell of an error.
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "")
	_ = s.conn.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, reason), time.Time{})
	s.out.await(0)
	if !left { // Closing with unread input would reset the connection, and lose the reason.
		_ = s.out.SetReadDeadline(time.Now().Add(tick / 4))
		_, _ = io.Copy(io.Discard, s.out.Conn)
	}
}

// read calls handle with each frame, which is valid during the call, until the session ends.
func (s *socket) read(handle func(frame []byte) error) {
	for s.ctx.Err() == nil {
		_, source, err := s.conn.NextReader()
		if err == nil {
			err = s.readFrame(source, handle)
		}
		if s.in.Set(0); err != nil {
			s.end(err)
		}
	}
}

func (s *socket) readFrame(source io.Reader, handle func(frame []byte) error) error {
	intake := budget.Intake{Context: s.ctx, Account: s.in, Source: source, Most: s.maxFrame, Copies: 2}
	buf := budget.GetBuffer(keptBuffer)
	defer func() { budget.PutBuffer(buf) }()
	for {
		buf = budget.Grow(buf, 1)
		n, err := intake.Read((*buf)[len(*buf):cap(*buf)])
		if *buf = (*buf)[:len(*buf)+n]; errors.Is(err, io.EOF) {
			s.heard.Store(true)
			return handle(*buf)
		} else if err != nil {
			return err
		}
	}
}

// awaitRoom waits while the client is behind.
func (s *socket) awaitRoom() { s.out.await(s.out.pool.Allowance(minWindow, maxOutput)) }

// send queues a frame. It waits while the client is behind.
func (s *socket) send(frame []byte) {
	s.sending.Lock()
	defer s.sending.Unlock()
	s.awaitRoom()
	if err := s.conn.WriteMessage(websocket.TextMessage, frame); err != nil {
		s.end(err)
	}
}

// output is a connection whose writes are queued, so that frames share system calls.
type output struct {
	net.Conn
	failed func(error)
	pool   *budget.Pool
	// account pays for all that waits for the client.
	account *budget.Account
	// maxFrame is the most that the client may send at once.
	maxFrame int

	mu      sync.Mutex
	changed sync.Cond
	queued  *[]byte // nil if nothing is
	// unwritten counts queued and what is being written.
	unwritten int
	err       error
}

// SetWriteDeadline does nothing, because Write never waits.
func (o *output) SetWriteDeadline(time.Time) error { return nil }

// closeFrame is a server's whole close frame.
func closeFrame(code int, reason string) []byte {
	const final = 0x80
	body := websocket.FormatCloseMessage(code, reason)
	return append([]byte{final | websocket.CloseMessage, byte(len(body))}, body...)
}

// bareRefusal is how the library itself answers a frame that announces too much. It
// takes no reason, and allows no second close. No part of a JSON text looks like this.
var bareRefusal = closeFrame(websocket.CloseMessageTooBig, "")

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	taken := len(data)
	if o.err != nil || taken == 0 {
		return 0, o.err
	} else if bytes.Equal(data, bareRefusal) {
		data = closeFrame(websocket.CloseMessageTooBig, fmt.Sprintf("the frame is too large; the limit is %d bytes", o.maxFrame))
	}
	if o.unwritten == 0 {
		go o.flush()
	}
	before := 0
	if o.queued != nil {
		before = cap(*o.queued)
	}
	o.queued = budget.Grow(o.queued, max(len(data), keptBuffer-before))
	*o.queued, o.unwritten = append(*o.queued, data...), o.unwritten+len(data)
	o.account.Add(cap(*o.queued) - before)
	return taken, nil
}

func (o *output) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.unwritten > 0 && o.err == nil {
		data := o.queued
		o.queued = nil
		o.mu.Unlock()
		err := o.writeOut(*data)
		if err != nil {
			o.failed(err)
		}
		o.mu.Lock()
		o.unwritten, o.err = o.unwritten-len(*data), err
		o.account.Add(-cap(*data))
		budget.PutBuffer(data)
		o.changed.Broadcast()
	}
}

// writeOut writes in pieces, to notice a slow client's progress.
func (o *output) writeOut(data []byte) error {
	for piece := range slices.Chunk(data, budget.Piece) {
		if _, err := o.Conn.Write(piece); err != nil {
			return err
		}
		o.account.Moved()
	}
	return nil
}

// await waits until at most so many bytes are unwritten, or writing has failed.
func (o *output) await(most int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.unwritten > most && o.err == nil {
		o.changed.Wait()
	}
}

// hijacker puts an output between the WebSocket library and the connection.
type hijacker struct {
	http.ResponseWriter
	out *output
}

func (h hijacker) Hijack() (_ net.Conn, buffers *bufio.ReadWriter, err error) {
	h.out.Conn, buffers, err = http.NewResponseController(h.ResponseWriter).Hijack()
	return h.out, buffers, err
}
