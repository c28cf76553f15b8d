package meta

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/etcdhttp"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.etcd.io/etcd/server/v3/proxy/grpcproxy/adapter"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
)

// handoverLimit bounds how long Close tries to pass the leadership on.
const handoverLimit = 2 * time.Second

// ErrRemoved is StartEmbedded's error for a member that knows it was removed
// from its cluster. The node can still Connect through endpoints.
var ErrRemoved = errors.New("this etcd member was removed from its cluster")

// EmbeddedOptions configure an embedded member. With only Dir and Name it is a
// lone voter that opens no port. The same directory can be started later with
// the peer options, and then take further members.
type EmbeddedOptions struct {
	Dir    string
	Name   string
	Logger *slog.Logger

	// PeerURL is where other nodes reach both listeners, as https://HOST:PORT.
	// If it has changed since the last start, the member updates its record.
	PeerURL string
	// RaftListener yields HTTP/1.1 connections from other members, and
	// APIListener HTTP/2 connections from clients. Their TLS is already
	// terminated and their peers authenticated. The member closes them. They
	// are set together with PeerURL.
	RaftListener, APIListener net.Listener
	// CertFile, KeyFile and CAFile are PEM files for connections to other members.
	CertFile, KeyFile, CAFile string
	// Join, from AddLearner, makes an empty directory a member of an existing
	// cluster. Later starts do not need it.
	Join *Join
}

// Embedded is an etcd member inside this process.
//
// Where etcd would end the process, as when a disk write fails, only the member
// halts. Store.Conditions reports it, and the node must be restarted to get the
// member back. Revivable says when that will help.
type Embedded struct {
	dir       string
	peerURL   string
	logger    *slog.Logger
	clientTLS *tls.Config
	lock      *fileutil.LockedFile
	server    *etcdserver.EtcdServer
	route     *route

	ballast     ballast
	otherVoters atomic.Pointer[[]string]

	ctx     context.Context // ends when the member stops, fails or is closed
	cancel  context.CancelCauseFunc
	calls   sync.RWMutex // read-locked by each call from this process
	workers sync.WaitGroup
	closing sync.Once

	failure trouble
	failed  chan struct{}
	failing sync.Once
}

// StartEmbedded starts a member. A lone voter is ready for writes on return,
// and a joiner has learnt who the voters are. A known member of a larger
// cluster does not wait for the others: Connect does.
func StartEmbedded(ctx context.Context, o EmbeddedOptions) (*Embedded, error) {
	e := &Embedded{
		dir:     o.Dir,
		ballast: ballast{dir: o.Dir},
		peerURL: cmp.Or(o.PeerURL, noPeerURL),
		logger:  cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		failed:  make(chan struct{}),
	}
	e.ctx, e.cancel = context.WithCancelCause(context.Background())
	for _, l := range []net.Listener{o.RaftListener, o.APIListener} {
		if l != nil {
			e.workers.Go(func() {
				<-e.ctx.Done()
				_ = l.Close() // its server may have closed it first
			})
		}
	}
	if err := e.start(ctx, o); err != nil {
		return nil, errors.Join(fmt.Errorf("start etcd in %s: %w", o.Dir, err), e.Close())
	}
	return e, nil
}

func (e *Embedded) start(ctx context.Context, o EmbeddedOptions) error {
	cfg, err := e.configure(o)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return err
	}
	e.lock, err = fileutil.TryLockFile(filepath.Join(o.Dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	if errors.Is(err, fileutil.ErrLocked) {
		return errors.New("the directory is in use by another process")
	}
	if err != nil {
		return err
	}
	fromStart := replaysFromStart(cfg) // A replay soon writes a snapshot, so this comes first.
	opened := make(chan outcome[*etcdserver.EtcdServer], 1)
	go func() { opened <- openServer(cfg, o.Join) }()
	select {
	case <-e.failed:
		return e.failure.get().err
	case result := <-opened:
		if result.err != nil {
			return result.err
		}
		e.server = result.value
	}
	e.server.Start()
	e.workers.Go(e.keepBallast)
	e.route = &route{
		url: "this node", embedded: e,
		kv:      adapter.KvServerToKvClient(v3rpc.NewQuotaKVServer(e.server)),
		watch:   adapter.WatchServerToWatchClient(v3rpc.NewWatchServer(e.server)),
		cluster: adapter.ClusterServerToClusterClient(v3rpc.NewClusterServer(e.server)),
	}
	e.workers.Go(func() {
		select {
		case <-e.server.StoppingNotify(): // etcd stops by itself only when removed
			e.cancel(ErrRemoved)
		case <-e.ctx.Done():
		}
	})
	if o.PeerURL != "" {
		e.serve(o.RaftListener, o.APIListener)
	}
	if err := e.awaitReady(ctx, fromStart); err != nil {
		return err
	}
	e.workers.Go(e.tendQuota)
	e.workers.Go(e.tendHistory)
	if o.PeerURL != "" {
		e.workers.Go(e.tend)
	} else if len(e.server.Cluster().Members()) > 1 {
		return errors.New("it belongs to a cluster of several members, so it needs a peer address")
	}
	return nil
}

func openServer(cfg config.ServerConfig, join *Join) (result outcome[*etcdserver.EtcdServer]) {
	defer func() {
		if cause := recover(); cause != nil {
			result.err = fmt.Errorf("its files cannot be used: %v", cause)
		}
	}()
	if result.err = prepareDirectory(cfg, join); result.err == nil {
		result.value, result.err = etcdserver.NewServer(cfg)
	}
	return result
}

// serve answers other nodes until the member ends.
func (e *Embedded) serve(raft, api net.Listener) {
	peers := &http.Server{
		Handler:           etcdhttp.NewPeerHandler(e.server.Logger(), e.server),
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          slog.NewLogLogger(e.logger.Handler(), slog.LevelDebug),
	}
	clients := v3rpc.Server(e.server, nil, e.requireMembership,
		grpc.WaitForHandlers(true),
		grpc.ConnectionTimeout(5*time.Second),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}))
	for _, run := range []func() error{
		func() error { return peers.Serve(raft) },
		func() error { return clients.Serve(api) },
	} {
		e.workers.Go(func() {
			if err := run(); e.ctx.Err() == nil && !errors.Is(err, net.ErrClosed) {
				e.logger.Error("etcd takes no more connections from other nodes", "error", err)
			}
		})
	}
	e.workers.Go(func() {
		<-e.ctx.Done()
		_ = peers.Close() // fails only on a listener that is already closed
		clients.Stop()
	})
}

// requireMembership refuses calls to a joiner that has not yet read of its own
// admission. etcd would panic on a request for its status.
func (e *Embedded) requireMembership(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if !e.server.IsMemberExist(e.server.MemberID()) {
		return nil, status.Error(codes.Unavailable, "not a member of the cluster at present")
	}
	return next(ctx, request)
}

func (e *Embedded) awaitReady(ctx context.Context, fromStart bool) error {
	id := uint64(e.server.MemberID())
	mayStand := e.replayWatch(fromStart)
	for {
		if e.server.IsIDRemoved(id) {
			return ErrRemoved
		}
		votes, others := e.voters()
		switch {
		case len(others) > 0 && e.server.IsMemberExist(e.server.MemberID()):
			return nil
		case votes && e.server.Lead() == 0 && mayStand():
			// A lone voter has nobody to wait for. This is the message by
			// which a leader tells its successor to stand at once.
			stand := &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &id, To: &id}
			if err := e.server.Process(ctx, stand); err != nil {
				return err
			}
		}
		select {
		case <-e.server.ReadyNotify():
			return e.recordPeerURL(ctx)
		case <-time.After(2 * time.Millisecond):
		case <-e.ctx.Done():
			return context.Cause(e.ctx)
		case <-ctx.Done():
			return fmt.Errorf("waiting for the cluster's leader to reach %s: %w", e.peerURL, ctx.Err())
		}
	}
}

// replaysFromStart reports whether a member that is yet to start has no snapshot. One
// counts only if the log records it, which a crash may have kept the first file from.
func replaysFromStart(cfg config.ServerConfig) bool {
	files, _ := os.ReadDir(cfg.SnapDir()) // After an error it only waits longer.
	files = slices.DeleteFunc(files, func(f os.DirEntry) bool { return filepath.Ext(f.Name()) != ".snap" })
	if len(files) != 1 {
		return len(files) == 0
	}
	recorded, err := wal.ValidSnapshotEntries(zap.NewNop(), cfg.WALDir())
	return err != nil || len(recorded) == 0 || recorded[len(recorded)-1].GetIndex() == 0
}

// replayWatch returns a function that reports whether an election is safe. A member
// that replays its log from the very start drops the first entry, if there are enough,
// before raft has heard that it was applied. An election in between halts it.
func (e *Embedded) replayWatch(fromStart bool) func() bool {
	const dropsFrom, grace = 100, 250 * time.Millisecond
	var replayed time.Time
	return func() bool {
		committed := e.server.CommittedIndex()
		if !fromStart || committed > 0 && committed < dropsFrom {
			return true
		} else if committed > 0 && e.server.AppliedIndex() >= committed && replayed.IsZero() {
			replayed = time.Now()
		}
		return !replayed.IsZero() && time.Since(replayed) >= grace
	}
}

// voters reports whether this member is a running voter, and the peer URLs of
// the other voters as it last knew them.
func (e *Embedded) voters() (votes bool, others []string) {
	if last := e.otherVoters.Load(); last != nil && e.failure.get() != nil {
		return false, *last // a halted member may hold the lock on its list
	}
	for _, m := range e.server.Cluster().Members() {
		switch {
		case m.IsLearner:
		case m.ID == e.server.MemberID():
			votes = e.ctx.Err() == nil
		default:
			others = append(others, m.PeerURLs...)
		}
	}
	e.otherVoters.Store(&others)
	return votes, others
}

// enter admits a call from this process, and ends its context if the member ends.
func (e *Embedded) enter(ctx context.Context) (_ context.Context, leave func(), _ error) {
	if e.ctx.Err() != nil || !e.calls.TryRLock() {
		return nil, nil, context.Cause(e.ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(e.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
		e.calls.RUnlock()
	}, nil
}

// fail halts the member for good.
func (e *Embedded) fail(err error) {
	e.failing.Do(func() {
		err = fmt.Errorf("the embedded etcd has halted: %w", err)
		e.logger.Error("metadata member failed", "dir", e.dir, "error", err)
		e.failure.raise(err)
		e.cancel(err)
		close(e.failed)
	})
}

// Close stops the member. A leader first hands over to another voter, so that
// the cluster need not wait for an election.
func (e *Embedded) Close() (err error) {
	e.closing.Do(func() {
		if e.server != nil && e.ctx.Err() == nil {
			handedOver := make(chan error, 1)
			go func() { handedOver <- e.server.TryTransferLeadershipOnShutdown() }()
			select {
			case err := <-handedOver:
				if err != nil {
					e.logger.Debug("etcd's other voters will have to hold an election", "error", err)
				}
			case <-time.After(handoverLimit):
			}
		}
		e.cancel(errors.New("the embedded etcd is closed"))
		stopped := make(chan error, 1)
		go func() { stopped <- e.stop() }()
		select {
		case err = <-stopped:
		case <-e.failed: // a halted member may hold its locks for ever
		}
	})
	return err
}

func (e *Embedded) stop() error {
	e.calls.Lock() // for good
	e.workers.Wait()
	if e.server != nil {
		e.server.HardStop()
	}
	if e.lock == nil || e.failure.get() != nil { // a halted member still has its files open
		return nil
	}
	return e.lock.Close()
}
