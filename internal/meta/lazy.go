package meta

import (
	"context"

	"github.com/RaduBerinde/btreemap"
	"golang.org/x/sync/semaphore"
)

// LazyTable is a Table that only some nodes need all of. The first call of All
// caches it, and from then on etcd sends only the changes.
type LazyTable[T any] struct {
	*Table[T]
	cache *CachedTable[T]

	loading *semaphore.Weighted
	loaded  bool
}

// NewLazyTable returns the table of that name, and reads nothing yet.
func NewLazyTable[T any](s *Store, name string, codec Codec[T]) *LazyTable[T] {
	table := NewTable[T](s, name)
	table.codec = codec
	cached := newCachedTable(table)
	cached.lazy = true
	return &LazyTable[T]{Table: table, cache: cached, loading: semaphore.NewWeighted(1)}
}

// All returns the items in key order, each as it was at the call or later. They are
// the cache's own. It fails if one cannot be read, so an absent key is truly absent.
func (t *LazyTable[T]) All(ctx context.Context) ([]*Item[T], error) {
	if err := t.load(ctx); err != nil {
		return nil, err
	}
	if err := t.store.catchUp(ctx, []cache{t.cache}); err != nil {
		return nil, err
	}
	t.cache.mu.RLock()
	defer t.cache.mu.RUnlock()
	if f := t.cache.firstBroken(); f != nil {
		return nil, f.err
	}
	items := make([]*Item[T], 0, t.cache.items.Len())
	for _, item := range t.cache.items.Ascend(btreemap.Min[string](), btreemap.Max[string]()) {
		items = append(items, item)
	}
	return items, nil
}

func (t *LazyTable[T]) load(ctx context.Context) error {
	if t.loading.Acquire(ctx, 1) != nil {
		return t.store.unavailable(ctx)
	}
	defer t.loading.Release(1)
	if t.loaded {
		return nil
	}
	err := t.store.keep(ctx, t.prefix, t.cache)
	t.loaded = err == nil
	return err
}

// Watch is that of a CachedTable. Nothing is reported before the first call of All.
func (t *LazyTable[T]) Watch(f func(key string, old, now Item[T])) (stop func()) {
	return t.cache.Watch(f)
}
