package catalog

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Attach makes another package's metadata go in the same commit as the topic or
// namespace that it belongs to. remove gets the topic's Path or the namespace's
// name, with a slash added. Call it only at start-up.
func (c *Catalog) Attach(remove func(prefix string) []meta.Op) {
	c.attached = append(c.attached, remove)
}

func (c *Catalog) detach(key string) (ops []meta.Op) {
	for _, remove := range c.attached {
		ops = append(ops, remove(key+"/")...)
	}
	return ops
}

// Pin returns a guard under which attached metadata of a topic may be written: that
// the topic is still as it is now, or if it does not exist, that its namespace is.
func (c *Catalog) Pin(ctx context.Context, name names.Topic) (guard meta.Guard, exists bool, err error) {
	base, _ := name.SplitPartition()
	topic, err := fetch(ctx, c.topics, base.Path())
	if err != nil {
		return meta.Guard{}, false, err
	} else if topic.Revision != 0 && !topic.Value.Deleting {
		return c.topics.At(topic.Key, topic.Revision), true, nil
	}
	ns := string(name.Namespace())
	namespace, err := fetch(ctx, c.namespaces, ns)
	if err == nil && (namespace.Revision == 0 || namespace.Value.Deleting) {
		err = missing(ErrNamespaceNotFound, ns)
	}
	return c.namespaces.At(ns, namespace.Revision), false, err
}
