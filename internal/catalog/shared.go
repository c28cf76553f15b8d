package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
)

const (
	// propertiesKey is the one Setting that holds all the properties.
	propertiesKey = "properties"
	// maxCounter is beyond any count of real changes, and far from overflow.
	maxCounter = 1 << 53
)

var (
	unset        = json.RawMessage("null")
	errUnchanged = errors.New("nothing to change")
)

// Shared is the part of a Config that linked clusters have in common: the shared
// policies by name, and the properties. Each is replaced on its own, so changes to
// different ones never conflict.
type Shared map[string]Setting

// Setting is a value, null once it has been unset, and the change that made it.
type Setting struct {
	Version Version         `json:"version"`
	Value   json.RawMessage `json:"value"`
}

// replaces is a total order. Values break ties, because a topic that is deleted and
// made again counts its versions anew.
func (s Setting) replaces(other Setting) bool {
	return s.Version.After(other.Version) || s.Version == other.Version && bytes.Compare(s.Value, other.Value) > 0
}

// Ahead reports whether s has anything that would replace a part of other.
func (s Shared) Ahead(other Shared) bool {
	for key, setting := range s {
		if setting.replaces(other[key]) {
			return true
		}
	}
	return false
}

// Only returns the one setting of that name, if s has it.
func (s Shared) Only(key string) Shared {
	if setting, ok := s[key]; ok {
		return Shared{key: setting}
	}
	return nil
}

// Shared returns what linked clusters are told of a Config.
func (c *Config) Shared() Shared {
	shared := make(Shared, len(c.Versions))
	if len(c.Versions) > 0 {
		values := c.sharedValues()
		for key, version := range c.Versions {
			shared[key] = Setting{version, values[key]}
		}
	}
	return shared
}

func encode(value any) json.RawMessage {
	text, _ := json.Marshal(value) // Policies and properties hold only what JSON can.
	return text
}

func (c *Config) sharedValues() map[string]json.RawMessage {
	values := map[string]json.RawMessage{propertiesKey: unset}
	if len(c.Properties) > 0 {
		values[propertiesKey] = encode(c.Properties)
	}
	for _, f := range policy.Fields {
		if hidden, ok := c.Overridden[f.Name]; ok {
			values[f.Name] = hidden
		} else if f.Shared() {
			values[f.Name] = encode(f.Get(&c.Policy))
		}
	}
	return values
}

// stamp gives the Config's version to the shared values that differ from before.
func (c *Config) stamp(before map[string]json.RawMessage) {
	for key, value := range c.sharedValues() {
		if !bytes.Equal(value, before[key]) {
			set(&c.Versions, key, c.Version)
		}
	}
}

// SetShared sets the value of a policy that all clusters have; null unsets it. It
// does not apply here while the policy is overridden.
func (c *Config) SetShared(f policy.Field, text []byte) error {
	if _, overridden := c.Overridden[f.Name]; !overridden {
		return f.Set(&c.Policy, text)
	}
	var checked policy.Settings
	err := f.Set(&checked, text)
	c.Overridden[f.Name] = encode(f.Get(&checked))
	return err
}

// SetLocal overrides a policy in this cluster alone. null ends that.
func (c *Config) SetLocal(f policy.Field, text []byte) error {
	if !f.Shared() || f.Name == policy.Replication {
		return f.Set(&c.Policy, text)
	}
	shared := c.sharedValues()[f.Name]
	if err := f.Set(&c.Policy, text); err != nil {
		return err
	} else if f.Get(&c.Policy) != nil {
		set(&c.Overridden, f.Name, shared)
		return nil
	}
	delete(c.Overridden, f.Name)
	return f.Set(&c.Policy, shared)
}

// Merge takes the settings that replace the Config's own. Merges give the same
// result in any order, and however often they are repeated.
func (c *Config) Merge(theirs Shared) error {
	ours := c.Shared()
	for key, setting := range theirs {
		if !setting.replaces(ours[key]) {
			continue
		} else if setting.Version.Counter > maxCounter {
			return fmt.Errorf("%w: the version of %.80q is out of range", ErrPolicy, key)
		}
		var err error
		if f, known := policy.FieldNamed(key); known && f.Shared() {
			err = c.SetShared(f, setting.Value)
		} else if key == propertiesKey {
			c.Properties = nil
			err = json.Unmarshal(setting.Value, &c.Properties)
		} else {
			err = errors.New("clusters do not share it")
		}
		if err != nil {
			return fmt.Errorf("%w: %.80q: %s", ErrPolicy, key, err.Error())
		}
		set(&c.Versions, key, setting.Version)
		// The next change here must replace all that has been seen.
		if setting.Version.After(c.Version) {
			c.Version = setting.Version
		}
	}
	return nil
}

func mergeInto(config **Config, level policy.Level, theirs Shared) error {
	if *config == nil {
		*config = &Config{}
	}
	if !theirs.Ahead((*config).Shared()) {
		return errUnchanged
	} else if err := (*config).Merge(theirs); err != nil {
		return err
	}
	return (*config).check(level)
}

func unlessUnchanged(err error) error {
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

// MergeNamespace takes another cluster's settings of a namespace.
func (c *Catalog) MergeNamespace(ctx context.Context, ns names.Namespace, theirs Shared) error {
	if !theirs.Ahead(c.NamespaceConfig(ns).Shared()) {
		return nil
	}
	return unlessUnchanged(change(ctx, c.namespaces, string(ns), ErrNamespaceNotFound, func(n *container[Policies]) error {
		return mergeInto(&n.Settings.Config, policy.OnNamespace, theirs)
	}))
}

// MergeTopic takes another cluster's settings of a topic.
func (c *Catalog) MergeTopic(ctx context.Context, name names.Topic, theirs Shared) error {
	if !theirs.Ahead(c.TopicConfig(name).Shared()) {
		return nil
	}
	_, err := c.topics.Update(ctx, name.Path(), func(d *Definition, exists bool) error {
		if !exists || d.Deleting {
			return c.missingTopic(ctx, name)
		}
		return c.mergeTopic(name, d, theirs)
	})
	return unlessUnchanged(err)
}

func (c *Catalog) mergeTopic(name names.Topic, d *Definition, theirs Shared) error {
	if err := mergeInto(&d.Config, policy.OnTopic, theirs); err != nil {
		return err
	} else if clusters := d.Config.Policy.Replication; clusters != nil && slices.Contains(*clusters, c.cluster) {
		return c.CheckAllowed(name.Namespace(), *clusters)
	}
	return nil
}

// CreateCopy is CreateTopic for a topic of another cluster, with its settings. That
// cluster had counted so many erasures of the name. If this one has counted more,
// the topic is gone, and the error is ErrErased.
func (c *Catalog) CreateCopy(ctx context.Context, name names.Topic, partitions int, theirs Shared, lineage Lineage, erasures uint64) error {
	for {
		last, err := fetch(ctx, c.erasures, name.Path())
		if err != nil {
			return err
		} else if last.Value.Counter > erasures {
			return ErrErased
		}
		err = c.createTopic(ctx, name, partitions, func(d *Definition) error {
			if d.Lineage = &lineage; len(theirs) == 0 {
				return nil
			}
			return unlessUnchanged(c.mergeTopic(name, d, theirs))
		}, c.erasures.At(name.Path(), last.Revision))
		if !errors.Is(err, meta.ErrConflict) {
			return err
		}
	}
}
