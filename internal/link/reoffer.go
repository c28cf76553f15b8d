package link

// An idle stream does not notice that its receiver has deleted the topic, and that is
// meant: the topic stays away until there is something new. But a cluster behind that
// receiver, or a failover, may still wait for it. Then the topic is offered again.

import (
	"context"
	"errors"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const opReoffer = "link.reoffer"

// pathTo lists the clusters that an origin's entries pass, from the origin to a
// destination. It is empty if there is no such route.
func pathTo(routes catalog.Policies, origin, destination string) []string {
	path := []string{destination}
	for path[0] != origin {
		at := slices.IndexFunc(routes.Routes, func(r catalog.Route) bool { return r.From == origin && r.To == path[0] })
		if at < 0 || len(path) > len(routes.Routes) {
			return nil
		}
		path = slices.Insert(path, 0, routes.Routes[at].Upstream())
	}
	return path
}

// Reoffer is for one of this broker's topics whose entries do not show up at a
// destination. If a cluster on the way has deleted the topic, that brings it back.
// It does no harm otherwise.
func (m *Manager) Reoffer(ctx context.Context, t *topic.Topic, destination string) error {
	marks, err := t.Marks(ctx)
	if err != nil {
		return err
	}
	return m.reoffer(ctx, t.Name(), destination, &goal{counts: countsOf(marks, m.cluster)})
}

// reoffer finds the first cluster on the way that is short of a goal, and has the one
// before it start its stream again.
func (m *Manager) reoffer(ctx context.Context, name names.Topic, destination string, g *goal) error {
	subject := OfTopic(name)
	path := pathTo(m.routes(subject), m.cluster, destination)
	for i := 1; i < len(path); i++ {
		// A cluster that lacks the topic answers with an error.
		theirs, err := Ask[map[segment.LogID]uint64](ctx, m, path[i], subject, opCounts, struct{}{})
		if errors.Is(err, ErrNoPath) {
			return err
		} else if err != nil || !g.metBy(theirs) {
			_, err = Ask[struct{}](ctx, m, path[i-1], subject, opReoffer, path[i])
			return err
		}
	}
	return nil
}

// answerReoffer restarts a topic's stream to a neighbour if it is idle. A busy one
// finds out for itself.
func (m *Manager) answerReoffer(_ context.Context, _ string, subject Subject, to string) (struct{}, error) {
	if p := (*m.peers.Load())[to]; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if f := p.flows[subject.Topic]; f != nil && f.attempt != nil && f.attempt.sender != nil && f.source.cursor.oldest() == 0 && !f.source.cursor.awaiting() {
			f.interrupt()
			p.schedule(f, routine)
		}
	}
	return struct{}{}, nil
}
