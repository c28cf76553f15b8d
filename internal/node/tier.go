package node

import (
	"github.com/longhaul-mq/longhaul/internal/log/remote"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/tier"
	"github.com/longhaul-mq/longhaul/internal/transport"
)

// startTier starts the node's part in tiering. Only brokers ever reach S3, and the
// first live one by name sweeps for the cluster.
func (n *Node) startTier() {
	stores := remote.New(n.nodes, n.store, transport.Bulk)
	n.onStop(stores.Close)
	n.tier = n.newTier(stores)
	n.background(n.tier.Run)
}

func (n *Node) newTier(stores *remote.Stores) *tier.Service {
	open := n.config.OpenBucket
	if open == nil {
		open = n.config.S3.Open
	}
	return tier.New(tier.Options{
		Meta: n.meta, Catalog: n.catalog, Stores: stores, Cluster: string(n.authority.Fingerprint())[:16], Generation: n.dir.Generation, Open: open,
		Leads: func() bool {
			v := n.nodes.View()
			live := v.Where(func(other *netmap.Node) bool { return other.Has(netmap.Broker) && other.Presence != netmap.Absent })
			return len(live) > 0 && live[0] == v.Self
		},
		Memory: n.config.Memory, Logger: n.logger,
	})
}
