package admin

import (
	"net/http"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/proof"
)

var linkStatuses = []errorStatus{
	{http.StatusBadRequest, []error{link.ErrLimit}},
	{http.StatusPreconditionFailed, []error{proof.ErrNotRouted}},
	{http.StatusServiceUnavailable, []error{proof.ErrNoBroker}},
}

func (s *server) linkRoutes() []route {
	const namespace = own + "/namespaces/{tenant}/{ns}"
	return []route{
		handle("GET "+own+"/links", auth.Operate, s.listLinks),
		handle("POST "+own+"/links", auth.Operate, s.accept),
		handle("POST "+own+"/links/invitations", auth.Operate, s.invite),
		handle("DELETE "+own+"/links/{cluster}", auth.Operate, onLink(s.removeLink)),
		handle("POST "+own+"/links/{cluster}/pause", auth.Operate, onLink(s.pauseLink)),
		handle("POST "+own+"/links/{cluster}/resume", auth.Operate, onLink(s.resumeLink)),
		handle("PUT "+own+"/links/{cluster}/limit", auth.Operate, onLink(s.limitLink)),
		handle("POST "+namespace+"/verify", auth.Operate, onNamespace(s.verify)),
		handle("GET "+namespace+"/watermark", auth.Consume, onNamespace(s.watermark)),
		prompt("GET /metrics", auth.Operate, s.metrics),
		prompt("GET /metrics/{$}", auth.Operate, s.metrics),
	}
}

func onLink(e func(*http.Request, string) error) endpoint {
	return func(r *http.Request) (any, error) {
		cluster := r.PathValue("cluster")
		if err := names.Check("cluster", cluster); err != nil {
			return nil, err
		}
		return nil, e(r, cluster)
	}
}

func (s *server) listLinks(r *http.Request) (any, error) { return s.Proof.Links(r.Context()), nil }

func (s *server) invite(r *http.Request) (any, error) {
	var grant client.Grant
	if err := readOwnBody(r, &grant); err != nil {
		return nil, err
	}
	namespaces := make([]names.Namespace, len(grant.Namespaces))
	for i, text := range grant.Namespaces {
		var err error
		if namespaces[i], err = names.ParseNamespace(text); err != nil {
			return nil, err
		}
	}
	invitation, err := s.Links.Invite(r.Context(), namespaces)
	return client.Invitation{Invitation: invitation}, err
}

func (s *server) accept(r *http.Request) (any, error) {
	var body client.Invitation
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	cluster, err := s.Links.Accept(r.Context(), body.Invitation)
	return client.Linked{Cluster: cluster}, err
}

func (s *server) removeLink(r *http.Request, cluster string) error {
	return s.Links.Remove(r.Context(), cluster)
}

func (s *server) pauseLink(r *http.Request, cluster string) error {
	return s.Links.Pause(r.Context(), cluster)
}

func (s *server) resumeLink(r *http.Request, cluster string) error {
	return s.Links.Resume(r.Context(), cluster)
}

func (s *server) limitLink(r *http.Request, cluster string) error {
	var limit client.Limit
	if err := readOwnBody(r, &limit); err != nil {
		return err
	}
	if limit.BytesPerSecond == nil {
		return refuse(errBadRequest, "the body needs bytes_per_second; 0 lifts the limit")
	}
	return s.Links.Limit(r.Context(), cluster, *limit.BytesPerSecond)
}

// onlyOptions refuses the query parameters that an endpoint does not know.
func onlyOptions(r *http.Request, known ...string) error {
	for name := range r.URL.Query() {
		if !slices.Contains(known, name) {
			return refuse(errBadRequest, "there is no parameter %.40q here, only %v", name, known)
		}
	}
	return nil
}

// durationOption reads a query parameter such as "10s".
func durationOption(r *http.Request, name string, otherwise, most time.Duration) (time.Duration, error) {
	if !r.URL.Query().Has(name) {
		return otherwise, nil
	}
	text := r.URL.Query().Get(name)
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > most {
		return 0, refuse(errBadRequest, "%s must be a duration from 0s to %s, not %.40q", name, most, text)
	}
	return d, nil
}

// verify may take longer than other requests are allowed to.
func (s *server) verify(r *http.Request, ns names.Namespace) (any, error) {
	if err := onlyOptions(r, "deep", "wait"); err != nil {
		return nil, err
	}
	deep, err := option(r, "deep", false)
	if err != nil {
		return nil, err
	}
	wait, err := durationOption(r, "wait", client.DefaultVerifyWait, client.MaxVerifyWait)
	if err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		report, err := s.Proof.Verify(r.Context(), ns, proof.VerifyOptions{Wait: wait, Deep: deep})
		if err == nil {
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout)) // As in respond.
			err = writeJSON(w, http.StatusOK, report)
		}
		if err != nil {
			s.fail(w, r, err)
		}
	}), nil
}

func (s *server) watermark(r *http.Request, ns names.Namespace) (any, error) {
	if err := onlyOptions(r, "origin", "wait", "timeout"); err != nil {
		return nil, err
	}
	options := r.URL.Query()
	q := proof.WatermarkQuery{Namespace: ns, Origins: options["origin"]}
	var err error
	if options.Has("wait") {
		if q.Wait, err = time.Parse(time.RFC3339, options.Get("wait")); err != nil || q.Wait.Unix() < 0 {
			return nil, refuse(errBadRequest, "wait must be a time since 1970 such as 2026-03-01T12:00:00Z, with any + written as %%2B; not %.40q", options.Get("wait"))
		}
	} else if options.Has("timeout") {
		return nil, refuse(errBadRequest, "timeout needs wait")
	}
	if q.Timeout, err = durationOption(r, "timeout", client.MaxPoll, client.MaxPoll); err != nil {
		return nil, err
	}
	return s.Proof.Watermarks(r.Context(), q)
}
