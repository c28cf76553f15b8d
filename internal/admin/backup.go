package admin

import (
	"net/http"
	"strconv"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/backup"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

func (s *server) backupRoutes() []route {
	return []route{
		prompt("GET "+own+"/backup", auth.Operate, s.takeBackup),
		handle("GET "+own+"/restore", auth.Operate, s.restoreReport),
		handle("POST "+own+"/restore/accept", auth.Operate, func(r *http.Request) (any, error) { return s.Backups.Accept(r.Context()) }),
	}
}

func (s *server) takeBackup(r *http.Request) (any, error) {
	data, err := s.Backups.Take(r.Context())
	if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		w.Header().Set("Cache-Control", "no-store")
		_, _ = w.Write(data) // fails only if the caller has left
	}), nil
}

func (s *server) restoreReport(*http.Request) (any, error) {
	if record := s.Backups.Record(); record.Phase != "" {
		return record, nil
	}
	return nil, backup.ErrNeverRestored
}

// NewRestoringHandler is for a node that waits for a restore. It says how that is going,
// and refuses all else. Of the options it needs Catalog, Backups, Health, Node, Guard,
// Hosts, LoopbackOnly and Logger.
func NewRestoringHandler(o Options, view func() *netmap.View) http.Handler {
	o.Unready = func() string { return "restoring" }
	s := &server{Options: o, requests: auth.NewQuota(allRequestBytes)}
	mux := http.NewServeMux()
	for _, rt := range []route{
		prompt("GET "+LivePath, auth.Probe, func(*http.Request) (any, error) { return plainText("ok"), nil }),
		prompt("GET "+ReadyPath, auth.Probe, s.ready),
		prompt("GET "+own+"/restore", auth.Operate, s.restoreReport),
		prompt("GET "+own+"/status", auth.Operate, func(*http.Request) (any, error) {
			return client.Status{Cluster: s.Catalog.Cluster(), Node: s.Node, Regions: describeRegions(view()), Conditions: s.Health()}, nil
		}),
		prompt("/", auth.Connect, func(*http.Request) (any, error) {
			return nil, refuse(errUnavailable, "the cluster is being restored; `longhaul status` says what it waits for")
		}),
	} {
		mux.HandleFunc(rt.pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, rt) })
	}
	return &Handler{mux: mux, server: s}
}
