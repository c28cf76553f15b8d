package meta

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/RaduBerinde/btreemap"
)

// PagedTable is a CachedTable for millions of small values. Rows share keys in
// etcd, and the copy in memory stays encoded, so neither etcd nor the cache takes
// long to start, and the collector has few pointers to follow. Each row still has
// a revision of its own. RemovePrefix does not work on it.
type PagedTable[T any] struct {
	*Table[T]
	followed[T]
	salt salt

	// These are guarded by mu.
	pages map[uint32]page
	count int
	// decoded has the rows that are JSON, and what came before those that are broken.
	decoded map[string]Item[T]
	// ordered has every key. It is nil until something is listed in order.
	ordered  *btreemap.BTreeMap[string, struct{}]
	ordering sync.Once
}

// NewPagedTable loads the table of that name and follows it until the Store
// closes. The context bounds only the loading.
func NewPagedTable[T any](ctx context.Context, s *Store, name string, codec Codec[T]) (*PagedTable[T], error) {
	salt, err := s.readSalt(ctx)
	if err != nil {
		return nil, err
	}
	t := &PagedTable[T]{salt: salt, pages: map[uint32]page{}, decoded: map[string]Item[T]{}}
	t.Table = &Table[T]{
		store: s, name: name, prefix: s.root + tablesFolder + url.PathEscape(name) + pagedSuffix + "/", codec: codec,
		locate: func(key string) place { return place{t, salt.pageOf(key), key} },
	}
	t.init()
	if err := s.keep(ctx, t.prefix, t); err != nil {
		return nil, err
	}
	return t, nil
}

// Get returns the cached item, or one of revision 0 and false.
func (t *PagedTable[T]) Get(key string) (Item[T], bool) {
	number := t.salt.pageOf(key)
	t.mu.RLock()
	defer t.mu.RUnlock()
	item := t.itemOf(key, t.pages[number].find(key))
	return item, item.Revision != 0
}

// itemOf takes the key's cached row, and needs mu.
func (t *PagedTable[T]) itemOf(key string, r row) Item[T] {
	item, known := t.decoded[key]
	if known {
		return item
	}
	if item.Key, item.Revision = key, r.revision; r.revision != 0 {
		item.Value, _ = t.codec.Parse(r.value) // It was checked when it came.
	}
	return item
}

// Len returns the number of cached items.
func (t *PagedTable[T]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.count
}

// All yields the cached items in no order. Like Walk, it is no snapshot.
func (t *PagedTable[T]) All() iter.Seq[Item[T]] { return t.where(func(row) bool { return true }) }

// Holding is All for the items that have one value. It decodes no others.
func (t *PagedTable[T]) Holding(value T) iter.Seq[Item[T]] {
	wanted := t.Put("", value).value
	return t.where(func(r row) bool { return bytes.Equal(r.value, wanted) })
}

func (t *PagedTable[T]) where(wanted func(row) bool) iter.Seq[Item[T]] {
	return func(yield func(Item[T]) bool) {
		t.mu.RLock()
		numbers := slices.AppendSeq(make([]uint32, 0, len(t.pages)), maps.Keys(t.pages))
		t.mu.RUnlock()
		var items []Item[T]
		for some := range slices.Chunk(numbers, walkStep/8) {
			items = items[:0]
			t.mu.RLock()
			for _, number := range some {
				for r := range t.pages[number].rows() {
					if wanted(r) {
						items = append(items, t.itemOf(string(r.key), r))
					}
				}
			}
			t.mu.RUnlock()
			for i := range items {
				if items[i].Revision != 0 && !yield(items[i]) {
					return
				}
			}
		}
	}
}

// Scan lists the items whose keys start with prefix, in key order. It misses none
// that was committed before the call and is still there.
func (t *PagedTable[T]) Scan(ctx context.Context, prefix string) ([]Item[T], error) {
	if err := t.CatchUp(ctx); err != nil {
		return nil, err
	}
	return slices.Collect(t.Walk(prefix)), nil
}

// CatchUp waits until the cache has all that was committed before the call, and
// fails if any of that cannot be read.
func (t *PagedTable[T]) CatchUp(ctx context.Context) error {
	if err := t.store.catchUp(ctx, []cache{t}); err != nil {
		return err
	}
	if f := t.unreadable(); f != nil {
		return f.err
	}
	return nil
}

func (t *PagedTable[T]) cached(number uint32) (page, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if len(t.broken) > 0 {
		if b, broken := t.broken[pageKey(t.prefix, number)]; broken {
			return page{}, b.err
		}
	}
	return t.pages[number], nil
}

func (t *PagedTable[T]) refetch(ctx context.Context, number uint32) (page, error) {
	found, err := t.fetch(ctx, pageKey(t.prefix, number))
	if err != nil || found.kind != opPut {
		return page{}, err
	}
	p := page{found.revision, found.value}
	if err := p.check(); err != nil {
		return page{}, unreadableKey(found.key, err)
	}
	return p, nil
}

func (t *PagedTable[T]) load(ctx context.Context) error {
	found, revision, err := t.store.scan(ctx, t.prefix)
	if err != nil {
		return err
	}
	t.applying.Lock()
	defer t.applying.Unlock()
	changes := make([]change, len(found))
	for i, kv := range found {
		changes[i] = stored(kv)
	}
	// Broken rows go with their pages.
	known := slices.DeleteFunc(slices.Collect(maps.Keys(t.broken)), func(key string) bool { return !strings.HasPrefix(key, t.prefix) })
	for number := range t.pages {
		known = append(known, pageKey(t.prefix, number))
	}
	t.applyLocked(withRemovals(changes, known, revision), revision)
	return nil
}

func (t *PagedTable[T]) apply(changes []change, through int64) {
	t.applying.Lock()
	defer t.applying.Unlock()
	t.applyLocked(changes, through)
}

func (t *PagedTable[T]) applyLocked(changes []change, through int64) {
	var steps []step[T]
	t.mu.Lock()
	for _, c := range changes {
		if c.revision > t.position() {
			steps = t.turn(c, steps)
		}
	}
	watchers := t.watchers
	t.mu.Unlock()
	t.through.Store(max(through, t.position()))
	tell(watchers, steps)
}

// turn replaces a page. In broken, a page is under its key in etcd, and a row under its own.
func (t *PagedTable[T]) turn(c change, steps []step[T]) []step[T] {
	number, err := strconv.ParseUint(c.key[min(len(t.prefix), len(c.key)):], 16, 32)
	old, now := t.pages[uint32(number)], page{revision: c.revision}
	if err != nil || c.revision <= max(old.revision, t.broken[c.key].revision) {
		return steps
	}
	if c.kind == opPut {
		now.data = c.value
		if err := now.check(); err != nil {
			t.noteBroken(c.key, c.revision, unreadableKey(c.key, err))
			return steps
		}
	}
	delete(t.broken, c.key)
	t.pages[uint32(number)] = now
	for r := range now.rows() {
		if before := old.find(string(r.key)); before.revision != r.revision {
			steps = t.turnRow(string(r.key), before, r, steps)
		}
	}
	for r := range old.rows() {
		if now.find(string(r.key)).revision == 0 {
			steps = t.turnRow(string(r.key), r, row{}, steps)
		}
	}
	return steps
}

func (t *PagedTable[T]) turnRow(key string, before, after row, steps []step[T]) []step[T] {
	old, now := t.itemOf(key, before), Item[T]{Key: key, Revision: after.revision}
	if after.revision != 0 {
		var err error
		if now.Value, err = t.parse(after.value); err != nil {
			t.decoded[key] = old
			t.noteBroken(key, after.revision, unreadableKey(fmt.Sprint(t.name, "/", key), err))
			return steps
		}
	}
	delete(t.broken, key)
	if delete(t.decoded, key); after.revision != 0 && !t.isCompact(after.value) {
		t.decoded[key] = now
	}
	switch {
	case old.Revision == now.Revision:
		return steps
	case old.Revision == 0:
		if t.count++; t.ordered != nil {
			t.ordered.ReplaceOrInsert(key, struct{}{})
		}
	case now.Revision == 0:
		if t.count--; t.ordered != nil {
			t.ordered.Delete(key)
		}
	}
	if len(t.watchers) == 0 {
		return steps
	}
	return append(steps, step[T]{old, now})
}
