package link

// A link's limit is for the whole cluster, and the transport keeps a budget for each
// session. A few times a second each broker measures what its sessions want and tells
// the other brokers. All then divide the limit in the same way.

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/transport"
)

const (
	limitEvery = 250 * time.Millisecond
	// demandLife is how long a broker's word counts.
	demandLife = 2 * time.Second
	// hungry is the demand of a session that would send more if it could.
	hungry = math.MaxInt64
	// All sessions together keep this part of the limit for a start, however idle.
	reserveParts = 32
)

// divide returns the budget for each demand, in bytes per second. A modest demand is
// met, the others share the rest equally, and so do all if some is left then.
func divide(limit int64, demands []int64) []int64 {
	count := int64(len(demands))
	order, budgets := make([]int, count), make([]int64, count)
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(demands[a], demands[b]) })
	left := limit
	for done, i := range order {
		fair := left / (count - int64(done))
		budgets[i] = min(min(demands[i], fair)+limit/(reserveParts*count), fair)
		left -= budgets[i]
	}
	for i := range budgets {
		budgets[i] = max(budgets[i]+left/count, 1)
	}
	return budgets
}

// meter follows what one session sends under a limit.
type meter struct {
	// at is zero until the first measurement.
	at             time.Time
	sent           uint64
	demand, budget int64
}

func (m *meter) measure(now time.Time, sent uint64, waiting bool) {
	if m.demand = hungry; !waiting && !m.at.IsZero() {
		m.demand = int64(1.1 * float64(sent-m.sent) / max(now.Sub(m.at), limitEvery).Seconds())
	}
	m.at, m.sent = now, sent
}

// demands is the request of demandService: one broker's demands, by linked cluster.
type demands struct {
	ByCluster map[string][]int64 `json:"by_cluster"`
	heard     time.Time
}

// limits is what a broker knows of the other brokers' demands.
type limits struct {
	wanted chan struct{}
	mu     sync.Mutex
	others map[string]demands
}

func (l *limits) hear(_ context.Context, session *transport.Session, d demands) (struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if d.heard = time.Now(); l.others == nil {
		l.others = map[string]demands{}
	}
	maps.DeleteFunc(l.others, func(_ string, old demands) bool { return time.Since(old.heard) > demandLife })
	l.others[session.Peer().Node] = d
	return struct{}{}, nil
}

// othersDemands lists the other brokers' demands on a link. One that is up and has not
// spoken is taken to want all that it can get.
func (m *Manager) othersDemands(cluster string) (all []int64) {
	m.limits.mu.Lock()
	defer m.limits.mu.Unlock()
	for _, node := range m.brokers() {
		d := m.limits.others[node.Name]
		if theirs, spoke := d.ByCluster[cluster]; spoke && time.Since(d.heard) < demandLife {
			all = append(all, theirs...)
		} else if node.Name != m.node && !node.Silent {
			all = append(all, hungry)
		}
	}
	return all
}

// shareLimit sets the budgets of the peer's sessions, and returns their demands. It
// needs p.mu.
func (p *peer) shareLimit() (ours []int64) {
	limit, sessions := p.limit.Load(), slices.Collect(maps.Keys(p.sessions))
	for _, session := range sessions {
		if m := &p.sessions[session].meter; limit == 0 {
			*m = meter{}
			session.SetBudget(0)
		} else if m.at.IsZero() {
			ours = append(ours, hungry)
		} else {
			ours = append(ours, m.demand)
		}
	}
	if len(ours) == 0 {
		return nil
	}
	for i, budget := range divide(limit, slices.Concat(ours, p.m.othersDemands(p.cluster)))[:len(ours)] {
		// Each change forgives the session's debt, so small ones are not made.
		if m := &p.sessions[sessions[i]].meter; max(budget-m.budget, m.budget-budget) > budget/64 {
			m.budget = budget
			sessions[i].SetBudget(int(budget))
		}
	}
	return ours
}

// keepLimits has no timer while no link has a limit.
func (m *Manager) keepLimits() {
	for {
		ours := demands{ByCluster: map[string][]int64{}}
		for cluster, p := range *m.peers.Load() {
			p.mu.Lock()
			for session, r := range p.sessions {
				r.meter.measure(time.Now(), session.Stats().SentBytes, p.pump.Waiting(session))
			}
			if wanted := p.shareLimit(); p.limit.Load() > 0 {
				ours.ByCluster[cluster] = wanted
			}
			p.mu.Unlock()
		}
		var next <-chan time.Time
		if len(ours.ByCluster) > 0 {
			next = time.After(limitEvery)
			m.tellDemands(ours)
		}
		select {
		case <-next:
		case <-m.limits.wanted:
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *Manager) tellDemands(ours demands) {
	for _, node := range m.brokers() {
		if node.Name != m.node && node.Reachable {
			m.loop.Go(func() {
				ctx, cancel := context.WithTimeout(m.ctx, demandLife)
				defer cancel()
				if session, err := m.o.Nodes.Session(ctx, node); err == nil {
					// A broker that does not hear this assumes the most.
					_, _ = call[struct{}](ctx, session, demandService, ours)
				}
			})
		}
	}
}
