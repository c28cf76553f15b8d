package meta

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// retryInterval is how long a small request waits before it tries another
	// member too. Each byte adds a microsecond, so that copies of large
	// requests do not choke a narrow link.
	retryInterval = 250 * time.Millisecond
	// After promptRetries, which outlast an election, retries slow down.
	promptRetries = 12
	slowRetries   = 4
	// attemptIntervals is the life of one attempt, in retry intervals.
	attemptIntervals = 40

	firstPageKeys = 256
	pageBytes     = 1 << 20
	// etcd counts all the keys that follow each page, so one that crosses no
	// network had better be large.
	localPageBytes = 16 << 20
)

// errRewound is final for a Store. What such an etcd lacks must not be taken for deleted.
var errRewound = errors.New("this etcd was emptied or set back, and is not believed; see `longhaul restore --help`")

type outcome[R any] struct {
	value R
	err   error
	from  *route
}

// request is something to ask of etcd that is safe to ask many times.
type request[R any] struct {
	size int
	// proposal is set for writes. A member forwards those to its leader just
	// once, so one that has not answered may have to be asked again.
	proposal bool
	attempt  func(context.Context, *route) (R, error)
}

// run asks one member after another, without giving up on those already asked,
// until one answers or refuses for good.
func (q request[R]) run(ctx context.Context, s *Store) (R, error) {
	var none R
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.ctx, func() { cancel(ErrClosed) })()

	interval := retryInterval + time.Duration(q.size)*time.Microsecond
	outcomes := make(chan outcome[R])
	pending := map[*route]int{}
	first, _ := s.routes.preferred()
	next, turns := first, 0
	var sent time.Time
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for s.ctx.Err() == nil && ctx.Err() == nil {
		routes := s.routes.list()
		// A lone embedded voter cannot lose a proposal.
		if pending[next] == 0 || q.proposal && (len(routes) > 1 || next.embedded == nil) {
			pending[next]++
			sent = time.Now()
			go q.try(ctx, next, sent, attemptIntervals*interval, outcomes)
		}
		if turns++; turns <= promptRetries {
			timer.Reset(interval)
		} else {
			timer.Reset(slowRetries * interval)
		}
		for waiting := true; waiting; {
			select {
			case o := <-outcomes:
				pending[o.from]--
				if o.err == nil {
					s.answeredNow()
					s.routes.replace(first, o.from)
					return o.value, nil
				}
				if isFinal(o.err) {
					return none, fmt.Errorf("etcd at %s: %w", o.from.url, o.err)
				}
				if ctx.Err() == nil {
					s.noteFailure(o.from, o.err)
				}
				waiting = turns >= len(routes) // the first round does not pause
			case <-timer.C:
				if waiting = q.proposal && pending[next] > 0 && next.progress.nears(sent, interval); waiting {
					timer.Reset(interval)
				}
			case <-ctx.Done():
				waiting = false
			}
		}
		routes = s.routes.list()
		next = routes[(slices.Index(routes, next)+1)%len(routes)]
	}
	return none, s.unavailable(ctx)
}

func (q request[R]) try(ctx context.Context, r *route, sent time.Time, timeout time.Duration, outcomes chan<- outcome[R]) {
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	value, err := q.attempt(bounded, r)
	if err == nil && q.proposal {
		r.progress.note(sent)
	}
	select {
	case outcomes <- outcome[R]{value, err, r}:
	case <-ctx.Done():
	}
}

// progress is how far a member has got with the proposals that it was sent.
type progress struct {
	mu sync.Mutex
	// sent is that of the latest which it has answered, and answered when it did.
	sent, answered time.Time
}

func (p *progress) note(sent time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if sent.After(p.sent) {
		p.sent, p.answered = sent, time.Now()
	}
}

// nears reports whether the member is working through proposals that came before one.
// That one is then only waiting its turn, and a copy would slow a busy etcd further.
func (p *progress) nears(sent time.Time, within time.Duration) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.sent.Before(sent) && p.answered.After(sent) && time.Since(p.answered) < within
}

// isFinal reports whether etcd refused the request itself, so that neither
// time nor another member would help.
func isFinal(err error) bool {
	switch status.Code(err) {
	case codes.InvalidArgument, codes.OutOfRange, codes.PermissionDenied:
		return true
	default:
		return false
	}
}

// unavailable explains a wait that ended with ctx or with the Store.
func (s *Store) unavailable(ctx context.Context) error {
	if s.ctx.Err() != nil {
		return ErrClosed
	}
	failure := s.failure.Load()
	if full := s.full.get(); full != nil {
		failure = &full.err
	}
	if failure != nil {
		return fmt.Errorf("%w: %w (last failure: %s)", ErrUnavailable, ctx.Err(), (*failure).Error())
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
}

// read runs a linearizable read whose answer may have about size bytes.
func (s *Store) read(ctx context.Context, r *pb.RangeRequest, size int) (*pb.RangeResponse, error) {
	seen := s.Revision()
	answer, err := request[*pb.RangeResponse]{
		size: size,
		attempt: func(ctx context.Context, to *route) (*pb.RangeResponse, error) {
			answer, err := to.read(ctx, r)
			if err == nil && answer.Header.Revision < seen {
				// Older versions of etcd can answer a read from the past when a member was paused.
				answer, err = to.read(ctx, r)
			}
			if err == nil && answer.Header.Revision < seen {
				s.rewound.Store(true)
			}
			if s.rewound.Load() {
				return nil, errRewound
			}
			return answer, err
		},
	}.run(ctx, s)
	s.sawRevision(answer.GetHeader().GetRevision())
	return answer, err
}

type written struct {
	*pb.TxnResponse
	sole bool // only one copy of the transaction was sent
}

// write runs a transaction, which must be harmless when repeated.
func (s *Store) write(ctx context.Context, t *pb.TxnRequest, size int) (written, error) {
	var attempts atomic.Int32
	answer, err := request[*pb.TxnResponse]{
		size: size, proposal: true,
		attempt: func(ctx context.Context, to *route) (*pb.TxnResponse, error) {
			attempts.Add(1)
			if err := ctx.Err(); err != nil {
				return nil, err
			} else if s.rewound.Load() {
				return nil, errRewound
			}
			return to.txn(ctx, t)
		},
	}.run(ctx, s)
	if err == nil {
		s.full.clear()
		s.sawRevision(answer.Header.Revision)
	}
	return written{answer, attempts.Load() == 1}, err
}

// scan returns all keys under prefix as of one revision, read in pages.
func (s *Store) scan(ctx context.Context, prefix string) (found []*mvccpb.KeyValue, revision int64, err error) {
	from, limit, size := []byte(prefix), firstPageKeys, 0
	for {
		page, err := s.read(ctx, &pb.RangeRequest{
			Key: from, RangeEnd: prefixEnd(prefix), Limit: int64(limit), Revision: revision,
		}, size)
		if errors.Is(err, rpctypes.ErrGRPCCompacted) {
			found, revision, from = nil, 0, []byte(prefix)
			continue
		}
		if err != nil {
			return nil, 0, err
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		found = append(found, page.Kvs...)
		if !page.More {
			return found, revision, nil
		}
		size = 0
		for _, kv := range page.Kvs {
			size += len(kv.Key) + len(kv.Value)
		}
		next := pageBytes
		if r, _ := s.routes.preferred(); r.embedded != nil {
			next = localPageBytes
		}
		limit, size = max(1, len(page.Kvs)*next/size), next
		from = append(slices.Clip(found[len(found)-1].Key), 0)
	}
}
