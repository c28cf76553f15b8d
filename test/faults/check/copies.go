package check

import (
	"maps"
	"slices"
)

// CompareCopies judges the final logs of linked clusters, by cluster. Each producer
// is named after the cluster that it sent to, which is its messages' origin. A cluster
// must hold, once and in order, all that an origin routed to it holds, and no others.
// Ids differ between clusters, and are not compared.
func (l *Log) CompareCopies(copies map[string][]Message, routed func(origin, cluster string) bool) {
	c := l.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	clusters, held := slices.Sorted(maps.Keys(copies)), map[string][]bool{}
	for _, cluster := range clusters {
		held[cluster] = make([]bool, len(l.sent))
		highest := make([]int, len(l.producers))
		for _, m := range copies[cluster] {
			index, ok := l.identify(m, cluster)
			if !ok {
				continue
			}
			s := &l.sent[index]
			switch origin := l.producers[s.producer].name; {
			case origin != cluster && !routed(origin, cluster):
				c.report(Strayed, "%s is in %s", l.describe(index), cluster)
			case held[cluster][index]:
				c.report(Duplicated, "%s is in %s again, at %v", l.describe(index), cluster, m.ID)
			case s.sequence < highest[s.producer]:
				c.report(Reordered, "%s follows its message %d in %s", l.describe(index), highest[s.producer], cluster)
			}
			held[cluster][index], highest[s.producer] = true, max(highest[s.producer], s.sequence)
		}
	}
	for index, s := range l.sent {
		origin := l.producers[s.producer].name
		stored := held[origin][index]
		for _, cluster := range clusters {
			switch has := held[cluster][index]; {
			case !has && (s.acked || stored) && (cluster == origin || routed(origin, cluster)):
				c.report(Lost, "%s is not in %s", l.describe(index), cluster)
			case has && !stored:
				c.report(Vanished, "%s is in %s, and not at its origin", l.describe(index), cluster)
			}
		}
	}
}
