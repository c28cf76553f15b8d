package transport

import (
	"cmp"
)

const (
	// A window bounds the charges in flight on a channel, in one direction. A session has
	// the smaller of its endpoints'. With the largest, one stream gets 360 MB/s at 200 ms.
	minWindow, maxWindow = 8 << 20, 192 << 20
	// messageOverhead is charged on top of the bytes, so empty messages count.
	messageOverhead = 128
)

// windowOf is the window for what an endpoint has asked for, or 0 for the default.
func windowOf(wish int) int { return min(max(cmp.Or(wish, maxWindow), minWindow), maxWindow) }

// pipeline is the part of the window open to streams that already have a message in
// flight. One alone gets half.
func (c *channel) pipeline() int { return c.window / 4 * 3 }

// chargeFor keeps one huge message from closing the window to all others. In return
// a receiver may have to hold six of them.
func (c *channel) chargeFor(size int) int { return min(size+messageOverhead, c.window/6) }

// admit charges the stream's next message to the window, or notes that the
// stream has to wait.
func (c *channel) admit(st *Stream) bool {
	charge := c.chargeFor(st.outbox.At(0).size)
	switch {
	case st.prepaid:
		st.prepaid = false
		return true
	case st.waiting:
		return false
	case st.inFlight > 0:
		if c.inFlight+st.inFlight+charge > c.pipeline() {
			c.stalled = true
			return false
		}
	case c.waiting.Len() > 0 || c.inFlight+charge > c.window:
		st.waiting = true
		c.waiting.Push(st)
		return false
	}
	c.inFlight += charge
	st.inFlight += charge
	return true
}

// admitWaiting serves streams that have nothing in flight in the order they
// came, so that small messages cannot starve a large one.
func (c *channel) admitWaiting() {
	for c.waiting.Len() > 0 {
		st := *c.waiting.At(0)
		charge := c.chargeFor(st.outbox.At(0).size)
		if c.inFlight+charge > c.window {
			return
		}
		c.waiting.Pop()
		c.inFlight += charge
		st.inFlight += charge
		st.waiting, st.prepaid = false, true
		c.schedule(st)
	}
}

// withdraw gives up a stream's claim on the window before its outbox is dropped.
func (c *channel) withdraw(st *Stream) {
	if st.waiting {
		c.waiting.Remove(func(other *Stream) bool { return other == st })
	}
	if st.prepaid {
		c.inFlight -= c.chargeFor(st.outbox.At(0).size)
	}
	st.waiting, st.prepaid = false, false
	c.admitWaiting()
}
