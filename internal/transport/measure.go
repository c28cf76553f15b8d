package transport

import "time"

const (
	// Data is behind if minBehind bytes are, and more than arrive in behindTime. Less
	// may be due to lanes that take different ways.
	minBehind  = 32 << 10
	behindTime = 10 * time.Millisecond
	// backlogLasts is for how long it must be, at every ping, not to be a burst.
	backlogLasts = 900 * time.Millisecond
)

// backlog notices that the path limits what the peer sends. A ping says how much was
// written to the data lanes before it. It has a connection of its own, so it overtakes
// whatever of that is held up, be it in the sender's kernel or in a proxy.
type backlog struct {
	since, lastPing time.Time
	received        uint64
}

func (b *backlog) pinged(now time.Time, sent, received uint64) {
	rate := float64(received-b.received) / max(now.Sub(b.lastPing), behindTime).Seconds()
	if float64(sent)-float64(received) < max(minBehind, rate*behindTime.Seconds()) {
		b.since = time.Time{}
	} else if b.since.IsZero() {
		b.since = now
	}
	b.lastPing, b.received = now, received
}

func (b *backlog) lasts(now time.Time) bool {
	return !b.since.IsZero() && b.lastPing.Sub(b.since) >= backlogLasts && now.Sub(b.lastPing) < maxPingGap
}

// totals are the bytes that the channel's connections have carried.
func (c *channel) totals() (sent, received uint64) {
	for _, l := range c.lanes {
		sent, received = sent+l.wire.sent.Load(), received+l.wire.received.Load()
	}
	return sent, received
}

// TCP is what the kernel knows of a session's sending. Behind a proxy that is of
// the way to the proxy.
type TCP struct {
	// Packets were sent on all lanes, and Lost had to be sent again. Either may wrap.
	Packets, Lost uint64
	// Window is the bytes that the control lane may have under way, and Pace the bytes
	// a second to which the kernel would hold it if it paced, or 0.
	Window, Pace uint64
}

// TCP asks the kernel. It reports false once the session has ended.
func (s *Session) TCP() (total TCP, ok bool) {
	for i, l := range s.lanes {
		var lane TCP
		ok = false
		if l.wire.control(func(fd int) { lane, ok = tcpState(fd) }); !ok {
			return TCP{}, false
		}
		total.Packets, total.Lost = total.Packets+lane.Packets, total.Lost+lane.Lost
		if i == 0 {
			total.Window, total.Pace = lane.Window, lane.Pace
		}
	}
	return total, true
}
