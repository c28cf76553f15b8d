package catalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/names"
)

const (
	// firstCoordinators is how many transaction coordinators a cluster starts with.
	// The Go client has one request under way for each.
	firstCoordinators = 16
	// MaxCoordinators is how many it may have.
	MaxCoordinators = 256
)

// ErrReserved is an attempt to use or change what the cluster keeps for itself. It
// is a names.ErrInvalid.
var ErrReserved = fmt.Errorf("%w: %s is reserved for the transaction coordinators", names.ErrInvalid, names.Coordinators)

// KnownCoordinators returns the number of transaction coordinators as this node
// knows it: 0 until they are first needed.
func (c *Catalog) KnownCoordinators() int {
	item, _ := c.topics.Get(names.Coordinators.Path())
	return item.Value.Partitions
}

// Coordinators returns the number of transaction coordinators. The first call in a
// cluster creates their tenant, namespace and topic.
func (c *Catalog) Coordinators(ctx context.Context) (int, error) {
	const ns = names.SystemNamespace
	for {
		item, err := find(ctx, c.topics, names.Coordinators.Path())
		if err != nil || item.Revision != 0 {
			return item.Value.Partitions, err
		}
		if err = c.CreateTenant(ctx, ns.Tenant(), Tenant{}); err == nil || errors.Is(err, ErrExists) {
			err = c.CreateNamespace(ctx, ns, Policies{})
		}
		if err == nil || errors.Is(err, ErrExists) {
			err = createIn(ctx, c.store, c.namespaces, string(ns), ErrNamespaceNotFound,
				c.topics, names.Coordinators.Path(), Definition{Partitions: firstCoordinators})
		}
		if err != nil && !errors.Is(err, ErrExists) {
			return 0, err
		}
	}
}
