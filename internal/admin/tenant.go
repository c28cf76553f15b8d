package admin

import (
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

func (s *server) tenantRoutes() []route {
	return []route{
		handle("GET "+v2+"/tenants", auth.Operate, s.listTenants),
		handle("GET "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.getTenant)),
		handle("PUT "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.createTenant)),
		handle("POST "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.updateTenant)),
		handle("DELETE "+v2+"/tenants/{tenant}", auth.Operate, onTenant(s.deleteTenant)),
	}
}

func (s *server) listTenants(*http.Request) (any, error) { return s.Catalog.Tenants(), nil }

func (s *server) getTenant(_ *http.Request, name string) (any, error) {
	tenant, err := s.Catalog.Tenant(name)
	return client.Tenant{AdminRoles: list(tenant.AdminRoles), AllowedClusters: list(tenant.Clusters)}, err
}

func (s *server) createTenant(r *http.Request, name string) (any, error) {
	tenant, err := readTenant(r)
	if err != nil {
		return nil, err
	}
	return nil, s.Catalog.CreateTenant(r.Context(), name, tenant)
}

func (s *server) updateTenant(r *http.Request, name string) (any, error) {
	tenant, err := readTenant(r)
	if err != nil {
		return nil, err
	}
	for _, ns := range s.Catalog.Namespaces(name) {
		if err := s.checkStillAllowed(ns, tenant.Clusters); err != nil {
			return nil, err
		}
	}
	return nil, s.Catalog.UpdateTenant(r.Context(), name, func(t *catalog.Tenant) error {
		*t = tenant
		return nil
	})
}

func (s *server) deleteTenant(r *http.Request, name string) (any, error) {
	if force, err := option(r, "force", false); err != nil {
		return nil, err
	} else if force {
		for _, ns := range s.Catalog.Namespaces(name) {
			if err := s.checkUnrouted(ns); err != nil {
				return nil, err
			}
		}
		return nil, s.Catalog.PurgeTenant(r.Context(), name)
	}
	return nil, s.Catalog.DeleteTenant(r.Context(), name)
}

func readTenant(r *http.Request) (catalog.Tenant, error) {
	var body client.Tenant
	if err := readBody(r, &body); err != nil {
		return catalog.Tenant{}, err
	}
	// Pulsar's command line sends one empty role when it is given none.
	roles := slices.DeleteFunc(body.AdminRoles, func(role string) bool { return role == "" })
	for _, cluster := range body.AllowedClusters {
		if err := names.Check("cluster", cluster); err != nil {
			return catalog.Tenant{}, err
		}
	}
	return catalog.Tenant{AdminRoles: roles, Clusters: body.AllowedClusters}, nil
}
