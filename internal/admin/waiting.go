package admin

import (
	"context"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	requestTimeout = 30 * time.Second
	// briefTimeout outlasts an election in etcd, or the takeover of a topic.
	briefTimeout = 5 * time.Second
	// statusSync leaves status time to ask the other nodes, within 3 s in all.
	statusSync = 700 * time.Millisecond
	// settleTimeout outlasts the doubt about a node that has fallen silent.
	settleTimeout = 1500 * time.Millisecond
	pollInterval  = 20 * time.Millisecond
)

// current makes an endpoint see every change that any node has made before the
// request.
func (s *server) current(e endpoint) endpoint {
	return func(r *http.Request) (any, error) {
		s.catchUp(r.Context(), briefTimeout)
		return e(r)
	}
}

// catchUp brings the caches of metadata up to date. Without etcd they are the
// best that there is, so failing is no error.
func (s *server) catchUp(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := s.Meta.Sync(ctx); err != nil {
		s.Logger.Debug("answering from metadata that may be behind", "error", err)
	}
}

// briefly bounds a read of etcd for which someone is waiting at a terminal.
func briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, briefTimeout)
}

// unbroken is for a change that should not stop halfway if the caller leaves.
func unbroken(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
}

// pause waits a moment, and reports whether ctx is still alive.
func pause(ctx context.Context) bool { return alarm.Sleep(ctx, pollInterval) }
