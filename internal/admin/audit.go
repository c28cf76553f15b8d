package admin

import (
	"context"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/audit"
	"github.com/longhaul-mq/longhaul/internal/auth"
)

const (
	defaultAuditLimit = 1000
	// auditTimeout bounds the wait for another node's records.
	auditTimeout = 10 * time.Second
)

func (s *server) auditRoutes() []route {
	return []route{prompt("GET "+own+"/audit", auth.Operate, s.readAudit)}
}

var (
	// onlyReads matches the routes that take a body and change nothing.
	onlyReads = regexp.MustCompile(`/(backlogSize|analyzeBacklog|verify|pprof/symbol)$|/schemas/.*/(version|compatibility)$`)
	// plainOption matches the parts of a query that cannot be a secret.
	plainOption = regexp.MustCompile(`^[A-Za-z_-]{1,40}=(?i:true|false)$`)
)

// audited says whether a route's requests are recorded: all that change something
// but messages, and those that hand out a backup. So a new route is by default.
func (rt route) audited() bool {
	method, path, ok := strings.Cut(rt.pattern, " ")
	if method == http.MethodGet {
		return path == own+"/backup"
	}
	return ok && !rt.messages && !onlyReads.MatchString(path)
}

// auditor is a ResponseWriter that records its request before the answer leaves.
type auditor struct {
	http.ResponseWriter
	log     *audit.Log
	record  audit.Record
	written bool
	// stranger says that the caller was not identified, perhaps because that could not be done just now.
	stranger bool
}

func (s *server) newAuditor(w http.ResponseWriter, r *http.Request) *auditor {
	target, separator := r.URL.EscapedPath(), "?"
	for option := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if plainOption.MatchString(option) {
			target, separator = target+separator+option, "&"
		}
	}
	return &auditor{ResponseWriter: w, log: s.Audit, record: audit.Record{
		Role: s.identity(r).Role, Address: r.RemoteAddr, Via: "rest", Method: r.Method, Target: target,
	}}
}

// note records the first status that it is given.
func (a *auditor) note(status int) {
	if a.written {
		return
	}
	switch a.written, a.record.Status = true, status; {
	case status < http.StatusMultipleChoices:
		a.record.Outcome = audit.Done
	case a.stranger || status == http.StatusUnauthorized || status == http.StatusForbidden:
		a.record.Outcome = audit.Denied
	case status < http.StatusInternalServerError || status == http.StatusNotImplemented:
		a.record.Outcome = audit.Refused
	default:
		a.record.Outcome = audit.Failed
	}
	a.log.Add(a.record)
}

func (a *auditor) WriteHeader(status int) {
	a.note(status)
	a.ResponseWriter.WriteHeader(status)
}

func (a *auditor) Write(p []byte) (int, error) {
	a.note(http.StatusOK)
	return a.ResponseWriter.Write(p)
}

// Unwrap serves http.ResponseController.
func (a *auditor) Unwrap() http.ResponseWriter { return a.ResponseWriter }

// readAudit merges the records of every node. Asked by one of those, it gives its own.
func (s *server) readAudit(r *http.Request) (any, error) {
	q, err := auditQuery(r.URL.Query())
	if err != nil {
		return nil, err
	}
	mine, err := s.Audit.Read(q)
	if err != nil || callerOf(r.Context()).forwarded {
		return mine, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), auditTimeout)
	defer cancel()
	nodes := s.Roster.View().Nodes
	pages := make([]audit.Page, len(nodes))
	var calls sync.WaitGroup
	for i, n := range nodes {
		if n.Name == s.Node.Name {
			continue
		}
		if pages[i].Missing = []string{n.Name}; n.Silent {
			continue
		}
		calls.Go(func() {
			if page, err := s.peer(n.Name).Audit(ctx, q); err == nil {
				pages[i] = page
			}
		})
	}
	calls.Wait()
	return audit.Merge(q.Limit, append(pages, mine)...), nil
}

func auditQuery(values url.Values) (q audit.Query, err error) {
	for name, t := range map[string]*time.Time{"since": &q.Since, "until": &q.Until} {
		if !values.Has(name) {
			continue
		}
		if *t, err = time.Parse(time.RFC3339Nano, values.Get(name)); err != nil {
			return q, refuse(errBadRequest, "%s must be a time such as 2026-01-02T15:04:05Z, not %.80q", name, values.Get(name))
		}
	}
	if q.Limit = defaultAuditLimit; values.Has("limit") {
		if q.Limit, err = strconv.Atoi(values.Get("limit")); err != nil || q.Limit < 1 || q.Limit > audit.MaxLimit {
			return q, refuse(errBadRequest, "limit must be from 1 to %d, not %.80q", audit.MaxLimit, values.Get("limit"))
		}
	}
	return q, nil
}
