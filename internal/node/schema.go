package node

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/schema"
)

func (n *Node) openSchemas(ctx context.Context) (err error) {
	n.schemas, err = schema.Open(ctx, n.meta, n.catalog)
	return err
}
