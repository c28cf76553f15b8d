package failover

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Renumber is for a topic that now ends at an offset, and may have lost entries beyond
// it. Consumers that saw their ids get higher ones from now on. No Service may be running.
func Renumber(ctx context.Context, store *meta.Store, name names.Topic, base topic.Numbering, end uint64) error {
	_, err := meta.NewTable[numbered](store, numberingsTable).Update(ctx, name.Path(), func(n *numbered, _ bool) error {
		all, _ := n.of(base)
		ledger, _ := all[0].MessageID(end)
		n.Announced = max(n.Announced, ledger+headroom)
		return nil
	})
	return err
}
