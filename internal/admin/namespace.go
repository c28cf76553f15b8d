package admin

import (
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func (s *server) namespaceRoutes() []route {
	return slices.Concat(s.tenantRoutes(), s.policyRoutes(), s.permissionRoutes(), s.propertyRoutes(), s.routingRoutes(), []route{
		handle("GET "+v2+"/namespaces/{tenant}", auth.Administer, onTenant(s.listNamespaces)),
		handle("PUT "+nsPath, auth.Administer, onNamespace(s.createNamespace)),
		handle("DELETE "+nsPath, auth.Administer, onNamespace(s.deleteNamespace)),
		s.onNamespaceRoute("GET", "", s.getNamespace),
		s.onNamespaceRoute("GET", "/bundles", func(*http.Request, subject) (any, error) { return oneBundle, nil }),
		prompt(nsPath+"/persistence", auth.Administer, refusePersistence),
	})
}

// onNamespaceRoute is a route under a namespace, for its tenant's admins.
func (s *server) onNamespaceRoute(method, path string, e subjectEndpoint) route {
	return handle(method+" "+nsPath+path, auth.Administer, s.onSubject(policy.OnNamespace, e))
}

func (s *server) listNamespaces(_ *http.Request, tenant string) (any, error) {
	_, err := s.Catalog.Tenant(tenant)
	return s.Catalog.Namespaces(tenant), err
}

func (s *server) deleteNamespace(r *http.Request, ns names.Namespace) (any, error) {
	if force, err := option(r, "force", false); err != nil {
		return nil, err
	} else if err := s.checkUnrouted(ns); err != nil {
		return nil, err
	} else if force {
		return nil, s.Catalog.PurgeNamespace(r.Context(), ns)
	}
	return nil, s.Catalog.DeleteNamespace(r.Context(), ns)
}

// checkUnrouted refuses to delete a namespace that links would bring back.
func (s *server) checkUnrouted(ns names.Namespace) error {
	if partners := s.Catalog.Partners(ns); len(partners) > 0 {
		return refuse(errPrecondition, "namespace %s, or a topic of it, is still copied to or from %v; take its routes away first", ns, partners)
	}
	return nil
}
