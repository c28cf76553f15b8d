package subscription

import (
	"cmp"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/entry"
)

// ordered is the strategy of Exclusive and Failover: one active consumer gets
// every unacked entry, in order. It remembers nothing per entry, and
// redelivers by going back to the floor.
type ordered struct {
	d      *dispatcher
	active *member
	// graceEnd, if not 0, is when a newly active consumer may start.
	graceEnd int64
}

func (o *ordered) regroup(now int64) {
	chosen := chooseActive(o.d.members)
	if chosen == o.active {
		return
	}
	if o.active != nil && !o.active.left {
		o.graceEnd = now + failoverGrace.Milliseconds()
	}
	o.active, o.d.next = chosen, 0
	o.d.setAhead(nil)
}

// chooseActive picks among the consumers of the best priority: for a partition
// by its index in their order of names, otherwise the one that came first.
func chooseActive(members []*member) *member {
	if len(members) == 0 {
		return nil
	}
	first := slices.MinFunc(members, func(a, b *member) int { return cmp.Compare(a.Priority, b.Priority) })
	if first.Partition < 0 {
		return first
	}
	best := slices.DeleteFunc(slices.Clone(members), func(m *member) bool { return m.Priority != first.Priority })
	slices.SortStableFunc(best, func(a, b *member) int { return cmp.Compare(a.Name, b.Name) })
	return best[first.Partition%len(best)]
}

func (o *ordered) assign(now int64, end uint64) need {
	d, m := o.d, o.active
	// The second condition keeps a clock that steps back from prolonging the wait.
	if now < o.graceEnd && o.graceEnd-now <= failoverGrace.Milliseconds() {
		return need{}
	}
	o.graceEnd = 0
	for m != nil {
		if d.caughtUp(end) {
			return d.starved(end)
		} else if !d.ready(m) {
			break
		}
		e := d.peek()
		if e == nil {
			return d.starved(end)
		}
		// Going on behind a cumulative ack in an open transaction would let the
		// next one cover entries that an abort brings back.
		if e.Offset < d.pending.fence {
			break
		}
		d.next++
		if wants(m.Ranges, &d.hasher, e) {
			d.deliver(m, e, 0)
		} else {
			d.acks.Ack(e.Offset)
		}
	}
	return need{}
}

// wants reports whether an entry is visible, and passes an Exclusive consumer's ranges.
func wants(ranges []HashRange, h *hasher, e *entry.Entry) bool {
	if e.Hidden || len(ranges) == 0 {
		return !e.Hidden
	}
	m := metadata(e)
	return covers(ranges, h.hash(&m))
}

func (o *ordered) redeliver(m *member, _ []uint64) {
	if m == o.active {
		o.d.next = 0
	}
}

func (o *ordered) released(offset uint64, aborted bool) {
	if aborted && offset < o.d.next && !o.d.acks.Has(offset) {
		o.d.next = 0
	}
}

func (o *ordered) describe(s *Stats) {
	if o.active != nil {
		s.ActiveConsumer = o.active.Name
	}
}

func (o *ordered) alarm() int64                 { return o.graceEnd }
func (o *ordered) leaving(*member)              {}
func (o *ordered) refilled(read, []entry.Entry) {}
func (o *ordered) thinned(uint64) bool          { return false }
func (o *ordered) acked(uint64) bool            { return false }
func (o *ordered) trimmed(uint64)               {}
func (o *ordered) remembers() bool              { return false }
