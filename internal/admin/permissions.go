package admin

import (
	"maps"
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func (s *server) permissionRoutes() []route {
	// The subscription is called {name}, because the caller is not about to use it.
	routes := []route{
		s.onNamespaceRoute("GET", "/permissions/subscription", s.getSubscriptionRoles),
		s.onNamespaceRoute("POST", "/permissions/subscription/{name}", s.setSubscriptionRoles),
		s.onNamespaceRoute("DELETE", "/permissions/{name}/{role}", s.revokeSubscriptionRole),
		s.onNamespaceRoute("GET", "/subscriptionAuthMode", func(*http.Request, subject) (any, error) { return noAuthMode, nil }),
		s.onNamespaceRoute("POST", "/subscriptionAuthMode", setSubscriptionAuthMode),
	}
	for level := range policy.Level(len(levelPaths)) {
		path := levelPaths[level] + "/permissions"
		routes = append(routes,
			handle("GET "+path, auth.Administer, s.onSubject(level, s.getGrants)),
			handle("POST "+path+"/{role}", auth.Administer, s.onSubject(level, s.grant)),
			handle("DELETE "+path+"/{role}", auth.Administer, s.onSubject(level, s.revoke)))
	}
	return routes
}

// getGrants includes those of the namespace in a topic's.
func (s *server) getGrants(_ *http.Request, of subject) (any, error) {
	grants := object(maps.Clone(s.Catalog.NamespaceConfig(of.ns).Grants))
	for role, rights := range s.config(of).Grants {
		grants[role] |= rights
	}
	return grants, nil
}

func (s *server) grant(r *http.Request, on subject) (any, error) {
	var rights *policy.Grant
	if err := readBody(r, &rights); err != nil {
		return nil, err
	} else if rights == nil {
		return nil, refuse(errBadRequest, `the request needs a list of rights, such as ["produce", "consume"]`)
	}
	return nil, s.setGrant(r, on, *rights)
}

func (s *server) revoke(r *http.Request, on subject) (any, error) { return nil, s.setGrant(r, on, 0) }

func (s *server) setGrant(r *http.Request, on subject, rights policy.Grant) error {
	return s.configure(r, on, func(c *catalog.Config) error {
		c.Grant(r.PathValue("role"), rights)
		return nil
	})
}

func (s *server) getSubscriptionRoles(_ *http.Request, of subject) (any, error) {
	return object(s.config(of).SubscriptionRoles), nil
}

func (s *server) setSubscriptionRoles(r *http.Request, of subject) (any, error) {
	var roles []string
	if err := readBody(r, &roles); err != nil {
		return nil, err
	} else if roles == nil {
		return nil, refuse(errBadRequest, "the request needs a list of roles")
	}
	return nil, s.configure(r, of, func(c *catalog.Config) error {
		c.SetSubscriptionRoles(r.PathValue("name"), roles)
		return nil
	})
}

func (s *server) revokeSubscriptionRole(r *http.Request, of subject) (any, error) {
	name, revoked := r.PathValue("name"), r.PathValue("role")
	return nil, s.configure(r, of, func(c *catalog.Config) error {
		c.SetSubscriptionRoles(name, slices.DeleteFunc(c.SubscriptionRoles[name], func(role string) bool { return role == revoked }))
		return nil
	})
}

// noAuthMode is the one subscription auth mode that there is.
const noAuthMode = "None"

func setSubscriptionAuthMode(r *http.Request, _ subject) (any, error) {
	var mode string
	if err := readBody(r, &mode); err != nil || mode == noAuthMode {
		return nil, err
	}
	return nil, unsupported("the subscription auth mode can only be None; keep a subscription to some roles with permissions/subscription/{name}")
}
