package subscription

// Gauges sums up a topic's subscriptions, in the units of Stats.
type Gauges struct {
	Subscriptions, Consumers int
	Backlog, Delayed         uint64
	Unacked                  int64
	// Behind is how far the durable subscription with the lowest floor is from the end.
	Behind uint64
}

// Gauges costs far less than Stats, because it lists nothing.
func (s *Set) Gauges() (g Gauges) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, end := s.host.Bounds()
	for _, sub := range s.subs {
		sub.mu.Lock()
		stats := sub.loan.complete(sub.stats(nil))
		g.Consumers += len(sub.consumers) + len(stats.Consumers)
		sub.mu.Unlock()
		g.Subscriptions++
		g.Backlog, g.Delayed, g.Unacked = g.Backlog+stats.Backlog, g.Delayed+stats.Delayed, g.Unacked+stats.Unacked
		if stats.Durable && stats.Floor < end {
			g.Behind = max(g.Behind, end-stats.Floor)
		}
	}
	return g
}
