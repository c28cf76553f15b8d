package admin

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) compactionRoutes() []route {
	return []route{
		handle("PUT "+topicPath+"/compaction", auth.Administer, onTopic(s.compact)),
		handle("GET "+topicPath+"/compaction", auth.Lookup, onTopic(s.getCompaction)),
	}
}

func (s *server) compact(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.ownLogs(r.Context(), name)
	if err != nil {
		return nil, err
	}
	return nil, s.forEach(r.Context(), logs, action{
		here: func(_ context.Context, _ int, t *topic.Topic) error {
			switch err := t.Compact(); {
			case errors.Is(err, topic.ErrCompacting):
				return refuse(catalog.ErrExists, "%v", err)
			case errors.Is(err, topic.ErrNotAllowed):
				return refuse(errWrongKind, "%v", err)
			default:
				return err
			}
		},
		there: func(ctx context.Context, i int, owner *client.Client) error { return owner.Compact(ctx, logs.names[i]) },
	})
}

// getCompaction answers for a partitioned topic with the partition that is furthest from success.
func (s *server) getCompaction(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.ownLogs(r.Context(), name)
	if err != nil {
		return nil, err
	}
	all := make([]client.Compaction, len(logs.names))
	if err := s.forEach(r.Context(), logs, action{
		repeatable: true,
		here: func(_ context.Context, i int, t *topic.Topic) error {
			all[i] = compactionOf(t)
			return nil
		},
		there: func(ctx context.Context, i int, owner *client.Client) (err error) {
			all[i], err = owner.Compaction(ctx, logs.names[i])
			return err
		},
	}); err != nil {
		return nil, err
	}
	order := []string{client.CompactionRunning, client.CompactionError, client.CompactionNotRun, client.CompactionSuccess}
	return slices.MinFunc(all, func(a, b client.Compaction) int { return slices.Index(order, a.Status) - slices.Index(order, b.Status) }), nil
}

func compactionOf(t *topic.Topic) client.Compaction {
	switch c := t.Compaction(); {
	case c.Running:
		return client.Compaction{Status: client.CompactionRunning}
	case c.Err != nil:
		return client.Compaction{Status: client.CompactionError, LastError: c.Err.Error()}
	case c.Ended.IsZero():
		return client.Compaction{Status: client.CompactionNotRun}
	}
	return client.Compaction{Status: client.CompactionSuccess}
}
