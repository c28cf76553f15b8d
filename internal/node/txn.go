package node

func (n *Node) startTransactions() {}
