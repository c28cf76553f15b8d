package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

func (s *server) failoverRoutes() []route {
	const path = own + "/namespaces/{tenant}/{ns}/failover"
	return []route{
		handle("GET "+path, auth.Operate, onNamespace(s.failoverStatus)),
		handle("POST "+path, auth.Operate, onNamespace(s.failOver)),
		handle("DELETE "+path, auth.Operate, onNamespace(s.cancelFailover)),
	}
}

func failoverReply(status failover.Status, err error) (any, error) {
	if errors.Is(err, failover.ErrRefused) {
		err = refuse(errPrecondition, "%v", err)
	}
	return status, err
}

func (s *server) failoverStatus(r *http.Request, ns names.Namespace) (any, error) {
	return failoverReply(s.Failover.Status(r.Context(), ns))
}

func (s *server) failOver(r *http.Request, ns names.Namespace) (any, error) {
	var f client.Failover
	switch err := readOwnBody(r, &f); {
	case err != nil:
		return nil, err
	case f.Force && f.TimeoutSeconds != 0:
		return nil, refuse(errBadRequest, "a forced failover waits for nothing, so it takes no timeout")
	case f.Force:
		return failoverReply(s.forceFailover(r.Context(), ns, f.To))
	}
	timeout := failover.DefaultTimeout
	if f.TimeoutSeconds != 0 {
		timeout = time.Duration(min(max(f.TimeoutSeconds, -1), 1e9) * float64(time.Second))
	}
	return failoverReply(s.Failover.Begin(r.Context(), ns, f.To, timeout))
}

func (s *server) forceFailover(ctx context.Context, ns names.Namespace, to string) (failover.Status, error) {
	status, err := s.Failover.Force(ctx, ns, to)
	if left := status.Stranded; left != nil {
		// The failover is made, so an error only leaves the time unknown.
		all, _ := s.Proof.Watermarks(ctx, proof.WatermarkQuery{Namespace: ns, Origins: []string{left.Cluster}})
		for _, w := range all.Origins {
			left.CompleteUntil = w.Time
		}
	}
	return status, err
}

func (s *server) cancelFailover(r *http.Request, ns names.Namespace) (any, error) {
	return failoverReply(s.Failover.Cancel(r.Context(), ns))
}
