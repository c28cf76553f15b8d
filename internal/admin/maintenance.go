package admin

import (
	"context"
	"net/http"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) maintenanceRoutes() []route {
	return []route{
		handle("POST "+topicPath+"/terminate", auth.Administer, onTopic(s.terminateTopic)),
		handle("POST "+topicPath+"/terminate/partitions", auth.Administer, onTopic(s.terminatePartitions)),
		handle("PUT "+topicPath+"/unload", auth.Administer, onTopic(s.unloadTopic)),
		handle("DELETE "+topicPath+"/truncate", auth.Administer, onTopic(s.freeing((*topic.Topic).Truncate, (*client.Client).Truncate))),
		handle("POST "+topicPath+"/trim", auth.Administer, onTopic(s.freeing((*topic.Topic).Trim, (*client.Client).Trim))),

		handle("PUT "+nsPath+"/unload", auth.Administer, onNamespace(s.unloadNamespace)),
		handle("POST "+nsPath+"/clearBacklog", auth.Administer, onNamespace(s.clearNamespace)),
		handle("POST "+nsPath+"/clearBacklog/{subscription}", auth.Administer, onNamespace(s.inNamespace(s.clearBacklog))),
		handle("POST "+nsPath+"/unsubscribe/{subscription}", auth.Administer, onNamespace(s.inNamespace(func(ctx context.Context, c cursors) error {
			return s.unsubscribe(ctx, c, false)
		}))),
	}
}

// ownLogs is logsOf for a change to the entries, which are not a shadow topic's to change.
func (s *server) ownLogs(ctx context.Context, name names.Topic) (logSet, error) {
	logs, err := s.logsOf(ctx, name)
	if err == nil && logs.scope != "" {
		err = refuse(errWrongKind, "%s is a shadow topic, which is read-only; its messages belong to %s", name, logs.shadow.Source)
	}
	return logs, err
}

func (s *server) terminateTopic(r *http.Request, name names.Topic) (any, error) {
	last, err := s.terminate(r.Context(), name, false)
	if err != nil {
		return nil, err
	}
	return last[0], nil
}

func (s *server) terminatePartitions(r *http.Request, name names.Topic) (any, error) {
	last, err := s.terminate(r.Context(), name, true)
	byPartition := map[string]client.MessageID{}
	for i, id := range last {
		byPartition[strconv.Itoa(i)] = id
	}
	return byPartition, err
}

func (s *server) terminate(ctx context.Context, name names.Topic, partitioned bool) ([]client.MessageID, error) {
	logs, err := s.ownLogs(ctx, name)
	switch {
	case err != nil:
		return nil, err
	case partitioned && logs.Partitions == 0:
		return nil, refuse(errWrongKind, "%s is not partitioned; use terminate", name)
	case !partitioned && logs.Partitions > 0:
		return nil, refuse(errWrongKind, "%s is partitioned; use terminate/partitions", name)
	}
	last := make([]client.MessageID, len(logs.names))
	return last, s.forEach(ctx, logs, action{
		here: func(ctx context.Context, i int, t *topic.Topic) error {
			if t.IsJournal() {
				return refuse(errWrongKind, "%s holds the state of transactions", name)
			}
			end, err := t.Terminate(ctx)
			last[i] = idBefore(t, end)
			return err
		},
		there: func(ctx context.Context, i int, owner *client.Client) (err error) {
			last[i], err = owner.Terminate(ctx, logs.names[i])
			return err
		},
	})
}

// freeing makes the endpoint of a call that frees a topic's entries.
func (s *server) freeing(here func(*topic.Topic, context.Context) error, there func(*client.Client, context.Context, names.Topic) error,
) func(*http.Request, names.Topic) (any, error) {
	return func(r *http.Request, name names.Topic) (any, error) {
		logs, err := s.ownLogs(r.Context(), name)
		if err != nil {
			return nil, err
		}
		if !s.Meta.Available() {
			return nil, refuse(meta.ErrUnavailable, "etcd is unavailable, so nothing of %s can be freed", name)
		}
		return nil, s.forEach(r.Context(), logs, action{
			skipUnused: true,
			here:       func(ctx context.Context, _ int, t *topic.Topic) error { return here(t, ctx) },
			there:      func(ctx context.Context, i int, owner *client.Client) error { return there(owner, ctx, logs.names[i]) },
		})
	}
}

func (s *server) unloadTopic(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	return nil, s.unload(r.Context(), logs, name)
}

func (s *server) unload(ctx context.Context, logs logSet, name names.Topic) error {
	return s.forEach(ctx, logs, action{
		skipUnused: true,
		here: func(ctx context.Context, _ int, t *topic.Topic) error {
			if logs.scope != "" {
				// A shadow topic has only consumers to let go of. The source's stay.
				for _, sub := range t.Subscriptions().Stats() {
					if _, ok := logs.scope.Visible(sub.Name); ok {
						t.Subscriptions().Dismiss(sub.Name, topic.ErrClosed)
					}
				}
				return nil
			}
			if !s.Meta.Available() {
				return refuse(meta.ErrUnavailable, "etcd is unavailable, so %s could not be loaded again", name)
			}
			ctx, cancel := unbroken(ctx)
			defer cancel()
			return t.Unload(ctx)
		},
		there: func(ctx context.Context, i int, owner *client.Client) error { return owner.Unload(ctx, logs.names[i]) },
	})
}

// eachLog does something to every plain topic and partition of a namespace, wherever
// it is. What is not found has nothing left to do.
func (s *server) eachLog(ctx context.Context, ns names.Namespace, do func(context.Context, logSet, names.Topic) error) error {
	if _, err := s.Catalog.Policies(ns); err != nil {
		return err
	}
	// One refusal does not stop the others.
	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, name := range s.Catalog.Topics(ns) {
		group.Go(func() error {
			logs, err := s.logsOf(ctx, name)
			if err == nil && !logs.shadow.Orphaned {
				logs.Partitions = 1 // The owner of a part is asked. A whole would redirect the caller.
				err = do(ctx, logs, name)
			}
			if err != nil && statusOf(err) == http.StatusNotFound {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

func (s *server) unloadNamespace(r *http.Request, ns names.Namespace) (any, error) {
	return nil, s.eachLog(r.Context(), ns, s.unload)
}

func (s *server) clearNamespace(r *http.Request, ns names.Namespace) (any, error) {
	return nil, s.eachLog(r.Context(), ns, func(ctx context.Context, logs logSet, name names.Topic) error {
		return s.eachSubscription(ctx, logs, name, s.clearBacklog)
	})
}

// inNamespace makes the endpoint of a change to all of a namespace's subscriptions of one name.
func (s *server) inNamespace(do func(context.Context, cursors) error) func(*http.Request, names.Namespace) (any, error) {
	return func(r *http.Request, ns names.Namespace) (any, error) {
		sub, err := subscriptionName(r)
		if err != nil {
			return nil, err
		}
		return nil, s.eachLog(r.Context(), ns, func(ctx context.Context, logs logSet, name names.Topic) error {
			return do(ctx, cursors{logs, name, sub})
		})
	}
}
