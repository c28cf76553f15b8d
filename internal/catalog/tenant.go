package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Tenant is a tenant's settings.
type Tenant struct {
	// AdminRoles may do anything inside the tenant.
	AdminRoles []string `json:"admin_roles,omitempty"`
	// Clusters are those that the tenant's namespaces may be routed to or from.
	// Empty allows all.
	Clusters []string `json:"clusters,omitempty"`
}

// Tenants lists the tenants by name.
func (c *Catalog) Tenants() []string {
	list := []string{}
	for _, item := range c.tenants.List("") {
		list = append(list, item.Key)
	}
	return list
}

// Tenant returns a tenant's settings.
func (c *Catalog) Tenant(name string) (Tenant, error) {
	return settings(c.tenants, name, ErrTenantNotFound)
}

// CreateTenant adds a tenant.
func (c *Catalog) CreateTenant(ctx context.Context, name string, tenant Tenant) error {
	if err := cmp.Or(names.Check("tenant", name), checkRoles(tenant.AdminRoles)); err != nil {
		return err
	}
	err := c.tenants.Create(ctx, name, container[Tenant]{Settings: tenant})
	if errors.Is(err, meta.ErrExists) {
		return claim(ctx, c.tenants, name, fmt.Errorf("tenant %s %w", name, ErrExists), func(t *Tenant) error {
			*t = tenant
			return nil
		})
	}
	return err
}

// UpdateTenant changes a tenant's settings. edit may run more than once.
func (c *Catalog) UpdateTenant(ctx context.Context, name string, edit func(*Tenant) error) error {
	return change(ctx, c.tenants, name, ErrTenantNotFound, func(t *container[Tenant]) error {
		if err := edit(&t.Settings); err != nil {
			return err
		}
		return checkRoles(t.Settings.AdminRoles)
	})
}

// DeleteTenant removes a tenant that has no namespaces.
func (c *Catalog) DeleteTenant(ctx context.Context, name string) error {
	return deleteIfEmpty(ctx, c.store, c.tenants, name, ErrTenantNotFound, c.namespaces)
}

// PurgeTenant removes a tenant with all its namespaces, as PurgeNamespace does.
func (c *Catalog) PurgeTenant(ctx context.Context, name string) error {
	if name == names.SystemNamespace.Tenant() {
		return ErrReserved
	}
	return purge(ctx, c.tenants, name, ErrTenantNotFound, c.namespaces, func(key string) error {
		if err := c.PurgeNamespace(ctx, names.Namespace(key)); !errors.Is(err, ErrNamespaceNotFound) {
			return err
		}
		return nil
	}, func() error { return c.DeleteTenant(ctx, name) })
}
