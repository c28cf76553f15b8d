package node

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/pilot"
)

func (n *Node) startPilot(ctx context.Context) (err error) {
	n.pilot, err = pilot.Open(ctx, pilot.Options{
		Meta: n.meta, Catalog: n.catalog, Nodes: n.nodes, Scheduler: n.scheduler, Broker: n.broker, Transport: n.transport, Logger: n.logger,
	})
	if err == nil {
		n.background(n.pilot.Run)
	}
	return err
}
