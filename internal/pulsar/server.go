// Package pulsar serves Pulsar's binary protocol. It only translates: frames
// become calls of packages shadow and catalog, message ids become
// offsets, and errors become Pulsar's codes.
//
// # Goroutines
//
// An idle connection has one goroutine, its reader. The reader handles sends,
// acks and permits itself, and gives each producer all its sends of one socket
// read at once. A request that may wait goes to a bounded set of workers
// (requests.go). Everything for the client is appended to one output, which a
// writer drains while there is something to write (output.go).
//
// # Rights
//
// CONNECT gives a connection its role for good (handshake.go). Every command that
// names something is checked before it is handled, and what a connection holds is
// checked again when a policy changes (authorize.go).
//
// # Locks
//
// Each connection has one mutex. Topics and subscriptions call their sinks under
// their own locks, and the sinks take that mutex. So it is never held across a
// call into those packages, across I/O, or together with another connection's.
//
// # Guarantees
//
// Receipts leave in send order. A send that is refused ends its connection, so
// no later send overtakes it. Whatever one client sends or fails to read is paid
// for from the node's pool (input.go, output.go), and closes no connection but its own.
package pulsar

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

// acceptPause is the wait after a failed accept, as when files have run out.
const acceptPause = 250 * time.Millisecond

// Broker finds topics. A *shadow.Router is one.
type Broker interface {
	Lookup(ctx context.Context, name names.Topic, client shadow.Client) (topic.Location, error)
	Open(ctx context.Context, name names.Topic, create bool) (shadow.Topic, error)
	Reach(ctx context.Context, name names.Topic, create bool) (shadow.Topic, error)
}

// Options configures a Server.
type Options struct {
	Broker  Broker
	Catalog *catalog.Catalog
	Schemas *schema.Registry
	Txns    *txn.Service
	// IDs, if set, keeps message ids right for clients that come from linked clusters.
	IDs IDs
	// Guard admits clients. By default authentication is off.
	Guard *auth.Guard
	// CallPeer reaches the ServePeer of another broker.
	CallPeer func(ctx context.Context, node string, request []byte) ([]byte, error)
	// Audit, if set, records unsubscribes, and seeks of durable subscriptions.
	Audit *audit.Log
	// Memory, if set, bounds the frames of all connections.
	Memory *budget.Pool
	// Version is announced to clients.
	Version string
	// KeepAlive is the time between pings. A connection that is silent for two
	// of them is closed. The default is 30 s, as in the clients.
	KeepAlive time.Duration
	Logger    *slog.Logger
}

// Server serves Pulsar clients.
type Server struct {
	options Options
	// ctx ends when the server closes, and with it every connection.
	ctx    context.Context
	cancel context.CancelFunc
	// running counts listeners, readers and workers.
	running sync.WaitGroup
	// These are shared between roles.
	spareWorkers, requestBytes, handles *auth.Quota
	rights                              rightsWatch

	// A generated producer name is namePrefix and a count.
	namePrefix string
	nameCount  atomic.Uint64

	// mu orders Serve and Close.
	mu sync.Mutex
}

// NewServer returns a server with no listener yet.
func NewServer(options Options) *Server {
	options.KeepAlive = cmp.Or(options.KeepAlive, 30*time.Second)
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	options.Guard = cmp.Or(options.Guard, auth.NewGuard(auth.GuardOptions{Catalog: options.Catalog}))
	s := &Server{
		options:      options,
		namePrefix:   options.Catalog.Cluster() + "-" + rand.Text()[:16],
		spareWorkers: auth.NewQuota(spareWorkers),
		requestBytes: auth.NewQuota(allRequestBytes),
		handles:      auth.NewQuota(allHandles),
		rights:       rightsWatch{changed: make(chan struct{}, 1), conns: map[*conn]struct{}{}},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	context.AfterFunc(s.ctx, options.Catalog.WatchPolicies(s.rights.notify))
	s.running.Go(func() { s.rights.run(s.ctx) })
	return s
}

// Serve accepts clients until the server is closed, and then returns nil. It
// closes the listener. Several calls may run at once.
func (s *Server) Serve(listener net.Listener) error {
	defer listener.Close()
	if !s.enter() {
		return nil
	}
	defer s.running.Done()
	defer context.AfterFunc(s.ctx, func() { _ = listener.Close() })()

	for {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			s.accept(socket)
		case s.ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("accepting Pulsar clients: %w", err)
		default:
			s.options.Logger.Warn("cannot accept a Pulsar client", "error", err)
			alarm.Sleep(s.ctx, acceptPause) // the next accept notices a closed server
		}
	}
}

// enter counts a goroutine as running, unless the server is closed.
func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.running.Add(1)
	}
	return s.ctx.Err() == nil
}

func (s *Server) accept(socket net.Conn) {
	leave, err := s.options.Guard.Approach(socket.RemoteAddr())
	if err != nil {
		s.options.Logger.Debug("turned a Pulsar client away", "error", err)
		_ = socket.Close() // Nothing was written.
		return
	}
	s.running.Go(newConn(s, socket, leave).serve)
}

// Close closes the listeners and connections, and returns once their producers
// and consumers are detached.
func (s *Server) Close() error {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}

// version is how this server names itself in a handshake.
func (s *Server) version() string { return "Longhaul " + s.options.Version }

// generateName returns a producer name that no server has used or will use.
func (s *Server) generateName() string {
	return fmt.Sprintf("%s-%d", s.namePrefix, s.nameCount.Add(1))
}

// withTopic opens a topic and calls use. If the topic closes in between, it
// opens it again, because the Go client does not retry a first creation.
func (s *Server) withTopic(ctx context.Context, name names.Topic, create bool, use func(shadow.Topic) error) error {
	for attempt := 1; ; attempt++ {
		t, err := s.options.Broker.Open(ctx, name, create)
		if err == nil {
			err = use(t)
		}
		if !errors.Is(err, topic.ErrClosed) || attempt == 5 || !alarm.Sleep(ctx, time.Duration(attempt)*10*time.Millisecond) {
			return err
		}
	}
}
