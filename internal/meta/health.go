package meta

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/health"
)

const (
	probeInterval = 250 * time.Millisecond
	// silenceLimit is how long an answer vouches for etcd.
	silenceLimit = probeInterval + time.Second
	// reportAfter keeps an ordinary election out of Conditions.
	reportAfter = 2500 * time.Millisecond
)

// Available reports whether a quorum of etcd answered within about the last
// second, and is not refusing writes for lack of space. It takes no lock.
func (s *Store) Available() bool {
	last := time.Duration(s.answered.Load())
	return last != 0 && time.Since(s.opened)-last < silenceLimit && s.full.get() == nil
}

func (s *Store) answeredNow() {
	s.answered.Store(int64(time.Since(s.opened)))
	s.failure.Store(nil)
}

func (s *Store) noteFailure(r *route, err error) {
	err = fmt.Errorf("%s: %w", r.url, err)
	s.failure.Store(&err)
	if errors.Is(err, rpctypes.ErrGRPCNoSpace) || errors.Is(err, errDiskFull) {
		s.full.raise(err)
	}
}

// probe keeps Available and the preferred member current while nobody else asks.
func (s *Store) probe() {
	read := &pb.RangeRequest{Key: []byte(s.root + "format"), CountOnly: true}
	for alarm.Sleep(s.ctx, probeInterval) {
		if err := s.routes.refresh(); err != nil {
			s.logger.Warn("cannot use an etcd member", "error", err)
		}
		// The deadline starts the search afresh before its retries slow down.
		ctx, cancel := context.WithTimeout(s.ctx, promptRetries*retryInterval)
		_, err := s.read(ctx, read, 0)
		cancel()
		current, _ := s.routes.preferred()
		if own := s.routes.list()[0]; err == nil && own.embedded != nil && own != current {
			ctx, cancel := context.WithTimeout(s.ctx, retryInterval)
			if _, err := own.read(ctx, read); err == nil {
				s.routes.replace(current, own)
			}
			cancel()
		}
	}
}

// Conditions reports what is wrong with etcd, the embedded member included.
func (s *Store) Conditions() []health.Condition {
	var all []health.Condition
	add := func(code string, f *fault, advice string) {
		if f != nil {
			all = append(all, health.Condition{
				Code: code, Severity: health.Critical, Subject: "metadata",
				Since: f.since, Problem: f.err.Error(), Advice: advice,
			})
		}
	}
	if last := s.opened.Add(time.Duration(s.answered.Load())); time.Since(last) > reportAfter {
		err := fmt.Errorf("%w: no majority of etcd's voters answers, so topics cannot be created or moved", ErrUnavailable)
		if failure := s.failure.Load(); failure != nil {
			err = fmt.Errorf("%w (%w)", err, *failure)
		}
		add(health.MetaUnavailable, &fault{last, err}, "Start the nodes with the meta role, or mend the network to them.")
	}
	add(health.MetaFull, s.full.get(),
		"Free disk space. If an external etcd is over its quota, compact and defragment it, then disarm its alarm; an embedded one does that by itself.")
	if e := s.routes.embedded; e != nil {
		add(health.MetaMemberFailed, e.failure.get(), "Remove the cause, then restart this node. After a full disk it restarts by itself, once there is room.")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, caches := range s.caches {
		for _, c := range caches {
			add(health.MetaUnreadable, c.unreadable(), "Run the same version of longhaul on every node, or repair the key.")
		}
	}
	return all
}

type fault struct {
	since time.Time
	err   error
}

// trouble holds the first error since it was last cleared.
type trouble struct{ first atomic.Pointer[fault] }

func (t *trouble) raise(err error) { t.first.CompareAndSwap(nil, &fault{time.Now(), err}) }
func (t *trouble) clear()          { t.first.Store(nil) }
func (t *trouble) get() *fault     { return t.first.Load() }
