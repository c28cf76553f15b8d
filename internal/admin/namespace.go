package admin

import (
	"net/http"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

func (s *server) namespaceRoutes() []route {
	return slices.Concat(s.tenantRoutes(), s.policyRoutes(), s.permissionRoutes(), s.propertyRoutes(), []route{
		handle("GET "+v2+"/namespaces/{tenant}", auth.Administer, onTenant(s.listNamespaces)),
		handle("PUT "+nsPath, auth.Administer, onNamespace(s.createNamespace)),
		handle("DELETE "+nsPath, auth.Administer, onNamespace(s.deleteNamespace)),
		s.onNamespaceRoute("GET", "", s.getNamespace),
		s.onNamespaceRoute("GET", "/bundles", func(*http.Request, subject) (any, error) { return oneBundle, nil }),
		s.onNamespaceRoute("GET", "/replication", s.getReplication),
		s.onNamespaceRoute("POST", "/replication", s.setReplication),
		prompt(nsPath+"/persistence", auth.Administer, refusePersistence),
		handle("GET "+own+"/namespaces/{tenant}/{ns}/routes", auth.Administer, onNamespace(s.getRoutes)),
		handle("PUT "+own+"/namespaces/{tenant}/{ns}/routes", auth.Administer, onNamespace(s.putRoutes)),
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
	} else if force {
		return nil, s.Catalog.PurgeNamespace(r.Context(), ns)
	}
	return nil, s.Catalog.DeleteNamespace(r.Context(), ns)
}

// getReplication names this cluster and all that the routes touch.
func (s *server) getReplication(_ *http.Request, of subject) (any, error) {
	policies, err := s.Catalog.Policies(of.ns)
	return clustersOf(policies.Routes, s.Catalog.Cluster()), err
}

func (s *server) setReplication(r *http.Request, of subject) (any, error) {
	var clusters []string
	if err := readBody(r, &clusters); err != nil {
		return nil, err
	}
	routes, err := s.mesh(clusters)
	if err != nil {
		return nil, err
	}
	return nil, s.Catalog.SetRoutes(r.Context(), of.ns, routes)
}

// mesh turns Pulsar's list of replication clusters into routes.
func (s *server) mesh(clusters []string) ([]catalog.Route, error) {
	if own := s.Catalog.Cluster(); !slices.Contains(clusters, own) {
		return nil, refuse(errPrecondition, "the replication clusters must include this one, %s", own)
	}
	if err := s.checkLinked(clusters); err != nil {
		return nil, err
	}
	return catalog.Mesh(slices.Compact(slices.Sorted(slices.Values(clusters)))...), nil
}

func (s *server) getRoutes(_ *http.Request, ns names.Namespace) (any, error) {
	policies, err := s.Catalog.Policies(ns)
	return client.Routes{Routes: list(policies.Routes)}, err
}

func (s *server) putRoutes(r *http.Request, ns names.Namespace) (any, error) {
	var body client.Routes
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	if body.Routes == nil {
		return nil, refuse(errBadRequest, `the body needs "routes"; an empty list stops copying`)
	}
	own := s.Catalog.Cluster()
	ours := slices.DeleteFunc(slices.Clone(body.Routes), func(r catalog.Route) bool { return r.From != own && r.To != own })
	if len(ours) == 0 && len(body.Routes) > 0 {
		return nil, refuse(errPrecondition, "no route starts or ends at this cluster, %s", own)
	}
	if err := s.checkLinked(clustersOf(ours)); err != nil {
		return nil, err
	}
	return nil, s.Catalog.SetRoutes(r.Context(), ns, body.Routes)
}

// checkLinked catches a mistyped cluster, for which messages would be kept for ever.
func (s *server) checkLinked(clusters []string) error {
	known := s.clusters()
	for _, cluster := range clusters {
		if !slices.Contains(known, cluster) {
			return refuse(errPrecondition, "cluster %.80q is not linked to this one (known: %s); link it first with 'longhaul link invite'",
				cluster, strings.Join(known, ", "))
		}
	}
	return nil
}

// clustersOf names the ends of routes, and any more clusters, once each and in order.
func clustersOf(routes []catalog.Route, clusters ...string) []string {
	for _, route := range routes {
		clusters = append(clusters, route.From, route.To)
	}
	slices.Sort(clusters)
	return slices.Compact(clusters)
}
