package link

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Bury records what a topic holds of each origin, just before it is deleted. If the
// name is used again, links bring only what comes after that.
func (m *Manager) Bury(ctx context.Context, t *topic.Topic) error {
	marks, err := t.Marks(ctx)
	if err != nil {
		return err
	}
	var waters []catalog.HighWater
	for origin, mark := range marks {
		if mark.Next > 0 {
			waters = append(waters, catalog.HighWater{Cluster: origin.Cluster, Log: origin.Log, Next: mark.Next, Hash: mark.Hash})
		}
	}
	return m.o.Catalog.Bury(ctx, t.Name(), waters)
}

// buried returns how much of an origin a deleted topic of this name held, if any.
func (m *Manager) buried(ctx context.Context, name names.Topic, origin topic.Origin) (topic.Mark, bool, error) {
	waters, _, err := m.o.Catalog.Tombstone(ctx, name)
	for _, w := range waters {
		if w.Cluster == origin.Cluster && w.Log == origin.Log {
			return topic.Mark{Next: w.Next, Hash: w.Hash}, true, nil
		}
	}
	return topic.Mark{}, false, err
}
