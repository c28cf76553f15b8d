package node

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/failover"
)

func (n *Node) openFailover(ctx context.Context) (err error) {
	n.failover, err = failover.Open(ctx, failover.Options{Meta: n.meta, Catalog: n.catalog, Broker: n.broker, Logger: n.logger})
	n.ids.Store(n.failover)
	return err
}

func (n *Node) startFailover() {
	n.failover.Start(n.links)
	n.onStop(n.failover.Close)
}
