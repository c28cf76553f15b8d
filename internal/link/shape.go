package link

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
)

// topicShape is what a receiver must know of a topic before it takes entries. It is
// small enough for a stream's header.
type topicShape struct {
	// Partitions is the count of the topic that the log is a partition of, or 0.
	Partitions int `json:"partitions"`
	// Erasures is how often the topic was deleted everywhere before it was made.
	Erasures uint64 `json:"erasures,omitempty"`
	// Lineage is what a copy inherits.
	Lineage catalog.Lineage `json:"lineage"`
	// Digest covers its schemas, its settings and those of its namespace.
	Digest []byte `json:"digest"`
}

// shapeOf describes a plain topic or a partition for an offer, and reports whether it exists.
func (m *Manager) shapeOf(name names.Topic) (topicShape, bool) {
	c := m.o.Catalog
	base, _ := name.SplitPartition()
	digest := sha256.New()
	// A hash takes any bytes, and the settings are JSON already.
	_ = json.NewEncoder(digest).Encode([]catalog.Shared{c.NamespaceConfig(name.Namespace()).Shared(), c.TopicConfig(base).Shared()})
	for _, ref := range m.o.Schemas.Refs(base) {
		digest.Write(ref.Fingerprint)
	}
	d, erasure := c.Standing(base)
	return topicShape{Partitions: d.Partitions, Lineage: c.LineageOf(d), Erasures: erasure.Counter, Digest: digest.Sum(nil)[:12]}, exists(d)
}

func exists(d catalog.Definition) bool { return (d.Log != 0 || d.Partitions > 0) && !d.Deleting }

// prepare makes an offered topic exist here, with at least the sender's partitions,
// schemas and settings. It asks the sender only if those may differ.
func (p *peer) prepare(ctx context.Context, name names.Topic, theirs topicShape) error {
	m := p.m
	base, index := name.SplitPartition()
	if index >= theirs.Partitions || index < 0 && theirs.Partitions != 0 || !name.Persistent() {
		return fmt.Errorf("malformed offer: %s with %d partitions", name, theirs.Partitions)
	}
	state := topicState{Topic: base, Exists: true, Partitions: theirs.Partitions, Lineage: theirs.Lineage, Erasure: m.o.Catalog.Erasure(base)}
	if ours, _ := m.shapeOf(base); string(ours.Digest) != string(theirs.Digest) || ours.Erasures != theirs.Erasures {
		all, err := Ask[news](ctx, m, p.cluster, OfNamespace(name.Namespace()), pullOp, base)
		if err == nil && (len(all.Topics) != 1 || all.Topics[0].Topic != base) {
			err = fmt.Errorf("%w: it answered for other topics", errProtocol)
		}
		if err == nil {
			err = m.absorbNamespace(ctx, p.cluster, name.Namespace(), all)
		}
		if err != nil {
			return err
		}
		state = all.Topics[0]
	}
	if state.Erasure.Counter != theirs.Erasures || !state.Exists || theirs.Erasures < m.o.Catalog.Erasure(base).Counter {
		m.follower.topicChanged(base)
		return catalog.ErrErased
	}
	if err := m.absorbTopic(ctx, p.cluster, state, true); err != nil {
		return err
	} else if !m.routes(OfTopic(base)).Sends(p.cluster, m.cluster) {
		return fmt.Errorf("%w: from %s to %s", errNotRouted, p.cluster, m.cluster)
	}
	return nil
}

// adoptShape makes a topic exist here with at least the partitions that it has in
// the cluster that sends it.
func (m *Manager) adoptShape(ctx context.Context, from string, theirs topicState) error {
	c, name := m.o.Catalog, theirs.Topic
	for {
		ours, err := c.Partitions(ctx, name)
		switch {
		case errors.Is(err, catalog.ErrNamespaceNotFound) && theirs.clusters() != nil:
			if err := c.ImplyNamespace(ctx, name.Namespace(), catalog.Policies{}); err != nil && !errors.Is(err, catalog.ErrExists) {
				return err
			}
		case errors.Is(err, catalog.ErrTopicNotFound):
			if err := c.CreateCopy(ctx, name, theirs.Partitions, theirs.Settings, theirs.Lineage, theirs.Erasure.Counter); !errors.Is(err, catalog.ErrExists) {
				return err
			}
		case err != nil:
			return err
		case c.Whole(name).Source != "":
			return fmt.Errorf("%w: %s is a shadow topic in %s", errShape, name, m.cluster)
		case (ours == 0) != (theirs.Partitions == 0):
			return fmt.Errorf("%w: %s %s in %s and %s in %s", errShape, name, describeShape(theirs.Partitions), from, describeShape(ours), m.cluster)
		case ours >= theirs.Partitions:
			return nil
		default:
			err := c.GrowTopic(ctx, name, theirs.Partitions)
			// Another stream may have made it larger still.
			if c.Whole(name).Partitions >= theirs.Partitions {
				return nil
			}
			return err
		}
	}
}

func describeShape(partitions int) string {
	if partitions == 0 {
		return "is not partitioned"
	}
	return fmt.Sprintf("has %d partitions", partitions)
}
