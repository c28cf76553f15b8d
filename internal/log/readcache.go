package log

import (
	"bytes"
	"cmp"
	"sync"

	"github.com/RaduBerinde/btreemap"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// indexOverhead is what a ReadCache spends on finding a record, on top of cachedSize.
const indexOverhead = 96

// ReadCache holds the confirmed records with entries that were read or received last, from
// anywhere in their logs, so that many readers cost one read of a store. The oldest go first.
type ReadCache struct {
	limit int64

	mu      sync.RWMutex
	records *btreemap.BTreeMap[place, segment.Record]
	// arrivals are in order, and stale is how many were there at the last Expire.
	arrivals fifo.Queue[place]
	stale    int
	bytes    int64
}

// place orders records by the offset after their last entry.
type place struct {
	log segment.LogID
	end uint64
}

// NewReadCache returns a cache of at most limit bytes.
func NewReadCache(limit int64) *ReadCache {
	return &ReadCache{limit: limit, records: btreemap.New[place, segment.Record](16, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.log, b.log), cmp.Compare(a.end, b.end))
	})}
}

// Add keeps copies of the records that it lacks. The originals lie in the buffer of a
// whole read, which the cache, and every reader of one of them, would keep alive uncounted.
func (c *ReadCache) Add(log segment.LogID, records []segment.Record) {
	for _, r := range records {
		if at := (place{log, r.EndOffset()}); r.Entries > 0 && !c.has(at) {
			r.Body = bytes.Clone(r.Body)
			c.put(at, r)
		}
	}
}

func (c *ReadCache) has(at place) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.records.Has(at)
}

func (c *ReadCache) put(at place, r segment.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.records.Has(at) {
		return
	}
	c.records.ReplaceOrInsert(at, r)
	c.arrivals.Push(at)
	for c.bytes += cachedSize(&r) + indexOverhead; c.bytes > c.limit; {
		c.evictOldest()
	}
}

func (c *ReadCache) evictOldest() {
	c.stale = max(c.stale-1, 0)
	c.remove(c.arrivals.Pop())
}

func (c *ReadCache) remove(at place) {
	if _, r, found := c.records.Delete(at); found {
		c.bytes -= cachedSize(&r) + indexOverhead
	}
}

// Forget drops the records of a log.
func (c *ReadCache) Forget(log segment.LogID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range c.arrivals.All() {
		if at.log == log {
			c.remove(at)
		}
	}
}

// Expire drops all that was already there at the previous call.
func (c *ReadCache) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.stale > 0 {
		c.evictOldest()
	}
	c.stale = c.arrivals.Len()
	c.arrivals.Trim()
}

// Get returns the records from the one that holds an entry on, or none if that one is not
// here. maxBytes bounds their bodies, except that the first always comes.
func (c *ReadCache) Get(log segment.LogID, offset uint64, maxBytes int) (records []segment.Record) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.records.AscendFunc(btreemap.GT(place{log, offset}), btreemap.Max[place](), func(at place, r segment.Record) bool {
		if maxBytes -= len(r.Body); at.log != log || r.Offset > offset || maxBytes < 0 && len(records) > 0 {
			return false
		}
		records, offset = append(records, r), at.end
		return true
	})
	return records
}

// Bytes is how much the cache holds.
func (c *ReadCache) Bytes() int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.bytes
}
