// Package catalog knows what exists in a cluster: tenants, namespaces, and topics
// with their partition counts and shadow topics. A namespace or a topic holds its
// own Config (policies, properties and permissions), so that goes when it does.
// For links it keeps the versions of shared settings (shared.go), what deleted topics
// leave behind (tombstone.go), and Pulsar's records of other clusters (clusters.go).
//
// It lives in the metadata store and is read from a watched cache. Methods
// that take a context ask the store before they say that something is missing,
// so a node whose cache is behind never denies what another has just created.
package catalog

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// The errors of this package wrap one of these.
var (
	ErrTenantNotFound    = errors.New("no such tenant")
	ErrNamespaceNotFound = errors.New("no such namespace")
	ErrTopicNotFound     = errors.New("no such topic")
	ErrExists            = errors.New("already exists")
	ErrNotEmpty          = errors.New("not empty")
	// ErrShape is a partitioned topic where a plain one is meant, or the
	// reverse, or a partition count that is out of bounds or shrinks.
	ErrShape = errors.New("wrong kind of topic")
	// ErrShadow is a shadow topic where a log is meant, or one that is not served.
	ErrShadow = errors.New("is a shadow topic")
	// ErrPolicy is a policy that cannot be followed.
	ErrPolicy = policy.ErrInvalid
	// ErrTooManyTopics is a namespace at its limit.
	ErrTooManyTopics = errors.New("Exceed maximum number of topics in namespace") //nolint:staticcheck // Pulsar's words
)

// Catalog is one node's view of the cluster's catalog.
type Catalog struct {
	cluster    string
	store      *meta.Store
	logs       *directory.Directory
	tenants    *meta.CachedTable[container[Tenant]]
	namespaces *meta.CachedTable[container[Policies]]
	topics     *meta.PagedTable[Definition]
	defaults   *meta.CachedTable[policy.Defaults]
	erasures   *meta.CachedTable[Erasure]
	clusters   *meta.CachedTable[ClusterRecord]
	prices     *meta.CachedTable[Prices]
	tombstones *meta.Table[[]HighWater]
	censuses   *meta.Table[census]
	counting   *semaphore.Weighted
	resolver   resolver
	attached   []func(prefix string) []meta.Op
}

// Open loads the catalog. In a new cluster it creates the tenant public and the
// namespace public/default, once: they stay away if someone deletes them.
func Open(ctx context.Context, store *meta.Store, cluster string) (*Catalog, error) {
	c := &Catalog{cluster: cluster, store: store, censuses: meta.NewTable[census](store, "censuses"), counting: semaphore.NewWeighted(1)}
	var large errgroup.Group
	large.Go(func() (err error) {
		c.logs, err = directory.Open(ctx, store)
		return err
	})
	large.Go(func() (err error) {
		c.topics, err = meta.NewPagedTable(ctx, store, "topics", definitionCodec)
		return err
	})
	err := large.Wait()
	if err != nil {
		return nil, err
	}
	if c.tenants, err = meta.NewCachedTable[container[Tenant]](ctx, store, "tenants"); err != nil {
		return nil, err
	}
	if c.namespaces, err = meta.NewCachedTable[container[Policies]](ctx, store, "namespaces"); err != nil {
		return nil, err
	}
	if c.defaults, err = meta.NewCachedTable[policy.Defaults](ctx, store, "defaults"); err != nil {
		return nil, err
	}
	if c.erasures, err = meta.NewCachedTable[Erasure](ctx, store, "erasures"); err != nil {
		return nil, err
	}
	if c.clusters, err = meta.NewCachedTable[ClusterRecord](ctx, store, "cluster-records"); err != nil {
		return nil, err
	}
	if c.prices, err = meta.NewCachedTable[Prices](ctx, store, "prices"); err != nil {
		return nil, err
	}
	c.tombstones = meta.NewTable[[]HighWater](store, "tombstones")
	// Watchers are called in order, so this one comes before any that asks a Tracker.
	c.WatchPolicies(func() { c.resolver.generation.Add(1) })
	if c.tenants.Len() > 0 {
		return c, nil
	}
	once := meta.NewTable[bool](store, "catalog")
	_, err = store.Commit(ctx, []meta.Guard{once.At("seeded", 0)}, once.Put("seeded", true),
		c.tenants.Put(names.DefaultNamespace.Tenant(), container[Tenant]{}),
		c.namespaces.Put(string(names.DefaultNamespace), container[Policies]{}))
	if err != nil && !errors.Is(err, meta.ErrConflict) {
		return nil, err
	}
	return c, nil
}

// Cluster is the name of this cluster.
func (c *Catalog) Cluster() string { return c.cluster }

// Logs is the directory of the topics' logs.
func (c *Catalog) Logs() *directory.Directory { return c.logs }

// cachedTable is a meta.CachedTable or a meta.PagedTable.
type cachedTable[T any] interface {
	At(key string, revision int64) meta.Guard
	Put(key string, value T) meta.Op
	Get(key string) (meta.Item[T], bool)
	Fetch(ctx context.Context, key string) (meta.Item[T], error)
	Scan(ctx context.Context, prefix string) ([]meta.Item[T], error)
}

// find reads from the cache, and asks the store if the key is not there. A
// missing key gives an item of revision 0.
func find[T any](ctx context.Context, table cachedTable[T], key string) (meta.Item[T], error) {
	if item, ok := table.Get(key); ok {
		return item, nil
	}
	return fetch(ctx, table, key)
}

func fetch[T any](ctx context.Context, table cachedTable[T], key string) (meta.Item[T], error) {
	item, err := table.Fetch(ctx, key)
	if errors.Is(err, meta.ErrNotFound) {
		return meta.Item[T]{}, nil
	}
	return item, err
}
