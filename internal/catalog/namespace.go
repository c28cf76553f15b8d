package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// Namespaces lists a tenant's namespaces, or with "" those of all tenants.
func (c *Catalog) Namespaces(tenant string) []names.Namespace {
	if tenant != "" {
		tenant += "/"
	}
	list := []names.Namespace{}
	for _, item := range c.namespaces.List(tenant) {
		list = append(list, names.Namespace(item.Key))
	}
	return list
}

// Policies returns a namespace's policies.
func (c *Catalog) Policies(ns names.Namespace) (Policies, error) {
	return settings(c.namespaces, string(ns), ErrNamespaceNotFound)
}

// CreateNamespace adds a namespace to its tenant. If a link has made it already, what
// the policies set is added to it.
func (c *Catalog) CreateNamespace(ctx context.Context, ns names.Namespace, given Policies) error {
	fill := func(p *Policies) error {
		if len(given.Routes) > 0 {
			if err := c.changeRoutes(p, RouteChange{Routes: given.Routes}); err != nil {
				return err
			}
		}
		if p.Durability = cmp.Or(given.Durability, p.Durability); given.Config != nil {
			if err := c.revise(&p.Config, policy.OnNamespace, given.Config.layOver); err != nil {
				return err
			}
		}
		return c.checkPolicies(ctx, ns, *p)
	}
	var policies Policies
	if err := fill(&policies); err != nil {
		return err
	}
	err := createIn(ctx, c.store, c.tenants, ns.Tenant(), ErrTenantNotFound, c.namespaces, string(ns), container[Policies]{Settings: policies})
	if errors.Is(err, ErrExists) {
		return claim(ctx, c.namespaces, string(ns), err, fill)
	}
	return err
}

// UpdateNamespace changes a namespace's policies. edit may run more than once.
func (c *Catalog) UpdateNamespace(ctx context.Context, ns names.Namespace, edit func(*Policies) error) error {
	return change(ctx, c.namespaces, string(ns), ErrNamespaceNotFound, func(n *container[Policies]) error {
		if err := edit(&n.Settings); err != nil {
			return err
		}
		return c.checkPolicies(ctx, ns, n.Settings)
	})
}

func (c *Catalog) checkPolicies(ctx context.Context, ns names.Namespace, policies Policies) error {
	if ns == names.SystemNamespace && len(policies.Routes) > 0 {
		return fmt.Errorf("%w: %s belongs to this cluster alone, and cannot be copied", ErrPolicy, ns)
	}
	tenant, err := find(ctx, c.tenants, ns.Tenant())
	if err != nil {
		return err
	}
	// Routes between other clusters are no concern of this one.
	used := ClustersOf(Touching(policies.Routes, c.cluster))
	return cmp.Or(policies.check(), checkAllowed(tenant.Value.Settings, policies.config(), used))
}

// DeleteNamespace removes a namespace that has no topics.
func (c *Catalog) DeleteNamespace(ctx context.Context, ns names.Namespace) error {
	return deleteIfEmpty(ctx, c.store, c.namespaces, string(ns), ErrNamespaceNotFound, c.topics,
		append(c.detach(string(ns)), c.censuses.Remove(string(ns)))...)
}

// PurgeNamespace removes a namespace with all its topics and their data. If it
// fails halfway, the namespace takes no new topics until a later call succeeds.
func (c *Catalog) PurgeNamespace(ctx context.Context, ns names.Namespace) error {
	if ns == names.SystemNamespace {
		return ErrReserved
	}
	return purge(ctx, c.namespaces, string(ns), ErrNamespaceNotFound, c.topics, func(key string) error {
		name := names.TopicAt(key)
		if _, index := name.SplitPartition(); index >= 0 {
			return nil // It goes with its topic.
		}
		if err := c.DeleteTopic(ctx, name); !errors.Is(err, ErrTopicNotFound) {
			return err
		}
		return nil
	}, func() error { return c.DeleteNamespace(ctx, ns) })
}

// WatchNamespaces calls changed for each namespace that is created, changed or
// deleted. changed must not block.
func (c *Catalog) WatchNamespaces(changed func(names.Namespace)) (stop func()) {
	return c.namespaces.Watch(func(key string, _, _ meta.Item[container[Policies]]) { changed(names.Namespace(key)) })
}
