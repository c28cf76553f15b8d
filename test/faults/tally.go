package faults

import (
	"maps"
	"sync"
)

// tally counts things by kind. Its zero value is ready, and safe for concurrent use.
type tally[Kind comparable] struct {
	mu     sync.Mutex
	byKind map[Kind]int
}

func (t *tally[Kind]) add(kind Kind, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKind == nil {
		t.byKind = map[Kind]int{}
	}
	t.byKind[kind] += count
}

func (t *tally[Kind]) counts() map[Kind]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.byKind)
}
