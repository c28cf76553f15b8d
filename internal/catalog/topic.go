package catalog

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// MaxPartitions is the most partitions that one topic may have.
const MaxPartitions = policy.MaxPartitions

// Definition is a topic's entry in the catalog: a log, a number of partitions, or
// a shadow topic. A partition of the second kind gets an entry of its own when it
// is first used.
type Definition struct {
	Log segment.LogID `json:"log,string,omitempty"`
	// LedgerBase is the ledger in the id of the topic's first message. It is the
	// metadata's serial at creation, which is above every ledger of an earlier
	// topic of that name: filling a ledger takes many segments, and each segment
	// takes a revision. To that the cluster's name adds a number below 2^24, so
	// that one cluster's ids are unlikely to mean anything in another.
	LedgerBase int64 `json:"ledger_base,omitempty"`

	Partitions int `json:"partitions,omitempty"`
	// Created is in Unix seconds.
	Created uint32 `json:"at,omitempty"`
	// Lineage is set for a copy, and for a topic that took a deleted one's name.
	Lineage *Lineage `json:"lineage,omitempty"`
	// Deleting is set while the partitions are being deleted.
	Deleting bool `json:"deleting,omitempty"`
	// Shadowed says that it ever had a shadow topic.
	Shadowed bool `json:"shadowed,omitempty"`
	// LocalOnly keeps links from creating the topic elsewhere while it is empty.
	LocalOnly bool `json:"local_only,omitempty"`
	// Config is nil until something is set, and always for a partition.
	Config *Config `json:"config,omitempty"`

	// Source and ShadowID are set for a shadow topic. It has no log, and its
	// Partitions count only once the source is gone.
	Source   names.Topic `json:"source,omitempty"`
	ShadowID uint64      `json:"shadow_id,string,omitempty"`
	// Shadows are a source's shadow topics.
	Shadows []ShadowEntry `json:"shadows,omitempty"`
}

func now() uint32 { return uint32(time.Now().Unix()) }

func (c *Catalog) newLog() Definition {
	spread := int64(crc32.ChecksumIEEE([]byte(c.cluster)) >> 8)
	return Definition{Log: segment.LogID(rand.Uint64() | 1<<63), LedgerBase: c.store.Serial() + 1 + spread, Created: now()}
}

// Cached returns the definition of a plain topic or partition, if this node
// knows of one.
func (c *Catalog) Cached(name names.Topic) (Definition, bool) {
	item, _ := c.topics.Get(name.Path())
	return item.Value, item.Value.Log != 0
}

// Resolve returns the definition of a plain topic or a partition. With create
// it makes a topic that does not exist, if its namespace allows that. A shadow
// topic gives ErrShadow.
func (c *Catalog) Resolve(ctx context.Context, name names.Topic, create bool) (Definition, error) {
	for {
		if definition, ok := c.Cached(name); ok {
			return definition, nil
		}
		var err error
		if _, index := name.SplitPartition(); index >= 0 {
			err = c.createPartition(ctx, name)
		} else if item, known := c.topics.Get(name.Path()); known && c.partitionsOf(item.Value) > 0 {
			return Definition{}, fmt.Errorf("%w: %s has %d partitions; use one of them", ErrShape, name, c.partitionsOf(item.Value))
		} else if item.Value.Source != "" {
			return Definition{}, noLog(name, item.Value)
		} else if create {
			err = c.autoCreate(ctx, name)
		} else {
			_, err = c.Partitions(ctx, name)
		}
		if err != nil {
			return Definition{}, err
		}
	}
}

func (c *Catalog) createPartition(ctx context.Context, name names.Topic) error {
	parent, err := c.parentOf(ctx, name)
	if err != nil {
		return err
	} else if parent.Value.Source != "" {
		return noLog(name, parent.Value)
	}
	guards := []meta.Guard{c.topics.At(parent.Key, parent.Revision), c.topics.At(name.Path(), 0)}
	if _, err = c.store.Commit(ctx, guards, c.topics.Put(name.Path(), c.newLog())); !errors.Is(err, meta.ErrConflict) {
		return err
	}
	_, parentErr := fetch(ctx, c.topics, parent.Key)
	_, err = fetch(ctx, c.topics, name.Path())
	return errors.Join(parentErr, err)
}

// parentOf returns the partitioned topic that a partition belongs to.
func (c *Catalog) parentOf(ctx context.Context, partition names.Topic) (meta.Item[Definition], error) {
	if partition.IsCoordinator() {
		if _, err := c.Coordinators(ctx); err != nil {
			return meta.Item[Definition]{}, err
		}
	}
	base, index := partition.SplitPartition()
	covers := func(item meta.Item[Definition]) bool {
		return index < c.partitionsOf(item.Value) && !item.Value.Deleting
	}
	if item, _ := c.topics.Get(base.Path()); covers(item) {
		return item, nil
	}
	err := c.Refresh(ctx, base)
	item, _ := c.topics.Get(base.Path())
	if err == nil && !covers(item) {
		err = c.missingTopic(ctx, partition)
	}
	return item, err
}

func (c *Catalog) missingTopic(ctx context.Context, name names.Topic) error {
	ns := string(name.Namespace())
	if item, err := find(ctx, c.namespaces, ns); err != nil {
		return err
	} else if item.Revision == 0 {
		return missing(ErrNamespaceNotFound, ns)
	}
	return missing(ErrTopicNotFound, string(name))
}

// Partitions returns a topic's partition count: 0 for a plain topic or for a
// partition.
func (c *Catalog) Partitions(ctx context.Context, name names.Topic) (int, error) {
	if name == names.Coordinators {
		return c.Coordinators(ctx)
	}
	if _, index := name.SplitPartition(); index >= 0 {
		_, err := c.parentOf(ctx, name)
		return 0, err
	}
	item, err := find(ctx, c.topics, name.Path())
	if err == nil && item.Revision == 0 {
		err = c.missingTopic(ctx, name)
	}
	return c.partitionsOf(item.Value), err
}

func checkPartitions(partitions int) error {
	if partitions < 0 || partitions > MaxPartitions {
		return fmt.Errorf("%w: %d partitions; the limit is %d", ErrShape, partitions, MaxPartitions)
	}
	return nil
}

// checkNew refuses a name or a partition count that no new topic can have.
func (c *Catalog) checkNew(ctx context.Context, name names.Topic, partitions int) error {
	if name.IsCoordinator() {
		return ErrReserved
	}
	if err := checkPartitions(partitions); err != nil {
		return err
	}
	if base, index := name.SplitPartition(); index >= 0 {
		if _, err := c.parentOf(ctx, name); err == nil {
			return fmt.Errorf("%s %w", name, ErrExists)
		}
		return fmt.Errorf("%w: %s is the name of a partition; create or grow %s", ErrShape, name, base)
	}
	if partitions == 0 {
		return nil
	}
	_, err := names.ParseTopic(string(name.Partition(MaxPartitions)))
	return err
}

// DeleteTopic removes a topic and its data. If it fails halfway through a
// partitioned topic, calling it again finishes the job.
func (c *Catalog) DeleteTopic(ctx context.Context, name names.Topic) error {
	if name.IsCoordinator() {
		return ErrReserved
	}
	for {
		item, err := fetch(ctx, c.topics, name.Path())
		switch {
		case err != nil:
			return err
		case item.Revision == 0:
			return c.missingTopic(ctx, name)
		case item.Value.Source != "":
			err = c.removeShadowTopic(ctx, item)
		default:
			err = c.deleteItem(ctx, item, nil)
		}
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

// deleteItem removes a topic as it was read, with more operations in the last commit.
// After meta.ErrConflict the caller reads it again.
func (c *Catalog) deleteItem(ctx context.Context, item meta.Item[Definition], guards []meta.Guard, also ...meta.Op) (err error) {
	if item.Value.Partitions > 0 && !item.Value.Deleting {
		item.Value.Deleting = true
		item.Revision, err = c.store.Commit(ctx, []meta.Guard{c.topics.At(item.Key, item.Revision)}, c.topics.Put(item.Key, item.Value))
	}
	if err == nil && item.Value.Partitions > 0 {
		err = c.deletePartitions(ctx, names.TopicAt(item.Key))
	}
	if err != nil {
		return err
	}
	return c.remove(ctx, item, guards, also...)
}

func (c *Catalog) deletePartitions(ctx context.Context, name names.Topic) error {
	items, err := c.topics.Scan(ctx, name.Path())
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(128)
	for _, item := range items {
		if base, index := names.TopicAt(item.Key).SplitPartition(); index >= 0 && base == name {
			group.Go(func() error { return c.remove(ctx, item, nil) })
		}
	}
	return group.Wait()
}

func (c *Catalog) remove(ctx context.Context, item meta.Item[Definition], guards []meta.Guard, also ...meta.Op) error {
	ops := append(also, c.topics.Remove(item.Key))
	if _, index := names.TopicAt(item.Key).SplitPartition(); index < 0 {
		ops = append(ops, c.detach(item.Key)...)
	}
	if item.Value.Log != 0 {
		ops = append(ops, c.logs.Delete(item.Value.Log)...)
	}
	_, err := c.store.Commit(ctx, append(guards, c.topics.At(item.Key, item.Revision)), ops...)
	return err
}

// Topics lists a namespace's plain topics and every partition of the others, of
// the persistent ones only.
func (c *Catalog) Topics(ns names.Namespace) []names.Topic { return c.TopicsIn(ns, names.Persistent) }

// TopicsIn is Topics for one domain, or with "" for both.
func (c *Catalog) TopicsIn(ns names.Namespace, domain string) []names.Topic {
	list := []names.Topic{}
	for path, d := range c.topics.Skim(string(ns) + "/") {
		name := names.TopicAt(path)
		if domain != "" && name.Domain() != domain {
			continue
		}
		if _, index := name.SplitPartition(); index < 0 && d.Partitions == 0 {
			list = append(list, name)
		}
		for i := range c.partitionsOf(*d) {
			list = append(list, name.Partition(i))
		}
	}
	return list
}

// WholeTopics lists a namespace's persistent topics, without their partitions.
func (c *Catalog) WholeTopics(ns names.Namespace) (list []names.Topic) {
	for path := range c.topics.Skim(string(ns) + "/") {
		name := names.TopicAt(path)
		if _, index := name.SplitPartition(); index < 0 && name.Persistent() && !name.IsCoordinator() {
			list = append(list, name)
		}
	}
	return list
}

// EachLog yields every log with the topic or partition that it belongs to, in no order.
func (c *Catalog) EachLog() iter.Seq2[segment.LogID, names.Topic] {
	return func(yield func(segment.LogID, names.Topic) bool) {
		for item := range c.topics.All() {
			if item.Value.Log != 0 && !yield(item.Value.Log, names.TopicAt(item.Key)) {
				return
			}
		}
	}
}

// TopicOf finds the topic or partition that a log belongs to, by looking at them all.
func (c *Catalog) TopicOf(log segment.LogID) names.Topic {
	for id, name := range c.EachLog() {
		if id == log {
			return name
		}
	}
	return ""
}

// PartitionedTopics lists a namespace's partitioned topics, of both domains.
func (c *Catalog) PartitionedTopics(ns names.Namespace) []names.Topic {
	list := []names.Topic{}
	for path, d := range c.topics.Skim(string(ns) + "/") {
		if d.Partitions > 0 {
			list = append(list, names.TopicAt(path))
		}
	}
	return list
}

// WatchTopics calls changed for each topic that is created, changed or deleted,
// and for each partition when it is first used. changed must not block.
func (c *Catalog) WatchTopics(changed func(names.Topic)) (stop func()) {
	return c.topics.Watch(func(key string, _, _ meta.Item[Definition]) { changed(names.TopicAt(key)) })
}
