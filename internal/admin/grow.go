package admin

import (
	"context"
	"net/http"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// slice keeps the partitions from one index to just before another.
func (l logSet) slice(from, to int) logSet {
	l.names, l.sources = l.names[from:to], l.sources[from:to]
	return l
}

// grow adds partitions, and gives them the first partition's subscriptions. A
// consumer finds new partitions late, and would otherwise start at their end.
// Asking for the present count finishes a call that failed halfway.
func (s *server) grow(ctx context.Context, name names.Topic, partitions int) error {
	before := s.Catalog.Whole(name).Partitions
	if err := s.Catalog.GrowTopic(ctx, name, partitions); err != nil || !name.Persistent() {
		return err
	}
	logs, err := s.logsOf(ctx, name)
	if err != nil || logs.Partitions < partitions { // deleted and made again meanwhile
		return err
	}
	first, err := s.statsOf(ctx, logs.slice(0, 1))
	if err != nil {
		return err
	}
	if before >= partitions {
		before = 1
	}
	added := logs.slice(before, partitions)
	for sub, model := range first[0].Subscriptions {
		if !model.Durable {
			continue
		}
		start := client.Position{MessageID: client.Earliest, BatchIndex: -1, Properties: model.Properties}
		created := changes{needless: http.StatusConflict}
		if err := s.forEach(ctx, added, action{
			here: func(ctx context.Context, _ int, t *topic.Topic) error {
				return created.note(createCursor(ctx, t, added.scope.Stored(sub), start, model.Replicated))
			},
			there: func(ctx context.Context, i int, owner *client.Client) error {
				return created.note(owner.CreateSubscriptionAt(ctx, added.names[i], sub, start, model.Replicated))
			},
		}); err != nil {
			return err
		}
	}
	return nil
}
