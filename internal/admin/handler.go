// Package admin serves the REST API: Longhaul's own endpoints under
// /longhaul/v1, and the part of Pulsar's admin API that has a meaning here.
//
// It only translates, and keeps no state. An endpoint returns a value or an
// error: a value is sent as JSON, nil as 204, and an error as {"reason": ...}
// with the status that errors.go gives it. Nothing is accepted and then
// ignored: a policy or an endpoint that is not implemented answers 501.
//
// A call about one log is redirected (307) to the broker that owns it. A call
// about a partitioned topic is answered here, by asking each partition's owner.
//
// A request sees every change that any node made before it, because it first
// waits for this node's caches to catch up. While etcd is away it does not wait.
//
// Bodies are limited in size, and requests in time. The JSON types are those of
// package client.
package admin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/pprof"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/health"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/membership"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/schema"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/txn"
)

const maxBody = 1 << 20

// NodeInfo says who a node is and where clients reach it.
type NodeInfo = client.NodeInfo

// Options configures a handler.
type Options struct {
	Catalog   *catalog.Catalog
	Broker    *topic.Broker
	Router    *shadow.Router
	Schemas   *schema.Registry
	Txns      *txn.Service
	Links     *link.Manager
	Roster    *membership.Roster
	Scheduler *scheduler.Scheduler
	Meta      *meta.Store
	// Health returns all of the cluster's conditions, those of links included, and
	// OwnHealth those that this node knows of without asking another.
	Health, OwnHealth health.Source
	Node              NodeInfo
	// LoopbackOnly says that only the listener's address keeps strangers out.
	// The handler then refuses what a web page could make a local browser send.
	LoopbackOnly bool
	Logger       *slog.Logger
}

type server struct{ Options }

// endpoint answers one kind of request. A reply that is an http.HandlerFunc
// writes the response itself, with no limit in time.
type endpoint func(r *http.Request) (reply any, err error)

// plainText is a reply that is not sent as JSON.
type plainText string

// NewHandler returns the handler of all REST paths.
func NewHandler(o Options) http.Handler {
	s := &server{o}
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		e := r.endpoint
		if !r.prompt {
			e = s.current(e)
		}
		mux.Handle(r.pattern, s.serve(e))
	}
	// pprof.Cmdline is left out, because the arguments may hold a join token.
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	mux.HandleFunc("GET /debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("POST /debug/pprof/symbol", pprof.Symbol)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if err := s.admit(r); err != nil {
			s.fail(w, r, err)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		mux.ServeHTTP(w, r)
	})
}

const (
	own       = "/longhaul/v1"
	v2        = "/admin/v2"
	nsPath    = v2 + "/namespaces/{tenant}/{ns}"
	topicPath = v2 + "/persistent/{tenant}/{ns}/{topic}"
)

// route is an endpoint, where it is served, and what its caller must be allowed
// to do with the tenant, namespace, topic and subscription in the path.
type route struct {
	pattern  string
	need     auth.Action
	endpoint endpoint
	prompt   bool
}

func handle(pattern string, need auth.Action, e endpoint) route {
	return route{pattern, need, e, false}
}

// prompt makes a route that does not wait for the caches: it is polled, or on a
// client's way to its broker, or refuses whatever the caches hold.
func prompt(pattern string, need auth.Action, e endpoint) route { return route{pattern, need, e, true} }

func (s *server) routes() []route {
	return slices.Concat(
		s.clusterRoutes(), s.nodeRoutes(), s.namespaceRoutes(), s.topicRoutes(), s.subscriptionRoutes(), s.statsRoutes(),
		s.schemaRoutes(), s.gatewayRoutes(), s.txnRoutes(), s.compactionRoutes(),
	)
}

func notImplemented(r *http.Request) (any, error) {
	return nil, unsupported("%s %.200q is a part of Pulsar's admin API that Longhaul does not serve", r.Method, r.URL.Path)
}

func notFound(r *http.Request) (any, error) {
	return nil, refuse(errNoEndpoint, "there is no endpoint %s %.200q; try GET /longhaul/v1/status", r.Method, r.URL.Path)
}

func (s *server) serve(e endpoint) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		connection := r.Context()
		ctx, cancel := context.WithTimeout(connection, requestTimeout)
		defer cancel()
		r = r.WithContext(ctx)
		reply, err := e(r)
		if err != nil {
			s.fail(w, r, err)
			return
		}
		switch reply := reply.(type) {
		case nil:
			w.WriteHeader(http.StatusNoContent)
		case http.HandlerFunc:
			reply(w, r.WithContext(connection))
		case plainText:
			w.Header().Set("Content-Type", "text/plain; charset=utf-8")
			_, _ = io.WriteString(w, string(reply)) // fails only if the caller has left
		default:
			writeJSON(w, http.StatusOK, reply)
		}
	}
}

func (s *server) fail(w http.ResponseWriter, r *http.Request, err error) {
	status := statusOf(err)
	if moved, ok := errors.AsType[*topic.MovedError](err); ok {
		w.Header().Set("Location", moved.To.AdminURL+r.URL.RequestURI())
		status = http.StatusTemporaryRedirect
	}
	if status == http.StatusInternalServerError {
		s.Logger.Error("a REST request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	writeJSON(w, status, client.Error{Reason: err.Error()})
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(value) // fails only if the caller has left
}

// list makes an empty list encode as [], not null.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
