package meta

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// followed is what both kinds of cached table have.
type followed[T any] struct {
	through atomic.Int64
	waiting chan struct{}
	lazy    bool
	// applying is held from a change until its watchers have been told.
	applying sync.Mutex

	mu       sync.RWMutex
	broken   map[string]brokenValue
	watchers []*func(key string, old, now Item[T]) // never changed in place
}

// brokenValue is a value that could not be decoded. The cache keeps the one
// before it, because an absent key can mean that data may be freed.
type brokenValue struct {
	fault
	revision int64
}

func (t *followed[T]) init() {
	t.waiting, t.broken = make(chan struct{}, 1), map[string]brokenValue{}
}

// keep loads a cache, and follows its table until the Store closes.
func (s *Store) keep(ctx context.Context, prefix string, t cache) error {
	// Registering first catches the commits that finish during the load.
	s.mu.Lock()
	s.caches[prefix] = append(slices.Clip(s.caches[prefix]), t)
	s.mu.Unlock()
	err := t.load(ctx)
	if f := t.unreadable(); err == nil && f != nil {
		err = f.err
	}
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.caches[prefix] = slices.DeleteFunc(slices.Clone(s.caches[prefix]), func(c cache) bool { return c == t })
		return err
	}
	s.spawn(func() { s.follow(prefix, t) })
	return nil
}

// withRemovals adds, to all that a table held at a revision, the removal of each
// known key that is not among it.
func withRemovals(all []change, known []string, revision int64) []change {
	gone := map[string]bool{}
	for _, key := range known {
		gone[key] = true
	}
	for _, c := range all {
		delete(gone, c.key)
	}
	for _, key := range slices.Sorted(maps.Keys(gone)) {
		all = append(all, change{kind: opRemove, key: key, revision: revision})
	}
	return all
}

// step is one change as watchers see it.
type step[T any] struct{ old, now Item[T] }

func tell[T any](watchers []*func(string, Item[T], Item[T]), steps []step[T]) {
	for i := range steps {
		for _, f := range watchers {
			(*f)(steps[i].now.Key, steps[i].old, steps[i].now)
		}
	}
}

// Watch calls f after each later change to the cache, one call at a time and in
// order. An absent old or now has revision 0. A commit of this Store returns
// only after f has seen it, so f must not block, nor take a lock that is held
// around a Commit or Fetch. It may call Get, List, CommitAsync and stop. Changes
// that are being reported when stop is called may still reach f.
func (t *followed[T]) Watch(f func(key string, old, now Item[T])) (stop func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watchers = append(slices.Clip(t.watchers), &f)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if i := slices.Index(t.watchers, &f); i >= 0 {
			t.watchers = slices.Delete(slices.Clone(t.watchers), i, i+1)
		}
	}
}

func (t *followed[T]) position() int64 { return t.through.Load() }

func (t *followed[T]) awaited() chan struct{} { return t.waiting }

func (t *followed[T]) isLazy() bool { return t.lazy }

func (t *followed[T]) unreadable() *fault {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.firstBroken()
}

// firstBroken needs mu.
func (t *followed[T]) firstBroken() *fault {
	if len(t.broken) == 0 {
		return nil
	}
	first := t.broken[slices.Min(slices.Collect(maps.Keys(t.broken)))]
	return &first.fault
}

// noteBroken needs mu.
func (t *followed[T]) noteBroken(key string, revision int64, err error) {
	t.broken[key] = brokenValue{fault{time.Now(), err}, revision}
}
