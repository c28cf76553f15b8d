package admin

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/netmap"
)

// ownerTimeout is how long `where` waits for an owner's word on its clients.
const ownerTimeout = 2 * time.Second

// addShadows adds to a log's placement what its shadows say of themselves.
func (s *server) addShadows(ctx context.Context, logs logSet, i int, p *client.Placement) {
	p.Shadows = s.Router.Shadows(ctx, logs.sources[i])
	for j := range p.Shadows {
		status := &p.Shadows[j]
		homes := []string{}
		for _, stored := range status.Homes {
			if name, ok := logs.scope.Visible(stored); ok {
				homes = append(homes, name)
			}
		}
		if status.Homes = homes; status.Copy == nil {
			continue
		}
		for _, run := range status.Copy.Trailing {
			// Two shadows of a region find the same copies.
			known := slices.ContainsFunc(p.Trailing, func(r client.Range) bool {
				return r.Regions[0] == status.Region && r.First <= run[0] && *r.Last+1 >= run[1]
			})
			if run[1] > run[0] && !known {
				p.Trailing = append(p.Trailing, client.Range{First: run[0], Last: new(run[1] - 1), Regions: []string{status.Region}})
			}
		}
	}
}

// addSubscriptions adds each subscription's home. If the owner does not answer,
// only those that the shadows dispatch are known.
func (s *server) addSubscriptions(ctx context.Context, v *netmap.View, logs logSet, i int, p *client.Placement) {
	found := map[string]client.SubscriptionPlacement{}
	for _, status := range p.Shadows {
		for _, name := range status.Homes {
			found[name] = client.SubscriptionPlacement{Name: name, Home: ownerNamed(v, status.Node)}
		}
	}
	if owner := v.Node(p.Owner.Node); owner != nil && owner.Reachable {
		ctx, cancel := context.WithTimeout(ctx, ownerTimeout)
		defer cancel()
		stats, err := s.statsAt(ctx, owner, logs, i)
		if err != nil {
			s.Logger.Debug("an owner did not describe its subscriptions", "topic", logs.names[i], "error", err)
		}
		for name, sub := range stats.Subscriptions {
			found[name] = client.SubscriptionPlacement{Name: name, Home: ownerNamed(v, sub.Home), Backlog: &sub.Backlog}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		p.Subscriptions = append(p.Subscriptions, found[name])
	}
}

func (s *server) statsAt(ctx context.Context, owner *netmap.Node, logs logSet, i int) (client.TopicStats, error) {
	if owner.Name != s.Node.Name {
		return s.peer(owner.Name).Stats(ctx, logs.names[i])
	}
	t, err := s.Broker.Open(ctx, logs.sources[i], false)
	if err != nil {
		return client.TopicStats{}, err
	}
	return s.topicStats(t, logs.scope), nil
}

// ownerNamed describes a broker, or is nil without a name.
func ownerNamed(v *netmap.View, node string) *client.Owner {
	if node == "" {
		return nil
	}
	owner := &client.Owner{Node: node, State: netmap.Absent}
	if n := v.Node(node); n != nil {
		owner.Region, owner.State = n.Region, n.Presence
	}
	return owner
}
