package admin

import (
	"net/http"
	"net/http/pprof"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/auth"
)

const (
	own    = "/longhaul/v1"
	v2     = "/admin/v2"
	nsPath = v2 + "/namespaces/{tenant}/{ns}"
	// topicPath stands for both persistent and non-persistent topics.
	topicPath = v2 + "/{domain}/{tenant}/{ns}/{topic}"

	// maxBody is the limit of a route that sets no other.
	maxBody = 1 << 20
)

// endpoint answers one kind of request. A reply that is an http.Handler writes
// the response itself, with no limit in time.
type endpoint func(r *http.Request) (reply any, err error)

// plainText is a reply that is not sent as JSON.
type plainText string

// route is an endpoint, where it is served, and what its caller must be allowed
// to do with the tenant, namespace, topic and subscription in the path.
type route struct {
	pattern  string
	need     auth.Action
	endpoint endpoint
	prompt   bool
	maxBody  int64
	// messages is set if the request or its reply holds any.
	messages bool
	// recorded is set if its requests go to the audit log.
	recorded bool
	// domain is what took the place of {domain} in the pattern.
	domain string
}

func handle(pattern string, need auth.Action, e endpoint) route {
	return route{pattern: pattern, need: need, endpoint: e, maxBody: maxBody}
}

// prompt makes a route that does not wait for the caches: it is polled, or on a
// client's way to its broker, or refuses whatever the caches hold.
func prompt(pattern string, need auth.Action, e endpoint) route {
	rt := handle(pattern, need, e)
	rt.prompt = true
	return rt
}

// upTo gives a route its own limit on the body, in bytes.
func (rt route) upTo(size int64) route {
	rt.maxBody = size
	return rt
}

// routes lists all that is served. It spells {domain} out, because as a wildcard
// it would overlap the other paths.
func (s *server) routes() (all []route) {
	for _, rt := range slices.Concat(
		s.clusterRoutes(), s.linkRoutes(), s.nodeRoutes(), s.namespaceRoutes(), s.topicRoutes(), s.subscriptionRoutes(), s.statsRoutes(),
		s.schemaRoutes(), s.gatewayRoutes(), s.txnRoutes(), s.compactionRoutes(), s.offloadRoutes(), s.failoverRoutes(), s.mapRoutes(), profileRoutes(),
		s.backupRoutes(),
		s.consoleRoutes(), s.searchRoutes(),
	) {
		before, after, both := strings.Cut(rt.pattern, "{domain}")
		if !both {
			all = append(all, rt)
			continue
		}
		for _, domain := range []string{"persistent", "non-persistent"} {
			rt.pattern, rt.domain = before+domain+after, domain
			all = append(all, rt)
		}
	}
	return all
}

// Patterns returns every route as http.ServeMux has it, such as
// "GET /admin/v2/tenants/{tenant}". Those without a method only refuse.
func Patterns() (patterns []string) {
	for _, rt := range new(server).routes() {
		patterns = append(patterns, rt.pattern)
	}
	return patterns
}

// profileRoutes leaves out pprof.Cmdline, because the arguments may hold a join token.
func profileRoutes() (routes []route) {
	for pattern, h := range map[string]http.HandlerFunc{
		"GET /debug/pprof/": pprof.Index, "GET /debug/pprof/profile": pprof.Profile, "GET /debug/pprof/trace": pprof.Trace,
		"GET /debug/pprof/symbol": pprof.Symbol, "POST /debug/pprof/symbol": pprof.Symbol,
	} {
		routes = append(routes, prompt(pattern, auth.Operate, func(*http.Request) (any, error) { return h, nil }))
	}
	return routes
}

func notImplemented(r *http.Request) (any, error) {
	return nil, unsupported("%s %.200q is a part of Pulsar's admin API that Longhaul does not serve", r.Method, r.URL.Path)
}

func notFound(r *http.Request) (any, error) {
	return nil, refuse(errNoEndpoint, "there is no endpoint %s %.200q; try GET /longhaul/v1/status", r.Method, r.URL.Path)
}
