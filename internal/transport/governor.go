package transport

import (
	"cmp"
	"time"
)

const (
	// farTrip is the shortest round trip of a path that counts as long.
	farTrip = 10 * time.Millisecond
	// The governor aims for a queue of this part of the round trip, and at least
	// minQueue. It adds the path's jitter, which yielding would not cure.
	queuePart = 10
	minQueue  = 4 * time.Millisecond

	minPeriod      = 100 * time.Millisecond
	pingsPerPeriod = 4
	// liveMemory is how long after the latest live batch bulk is still governed.
	liveMemory = 2 * time.Second
	// Bulk keeps a third of its best rate. A queue that outlasts maxYield at that
	// floor is someone else's, or the path has become longer.
	floorPart = 3
	maxYield  = 2 * time.Second

	// In a period the pace falls by these shares of the queue's excess and of its
	// growth, each taken as a part of the period, but by no more than maxStep. They
	// keep the loop steady though each change shows a period late.
	excessGain, growthGain, maxStep = 0.15, 0.5, 0.1
)

// governor paces bulk while there is live traffic. TCP alone fills the queue at
// a path's narrowest point, and every live message would wait in it. Pings show
// that queue as a longer round trip. The governor does no I/O.
type governor struct {
	pace throttle
	base time.Duration // the round trip without a queue

	lastPing, lastLive time.Time
	// The current period's start, bytes and shortest round trip.
	began      time.Time
	live, bulk int
	shortest   time.Duration

	// jitter is the mean difference between one round trip and the next.
	lastTrip, jitter time.Duration

	// What earlier periods showed.
	queue, yielded time.Duration
	rate, best     float64
	empty          int // periods in a row in which the pace left the path idle
}

func (g *governor) period() time.Duration { return max(2*g.base, minPeriod) }

func (g *governor) applies(now time.Time) bool {
	return g.base >= farTrip && now.Sub(g.lastLive) < liveMemory+g.period()
}

func (g *governor) spend(class Class, bytes int) {
	if class == Live {
		g.live += bytes
		return
	}
	g.bulk += bytes
	g.pace.spend(bytes)
}

// wantsPing is asked whenever bulk is sent.
func (g *governor) wantsPing(now time.Time) bool {
	if !g.applies(now) || now.Sub(g.lastPing) < g.period()/pingsPerPeriod {
		return false
	}
	g.lastPing = now
	return true
}

// timed takes in a ping's round trip.
func (g *governor) timed(now time.Time, trip time.Duration) {
	g.base, g.shortest = min(cmp.Or(g.base, trip), trip), min(cmp.Or(g.shortest, trip), trip)
	g.jitter += (min((trip-cmp.Or(g.lastTrip, trip)).Abs(), g.base/2) - g.jitter) / 16
	g.lastTrip = trip
	length := now.Sub(g.began)
	if length < g.period() {
		return
	}
	if g.live > 0 {
		g.lastLive = now
	}
	if g.applies(now) && now.Sub(g.lastPing) < liveMemory+g.period() {
		g.steer(length)
	} else {
		g.release()
	}
	g.began, g.live, g.bulk, g.shortest = now, 0, 0, 0
}

func (g *governor) release() {
	g.pace, g.queue, g.yielded, g.rate, g.best, g.empty = throttle{}, 0, 0, 0, 0, 0
}

// steer sets the pace after a period of that length.
func (g *governor) steer(length time.Duration) {
	queue, target := g.shortest-g.base, max(g.base/queuePart, minQueue)+g.jitter
	growth, rate, before := queue-g.queue, float64(g.bulk)/length.Seconds(), g.rate
	g.queue, g.rate, g.best = queue, rate, max(g.best, min(rate, before))
	binds := rate > 0.8*g.pace.rate
	switch {
	case g.pace.rate == 0 && queue > 2*target && min(rate, before) > 0:
		g.pace.rate = max(rate+before, g.best) / 2
	case g.pace.rate == 0 || !binds && queue <= target:
		return
	case !binds:
		g.pace.rate = max((rate+before)/2, g.pace.rate*(1-2*maxStep))
	}

	excess := (queue - target).Seconds()
	if g.empty++; queue > target/2 {
		g.empty = 0
	}
	// The longer the path has had room to spare, the more there may be.
	excess *= float64(1 + g.empty/2)
	step := -(excessGain*excess + growthGain*growth.Seconds()) / length.Seconds()
	g.pace.rate *= 1 + max(min(step, maxStep), -maxStep)

	if floor := g.best / floorPart; g.pace.rate > floor {
		g.yielded = 0
	} else if g.pace.rate, g.yielded = floor, g.yielded+length; g.yielded > maxYield {
		g.base = g.shortest
		g.release()
	}
}
