package link

import (
	"fmt"
	"sort"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// maxFlights bounds the record of one origin's unconfirmed sends. Beyond it they are
// merged.
const maxFlights = 4096

// flight is a run that is sent and not confirmed.
type flight struct {
	position uint64 // at or before its first record
	time     int64  // of its first entry
	next     uint64 // the sequence number after its last entry
}

// strand is one origin's part of a cursor.
type strand struct {
	origin topic.Origin
	// next is the sequence number to send next, and confirmed counts the entries that
	// the receiver is taken to have.
	next, confirmed uint64
	// last is the sender's mark when the stream began.
	last topic.Mark
	// early says that what was left out since next is older than the route's start.
	early bool
	// parked says that the receiver takes no more of the origin on this stream.
	parked  bool
	flights []flight
}

// cursor decides what one topic sends to one cluster, in one pass over the log for
// all origins. It does no I/O: its user scans the topic at read, gives the result to
// take, sends what that returns, and reports the receiver's answers. After any error
// it must call stop.
//
// Invariant: of the retained entries below hold that the plan carries, the receiver
// has at some time confirmed each one, or the gap that stands for it.
type cursor struct {
	plan *plan
	own  topic.Origin
	// sending is set while there is a receiver, and known once the strands say what it
	// has, or was last seen to have.
	sending, known bool
	// hold and read are positions in the topic's log. All that the strands' last
	// marks count lies below end.
	hold, read, end uint64
	strands         []strand
	// unsent is about when the record at read was appended; 0 if there is none.
	unsent int64
}

// outset is where one origin starts on a stream.
type outset struct {
	origin topic.Origin
	// theirs counts the entries that the receiver has, and ours is the sender's mark.
	theirs uint64
	ours   topic.Mark
	// position and time are those of the first record that is wanted. time is 0 if there
	// is none. early says that older ones are passed over for the route's start.
	position uint64
	time     int64
	early    bool
}

func newCursor(plan *plan, own topic.Origin, hold uint64) cursor {
	return cursor{plan: plan, own: own, hold: hold, read: hold}
}

// strand returns an origin's strand, which is valid until the next call.
func (c *cursor) strand(origin topic.Origin) *strand {
	for i := range c.strands {
		if c.strands[i].origin == origin {
			return &c.strands[i]
		}
	}
	c.strands = append(c.strands, strand{origin: origin})
	return &c.strands[len(c.strands)-1]
}

// place says what the receiver has, of every origin that either side knows, as of a
// moment when the topic's data ended at end.
func (c *cursor) place(outsets []outset, end uint64) {
	c.known, c.read, c.end, c.unsent, c.strands = true, end, end, 0, make([]strand, len(outsets))
	for i, o := range outsets {
		c.strands[i] = strand{origin: o.origin, next: o.theirs, confirmed: o.theirs, last: o.ours, early: o.early}
		c.read, c.unsent = min(c.read, o.position), earlier(c.unsent, o.time)
	}
	c.settle()
}

// begin is place for a receiver that is there.
func (c *cursor) begin(outsets []outset, end uint64) {
	c.place(outsets, end)
	c.sending = true
}

// stop forgets the receiver, and all that it has not confirmed.
func (c *cursor) stop() {
	c.sending, c.read, c.unsent = false, c.hold, c.oldest()
	for i := range c.strands {
		s := &c.strands[i]
		s.next, s.flights, s.parked = s.confirmed, nil, false
	}
}

// grew notes a change of the topic, at now in Unix milliseconds, and reports whether
// it may have brought something to send. A cursor that carries only the sender's own
// entries steps over those of others without reading them.
func (c *cursor) grew(f topic.Frontier, now int64) bool {
	if c.known && !c.plan.relays && f.Exact && c.strand(c.own).next == f.Published {
		c.read, c.unsent = max(c.read, f.End), 0
		c.settle()
		return false
	}
	if c.unsent == 0 && f.End > c.read {
		c.unsent = now
	}
	return true
}

// take consumes a scan that began at position from, and returns the runs to send, which
// share memory with it. admit, unless nil, is asked for each entry. If it refuses one,
// take stops there and reports that it is held up.
func (c *cursor) take(from uint64, scanned topic.Scanned, admit func(*entry.Entry) bool) (out []topic.Run, heldUp bool) {
	defer c.settle()
	for _, run := range scanned.Runs {
		s := c.strand(run.Origin)
		if s.parked {
			continue
		}
		start := c.plan.legs[run.Origin.Cluster].start
		if old := sort.Search(len(run.Entries), func(i int) bool { return run.Entries[i].Time >= start }); old > 0 {
			run = run.Since(run.From.Next + uint64(old))
			s.early = s.early || run.From.Next > s.next
		}
		run = run.Since(s.next)
		out = s.skip(out, run.From, flight{position: from, time: scanned.Time})
		for i := 0; admit != nil && i < len(run.Entries); i++ {
			if heldUp = !admit(&run.Entries[i]); heldUp {
				c.unsent = run.Entries[i].Time
				run, _ = run.Cut(i)
			}
		}
		if len(run.Entries) > 0 {
			s.early, out = false, append(out, run)
			s.sent(flight{position: from, time: run.Entries[0].Time, next: run.Next()})
		}
		if heldUp {
			return out, true
		}
	}
	if c.read, c.unsent = max(c.read, scanned.Next), 0; scanned.More {
		c.unsent = scanned.Time
	}
	for i := 0; i < len(c.strands) && c.read >= c.end; i++ {
		if s := &c.strands[i]; !s.parked {
			out = s.skip(out, s.last, flight{position: from, time: scanned.Time})
		}
	}
	return out, false
}

// skip adds a gap if the receiver lacks entries before a mark.
func (s *strand) skip(out []topic.Run, to topic.Mark, f flight) []topic.Run {
	if to.Next <= s.next {
		return out
	}
	reason := topic.GapFreed
	if s.early {
		reason = topic.GapBeforeStart
	} else if s.next == 0 {
		reason = topic.GapLateJoin
	}
	f.next = to.Next
	s.sent(f)
	return append(out, topic.Run{Origin: s.origin, From: to, Skipped: reason})
}

func (s *strand) sent(f flight) {
	if s.next = f.next; len(s.flights) < maxFlights {
		s.flights = append(s.flights, f)
	} else {
		s.flights[maxFlights-1].next = f.next
	}
}

// confirm notes that the receiver durably counts so many entries of an origin.
func (c *cursor) confirm(origin topic.Origin, count uint64) error {
	s := c.strand(origin)
	if !c.sending || count > s.next {
		return fmt.Errorf("%w: it confirmed entry %d, which was not sent", errProtocol, count)
	}
	for len(s.flights) > 0 && s.flights[0].next <= count {
		s.confirmed, s.flights = s.flights[0].next, s.flights[1:]
	}
	if len(s.flights) == 0 {
		s.flights = nil
	}
	c.settle()
	return nil
}

// park stops sending an origin, whose unconfirmed flights go on holding the log.
func (c *cursor) park(origin topic.Origin) error {
	s := c.strand(origin)
	if s.parked = len(s.flights) > 0; !s.parked {
		return fmt.Errorf("%w: it set aside entries that were not sent", errProtocol)
	}
	return nil
}

// settle moves the hold to the first record that may be unconfirmed.
func (c *cursor) settle() {
	c.hold = c.read
	for i := range c.strands {
		if flights := c.strands[i].flights; len(flights) > 0 {
			c.hold = min(c.hold, flights[0].position)
		}
	}
}

// awaiting reports whether something is sent that the receiver should confirm.
func (c *cursor) awaiting() bool {
	for i := range c.strands {
		if s := &c.strands[i]; len(s.flights) > 0 && !s.parked {
			return true
		}
	}
	return false
}

// oldest is when the oldest unconfirmed entry was appended; 0 if not known.
func (c *cursor) oldest() int64 {
	oldest := c.unsent
	for i := range c.strands {
		if flights := c.strands[i].flights; len(flights) > 0 {
			oldest = earlier(oldest, flights[0].time)
		}
	}
	return oldest
}

// lag counts the entries that are known to be unconfirmed, given the topic's counts.
func (c *cursor) lag(counts map[topic.Origin]uint64) (entries uint64) {
	for origin, count := range counts {
		if c.known && c.plan.carries(origin.Cluster) {
			entries += count - min(count, c.strand(origin).confirmed)
		}
	}
	return entries
}

// earlier is the lesser of two times, of which 0 means none.
func earlier(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
