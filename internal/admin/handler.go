// Package admin serves the REST API: Longhaul's own endpoints under
// /longhaul/v1, and the part of Pulsar's admin API that has a meaning here.
//
// It only translates, and keeps no state but the samples in history.go.
// An endpoint returns a value or an error:
// a value is sent as JSON, nil as 204, and an error as {"reason": ...}
// with the status that errors.go gives it. Nothing is accepted and then
// ignored: a policy or an endpoint that is not implemented answers 501.
//
// Every route states the auth.Action that it needs, and guard.go checks that
// before the endpoint runs.
//
// A call about one log is passed on to the broker that owns it (forward.go). A call
// about a partitioned topic is answered here, by asking each partition's owner.
//
// A request sees every change that any node made before it, because it first
// waits for this node's caches to catch up. While etcd is away it does not wait.
//
// Bodies are limited in size, and requests in time. The JSON types are those of
// package client.
package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/failover"
	"github.com/longhaul-mq/longhaul/internal/gateway"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/metrics"
	"github.com/longhaul-mq/longhaul/internal/pilot"
	"github.com/longhaul-mq/longhaul/internal/proof"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/tier"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

const (
	// allRequestBytes bounds the requests under way, each of which counts as its
	// body and requestOverhead.
	allRequestBytes = 512 << 20
	requestOverhead = 128 << 10
	writeTimeout    = 2 * time.Minute
)

// NodeInfo says who a node is and where clients reach it.
type NodeInfo = client.NodeInfo

// Options configures a handler.
type Options struct {
	Catalog   *catalog.Catalog
	Broker    *topic.Broker
	Router    *shadow.Router
	Schemas   *schema.Registry
	Gateway   *gateway.Gateway
	Txns      *txn.Service
	Links     *link.Manager
	Failover  *failover.Service
	Proof     *proof.Service
	Tier      *tier.Service
	Roster    *membership.Roster
	Scheduler *scheduler.Scheduler
	Pilot     *pilot.Pilot
	Meta      *meta.Store
	Backups   *backup.Service
	// Health returns all of the cluster's conditions, those of links included, and
	// OwnHealth those that this node knows of without asking another.
	Health, OwnHealth health.Source
	Node              NodeInfo
	Guard             *auth.Guard
	// Unready says in a word why this node should get no clients, or nothing.
	Unready func() string
	Metrics *metrics.Metrics
	// Audit may be nil.
	Audit *audit.Log
	// CallPeer reaches the ServePeer of another node.
	CallPeer func(ctx context.Context, node string, request []byte) ([]byte, error)
	// Hosts are further names under which clients without credentials reach this node.
	Hosts []string
	// LoopbackOnly says that only the listener's address keeps strangers out.
	// The handler then answers only to the node's own names, whoever asks.
	LoopbackOnly bool
	Logger       *slog.Logger
}

type server struct {
	Options
	// requests shares out the memory of the requests under way.
	requests *auth.Quota
	history  history
}

// Handler serves all REST paths.
type Handler struct {
	mux    *http.ServeMux
	server *server
}

// NewHandler returns a Handler, which needs no closing.
func NewHandler(o Options) *Handler {
	s := &server{Options: o, requests: auth.NewQuota(allRequestBytes)}
	mux := http.NewServeMux()
	for _, rt := range s.routes() {
		rt.recorded = rt.audited()
		mux.HandleFunc(rt.pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, rt) })
	}
	return &Handler{mux, s}
}

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	h.mux.ServeHTTP(w, r)
}

func (s *server) serve(w http.ResponseWriter, r *http.Request, rt route) {
	if rt.domain != "" {
		r.SetPathValue("domain", rt.domain)
	}
	r, err := s.identify(r, rt.need)
	if rt.recorded && !callerOf(r.Context()).forwarded {
		a := s.newAuditor(w, r)
		a.stranger = err != nil
		defer a.note(http.StatusOK) // An endpoint may write nothing.
		w = a
	}
	var lasting lastingReply
	if err == nil {
		lasting, err = s.respond(w, r, rt)
	}
	if lasting != nil {
		var leave func()
		if leave, err = s.Guard.Connect(s.identity(r)); err == nil {
			defer leave()
			lasting(w, r)
		}
	}
	if err != nil {
		s.fail(w, r, err)
	}
}

// lastingReply keeps the connection, as a WebSocket does. It counts as one of the node's
// connections, and no longer as a request.
type lastingReply func(http.ResponseWriter, *http.Request)

// respond writes the response, or returns the reply that will, or an error.
func (s *server) respond(w http.ResponseWriter, r *http.Request, rt route) (_ lastingReply, err error) {
	if err := s.authorize(r, rt); err != nil {
		return nil, err
	}
	var body []byte
	// Anyone may send a probe, so its body is not read, and it takes from nobody's share.
	if rt.need != auth.Probe {
		// The share is taken once the body is here, or slow senders would use it up.
		// Until then the pool pays for the body, and evicts those that stall.
		if body, err = receive(w, r, rt.maxBody); err != nil {
			return nil, err
		}
		role, cost := s.identity(r).Role, requestOverhead+len(body)
		if !s.requests.Take(role, cost) {
			return nil, fmt.Errorf("role %.200q is %w of this node's REST requests; try again later", role, auth.ErrShare)
		}
		defer s.requests.Give(role, cost)
	}
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	e := rt.endpoint
	if !rt.prompt {
		e = s.current(func(r *http.Request) (any, error) {
			// Catching up may have brought a revocation.
			if err := s.authorize(r, rt); err != nil {
				return nil, err
			}
			return rt.endpoint(r)
		})
	}
	reply, err := s.answerOrForward(r.WithContext(ctx), e, body)
	if err != nil {
		return nil, err
	}
	switch reply := reply.(type) {
	case lastingReply:
		return reply, nil
	case http.Handler:
		r.Body = io.NopCloser(bytes.NewReader(body))
		reply.ServeHTTP(w, r)
		return nil, nil
	}
	// A caller that does not read must not hold its reply for ever. A forwarded
	// request has no deadlines, and needs none.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
	switch reply := reply.(type) {
	case nil:
		w.WriteHeader(http.StatusNoContent)
	case *answer:
		reply.writeTo(w)
	case plainText:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, string(reply)) // fails only if the caller has left
	default:
		return nil, writeJSON(w, http.StatusOK, reply)
	}
	return nil, nil
}

// receive reads the whole body, which may have to be passed on.
func receive(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if limit == 0 || r.ContentLength == 0 {
		return nil, nil
	}
	if r.ContentLength <= limit {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); !tooLarge {
			return body, badBody(err)
		}
	}
	return nil, refuse(errTooLarge, "the body is larger than %d bytes", limit)
}

func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	status, refusal := statusOf(err), client.Error{Reason: err.Error()}
	if _, hidden := errors.AsType[hiddenTenant](err); hidden {
		refusal = client.Error{Reason: "Tenant does not exist", Detail: err.Error() + ", or there is no such tenant"}
	}
	if errors.Is(err, auth.ErrDenied) && s.identity(r).Method == "" {
		status = http.StatusUnauthorized // Credentials might help.
	}
	if to, ok := errors.AsType[redirect](err); ok {
		status, refusal.AdminURL = http.StatusTemporaryRedirect, to.adminURL
		w.Header().Set("Location", to.adminURL+r.URL.RequestURI())
	}
	switch status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", s.challenge(r))
	case http.StatusInternalServerError:
		s.Logger.Error("a REST request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	_ = writeJSON(w, status, refusal) // Strings always encode.
}

// writeJSON adds no line end, because clients compare some bodies as they are. If
// it returns an error it has written nothing.
func writeJSON(w http.ResponseWriter, status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the caller has left
	return nil
}

// list makes an empty list encode as [], not null.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
