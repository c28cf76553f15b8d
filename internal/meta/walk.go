package meta

import (
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/RaduBerinde/btreemap"
)

// walkStep is how many items a walk takes each time it holds the lock.
const walkStep = 512

// Walk yields the cached items whose keys start with prefix, in key order. It holds
// no lock while the caller runs, so it is no snapshot: a key that comes or goes
// meanwhile may be missed. The first walk of a table sorts its keys.
func (t *PagedTable[T]) Walk(prefix string) iter.Seq[Item[T]] {
	return func(yield func(Item[T]) bool) {
		for key := range t.Skim(prefix) {
			if item, ok := t.Get(key); ok && !yield(item) {
				return
			}
		}
	}
}

// Skim is a Walk that decodes nothing, and so is many times faster. It yields the
// zero value in place of one in the codec's compact form. Values must not be changed.
func (t *PagedTable[T]) Skim(prefix string) iter.Seq2[string, *T] {
	return func(yield func(string, *T) bool) {
		t.ordering.Do(t.order)
		var some []skimmed[T]
		compact := new(T)
		for from := prefix; ; from = some[walkStep-1].key + "\x00" {
			some = t.skimFrom(from, prefix, compact, some[:0])
			for _, s := range some {
				if !yield(s.key, s.value) {
					return
				}
			}
			if len(some) < walkStep {
				return
			}
		}
	}
}

type skimmed[T any] struct {
	key   string
	value *T
}

func (t *PagedTable[T]) skimFrom(from, prefix string, compact *T, into []skimmed[T]) []skimmed[T] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for key := range t.ordered.Ascend(btreemap.GE(from), btreemap.Max[string]()) {
		if len(into) == walkStep || !strings.HasPrefix(key, prefix) {
			break
		}
		if item, decoded := t.decoded[key]; decoded {
			into = append(into, skimmed[T]{key, new(item.Value)})
		} else {
			into = append(into, skimmed[T]{key, compact})
		}
	}
	return into
}

// order sorts the keys without the lock, and then looks again at the pages that
// changed meanwhile.
func (t *PagedTable[T]) order() {
	t.mu.RLock()
	pages, keys := maps.Clone(t.pages), make([]string, 0, t.count)
	t.mu.RUnlock()
	for _, p := range pages {
		for r := range p.rows() {
			keys = append(keys, string(r.key))
		}
	}
	slices.Sort(keys)
	ordered := btreemap.New[string, struct{}](32, strings.Compare)
	for _, key := range keys {
		ordered.ReplaceOrInsert(key, struct{}{})
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for number, now := range t.pages {
		if old := pages[number]; old.revision != now.revision {
			for r := range old.rows() {
				ordered.Delete(string(r.key))
			}
			for r := range now.rows() {
				ordered.ReplaceOrInsert(string(r.key), struct{}{})
			}
		}
	}
	for key := range t.broken {
		if t.decoded[key].Revision == 0 {
			ordered.Delete(key)
		}
	}
	t.ordered = ordered
}
