package subscription

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
)

// Buffers are pooled so that an idle subscription holds none.
var (
	entryBuffers    = sync.Pool{New: func() any { return new([]entry.Entry) }}
	deliveryBuffers = sync.Pool{New: func() any { return new([]Delivery) }}
)

func recycle[T any](pool *sync.Pool, buf *[]T) {
	if buf != nil {
		clear(*buf)
		*buf = (*buf)[:0]
		pool.Put(buf)
	}
}

// member is a consumer as the dispatcher sees it.
type member struct {
	Options
	sink    Sink
	started bool
	left    bool

	permits int64
	unacked int64
	// room is what is left of the sink's room, asked for once in each pass.
	room     int
	roomPass uint64
	// queue holds entries that only this consumer may get.
	queue queue
	// out holds the deliveries of the current pass.
	out *[]Delivery

	totals     totals
	entriesOut uint64
	lastFlow   time.Time
}

// read is a request for entries: for a queue, for a scan of delayed entries, or
// else for the read-ahead.
type read struct {
	from  uint64
	bytes int
	queue *queue
	scan  bool
	// view asks for the compacted view.
	view bool
	// reserved is the memory that it is expected to keep alive.
	reserved int
}

// need is what a dispatcher lacks at the end of a pass.
type need struct {
	// read is wanted if its size is not zero.
	read read
	// entries says that it would deliver more if the topic had more.
	entries bool
}

// strategy is the part of dispatch that depends on the subscription's type.
type strategy interface {
	// regroup follows a join or leave, and leaving precedes a leave.
	regroup(now int64)
	leaving(*member)
	// assign makes all deliveries that are possible without a read.
	assign(now int64, end uint64) need
	// refilled offers the result of a read for a queue or a scan.
	refilled(read, []entry.Entry)
	// acked reports that an entry needs no more delivery, and returns whether
	// that may let others be delivered.
	acked(offset uint64) bool
	// thinned reports that a part of an entry is acked, or some or all of it is in
	// a transaction, and returns the same.
	thinned(offset uint64) bool
	// released reports the end of a transaction that had acked an entry.
	released(offset uint64, aborted bool)
	// trimmed reports that the entries before start are gone or acked.
	trimmed(start uint64)
	// redeliver takes back the given entries, or all if there are none.
	redeliver(m *member, offsets []uint64)
	// alarm returns when a pass is due even if nothing else happens, or 0.
	alarm() int64
	// remembers reports whether it knows anything worth keeping while no
	// consumer is attached.
	remembers() bool
	describe(*Stats)
}

// mode is what all consumers of a subscription must agree on.
type mode struct {
	kind               Type
	sticky, outOfOrder bool
}

func modeOf(o *Options) mode {
	return mode{o.Type, o.Type == KeyShared && o.Sticky, o.Type == KeyShared && o.AllowOutOfOrder}
}

func (m mode) String() string {
	s := m.kind.String()
	if m.sticky {
		s += " with sticky ranges"
	}
	if m.outOfOrder {
		s += " (out of order allowed)"
	}
	return s
}

// dispatcher decides which consumer gets which entry. It does no I/O and has
// no lock or clock. This file has what all types share: the consumers, flow
// control and the reading of new entries.
type dispatcher struct {
	strategy
	mode
	*cursor
	limits *limits
	hasher hasher

	// rules is the policy at the last pass, and these are its limits.
	rules                                *policy.Effective
	consumerUnacked, subscriptionUnacked int64

	members []*member // in order of arrival
	served  []*member // those with deliveries in the current pass
	pass    uint64

	// next is the first offset not yet considered, and ahead a run of entries
	// that may hold it.
	next  uint64
	ahead *[]entry.Entry
	// Mean sizes in the last read, which size the next.
	entryBytes, messageBytes int
	holdings
}

// cursor is the part of a subscription that outlives its dispatchers.
type cursor struct {
	durable bool
	acks    ackset.Set
	// pending is changed under both the subscription's lock and the Set's.
	pending   pending
	postponed postponed
	totals    totals
	pacer     pacer
}

// totals are the counters of a subscription or a consumer.
type totals struct {
	messagesOut, bytesOut, redelivered, acked uint64
	lastConsumed, lastAcked                   time.Time
}

func newDispatcher(m mode, l *limits, c *cursor, rules *policy.Effective) *dispatcher {
	d := &dispatcher{mode: m, limits: l, cursor: c, entryBytes: 1024, messageBytes: 1024}
	d.obey(rules)
	if m.kind.ordered() {
		d.strategy = &ordered{d: d}
	} else {
		d.strategy = newShared(d)
	}
	return d
}

// admit says why a consumer cannot join those that are attached.
func (d *dispatcher) admit(o *Options) error {
	if len(d.members) > 0 && (d.kind == Exclusive || d.mode != modeOf(o)) {
		busy := &BusyError{kind: ErrConsumerBusy, reason: fmt.Sprintf("%q is held as %v by consumer %q", o.Subscription, d.mode, d.members[0].Name)}
		for _, m := range d.members {
			busy.Holders = append(busy.Holders, m.sink)
		}
		return busy
	}
	for _, m := range d.members {
		for _, r := range o.Ranges {
			if overlaps(m.Ranges, r) {
				reason := fmt.Sprintf("%d-%d overlaps a range of consumer %q", r.Start, r.End, m.Name)
				return &BusyError{Holders: []Sink{m.sink}, kind: ErrHashRanges, reason: reason}
			}
		}
	}
	return nil
}

func (d *dispatcher) join(m *member, now int64) {
	d.members = append(d.members, m)
	d.regroup(now)
}

func (d *dispatcher) leave(m *member, now int64) {
	m.left = true
	d.members = slices.DeleteFunc(d.members, func(other *member) bool { return other == m })
	d.leaving(m)
	d.regroup(now)
	if len(d.members) == 0 {
		d.setAhead(nil)
	}
}

// step runs one pass. Its deliveries are left with the members in d.served.
func (d *dispatcher) step(rules *policy.Effective, now time.Time, end uint64) need {
	d.pass++
	d.obey(rules)
	d.pacer.begin(rules, now, growth{end, d.entryBytes, d.messageBytes})
	return d.assign(now.UnixMilli(), end)
}

func (d *dispatcher) obey(rules *policy.Effective) {
	d.consumerUnacked, d.subscriptionUnacked = orNoLimit(rules.MaxUnackedPerConsumer), orNoLimit(rules.MaxUnackedPerSubscription)
	d.rules = rules
}

func orNoLimit(limit int64) int64 {
	if limit <= 0 {
		return math.MaxInt64
	}
	return limit
}

// ready reports whether a consumer has permits and room for another entry, and the
// dispatch rates allow one.
func (d *dispatcher) ready(m *member) bool {
	if m.permits <= 0 || !m.started || d.pacer.until != 0 {
		return false
	}
	if m.roomPass != d.pass {
		m.room, m.roomPass = m.sink.Room(), d.pass
	}
	return m.room > 0
}

// caughtUp reports that no new entry is left. Then no sink should be asked for room:
// one that has none would resume the dispatcher for nothing.
func (d *dispatcher) caughtUp(end uint64) bool { return d.next >= end && d.peek() == nil }

// peek returns the first unacked entry from next on, if it has been read.
func (d *dispatcher) peek() *entry.Entry {
	d.next = d.acks.NextUnacked(d.next)
	if d.ahead != nil {
		ahead := *d.ahead
		if i := Find(ahead, d.next); i < len(ahead) && ahead[i].Offset == d.next {
			return &ahead[i]
		}
	}
	return nil
}

// starved returns what is needed after peek found nothing.
func (d *dispatcher) starved(end uint64) need {
	d.setAhead(nil)
	if d.next >= end {
		return need{entries: true}
	}
	var wanted int64
	for _, m := range d.members {
		if d.ready(m) {
			wanted += min(min(m.permits, maxReadBytes)*int64(d.messageBytes), int64(m.room), maxReadBytes)
		}
	}
	wanted = max(wanted, minReadBytes, minReadEntries*int64(d.entryBytes))
	return need{read: read{from: d.next, bytes: int(min(wanted, maxReadBytes)), view: d.compacted()}}
}

// load takes the entries that a read returned, at least one, and their buffer.
func (d *dispatcher) load(r read, entries *[]entry.Entry) {
	var size, messages int
	for i := range *entries {
		e := &(*entries)[i]
		size += len(e.Data)
		messages += int(e.Messages)
	}
	d.entryBytes, d.messageBytes = size/len(*entries)+1, size/max(messages, 1)+1
	d.measured = true
	if r.view != d.compacted() {
		recycle(&entryBuffers, entries) // Another consumer has become the active one.
		return
	} else if r.view {
		d.loadView(r.from, *entries)
	}
	if r.queue == nil && !r.scan {
		d.setAhead(entries)
		d.aheadBytes = max(size+len(*entries)*keptOverhead, min(r.reserved, recordBytes))
		return
	}
	d.refilled(r, *entries)
	recycle(&entryBuffers, entries)
}

func (d *dispatcher) setAhead(entries *[]entry.Entry) {
	recycle(&entryBuffers, d.ahead)
	d.ahead, d.aheadBytes = entries, 0
}

// deliver gives an entry to a consumer and returns how many messages that was.
// It is none if the only unacked bits of a batch lie beyond its size: then the
// entry is acked instead. It is also none if open transactions have acked it.
func (d *dispatcher) deliver(m *member, e *entry.Entry, redeliveries uint32) int64 {
	messages, unacked := int64(e.Messages), d.acks.Unacked(e.Offset)
	if unacked != nil {
		d.acks.AckPart(e.Offset, wholeBatch(e.Messages, len(unacked)))
		if unacked = d.acks.Unacked(e.Offset); unacked == nil {
			return 0
		}
	}
	if d.pending.txns != nil {
		if unacked = d.pending.free(e.Offset, unacked); unacked != nil {
			unacked = intersect(unacked, wholeBatch(e.Messages, len(unacked)))
		}
	}
	if unacked != nil {
		if messages = countBits(unacked); messages == 0 {
			return 0
		}
	}
	if m.out == nil {
		m.out = deliveryBuffers.Get().(*[]Delivery)
		d.served = append(d.served, m)
	}
	*m.out = append(*m.out, Delivery{Entry: *e, Unacked: unacked, Redeliveries: redeliveries, Epoch: m.Epoch})
	m.permits -= messages
	m.room -= len(e.Data)
	m.totals.messagesOut += uint64(messages)
	m.totals.bytesOut += uint64(len(e.Data))
	d.totals.messagesOut += uint64(messages)
	d.totals.bytesOut += uint64(len(e.Data))
	if d.pacer.rules != nil {
		d.pacer.spend(messages, int64(len(e.Data)))
	}
	return messages
}

// wholeBatch returns the first words of the bit set of an unacked batch.
func wholeBatch(messages int32, words int) []int64 {
	set := make([]int64, words)
	for i := range set {
		set[i] = int64(uint64(1)<<max(int(messages)-64*i, 0) - 1)
	}
	return set
}
