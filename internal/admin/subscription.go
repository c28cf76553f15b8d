package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

func (s *server) subscriptionRoutes() []route {
	return []route{
		handle("GET "+topicPath+"/messageid/{millis}", auth.Consume, onTopic(s.getMessageID)),
		handle("GET "+topicPath+"/subscriptions", auth.Consume, onTopic(s.listSubscriptions)),
		handle("PUT "+topicPath+"/subscription/{subscription}", auth.Consume, onTopic(s.createSubscription)),
		handle("DELETE "+topicPath+"/subscription/{subscription}", auth.Consume, onTopic(s.deleteSubscription)),
	}
}

func (s *server) listSubscriptions(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	stats, err := s.statsOf(r.Context(), logs)
	return list(slices.Sorted(maps.Keys(sumStats(stats).Subscriptions))), err
}

// subscriptionName reads the name in the path, which Pulsar's clients encode twice.
func subscriptionName(r *http.Request) (string, error) {
	name, err := url.QueryUnescape(r.PathValue("subscription"))
	if err != nil {
		return "", refuse(errBadRequest, "a subscription's name must be URL-encoded twice: %v", err)
	}
	return name, names.CheckText("subscription", name)
}

func (s *server) createSubscription(r *http.Request, name names.Topic) (any, error) {
	sub, err := subscriptionName(r)
	body := struct {
		client.MessageID
		BatchIndex int               `json:"batchIndex"`
		Excluded   bool              `json:"excluded"`
		Properties map[string]string `json:"properties"`
	}{MessageID: client.Latest}
	if err := cmp.Or(err, refuseOptions(r, "replicated"), readBody(r, &body)); err != nil {
		return nil, err
	}
	if err := refuseProperties(body.Properties); err != nil {
		return nil, err
	}
	if body.BatchIndex > 0 || body.Excluded {
		return nil, unsupported("a new subscription starts with a whole entry; leave out batchIndex and excluded")
	}
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	start := body.MessageID
	if logs.Partitions > 0 && start.Ledger != client.Earliest.Ledger && start.Ledger != client.Latest.Ledger {
		return nil, refuse(errBadRequest, "a message id names a place in one partition; create the subscription on that partition")
	}

	created := changes{needless: http.StatusConflict}
	err = s.forEach(r.Context(), logs, action{
		here: func(ctx context.Context, _ int, t *topic.Topic) error {
			offset, err := offsetOf(t, start)
			if err != nil {
				return err
			}
			return created.note(logs.scope.Explain(t.Subscriptions().Create(ctx, logs.scope.Stored(sub), offset)))
		},
		there: func(ctx context.Context, i int, owner *client.Client) error {
			return created.note(owner.CreateSubscription(ctx, logs.names[i], sub, start))
		},
	})
	if err == nil && !created.any.Load() {
		err = fmt.Errorf("%w: %q of %s", subscription.ErrExists, sub, name)
	}
	return nil, err
}

func offsetOf(t *topic.Topic, id client.MessageID) (uint64, error) {
	switch id.Ledger {
	case client.Earliest.Ledger:
		return subscription.Earliest, nil
	case client.Latest.Ledger:
		return subscription.Latest, nil
	}
	_, end := t.Bounds()
	offset, ok := t.Numbering().Offset(id.Ledger, id.Entry, end)
	if !ok {
		return 0, refuse(errPrecondition, "%d:%d is not a message id of %s", id.Ledger, id.Entry, t.Name())
	}
	return uint64(max(offset, 0)), nil
}

func (s *server) deleteSubscription(r *http.Request, name names.Topic) (any, error) {
	sub, err := subscriptionName(r)
	if err != nil {
		return nil, err
	}
	force, err := option(r, "force", false)
	if err != nil {
		return nil, err
	}
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	if logs.Partitions > 0 && !force {
		// Refuse before any partition has lost its position.
		stats, err := s.statsOf(r.Context(), logs)
		if err != nil {
			return nil, err
		}
		if len(sumStats(stats).Subscriptions[sub].Consumers) > 0 {
			return nil, fmt.Errorf("%w: %q of %s", subscription.ErrConsumerBusy, sub, name)
		}
	}

	deleted := changes{needless: http.StatusNotFound}
	err = s.forEach(r.Context(), logs, action{
		skipUnused: true,
		here: func(ctx context.Context, _ int, t *topic.Topic) error {
			return deleted.note(logs.scope.Explain(t.Subscriptions().Delete(ctx, logs.scope.Stored(sub), force)))
		},
		there: func(ctx context.Context, i int, owner *client.Client) error {
			return deleted.note(owner.DeleteSubscription(ctx, logs.names[i], sub, force))
		},
	})
	if err == nil && !deleted.any.Load() {
		err = fmt.Errorf("%w: %q of %s", subscription.ErrNotFound, sub, name)
	}
	return nil, err
}

// changes follows one change to many partitions. Some may have it already, so
// that repeating a call that failed halfway finishes it.
type changes struct {
	// needless is the status of the error by which a partition says so.
	needless int
	any      atomic.Bool
}

func (c *changes) note(err error) error {
	if err == nil {
		c.any.Store(true)
	} else if statusOf(err) != c.needless {
		return err
	}
	return nil
}

var subscriptionStatuses []errorStatus
