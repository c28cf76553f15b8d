package netmap

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	surveyEvery = time.Second
	// A node that was paused for this share of a period, or whose processors are this
	// busy, may itself be why data reaches it late.
	pausedShare, busyShare = 0.25, 0.9
	// flowSlack is a change in bytes a second that is not worth telling.
	flowSlack = 2 << 10
)

// survey is what this node measures of its traffic with another region.
type survey struct {
	published Bearing
	losses    losses
	// The rest is used only by the region's surveyor.
	width  width
	trains timetable
}

// odometer is a session's totals.
type odometer struct {
	transport.Stats
	transport.TCP
}

// period is what the sessions with one region did between two surveys.
type period struct {
	received, packets, lost uint64
	backlogged              bool
}

// PeerTraffic is the bytes a second that this node exchanges with other nodes, of
// any cluster.
func (m *Map) PeerTraffic() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peerTraffic
}

// bearings brings the round trips up to date, and returns all that is measured. The
// caller holds the mutex.
func (m *Map) bearings(v *View) map[string]Bearing {
	trips, heard := map[string]shortest{}, map[string]bool{}
	for _, n := range v.Nodes {
		if n.Region == v.Self.Region {
			continue
		}
		best := trips[n.Region]
		if t := &m.peers[n.Name].trips; n.Reachable {
			best.offer(t.estimate(), t.rough())
		}
		trips[n.Region], heard[n.Region] = best, heard[n.Region] || !n.Silent
	}
	bearings := make(map[string]Bearing, len(trips))
	for region, best := range trips {
		if m.surveys[region] == nil {
			m.surveys[region] = &survey{}
		}
		b := &m.surveys[region].published
		b.RoundTrip, b.Rough, b.Cut = steady(b.RoundTrip, best.trip, time.Millisecond), best.rough, !heard[region]
		bearings[region] = *b
	}
	for region := range m.surveys {
		if _, ok := trips[region]; !ok {
			delete(m.surveys, region)
		}
	}
	return bearings
}

func (m *Map) keepSurveying() {
	ticker := time.NewTicker(surveyEvery)
	defer ticker.Stop()
	var odometers map[*transport.Session]odometer
	last, stalled := time.Now(), m.options.Pulse.Stalled()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		v, now, stalledNow := m.View(), time.Now(), m.options.Pulse.Stalled()
		seconds := now.Sub(last).Seconds()
		if seconds < surveyEvery.Seconds()/2 {
			continue // The tick before was late.
		}
		keptUp := (stalledNow-stalled).Seconds() < pausedShare*seconds && v.Self.CPU < busyShare
		periods, bytes, next := readSessions(v, m.options.Transport.Sessions(), odometers)
		odometers, last, stalled = next, now, stalledNow

		m.mu.Lock()
		m.peerTraffic = float64(bytes) / seconds
		for region, s := range m.surveys {
			p := periods[region]
			s.count(p, seconds, keptUp)
			m.gaugeWidth(v, region, s, float64(p.received)/seconds, now)
		}
		m.mu.Unlock()
	}
}

// readSessions returns what has passed since the odometers were read, by region and in
// all, and their new readings.
func readSessions(v *View, sessions []*transport.Session, before map[*transport.Session]odometer) (map[string]period, uint64, map[*transport.Session]odometer) {
	periods, bytes, after := map[string]period{}, uint64(0), make(map[*transport.Session]odometer, len(sessions))
	for _, session := range sessions {
		was, is := before[session], odometer{Stats: session.Stats()}
		bytes += is.SentBytes - was.SentBytes + is.ReceivedBytes - was.ReceivedBytes
		if n := v.Node(session.Peer().Node); session.Peer().Own && n != nil && n.Region != v.Self.Region {
			is.TCP, _ = session.TCP() // One that has just ended counts nothing.
			p := periods[n.Region]
			p.received, p.backlogged = p.received+is.ReceivedBytes-was.ReceivedBytes, p.backlogged || is.Backlogged
			// What is resent to a node that has died says nothing of the path.
			if n.Presence == Present && n.Reachable && is.Packets >= was.Packets {
				p.packets, p.lost = p.packets+is.Packets-was.Packets, p.lost+is.Lost-min(was.Lost, is.Lost)
			}
			periods[n.Region] = p
		}
		after[session] = is
	}
	return periods, bytes, after
}

func (s *survey) count(p period, seconds float64, keptUp bool) {
	b := &s.published
	s.losses.counted(p.packets, p.lost)
	loss, known := s.losses.estimate()
	b.Loss, b.LossKnown = steady(b.Loss, loss, 0.002), known
	b.Inflow, b.Full = steady(b.Inflow, math.Round(float64(p.received)/seconds), flowSlack), p.backlogged && keptUp
}

// gaugeWidth estimates the bandwidth from a region, if this node is the surveyor. The
// caller holds the mutex.
func (m *Map) gaugeWidth(v *View, region string, s *survey, inflow float64, now time.Time) {
	if surveyor(v, v.Self.Region, region) != v.Self {
		s.width, s.published.Bandwidth = width{}, 0
		return
	}
	full := s.published.Full
	for _, n := range v.Nodes {
		if n != v.Self && n.Region == v.Self.Region && n.Reachable {
			inflow, full = inflow+n.Bearings[region].Inflow, full || n.Bearings[region].Full
		}
	}
	s.width.flowed(now, inflow, full)
	s.published.Bandwidth = steady(s.published.Bandwidth, s.width.estimate(now), 0)

	// On a full path a train would show only its own share.
	from := surveyor(v, region, v.Self.Region)
	if from == nil || full || m.ctx.Err() != nil || !s.trains.departs(now, len(s.width.dissent) > 0) {
		return
	}
	m.work.Go(func() {
		if rate, ok := m.timeTrain(m.ctx, from); ok {
			m.mu.Lock()
			defer m.mu.Unlock()
			s.width.timed(time.Now(), rate)
		}
	})
}

// surveyor is the one node of a region that sends and times trains to and from
// another, so that their cost does not grow with the cluster. It is the first by name,
// unless that is starved and another is not. It is nil if none can.
func surveyor(v *View, region, other string) *Node {
	nodes := v.Where(func(n *Node) bool { return n.Region == region && n.Reachable && !n.Bearings[other].Cut })
	if len(nodes) == 0 {
		return nil
	}
	return slices.MinFunc(nodes, func(a, b *Node) int { return cmp.Compare(math.Round(a.Starved), math.Round(b.Starved)) })
}
