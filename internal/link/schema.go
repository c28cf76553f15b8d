package link

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/schema"
)

const (
	schemaOp = "settings.schema"
	// noSchema is a version that no topic reaches. It takes the place of one that
	// the sender has deleted, which must not come to mean another schema here.
	noSchema int64 = math.MaxInt64
)

// schemaQuestion asks for one version. The answer is nil if there is none.
type schemaQuestion struct {
	Topic  names.Topic `json:"topic"`
	Number int64       `json:"number"`
}

// localSchema returns this cluster's number for a version of another cluster's
// schema, which it adds here if need be.
func (m *Manager) localSchema(ctx context.Context, cluster string, name names.Topic, theirs int64) (ours int64, err error) {
	if theirs < 0 {
		return theirs, nil // It names no version in either.
	}
	base, _ := name.SplitPartition()
	found, err := Ask[*schema.Schema](ctx, m, cluster, OfNamespace(name.Namespace()), schemaOp, schemaQuestion{base, theirs})
	if err != nil {
		return 0, fmt.Errorf("get version %d of the schema from %s: %w", theirs, cluster, err)
	} else if found == nil {
		return noSchema, nil
	}
	return m.o.Schemas.Import(ctx, base, *found)
}

// tellSchema answers schemaOp.
func (m *Manager) tellSchema(ctx context.Context, from string, subject Subject, q schemaQuestion) (*schema.Schema, error) {
	if err := m.checkAsked(ctx, from, subject, q.Topic); err != nil {
		return nil, err
	}
	// A cluster also fetches entries from their origin, and its own from a destination.
	routes := m.routes(OfTopic(q.Topic))
	if !routes.Sends(m.cluster, from) && !routes.Routed(m.cluster, from) && !routes.Routed(from, m.cluster) || m.o.Catalog.Whole(q.Topic).Source != "" {
		return nil, fmt.Errorf("%w: from %s to %s", errNotRouted, m.cluster, from)
	}
	version, err := m.o.Schemas.Get(ctx, q.Topic, q.Number)
	if errors.Is(err, schema.ErrNotFound) {
		return nil, nil
	}
	return &version.Schema, err
}

// adoptSchemas adds the sender's versions that are not here yet, in its order.
func (m *Manager) adoptSchemas(ctx context.Context, from string, theirs topicState) error {
	for _, ref := range m.o.Schemas.Lacking(theirs.Topic, theirs.Schemas) {
		if _, err := m.localSchema(ctx, from, theirs.Topic, ref.Number); err != nil {
			return err
		}
	}
	return nil
}
