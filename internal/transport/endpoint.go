package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/longhaul-mq/longhaul/internal/pki"
)

const (
	protocolName     = "longhaul" // for ALPN
	handshakeTimeout = 10 * time.Second
	maxHandshakes    = 4096
	acceptRetry      = 100 * time.Millisecond
)

// Options configures an Endpoint.
type Options struct {
	// Window bounds what a session has in flight each way, within 8 to 192 MiB. Zero is the most.
	Window int
	// Listen is the address of the peer port. If empty, the endpoint only dials.
	Listen string
	// Identity may be nil for an endpoint that only dials, which is then anonymous.
	Identity *pki.Identity
	Logger   *slog.Logger
}

// Endpoint is a node's end of all its sessions.
type Endpoint struct {
	window       int
	identity     *pki.Identity
	log          *slog.Logger
	listener     net.Listener
	proxyFor     func(*url.URL) (*url.URL, error)
	http1, http2 chan net.Conn
	guestTime    time.Duration

	ctx    context.Context // ends with Close
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu       sync.Mutex
	services map[string]*Service
	arriving map[arrivalKey]*arrival
	sessions map[*Session]struct{}
	guests   map[*Session]struct{}
}

// Listen makes an endpoint and opens its port.
func Listen(options Options) (*Endpoint, error) {
	e := &Endpoint{
		window:   options.Window,
		identity: options.Identity, log: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
		proxyFor: httpproxy.FromEnvironment().ProxyFunc(), guestTime: guestTime,
		http1: make(chan net.Conn), http2: make(chan net.Conn),
		services: map[string]*Service{}, arriving: map[arrivalKey]*arrival{},
		sessions: map[*Session]struct{}{}, guests: map[*Session]struct{}{},
	}
	if options.Listen != "" {
		if e.identity == nil {
			return nil, errors.New("a node needs an identity to listen for peers")
		}
		var err error
		if e.listener, err = net.Listen("tcp", options.Listen); err != nil {
			return nil, fmt.Errorf("open the peer port: %w", err)
		}
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if e.listener != nil {
		e.wg.Go(e.acceptLoop)
	}
	return e, nil
}

// Addr is the address of the peer port, or nil if there is none.
func (e *Endpoint) Addr() net.Addr {
	if e.listener == nil {
		return nil
	}
	return e.listener.Addr()
}

// Close closes the port and ends all sessions. It does not wait for services'
// functions to return, and leaves alone the connections of HTTP1 and HTTP2.
func (e *Endpoint) Close() error {
	e.mu.Lock()
	first := e.ctx.Err() == nil
	e.cancel()
	e.mu.Unlock()
	var err error
	if first && e.listener != nil {
		err = e.listener.Close()
	}
	e.wg.Wait()
	return err
}

// enrol makes the endpoint responsible for a session, which must then be served.
func (e *Endpoint) enrol(s *Session) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return ErrClosed
	}
	if s.guest != nil {
		if len(e.guests) >= maxGuests {
			return errors.New("too many unknown peers are connected; try again")
		}
		e.guests[s] = struct{}{}
	}
	e.sessions[s] = struct{}{}
	e.wg.Add(1)
	return nil
}

func (e *Endpoint) serve(s *Session) {
	defer e.wg.Done()
	stop := context.AfterFunc(e.ctx, func() { s.Close(ErrClosed) })
	s.run()
	stop()
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.sessions, s)
	delete(e.guests, s)
}

// Sessions lists those that are open, whichever side dialled.
func (e *Endpoint) Sessions() []*Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.sessions))
}

func (e *Endpoint) acceptLoop() {
	config := e.serverConfig()
	handshakes := make(chan struct{}, maxHandshakes)
	for {
		conn, err := e.listener.Accept()
		if err != nil {
			select {
			case <-e.ctx.Done():
				return
			case <-time.After(acceptRetry):
				e.log.Warn("cannot accept a peer's connection", "error", err)
				continue
			}
		}
		handshakes <- struct{}{}
		e.wg.Go(func() {
			defer func() { <-handshakes }()
			if err := e.route(newLane(conn, tls.Server, config)); err != nil {
				e.log.Debug("refused a connection to the peer port", "address", conn.RemoteAddr(), "reason", err)
				_ = conn.Close()
			}
		})
	}
}

func baseConfig(protocols ...string) *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, NextProtos: protocols, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true}
}

func (e *Endpoint) serverConfig() *tls.Config {
	sessions := e.identity.Present(baseConfig(protocolName))
	sessions.ClientAuth = tls.RequestClientCert // checked by peerOf

	// A client that offers both is an ordinary HTTP client; gRPC offers only h2.
	others := e.identity.Present(baseConfig("http/1.1", "h2"))
	others.VerifyConnection = func(state tls.ConnectionState) error {
		if peer, err := e.peerOf(state); err != nil || peer.Own {
			return err
		}
		return errors.New("one of the two nodes has yet to learn that the cluster was restored")
	}
	others.ClientAuth, others.ClientCAs = tls.RequireAndVerifyClientCert, e.identity.Roots()
	others.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, protocolName) {
			return sessions, nil
		}
		return nil, nil
	}
	return others
}

// route passes a new connection to whoever speaks its protocol.
func (e *Endpoint) route(l *lane) error {
	ctx, cancel := context.WithTimeout(e.ctx, handshakeTimeout)
	defer cancel()
	if err := l.conn.HandshakeContext(ctx); err != nil {
		return err
	}
	queue := e.http1
	switch l.conn.ConnectionState().NegotiatedProtocol {
	case protocolName:
		return e.acceptLane(ctx, l)
	case "h2":
		queue = e.http2
	}
	select {
	case queue <- l.conn:
		return nil
	case <-ctx.Done():
		return errors.New("nothing here serves HTTP")
	}
}

// peerOf says who completed a handshake. A node of another generation of this cluster
// has other metadata, and so counts as a stranger.
func (e *Endpoint) peerOf(state tls.ConnectionState) (Peer, error) {
	subject, err := pki.Verify(state.PeerCertificates)
	if err != nil {
		return Peer{}, err
	}
	own := e.identity != nil && subject.Authority == e.identity.Fingerprint() && subject.Generation == e.identity.Generation()
	return Peer{Cluster: subject.Cluster, Node: subject.Node, Authority: subject.Authority, Own: own}, nil
}

// HTTP1 returns a listener for connections to the peer port that ask for
// HTTP/1.1 or for no protocol. Each is a *tls.Conn whose handshake is over and
// whose client is a node of this cluster. Closing it leaves the port open, and a
// later call returns a fresh listener.
func (e *Endpoint) HTTP1() net.Listener { return e.share(e.http1) }

// HTTP2 is like HTTP1, for clients that ask only for h2, as gRPC's do.
func (e *Endpoint) HTTP2() net.Listener { return e.share(e.http2) }

func (e *Endpoint) share(conns chan net.Conn) net.Listener {
	ctx, cancel := context.WithCancel(e.ctx)
	return &sharedListener{addr: e.Addr(), conns: conns, closed: ctx.Done(), cancel: cancel}
}

type sharedListener struct {
	addr   net.Addr
	conns  chan net.Conn
	closed <-chan struct{}
	cancel context.CancelFunc
}

func (l *sharedListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *sharedListener) Addr() net.Addr { return l.addr }

func (l *sharedListener) Close() error {
	l.cancel()
	return nil
}
