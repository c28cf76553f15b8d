package meta

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/RaduBerinde/btreemap"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

// change says that a key had a value, or that a key or prefix was absent, as
// of a revision.
type change struct {
	kind     opKind
	key      string // with the table's prefix
	value    []byte
	revision int64
}

func stored(kv *mvccpb.KeyValue) change {
	return change{opPut, string(kv.Key), kv.Value, kv.ModRevision}
}

// cache is what the Store needs of a CachedTable of any type.
type cache interface {
	// apply takes changes in any order. A nonzero through promises that all
	// changes up to that revision have now been given.
	apply(changes []change, through int64)
	// load applies the whole table as it is now.
	load(ctx context.Context) error
	// position returns the highest through so far.
	position() int64
	// awaited holds a token while Sync waits for the position to rise.
	awaited() chan struct{}
	unreadable() *fault
	// isLazy is true if its readers catch up by themselves, so that Sync need not wait.
	isLazy() bool
}

func (s *Store) cachesOf(table string) []cache {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.caches[table]
}

func (s *Store) updateCaches(table string, changes []change) {
	for _, c := range s.cachesOf(table) {
		c.apply(changes, 0)
	}
}

// CachedTable is a Table with a full copy in memory, which can still be read
// while etcd is away. The Store's own commits and fetches are in the copy
// before they return, and no key ever goes back in time.
type CachedTable[T any] struct {
	*Table[T]
	followed[T]

	// Removals ahead of through, by revision. They keep the watch from
	// bringing a key back while it catches up. They are guarded by applying.
	removed, removedPrefixes map[string]int64
	// items is guarded by mu.
	items *btreemap.BTreeMap[string, *Item[T]]
}

// NewCachedTable loads the table of that name and follows it until the Store
// closes. The context bounds only the loading.
func NewCachedTable[T any](ctx context.Context, s *Store, name string) (*CachedTable[T], error) {
	t := newCachedTable(NewTable[T](s, name))
	if err := s.keep(ctx, t.prefix, t); err != nil {
		return nil, err
	}
	return t, nil
}

func newCachedTable[T any](table *Table[T]) *CachedTable[T] {
	t := &CachedTable[T]{
		Table:           table,
		removed:         map[string]int64{},
		removedPrefixes: map[string]int64{},
		items:           btreemap.New[string, *Item[T]](16, strings.Compare),
	}
	t.init()
	return t
}

// Get returns the cached item, or one of revision 0 and false.
func (t *CachedTable[T]) Get(key string) (Item[T], bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.get(key)
}

func (t *CachedTable[T]) get(key string) (Item[T], bool) {
	if _, item, ok := t.items.Get(key); ok {
		return *item, true
	}
	return Item[T]{Key: key}, false
}

// List returns the cached items whose keys start with prefix, in key order.
func (t *CachedTable[T]) List(prefix string) []Item[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.list(prefix)
}

func (t *CachedTable[T]) list(prefix string) []Item[T] {
	var items []Item[T]
	for key, item := range t.items.Ascend(btreemap.GE(prefix), btreemap.Max[string]()) {
		if !strings.HasPrefix(key, prefix) {
			break
		}
		items = append(items, *item)
	}
	return items
}

// Len returns the number of cached items.
func (t *CachedTable[T]) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.items.Len()
}

func (t *CachedTable[T]) load(ctx context.Context) error {
	found, revision, err := t.store.scan(ctx, t.prefix)
	if err != nil {
		return err
	}
	changes := make([]change, len(found))
	for i, kv := range found {
		changes[i] = stored(kv)
	}
	t.replace(changes, revision)
	return nil
}

// loadStep is how many items a load applies at a time, while commits wait for it.
const loadStep = 1024

// replace applies all that the table held at a revision. The last step goes with the
// removals, so a small table changes all at once.
func (t *CachedTable[T]) replace(all []change, revision int64) {
	applied := max(len(all)-loadStep, 0)
	for some := range slices.Chunk(all[:applied], loadStep) {
		t.apply(some, 0)
	}
	t.applying.Lock()
	defer t.applying.Unlock()
	var known []string
	for _, item := range t.List("") {
		known = append(known, t.prefix+item.Key)
	}
	for key := range t.broken {
		known = append(known, t.prefix+key)
	}
	t.applyLocked(withRemovals(all, known, revision)[applied:], revision)
}

func (t *CachedTable[T]) apply(changes []change, through int64) {
	t.applying.Lock()
	defer t.applying.Unlock()
	t.applyLocked(changes, through)
}

func (t *CachedTable[T]) applyLocked(changes []change, through int64) {
	var steps []step[T]
	t.mu.Lock()
	for _, c := range changes {
		if c.revision <= t.position() {
			continue
		}
		if c.kind == opPut {
			steps = t.put(c, steps)
		} else {
			steps = t.remove(c, steps)
		}
	}
	watchers := t.watchers
	t.mu.Unlock()
	if through > t.position() {
		t.through.Store(through)
		passed := func(_ string, revision int64) bool { return revision <= through }
		maps.DeleteFunc(t.removed, passed)
		maps.DeleteFunc(t.removedPrefixes, passed)
	}
	tell(watchers, steps)
}

func (t *CachedTable[T]) put(c change, steps []step[T]) []step[T] {
	key := c.key[len(t.prefix):]
	old, _ := t.get(key)
	if c.revision <= max(old.Revision, t.removed[key], t.broken[key].revision) {
		return steps
	}
	for end := 0; len(t.removedPrefixes) > 0 && end <= len(key); end++ {
		if c.revision <= t.removedPrefixes[key[:end]] {
			return steps
		}
	}
	now, err := t.decode(c)
	if err != nil {
		t.noteBroken(key, c.revision, err)
		return steps
	}
	delete(t.broken, key)
	t.items.ReplaceOrInsert(now.Key, &now)
	return append(steps, step[T]{old, now})
}

func (t *CachedTable[T]) remove(c change, steps []step[T]) []step[T] {
	key := c.key[len(t.prefix):]
	var covered []Item[T]
	if c.kind == opRemovePrefix {
		t.removedPrefixes[key] = max(t.removedPrefixes[key], c.revision)
		covered = t.list(key)
	} else {
		t.removed[key] = max(t.removed[key], c.revision)
		if old, ok := t.get(key); ok {
			covered = []Item[T]{old}
		}
	}
	maps.DeleteFunc(t.broken, func(k string, b brokenValue) bool {
		return b.revision <= c.revision && (k == key || c.kind == opRemovePrefix && strings.HasPrefix(k, key))
	})
	for _, old := range covered {
		if old.Revision <= c.revision {
			t.items.Delete(old.Key)
			steps = append(steps, step[T]{old, Item[T]{Key: old.Key}})
		}
	}
	return steps
}
