package transport

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSilenceEndsTheSession(t *testing.T) {
	for name, lane := range map[string]int{"all connections": -1, "one idle connection": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := twoNodes(t)
			route := newPath(t, b.Addr(), nil)
			s := dial(t, a, route.Addr(), DialOptions{Timeout: 400 * time.Millisecond})
			eventually(t, func() bool { return s.RoundTrip() > 0 })
			route.swallow.Store(new(func(from net.Addr) bool {
				return lane < 0 || from.String() == s.lanes[lane].wire.LocalAddr().String()
			}))
			await(t, s.Done())
			if lane < 0 { // otherwise the other side may have noticed first, and hung up
				require.ErrorIs(t, s.Err(), ErrSilent)
			}
		})
	}
}

func TestSaturatedNarrowPathStaysUp(t *testing.T) {
	t.Parallel()
	a, b := twoNodes(t)
	route := newPath(t, b.Addr(), nil)
	p := pairOf(t, dial(t, a, route.Addr(), DialOptions{Timeout: time.Second}), b)
	near, far := p.stream(StreamOptions{Class: Bulk})
	route.narrow.Store(true)
	require.NoError(t, near.Queue(nil, noise(700<<10))) // takes several timeouts
	require.Len(t, recv(t, far), 700<<10)
	require.NoError(t, p.Err())
}

func TestDiallingPinsAuthorityAndNode(t *testing.T) {
	a, b := twoNodes(t)
	impostor, ctx := newNode(t, newCluster(t, "east"), "b"), deadline(t)
	_, err := a.Dial(ctx, impostor.Addr().String(), DialOptions{})
	require.ErrorIs(t, err, ErrWrongPeer)
	_, err = a.Dial(ctx, b.Addr().String(), DialOptions{Node: "c"})
	require.ErrorIs(t, err, ErrWrongPeer)
	_, err = a.Dial(ctx, b.Addr().String(), DialOptions{Authority: impostor.identity.Fingerprint()})
	require.ErrorIs(t, err, ErrWrongPeer)
	_, err = newNode(t, nil, "").Dial(ctx, b.Addr().String(), DialOptions{})
	require.ErrorContains(t, err, "which authority")

	require.Equal(t, Peer{"east", "b", b.identity.Fingerprint(), true}, dial(t, a, b.Addr(), DialOptions{Node: "b"}).Peer())
	pinned := impostor.identity.Fingerprint()
	require.Equal(t, Peer{"east", "b", pinned, false}, dial(t, a, impostor.Addr(), DialOptions{Authority: pinned}).Peer())
}

func TestWhoMayOpenAService(t *testing.T) {
	own, hub := twoNodes(t)
	linked, stranger := newNode(t, newCluster(t, "west"), "w"), newNode(t, newCluster(t, "east"), "a")
	hub.Register("store", Service{Accept: echo})
	hub.Register("join", Service{Access: Anyone, Accept: echo})
	hub.Register("link", Service{Access: OtherClusters, Accept: echo, Allow: func(p Peer) error {
		if p.Authority != linked.identity.Fingerprint() {
			return errors.New("not linked")
		}
		return nil
	}})
	for caller, allowed := range map[*Endpoint]string{own: "store", linked: "link", stranger: "", newNode(t, nil, ""): ""} {
		s := dial(t, caller, hub.Addr(), DialOptions{Authority: hub.identity.Fingerprint()})
		for _, service := range []string{"store", "link", "join"} {
			if _, err := s.Call(deadline(t), service, Control, []byte("hi")); service == allowed || service == "join" {
				require.NoError(t, err)
			} else {
				requireCode(t, CodeDenied, err)
			}
		}
	}
	require.Panics(t, func() { hub.Register("open", Service{Access: OtherClusters, Accept: echo}) })
}

func TestGuestLimits(t *testing.T) {
	setUp := func(t *testing.T) (hub *Endpoint, visit func(*Endpoint) *Session) {
		hub = newNode(t, newCluster(t, "hub"), "h")
		hub.Register("join", Service{Access: Anyone, Accept: echo})
		return hub, func(e *Endpoint) *Session {
			return dial(t, e, hub.Addr(), DialOptions{Authority: hub.identity.Fingerprint()})
		}
	}
	t.Run("size", func(t *testing.T) {
		_, visit := setUp(t)
		s := visit(newNode(t, nil, ""))
		_, err := s.Call(deadline(t), "join", Live, make([]byte, guestBytes/2))
		require.NoError(t, err)
		_, err = s.Call(deadline(t), "join", Live, make([]byte, guestBytes/2))
		require.Error(t, err)
		await(t, s.Done())
	})
	t.Run("streams", func(t *testing.T) {
		_, visit := setUp(t)
		s := visit(newNode(t, newCluster(t, "stranger"), "s"))
		for i := range guestStreams + 1 {
			_, err := s.Call(deadline(t), "join", Live)
			require.Equal(t, i == guestStreams, err != nil, err)
		}
	})
	t.Run("time", func(t *testing.T) {
		hub, visit := setUp(t)
		hub.mu.Lock()
		hub.guestTime = time.Nanosecond
		hub.mu.Unlock()
		await(t, visit(newNode(t, nil, "")).Done())
	})
	t.Run("sessions", func(t *testing.T) {
		hub, visit := setUp(t)
		var linked atomic.Bool
		hub.Register("link", Service{Access: OtherClusters, Accept: echo, Allow: func(Peer) error {
			if !linked.Load() {
				return errors.New("not linked")
			}
			return nil
		}})
		edge, anonymous := newNode(t, newCluster(t, "edge"), "e"), newNode(t, nil, "")
		invited := visit(edge)
		for range maxGuests - 1 {
			visit(anonymous)
		}
		_, err := anonymous.Dial(deadline(t), hub.Addr().String(), DialOptions{Authority: hub.identity.Fingerprint()})
		require.Error(t, err)

		linked.Store(true)
		visit(edge) // needs no place
		_, err = invited.Call(deadline(t), "link", Live, make([]byte, 2*guestFrameBytes))
		require.NoError(t, err)
		visit(anonymous) // takes the place that became free
	})
}

func TestBadHellosAreAnswered(t *testing.T) {
	a, b := twoNodes(t)
	for want, hello := range map[string][]byte{
		"speaks version 2": binary.BigEndian.AppendUint16(nil, 2),
		"lane 6":           append(append([]byte{0, 1}, make([]byte, 16)...), 6, 0, 0, 1, 0, 0, 0, 0, 0),
		"the timeout 0s":   append([]byte{0, 1}, make([]byte, 25)...),
	} {
		conn, err := tls.Dial("tcp", b.Addr().String(), a.clientConfig(DialOptions{Authority: a.identity.Fingerprint()}))
		require.NoError(t, err)
		_, err = conn.Write(hello)
		require.NoError(t, err)
		require.ErrorContains(t, (&lane{conn: conn}).readAnswer(), want)
		_ = conn.Close()
	}
}

func TestSharedPortServesOnlyOwnCluster(t *testing.T) {
	a, b := twoNodes(t)
	for name, listener := range map[string]net.Listener{"1": b.HTTP1(), "2": b.HTTP2()} {
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				_, _ = io.WriteString(conn, name+conn.(*tls.Conn).ConnectionState().PeerCertificates[0].Subject.CommonName)
				_ = conn.Close()
			}
		}()
	}
	ask := func(certificates []tls.Certificate, protocols ...string) string {
		conn, err := tls.Dial("tcp", b.Addr().String(), &tls.Config{RootCAs: a.identity.Roots(), Certificates: certificates, NextProtos: protocols})
		require.NoError(t, err)
		defer conn.Close()
		answer, _ := io.ReadAll(conn)
		return string(answer)
	}
	own := []tls.Certificate{a.identity.Certificate()}
	require.Equal(t, "1a", ask(own))
	require.Equal(t, "1a", ask(own, "h2", "http/1.1"))
	require.Equal(t, "2a", ask(own, "h2"))
	foreign := []tls.Certificate{newNode(t, newCluster(t, "east"), "a").identity.Certificate()}
	for _, certificates := range [][]tls.Certificate{nil, foreign} {
		require.Empty(t, ask(certificates))
		require.Empty(t, ask(certificates, "h2"))
	}
	_, err := Listen(Options{Listen: b.Addr().String(), Identity: a.identity})
	require.ErrorContains(t, err, "address already in use")
}

func TestDiallingThroughAProxy(t *testing.T) {
	ca := newCluster(t, "east")
	b := newNode(t, ca, "b")
	proxy := newPath(t, b.Addr(), func(conn net.Conn) bool {
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil || request.Method != http.MethodConnect || request.Host != "b.localhost:6651" || request.Header.Get("Proxy-Authorization") != "Basic dTpzZWNyZXQ=" {
			_, _ = io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
			return false
		}
		_, err = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		return err == nil
	})
	for name, value := range map[string]string{"HTTPS_PROXY": "http://u:secret@" + proxy.Addr().String(), "NO_PROXY": "", "no_proxy": ""} {
		t.Setenv(name, value)
	}
	t.Setenv("https_proxy", "")
	a := newNode(t, ca, "a")
	s, err := a.Dial(deadline(t), "b.localhost:6651", DialOptions{Node: "b"})
	require.NoError(t, err)
	require.Equal(t, proxy.Addr().String(), s.RemoteAddr().String())
	_, err = a.Dial(deadline(t), "c.localhost:6651", DialOptions{})
	require.ErrorContains(t, err, "403 Forbidden")
	require.NotContains(t, err.Error(), "secret")
	require.Equal(t, b.Addr().String(), dial(t, a, b.Addr(), DialOptions{}).RemoteAddr().String())
}

func TestPool(t *testing.T) {
	a, b := twoNodes(t)
	pool, ctx := NewPool(a), deadline(t)
	get := func(address net.Addr) *Session {
		s, err := pool.Get(ctx, "b", address.String())
		require.NoError(t, err)
		return s
	}
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer mute.Close()
	impatient, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
	defer cancel()
	_, err = pool.Get(impatient, "mute", mute.Addr().String())
	require.ErrorIs(t, err, context.DeadlineExceeded)

	first := get(b.Addr())
	require.Same(t, first, get(b.Addr()))
	first.Close(nil)
	second := get(b.Addr())
	require.NoError(t, second.Err())

	var down atomic.Bool
	down.Store(true)
	moved := newPath(t, b.Addr(), func(net.Conn) bool { return !down.Load() }).Addr()
	_, err = pool.Get(ctx, "b", moved.String())
	require.Error(t, err)
	await(t, second.Done())
	down.Store(false)
	eventually(t, func() bool { _, err := pool.Get(ctx, "b", moved.String()); return err == nil })

	_, err = pool.Get(ctx, "c", b.Addr().String())
	require.ErrorIs(t, err, ErrWrongPeer)
	third := get(moved)
	pool.Forget("b")
	await(t, third.Done())
	fourth := get(moved)
	pool.Close()
	await(t, fourth.Done())
	_, err = pool.Get(ctx, "b", moved.String())
	require.ErrorIs(t, err, ErrClosed)
}
