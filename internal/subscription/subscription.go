package subscription

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
)

// States of a subscription's goroutine.
const (
	resting int32 = iota // none runs, and new entries would not help
	hungry               // none runs, and Wake starts one
	running
)

var errEmptyRead = errors.New("the read returned no entry")

// subscription is a cursor, and the shell around its dispatcher.
type subscription struct {
	set   *Set
	name  string
	state atomic.Int32

	// generation names the cursor since its creation or last seek. stored is
	// the last generation known to be durable, and appended the last one given
	// to the host. These three are guarded by the Set's lock.
	generation, stored, appended uint64
	// linger runs while a non-durable cursor awaits its consumer after a seek.
	// It is guarded by the Set's lock.
	linger *time.Timer

	// loan is set while another broker dispatches, and absorbed are the acks from
	// there that the host has not been given. The Set's lock guards them.
	loan     *Loan
	absorbed [][]byte
	// notes are the records about transactions that the host has not been given.
	// The Set's lock guards them and the profile.
	notes          []record
	profile        profile
	profileChanged bool
	trace          trace

	mu sync.Mutex
	cursor
	announced   bool // the host knows that the cursor has changes
	kind        Type
	expired     uint64
	lastExpired time.Time
	// While gated, nothing from offset gate on is dispatched.
	gate  uint64
	gated bool
	// consumers is changed under both locks.
	consumers  []*Consumer
	dispatcher *dispatcher // may be nil while there is no consumer
	// ctx ends reads when the last consumer leaves.
	ctx     context.Context
	cancel  context.CancelFunc
	timer   *time.Timer
	alarmAt int64
	// account is set by the first consumer.
	account *budget.Account
}

// unlock releases the lock and then tells the host of new acks. Calls that come
// from the host, or hold the Set's lock, must not use it.
func (s *subscription) unlock() {
	announce := !s.announced && (s.acks.Changed() || s.postponed.worthSaving())
	s.announced = s.announced || announce
	s.mu.Unlock()
	if announce {
		s.set.host.Changed()
	}
}

func (s *subscription) reset() {
	s.acks, s.pending, s.postponed, s.dispatcher = ackset.Set{}, pending{}, postponed{}, nil
}

// moveTo forgets all acks and deliveries, and starts from a position.
func (s *subscription) moveTo(to Position) {
	start, end := s.set.host.Bounds()
	s.reset()
	s.acks.AckBelow(min(max(to.Offset, s.start(start)), end))
	if len(to.Unacked) > 0 && to.Offset < end {
		s.acks.AckPart(to.Offset, to.Unacked)
	}
	if s.durable {
		s.acks.Track()
	}
}

// bounds moves the cursor up to the host's start, and returns the host's end.
func (s *subscription) bounds() (end uint64) {
	start, end := s.set.host.Bounds()
	s.ackBelow(s.start(start))
	return end
}

// backlog counts the unacked entries that the topic has freed, which a cursor keeps
// for a reader of the compacted view, and those that it still has.
func (s *subscription) backlog() (freed, retained uint64) {
	s.bounds()
	start, end := s.set.host.Bounds()
	freed = s.acks.UnackedBelow(min(start, end))
	return freed, s.acks.UnackedBelow(end) - freed
}

// ackBelow acks every entry before an offset, wherever it is.
func (s *subscription) ackBelow(offset uint64) {
	if offset <= s.acks.Floor() {
		return
	}
	if s.acks.AckBelow(offset); s.dispatcher != nil {
		s.dispatcher.trimmed(offset)
		s.kick()
	}
}

// ack applies an individual ack, and reports whether a pass is called for.
func (s *subscription) ack(p Position) bool {
	if len(p.Unacked) == 0 {
		s.acks.Ack(p.Offset)
	} else if s.acks.AckPart(p.Offset, p.Unacked); !s.acks.Has(p.Offset) {
		return s.dispatcher != nil && s.dispatcher.thinned(p.Offset)
	}
	return s.dispatcher != nil && s.dispatcher.acked(p.Offset)
}

// tellDrained tells the consumers once all of a terminated topic is acked.
func (s *subscription) tellDrained() {
	if !s.set.host.Terminated() || s.bounds() > s.acks.Floor() {
		return
	}
	for _, c := range s.consumers {
		if c.member.started && !c.toldDrained {
			c.toldDrained = true
			TellDrained(c.member.sink)
		}
	}
}

func (s *subscription) attach(o Options, sink Sink) (*Consumer, error) {
	if len(s.consumers) > 0 {
		if err := s.dispatcher.admit(&o); err != nil {
			return nil, err
		}
	} else {
		if s.dispatcher == nil || s.dispatcher.mode != modeOf(&o) {
			s.dispatcher = newDispatcher(modeOf(&o), s.set.limits, &s.cursor, s.set.host.Policy())
			s.dispatcher.pool = s.set.pool
		}
		if s.account == nil && s.set.pool != nil {
			s.account = s.set.pool.Cache(s.shed)
		}
		if s.kind = o.Type; o.Transient {
			s.ackBelow(s.bounds())
		}
		s.ctx, s.cancel = context.WithCancel(context.Background())
	}
	c := &Consumer{sub: s, since: time.Now(), member: member{Options: o, sink: sink}}
	s.consumers = append(s.consumers, c)
	s.dispatcher.join(&c.member, c.since.UnixMilli())
	s.regrouped()
	return c, nil
}

// detach removes a consumer, and tells it the reason unless that is nil.
func (s *subscription) detach(c *Consumer, reason error) {
	s.consumers = slices.DeleteFunc(s.consumers, func(other *Consumer) bool { return other == c })
	s.dispatcher.leave(&c.member, time.Now().UnixMilli())
	c.end(reason)
	if len(s.consumers) > 0 {
		s.regrouped()
		return
	}
	s.rest()
	if !s.dispatcher.remembers() {
		s.dispatcher = nil
	}
}

// detachAll removes every consumer at once, and forgets their deliveries.
func (s *subscription) detachAll(reason error, unnotified *Consumer) {
	if len(s.consumers) > 0 {
		s.rest()
	}
	for _, c := range s.consumers {
		if c == unnotified {
			c.end(nil)
		} else {
			c.end(reason)
		}
	}
	s.consumers, s.dispatcher = nil, nil
}

// rest ends the timer and any read, once no consumer is left.
func (s *subscription) rest() {
	s.cancel()
	s.account.Set(0)
	s.setAlarm(0, 0)
	s.state.CompareAndSwap(hungry, resting)
}

func (s *subscription) regrouped() {
	for _, c := range s.consumers {
		c.tellActive()
	}
	s.kick()
}

// kick makes sure that a pass follows, if there is a consumer. The caller holds
// the lock.
func (s *subscription) kick() {
	if len(s.consumers) > 0 && s.state.Swap(running) != running {
		s.set.runner.add(s)
	}
}

// wake starts a pass if the last one ran out of entries. It needs no lock.
func (s *subscription) wake() {
	if s.state.CompareAndSwap(hungry, running) {
		s.set.runner.add(s)
	}
}

// run dispatches until nothing more can be delivered.
func (s *subscription) run() {
	var backoff time.Duration
	for {
		s.mu.Lock()
		r, more := s.pass()
		s.settle()
		d, ctx := s.dispatcher, s.ctx
		s.unlock()
		if !more {
			return
		}
		if r.bytes == 0 {
			continue
		}
		err := s.reserve(ctx, d, &r)
		if err == nil {
			err = s.fetch(ctx, d, r)
		}
		if s.account.Excuse(false); err != nil {
			s.shed()
		}
		if err == nil || ctx.Err() != nil {
			backoff = 0
			continue
		}
		if backoff < maxBackoff && 2*backoff >= maxBackoff {
			s.set.logger.Warn("a subscription cannot read its topic, and keeps trying",
				"subscription", s.name, "offset", r.from, "error", err)
		}
		backoff = min(max(2*backoff, minBackoff), maxBackoff)
		alarm.Sleep(ctx, backoff)
	}
}

// pass runs the dispatcher once and hands its deliveries to the sinks. If it
// returns false, the goroutine has given up its role and must end.
func (s *subscription) pass() (r read, more bool) {
	if len(s.consumers) == 0 {
		s.state.Store(resting)
		return read{}, false
	}
	d, terminated, end, now := s.dispatcher, s.set.host.Terminated(), s.bounds(), time.Now()
	need := d.step(s.set.host.Policy(), now, s.dispatchable(end))
	delivered := len(d.served) > 0
	if delivered {
		s.account.Moved()
	}
	for _, m := range d.served {
		m.sink.Deliver(*m.out)
		for i := 0; m.Transient && i < len(*m.out); i++ {
			s.ack(Position{Offset: (*m.out)[i].Offset})
		}
		m.entriesOut += uint64(len(*m.out))
		recycle(&deliveryBuffers, m.out)
		m.out, m.totals.lastConsumed, s.totals.lastConsumed = nil, now, now
	}
	clear(d.served)
	d.served = d.served[:0]

	// A pass may stop on its own estimate of a sink's room. Another one must
	// follow, because only a sink that answers "no room" calls Resume.
	if need.read.bytes > 0 || delivered {
		return need.read, true
	}
	s.setAlarm(sooner(d.alarm(), s.pacer.until), now.UnixMilli())
	s.tellDrained()
	if !need.entries {
		s.state.Store(resting)
		return read{}, false
	}
	// A Wake before this store did nothing, so look at the end once more.
	s.state.Store(hungry)
	_, latest := s.set.host.Bounds()
	return read{}, (latest > end || s.set.host.Terminated() != terminated) && s.state.CompareAndSwap(hungry, running)
}

// fetch performs a read for a dispatcher, which may have been replaced since.
func (s *subscription) fetch(ctx context.Context, d *dispatcher, r read) error {
	buf := entryBuffers.Get().(*[]entry.Entry)
	read := s.set.host.Read
	if h, ok := s.set.host.(CompactedHost); ok && r.view {
		read = h.ReadView
	}
	entries, err := read(ctx, r.from, r.bytes, *buf)
	if err != nil || len(entries) == 0 {
		if start, _ := s.set.host.Bounds(); start > r.from && !r.view {
			// The entries were trimmed, and the next pass moves on.
			s.mu.Lock()
			defer s.mu.Unlock()
			d.trimmed(start)
			return nil
		}
		if err == nil {
			err = errEmptyRead
		}
		return err
	}
	*buf = entries
	s.mu.Lock()
	defer s.mu.Unlock()
	if d == s.dispatcher && len(s.consumers) > 0 {
		d.load(r, buf)
	}
	return nil
}

// setAlarm arranges a pass at a time in Unix milliseconds, or none for 0.
func (s *subscription) setAlarm(at, now int64) {
	if at == s.alarmAt {
		return
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer, s.alarmAt = nil, at
	if at == 0 {
		return
	}
	s.timer = time.AfterFunc(time.Duration(min(at-now, maxSleep.Milliseconds()))*time.Millisecond, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.setAlarm(0, 0)
		s.kick()
	})
}

// stats describes the subscription and the given consumers of it.
func (s *subscription) stats(consumers []*Consumer) Stats {
	_, backlog := s.backlog()
	stats := Stats{
		Name: s.name, Type: s.kind, Durable: s.durable,
		Floor: s.acks.Floor(), Next: s.acks.Floor(), AckedBeyondFloor: s.acks.Above(),
		MessagesOut: s.totals.messagesOut, BytesOut: s.totals.bytesOut, Redelivered: s.totals.redelivered,
		Acked: s.totals.acked, LastConsumed: s.totals.lastConsumed, LastAcked: s.totals.lastAcked,
		Expired: s.expired, LastExpired: s.lastExpired,
		AckHoles: s.acks.Holes(maxCountedHoles), PendingAcks: len(s.pending.stakes),
	}
	stats.Backlog = backlog
	var ranges map[*member][]HashRange
	if d := s.dispatcher; d != nil {
		stats.Next, stats.Sticky, stats.AllowOutOfOrder = max(stats.Next, d.next), d.sticky, d.outOfOrder
		d.describe(&stats)
		if keyed, ok := d.strategy.(*shared); ok {
			ranges = keyed.ranges()
		}
	}
	limit := orNoLimit(s.set.host.Policy().MaxUnackedPerConsumer)
	for _, c := range consumers {
		m, t := &c.member, &c.member.totals
		stats.Consumers = append(stats.Consumers, ConsumerStats{
			Name: m.Name, Address: m.Address, ClientVersion: m.ClientVersion, Region: m.Region, Properties: m.Properties,
			ReadCompacted: m.ReadCompacted, Since: c.since, Permits: m.permits, Unacked: m.unacked, Blocked: m.unacked >= limit, Ranges: ranges[m],
			MessagesOut: t.messagesOut, BytesOut: t.bytesOut, Redelivered: t.redelivered, Acked: t.acked,
			EntriesOut: m.entriesOut, LastFlow: m.lastFlow, LastConsumed: t.lastConsumed, LastAcked: t.lastAcked,
		})
	}
	return stats
}
