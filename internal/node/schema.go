package node

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/gateway"
	"github.com/longhaul-mq/longhaul/internal/schema"
)

func (n *Node) openSchemas(ctx context.Context) (err error) {
	n.schemas, err = schema.Open(ctx, n.meta, n.catalog)
	return err
}

func (n *Node) newGateway() *gateway.Gateway {
	g := gateway.New(gateway.Options{Router: n.router, Catalog: n.catalog, Schemas: n.schemas, Memory: n.clients, Logger: n.logger})
	n.onClose(g.Close)
	return g
}
