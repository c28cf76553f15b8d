package topic

import (
	"encoding/binary"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Aborted is the aborted transactions that still have entries in a topic. Each
// entries record names its transaction, so one item hides any number of them.
// The zero value is empty, and it is safe for concurrent use.
//
// Its encoding is the floor, a count, and each transaction in the order of aborting:
//
//	coordinator, sequence as a zigzag difference from the one before,
//	end as a difference from the one before, end minus first
type Aborted struct {
	mu    sync.RWMutex
	order fifo.Queue[abort]
	first map[entry.Txn]uint64
	// trimmed counts those that have left order.
	trimmed uint64
	// floor is where their entries end. A slow read or a copy can still come
	// up with those, so below it the entries of every transaction are hidden.
	floor uint64
}

// abort hides a transaction's entries, which lie in [first, end).
type abort struct {
	id         entry.Txn
	first, end uint64
}

func (a *Aborted) add(item abort) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, known := a.first[item.id]; !known {
		a.order.Push(item)
		put(&a.first, item.id, item.first)
	}
}

// hides reports whether a transaction's entry at an offset is aborted. A join
// that comes late can open a committed transaction a second time, and aborting
// that must not hide what was committed.
func (a *Aborted) hides(id entry.Txn, offset uint64) bool {
	if id == (entry.Txn{}) {
		return false
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	first, ok := a.first[id]
	return ok && offset >= first || offset < a.floor
}

// Len is the number of transactions.
func (a *Aborted) Len() int {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.order.Len()
}

// version counts all that were ever added.
func (a *Aborted) version() uint64 {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.trimmed + uint64(a.order.Len())
}

// Trim forgets the transactions whose entries are all below a topic's start.
func (a *Aborted) Trim(start uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.order.Len() > 0 && a.order.At(0).end <= start {
		item := a.order.Pop()
		delete(a.first, item.id)
		a.trimmed, a.floor = a.trimmed+1, max(a.floor, item.end)
	}
	if a.order.Trim() {
		a.first = nil
	}
}

// appendBetween encodes what was added between two versions.
func (a *Aborted) appendBetween(b []byte, since, until uint64) []byte {
	a.mu.RLock()
	defer a.mu.RUnlock()
	items := a.order.All()[max(since, a.trimmed)-a.trimmed : max(until, a.trimmed)-a.trimmed]
	b = varint.Append(b, a.floor, uint64(len(items)))
	var last abort
	for _, item := range items {
		b = binary.AppendVarint(varint.Append(b, item.id.Coordinator), int64(item.id.Sequence-last.id.Sequence))
		b, last = varint.Append(b, item.end-last.end, item.end-item.first), item
	}
	return b
}

// raiseFloor counts as a change, so that a new copy is told of it.
func (a *Aborted) raiseFloor(floor uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if floor > a.floor {
		a.trimmed, a.floor = a.trimmed+1, floor
	}
}

func (a *Aborted) read(d *varint.Decoder) {
	a.raiseFloor(d.Number())
	var item abort
	for range d.Count() {
		coordinator, zigzag := d.Number(), d.Number()
		item.id = entry.Txn{Coordinator: coordinator, Sequence: item.id.Sequence + (zigzag>>1 ^ -(zigzag & 1))}
		item.end += d.Number()
		if item.first = item.end - d.Number(); d.Err == nil {
			a.add(item)
		}
	}
}

// Apply adds the transactions of a Visibility. Repeats do no harm.
func (a *Aborted) Apply(encoded []byte) error {
	if len(encoded) == 0 {
		return nil
	}
	d := varint.Decoder{Rest: encoded}
	a.read(&d)
	return d.Err
}
