package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/pki"
)

const (
	laneCount = 6 // the first is the control channel's

	defaultTimeout = 5 * time.Second
	minTimeout     = 50 * time.Millisecond
	maxTimeout     = time.Hour
	maxPingGap     = time.Second
	// lanePatience is how many timeouts one lane may be silent while others are
	// not. On a saturated path TCP can starve a connection for a good while.
	lanePatience = 6
	goodbyeWait  = 200 * time.Millisecond
)

// Peer is the verified identity of a session's other side. It is zero for an
// anonymous one. Anyone can make an authority with any cluster name, so trust
// Authority, not Cluster.
type Peer struct {
	Cluster, Node string
	Authority     pki.Fingerprint
	// Own is true for a node of this endpoint's cluster.
	Own bool
}

// Stats describes a session's traffic.
type Stats struct {
	// SentBytes and ReceivedBytes are counted after compression and encryption.
	SentBytes, ReceivedBytes uint64
	Streams                  int
	// Backlogged says that the peer has for a while sent more than could arrive.
	Backlogged bool
}

// lane is one of a session's connections.
type lane struct {
	conn *tls.Conn
	wire *wire
	wake chan struct{}

	// Guarded by the session's mutex.
	busy      bool // the writer will look for work again before it sleeps
	heartbeat bool // one is due
	parked    bool // the reader waits until it has come to awaited
	awaited   place
	// peerWindow is the window that the other side asked for in the handshake.
	peerWindow int
}

func newLane(conn net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) *lane {
	w := &wire{Conn: conn}
	return &lane{conn: side(w, config), wire: w, wake: make(chan struct{}, 1)}
}

// place is a number of batches in the sequence of Live or of Bulk.
type place struct {
	class Class
	count uint64
}

// channel is a set of lanes that carries two sequences of batches each way. The
// session's mutex guards it.
type channel struct {
	lanes []*lane // the first carries no bulk

	sent       [Bulk + 1]uint64
	live, bulk fifo.Queue[*Stream] // streams with something to send, in turn order
	overflow   bool                // the first lane has not kept up with live
	bulkOwed   int                 // bulk goes next while this is positive
	copied     int                 // bytes of outboxes that Send copied
	budget     throttle
	governor   governor

	window   int
	inFlight int                 // charges that the peer has not given back
	waiting  fifo.Queue[*Stream] // streams with nothing in flight that found the window full
	stalled  bool                // some stream found its pipeline full

	received [Bulk + 1]uint64
	turn     sync.Cond // signals a change of received
	held     int       // charges that we have not given back
}

// Session is a connection between two nodes that carries streams.
type Session struct {
	endpoint *Endpoint
	peer     Peer
	lanes    [laneCount]*lane
	timeout  time.Duration
	started  time.Time
	done     chan struct{}

	mu            sync.Mutex
	err           error
	control, data channel
	streams       map[uint64]*Stream
	nextID        uint64
	untrimmed     bool   // some stream's queues hold memory
	guest         *guest // nil once the peer is trusted

	ping, pong          bool // one is due
	pongValue           uint64
	roundTrip, lastTrip time.Duration
	backlog             backlog

	owed        map[uint64]int // credit to give back, by stream
	owedBytes   int
	creditTimer *time.Timer
}

func newSession(e *Endpoint, peer Peer, lanes [laneCount]*lane, timeout time.Duration, dialled bool) *Session {
	s := &Session{
		endpoint: e, peer: peer, lanes: lanes, timeout: timeout, started: time.Now(),
		done: make(chan struct{}), streams: map[uint64]*Stream{}, owed: map[uint64]int{},
	}
	if dialled {
		s.nextID = idDialler
	}
	s.control.lanes, s.data.lanes = s.lanes[:1], s.lanes[1:]
	window := min(windowOf(e.window), windowOf(lanes[0].peerWindow))
	s.control.window, s.data.window = window, window
	s.control.turn.L, s.data.turn.L = &s.mu, &s.mu
	s.creditTimer = time.AfterFunc(time.Hour, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.control.wake(Live)
	})
	return s
}

// run returns when the session has ended and its connections are closed.
func (s *Session) run() {
	var wg sync.WaitGroup
	for _, c := range []*channel{&s.control, &s.data} {
		for _, l := range c.lanes {
			l.wire.limitUnsent()
			wg.Go(func() { s.Close(s.readLoop(c, l)) })
			wg.Go(func() {
				s.Close(s.writeLoop(c, l))
				_ = l.wire.Close()
			})
		}
	}
	s.Close(s.watch())
	wg.Wait()

	level, err := slog.LevelDebug, s.Err()
	if errors.Is(err, errProtocol) {
		level = slog.LevelWarn
	}
	s.endpoint.log.Log(context.Background(), level, "peer connection ended",
		"address", s.RemoteAddr(), "cluster", s.peer.Cluster, "node", s.peer.Node, "reason", err)
}

// watch pings the peer until the session ends, or returns why it has to. It
// counts silence in ticks, so a pause of this process is not blamed on the peer.
func (s *Session) watch() error {
	gap := min(s.timeout/10, maxPingGap)
	ticker := time.NewTicker(gap)
	defer ticker.Stop()
	var received [laneCount]uint64
	var silence [laneCount]time.Duration
	var sessionSilence time.Duration
	for tick := 1; ; tick++ {
		s.mu.Lock()
		s.chores(tick%5 == 0)
		// Queues along the path delay everything, and show in the round trip.
		patience := s.timeout + 2*s.lastTrip
		isGuest := s.guest != nil
		s.mu.Unlock()

		switch {
		case sessionSilence > patience:
			return fmt.Errorf("%w: nothing from %s for %s", ErrSilent, s.RemoteAddr(), sessionSilence)
		case slices.Max(silence[:]) > lanePatience*patience:
			return fmt.Errorf("%w: nothing on one connection from %s for %s", ErrSilent, s.RemoteAddr(), slices.Max(silence[:]))
		case isGuest && time.Since(s.started) > s.endpoint.guestTime:
			return fmt.Errorf("an unknown peer may stay connected for only %s", s.endpoint.guestTime)
		}
		select {
		case <-s.done:
			return nil
		case <-ticker.C:
		}
		sessionSilence += gap
		s.mu.Lock()
		for i, l := range s.lanes {
			if n := l.wire.received.Load(); n != received[i] {
				received[i], silence[i], sessionSilence = n, 0, 0
			} else if !l.parked {
				silence[i] += gap
			}
		}
		s.mu.Unlock()
	}
}

// chores is what each tick does under the mutex. Every few ticks are thorough.
func (s *Session) chores(thorough bool) {
	s.ping = true
	s.control.wake(Live)
	if thorough {
		s.trim()
		for _, l := range s.data.lanes {
			l.heartbeat = true
			l.rouse()
		}
	}
	// A stalled stream is woken by its own credit, but others' can make room too.
	if s.control.stalled || s.data.stalled {
		s.control.stalled, s.data.stalled = false, false
		for _, st := range s.streams {
			st.resume()
		}
	}
}

// trim takes back the memory of empty queues. Doing so whenever one empties
// would make a busy stream allocate all the time.
func (s *Session) trim() {
	if !s.untrimmed {
		return
	}
	s.untrimmed = false
	for _, st := range s.streams {
		sent, received := st.outbox.Trim() && st.parts.Trim(), st.inbox.Trim()
		s.untrimmed = s.untrimmed || !sent || !received
	}
}

func (s *Session) channelOf(stream uint64) *channel {
	if stream&idControl != 0 {
		return &s.control
	}
	return &s.data
}

// Close ends the session and its streams at once, dropping whatever is under
// way. The peer is told the reason, which may be nil, if the network allows.
func (s *Session) Close(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err = cmp.Or(reason, ErrClosed)
	for _, c := range []*channel{&s.control, &s.data} {
		for c.waiting.Len() > 0 {
			c.waiting.Pop().waiting = false
		}
		c.turn.Broadcast()
	}
	for _, st := range s.streams {
		st.dropInbox()
		st.dropOutbox(s.err)
		st.end(s.err)
		st.forget()
	}
	s.creditTimer.Stop()
	for _, l := range s.lanes {
		_ = l.wire.SetWriteDeadline(time.Now().Add(goodbyeWait))
	}
	close(s.done)
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err says why the session ended, and is nil until it has.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Peer is who is on the other side.
func (s *Session) Peer() Peer { return s.peer }

// RemoteAddr is the address of the peer, or of the proxy that leads to it.
func (s *Session) RemoteAddr() net.Addr { return s.lanes[0].wire.RemoteAddr() }

// RoundTrip is the smoothed time that a ping takes; 0 until the first returns.
func (s *Session) RoundTrip() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.roundTrip
}

// Stats returns the session's counters.
func (s *Session) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{Streams: len(s.streams), Backlogged: s.backlog.lasts(time.Now())}
	for _, l := range s.lanes {
		stats.SentBytes += l.wire.sent.Load()
		stats.ReceivedBytes += l.wire.received.Load()
	}
	return stats
}

// SetBudget limits what this side sends on live and bulk streams, counted after
// compression. Zero lifts the limit.
func (s *Session) SetBudget(bytesPerSecond int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if bytesPerSecond = max(bytesPerSecond, 0); float64(bytesPerSecond) != s.data.budget.rate {
		s.data.budget = throttle{rate: float64(bytesPerSecond)}
		s.data.wake(Live)
		s.data.wake(Bulk)
	}
}
