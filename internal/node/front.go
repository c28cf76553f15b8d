package node

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin"
	"github.com/longhaul-mq/longhaul/internal/auth"
)

// front is the HTTP server. It runs before the rest of the node, so that a
// supervisor can tell a node that waits for etcd from one that hangs. Requests other
// than probes wait until the node has started.
type front struct {
	// guard counts the sockets.
	guard atomic.Pointer[auth.Guard]
	close func()
	// opened is closed once handler is set.
	opened  chan struct{}
	handler http.Handler
}

// answerProbes starts the server as soon as the node has its credentials. It is
// called again after those of --secure, which come from the cluster.
func (n *Node) answerProbes(context.Context) error {
	if n.front != nil || n.config.Secure && n.clientTLS == nil {
		return nil
	}
	f := &front{opened: make(chan struct{})}
	f.guard.Store(auth.NewGuard(auth.GuardOptions{Authenticator: n.authenticator, Connections: n.config.MaxConnections}))
	server := &http.Server{
		Handler: f, ConnState: n.countSockets(), MaxHeaderBytes: maxHeaders,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(n.logger.Handler(), slog.LevelDebug),
	}
	f.close = sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close() // Its only error is that of a listener, which is closed.
		}
	})
	n.front = f
	n.onStop(f.close)
	for _, listener := range n.httpListeners {
		go n.serve("the REST API", func() error { return server.Serve(listener) })
	}
	return nil
}

// open passes all requests to a handler from now on.
func (f *front) open(handler http.Handler, guard *auth.Guard) {
	f.handler = handler
	f.guard.Store(guard)
	close(f.opened)
}

// ServeHTTP implements http.Handler.
func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	select {
	case <-f.opened:
		f.handler.ServeHTTP(w, r)
		return
	default:
	}
	// A write fails only if the caller has left.
	switch r.URL.Path {
	case admin.LivePath:
		_, _ = io.WriteString(w, "ok")
	case admin.ReadyPath:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.WriteString(w, `{"reason":"starting"}`)
	default:
		select {
		case <-f.opened:
			f.handler.ServeHTTP(w, r)
		case <-r.Context().Done():
			panic(http.ErrAbortHandler) // Returning would answer 200.
		}
	}
}
