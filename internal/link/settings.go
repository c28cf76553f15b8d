package link

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/schema"
)

// Neighbours tell each other the whole state of a namespace or a topic, never a
// change, and what they are told only ever moves them forward. So news may be
// lost, repeated or late. Settings and erasures go both ways along a route; topics,
// partitions and schemas only the way of the entries.
const (
	pushOp    = "settings.push"
	pullOp    = "settings.pull"
	unknownOp = "settings.unknown"

	parallelNews = 32
	// unknownTimeout is how long setting routes waits for a neighbour's advice.
	unknownTimeout = 3 * time.Second
)

// news is the question of pushOp, and the answer of pullOp.
type news struct {
	// Routes and Settings are the namespace's, if its routes join the two clusters.
	Routes   catalog.Version `json:"routes,omitzero"`
	Settings catalog.Shared  `json:"settings,omitempty"`
	Topics   []topicState    `json:"topics,omitempty"`
}

// topicState is what one cluster tells another of a topic.
type topicState struct {
	Topic      names.Topic     `json:"topic"`
	Exists     bool            `json:"exists,omitempty"`
	LocalOnly  bool            `json:"local_only,omitempty"`
	Partitions int             `json:"partitions,omitempty"`
	Lineage    catalog.Lineage `json:"lineage,omitzero"`
	Settings   catalog.Shared  `json:"settings,omitempty"`
	Schemas    []schema.Ref    `json:"schemas,omitempty"`
	Erasure    catalog.Erasure `json:"erasure,omitzero"`
	// Echo is set if it answers older news, and so needs no answer itself.
	Echo bool `json:"echo,omitempty"`
}

// clusters returns the topic's own list of clusters, or nil.
func (s topicState) clusters() (list *[]string) {
	_ = json.Unmarshal(s.Settings[policy.Replication].Value, &list) // Merging refuses a malformed one.
	return list
}

func adjacent(routes catalog.Policies, a, b string) bool {
	return routes.Sends(a, b) || routes.Sends(b, a)
}

// namespaceNews returns what a cluster may know of a namespace.
func (m *Manager) namespaceNews(to string, ns names.Namespace) news {
	if policies := m.policies(ns); adjacent(policies, m.cluster, to) {
		return news{Routes: policies.RoutesVersion, Settings: m.o.Catalog.NamespaceConfig(ns).Shared()}
	}
	return news{}
}

// stateOf returns what a cluster may know of a topic, and whether that is anything.
func (m *Manager) stateOf(to string, name names.Topic) (s topicState, matters bool) {
	c, routes := m.o.Catalog, m.routes(OfTopic(name))
	s.Topic = name
	joined := adjacent(routes, m.cluster, to)
	d, erasure := c.Standing(name)
	if joined || slices.Contains(erasure.Clusters, to) {
		s.Erasure = erasure
	}
	if exists(d) && d.Source == "" {
		// A cluster that was taken off the topic's list needs to know that much.
		if s.Settings = c.TopicConfig(name).Shared(); !joined {
			s.Settings = s.Settings.Only(policy.Replication)
		}
		if routes.Sends(m.cluster, to) {
			s.Exists, s.LocalOnly, s.Partitions, s.Schemas = true, d.LocalOnly, d.Partitions, m.o.Schemas.Refs(name)
			s.Lineage = c.LineageOf(d)
		}
	}
	return s, s.Exists || len(s.Settings) > 0 || s.Erasure.Counter > 0
}

// checkAsked lets only a neighbour speak of topics, and only inside its grant.
func (m *Manager) checkAsked(ctx context.Context, from string, subject Subject, topics ...names.Topic) error {
	if !slices.Contains(m.Granted(subject.Namespace), from) && !m.policies(subject.Namespace).Routed(m.cluster, from) {
		return fmt.Errorf("%w %.600q", errNotGranted, subject.Namespace)
	}
	for _, name := range topics {
		parsed, err := names.ParseTopic(string(name))
		if _, index := parsed.SplitPartition(); err != nil || parsed != name || index >= 0 || !name.Persistent() || name.IsCoordinator() || name.Namespace() != subject.Namespace {
			return fmt.Errorf("%w: %.600q is no topic of %s", errProtocol, name, subject.Namespace)
		}
	}
	// Another broker may just have made the change that the question follows.
	return m.o.Meta.Sync(ctx)
}

// tellNews answers pullOp.
func (m *Manager) tellNews(ctx context.Context, from string, subject Subject, name names.Topic) (news, error) {
	if err := m.checkAsked(ctx, from, subject, name); err != nil {
		return news{}, err
	}
	n := m.namespaceNews(from, subject.Namespace)
	state, _ := m.stateOf(from, name)
	n.Topics = []topicState{state}
	return n, nil
}

// takeNews answers pushOp. An error has the sender try again.
func (m *Manager) takeNews(ctx context.Context, from string, subject Subject, n news) (struct{}, error) {
	topics := make([]names.Topic, len(n.Topics))
	for i, state := range n.Topics {
		topics[i] = state.Topic
	}
	if err := m.checkAsked(ctx, from, subject, topics...); err != nil {
		return struct{}{}, err
	} else if err := m.absorbNamespace(ctx, from, subject.Namespace, n); err != nil {
		return struct{}{}, err
	}
	var group errgroup.Group
	group.SetLimit(parallelNews)
	for _, theirs := range n.Topics {
		group.Go(func() error {
			err := m.absorbTopic(ctx, from, theirs, false)
			if lasting(err) {
				// The topic's stream meets the same error, and stalls with it by name.
				m.o.Logger.Debug("a topic's settings were not taken", "link", from, "topic", theirs.Topic, "error", err)
				return nil
			}
			ours, _ := m.stateOf(from, theirs.Topic)
			if !theirs.Echo && (ours.Settings.Ahead(theirs.Settings) || ours.Erasure.Counter > theirs.Erasure.Counter) {
				m.follower.echo(from, theirs.Topic)
			}
			return err
		})
	}
	return struct{}{}, group.Wait()
}

// lasting reports whether telling the same news again would not help.
func lasting(err error) bool {
	return slices.ContainsFunc([]error{
		errShape, catalog.ErrShape, catalog.ErrShadow, catalog.ErrPolicy, catalog.ErrTooManyTopics, catalog.ErrTopicNotFound,
		catalog.ErrErased, names.ErrInvalid, schema.ErrFull, schema.ErrInvalid,
	}, func(kind error) bool { return errors.Is(err, kind) })
}

func (m *Manager) absorbNamespace(ctx context.Context, from string, ns names.Namespace, n news) error {
	switch policies := m.policies(ns); {
	case n.Routes.After(policies.RoutesVersion):
		return fmt.Errorf("%w yet: those of %s have not arrived", errNotRouted, from)
	case !adjacent(policies, m.cluster, from):
		return nil
	}
	return m.o.Catalog.MergeNamespace(ctx, ns, n.Settings)
}

// absorbTopic takes what is new in another cluster's state of a topic. If the topic is
// offered, there is a stream for it, so it is made even if it was deleted here.
func (m *Manager) absorbTopic(ctx context.Context, from string, theirs topicState, offered bool) error {
	c, name := m.o.Catalog, theirs.Topic
	switch ours := c.Erasure(name); {
	case theirs.Erasure.Counter > ours.Counter:
		if err := c.Erase(ctx, name, theirs.Erasure); err != nil {
			return err
		}
	case theirs.Erasure.Counter < ours.Counter && (theirs.Exists || slices.Contains(ours.Clusters, from)):
		return nil // It speaks of a topic that is gone.
	}
	routes := m.routes(OfTopic(name))
	if theirs.Settings.Only(policy.Replication).Ahead(c.TopicConfig(name).Shared()) {
		if routes = m.policies(name.Namespace()); theirs.clusters() != nil {
			if len(*theirs.clusters()) > catalog.MaxMesh {
				return fmt.Errorf("%w: %s has too many clusters", catalog.ErrPolicy, name)
			}
			routes.Routes = catalog.Mesh(*theirs.clusters()...)
		}
	}
	incoming := theirs.Exists && routes.Sends(from, m.cluster)
	if d := c.Whole(name); d.Log == 0 && d.Partitions == 0 && !offered {
		if !incoming || theirs.LocalOnly {
			return nil
		} else if _, deleted, err := c.Tombstone(ctx, name); deleted || err != nil {
			return err
		}
	}
	// A topic of another shape is another topic, and gets none of its settings.
	if incoming {
		if err := m.adoptShape(ctx, from, theirs); err != nil {
			return err
		}
	} else if c.Whole(name).Source != "" {
		return nil
	}
	if !adjacent(routes, m.cluster, from) {
		theirs.Settings = theirs.Settings.Only(policy.Replication)
	}
	if err := c.MergeTopic(ctx, name, theirs.Settings); err != nil || !incoming {
		return err
	}
	return m.adoptSchemas(ctx, from, theirs)
}

// Granted lists the clusters whose links reach a namespace.
func (m *Manager) Granted(ns names.Namespace) (clusters []string) {
	for _, item := range m.links.List("") {
		if _, found := slices.BinarySearch(item.Value.Namespaces, ns); found {
			clusters = append(clusters, item.Key)
		}
	}
	return clusters
}

// UnknownTo returns those of the clusters that a neighbour has no link with for a
// namespace. If the neighbour does not answer soon, that is none.
func (m *Manager) UnknownTo(ctx context.Context, neighbour string, ns names.Namespace, clusters []string) []string {
	if len(clusters) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, unknownTimeout)
	defer cancel()
	unknown, _ := Ask[[]string](ctx, m, neighbour, OfNamespace(ns), unknownOp, clusters) // Routes can be set while a link is down.
	return unknown
}

// tellUnknown answers unknownOp.
func (m *Manager) tellUnknown(ctx context.Context, from string, subject Subject, clusters []string) ([]string, error) {
	if err := m.checkAsked(ctx, from, subject); err != nil {
		return nil, err
	}
	granted := m.Granted(subject.Namespace)
	return slices.DeleteFunc(clusters, func(cluster string) bool { return slices.Contains(granted, cluster) }), nil
}
