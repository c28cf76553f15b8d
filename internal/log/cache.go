package log

import (
	"sync"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/prefetch"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// recordOverhead is what a cached record costs besides its body.
const recordOverhead = 160

func cachedSize(r *segment.Record) int64 { return int64(cap(r.Body)) + recordOverhead }

// evictedPart says how much of a full cache is freed at a time.
const evictedPart = 2048

// Cache bounds the memory that a node's logs spend on confirmed records, so
// that readers near the end of a log need no store. The oldest go first,
// whichever log they belong to.
type Cache struct {
	limit int64

	mu    sync.Mutex
	bytes int64
	spans fifo.Queue[span]
	// stale is how many of the spans were there at the last Expire.
	stale int
}

// span is records that one log confirmed together.
type span struct {
	log   *Log
	below uint64
	bytes int64
}

// NewCache returns a cache of at most limit bytes.
func NewCache(limit int64) *Cache { return &Cache{limit: limit} }

func (c *Cache) add(l *Log, below uint64, bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spans.Push(span{l, below, bytes})
	c.bytes += bytes
	if c.bytes <= c.limit {
		return
	}
	// Logs whose records are the oldest are cold, so several are fetched together.
	n, spans := 0, c.spans.All()
	for left := c.bytes; left > c.limit-c.limit/evictedPart; n++ {
		left -= spans[n].bytes
		prefetch.Value(&spans[n].log.mu)
		prefetch.Value(&spans[n].log.tail)
	}
	for range n {
		c.evictOldest()
	}
}

// Expire drops all that was already there at the previous call, so that an
// idle node gives its memory back.
func (c *Cache) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.stale > 0 {
		c.evictOldest()
	}
	c.stale = c.spans.Len()
	c.spans.Trim()
}

// evictOldest takes a log's lock inside the cache's; logs never hold theirs
// when they call the cache.
func (c *Cache) evictOldest() {
	oldest := c.spans.Pop()
	c.bytes, c.stale = c.bytes-oldest.bytes, max(c.stale-1, 0)
	oldest.log.mu.Lock()
	oldest.log.tail.dropBelow(oldest.below)
	oldest.log.mu.Unlock()
}

// Bytes is how much the cache holds.
func (c *Cache) Bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}
