package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func (s *server) routingRoutes() []route {
	return []route{
		s.onNamespaceRoute("GET", "/replication", s.getReplication),
		s.onNamespaceRoute("POST", "/replication", s.setReplication),
		s.onNamespaceRoute("GET", "/allowedClusters", s.getAllowedClusters),
		s.onNamespaceRoute("POST", "/allowedClusters", s.setAllowedClusters),
		handle("GET "+own+"/namespaces/{tenant}/{ns}/routes", auth.Administer, onNamespace(s.getRoutes)),
		handle("PUT "+own+"/namespaces/{tenant}/{ns}/routes", auth.Administer, onNamespace(s.putRoutes)),
	}
}

// getReplication names this cluster and all that the routes touch.
func (s *server) getReplication(_ *http.Request, of subject) (any, error) {
	policies, err := s.Catalog.Policies(of.ns)
	return catalog.ClustersOf(policies.Routes, s.Catalog.Cluster()), err
}

func (s *server) setReplication(r *http.Request, of subject) (any, error) {
	var clusters []string
	if err := readBody(r, &clusters); err != nil {
		return nil, err
	}
	routes, err := s.mesh(of.ns, clusters)
	if err != nil {
		return nil, err
	}
	return nil, s.Catalog.SetRoutes(r.Context(), of.ns, routes)
}

// mesh turns Pulsar's list of replication clusters into routes.
func (s *server) mesh(ns names.Namespace, clusters []string) ([]catalog.Route, error) {
	clusters = catalog.ClustersOf(nil, clusters...)
	if own := s.Catalog.Cluster(); !slices.Contains(clusters, own) {
		return nil, refuse(errPrecondition, "the replication clusters must include this one, %s", own)
	} else if len(clusters) > catalog.MaxMesh {
		return nil, refuse(errPrecondition, "%d replication clusters are too many; the limit is %d", len(clusters), catalog.MaxMesh)
	}
	if err := cmp.Or(s.checkKnown(clusters), s.Catalog.CheckAllowed(ns, clusters), s.checkNoPeers(clusters)); err != nil {
		return nil, err
	}
	return catalog.Mesh(clusters...), nil
}

func (s *server) getAllowedClusters(_ *http.Request, of subject) (any, error) {
	return list(s.config(of).AllowedClusters), nil
}

func (s *server) setAllowedClusters(r *http.Request, of subject) (any, error) {
	var clusters []string
	if err := readBody(r, &clusters); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.checkAllowable(of.ns, clusters), s.checkStillAllowed(of.ns, clusters)); err != nil {
		return nil, err
	}
	return nil, s.configure(r, of, func(c *catalog.Config) error {
		c.AllowedClusters = catalog.ClustersOf(nil, clusters...)
		return nil
	})
}

// checkAllowable checks a namespace's own list of allowed clusters.
func (s *server) checkAllowable(ns names.Namespace, clusters []string) error {
	tenant, err := s.Catalog.Tenant(ns.Tenant())
	for _, cluster := range clusters {
		if err = cmp.Or(err, names.Check("cluster", cluster)); err == nil && len(tenant.Clusters) > 0 && !slices.Contains(tenant.Clusters, cluster) {
			return refuse(errForbidden, "the tenant may not use cluster %s, only %v", cluster, tenant.Clusters)
		}
	}
	return err
}

// checkStillAllowed refuses a list of allowed clusters that lacks one which is in use.
func (s *server) checkStillAllowed(ns names.Namespace, allowed []string) error {
	policies, _ := s.Catalog.Policies(ns) // none, if it has just been deleted
	for _, cluster := range catalog.ClustersOf(catalog.Touching(policies.Routes, s.Catalog.Cluster()), s.Catalog.Partners(ns)...) {
		if len(allowed) > 0 && !slices.Contains(allowed, cluster) {
			return refuse(errPrecondition, "namespace %s has a route with cluster %s; change its routes first", ns, cluster)
		}
	}
	return nil
}

func (s *server) getRoutes(_ *http.Request, ns names.Namespace) (any, error) {
	policies, err := s.Catalog.Policies(ns)
	routing := client.Routing{Routes: list(policies.Routes)}
	if policies.Primary != "" {
		routing.Primary = &policies.Primary
	}
	if rule := policies.ActiveRule(); rule != nil {
		routing.Replicate = &rule.Plan
	}
	return routing, err
}

func (s *server) putRoutes(r *http.Request, ns names.Namespace) (any, error) {
	var body client.Routing
	if err := readOwnBody(r, &body); err != nil {
		return nil, err
	}
	change := catalog.RouteChange{Routes: body.Routes, Primary: body.Primary}
	if !body.From.IsZero() {
		change.Start, change.StartGiven = max(body.From.UnixMilli(), 0), true
	}
	switch {
	case body.Routes != nil && body.Replicate != nil:
		return nil, refuse(errBadRequest, `the body may have "routes" or "replicate", not both`)
	case body.Routes == nil && body.Replicate == nil && (body.Primary == nil || !body.From.IsZero()):
		return nil, refuse(errBadRequest, `the body needs "routes" or "replicate"; an empty list stops copying`)
	case body.Replicate != nil:
		if err := s.spellOut(ns, *body.Replicate, &change); err != nil {
			return nil, err
		}
	}
	if err := s.checkRoutes(r, ns, change.Routes); err != nil {
		return nil, err
	}
	return nil, s.Catalog.ChangeRoutes(r.Context(), ns, change)
}

// spellOut gives a change the routes of a plan.
func (s *server) spellOut(ns names.Namespace, text string, change *catalog.RouteChange) error {
	plan, err := catalog.ParsePlan(text)
	if err != nil {
		return err
	}
	matched := plan.Matching(s.Catalog.Candidates(ns, s.Links.Granted(ns)))
	routes, err := plan.Routes(matched)
	if change.Routes = list(routes); plan.Open() {
		change.Rule = &catalog.Rule{Plan: text, Clusters: matched, Start: change.Start}
	}
	if own := s.Catalog.Cluster(); err == nil && plan.Open() && !slices.Contains(append(plan.Named(), matched...), own) {
		return refuse(errPrecondition, "no route starts or ends at this cluster, %s", own)
	}
	return err
}

// checkRoutes catches a mistyped cluster, for which messages would be kept for ever,
// and routes that could not reach all the clusters that they name.
func (s *server) checkRoutes(r *http.Request, ns names.Namespace, routes []catalog.Route) error {
	if len(routes) == 0 {
		return nil
	} else if len(routes) > catalog.MaxRoutes {
		return refuse(errPrecondition, "%d routes are too many; the limit is %d", len(routes), catalog.MaxRoutes)
	}
	own, all := s.Catalog.Cluster(), catalog.ClustersOf(routes)
	if !slices.Contains(all, own) {
		return refuse(errPrecondition, "no route starts or ends at this cluster, %s", own)
	}
	neighbours := catalog.Neighbours(routes, own)
	if err := cmp.Or(s.checkKnown(neighbours), s.Catalog.CheckAllowed(ns, all)); err != nil {
		return err
	}
	reached := []string{own}
	for i := 0; i < len(reached); i++ {
		for _, next := range catalog.Neighbours(routes, reached[i]) {
			if !slices.Contains(reached, next) {
				reached = append(reached, next)
			}
		}
	}
	if i := slices.IndexFunc(all, func(cluster string) bool { return !slices.Contains(reached, cluster) }); i >= 0 {
		return refuse(errPrecondition, "no chain of routes joins cluster %.80q to this one, %s, so it would never learn of them", all[i], own)
	}
	// A neighbour can tell whether a cluster exists that this one does not know.
	known := s.clusters()
	for _, middle := range neighbours {
		far := slices.DeleteFunc(catalog.Neighbours(routes, middle), func(cluster string) bool { return slices.Contains(known, cluster) })
		if unlinked := s.Links.UnknownTo(r.Context(), middle, ns, far); len(unlinked) > 0 {
			return refuse(errPrecondition, "cluster %.80q is not linked to %s for %s; link the two first with 'longhaul link invite'", unlinked[0], middle, ns)
		}
	}
	return nil
}

func (s *server) checkKnown(clusters []string) error {
	known := s.clusters()
	for _, cluster := range clusters {
		if !slices.Contains(known, cluster) {
			return refuse(errPrecondition, "cluster %.80q is not linked to this one (known: %s); link it first with 'longhaul link invite'",
				cluster, strings.Join(known, ", "))
		}
	}
	return nil
}
