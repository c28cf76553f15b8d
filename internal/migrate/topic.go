package migrate

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/reach"
)

// topicCopy is the work on a plain or partitioned topic.
type topicCopy struct {
	m    *importer
	name names.Topic
	// partitioned is how the source listed it, and logs are set once it exists here.
	partitioned bool
	logs        []*logCopy
	// withheld are its policies that wait for the last stage.
	withheld settings

	mu sync.Mutex
	// schemas has the number here of each version at the source, or -1 for none.
	schemas       map[int64]int64
	subscriptions map[string]bool
}

func (t *topicCopy) topicName() names.Topic { return t.name }
func (t *topicCopy) progress() int64        { return 0 }

func (m *importer) listTopics(ctx context.Context) ([]*topicCopy, error) {
	// In this order, no partition is listed without its topic.
	path := v2 + "/persistent" + client.OfNamespace(m.Namespace).Path()[len(v2+"/namespaces"):]
	var logs, partitioned []names.Topic
	if err := m.source.get(ctx, path, &logs); err != nil {
		return nil, err
	} else if err := m.source.get(ctx, path+"/partitioned", &partitioned); err != nil {
		return nil, err
	}
	listed := map[names.Topic]bool{}
	for _, name := range partitioned {
		listed[name] = true
	}
	for _, name := range logs {
		if whole, _ := name.SplitPartition(); !listed[whole] {
			listed[name] = false
		}
	}
	var topics []*topicCopy
	for _, name := range slices.Sorted(maps.Keys(listed)) {
		if parsed, err := names.ParseTopic(string(name)); err != nil || parsed != name || name.Namespace() != m.Namespace {
			m.list(m.failures, fmt.Sprintf("%q cannot be the name of a topic in %s here", name, m.Namespace))
		} else if !name.System() {
			if m.topics[name] == nil {
				m.topics[name] = &topicCopy{m: m, name: name, partitioned: listed[name], schemas: map[int64]int64{}, subscriptions: map[string]bool{}}
			}
			topics = append(topics, m.topics[name])
		}
	}
	return topics, nil
}

// sourceService returns the way to the source's brokers.
func (m *importer) sourceService(ctx context.Context, topic names.Topic) (service reach.Service, err error) {
	if service = m.from; service.URL == "" {
		service.URL, err = m.source.serviceURL(ctx, topic)
	}
	return service, err
}

// prepare creates the topic here, or gives it its new partitions.
func (t *topicCopy) prepare(ctx context.Context) error {
	m, subject := t.m, client.OfTopic(t.name)
	var shape client.Partitioning
	var properties map[string]string
	var err error
	if t.partitioned {
		err = m.source.get(ctx, subject.Path()+"/partitions", &shape)
	}
	if err == nil && t.logs == nil {
		err = m.source.get(ctx, subject.Path()+"/properties", &properties)
	}
	logs := shape.Logs(t.name)
	switch {
	case missing(err) || err == nil && t.partitioned && shape.Partitions == 0:
		m.note("%s was deleted from Pulsar during the import", t.name)
		return nil
	case err != nil || len(logs) <= len(t.logs):
		return err
	case properties[client.ShadowSource] != "":
		m.note("%s is a shadow of %s, and was left out", t.name, properties[client.ShadowSource])
		return nil
	}
	if err := t.create(ctx, shape.Partitions); err != nil {
		return err
	}
	if t.logs == nil {
		if err := t.configure(ctx, properties); err != nil {
			return err
		}
		m.count(func(c *Counts) { c.Topics++ })
	}
	for _, name := range logs[len(t.logs):] {
		t.logs = append(t.logs, &logCopy{m: m, topic: t, name: name, acked: map[string]cursor{}})
	}
	return nil
}

func (t *topicCopy) create(ctx context.Context, partitions int) error {
	api := t.m.Longhaul
	if err := api.CreateTopic(ctx, t.name, partitions); !client.HasStatus(err, http.StatusConflict) {
		return err
	}
	switch here, err := api.Partitions(ctx, t.name); {
	case err != nil || here == partitions:
		return err
	case here == 0 || partitions == 0 || here > partitions:
		return finalf("it has %d partitions in Pulsar, and exists here with %d", partitions, here)
	}
	return api.GrowTopic(ctx, t.name, partitions)
}

func (t *topicCopy) configure(ctx context.Context, properties map[string]string) error {
	policies, err := t.m.topicPolicies(ctx, t.name)
	if err != nil {
		return err
	}
	if t.withheld, err = t.m.configure(ctx, client.OfTopic(t.name), policies, properties, t.m.topicGrants[t.name]); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.copySchemas(ctx)
}

func (t *topicCopy) finish(ctx context.Context) error {
	return t.m.setPolicies(ctx, client.OfTopic(t.name), t.withheld)
}

// copySchemas adds the versions that are new, oldest first. The caller holds mu.
func (t *topicCopy) copySchemas(ctx context.Context) error {
	var all client.Schemas
	if err := t.m.source.get(ctx, client.SchemasPath(t.name), &all); err != nil && !missing(err) {
		return err
	}
	for _, s := range all.Versions {
		if _, known := t.schemas[s.Version]; known {
			continue
		}
		here, err := t.m.Longhaul.ImportSchema(ctx, t.name, client.NewSchema{Type: s.Type, Schema: s.Data, Properties: s.Properties})
		if err != nil {
			return fmt.Errorf("version %d of its schema: %w", s.Version, err)
		}
		t.schemas[s.Version] = here
		t.m.count(func(c *Counts) { c.SchemaVersions++ })
	}
	return nil
}

// versions returns what rewrite needs: the number here of a version at the source.
func (t *topicCopy) versions(ctx context.Context) func(int64) (int64, bool, error) {
	return func(version int64) (int64, bool, error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if here, known := t.schemas[version]; known {
			return here, here >= 0, nil
		}
		if err := t.copySchemas(ctx); err != nil {
			return 0, false, err
		}
		here, known := t.schemas[version]
		if !known {
			t.schemas[version] = -1
			t.m.note("%s: Pulsar no longer lists version %d of the schema, so its messages were copied without a version", t.name, version)
		}
		return here, known, nil
	}
}

func (t *topicCopy) countSubscription(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.subscriptions[name] {
		t.subscriptions[name] = true
		t.m.count(func(c *Counts) { c.Subscriptions++ })
	}
}
