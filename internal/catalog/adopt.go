package catalog

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// This file mends a catalog that was restored. Nothing else writes to it meanwhile.

// Label is what it takes to give a log its entry in the catalog again.
type Label struct {
	Topic      names.Topic `json:"topic"`
	LedgerBase int64       `json:"ledger_base"`
	Created    uint32      `json:"at,omitempty"`
	// Partitions is the count of the topic that this is a partition of.
	Partitions int `json:"partitions,omitempty"`
	// Lineage is that of the whole topic.
	Lineage *Lineage `json:"lineage,omitempty"`
}

// Label returns that of a plain topic or a partition.
func (c *Catalog) Label(name names.Topic, d Definition) Label {
	label := Label{Topic: name, LedgerBase: d.LedgerBase, Created: d.Created, Lineage: d.Lineage}
	if whole, index := name.SplitPartition(); index >= 0 {
		parent, _ := c.topics.Get(whole.Path())
		label.Partitions, label.Lineage = max(parent.Value.Partitions, index+1), parent.Value.Lineage
	}
	return label
}

// Adopt makes a log the topic that its label names, and returns that name. Of two logs
// with one name the older had been deleted, and is again: the result is empty if that
// is this one. Where it is less clear, the log gets a name of its own beside the other.
// A namespace that has to be made retains everything, since its policies are unknown.
func (c *Catalog) Adopt(ctx context.Context, id segment.LogID, label Label) (names.Topic, error) {
	name := label.Topic
	if err := c.ensureNamespace(ctx, name); err != nil {
		return "", err
	}
	whole, index := name.SplitPartition()
	parent, _ := c.topics.Get(whole.Path())
	holder, _ := c.topics.Get(name.Path())
	d := Definition{Created: label.Created, Lineage: label.Lineage}
	var ops []meta.Op
	// Renew keeps Created, so an equal one is no sign that anyone deleted the topic.
	renewed, newer := holder.Value.Created == label.Created, holder.Value.LedgerBase < label.LedgerBase
	switch {
	case parent.Revision != 0 && (parent.Value.Source != "" || (parent.Value.Partitions > 0) != (index >= 0)),
		holder.Revision != 0 && renewed && !newer:
		var err error
		if name, err = names.ParseTopic(fmt.Sprintf("%s/recovered-%s", name.Namespace(), id)); err != nil {
			return "", err
		}
		index, d.Lineage = -1, nil
	case holder.Revision == 0:
	case !newer:
		_, err := c.store.Commit(ctx, nil, c.logs.Delete(id)...)
		return "", err
	case renewed:
		d, ops = holder.Value, c.logs.Delete(holder.Value.Log)
	default:
		if err := c.remove(ctx, holder, nil); err != nil {
			return "", err
		}
	}
	if index >= 0 {
		if parent.Revision == 0 {
			parent.Value = d
		} else if label.Lineage != nil && label.Lineage.Erasures > c.LineageOf(parent.Value).Erasures {
			parent.Value.Lineage = label.Lineage
		}
		parent.Value.Partitions, parent.Value.Deleting = max(parent.Value.Partitions, label.Partitions), false
		ops, d.Lineage = append(ops, c.topics.Put(whole.Path(), parent.Value)), nil
	}
	d.Log, d.LedgerBase = id, label.LedgerBase
	_, err := c.store.Commit(ctx, nil, append(ops, c.topics.Put(name.Path(), d))...)
	return name, err
}

func (c *Catalog) ensureNamespace(ctx context.Context, of names.Topic) error {
	ns := of.Namespace()
	if _, known := c.namespaces.Get(string(ns)); known || of.IsCoordinator() {
		return nil
	}
	if err := c.CreateTenant(ctx, ns.Tenant(), Tenant{}); err != nil && !errors.Is(err, ErrExists) {
		return err
	}
	// It has no version, so that a linked cluster's settings win over it.
	config := &Config{Policy: policy.Settings{Retention: &policy.RetentionSetting{Minutes: -1, Megabytes: -1}}}
	_, err := c.store.Commit(ctx, nil, c.namespaces.Put(string(ns), container[Policies]{Settings: Policies{Config: config}}))
	return err
}

// Renew gives a topic a new, empty log: a new origin, with higher message ids.
func (c *Catalog) Renew(ctx context.Context, name names.Topic) error {
	item, _ := c.topics.Get(name.Path())
	fresh := c.newLog()
	item.Value.Log, item.Value.LedgerBase = fresh.Log, fresh.LedgerBase
	_, err := c.store.Commit(ctx, nil, c.topics.Put(name.Path(), item.Value))
	return err
}

// ForgetRevisions drops what refers to revisions of the etcd that the catalog came from.
func (c *Catalog) ForgetRevisions(ctx context.Context) error {
	_, err := c.store.Commit(ctx, nil, c.censuses.RemovePrefix(""))
	return err
}
