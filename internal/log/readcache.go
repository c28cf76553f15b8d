package log

import (
	"cmp"
	"sync"

	"github.com/RaduBerinde/btreemap"

	"github.com/longhaul-mq/longhaul/internal/segment"
)

// ReadCache holds the confirmed records that were read or received last, from anywhere
// in their logs, so that many readers cost one read of a store. It finds only records
// with entries. The oldest arrivals go first.
type ReadCache struct {
	limit int64

	mu      sync.RWMutex
	records *btreemap.BTreeMap[place, segment.Record]
	// arrivals are in order, and stale is how many were there at the last Expire.
	arrivals []arrival
	stale    int
	bytes    int64
}

// place orders records by the offset after their last entry.
type place struct {
	log segment.LogID
	end uint64
}

// arrival is records that came together. They share memory, so they go together.
type arrival struct {
	log     segment.LogID
	records []segment.Record
	bytes   int64
}

// NewReadCache returns a cache of at most limit bytes.
func NewReadCache(limit int64) *ReadCache {
	return &ReadCache{limit: limit, records: btreemap.New[place, segment.Record](16, func(a, b place) int {
		return cmp.Or(cmp.Compare(a.log, b.log), cmp.Compare(a.end, b.end))
	})}
}

// Add keeps records, which must not be changed afterwards.
func (c *ReadCache) Add(log segment.LogID, records []segment.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	a := arrival{log: log, records: records}
	for _, r := range records {
		if a.bytes += int64(len(r.Body)) + recordOverhead; r.Entries > 0 {
			c.records.ReplaceOrInsert(place{log, r.EndOffset()}, r)
		}
	}
	c.arrivals, c.bytes = append(c.arrivals, a), c.bytes+a.bytes
	for c.bytes > c.limit {
		c.evictOldest()
	}
}

func (c *ReadCache) evictOldest() {
	a := c.arrivals[0]
	c.arrivals[0] = arrival{}
	c.arrivals, c.stale = c.arrivals[1:], max(c.stale-1, 0)
	c.release(a)
}

// Forget drops the records of a log.
func (c *ReadCache) Forget(log segment.LogID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, a := range c.arrivals {
		if a.log == log {
			c.arrivals[i] = arrival{}
			c.release(a)
		}
	}
}

func (c *ReadCache) release(a arrival) {
	c.bytes -= a.bytes
	for i := range a.records {
		if a.records[i].Entries > 0 {
			c.records.Delete(place{a.log, a.records[i].EndOffset()})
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
	c.stale = len(c.arrivals)
}

// Get returns the records from the one that holds an entry on, about maxBytes of
// them, or none if that one is not here.
func (c *ReadCache) Get(log segment.LogID, offset uint64, maxBytes int) (records []segment.Record) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	c.records.AscendFunc(btreemap.GT(place{log, offset}), btreemap.Max[place](), func(at place, r segment.Record) bool {
		if at.log != log || r.Offset > offset {
			return false
		}
		if len(records) > 0 {
			maxBytes -= len(r.Body)
		}
		records, offset = append(records, r), at.end
		return maxBytes > 1
	})
	return records
}

// Bytes is how much the cache holds.
func (c *ReadCache) Bytes() int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.bytes
}
