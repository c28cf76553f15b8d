package failover

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Reach sums up all topics' raised message ids. Nodes keep it outside etcd, so that
// metadata from before a raise does not bring lower ids back.
type Reach struct {
	// Ledger is the highest that was announced, or that starts a numbering.
	Ledger int64 `json:"ledger"`
	// Serial is the metadata's when any topic's last changed.
	Serial int64 `json:"serial"`
}

// With returns what covers both.
func (r Reach) With(other Reach) Reach {
	return Reach{Ledger: max(r.Ledger, other.Ledger), Serial: max(r.Serial, other.Serial)}
}

// Reach covers every numbering that the Service has seen.
func (s *Service) Reach() Reach {
	s.reachMu.Lock()
	defer s.reachMu.Unlock()
	return s.reach
}

func (s *Service) followReach() {
	note := func(item *meta.Item[numbered]) {
		all, above := item.Value.of(item.Value.Base)
		s.reachMu.Lock()
		defer s.reachMu.Unlock()
		s.reach = s.reach.With(Reach{Ledger: max(int64(all[0]), above), Serial: s.o.Meta.SerialAt(item.Revision)})
	}
	s.numberings.Watch(func(_ string, _, now meta.Item[numbered]) {
		if now.Revision != 0 {
			note(&now)
		}
	})
	for _, item := range s.numberings.List("") {
		note(&item)
	}
}

// Renumber is for a topic that now ends at an offset, and may have lost entries beyond
// it, or numberings that start at up to a ledger. Consumers that saw those ids get higher
// ones from now on. No Service may be running.
func Renumber(ctx context.Context, store *meta.Store, name names.Topic, base topic.Numbering, end uint64, forgotten int64) error {
	_, err := meta.NewTable[numbered](store, numberingsTable).Update(ctx, name.Path(), func(n *numbered, _ bool) error {
		all, _ := n.of(base)
		ledger, _ := max(all[0], topic.Numbering(forgotten)).MessageID(end)
		n.Announced = max(n.Announced, ledger+headroom)
		return nil
	})
	return err
}
