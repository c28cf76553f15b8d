package meta

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// formatVersion names the layout of keys and values that this build writes.
const formatVersion = 1

var (
	// ErrNotFound means that there is no such key or member.
	ErrNotFound = errors.New("not found in metadata")
	// ErrExists means that the key or member is already there.
	ErrExists = errors.New("already exists in metadata")
	// ErrConflict means that a guard failed, and nothing was written.
	ErrConflict = errors.New("metadata was changed by someone else")
	// ErrUnavailable means that etcd did not answer in time. It comes wrapped
	// together with the context's error.
	ErrUnavailable = errors.New("metadata is unavailable")
	// ErrClosed means that the Store was closed. It is also an ErrUnavailable.
	ErrClosed = fmt.Errorf("%w: the connection is closed", ErrUnavailable)
)

// Options say where etcd is. Embedded, Endpoints or both must be set.
type Options struct {
	// Embedded is this node's own member. The other voters that it knows of
	// are used too, without being listed in Endpoints.
	Embedded *Embedded
	// Endpoints are http or https URLs: the client URLs of an external etcd,
	// or the peer URLs of nodes with the meta role.
	Endpoints []string
	// TLS is used for https endpoints. If nil, Embedded's files are used, or
	// else the system's authorities.
	TLS *tls.Config
	// Cluster separates the keys of clusters that share an etcd.
	Cluster string
	// Generation separates the keys of a restored cluster from those that it had before.
	Generation uint64
	Logger     *slog.Logger
}

// Store is a node's connection to etcd.
type Store struct {
	root   string
	logger *slog.Logger
	routes *routes
	queue  *queue
	lanes  []*lane

	ctx     context.Context // ends with ErrClosed
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
	closing sync.Once

	revision atomic.Int64
	base     atomic.Int64 // see Serial
	rewound  atomic.Bool  // etcd has lost writes that the Store has seen
	opened   time.Time
	answered atomic.Int64 // when etcd last answered, as a time.Duration after opened
	failure  atomic.Pointer[error]
	full     trouble // writes are refused for lack of space

	mu     sync.Mutex
	caches map[string][]cache // by table prefix; the slices are never changed in place
}

// Connect returns once etcd has answered and the stored format is one that
// this build can read. The context bounds only that wait.
func Connect(ctx context.Context, o Options) (*Store, error) {
	routes, err := newRoutes(o)
	if err != nil {
		return nil, err
	}
	s := &Store{
		root:   rootOf(o.Cluster, o.Generation),
		logger: cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		routes: routes,
		queue:  newQueue(),
		opened: time.Now(),
		caches: map[string][]cache{},
	}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.workers.Go(s.probe)
	if err := s.checkFormat(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	if err := s.readSerial(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.startLanes()
	return s, nil
}

func (s *Store) checkFormat(ctx context.Context) error {
	key := []byte(s.root + "format")
	read := &pb.RangeRequest{Key: key}
	found, err := s.read(ctx, read, 0)
	if err != nil {
		return err
	}
	if len(found.Kvs) == 0 {
		created, err := s.write(ctx, &pb.TxnRequest{
			Compare: []*pb.Compare{revisionIs(string(key), 0)},
			Success: []*pb.RequestOp{putOp(string(key), []byte(strconv.Itoa(formatVersion)))},
			Failure: []*pb.RequestOp{rangeOp(read)},
		}, 0)
		if err != nil || created.Succeeded {
			return err
		}
		found = created.Responses[0].GetResponseRange()
	}
	version, err := strconv.Atoi(string(found.Kvs[0].Value))
	if err != nil || version < 1 {
		return fmt.Errorf("metadata key %s holds %q, which is not a format version", key, found.Kvs[0].Value)
	}
	if version > formatVersion {
		return fmt.Errorf("the metadata has format %d and this build reads up to %d: run a newer longhaul", version, formatVersion)
	}
	return nil
}

// SetEndpoints replaces Options.Endpoints. Requests and watches under way move
// to the new ones.
func (s *Store) SetEndpoints(endpoints []string) error { return s.routes.set(endpoints) }

// Revision returns the highest etcd revision that the Store has seen.
func (s *Store) Revision() int64 { return s.revision.Load() }

func (s *Store) sawRevision(revision int64) {
	for {
		old := s.revision.Load()
		if revision <= old || s.revision.CompareAndSwap(old, revision) {
			return
		}
	}
}

// spawn runs f on a goroutine that Close waits for, unless the Store is closed.
func (s *Store) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() == nil {
		s.workers.Go(f)
	}
}

// Close ends all requests and watches. Unfinished commits get ErrClosed, and
// their outcome is unknown. It leaves Options.Embedded running.
func (s *Store) Close() error {
	s.closing.Do(func() {
		reachable := s.Available()
		s.mu.Lock()
		s.cancel(ErrClosed)
		s.mu.Unlock()
		waiting := s.queue.close()
		s.workers.Wait()
		for _, c := range waiting {
			c.done(0, ErrClosed)
		}
		if reachable {
			s.removeOwnLanes()
		}
		s.routes.close()
	})
	return nil
}
