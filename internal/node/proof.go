package node

import "github.com/longhaul-mq/longhaul/internal/proof"

func (n *Node) startProof() {
	n.proof = proof.Start(proof.Options{Meta: n.meta, Catalog: n.catalog, Broker: n.broker, Links: n.links, Nodes: n.nodes, Transport: n.transport})
	n.onStop(n.proof.Close)
}
