package auth

import "sync"

// Quota shares something scarce between holders that do not trust each other.
// A holder may have at most as much as it leaves free: one alone gets half, two
// get a third each, and there is always some left for the next.
type Quota struct {
	mu   sync.Mutex
	free int
	held map[string]int
}

// NewQuota returns a quota of that many units.
func NewQuota(size int) *Quota { return &Quota{free: size, held: map[string]int{}} }

// Take reports whether the holder got n more. The empty holder, which is the
// role of everyone while authentication is off, may take all.
func (q *Quota) Take(holder string, n int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if n > q.free || holder != "" && q.held[holder]+n > q.free-n {
		return false
	}
	q.free -= n
	q.held[holder] += n
	return true
}

// Give returns what Take gave.
func (q *Quota) Give(holder string, n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.free += n
	if q.held[holder] -= n; q.held[holder] == 0 {
		delete(q.held, holder)
	}
}
