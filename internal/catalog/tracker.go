package catalog

import (
	"context"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	// defaultsKey is the only key of its table.
	defaultsKey    = "cluster"
	maxDefaultText = 1024
)

// resolver remembers what applies in each namespace, so that all its topics without
// policies of their own share one Effective.
type resolver struct {
	// generation rises after each change of a Config or a default.
	generation atomic.Uint64
	// recent is what a Tracker last found. Others that find the same share it.
	recent atomic.Pointer[tracked]

	mu sync.Mutex
	// These are as of the generation at, or later.
	at         uint64
	settings   *policy.Settings
	defaults   *policy.Effective
	namespaces map[names.Namespace]*policy.Effective
}

// WatchPolicies calls changed after a default, a tenant, or the Config of a namespace
// or a topic may have changed or gone. Trackers have the change by then. changed must
// not block.
func (c *Catalog) WatchPolicies(changed func()) (stop func()) {
	stops := []func(){
		c.defaults.Watch(func(string, meta.Item[policy.Defaults], meta.Item[policy.Defaults]) { changed() }),
		c.tenants.Watch(func(string, meta.Item[container[Tenant]], meta.Item[container[Tenant]]) { changed() }),
		c.WatchNamespaces(func(names.Namespace) { changed() }),
		c.topics.Watch(func(_ string, old, now meta.Item[Definition]) {
			if old.Value.Config != nil || now.Value.Config != nil {
				changed()
			}
		}),
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// resolved returns the resolver, locked and up to date.
func (c *Catalog) resolved() *resolver {
	r := &c.resolver
	r.mu.Lock()
	if now := r.generation.Load(); r.defaults == nil || r.at != now {
		r.at, r.namespaces = now, map[names.Namespace]*policy.Effective{}
		// They were checked when they were set. If a newer node has set one that this
		// does not know, what applied until now stays.
		if settings, err := c.ClusterDefaults().Settings(); err == nil {
			r.settings = settings
		} else if r.settings == nil {
			r.settings = &policy.Settings{}
		}
		r.defaults = unlessEqual(r.defaults, policy.Builtin.With(r.settings))
	}
	return r
}

// unlessEqual keeps a pointer for as long as what it points at stays the same.
func unlessEqual(old, now *policy.Effective) *policy.Effective {
	if old == now || reflect.DeepEqual(old, now) {
		return old
	}
	return now
}

// Defaults returns what applies where no namespace or topic says otherwise.
func (c *Catalog) Defaults() *policy.Effective {
	r := c.resolved()
	defer r.mu.Unlock()
	return r.defaults
}

// DefaultSettings returns the policies that the cluster's defaults set.
func (c *Catalog) DefaultSettings() *policy.Settings {
	r := c.resolved()
	defer r.mu.Unlock()
	return r.settings
}

// NamespacePolicy returns what applies to a namespace's topics that set nothing.
func (c *Catalog) NamespacePolicy(ns names.Namespace) *policy.Effective {
	r := c.resolved()
	defer r.mu.Unlock()
	effective, known := r.namespaces[ns]
	if !known {
		// Only namespaces with policies are remembered: clients may name any.
		if effective = r.defaults.With(&c.NamespaceConfig(ns).Policy); effective != r.defaults {
			r.namespaces[ns] = effective
		}
	}
	return effective
}

// ClusterDefaults returns the defaults that have been set, which must not be changed.
func (c *Catalog) ClusterDefaults() policy.Defaults {
	item, _ := c.defaults.Get(defaultsKey)
	return item.Value
}

// SetDefault sets one of the cluster's defaults, under its name in Pulsar's broker
// configuration. An empty value unsets it.
func (c *Catalog) SetDefault(ctx context.Context, name, value string) error {
	if len(value) > maxDefaultText {
		return fmt.Errorf("%w: the value has %d bytes; the limit is %d", ErrPolicy, len(value), maxDefaultText)
	}
	_, err := c.defaults.Update(ctx, defaultsKey, func(d *policy.Defaults, _ bool) error {
		if value == "" {
			delete(*d, name)
		} else {
			set((*map[string]string)(d), name, value)
		}
		_, err := d.Settings()
		return err
	})
	return err
}

// PolicyOf returns what applies to a topic now.
func (c *Catalog) PolicyOf(name names.Topic) *policy.Effective {
	return c.NamespacePolicy(name.Namespace()).With(&c.TopicConfig(name).Policy)
}

// Tracker follows the policies of one topic.
type Tracker struct {
	catalog *Catalog
	name    names.Topic
	last    atomic.Pointer[tracked]
}

type tracked struct {
	generation uint64
	effective  *policy.Effective
	linked     bool
}

// Track returns a topic's Tracker, which needs no closing.
func (c *Catalog) Track(name names.Topic) *Tracker { return &Tracker{catalog: c, name: name} }

// Get returns what applies now. It takes no lock unless something has changed, and
// returns the same pointer until something that applies to this topic has.
func (t *Tracker) Get() *policy.Effective { return t.current().effective }

// Linked reports, as cheaply as Get, whether the topic has clusters of its own, or its
// namespace has routes or a primary.
func (t *Tracker) Linked() bool { return t.current().linked }

func (t *Tracker) current() *tracked {
	c := t.catalog
	last, generation := t.last.Load(), c.resolver.generation.Load()
	if last != nil && last.generation == generation {
		return last
	}
	own := &c.TopicConfig(t.name).Policy
	policies, _ := c.Policies(t.name.Namespace()) // A namespace that is gone has none.
	now := &tracked{
		generation: generation, effective: c.PolicyOf(t.name),
		linked: own.Replication != nil || len(policies.Routes) > 0 || policies.Primary != "",
	}
	if last != nil {
		now.effective = unlessEqual(last.effective, now.effective)
	}
	if recent := c.resolver.recent.Load(); recent != nil && *recent == *now {
		now = recent
	} else {
		c.resolver.recent.Store(now)
	}
	t.last.Store(now)
	return now
}
