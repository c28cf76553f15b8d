package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// MaxShadowTopics is the most shadow topics that one source may have.
const MaxShadowTopics = 256

// ShadowEntry is a source's record of one of its shadow topics. It is written and
// removed together with the shadow topic's own definition.
type ShadowEntry struct {
	Name names.Topic `json:"name"`
	ID   uint64      `json:"id,string"`
	// Listed says that the source lets it be served.
	Listed bool `json:"listed,omitempty"`
}

// ShadowTopic is a read-only name for another topic's log, or for its partitions.
type ShadowTopic struct {
	// Source is the same partition of the source, if Name is a partition.
	Name, Source names.Topic
	// ID tells it from all others, and from earlier ones of its name.
	ID     uint64
	Listed bool
	// Orphaned says that the source has been deleted, whatever has its name now.
	Orphaned bool
}

// Check says why the shadow topic is not served, if it is not.
func (s ShadowTopic) Check() error {
	name, _ := s.Name.SplitPartition()
	source, _ := s.Source.SplitPartition()
	switch {
	case s.Orphaned:
		return fmt.Errorf("%s %w whose source %s has been deleted; delete it too", name, ErrShadow, source)
	case !s.Listed:
		return fmt.Errorf("%s %w that its source %s does not list; add it to the source's shadowTopics", name, ErrShadow, source)
	}
	return nil
}

func (d Definition) shadowIndex(id uint64) int {
	return slices.IndexFunc(d.Shadows, func(e ShadowEntry) bool { return e.ID == id })
}

// HasShadow reports whether a shadow topic of this source exists, listed or not.
func (d Definition) HasShadow(id uint64) bool { return d.shadowIndex(id) >= 0 }

// Whole returns the cached definition of a topic, or of the one that a partition
// belongs to. It is zero if there is none.
func (c *Catalog) Whole(name names.Topic) Definition {
	base, _ := name.SplitPartition()
	item, _ := c.topics.Get(base.Path())
	return item.Value
}

// Refresh brings what the cache has of a topic, and of its source, up to date.
func (c *Catalog) Refresh(ctx context.Context, name names.Topic) error {
	base, _ := name.SplitPartition()
	item, err := fetch(ctx, c.topics, base.Path())
	if err == nil && item.Value.Source != "" {
		_, err = fetch(ctx, c.topics, item.Value.Source.Path())
	}
	return err
}

// ShadowTopic describes a shadow topic or a partition of one, from the cache.
func (c *Catalog) ShadowTopic(name names.Topic) (ShadowTopic, bool) {
	d := c.Whole(name)
	if d.Source == "" {
		return ShadowTopic{}, false
	}
	source := c.Whole(d.Source)
	i := source.shadowIndex(d.ShadowID)
	s := ShadowTopic{Name: name, Source: d.Source, ID: d.ShadowID, Orphaned: i < 0 || source.Deleting}
	s.Listed = !s.Orphaned && source.Shadows[i].Listed
	if _, index := name.SplitPartition(); index >= 0 {
		s.Source = s.Source.Partition(index)
	}
	return s, true
}

// partitionsOf is a definition's partition count. A shadow topic has its source's.
func (c *Catalog) partitionsOf(d Definition) int {
	if d.Source != "" {
		if source := c.Whole(d.Source); source.HasShadow(d.ShadowID) {
			return source.Partitions
		}
	}
	return d.Partitions
}

func noLog(name names.Topic, d Definition) error {
	return fmt.Errorf("%s %w of %s, and has no messages of its own", name, ErrShadow, d.Source)
}

// fetchSource returns a topic that may have shadow topics.
func (c *Catalog) fetchSource(ctx context.Context, name names.Topic) (meta.Item[Definition], error) {
	if name.IsCoordinator() {
		return meta.Item[Definition]{}, ErrReserved
	}
	if base, index := name.SplitPartition(); index >= 0 {
		return meta.Item[Definition]{}, fmt.Errorf("%w: shadow topics belong to all of %s, not to one partition", ErrShape, base)
	}
	item, err := fetch(ctx, c.topics, name.Path())
	switch {
	case err != nil:
	case item.Revision == 0 || item.Value.Deleting:
		err = c.missingTopic(ctx, name)
	case item.Value.Source != "":
		err = fmt.Errorf("%s %w, so it cannot have any; use its source %s", name, ErrShadow, item.Value.Source)
	}
	item.Value.Shadows = slices.Clone(item.Value.Shadows)
	return item, err
}

// CreateShadowTopic adds a shadow topic, which needs as many partitions as its
// source has. It is served once it is listed, which may be from the start.
func (c *Catalog) CreateShadowTopic(ctx context.Context, name, source names.Topic, partitions int, listed bool) error {
	return c.CreateShadowTopicWith(ctx, name, source, partitions, listed, nil)
}

// CreateShadowTopicWith is CreateShadowTopic for one that has properties from the start.
func (c *Catalog) CreateShadowTopicWith(ctx context.Context, name, source names.Topic, partitions int, listed bool, properties map[string]string) error {
	if !name.Persistent() || !source.Persistent() {
		return fmt.Errorf("%w: a shadow topic and its source must both be persistent", ErrShape)
	}
	own := Definition{Source: source, ShadowID: rand.Uint64(), Partitions: partitions, Created: now()}
	if err := cmp.Or(c.checkNew(ctx, name, partitions), c.setFirstProperties(&own, properties)); err != nil {
		return err
	}
	for {
		existing, err := fetch(ctx, c.topics, name.Path())
		from, err2 := c.fetchSource(ctx, source)
		switch err := errors.Join(err, err2); {
		case err != nil:
			return err
		case existing.Revision != 0:
			return fmt.Errorf("%s %w", name, ErrExists)
		case from.Value.Partitions != partitions:
			return fmt.Errorf("%w: %s has %d partitions, so a shadow topic of it cannot have %d", ErrShape, source, from.Value.Partitions, partitions)
		case len(from.Value.Shadows) >= MaxShadowTopics:
			return fmt.Errorf("%w: %s has %d shadow topics, which is the limit", ErrPolicy, source, MaxShadowTopics)
		}
		from.Value.Shadows, from.Value.Shadowed = append(from.Value.Shadows, ShadowEntry{name, own.ShadowID, listed}), true
		guards := []meta.Guard{c.topics.At(name.Path(), 0), c.topics.At(from.Key, from.Revision)}
		err = c.addTopics(ctx, name.Namespace(), max(1, partitions), guards, c.topics.Put(name.Path(), own), c.topics.Put(from.Key, from.Value))
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

// ListShadowTopics replaces the list of a source's shadow topics that are served.
func (c *Catalog) ListShadowTopics(ctx context.Context, source names.Topic, list []names.Topic) error {
	for {
		item, err := c.fetchSource(ctx, source)
		if err != nil {
			return err
		}
		entries := item.Value.Shadows
		for i := range entries {
			entries[i].Listed = false
		}
		for _, name := range list {
			i := slices.IndexFunc(entries, func(e ShadowEntry) bool { return e.Name == name })
			if i < 0 {
				return fmt.Errorf("%w: %s was not created as a shadow topic of %s", ErrPolicy, name, source)
			}
			entries[i].Listed = true
		}
		_, err = c.store.Commit(ctx, []meta.Guard{c.topics.At(item.Key, item.Revision)}, c.topics.Put(item.Key, item.Value))
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}

// removeShadowTopic deletes a shadow topic, and its source's record of it.
func (c *Catalog) removeShadowTopic(ctx context.Context, item meta.Item[Definition]) error {
	source, err := fetch(ctx, c.topics, item.Value.Source.Path())
	if err != nil {
		return err
	}
	guards, ops := []meta.Guard{c.topics.At(item.Key, item.Revision)}, []meta.Op{c.topics.Remove(item.Key)}
	if i := source.Value.shadowIndex(item.Value.ShadowID); i >= 0 {
		source.Value.Shadows = slices.Delete(slices.Clone(source.Value.Shadows), i, i+1)
		guards, ops = append(guards, c.topics.At(source.Key, source.Revision)), append(ops, c.topics.Put(source.Key, source.Value))
	}
	_, err = c.store.Commit(ctx, guards, ops...)
	return err
}

// WatchShadowTopics calls changed when a shadow topic may have been deleted or
// taken off its source's list. changed must not block.
func (c *Catalog) WatchShadowTopics(changed func()) (stop func()) {
	return c.topics.Watch(func(_ string, old, now meta.Item[Definition]) {
		if old.Value.Shadowed || now.Value.Shadowed {
			changed()
		}
	})
}
