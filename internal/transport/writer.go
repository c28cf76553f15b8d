package transport

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/fifo"
)

const (
	// liveShare is how many bytes live streams send for each byte of bulk streams
	// while both have more to send.
	liveShare = 3
	// maxOwed bounds what bulk streams can save up of their share.
	maxOwed = liveShare * laneCount * maxBatch
)

// A write that takes longer than slowWrite halves the lane's next batch of that
// class. Little waits behind bulk, and large batches compress better.
var slowWrite = [...]time.Duration{Live: 20 * time.Millisecond, Bulk: 60 * time.Millisecond}

// batch is what a writer gathers under the mutex and finishes outside it.
type batch struct {
	class Class
	limit int // what it was to be filled to
	buf   []byte
	runs  []run
	done  []func()
}

func (l *lane) rouse() {
	if !l.busy {
		l.busy = true
		alarm.Wake(l.wake)
	}
}

// wake makes sure that a writer will look for work of a class. One that is in
// the middle of a write will do: what gathers meanwhile then shares the next.
func (c *channel) wake(class Class) {
	if class == Live {
		c.lanes[0].rouse()
	} else if !slices.ContainsFunc(c.lanes[1:], func(l *lane) bool { return l.busy }) {
		c.lanes[1].rouse()
	}
}

// widen puts one more lane to work.
func (c *channel) widen() {
	for _, l := range c.lanes[1:] {
		if !l.busy {
			l.rouse()
			return
		}
	}
}

// schedule gives the stream a turn.
func (c *channel) schedule(st *Stream) {
	if st.scheduled {
		return
	}
	st.scheduled = true
	class := Live
	if st.bulk && len(c.lanes) > 1 {
		class = Bulk
	}
	c.queue(class).Push(st)
	c.wake(class)
}

func (c *channel) queue(class Class) *fifo.Queue[*Stream] {
	if class == Bulk {
		return &c.bulk
	}
	return &c.live
}

// writeLoop sends batches on one lane until it fails or the session ends.
func (s *Session) writeLoop(c *channel, l *lane) error {
	var (
		b      batch
		effort effort
		limits = [...]int{Live: minFill, Bulk: 8 * minFill}
	)
	pause := time.NewTimer(time.Hour)
	defer pause.Stop()
	for {
		s.mu.Lock()
		if err := s.err; err != nil {
			s.mu.Unlock()
			return l.wire.writeBatch(l.conn, sealBatch(append(make([]byte, batchHeader), export(err, CodeOther).Text...), batchGoodbye, 0))
		}
		l.busy = true
		class, ready, wait := c.choose(l == c.lanes[0])
		b.class, b.limit = class, c.cap(class, limits[class])
		buf := budget.GetBuffer(b.limit + slack)
		b.buf = (*buf)[:batchHeader]
		if c == &s.control {
			s.fillControl(&b)
		}
		if ready {
			c.fill(&b)
		}
		kind, number, filled := batchFrames+byte(class), uint32(c.sent[class]), len(b.buf)
		switch {
		case filled > batchHeader:
			c.sent[class]++
		case l.heartbeat:
			kind = batchHeartbeat
		default:
			l.busy = false
			s.mu.Unlock()
			budget.PutBuffer(buf)
			b.buf = nil
			effort.waited += s.rest(l, pause, wait)
			continue
		}
		l.heartbeat = false
		if kind == batchBulk && c.governor.wantsPing(time.Now()) {
			s.ping = true
			s.control.wake(Live)
		}
		s.mu.Unlock()

		for _, done := range b.done {
			done()
		}
		b.buf = sealBatch(effort.pack(b.buf, b.runs), kind, number)
		if saved := filled - len(b.buf); saved > 0 {
			s.mu.Lock()
			c.spend(class, -saved)
			s.mu.Unlock()
		}
		began := time.Now()
		if err := l.wire.writeBatch(l.conn, b.buf); err != nil {
			return s.laneError(err)
		}
		took := time.Since(began)
		effort.waited += took
		if took > blockedWrite {
			l.wire.tuneIfFar()
		}
		if limit := &limits[class]; took > slowWrite[class] {
			*limit = max(*limit/2, minFill)
		} else if filled >= *limit {
			*limit = min(*limit+*limit/4, maxFill)
		}
		budget.PutBuffer(buf)
		clear(b.runs)
		clear(b.done)
		b.runs, b.done = b.runs[:0], b.done[:0]
	}
}

// rest blocks a writer until there may be work, and for no longer than a wait
// above 0. It returns how much of that wait has passed.
func (s *Session) rest(l *lane, pause *time.Timer, wait time.Duration) time.Duration {
	began := time.Now()
	if wait > 0 {
		pause.Reset(wait)
	}
	select {
	case <-l.wake:
	case <-pause.C:
	case <-s.done:
	}
	return min(time.Since(began), wait)
}

// fillControl adds the frames that go ahead of all streams.
func (s *Session) fillControl(b *batch) {
	if s.ping {
		sent, _ := s.data.totals()
		b.buf = binary.BigEndian.AppendUint64(appendFrameHeader(b.buf, framePing, 0, uint64(time.Since(s.started)), 8), sent)
	}
	if s.pong {
		b.buf = appendFrameHeader(b.buf, framePong, 0, s.pongValue, 0)
	}
	s.ping, s.pong = false, false
	for id, charge := range s.owed {
		if len(b.buf) >= b.limit {
			return
		}
		b.buf = appendFrameHeader(b.buf, frameCredit, id, uint64(charge), 0)
		s.channelOf(id).held -= charge
		s.owedBytes -= charge
		delete(s.owed, id)
	}
}

// choose says which class a lane should send now, if any. If only a throttle is
// against it, it says how long to wait.
func (c *channel) choose(firstLane bool) (class Class, ready bool, wait time.Duration) {
	live, bulk := c.live.Len() > 0 && (firstLane || c.overflow), c.bulk.Len() > 0 && !firstLane
	if !live && !bulk {
		return Live, false, 0
	}
	owed := c.bulk.Len() > 0 && c.bulkOwed > 0
	if wait = c.budget.wait(); bulk && (owed || !live) {
		class = Bulk
	}
	if class == Bulk && !owed {
		wait = max(wait, c.governor.pace.wait())
	}
	// The lanes share a budget, and one that waits for it may have the better claim.
	if c.budget.rate > 0 && (class == Live && owed && slices.ContainsFunc(c.lanes[1:], (*lane).resting) ||
		class == Bulk && !owed && c.live.Len() > 0 && c.lanes[0].resting()) {
		wait = max(wait, time.Millisecond)
	}
	return class, wait == 0, wait
}

func (l *lane) resting() bool { return !l.busy }

// cap shrinks a batch's limit to what the throttles let out at once.
func (c *channel) cap(class Class, limit int) int {
	if class == Bulk {
		limit = c.governor.pace.cap(limit, 8*minFill)
	}
	return c.budget.cap(limit, 1<<10)
}

// fill gives the streams of the batch's class their turns until it is full.
func (c *channel) fill(b *batch) {
	queue, before, turn := c.queue(b.class), len(b.buf), b.limit
	if b.class == Live {
		// Turns divide the batch evenly, or the same stream could always get the stub.
		turn = b.limit/(1+b.limit/turnBytes) + 1
	}
	for queue.Len() > 0 && len(b.buf) < b.limit {
		st, start := queue.Pop(), len(b.buf)
		st.scheduled = false
		if st.takeTurn(b, min(b.limit, start+turn)) {
			c.schedule(st)
		}
		if len(b.buf) > start {
			st.last = place{b.class, c.sent[b.class] + 1}
		}
		if st.compress && len(b.buf)-start >= minPacked && st.packing.due() {
			b.runs = append(b.runs, run{start, len(b.buf), &st.packing})
		}
	}
	n := len(b.buf) - before
	c.spend(b.class, n)
	if b.class == Live {
		c.overflow = c.live.Len() > 0
		if c.bulk.Len() > 0 {
			c.bulkOwed = min(c.bulkOwed+n, maxOwed)
		}
	} else if c.bulkOwed > 0 {
		c.bulkOwed -= liveShare * n
	}
	if queue.Len() > 0 || c.bulk.Len() > 0 && c.bulkOwed > 0 {
		c.widen()
	}
}

// spend counts bytes against the throttles, or gives them back if negative.
func (c *channel) spend(class Class, bytes int) {
	c.budget.spend(bytes)
	c.governor.spend(class, bytes)
}

// takeTurn adds the stream's frames until the batch reaches end, and reports
// whether the stream could go on.
func (st *Stream) takeTurn(b *batch, end int) bool {
	if st.forgotten {
		return false
	}
	if st.last.class != b.class && st.last.count > 0 {
		b.buf = appendFrameHeader(b.buf, frameAfter, 0, st.last.count, 0)
	}
	if !st.announced {
		st.announced = true
		b.buf = st.appendOpen(b.buf)
	}
	for st.outbox.Len() > 0 {
		if len(b.buf) >= end {
			return true
		}
		m := st.outbox.At(0)
		kind, value := frameMore, 0
		if st.unsent == 0 {
			if !st.channel.admit(st) {
				return false
			}
			kind, value, st.unsent = frameBegin, m.size, m.size
		}
		n := min(st.unsent, end-len(b.buf))
		b.buf = st.appendParts(appendFrameHeader(b.buf, kind, st.id, uint64(value), n), n)
		if st.unsent == 0 {
			b.done = st.finish(st.outbox.Pop(), nil, b.done)
		}
	}
	if st.err != nil {
		b.buf = st.appendClose(b.buf)
		st.forget()
	}
	return false
}

// appendParts moves the next n bytes of the outbox to buf.
func (st *Stream) appendParts(buf []byte, n int) []byte {
	st.unsent -= n
	st.queued -= n
	for n > 0 {
		part := st.parts.At(0)
		take := min(n, len(*part))
		buf, *part = append(buf, (*part)[:take]...), (*part)[take:]
		if n -= take; len(*part) == 0 {
			st.parts.Pop()
		}
	}
	return buf
}

func (st *Stream) appendOpen(buf []byte) []byte {
	var flags uint64
	if st.bulk {
		flags |= openBulk
	}
	if st.compress {
		flags |= openCompress
	}
	buf = appendFrameHeader(buf, frameOpen, st.id, flags, 1+len(st.service)+len(st.header))
	return append(append(append(buf, byte(len(st.service))), st.service...), st.header...)
}

func (st *Stream) appendClose(buf []byte) []byte {
	if st.farewell == nil {
		return appendFrameHeader(buf, frameClose, st.id, 0, 0)
	}
	return append(appendFrameHeader(buf, frameClose, st.id, 1+uint64(st.farewell.Code), len(st.farewell.Text)), st.farewell.Text...)
}
