package tier

import (
	"cmp"
	"container/list"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// itemCost is the least that an item counts for, which bounds the reads under way.
	itemCost = 16 << 10
	// recordCost is what a decoded record takes besides its body, with room for a
	// slice that has grown.
	recordCost = 128
	// unclaimedAfter is how long a block waits for its reader before another's may
	// take its room.
	unclaimedAfter = 5 * time.Second
	// theIndex stands for a segment's index among the numbers of its blocks.
	theIndex = -1
)

type itemKey struct {
	segment segment.ID
	// object tells a segment's damaged object from the one that replaced it.
	object string
	block  int
}

func keyOf(of *log.Segment, block int) itemKey { return itemKey{of.ID, of.Object.Key, block} }

// item is a block or an index that is in memory, or on its way.
type item struct {
	key  itemKey
	cost int64
	// window is how far its first reader looks ahead, and led says that one has.
	window int64
	led    bool

	// landed is closed once one of the next three is set.
	landed  chan struct{}
	records []segment.Record
	blocks  []block
	err     error

	// queue has it from when it has landed until it is dropped.
	queue   *list.List
	element *list.Element
	queued  time.Time
}

// cache bounds the memory of all of a node's reads from S3, including those under
// way. Its methods need the lock.
type cache struct {
	limit int64

	mu    sync.Mutex
	items map[itemKey]*item
	// bytes is the cost of all items, and spentBytes that of the spent ones.
	bytes, spentBytes int64
	// spent have been read and waiting have not; both have the oldest first.
	spent, waiting list.List
	// landing, if set, is closed when an item next lands.
	landing chan struct{}
}

// makeRoom drops items until so many more bytes fit, and reports whether they do.
// What nobody has asked for yet gets at most two thirds of the cache, or it would
// push out the blocks and indexes that readers are in the middle of.
func (c *cache) makeRoom(bytes int64, urgent bool) bool {
	for !urgent && c.bytes-c.spentBytes+bytes > c.limit/3*2 {
		oldest := c.waiting.Front()
		if oldest == nil || time.Since(oldest.Value.(*item).queued) < unclaimedAfter {
			return false
		}
		c.drop(oldest.Value.(*item))
	}
	for c.bytes+bytes > c.limit {
		oldest := cmp.Or(c.spent.Front(), c.waiting.Front())
		if oldest == nil {
			return c.bytes == 0 // A record may be larger than the cache.
		}
		c.drop(oldest.Value.(*item))
	}
	return true
}

func (c *cache) add(key itemKey, cost, window int64) *item {
	it := &item{key: key, cost: cost, window: window, landed: make(chan struct{})}
	c.items[key], c.bytes = it, c.bytes+cost
	return it
}

func (c *cache) drop(it *item) {
	c.enqueue(it, nil)
	delete(c.items, it.key)
	c.bytes -= it.cost
}

// enqueue moves an item to the end of a queue, or with nil out of its own.
func (c *cache) enqueue(it *item, queue *list.List) {
	if it.queue == &c.spent {
		c.spentBytes -= it.cost
	}
	if queue == &c.spent {
		c.spentBytes += it.cost
	}
	if it.queue != nil {
		it.queue.Remove(it.element)
	}
	if it.queue, it.queued = queue, time.Now(); queue != nil {
		it.element = queue.PushBack(it)
	}
}

// use notes that a reader has had an item.
func (c *cache) use(it *item) {
	if it.queue != nil {
		c.enqueue(it, &c.spent)
	}
}

// land ends an item's way. One that failed is forgotten.
func (c *cache) land(it *item, err error) {
	if it.err = err; err != nil {
		c.drop(it)
	} else {
		c.enqueue(it, &c.waiting)
	}
	close(it.landed)
	if c.landing != nil {
		close(c.landing)
		c.landing = nil
	}
}

// expire drops what has not been touched since a time.
func (c *cache) expire(before time.Time) {
	for _, queue := range []*list.List{&c.spent, &c.waiting} {
		for e := queue.Front(); e != nil && e.Value.(*item).queued.Before(before); e = queue.Front() {
			c.drop(e.Value.(*item))
		}
	}
}
