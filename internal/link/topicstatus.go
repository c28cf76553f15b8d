package link

import (
	"cmp"
	"time"

	"github.com/longhaul-mq/longhaul/internal/topic"
)

// TopicStatus is one topic's part of a link.
type TopicStatus struct {
	// Connected says that the link has a session, Since when, and that the topic is
	// not stalled.
	Connected bool
	Since     time.Time
	// Sends and Receives say which ways the topic's namespace is routed.
	Sends, Receives bool
	// LagEntries counts the entries that are known to be unconfirmed, and Lag is the
	// age of the oldest.
	LagEntries uint64
	Lag        time.Duration
}

// TopicStatus reports on the links that carry one of this broker's topics, by cluster.
func (m *Manager) TopicStatus(t *topic.Topic) map[string]TopicStatus {
	all := map[string]TopicStatus{}
	policies := m.routes(OfTopic(t.Name()))
	counts := t.Counts()
	for cluster, p := range *m.peers.Load() {
		s := TopicStatus{Sends: policies.Sends(m.cluster, cluster), Receives: policies.Sends(cluster, m.cluster)}
		if !s.Sends && !s.Receives {
			continue
		}
		p.mu.Lock()
		f := p.flows[t.Name()]
		s.Connected, s.Since = len(p.live) > 0 && p.pausedBy == "" && (f == nil || f.stall == nil), p.since
		if f != nil && f.source != nil && f.source.topic == t {
			if c := &f.source.cursor; c.lag(counts) > 0 {
				now := time.Now().UnixMilli()
				s.LagEntries, s.Lag = c.lag(counts), time.Duration(now-cmp.Or(c.oldest(), now))*time.Millisecond
			}
		}
		p.mu.Unlock()
		all[cluster] = s
	}
	return all
}
