package scheduler

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/log/directory"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Holdings is what still ties a node to the cluster.
type Holdings struct {
	// Topics that it owns, and Segments, open or sealed, that list its store.
	Topics   int `json:"topics"`
	Segments int `json:"segments"`
	// Sole counts the segments that could not be read or recovered without it.
	Sole int `json:"sole"`
}

// Holdings counts what each member holds, by name.
func (s *Scheduler) Holdings(ctx context.Context) (map[string]Holdings, error) {
	return HoldingsIn(ctx, s.catalog.Logs(), s.nodes.View())
}

// HoldingsIn is Holdings for the members of a view.
func HoldingsIn(ctx context.Context, logs *directory.Directory, v *netmap.View) (map[string]Holdings, error) {
	// The heads come first: a segment that is sealed meanwhile is then counted
	// twice, and not missed.
	heads, err := logs.AllHeads(ctx)
	if err != nil {
		return nil, err
	}
	holdings := map[string]Holdings{}
	add := func(s *log.Segment, sole func(segment.StoreID) bool) {
		for _, m := range s.Ensemble {
			if n := v.Store(m.Store); n != nil {
				h := holdings[n.Name]
				if h.Segments++; sole(m.Store) {
					h.Sole++
				}
				holdings[n.Name] = h
			}
		}
	}
	for _, head := range heads {
		if h := holdings[head.Owner]; head.Owner != "" {
			h.Topics++
			holdings[head.Owner] = h
		}
		if open := head.Open; open != nil {
			add(open, func(store segment.StoreID) bool {
				return !open.Fenceable(func(other segment.StoreID) bool { return other != store && v.Store(other) != nil })
			})
		}
	}
	sealed, err := logs.AllSealed(ctx)
	if err != nil {
		return nil, err
	}
	for i := range sealed {
		whole := wholeCopies(v, &sealed[i].Segment)
		add(&sealed[i].Segment, func(store segment.StoreID) bool {
			return sealed[i].Object == nil && len(whole) == 1 && whole[0].Store == store
		})
	}
	return holdings, nil
}
