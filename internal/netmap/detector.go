package netmap

import "time"

const (
	// probeEvery is the pause between an answer and the next probe.
	probeEvery = 100 * time.Millisecond
	// doubtAfter and absentAfter are the silences, beyond a round trip, that make
	// a node doubtful and absent.
	doubtAfter  = 300 * time.Millisecond
	absentAfter = 900 * time.Millisecond
	// grace is how long a node has for its first answer, which needs a
	// connection. All get it again after this process was paused: their silence
	// then says nothing about them.
	grace = 2500 * time.Millisecond
	// pausedAfter is the gap between two looks that counts as such a pause.
	pausedAfter = 600 * time.Millisecond
)

// contact is the failure detector's state for one other node.
type contact struct {
	report    Report
	roundTrip time.Duration
	trips     trips
	bearings  map[string]Bearing
	toRegions map[string]time.Duration
	unheard   []string
	// heard is the node's last answer to this one, and rumoured its last answer
	// to any that has told us.
	heard, rumoured time.Time
	since           time.Time
	graceUntil      time.Time
}

func newContact(now time.Time) *contact { return &contact{since: now, graceUntil: now.Add(grace)} }

// answered records an answer to a probe that took so long.
func (c *contact) answered(now time.Time, took time.Duration, report Report) {
	// Queues only ever add to a round trip, so believe a low sample at once.
	if c.heard.IsZero() || took < c.roundTrip {
		c.roundTrip = took
	} else {
		c.roundTrip += (min(took, 2*c.roundTrip+time.Millisecond) - c.roundTrip) / 16
	}
	c.heard, c.since, c.report = now, now, report
	if c.graceUntil.After(now) {
		c.graceUntil = now
	}
}

// refused records a failed attempt to connect: the time for that is no longer
// owed.
func (c *contact) refused() {
	if limit := c.since.Add(absentAfter); c.graceUntil.After(limit) {
		c.graceUntil = limit
	}
}

// paused gives the node time to answer again, unless it was already missing.
func (c *contact) paused(lastLook, now time.Time) {
	if !c.judge(Member{}, lastLook).Silent {
		c.graceUntil = now.Add(grace)
	}
}

func (c *contact) judge(member Member, now time.Time) *Node {
	n := &Node{Member: member, Report: c.report, LastHeard: c.since, RoundTrip: c.roundTrip, ToRegions: c.toRegions, Bearings: c.bearings, Unheard: c.unheard}
	within := func(t time.Time, limit time.Duration) bool { return !t.IsZero() && now.Sub(t) < limit+c.roundTrip }
	excused := now.Before(c.graceUntil)
	n.Silent = !excused && !within(c.heard, absentAfter)
	n.Reachable = !n.Silent && !c.heard.IsZero()
	switch {
	// A rumour is older by the time that it takes to get here.
	case within(c.heard, doubtAfter) || within(c.rumoured, doubtAfter+probeEvery):
		n.Presence = Present
	case !n.Silent || within(c.rumoured, absentAfter):
		n.Presence = Doubtful
	default:
		n.Presence = Absent
	}
	return n
}
