package regional

import (
	"context"
	"errors"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/transport"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

const (
	// storeReadBytes is the size of a read from a store of the region, and
	// missBytes that of a fetch which a reader waits for. A search by time then
	// brings little.
	storeReadBytes = 1 << 20
	missBytes      = 256 << 10

	// lagPatience is how long a store of the region may lack a confirmed record,
	// which is on its way there, before the record is fetched as well.
	lagPatience = 10 * time.Second
	// surveyEvery is how often a miss leads to asking what the region holds.
	surveyEvery = 10 * time.Second
	listTimeout = 2 * time.Second
)

// Read appends consecutive entries from offset from on, or from the topic's start
// if that is later: at least one, for which it waits if need be. Aborted
// entries are marked Hidden.
func (c *Copy) Read(ctx context.Context, from uint64, maxBytes int, into []entry.Entry) ([]entry.Entry, error) {
	for {
		from = max(from, c.start.Load())
		var decided uint64
		if err := c.await(ctx, func() bool {
			decided = c.decided
			return min(c.offered, decided) > from
		}); err != nil {
			return into, err
		}
		records := c.region.cache.Get(c.subject.Log, from, maxBytes)
		var err error
		if len(records) == 0 {
			records, err = c.load(ctx, from, maxBytes)
		}
		if err == nil {
			if maxBytes > 1 {
				c.readAhead(records[len(records)-1].EndOffset())
			}
			return c.unpack(into, records, from, decided, maxBytes)
		}
		if from >= c.start.Load() {
			return into, err
		}
	}
}

// load brings the record that holds an entry, and some after it, into the cache.
// Readers that miss the same entry share the work.
func (c *Copy) load(ctx context.Context, from uint64, maxBytes int) ([]segment.Record, error) {
	result := c.reads.DoChan(strconv.FormatUint(from, 36), func() (any, error) {
		c.awaitFlight(c.ctx, from)
		if records := c.region.cache.Get(c.subject.Log, from, maxBytes); len(records) > 0 {
			return records, nil
		}
		if records := c.readRegion(from, maxBytes, lagPatience); records != nil {
			return records, nil
		}
		var records []segment.Record
		err := log.ErrClosed
		c.exclusively(c.ctx, func() { records, err = c.fetchUnlessHeld(from, maxBytes) })
		return records, err
	})
	select {
	case r := <-result:
		return r.Val.([]segment.Record), r.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Copy) exclusively(ctx context.Context, work func()) {
	select {
	case c.fetching <- struct{}{}:
		defer func() { <-c.fetching }()
		work()
	case <-ctx.Done():
	}
}

// holder is somewhere in the region that should have an entry.
type holder struct {
	members []log.Member
	id      segment.ID
	below   uint64
	// arriving says that the entry may still be on its way there.
	arriving bool
	trail    *trail
}

func (c *Copy) holders(offset uint64) (holders []holder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.trails {
		if t.FirstOffset <= offset && offset < t.EndOffset {
			holders = append(holders, holder{[]log.Member{{Store: t.store}}, t.ID, t.End, t.unwritten > 0, t})
		}
	}
	s := &c.open
	if i := sort.Search(len(c.sealed), func(i int) bool { return offset < c.sealed[i].End.Offset }); i < len(c.sealed) {
		s = &c.sealed[i]
	}
	if len(s.Ensemble) > 0 && s.FirstOffset <= offset && offset < s.End.Offset {
		holders = append(holders, holder{s.Ensemble, s.ID, s.End.Position, s == &c.open, nil})
	}
	return holders
}

// readRegion reads from the region's stores, or returns nil if they cannot supply
// the entry.
func (c *Copy) readRegion(from uint64, maxBytes int, patience time.Duration) []segment.Record {
	if maxBytes > 1 {
		maxBytes = storeReadBytes
	}
	for start, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, retryPause) {
		arriving := false
		for _, h := range c.holders(from) {
			request := segment.Read{Segment: h.id, From: from, ByOffset: true, Below: h.below, MaxBytes: maxBytes}
			records, err := log.Await(c.ctx, func(done func([]segment.Record, error)) {
				log.ReadFromAny(c.region.options.Stores, h.members, request, done)
			})
			if err == nil {
				c.region.cache.Add(c.subject.Log, records)
				return records
			}
			if h.arriving && errors.Is(err, segment.ErrNotHeld) {
				arriving = true
			} else if h.trail != nil {
				h.trail.forget()
			}
		}
		if !arriving || time.Since(start) > patience || !alarm.Sleep(c.ctx, pause) {
			return nil
		}
	}
}

// survey brings up to date what is known of the region's stores, if that is due.
// The caller holds c.fetching.
func (c *Copy) survey(ctx context.Context) {
	c.mu.Lock()
	due := c.outdated || time.Since(c.listedAt) >= surveyEvery
	c.outdated = false
	c.mu.Unlock()
	if !due {
		return
	}
	c.listedAt = time.Now()
	c.discover()
	if !c.region.options.Directory.Available() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	sealed, err := c.region.options.Directory.SealedOf(ctx, c.subject.Log)
	if err != nil {
		return
	}
	var listedEnd uint64
	for i := range sealed {
		sealed[i], listedEnd = c.inRegion(sealed[i]), sealed[i].End.Position
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	sealedSince := slices.DeleteFunc(c.sealed, func(s log.Segment) bool { return s.First < listedEnd })
	c.sealed = append(slices.DeleteFunc(sealed, func(s log.Segment) bool { return len(s.Ensemble) == 0 }), sealedSince...)
}

// fetchUnlessHeld asks the owner for what the region lacks. The caller holds
// c.fetching, and the one who held it before may have brought the entry.
func (c *Copy) fetchUnlessHeld(from uint64, maxBytes int) ([]segment.Record, error) {
	c.awaitFlight(c.ctx, from)
	if records := c.region.cache.Get(c.subject.Log, from, maxBytes); len(records) > 0 {
		return records, nil
	}
	c.survey(c.ctx)
	if records := c.readRegion(from, maxBytes, retryPause); records != nil {
		return records, nil
	}
	owner, below := c.gapAt(from)
	if owner == nil {
		return nil, errors.New("the entry is not in this region, and the topic's owner cannot be reached")
	}
	first := fetch{Offset: from, Below: below, MaxBytes: missBytes}
	if maxBytes > 1 {
		var landed func()
		first.Below, landed = c.beginReplay(from, below)
		first.MaxBytes *= 2
		defer landed()
	}
	records, err := c.ask(owner, first)
	if err != nil {
		return nil, err
	}
	c.take(records)
	return records, nil
}

// ask fetches at least one record.
func (c *Copy) ask(owner *netmap.Node, f fetch) ([]segment.Record, error) {
	f.Ref = c.subject.Ref
	answer, err := relay.Call(c.ctx, c.region.options.Nodes, owner, fetchService, transport.Bulk, f)
	if err != nil {
		return nil, err
	}
	records := new(segment.Coder).ReadRecords(&varint.Decoder{Rest: answer})
	if len(records) == 0 {
		return nil, varint.ErrMalformed
	}
	return records, nil
}

// take makes fetched records the region's own.
func (c *Copy) take(records []segment.Record) {
	c.mu.Lock()
	c.replay.entryBytes = meanEntryBytes(records)
	c.mu.Unlock()
	c.region.cache.Add(c.subject.Log, records)
	c.keep(records).throttle(c.ctx)
}

// gapAt returns the owner, and the offset after from at which the region next has
// something.
func (c *Copy) gapAt(from uint64) (owner *netmap.Node, below uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	below = c.offered
	limit := func(first uint64) {
		if first > from {
			below = min(below, first)
		}
	}
	for _, t := range c.trails {
		limit(t.FirstOffset)
	}
	for _, f := range c.flights {
		limit(f.from)
	}
	for i := range c.sealed {
		limit(c.sealed[i].FirstOffset)
	}
	if len(c.open.Ensemble) > 0 {
		limit(c.open.FirstOffset)
	}
	return c.owner, below
}
