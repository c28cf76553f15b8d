package regional

import (
	"cmp"
	"context"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// A replay is fetched ahead of its reader by aheadFactor times what that has
	// read, so a glance costs little. The fetches are of about flightBytes, and
	// maxFlights of them keep a path of 60 ms busy at over 200 MB/s. With the record
	// that crosses its end, one fits the transport's buffer of 2 MiB.
	aheadFactor = 32
	flightBytes = 13 << 17
	maxFlights  = 10
)

// replay is the gap in the region's copy that a reader last ran into. The entries
// from first up to asked have been asked for, and the gap ends at below.
type replay struct {
	first, asked, below uint64
	// entryBytes is the mean size of the entries that came last.
	entryBytes uint64
}

// flight is a fetch that no reader has needed yet. If it fails or falls short,
// the reader that gets there fetches the rest.
type flight struct {
	from, below uint64
	landed      chan struct{}
}

func meanEntryBytes(records []segment.Record) uint64 {
	var bytes, entries uint64
	for i := range records {
		bytes, entries = bytes+uint64(len(records[i].Body)), entries+records[i].EndOffset()-records[i].Offset
	}
	return max(bytes/max(entries, 1), 1)
}

// beginReplay starts on the gap [from, below). The reader fetches up to firstEnd
// itself and then calls landed; what follows is already on its way.
func (c *Copy) beginReplay(from, below uint64) (firstEnd uint64, landed func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &c.replay
	r.entryBytes = cmp.Or(r.entryBytes, missBytes)
	f := &flight{from: from, below: min(below, from+1+missBytes/r.entryBytes), landed: make(chan struct{})}
	r.first, r.asked, r.below, c.flights = from, f.below, below, append(c.flights, f)
	c.launch(f.below)
	return f.below, func() { c.land(f) }
}

// readAhead starts the fetches that are due once a reader has got to an offset.
func (c *Copy) readAhead(reached uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.launch(reached)
}

func (c *Copy) launch(reached uint64) {
	r := &c.replay
	if reached <= r.first || reached > r.asked || c.owner == nil {
		return
	}
	window := min(aheadFactor*(reached-r.first)*r.entryBytes, maxFlights*flightBytes, uint64(c.region.options.CacheBytes)/2)
	for r.asked < r.below && len(c.flights) < maxFlights && (r.asked-reached)*r.entryBytes < window {
		f := &flight{from: r.asked, below: min(r.below, r.asked+1+min(window, flightBytes)/r.entryBytes), landed: make(chan struct{})}
		var before *flight
		if len(c.flights) > 0 {
			before = c.flights[len(c.flights)-1]
		}
		c.flights, r.asked = append(c.flights, f), f.below
		go c.fly(c.owner, f, before)
	}
}

// fly lands after the flight before it, so that both go into one trailing copy.
func (c *Copy) fly(owner *netmap.Node, f, before *flight) {
	defer c.land(f)
	records, err := c.ask(owner, fetch{Offset: f.from, Below: f.below, MaxBytes: 2 * flightBytes, Continues: true})
	if before != nil {
		<-before.landed
	}
	if err == nil {
		c.take(records)
	}
}

func (c *Copy) land(f *flight) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flights = slices.DeleteFunc(c.flights, func(other *flight) bool { return other == f })
	close(f.landed)
}

// awaitFlight waits for the flight that is to bring an entry, if there is one.
func (c *Copy) awaitFlight(ctx context.Context, offset uint64) {
	c.mu.Lock()
	at := slices.IndexFunc(c.flights, func(f *flight) bool { return f.from <= offset && offset < f.below })
	if at < 0 {
		c.mu.Unlock()
		return
	}
	landed := c.flights[at].landed
	c.mu.Unlock()
	select {
	case <-landed:
	case <-ctx.Done():
	}
}
