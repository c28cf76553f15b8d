package schema

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// Latest stands for the highest version number.
const Latest int64 = -1

// Version is a schema in a topic's list.
type Version struct {
	Number int64
	// Time is when it was added, in Unix milliseconds.
	Time int64
	Schema
}

// Registry holds the schemas of a cluster.
type Registry struct {
	store   *meta.Store
	catalog *catalog.Catalog
	heads   *meta.CachedTable[head]
	bodies  *meta.Table[Schema]
	cache   bodyCache
	usage   *usage
}

// Open loads the registry, and has the catalog remove schemas with their topics.
func Open(ctx context.Context, store *meta.Store, c *catalog.Catalog) (*Registry, error) {
	heads, err := meta.NewCachedTable[head](ctx, store, "schemas")
	if err != nil {
		return nil, err
	}
	r := &Registry{store: store, catalog: c, heads: heads, bodies: meta.NewTable[Schema](store, "schema-bodies"), usage: watchUsage(heads)}
	c.Attach(r.removal)
	return r, nil
}

func (r *Registry) removal(prefix string) []meta.Op {
	return []meta.Op{r.heads.RemovePrefix(prefix), r.bodies.RemovePrefix(prefix)}
}

// Get returns one version of a topic's schema, or the Latest.
func (r *Registry) Get(ctx context.Context, name names.Topic, number int64) (found Version, err error) {
	err = r.with(ctx, name, func(l list) error {
		i := slices.IndexFunc(l.Versions, func(s stub) bool { return s.Number == number })
		if number == Latest {
			i = len(l.Versions) - 1
		}
		if len(l.Versions) == 0 {
			return fmt.Errorf("%w: %s has none", ErrNotFound, name)
		} else if i < 0 {
			return fmt.Errorf("%w: %s has no version %d", ErrNotFound, name, number)
		}
		versions, err := r.load(ctx, l, l.Versions[i:i+1])
		if err == nil {
			found = versions[0]
		}
		return err
	})
	return found, err
}

// List returns a topic's versions, oldest first.
func (r *Registry) List(ctx context.Context, name names.Topic) (all []Version, err error) {
	err = r.with(ctx, name, func(l list) error {
		all, err = r.load(ctx, l, l.Versions)
		return err
	})
	return all, err
}

// Find returns the number of the version that a schema is.
func (r *Registry) Find(ctx context.Context, name names.Topic, s Schema) (number int64, err error) {
	p, err := parse(s)
	if err != nil {
		return 0, err
	}
	err = r.with(ctx, name, func(l list) error {
		if number = l.find(p); number < 0 {
			return fmt.Errorf("%w: it is no version of %s", ErrNotFound, name)
		}
		return nil
	})
	return number, err
}

// Strategy names the compatibility strategy that applies to a topic.
func (r *Registry) Strategy(name names.Topic) string {
	return r.catalog.Track(name).Get().SchemaCompatibility
}

// Test says why a schema could not follow a topic's versions, if it could not.
func (r *Registry) Test(ctx context.Context, name names.Topic, s Schema) error {
	p, err := parse(s)
	if err != nil {
		return err
	}
	return r.with(ctx, name, func(l list) error { return r.check(ctx, l, p, strategy(r.Strategy(l.topic))) })
}

func (r *Registry) check(ctx context.Context, l list, next *parsed, s strategy) error {
	others := slices.DeleteFunc(s.scope(l.typed()), func(v stub) bool { return bytes.Equal(v.Fingerprint, next.fingerprint) })
	versions, err := r.load(ctx, l, others)
	for _, v := range slices.Backward(versions) {
		old, err := parse(v.Schema)
		if err == nil {
			err = s.check(old, next)
		}
		if err != nil {
			return fmt.Errorf("%w with version %d of %s under strategy %s: %s", ErrIncompatible, v.Number, l.topic, s, err.Error())
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return err
}

// source says who adds a schema, and so what it must satisfy.
type source uint8

const (
	fromClient source = iota
	fromAdmin
	fromLink
)

// Add returns the number of a schema, which it adds if that is compatible. It is
// for administrators: the topic need not exist, nor allow automatic updates.
func (r *Registry) Add(ctx context.Context, name names.Topic, s Schema) (int64, error) {
	return r.add(ctx, name, s, fromAdmin)
}

// Import is Add without the check for compatibility, for a schema that another
// cluster has accepted. Its number here may differ from its number there.
func (r *Registry) Import(ctx context.Context, name names.Topic, s Schema) (int64, error) {
	return r.add(ctx, name, s, fromLink)
}

func (r *Registry) add(ctx context.Context, name names.Topic, s Schema, from source) (number int64, err error) {
	p, err := parse(s)
	if err != nil {
		return 0, err
	}
	err = r.with(ctx, name, func(l list) error {
		if number = l.find(p); number >= 0 {
			return nil
		}
		number = l.Next
		return r.append(ctx, l, p, from)
	})
	return number, err
}

func (r *Registry) append(ctx context.Context, l list, p *parsed, from source) error {
	size := len(p.Data) + p.propertyBytes()
	if err := l.checkWritable(); err != nil {
		return err
	} else if len(l.Versions) >= MaxVersions || l.bytes()+size > MaxTopicBytes {
		return fmt.Errorf("%w: %s may have %d versions, of %d MiB in all", ErrFull, l.topic, MaxVersions, MaxTopicBytes>>20)
	} else if err := r.store.Sync(ctx); err != nil { // The policies may just have changed.
		return err
	} else if err := r.usage.admit(l.topic.Namespace().Tenant(), size); err != nil {
		return err
	}
	policy := r.catalog.Track(l.topic).Get()
	if from == fromClient && !policy.SchemaAutoUpdate {
		return fmt.Errorf("%w: it is no version of %s, and the namespace does not let clients add any", ErrIncompatible, l.topic)
	}
	if from != fromLink {
		if err := r.check(ctx, l, p, strategy(policy.SchemaCompatibility)); err != nil {
			return err
		}
	}
	pin, exists, err := r.catalog.Pin(ctx, l.topic)
	if err != nil {
		return err
	} else if !exists && from == fromClient {
		return fmt.Errorf("%w: %s", catalog.ErrTopicNotFound, l.topic)
	}
	added := stub{Number: l.Next, ID: rand.Uint64(), Type: p.Type, Fingerprint: p.fingerprint, Size: size, Time: time.Now().UnixMilli()}
	next := head{Next: l.Next + 1, Versions: append(slices.Clip(l.Versions), added), Deleted: l.Deleted}
	r.cache.put(added.ID, p.Schema, size)
	_, err = r.store.Commit(ctx, []meta.Guard{pin, r.heads.At(l.key, l.revision)}, r.heads.Put(l.key, next), r.bodies.Put(l.bodyKey(added), p.Schema))
	return err
}

// Delete removes all of a topic's versions. As in Pulsar, the deletion takes a
// number, which it returns, and later versions count on from there. With force
// nothing is left: they count from 0, and the number returned is -1. A topic that
// is copied never uses a number twice, since other clusters remember what each means.
func (r *Registry) Delete(ctx context.Context, name names.Topic, force bool) (number int64, err error) {
	err = r.with(ctx, name, func(l list) error {
		if err := l.checkWritable(); err != nil {
			return err
		}
		pin, _, err := r.catalog.Pin(ctx, l.topic)
		if err != nil {
			return err
		}
		next, copied := head{Next: l.Next + 1}, r.catalog.EverRouted(l.topic)
		if all := l.fingerprints(); copied {
			next.Deleted = all[max(0, len(all)-MaxVersions):]
		}
		ops := []meta.Op{r.heads.Put(l.key, next), r.bodies.RemovePrefix(l.key)}
		if number = l.Next; force && !copied {
			number, ops = -1, r.removal(l.key)
		} else if err := r.usage.admit(l.topic.Namespace().Tenant(), keyOverhead); err != nil && l.revision == 0 {
			return err
		}
		_, err = r.store.Commit(ctx, []meta.Guard{pin, r.heads.At(l.key, l.revision)}, ops...)
		return err
	})
	return number, err
}
