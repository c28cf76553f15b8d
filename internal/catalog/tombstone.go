package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

const (
	// maxHighWaters bounds a tombstone. The oldest marks go first.
	maxHighWaters = 1024
	// clockSlack is how far, in seconds, two clusters' clocks may be apart.
	clockSlack = 60
)

// HighWater is how many entries of one origin a deleted log held, and their hash.
type HighWater struct {
	Cluster string        `json:"cluster"`
	Log     segment.LogID `json:"log,string"`
	Next    uint64        `json:"next"`
	Hash    uint64        `json:"hash,string"`
	// Owed lists the destinations that had not confirmed all of this cluster's own
	// entries. That stands until the name's Erasure counts more than Erasures.
	Owed     []string `json:"owed,omitempty"`
	Erasures uint64   `json:"erasures,omitempty"`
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

// Tombstones returns all that Bury has left in a namespace.
func (c *Catalog) Tombstones(ctx context.Context, ns names.Namespace) (map[names.Topic][]HighWater, error) {
	items, err := c.tombstones.Scan(ctx, string(ns)+"/")
	all := make(map[names.Topic][]HighWater, len(items))
	for _, item := range items {
		all[names.TopicAt(item.Key)] = item.Value
	}
	return all, err
}

// Lineage says where and when a topic was first made. Its copies inherit it, so an
// Erasure decides the same for them, however late they are made.
type Lineage struct {
	Cluster string `json:"cluster"`
	// Born is in Unix milliseconds.
	Born int64 `json:"born"`
	// Remade says that its cluster had deleted a topic of that name before.
	Remade bool `json:"remade,omitempty"`
	// Erasures is the Counter of the name's Erasure when the topic was made. The topic
	// says so itself, because a cache may lack that Erasure, and a restore may lose it.
	Erasures uint64 `json:"erasures,omitempty"`
}

// LineageOf returns the Lineage of one of this cluster's topics.
func (c *Catalog) LineageOf(d Definition) Lineage {
	if d.Lineage != nil {
		return *d.Lineage
	}
	return Lineage{Cluster: c.cluster, Born: int64(d.Created) * 1000}
}

// noteRemade gives a Lineage to a new topic whose name has a tombstone or an Erasure.
func (c *Catalog) noteRemade(ctx context.Context, name names.Topic, d *Definition) error {
	if d.Lineage != nil || !c.EverRouted(name) {
		return nil
	}
	_, buried, err := c.Tombstone(ctx, name)
	if err != nil {
		return err
	}
	erasure, err := fetch(ctx, c.erasures, name.Path())
	if buried || erasure.Revision != 0 {
		d.Lineage = &Lineage{Cluster: c.cluster, Born: time.Now().UnixMilli(), Remade: buried, Erasures: erasure.Value.Counter}
	}
	return err
}

// ErrErased is a topic that an Erasure has overtaken.
var ErrErased = errors.New("the topic has been deleted everywhere")

// Erasure is the last request to delete a topic in every cluster. It is kept for
// good, since a cluster that forgot it would obey it a second time.
type Erasure struct {
	// Counter is how many there have been. A topic belongs to its cluster's count.
	Counter uint64 `json:"counter"`
	// Clusters had routes for the topic at the time, At, in Unix seconds. Topics of
	// that name in other clusters, or made later, were not meant.
	Clusters []string `json:"clusters"`
	At       uint32   `json:"at"`
	// By is the cluster that was asked, and Of the topic that it had.
	By string  `json:"by"`
	Of Lineage `json:"of"`
}

// means reports whether a topic must go, which only one made in ignorance of it can.
// Clocks decide only for one that another cluster made on its own, and one that
// replaced a deleted topic has the benefit of their doubt.
func (e Erasure) means(l Lineage) bool {
	switch born := l.Born / 1000; {
	case l == e.Of:
		return true
	case l.Erasures >= e.Counter:
		return false
	case l.Cluster == e.By:
		return true
	case l.Remade:
		return born+clockSlack < int64(e.At)
	default:
		return born <= int64(e.At)
	}
}

// Erasure returns a topic's last Erasure, or the zero one.
func (c *Catalog) Erasure(name names.Topic) Erasure {
	item, _ := c.erasures.Get(name.Path())
	return item.Value
}

// Standing returns the definition of a whole topic, or the zero one, and the Erasure
// that it has outlived. The cache may learn of an Erasure before it learns of the
// deletion in the same commit, so asking Whole and Erasure could pair the two wrongly.
func (c *Catalog) Standing(name names.Topic) (Definition, Erasure) {
	erasure, _ := c.erasures.Get(name.Path())
	item, _ := c.topics.Get(name.Path())
	if item.Revision < erasure.Revision && c.dooms(erasure.Value, item.Value) {
		return Definition{}, erasure.Value
	}
	return item.Value, erasure.Value
}

func (c *Catalog) dooms(e Erasure, d Definition) bool {
	return d.Source == "" && slices.Contains(e.Clusters, c.cluster) && e.means(c.LineageOf(d))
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
	item, err := fetch(ctx, c.topics, name.Path())
	if err != nil {
		return err
	}
	return c.Erase(ctx, name, Erasure{
		Counter: last.Value.Counter + 1, Clusters: ClustersOf(policies.Routes, c.cluster), At: now(),
		By: c.cluster, Of: c.LineageOf(item.Value),
	})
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
		if err != nil {
			return err
		}
		unchanged := []meta.Guard{c.erasures.At(key, last.Revision)}
		switch known := last.Value.Counter >= e.Counter; {
		case known && item.Value.Deleting:
			err = c.deleteItem(ctx, item, nil) // A later Erasure overtook this one halfway.
		case known:
		case item.Revision != 0 && c.dooms(e, item.Value):
			err = c.deleteItem(ctx, item, unchanged, c.erasures.Put(key, e))
		default:
			_, err = c.store.Commit(ctx, append(unchanged, c.topics.At(key, item.Revision)), c.erasures.Put(key, e))
		}
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}
