package admin

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func (s *server) namespaceRoutes() []route {
	return []route{
		prompt(v2+"/namespaces/{tenant}/{ns}/persistence", auth.Administer, refusePersistence),
		handle("GET "+own+"/namespaces/{tenant}/{ns}/routes", auth.Administer, onNamespace(s.getRoutes)),
		handle("PUT "+own+"/namespaces/{tenant}/{ns}/routes", auth.Administer, onNamespace(s.putRoutes)),
		handle("GET "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.getTenant)),
		handle("PUT "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.createTenant)),
		handle("POST "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.updateTenant)),
		handle("DELETE "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.deleteTenant)),
		handle("GET "+v2+"/namespaces/{tenant}", auth.Administer, onTenant(s.listNamespaces)),
	}
}

// replicationPolicy is the one field of Pulsar's Policies that is honoured.
const replicationPolicy = "replication_clusters"

func (s *server) listNamespaces(_ *http.Request, tenant string) (any, error) {
	_, err := s.Catalog.Tenant(tenant)
	return s.Catalog.Namespaces(tenant), err
}

func (s *server) getNamespace(r *http.Request, ns names.Namespace) (any, error) {
	clusters, err := s.getReplication(r, ns)
	return map[string]any{replicationPolicy: clusters}, err
}

func (s *server) createNamespace(r *http.Request, ns names.Namespace) (any, error) {
	var body map[string]json.RawMessage
	if err := readBody(r, &body); err != nil {
		return nil, err
	}
	var policies catalog.Policies
	for _, field := range slices.Sorted(maps.Keys(body)) {
		if field != replicationPolicy {
			if !isUnsetPolicy(field, body[field]) {
				if field == "persistence" {
					return refusePersistence(r)
				}
				return nil, unsupported("the namespace policy %.80q cannot be honoured yet; leave it out", field)
			}
			continue
		}
		var clusters []string
		err := badBody(json.Unmarshal(body[field], &clusters))
		if err == nil && len(clusters) > 0 {
			policies.Routes, err = s.mesh(clusters)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(policies.Routes) > 0 {
		policies.RoutesVersion = catalog.Version{Counter: 1, Cluster: s.Catalog.Cluster()}
	}
	return nil, s.Catalog.CreateNamespace(r.Context(), ns, policies)
}

// unsetPolicies are the values other than zero by which Pulsar's clients say
// that a policy is not set.
var unsetPolicies = map[string]any{
	"offload_threshold":                         -1.0,
	"offload_threshold_in_seconds":              -1.0,
	"subscription_auth_mode":                    "None",
	"schema_compatibility_strategy":             "UNDEFINED",
	"schema_auto_update_compatibility_strategy": "Full",
}

// isUnsetPolicy says whether a field asks for nothing. Clients send every field
// that they know, set or not.
func isUnsetPolicy(field string, text json.RawMessage) bool {
	var value any
	if json.Unmarshal(text, &value) != nil {
		return false
	}
	switch field {
	case "deduplicationEnabled", "is_allow_auto_update_schema": // false is a choice
		return value == nil
	default:
		return isZero(value) || value == unsetPolicies[field]
	}
}

func isZero(value any) bool {
	switch value := value.(type) {
	case []any:
		return len(value) == 0
	case map[string]any:
		for _, member := range value {
			if inner, nested := member.(map[string]any); member != nil && (!nested || len(inner) > 0) {
				return false
			}
		}
		return true
	default:
		return value == nil || value == false || value == 0.0 || value == ""
	}
}

func (s *server) deleteNamespace(r *http.Request, ns names.Namespace) (any, error) {
	if err := refuseOptions(r, "force"); err != nil {
		return nil, err
	}
	return nil, s.Catalog.DeleteNamespace(r.Context(), ns)
}

// getReplication names this cluster and all that the routes touch.
func (s *server) getReplication(_ *http.Request, ns names.Namespace) (any, error) {
	policies, err := s.Catalog.Policies(ns)
	return clustersOf(policies.Routes, s.Catalog.Cluster()), err
}

func (s *server) setReplication(r *http.Request, ns names.Namespace) (any, error) {
	var clusters []string
	if err := readBody(r, &clusters); err != nil {
		return nil, err
	}
	routes, err := s.mesh(clusters)
	if err != nil {
		return nil, err
	}
	return nil, s.Catalog.SetRoutes(r.Context(), ns, routes)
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

var policyStatuses []errorStatus
