package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// maxHighWaters bounds a tombstone. The oldest marks go first.
	maxHighWaters = 1024
	// clockSlack is how far, in seconds, another cluster's clock may be behind.
	clockSlack = 60
)

// HighWater is how many entries of one origin a deleted log held, and their hash.
type HighWater struct {
	Cluster string        `json:"cluster"`
	Log     segment.LogID `json:"log,string"`
	Next    uint64        `json:"next"`
	Hash    uint64        `json:"hash,string"`
}

// Bury leaves a tombstone for a topic or partition that is about to be deleted, so
// that links do not bring the same entries again. It lasts as long as the namespace.
func (c *Catalog) Bury(ctx context.Context, name names.Topic, marks []HighWater) error {
	_, err := c.tombstones.Update(ctx, name.Path(), func(all *[]HighWater, _ bool) error {
		for _, mark := range marks {
			*all = append(slices.DeleteFunc(*all, func(old HighWater) bool { return old.Cluster == mark.Cluster && old.Log == mark.Log }), mark)
		}
		*all = (*all)[max(0, len(*all)-maxHighWaters):]
		return nil
	})
	return err
}

// Tombstone returns what Bury has left for a name, if it has.
func (c *Catalog) Tombstone(ctx context.Context, name names.Topic) (marks []HighWater, found bool, err error) {
	item, err := c.tombstones.Fetch(ctx, name.Path())
	if errors.Is(err, meta.ErrNotFound) {
		return nil, false, nil
	}
	return item.Value, err == nil, err
}

// Erasure is the last request to delete a topic in every cluster. It is kept for
// good, since a cluster that forgot it would obey it a second time.
type Erasure struct {
	// Counter is how many there have been. A topic belongs to its cluster's count.
	Counter uint64 `json:"counter"`
	// Clusters had routes for the topic at the time, At, in Unix seconds. Topics of
	// that name in other clusters, or made later, were not meant.
	Clusters []string `json:"clusters"`
	At       uint32   `json:"at"`
}

// Erasure returns a topic's last Erasure, or the zero one.
func (c *Catalog) Erasure(name names.Topic) Erasure {
	item, _ := c.erasures.Get(name.Path())
	return item.Value
}

// Erased lists the topics of a namespace that have an Erasure.
func (c *Catalog) Erased(ns names.Namespace) (list []names.Topic) {
	for _, item := range c.erasures.List(string(ns) + "/") {
		list = append(list, names.TopicAt(item.Key))
	}
	return list
}

// WatchErasures calls changed for each new Erasure. changed must not block.
func (c *Catalog) WatchErasures(changed func(names.Topic)) (stop func()) {
	return c.erasures.Watch(func(key string, _, _ meta.Item[Erasure]) { changed(names.TopicAt(key)) })
}

// DeleteEverywhere is DeleteTopic for all clusters that the topic's routes name.
// The others follow when links reach them.
func (c *Catalog) DeleteEverywhere(ctx context.Context, name names.Topic) error {
	last, err := fetch(ctx, c.erasures, name.Path())
	if err != nil {
		return err
	}
	policies, err := c.RoutesOf(name)
	if err != nil {
		return err
	}
	clusters := ClustersOf(policies.Routes, c.cluster)
	return c.Erase(ctx, name, Erasure{Counter: last.Value.Counter + 1, Clusters: clusters, At: now()})
}

// Erase records an Erasure that is new here, and in the same commit deletes the
// topic if that was meant.
func (c *Catalog) Erase(ctx context.Context, name names.Topic, e Erasure) error {
	if e.Counter > maxCounter || name.IsCoordinator() {
		return fmt.Errorf("%w: %s cannot be erased with number %d", ErrPolicy, name, e.Counter)
	}
	for key := name.Path(); ; {
		// In this order, a topic that was made after the Erasure is never taken for the old one.
		item, err := fetch(ctx, c.topics, key)
		if err != nil {
			return err
		}
		last, err := fetch(ctx, c.erasures, key)
		if err != nil || last.Value.Counter >= e.Counter {
			return err
		}
		d := item.Value
		if item.Revision != 0 && d.Source == "" && slices.Contains(e.Clusters, c.cluster) && int64(d.Created) <= int64(e.At)+clockSlack {
			err = c.deleteItem(ctx, item, c.erasures.Put(key, e))
		} else {
			_, err = c.store.Commit(ctx, []meta.Guard{c.topics.At(key, item.Revision), c.erasures.At(key, last.Revision)}, c.erasures.Put(key, e))
		}
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}
