package meta

import (
	"iter"
	"strings"

	"github.com/RaduBerinde/btreemap"
)

// walkStep is how many items Walk takes each time it holds the lock.
const walkStep = 512

// Walk yields the cached items whose keys start with prefix, in key order. Unlike
// List it copies none, and holds no lock while the caller runs, so it is no snapshot:
// a key that comes or goes meanwhile may be missed. The items must not be changed.
func (t *CachedTable[T]) Walk(prefix string) iter.Seq[*Item[T]] {
	return func(yield func(*Item[T]) bool) {
		var items []*Item[T]
		for from := prefix; ; from = items[walkStep-1].Key + "\x00" {
			items = t.someFrom(from, prefix, items[:0])
			for _, item := range items {
				if !yield(item) {
					return
				}
			}
			if len(items) < walkStep {
				return
			}
		}
	}
}

func (t *CachedTable[T]) someFrom(from, prefix string, into []*Item[T]) []*Item[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key, item := range t.items.Ascend(btreemap.GE(from), btreemap.Max[string]()) {
		if len(into) == walkStep || !strings.HasPrefix(key, prefix) {
			break
		}
		into = append(into, item)
	}
	return into
}
