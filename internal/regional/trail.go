package regional

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/log/remote"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// trailBytes is the size at which another trailing copy begins. They are freed
	// whole.
	trailBytes = 64 << 20
	// maxUnwritten bounds what one trailing copy has waiting for its store, and
	// writePatience is how long it holds up the feed for that.
	maxUnwritten  = 16 << 20
	writePatience = time.Second
)

// trail is a trailing copy. Its Copy's lock guards it.
type trail struct {
	remote.Trailing
	copy  *Copy
	store segment.StoreID
	// pending are the records that the store has not acked, by size, and
	// unwritten is their sum.
	pending   []int
	unwritten int
}

// keep writes records that came from the owner to a store of the region, and
// returns the trail that took them. Without a store they live only in the cache.
func (c *Copy) keep(records []segment.Record) *trail {
	if len(records) == 0 {
		return nil
	}
	keeper, ok := c.region.options.Keeper(c.subject.Topic)
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range records {
		c.received += uint64(len(records[i].Body))
	}
	if !ok || !c.subject.Topic.Persistent() {
		return nil
	}
	first := &records[0]
	i := slices.IndexFunc(c.trails, func(t *trail) bool { return t.End == first.Position && t.store == keeper && t.Bytes < trailBytes })
	if i < 0 {
		t := &trail{copy: c, store: keeper}
		t.ID, t.First, t.FirstOffset = segment.Trailing(c.subject.Log, first.Position), first.Position, first.Offset
		i = c.addTrail(t)
	}
	t := c.trails[i]
	for _, r := range records {
		t.End, t.EndOffset, t.Bytes = r.Position+1, r.EndOffset(), t.Bytes+int64(len(r.Body))
		t.pending, t.unwritten = append(t.pending, len(r.Body)), t.unwritten+len(r.Body)
		c.region.options.Stores.Append(t.store, segment.Append{Segment: t.ID, First: t.First, Confirmed: r.Position, Copy: true, Record: r}, t)
	}
	return t
}

// addTrail keeps the trails in order, and one for each copy on a store.
func (c *Copy) addTrail(t *trail) (index int) {
	c.trails = slices.DeleteFunc(c.trails, func(old *trail) bool { return old.ID == t.ID && old.store == t.store })
	index, _ = slices.BinarySearchFunc(c.trails, t.First, func(t *trail, first uint64) int { return cmp.Compare(t.First, first) })
	c.trails = slices.Insert(c.trails, index, t)
	return index
}

// Acked implements segment.Acker.
func (t *trail) Acked(_ segment.StoreID, _ segment.ID, end uint64, err error) {
	if err != nil {
		t.forget()
		return
	}
	t.copy.mu.Lock()
	defer t.copy.mu.Unlock()
	for len(t.pending) > 0 && t.End-uint64(len(t.pending)) < end {
		t.pending, t.unwritten = t.pending[1:], t.unwritten-t.pending[0]
	}
}

// forget gives up a trail that its store has failed or dropped. What it does hold
// is found again when the stores are next asked.
func (t *trail) forget() {
	c := t.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	t.pending, t.unwritten = nil, 0
	c.trails = slices.DeleteFunc(c.trails, func(other *trail) bool { return other == t })
}

func (t *trail) backlog() int {
	t.copy.mu.Lock()
	defer t.copy.mu.Unlock()
	return t.unwritten
}

// throttle waits while a store is far behind, so that the path's credit bounds
// what waits for it. A store that hangs is given up.
func (t *trail) throttle(ctx context.Context) {
	for start := time.Now(); t != nil && t.backlog() > maxUnwritten && alarm.Sleep(ctx, time.Millisecond); {
		if time.Since(start) > writePatience {
			t.forget()
		}
	}
}

// discover asks the region's stores for the trailing copies that they hold, from
// this broker or any other.
func (c *Copy) discover() {
	v := c.region.options.Nodes.View()
	for _, n := range v.Where(func(n *netmap.Node) bool { return n.Store != "" && n.Region == v.Self.Region && n.Reachable }) {
		// What a store does not list is fetched again.
		copies, _ := c.region.options.Stores.Trailing(n.Store, c.subject.Log)
		c.mu.Lock()
		for _, found := range copies {
			if !slices.ContainsFunc(c.trails, func(t *trail) bool { return t.ID == found.ID && t.store == n.Store && t.End >= found.End }) {
				c.addTrail(&trail{Trailing: found, copy: c, store: n.Store})
			}
		}
		c.mu.Unlock()
	}
}
