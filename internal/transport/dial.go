package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/pki"
)

const maxProxyResponse = 64 << 10

// AnyAuthority as DialOptions.Authority accepts a node of any cluster. The caller
// must then find out by other means whether to trust Session.Peer.
const AnyAuthority pki.Fingerprint = "any"

// DialOptions says who must answer, and how patient the session is.
type DialOptions struct {
	// Authority must have issued the peer's certificate. Empty means our own.
	Authority pki.Fingerprint
	// Node is the name that the peer must have. Empty means any.
	Node string
	// Timeout is how long a silence ends the session, on both sides, on top of
	// twice the latest round trip. Zero means 5 s.
	Timeout time.Duration
}

// Dial starts a session with the node at address (host:port), through the proxy
// that HTTPS_PROXY and NO_PROXY gave when the endpoint was made. It gives up after
// 10 s. Ctx covers the dialling, not the session.
func (e *Endpoint) Dial(ctx context.Context, address string, options DialOptions) (*Session, error) {
	s, err := e.dial(ctx, address, options)
	if err != nil {
		return nil, fmt.Errorf("connect to %s: %w", address, err)
	}
	go e.serve(s)
	return s, nil
}

func (e *Endpoint) dial(ctx context.Context, address string, options DialOptions) (*Session, error) {
	timeout := cmp.Or(options.Timeout, defaultTimeout)
	if err := checkTimeout(timeout); err != nil {
		return nil, err
	}
	if options.Authority == "" {
		if e.identity == nil {
			return nil, errors.New("a caller without an identity must say which authority to expect")
		}
		options.Authority = e.identity.Fingerprint()
	}
	lanes, err := e.dialLanes(ctx, address, e.clientConfig(options), timeout)
	if err != nil {
		return nil, err
	}
	peer, err := e.peerOf(lanes[0].conn.ConnectionState())
	s := newSession(e, peer, lanes, timeout, true)
	if err == nil {
		err = e.enrol(s)
	}
	if err != nil {
		s.discard()
		return nil, err
	}
	return s, nil
}

func (e *Endpoint) dialLanes(ctx context.Context, address string, config *tls.Config, timeout time.Duration) (lanes [laneCount]*lane, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, fmt.Errorf("no answer in %s: %w", handshakeTimeout, context.DeadlineExceeded))
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	var id [16]byte
	rand.Read(id[:])
	group, ctx := errgroup.WithContext(ctx)
	for i := range lanes {
		group.Go(func() error {
			conn, err := e.connect(ctx, address)
			if err != nil {
				return err
			}
			l := newLane(conn, tls.Client, config)
			lanes[i] = l
			return during(ctx, conn, func() error {
				return l.greet(hello{Session: id, Lane: uint8(i), TimeoutMillis: uint32(timeout.Milliseconds()), Window: uint32(windowOf(e.window))})
			})
		})
	}
	if err = group.Wait(); err != nil {
		closeLanes(lanes)
	}
	return lanes, err
}

func (e *Endpoint) clientConfig(want DialOptions) *tls.Config {
	config := baseConfig(protocolName)
	if e.identity != nil {
		e.identity.Present(config)
	}
	// A node is known by its authority and name, not by the address that led to
	// it, so VerifyConnection replaces the usual check.
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		peer, err := e.peerOf(state)
		switch {
		case err != nil:
			return fmt.Errorf("%w: %w", ErrWrongPeer, err)
		case peer.Authority != want.Authority && want.Authority != AnyAuthority:
			return fmt.Errorf("%w: node %s of cluster %s answered, whose authority is %.12s and not %.12s", ErrWrongPeer, peer.Node, peer.Cluster, peer.Authority, want.Authority)
		case want.Node != "" && peer.Node != want.Node:
			return fmt.Errorf("%w: node %s answered, not %s", ErrWrongPeer, peer.Node, want.Node)
		}
		return nil
	}
	return config
}

// connect opens a TCP connection, or a tunnel if a proxy applies.
func (e *Endpoint) connect(ctx context.Context, address string) (net.Conn, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, err
	}
	proxy, err := e.proxyFor(&url.URL{Scheme: "https", Host: address})
	if err != nil {
		return nil, err
	}
	var conn net.Conn
	switch {
	case proxy == nil:
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	case proxy.Scheme == "http":
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "80")))
	case proxy.Scheme == "https":
		conn, err = new(tls.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), "443")))
	default:
		err = errors.New("HTTPS_PROXY must be an http:// or https:// URL")
	}
	if err == nil {
		if err = during(ctx, conn, func() error { return tunnel(conn, address, proxy.User) }); err == nil {
			return conn, nil
		}
		_ = conn.Close()
	}
	return nil, fmt.Errorf("proxy %s: %w", proxy.Redacted(), err)
}

func tunnel(conn net.Conn, address string, user *url.Userinfo) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Host: address}, Host: address, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	// A TLS server never speaks first, so the reader cannot take in too much.
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyResponse)), request)
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}
