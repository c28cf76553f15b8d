package meta

import (
	"context"
	"maps"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// Sync looks at a cache after firstSyncPause, then ever less often.
	firstSyncPause = 200 * time.Microsecond
	lastSyncPause  = 50 * time.Millisecond
)

// Sync waits until every CachedTable has all that was committed before the call,
// by whichever Store. It gives ErrUnavailable as soon as Available is false.
func (s *Store) Sync(ctx context.Context) error {
	ctx, cancel := s.WhileAvailable(ctx)
	defer cancel()
	s.mu.Lock()
	behind := slices.Concat(slices.Collect(maps.Values(s.caches))...)
	s.mu.Unlock()
	return s.catchUp(ctx, slices.DeleteFunc(behind, cache.isLazy))
}

func (s *Store) catchUp(ctx context.Context, behind []cache) error {
	now, err := s.read(ctx, &pb.RangeRequest{Key: []byte(s.root + "format"), CountOnly: true}, 0)
	if err != nil {
		return err
	}
	for wait := firstSyncPause; ; wait = min(2*wait, lastSyncPause) {
		behind = slices.DeleteFunc(behind, func(c cache) bool { return c.position() >= now.Header.Revision })
		if len(behind) == 0 {
			return nil
		}
		// etcd drops a request for progress while the watch lags, so ask each time.
		for _, c := range behind {
			select {
			case c.awaited() <- struct{}{}:
			default:
			}
		}
		if !alarm.Sleep(ctx, wait) {
			return s.unavailable(ctx)
		}
	}
}

// WhileAvailable returns a context that also ends when Available is false, for
// requests that are better left out than waited for.
func (s *Store) WhileAvailable(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	if !s.Available() {
		cancel()
		return ctx, cancel
	}
	go func() {
		defer cancel()
		for alarm.Sleep(ctx, lastSyncPause) && s.Available() {
		}
	}()
	return ctx, cancel
}
