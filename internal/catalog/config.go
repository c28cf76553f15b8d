package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

// The most JSON that one Config may take. Every node keeps all of them in memory.
const (
	maxNamespaceConfig = 512 << 10
	maxTopicConfig     = 64 << 10
)

// Config is what has been set on a namespace or on a topic. One that was read from
// the catalog is shared, and must not be changed.
type Config struct {
	// Version rises with each change.
	Version    Version                 `json:"version,omitzero"`
	Policy     policy.Settings         `json:"policy,omitzero"`
	Properties map[string]string       `json:"properties,omitempty"`
	Grants     map[string]policy.Grant `json:"grants,omitempty"`
	// SubscriptionRoles, on a namespace, keep each subscription of that name to these roles.
	SubscriptionRoles map[string][]string `json:"subscription_roles,omitempty"`
	// AllowedClusters, on a namespace, are those that it may be routed to or from.
	// Empty allows all.
	AllowedClusters []string `json:"allowed_clusters,omitempty"`
	// Rule, on a namespace, is the last Plan with globs that was set in this cluster.
	Rule *Rule `json:"rule,omitempty"`

	// Versions has the last change of each shared setting that was ever set.
	Versions map[string]Version `json:"versions,omitempty"`
	// Overridden has the shared value of each policy that has another one in Policy.
	Overridden map[string]json.RawMessage `json:"overridden,omitempty"`
}

// unconfigured stands in for the Config of a topic that has none.
var unconfigured Config

// Grant replaces a role's rights. None revokes them.
func (c *Config) Grant(role string, rights policy.Grant) {
	if rights == 0 {
		delete(c.Grants, role)
	} else {
		set(&c.Grants, role, rights)
	}
}

// SetSubscriptionRoles replaces the roles that a subscription is kept to. None
// opens it to every consumer.
func (c *Config) SetSubscriptionRoles(subscription string, roles []string) {
	if len(roles) == 0 {
		delete(c.SubscriptionRoles, subscription)
	} else {
		set(&c.SubscriptionRoles, subscription, slices.Compact(slices.Sorted(slices.Values(roles))))
	}
}

// AddProperties sets some properties and keeps the others.
func (c *Config) AddProperties(properties map[string]string) {
	for key, value := range properties {
		set(&c.Properties, key, value)
	}
}

// layOver gives another Config all that people have set in this one.
func (c *Config) layOver(other *Config) error {
	other.Policy = policy.Merge(&other.Policy, &c.Policy)
	other.AddProperties(c.Properties)
	for role, rights := range c.Grants {
		other.Grant(role, rights)
	}
	for subscription, roles := range c.SubscriptionRoles {
		other.SetSubscriptionRoles(subscription, roles)
	}
	other.AllowedClusters = c.AllowedClusters
	return nil
}

func set[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

func (c *Config) check(level policy.Level) error {
	roles := slices.Collect(maps.Keys(c.Grants))
	for subscription, allowed := range c.SubscriptionRoles {
		if err := names.CheckText("subscription", subscription); err != nil {
			return err
		}
		roles = append(roles, allowed...)
	}
	if err := checkRoles(roles); err != nil {
		return err
	}
	limit := maxNamespaceConfig
	if level == policy.OnTopic {
		limit = maxTopicConfig
	}
	if text, err := json.Marshal(c); err != nil {
		return err
	} else if len(text) > limit {
		return fmt.Errorf("%w: policies, properties and permissions would take %d bytes; the limit is %d", ErrPolicy, len(text), limit)
	}
	return c.Policy.Check(level)
}

func checkRoles(roles []string) error {
	for _, role := range roles {
		if err := names.CheckText("role", role); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) next(v Version) Version { return Version{Counter: v.Counter + 1, Cluster: c.cluster} }

// NamespaceConfig returns what is set on a namespace: nothing, if there is none.
func (c *Catalog) NamespaceConfig(ns names.Namespace) *Config {
	item, _ := c.namespaces.Get(string(ns))
	return item.Value.Settings.config()
}

// TopicConfig returns what is set on a topic, or on the one that a partition
// belongs to: nothing, if there is none.
func (c *Catalog) TopicConfig(name names.Topic) *Config {
	if config := c.Whole(name).Config; config != nil {
		return config
	}
	return &unconfigured
}

// ConfigureNamespace changes what is set on a namespace. edit may run more than once.
func (c *Catalog) ConfigureNamespace(ctx context.Context, ns names.Namespace, edit func(*Config) error) error {
	return change(ctx, c.namespaces, string(ns), ErrNamespaceNotFound, func(n *container[Policies]) error {
		expired := n.Settings.Config.expiresSubscriptions()
		if err := c.revise(&n.Settings.Config, policy.OnNamespace, edit); err != nil {
			return err
		} else if !expired && n.Settings.Config.expiresSubscriptions() && n.Settings.Primary != "" {
			return errExpiryWithPrimary
		}
		return n.Settings.checkDurability()
	})
}

// ConfigureTopic changes what is set on a topic, for all its partitions. edit may
// run more than once.
func (c *Catalog) ConfigureTopic(ctx context.Context, name names.Topic, edit func(*Config) error) error {
	if base, index := name.SplitPartition(); index >= 0 {
		return fmt.Errorf("%w: a partition has the settings of its topic; change those of %s", ErrPolicy, base)
	}
	_, err := c.topics.Update(ctx, name.Path(), func(d *Definition, exists bool) error {
		if !exists || d.Deleting {
			return c.missingTopic(ctx, name)
		}
		expired := d.Config.expiresSubscriptions()
		if err := c.revise(&d.Config, policy.OnTopic, edit); err != nil {
			return err
		} else if !expired && d.Config.expiresSubscriptions() && c.onStandby(name) {
			return errExpiryWithPrimary
		}
		return checkApplicable(name, d)
	})
	return err
}

// revise edits a private copy of a Config, which is nil if nothing was ever set.
func (c *Catalog) revise(config **Config, level policy.Level, edit func(*Config) error) error {
	if *config == nil {
		*config = &Config{}
	}
	before := (*config).sharedValues()
	if err := edit(*config); err != nil {
		return err
	}
	(*config).Version = c.next((*config).Version)
	(*config).stamp(before)
	return (*config).check(level)
}

// Grants returns the rights that a role has on a namespace, and on one of its
// topics too if topic is not "". It reads the cache.
func (c *Catalog) Grants(ns names.Namespace, topic names.Topic, role string) policy.Grant {
	rights := c.NamespaceConfig(ns).Grants[role]
	if topic != "" {
		rights |= c.TopicConfig(topic).Grants[role]
	}
	return rights
}

// SubscriptionRoles returns the only roles that may use a subscription of that
// name in a namespace, or none if every consumer may.
func (c *Catalog) SubscriptionRoles(ns names.Namespace, subscription string) []string {
	return c.NamespaceConfig(ns).SubscriptionRoles[subscription]
}

// TopicGrants returns the grants of each topic of a namespace that has some.
func (c *Catalog) TopicGrants(ns names.Namespace) map[names.Topic]map[string]policy.Grant {
	grants := map[names.Topic]map[string]policy.Grant{}
	for path, d := range c.topics.Skim(string(ns) + "/") {
		if config := d.Config; config != nil && len(config.Grants) > 0 {
			grants[names.TopicAt(path)] = config.Grants
		}
	}
	return grants
}

// checkApplicable refuses the policies that could not act on a topic.
func checkApplicable(name names.Topic, d *Definition) error {
	for _, f := range policy.Fields {
		switch {
		case f.Get(&d.Config.Policy) == nil:
		case d.Source != "":
			return fmt.Errorf("%w: %s is a shadow topic, which has the policies of %s", ErrPolicy, name, d.Source)
		case !name.Persistent() && slices.Contains(storagePolicies, f.Name):
			return fmt.Errorf("%w: %s is about stored messages, and %s stores none", ErrPolicy, f.Name, name)
		}
	}
	return nil
}

var storagePolicies = []string{"retention", "ttl", "size_quota", "age_quota", "compaction_threshold", "replication", "replicator_dispatch_rate", "offload_policies"}
