package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// parallelLogs is how many partitions one request works on at a time.
const parallelLogs = 32

// logSet is a topic with its logs: its partitions, or itself.
type logSet struct {
	client.Partitioning
	names []names.Topic
	// sources name the topics that hold the logs. They differ from names, and shadow
	// and scope are set, only for a shadow topic.
	sources []names.Topic
	shadow  catalog.ShadowTopic
	scope   shadow.Scope
}

func (s *server) logsOf(ctx context.Context, name names.Topic) (logSet, error) {
	partitions, err := s.Catalog.Partitions(ctx, name)
	shape := client.Partitioning{Partitions: partitions}
	logs := logSet{Partitioning: shape, names: shape.Logs(name)}
	logs.sources = logs.names
	if is, ok := s.Catalog.ShadowTopic(name); ok {
		logs.sources, logs.shadow, logs.scope = shape.Logs(is.Source), is, shadow.ScopeOf(is)
	}
	return logs, err
}

// logsOfShape is logsOf for an endpoint that takes only one kind of topic.
func (s *server) logsOfShape(ctx context.Context, name names.Topic, partitioned bool) (logSet, error) {
	logs, err := s.logsOf(ctx, name)
	switch {
	case err != nil:
	case partitioned && logs.Partitions == 0:
		// Pulsar's tools take a 404 as the sign to try the other endpoint.
		err = fmt.Errorf("%w: %s is not partitioned", catalog.ErrTopicNotFound, name)
	case !partitioned && logs.Partitions > 0:
		err = fmt.Errorf("%w: %s is partitioned", catalog.ErrShape, name)
	}
	return logs, err
}

// action is something to do to one log, wherever it is.
type action struct {
	// here does it to a log of this broker.
	here func(ctx context.Context, i int, t *topic.Topic) error
	// there asks another broker to do it.
	there func(ctx context.Context, i int, owner *client.Client) error
	// skipUnused leaves out partitions that nothing has ever opened.
	skipUnused bool
	// repeatable actions are done again if the log moved meanwhile, even though they
	// succeeded: what a log says of itself after it has left is not to be trusted.
	repeatable bool
}

// forEach does an action to every log. A plain topic of another broker gives
// its *topic.MovedError, and the request is passed on.
func (s *server) forEach(ctx context.Context, logs logSet, a action) error {
	if logs.shadow.Orphaned {
		return logs.shadow.Check()
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLogs)
	for i, name := range logs.sources {
		if _, used := s.Catalog.Cached(name); a.skipUnused && logs.Partitions > 0 && !used {
			continue
		}
		group.Go(func() error { return s.pursue(ctx, logs, i, a) })
	}
	return group.Wait()
}

// pursue does an action to one log, and follows the log if it moves meanwhile.
func (s *server) pursue(ctx context.Context, logs logSet, i int, a action) error {
	var tried *topic.Topic
	var outcome error
	for giveUp := time.Now().Add(briefTimeout); ; {
		t, err := s.Broker.Open(ctx, logs.sources[i], false)
		if moved, ok := errors.AsType[*topic.MovedError](err); ok && logs.Partitions > 0 {
			err = a.there(ctx, i, s.peer(moved.To.Node))
			if err != nil && statusOf(err) == http.StatusServiceUnavailable && time.Now().Before(giveUp) && pause(ctx) {
				continue
			}
			return err
		} else if err != nil {
			return err
		}
		if t == tried {
			return outcome
		}
		if tried, outcome = t, a.here(ctx, i, t); outcome == nil && !a.repeatable {
			return nil
		}
	}
}
