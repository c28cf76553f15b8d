package catalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// census bounds the number of topics in a namespace that has a limit on them. Each
// creation there rewrites it under a guard, so racing creators cannot pass the
// limit. Deletions leave it alone: it is taken again when it reaches the limit.
type census struct {
	AtMost int `json:"at_most"`
	// Revisions are those of the namespace and of the defaults. Under any others
	// there may have been no limit, and topics may have gone uncounted.
	Revisions [2]int64 `json:"revisions"`
}

// addTopics makes a commit that adds so many topics or partitions to a namespace,
// if that exists and has room. After meta.ErrConflict the caller tries again.
func (c *Catalog) addTopics(ctx context.Context, ns names.Namespace, added int, guards []meta.Guard, ops ...meta.Op) error {
	key := string(ns)
	namespace, err := find(ctx, c.namespaces, key)
	if err == nil && namespace.Value.Deleting {
		namespace, err = fetch(ctx, c.namespaces, key)
	}
	if err != nil {
		return err
	} else if namespace.Revision == 0 || namespace.Value.Deleting {
		return missing(ErrNamespaceNotFound, key)
	}
	defaults, _ := c.defaults.Get(defaultsKey)
	guards = append(guards, c.namespaces.At(key, namespace.Revision))
	if limit := c.Defaults().With(&namespace.Value.Settings.config().Policy).MaxTopics; limit > 0 && added > 0 {
		// Taking turns spares this node's creators from undoing each other's work.
		if err := c.counting.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.counting.Release(1)
		item, err := c.censuses.Fetch(ctx, key)
		if err != nil && !errors.Is(err, meta.ErrNotFound) {
			return err
		}
		count := item.Value
		if revisions := [2]int64{namespace.Revision, defaults.Revision}; count.Revisions != revisions || count.AtMost+added > limit {
			if err := c.store.Sync(ctx); err != nil {
				return err
			}
			count = census{c.countTopics(ns), revisions}
		}
		if count.AtMost += added; count.AtMost > limit {
			return fmt.Errorf("%w: %s may have %d topics and partitions, and this would make %d", ErrTooManyTopics, ns, limit, count.AtMost)
		}
		guards, ops = append(guards, c.censuses.At(key, item.Revision)), append(ops, c.censuses.Put(key, count))
	}
	if _, err = c.store.Commit(ctx, guards, ops...); errors.Is(err, meta.ErrConflict) {
		if _, err := fetch(ctx, c.namespaces, key); err != nil {
			return err
		}
	}
	return err
}

func (c *Catalog) countTopics(ns names.Namespace) (count int) {
	for path, d := range c.topics.Skim(string(ns) + "/") {
		if _, index := names.TopicAt(path).SplitPartition(); index < 0 {
			count += max(1, c.partitionsOf(*d))
		}
	}
	return count
}

// CreateTopic adds a topic with so many partitions, or with 0 a plain one.
func (c *Catalog) CreateTopic(ctx context.Context, name names.Topic, partitions int) error {
	return c.CreateTopicWith(ctx, name, partitions, nil)
}

// CreateTopicWith is CreateTopic for a topic that has properties from the start.
func (c *Catalog) CreateTopicWith(ctx context.Context, name names.Topic, partitions int, properties map[string]string) error {
	return c.createTopic(ctx, name, partitions, func(d *Definition) error { return c.setFirstProperties(d, properties) })
}

// CreateLocalTopic is CreateTopicWith for a topic that links leave alone until it
// has messages.
func (c *Catalog) CreateLocalTopic(ctx context.Context, name names.Topic, partitions int, properties map[string]string) error {
	return c.createTopic(ctx, name, partitions, func(d *Definition) error {
		d.LocalOnly = true
		return c.setFirstProperties(d, properties)
	})
}

func (c *Catalog) createTopic(ctx context.Context, name names.Topic, partitions int, complete func(*Definition) error, also ...meta.Guard) error {
	if err := c.checkNew(ctx, name, partitions); err != nil {
		return err
	}
	definition := Definition{Partitions: partitions, Created: now()}
	if partitions == 0 {
		definition = c.newLog()
	}
	if err := complete(&definition); err != nil {
		return err
	} else if err := c.noteRemade(ctx, name, &definition); err != nil {
		return err
	}
	for key := name.Path(); ; {
		err := c.addTopics(ctx, name.Namespace(), max(1, partitions), append(also, c.topics.At(key, 0)), c.topics.Put(key, definition))
		if !errors.Is(err, meta.ErrConflict) && !errors.Is(err, ErrTooManyTopics) {
			return err
		}
		if existing, err := fetch(ctx, c.topics, key); err != nil {
			return err
		} else if existing.Revision != 0 {
			return fmt.Errorf("%s %w", name, ErrExists)
		}
		if errors.Is(err, ErrTooManyTopics) || len(also) > 0 {
			return err
		}
	}
}

func (c *Catalog) setFirstProperties(d *Definition, properties map[string]string) error {
	if len(properties) == 0 {
		return nil
	}
	return c.revise(&d.Config, policy.OnTopic, func(config *Config) error {
		config.Properties = properties
		return nil
	})
}

// GrowTopic raises a topic's partition count.
func (c *Catalog) GrowTopic(ctx context.Context, name names.Topic, partitions int) error {
	if err := checkPartitions(partitions); err != nil {
		return err
	} else if name.IsCoordinator() && partitions > MaxCoordinators {
		return fmt.Errorf("%w: there may be %d transaction coordinators", ErrShape, MaxCoordinators)
	}
	for {
		item, err := fetch(ctx, c.topics, name.Path())
		d := item.Value
		switch {
		case err != nil:
			return err
		case item.Revision == 0 || d.Deleting:
			return c.missingTopic(ctx, name)
		case d.Source != "" && partitions != c.partitionsOf(d):
			return fmt.Errorf("%s %w, which has the partitions of %s; grow that", name, ErrShadow, d.Source)
		case d.Partitions == 0:
			return fmt.Errorf("%w: %s is not partitioned", ErrShape, name)
		case partitions < d.Partitions:
			return fmt.Errorf("%w: %s has %d partitions and cannot shrink to %d", ErrShape, name, d.Partitions, partitions)
		}
		added := partitions - c.partitionsOf(d)
		d.Partitions = partitions
		err = c.addTopics(ctx, name.Namespace(), added, []meta.Guard{c.topics.At(item.Key, item.Revision)}, c.topics.Put(item.Key, d))
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

// autoCreate makes a topic for its first client, in the shape that its namespace
// asks for. It is no error if the topic exists.
func (c *Catalog) autoCreate(ctx context.Context, name names.Topic) error {
	// Fetching the namespace first keeps a new one's policy from being missed.
	if _, err := find(ctx, c.namespaces, string(name.Namespace())); err != nil {
		return err
	}
	effective := c.NamespacePolicy(name.Namespace())
	if !effective.AutoCreateTopics {
		_, err := c.PartitionsOnUse(ctx, name)
		return err
	}
	if err := c.CreateTopic(ctx, name, effective.AutoPartitions); !errors.Is(err, ErrExists) {
		return err
	}
	return nil
}

// PartitionsOnUse is Partitions for a client that is about to use the topic. One
// that is missing is created now if it is to be partitioned, and counts as plain if
// its first producer or consumer will create it.
func (c *Catalog) PartitionsOnUse(ctx context.Context, name names.Topic) (int, error) {
	partitions, err := c.Partitions(ctx, name)
	if _, index := name.SplitPartition(); index >= 0 || !errors.Is(err, ErrTopicNotFound) {
		return partitions, err
	}
	switch effective := c.NamespacePolicy(name.Namespace()); {
	case !effective.AutoCreateTopics:
		return 0, fmt.Errorf("%w, and %s does not create topics on first use", err, name.Namespace())
	case effective.AutoPartitions == 0:
		return 0, nil
	}
	if err := c.autoCreate(ctx, name); err != nil {
		return 0, err
	}
	return c.Partitions(ctx, name)
}
