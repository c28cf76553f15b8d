package pilot

import (
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// A topic leaves the plan after idleFor without use. Up to maxResting that have had
	// restingEntries stay for restFor, so that they can move ahead of the next day.
	idleFor        = 5 * time.Minute
	maxResting     = 2048
	restingEntries = 10_000
	restFor        = 25 * time.Hour
	// Once the plan has crowdedAt topics, only those with busyEntries a second join it.
	crowdedAt   = 100_000
	busyEntries = 10
)

// ledger is the topics that are planned. It lasts from round to round.
type ledger struct {
	index map[segment.LogID]int
	// topics and accounts go together.
	topics   []navigator.Topic
	accounts []account
}

// account is what the navigator need not know of a topic.
type account struct {
	log   segment.LogID
	owner string
	// measured is the demand in this round, used when there last was any, and entries
	// about how many there have been.
	measured []navigator.Demand
	used     time.Time
	entries  float64
}

func (l *ledger) open(id segment.LogID, name names.Topic, now time.Time) {
	if _, known := l.index[id]; !known {
		l.index[id] = len(l.topics)
		l.topics, l.accounts = append(l.topics, navigator.Topic{Name: string(name), Owner: -1}), append(l.accounts, account{log: id, used: now})
	}
}

// admits reports whether a topic with some demand is to join the plan, after so many others.
func (l *ledger) admits(d navigator.Demand, joining int) bool {
	return len(l.topics)+joining < crowdedAt || d.Published.Entries+d.Consumed.Entries >= busyEntries
}

// drop puts the last topic in the place of another.
func (l *ledger) drop(i int) {
	last := len(l.topics) - 1
	l.index[l.accounts[last].log] = i
	delete(l.index, l.accounts[i].log)
	l.topics[i], l.accounts[i] = l.topics[last], l.accounts[last]
	l.topics, l.accounts = slices.Delete(l.topics, last, last+1), slices.Delete(l.accounts, last, last+1)
}

// enter makes the reports the topics' demand, and drops the topics that are idle, or
// deleted as ownerOf says.
func (l *ledger) enter(now time.Time, chart *navigator.Map, reports []*report, ownerOf func(segment.LogID) (owner string, exists bool)) {
	for i := range l.accounts {
		l.accounts[i].measured = l.accounts[i].measured[:0]
	}
	for _, r := range reports {
		_ = r.each(chart, func(id segment.LogID, d navigator.Demand) { // It was read once when it came.
			if i, known := l.index[id]; known {
				l.accounts[i].add(now, d, r.span)
			}
		})
	}
	nodes := make(map[string]int, len(chart.Nodes))
	for i, n := range chart.Nodes {
		nodes[n.Name] = i + 1
	}
	for i, resting := 0, 0; i < len(l.topics); {
		t, a := &l.topics[i], &l.accounts[i]
		owner, keep := ownerOf(a.log)
		if idle := now.Sub(a.used); keep && idle > idleFor {
			if keep = idle <= restFor && a.entries >= restingEntries && resting < maxResting; keep {
				resting++
			}
		}
		if !keep {
			l.drop(i)
			continue
		}
		if a.owner != "" && a.owner != owner {
			t.Moved = now
		}
		a.owner, t.Owner, t.Demand = owner, nodes[owner]-1, a.measured
		i++
	}
	if len(l.topics) == 0 && cap(l.topics) > 0 {
		*l = ledger{index: map[segment.LogID]int{}}
	}
}

func (a *account) add(now time.Time, d navigator.Demand, span time.Duration) {
	a.used, a.entries = now, a.entries+(d.Published.Entries+d.Consumed.Entries)*span.Seconds()
	a.measured = addDemand(a.measured, d)
}

// addDemand adds to a list that has each region once.
func addDemand(list []navigator.Demand, d navigator.Demand) []navigator.Demand {
	i := slices.IndexFunc(list, func(known navigator.Demand) bool { return known.Region == d.Region })
	if i < 0 {
		return append(list, d)
	}
	list[i].Published, list[i].Consumed = sum(list[i].Published, d.Published), sum(list[i].Consumed, d.Consumed)
	return list
}

func sum(a, b navigator.Rate) navigator.Rate {
	return navigator.Rate{Bytes: a.Bytes + b.Bytes, Entries: a.Entries + b.Entries}
}
