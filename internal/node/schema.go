package node

import "context"

func (n *Node) openSchemas(context.Context) error { return nil }
