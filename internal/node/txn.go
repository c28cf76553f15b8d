package node

import "github.com/longhaul-mq/longhaul/internal/txn"

func (n *Node) startTransactions() {
	n.txns = txn.Start(txn.Options{
		Broker: n.broker, Catalog: n.catalog, Cluster: n.scheduler, Nodes: n.nodes, Transport: n.transport, Logger: n.logger,
	})
	n.onStop(n.txns.Close)
}
