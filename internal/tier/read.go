package tier

import (
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Readers have no identity here. Each block carries a window instead: whoever first
// reads it fetches so far ahead, and the blocks that this brings have a wider one.
// So a glance costs little, and a backlog soon has several ranges under way.
const (
	minWindow    = 512 << 10
	maxWindow    = 32 << 20
	windowGrowth = 4
	// maxRange is the size of one ranged read.
	maxRange = 8 << 20
)

// errNotTried is the fate of the blocks behind one that could not be read.
var errNotTried = errors.New("not tried")

// Read implements log.Archive.
func (s *Service) Read(segments []log.Segment, request segment.Read, done func([]segment.Record, error)) {
	go func() { done(s.read(segments, request)) }()
}

func (s *Service) read(segments []log.Segment, request segment.Read) ([]segment.Record, error) {
	c, of := &s.cache, &segments[0]
	c.mu.Lock()
	defer c.mu.Unlock()
	index, err := s.await(keyOf(of, theIndex), indexCost(of), func() { s.fetchIndex(of) }, func(*item) {})
	if err != nil {
		return nil, err
	}
	blocks := index.blocks
	at := blockOf(blocks, request)
	if at == len(blocks) {
		return nil, fmt.Errorf("segment %s: %w", of.ID, segment.ErrNotHeld)
	}
	lead := func(it *item) {
		// A search asks for one record at a time.
		if !it.led && request.MaxBytes > 1 {
			it.led = true
			s.fetchAhead(segments, blocks, it)
		}
	}
	it, err := s.await(keyOf(of, at), blocks[at].cost(), func() {
		window := int64(minWindow)
		if before := c.items[keyOf(of, at-1)]; before != nil && before.led {
			window = s.widen(before.window)
		}
		s.fetchBlocks(of, blocks, at, at+1, window)
	}, lead)
	if err != nil {
		return nil, err
	}

	var records []segment.Record
	for next, bytes := it.records[recordOf(it.records, request):], 0; ; next = it.records {
		for i := range next {
			if bytes += len(next[i].Body); len(records)+i > 0 && bytes > request.MaxBytes {
				return append(records, next[:i]...), nil
			}
		}
		records = append(records, next...)
		if it = c.items[keyOf(of, it.key.block+1)]; it == nil || it.records == nil {
			return records, nil
		}
		c.use(it)
		lead(it)
	}
}

// await returns an item once it has landed. If it is not on its way, fetch starts
// it. found sees it before the wait. The caller holds the cache's lock.
func (s *Service) await(key itemKey, cost int64, fetch func(), found func(*item)) (*item, error) {
	c := &s.cache
	wait := func(event chan struct{}) {
		c.mu.Unlock()
		<-event // Every fetch ends, at the latest when the service does.
		c.mu.Lock()
	}
	for {
		it := c.items[key]
		if it == nil {
			if c.makeRoom(cost, true) {
				fetch()
				continue
			}
			if c.landing == nil {
				c.landing = make(chan struct{})
			}
			wait(c.landing)
			continue
		}
		c.use(it)
		if found(it); it.records == nil && it.blocks == nil {
			wait(it.landed)
			c.use(it)
		}
		if !errors.Is(it.err, errNotTried) {
			return it, it.err
		}
	}
}

func (s *Service) widen(window int64) int64 {
	return min(windowGrowth*window, maxWindow, s.cache.limit/2)
}

// fetchAhead starts the ranges that begin within a block's window, as far as there
// is room. blocks are those of its segment, which is the first.
func (s *Service) fetchAhead(segments []log.Segment, blocks []block, from *item) {
	c := &s.cache
	left, at, wider := from.window, from.key.block+1, s.widen(from.window)
	for i := 0; i < len(segments) && left > 0; i++ {
		of := &segments[i]
		if i > 0 {
			index := c.items[keyOf(of, theIndex)]
			if index == nil && c.makeRoom(indexCost(of), false) {
				s.fetchIndex(of)
			}
			if index == nil || index.blocks == nil {
				left -= of.Bytes
				continue
			}
			blocks, at = index.blocks, 0
		}
		for at < len(blocks) && left > 0 {
			end, cost := at, int64(0)
			for ; end < len(blocks) && cost < min(from.window/4+minWindow, maxRange) && c.items[keyOf(of, end)] == nil; end++ {
				cost += blocks[end].cost()
			}
			if end == at {
				end, cost = at+1, blocks[at].cost()
			} else if c.makeRoom(cost, false) {
				s.fetchBlocks(of, blocks, at, end, wider)
			} else {
				return
			}
			at, left = end, left-cost
		}
	}
}

func (b *block) cost() int64 { return max(b.bytes+int64(b.records)*recordCost, itemCost) }

// indexCost allows for entries that grow when they are decoded.
func indexCost(of *log.Segment) int64 { return max(6*of.Object.IndexBytes, itemCost) }

func (s *Service) fetchIndex(of *log.Segment) {
	c := &s.cache
	it := c.add(keyOf(of, theIndex), indexCost(of), 0)
	go func() {
		var blocks []block
		at, err := s.site(of.Object.Place)
		if err == nil {
			blocks, err = at.readIndex(s.life, of)
		}
		s.noteRead(of, theIndex, err)
		c.mu.Lock()
		defer c.mu.Unlock()
		it.blocks = blocks
		c.land(it, err)
	}()
}

// fetchBlocks starts one ranged read of the blocks [first, end).
func (s *Service) fetchBlocks(of *log.Segment, blocks []block, first, end int, window int64) {
	c := &s.cache
	items := make([]*item, 0, end-first)
	for i := first; i < end; i++ {
		items = append(items, c.add(keyOf(of, i), blocks[i].cost(), window))
	}
	go func() {
		at, err := s.site(of.Object.Place)
		if err == nil {
			err = at.readBlocks(s.life, of, blocks[first:end], func(records []segment.Record) {
				c.mu.Lock()
				defer c.mu.Unlock()
				items[0].records = records
				c.land(items[0], nil)
				items[0], items = nil, items[1:]
			})
		}
		s.noteRead(of, end-len(items), err)
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, it := range items {
			c.land(it, err)
			err = errNotTried
		}
	}()
}
