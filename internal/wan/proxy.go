package wan

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
)

// socketBuffer caps what the kernel queues in front of a path. Left alone it
// grows to megabytes, which would be seconds of hidden queue on a slow path.
const socketBuffer = 256 << 10

// proxy serves the CONNECT requests of one region.
type proxy struct {
	network  *Network
	region   string
	lifetime context.Context
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodConnect {
		http.Error(w, "the emulated network takes only CONNECT", http.StatusMethodNotAllowed)
		return
	}
	n := p.network
	n.mu.Lock()
	to, ok := n.destinations[strings.ToLower(r.Host)]
	ok = ok && !n.closed
	if ok {
		n.running.Add(1)
		defer n.running.Done()
	}
	n.mu.Unlock()
	if !ok {
		http.Error(w, fmt.Sprintf("%q is not on the emulated network", r.Host), http.StatusForbidden)
		return
	}

	out, back := n.path(p.region, to.region), n.path(to.region, p.region)
	server, err := connect(r.Context(), out, back, to.address)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	if _, err := io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n"); err != nil {
		return
	}
	early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
	relay(p.lifetime, end{client.(*net.TCPConn), io.MultiReader(early, client)}, end{server, server}, out, back)
}

// connect dials at the pace of a handshake: a refusal takes a round trip too.
// The context ends when the client gives up.
func connect(ctx context.Context, out, back *path, address string) (*net.TCPConn, error) {
	if err := out.cross(ctx); err != nil {
		return nil, err
	}
	conn, dialErr := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err := back.cross(ctx); err != nil {
		if dialErr == nil {
			_ = conn.Close()
		}
		return nil, err
	}
	if dialErr != nil {
		return nil, dialErr
	}
	return conn.(*net.TCPConn), nil
}

// end is one end of a connection, and what comes from it.
type end struct {
	conn  *net.TCPConn
	sends io.Reader
}

// relay carries one connection until both directions have ended.
func relay(ctx context.Context, client, server end, out, back *path) {
	out.open.Add(1)
	defer out.open.Add(-1)
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	for _, conn := range []*net.TCPConn{client.conn, server.conn} {
		_ = conn.SetReadBuffer(socketBuffer) // Fails only on a dead socket, which the first read finds.
		context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	up, down := newPipe(out), newPipe(back)

	var carrying, watching sync.WaitGroup
	carry := func(p, reverse *pipe, from io.Reader, to *net.TCPConn) {
		for _, half := range []func() error{
			func() error { return p.send(ctx, from) },
			func() error { return p.deliver(ctx, to) },
		} {
			carrying.Go(func() {
				if half() != nil {
					abort()
				}
			})
		}
		// A sender learns that its receiver is gone only once the news has
		// travelled back, behind whatever the receiver last wrote.
		watching.Go(func() {
			if await(ctx, p.refused) && reverse.path.cross(ctx) == nil && await(ctx, reverse.finished) {
				abort()
			}
		})
	}
	carry(up, down, client.sends, server.conn)
	carry(down, up, server.sends, client.conn)
	carrying.Wait()
	abort()
	watching.Wait()
}

// await reports whether the event came before the context ended.
func await(ctx context.Context, event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}
