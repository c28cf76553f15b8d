package catalog

import (
	"context"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// DeleteInactive deletes a plain topic for its owner, which names its open segment.
// It fails with meta.ErrConflict if the topic has since been loaded again, by any
// broker, or has gained a shadow topic.
func (c *Catalog) DeleteInactive(ctx context.Context, name names.Topic, open segment.ID) error {
	item, _ := c.topics.Get(name.Path())
	head, revision := c.logs.Head(open.Log)
	if item.Value.Log != open.Log || len(item.Value.Shadows) > 0 || head.Open == nil || head.Open.ID != open || head.Epoch != open.Epoch {
		return fmt.Errorf("%w: %s has changed", meta.ErrConflict, name)
	}
	ops := append(c.detach(item.Key), c.topics.Remove(item.Key))
	guards := []meta.Guard{c.topics.At(item.Key, item.Revision), c.logs.Unchanged(open.Log, revision)}
	_, err := c.store.Commit(ctx, guards, append(ops, c.logs.Delete(open.Log)...)...)
	return err
}
