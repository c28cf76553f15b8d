package catalog

import (
	"iter"
	"strings"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// Listed is a topic in a walk over very many, which builds no name unless asked.
type Listed struct {
	// Path is that of names.Topic.
	Path      string
	Namespace names.Namespace
	// Granted says that the topic has grants of its own.
	Granted bool
}

// Name is the topic's full name.
func (l Listed) Name() names.Topic { return names.TopicAt(l.Path) }

// Listing yields the topics of a namespace, or with "" of all, in the order of their
// paths. It leaves out partitions, and the transaction coordinators.
func (c *Catalog) Listing(ns names.Namespace) iter.Seq[Listed] {
	prefix, coordinators := "", names.Coordinators.Path()
	if ns != "" {
		prefix = string(ns) + "/"
	}
	return func(yield func(Listed) bool) {
		for path, d := range c.topics.Skim(prefix) {
			// A path ends as its name does.
			if _, index := names.Topic(path).SplitPartition(); index >= 0 || path == coordinators {
				continue
			}
			tenant := strings.IndexByte(path, '/') + 1
			ns := path[:tenant+strings.IndexByte(path[tenant:], '/')]
			if config := d.Config; !yield(Listed{path, names.Namespace(ns), config != nil && len(config.Grants) > 0}) {
				return
			}
		}
	}
}

// LogsOf yields the log of a plain topic or a partition, or those of a partitioned
// topic's partitions that have been used.
func (c *Catalog) LogsOf(name names.Topic) iter.Seq[segment.LogID] {
	return func(yield func(segment.LogID) bool) {
		if d, plain := c.Cached(name); plain {
			yield(d.Log)
			return
		}
		path := name.Path()
		for item := range c.topics.Walk(strings.TrimSuffix(name.Partition(0).Path(), "0")) {
			if base, index := names.Topic(item.Key).SplitPartition(); index >= 0 && string(base) == path && !yield(item.Value.Log) {
				return
			}
		}
	}
}
