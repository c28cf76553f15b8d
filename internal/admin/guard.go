package admin

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
)

// caller is who sent a request. It travels in the request's context.
type caller struct {
	auth.Identity
	credentials auth.Credentials
	// forwarded says that another node has sent the request, and vouches for the role.
	forwarded bool
}

type callerKey struct{}

// callerOf returns a caller who may do nothing, if the context has none.
func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// identity returns who sent a request.
func (s *server) identity(r *http.Request) auth.Identity { return callerOf(r.Context()).Identity }

// permit is a further check inside an endpoint. It verifies the credentials
// again, so a lasting request calls it now and then.
func (s *server) permit(r *http.Request, action auth.Action, resource auth.Resource) (err error) {
	c := callerOf(r.Context())
	if !c.forwarded {
		if c.Identity, err = s.Guard.Authenticate(r.Context(), c.credentials); err != nil {
			return err
		}
	}
	return s.Guard.Check(c.Identity, action, resource)
}

// identify returns the request with its caller.
func (s *server) identify(r *http.Request, need auth.Action) (*http.Request, error) {
	if callerOf(r.Context()).forwarded || need == auth.Probe && s.Guard.On() {
		return r, nil
	}
	c := caller{credentials: credentialsOf(r)}
	if err := s.admit(r, c.credentials); err != nil {
		return r, err
	}
	ctx, cancel := briefly(r.Context())
	defer cancel()
	var err error
	c.Identity, err = s.Guard.Authenticate(ctx, c.credentials)
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, c)), err
}

func credentialsOf(r *http.Request) auth.Credentials {
	c := auth.Credentials{TLS: r.TLS}
	scheme, value, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	user, password, basic := r.BasicAuth()
	switch {
	case basic:
		c.Method, c.Data = auth.Basic, user+":"+password
	case strings.EqualFold(scheme, "Bearer"):
		c.Method, c.Data = auth.Token, value
	case scheme != "":
		c.Method = "Authorization" // It is refused, and not quoted: it may be a bare token.
	case strings.HasPrefix(r.URL.Path, "/ws/") && r.URL.Query().Has("token"):
		// A browser cannot set the headers of a WebSocket.
		c.Method, c.Data = auth.Token, strings.TrimPrefix(r.URL.Query().Get("token"), "Bearer ")
	}
	return c
}

// admit keeps web pages from using what a browser has without being given it: a
// place on the network, a saved password or a certificate. A page can send a
// request here, which the browser marks as cross-site; or it can point its own
// host name at this node, which shows in Host.
func (s *server) admit(r *http.Request, c auth.Credentials) error {
	on := s.Guard.On()
	if on && c.Method == auth.Token {
		return nil
	}
	// A certificate names its hosts, and a browser saves a password for one host.
	bound := r.TLS != nil || on && c.Method != ""
	// On a trusted network, programs may use any name that leads here.
	trusted := !on && !s.LoopbackOnly && !isBrowser(r)
	if !bound && !trusted && !s.isOwnHost(r.Host) {
		return refuse(errForbidden, "without credentials this node answers only to its own names, not to %.200q; see --http-hosts", r.Host)
	}
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	ownOrigin := origin == "" || origin == "https://"+r.Host || origin == "http://"+r.Host && r.TLS == nil
	if !ownOrigin || site != "" && site != "same-origin" && site != "none" {
		return refuse(errForbidden, "this node refuses requests from other sites, unless authentication is on and they carry a token")
	}
	return nil
}

// AdmitLocally refuses what a node on loopback refuses while authentication is off.
// It is for a server that stands in front of such nodes.
func AdmitLocally(r *http.Request) error {
	local := server{Options: Options{Guard: new(auth.Guard), LoopbackOnly: true}}
	return local.admit(r, auth.Credentials{})
}

// isBrowser goes by what a page cannot hide. It may change User-Agent and
// Accept-Language, but can neither remove them nor add Sec-Fetch-Mode. A browser
// sends that only with Sec-Fetch-Site, and Node's fetch sends it alone.
func isBrowser(r *http.Request) bool {
	has := func(name string) bool { return len(r.Header.Values(name)) > 0 }
	return strings.HasPrefix(r.UserAgent(), "Mozilla/") || has("Sec-Fetch-Site") || has("Accept-Language") && !has("Sec-Fetch-Mode")
}

func (s *server) isOwnHost(hostPort string) bool {
	host := strings.ToLower((&url.URL{Host: hostPort}).Hostname())
	if ip, err := netip.ParseAddr(host); err == nil && (ip.IsLoopback() || !s.LoopbackOnly) {
		return true
	}
	if host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return true
	}
	advertised, err := url.Parse(s.Node.AdminURL)
	return err == nil && strings.EqualFold(host, advertised.Hostname()) ||
		slices.ContainsFunc(s.Hosts, func(name string) bool { return strings.EqualFold(name, host) })
}

// resourceOf returns what a request's path names, as far as the names are valid.
// The endpoint refuses the others.
func (s *server) resourceOf(r *http.Request) auth.Resource {
	if name, err := topicIn(r); err == nil {
		// The check must see the name that the endpoint will use.
		subscription := r.PathValue("subscription")
		if !strings.HasPrefix(r.URL.Path, "/ws/") {
			subscription, _ = subscriptionName(r)
		}
		return auth.OnTopic(name, subscription)
	}
	if ns, err := namespaceIn(r); err == nil {
		return auth.OnNamespace(ns)
	}
	return auth.Resource{Tenant: r.PathValue("tenant")}
}

// hiddenTenant refuses a role that has no part in what it tries to administer.
// It is worded as Pulsar words a missing tenant, whether or not there is one.
type hiddenTenant struct{ error }

func (h hiddenTenant) Unwrap() error { return h.error }

// authorize decides on a request before its endpoint sees it.
func (s *server) authorize(r *http.Request, rt route) error {
	id, resource := s.identity(r), s.resourceOf(r)
	err := s.Guard.Check(id, rt.need, resource)
	if errors.Is(err, auth.ErrDenied) && rt.need != auth.Operate {
		s.Guard.CatchUp(r.Context())
		err = s.Guard.Check(id, rt.need, resource)
	}
	switch {
	case err == nil && resource.Topic.IsCoordinator() && !servesCoordinators(rt.pattern):
		return catalog.ErrReserved
	case err == nil && resource.Topic.IsCoordinator() && !findsTopic(rt.pattern):
		return s.Guard.Check(id, auth.Administer, resource) // Every role may look them up, and no more.
	case err != nil && rt.need == auth.Administer && resource.Tenant != "" && s.Guard.Check(id, auth.Lookup, resource) != nil:
		return hiddenTenant{err}
	case err == nil && rt.messages && resource.Topic != "":
		return s.checkRegion(r, resource.Topic)
	}
	return err
}

func findsTopic(pattern string) bool {
	return strings.HasPrefix(pattern, "GET /lookup/") || strings.HasPrefix(pattern, "GET ") && strings.HasSuffix(pattern, "{topic}/partitions")
}

// servesCoordinators says whether a route may be used on the topic of the
// transaction coordinators: it only describes or moves it.
func servesCoordinators(pattern string) bool {
	_, last, _ := strings.Cut(pattern, "{topic}/")
	return findsTopic(pattern) || slices.Contains([]string{"stats", "partitioned-stats", "internalStats", "where", "move", "unload"}, last)
}
