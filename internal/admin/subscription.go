package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/admin/client"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const subscriptionPath = topicPath + "/subscription/{subscription}"

func (s *server) subscriptionRoutes() []route {
	return slices.Concat(s.messageRoutes(), s.maintenanceRoutes(), []route{
		handle("GET "+topicPath+"/subscriptions", auth.Consume, onTopic(s.listSubscriptions)),
		handle("PUT "+subscriptionPath, auth.Consume, onTopic(s.createSubscription)),
		handle("DELETE "+subscriptionPath, auth.Consume, s.onSubscription(s.deleteSubscription)),
		handle("GET "+subscriptionPath+"/properties", auth.Consume, s.onSubscription(s.getSubscriptionProperties)),
		handle("PUT "+subscriptionPath+"/properties", auth.Consume, s.onSubscription(s.setSubscriptionProperties)),
		handle("GET "+subscriptionPath+"/replicatedSubscriptionStatus", auth.Consume, s.onSubscription(s.getReplicated)),
		handle("POST "+subscriptionPath+"/replicatedSubscriptionStatus", auth.Consume, s.onSubscription(s.setReplicated)),
		handle("POST "+subscriptionPath+"/resetcursor/{milliseconds}", auth.Consume, s.onSubscription(s.resetToTime)),
		handle("POST "+subscriptionPath+"/resetcursor", auth.Consume, s.onSubscription(s.resetToPosition)),
		handle("POST "+subscriptionPath+"/skip/{entries}", auth.Consume, s.onSubscription(s.skip)),
		handle("POST "+subscriptionPath+"/skip_all", auth.Consume, s.onSubscription(s.skipAll)),
		handle("POST "+subscriptionPath+"/expireMessages/{seconds}", auth.Consume, s.onSubscription(s.expireByAge)),
		handle("POST "+subscriptionPath+"/expireMessages", auth.Consume, s.onSubscription(s.expireToPosition)),
		// Consuming a topic gives no right over its other subscriptions.
		handle("POST "+topicPath+"/all_subscription/expireMessages/{seconds}", auth.Administer, onTopic(s.expireAll)),
	})
}

// cursors is one subscription of a topic, in all of its logs.
type cursors struct {
	logSet
	topic names.Topic
	name  string
}

// stored is the subscription's name in the logs.
func (c cursors) stored() string { return c.scope.Stored(c.name) }

func (s *server) onSubscription(e func(*http.Request, cursors) (any, error)) endpoint {
	return onTopic(func(r *http.Request, name names.Topic) (any, error) {
		sub, err := subscriptionName(r)
		if err != nil {
			return nil, err
		}
		logs, err := s.logsOf(r.Context(), name)
		if err != nil {
			return nil, err
		}
		return e(r, cursors{logs, name, sub})
	})
}

// subscriptionName reads the name in the path, which Pulsar's clients encode twice.
func subscriptionName(r *http.Request) (string, error) {
	name, err := url.QueryUnescape(r.PathValue("subscription"))
	if err != nil {
		return "", refuse(errBadRequest, "a subscription's name must be URL-encoded twice: %v", err)
	}
	return name, names.CheckText("subscription", name)
}

// eachCursor does something to a subscription in every log that has it.
func (s *server) eachCursor(ctx context.Context, c cursors,
	here func(context.Context, *topic.Topic) error, there func(context.Context, *client.Client, names.Topic) error,
) error {
	done := changes{needless: http.StatusNotFound}
	err := s.forEach(ctx, c.logSet, action{
		skipUnused: true,
		here: func(ctx context.Context, _ int, t *topic.Topic) error {
			return done.note(c.scope.Explain(here(ctx, t)))
		},
		there: func(ctx context.Context, i int, owner *client.Client) error {
			return done.note(there(ctx, owner, c.names[i]))
		},
	})
	if err == nil && !done.any.Load() {
		err = fmt.Errorf("%w: %q of %s", subscription.ErrNotFound, c.name, c.topic)
	}
	return err
}

// oneCursor does something that has a meaning in one log only.
func (s *server) oneCursor(r *http.Request, c cursors, do func(context.Context, *topic.Topic) error) (any, error) {
	return s.withLog(r, c.topic, func(r *http.Request, _ logSet, t *topic.Topic) (any, error) { return nil, do(r.Context(), t) })
}

// subscriptionsOf names the subscriptions that any of the logs has.
func (s *server) subscriptionsOf(ctx context.Context, logs logSet) ([]string, error) {
	stats, err := s.statsOf(ctx, logs)
	return list(slices.Sorted(maps.Keys(sumStats(stats).Subscriptions))), err
}

func (s *server) listSubscriptions(r *http.Request, name names.Topic) (any, error) {
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	return s.subscriptionsOf(r.Context(), logs)
}

func (s *server) createSubscription(r *http.Request, name names.Topic) (any, error) {
	sub, err1 := subscriptionName(r)
	start, err2 := readPosition(r, client.Latest)
	replicated, err3 := option(r, "replicated", false)
	if err := cmp.Or(err1, err2, err3); err != nil {
		return nil, err
	}
	logs, err := s.logsOf(r.Context(), name)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		// As for a consumer, the namespace decides whether the topic is made, and of what shape.
		if _, err = s.Catalog.Resolve(r.Context(), name, true); err == nil || errors.Is(err, catalog.ErrShape) {
			logs, err = s.logsOf(r.Context(), name)
		}
	}
	if err != nil {
		return nil, err
	}
	if logs.Partitions > 0 && start.Ledger != client.Earliest.Ledger && start.Ledger != client.Latest.Ledger {
		return nil, refuse(errBadRequest, "a message id names a place in one partition; create the subscription on that partition")
	}

	created := changes{needless: http.StatusConflict}
	err = s.forEach(r.Context(), logs, action{
		here: func(ctx context.Context, _ int, t *topic.Topic) error {
			return created.note(logs.scope.Explain(createCursor(ctx, t, logs.scope.Stored(sub), start, replicated)))
		},
		there: func(ctx context.Context, i int, owner *client.Client) error {
			return created.note(owner.CreateSubscriptionAt(ctx, logs.names[i], sub, start, replicated))
		},
	})
	if err == nil && !created.any.Load() {
		err = fmt.Errorf("%w: %q of %s", subscription.ErrExists, sub, name)
	}
	return nil, err
}

func createCursor(ctx context.Context, t *topic.Topic, stored string, start client.Position, replicated bool) error {
	at, err := locate(ctx, t, start)
	if err != nil {
		return err
	}
	o := subscription.Options{Subscription: stored, Start: at.Offset, SubscriptionProperties: start.Properties, Replicated: replicated}
	if err := t.Subscriptions().CreateWith(ctx, o); err != nil || at.Unacked == nil {
		return err
	}
	return t.Subscriptions().Seek(ctx, stored, at)
}

func (s *server) deleteSubscription(r *http.Request, c cursors) (any, error) {
	force, err := option(r, "force", false)
	if err != nil {
		return nil, err
	}
	return nil, s.unsubscribe(r.Context(), c, force)
}

func (s *server) unsubscribe(ctx context.Context, c cursors, force bool) error {
	if len(c.names) > 1 && !force {
		// Refuse before any partition has lost its position.
		stats, err := s.statsOf(ctx, c.logSet)
		if err != nil {
			return err
		}
		if len(sumStats(stats).Subscriptions[c.name].Consumers) > 0 {
			return fmt.Errorf("%w: %q of %s", subscription.ErrConsumerBusy, c.name, c.topic)
		}
	}
	return s.eachCursor(ctx, c, func(ctx context.Context, t *topic.Topic) error {
		return t.Subscriptions().Delete(ctx, c.stored(), force)
	}, func(ctx context.Context, owner *client.Client, log names.Topic) error {
		return owner.DeleteSubscription(ctx, log, c.name, force)
	})
}

// describeCursors returns a subscription's stats in each log that has it.
func (s *server) describeCursors(ctx context.Context, c cursors) (map[names.Topic]client.SubscriptionStats, error) {
	stats, err := s.statsOf(ctx, c.logSet)
	found := map[names.Topic]client.SubscriptionStats{}
	for i := range stats {
		if sub, ok := stats[i].Subscriptions[c.name]; ok {
			found[c.names[i]] = sub
		}
	}
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w: %q of %s", subscription.ErrNotFound, c.name, c.topic)
	}
	return found, err
}

func (s *server) getSubscriptionProperties(r *http.Request, c cursors) (any, error) {
	found, err := s.describeCursors(r.Context(), c)
	properties := map[string]string{}
	for _, log := range c.names {
		maps.Copy(properties, found[log].Properties)
	}
	return properties, err
}

func (s *server) setSubscriptionProperties(r *http.Request, c cursors) (any, error) {
	var properties map[string]string
	if err := readBody(r, &properties); err != nil {
		return nil, err
	}
	return nil, s.eachCursor(r.Context(), c, func(ctx context.Context, t *topic.Topic) error {
		return t.Subscriptions().SetProperties(ctx, c.stored(), properties)
	}, func(ctx context.Context, owner *client.Client, log names.Topic) error {
		return owner.SetSubscriptionProperties(ctx, log, c.name, properties)
	})
}

func (s *server) getReplicated(r *http.Request, c cursors) (any, error) {
	found, err := s.describeCursors(r.Context(), c)
	replicated := map[names.Topic]bool{}
	for log, sub := range found {
		replicated[log] = sub.Replicated
	}
	return replicated, err
}

func (s *server) setReplicated(r *http.Request, c cursors) (any, error) {
	var on bool
	if err := readOwnBody(r, &on); err != nil {
		return nil, err
	}
	return nil, s.eachCursor(r.Context(), c, func(ctx context.Context, t *topic.Topic) error {
		return t.Subscriptions().SetReplicated(ctx, c.stored(), on)
	}, func(ctx context.Context, owner *client.Client, log names.Topic) error {
		return owner.SetReplicated(ctx, log, c.name, on)
	})
}

func (s *server) resetToTime(r *http.Request, c cursors) (any, error) {
	millis, err := pathNumber(r, "milliseconds")
	if err != nil {
		return nil, err
	}
	return nil, s.eachCursor(r.Context(), c, func(ctx context.Context, t *topic.Topic) error {
		offset, err := t.Subscriptions().OffsetAt(ctx, millis)
		if err != nil {
			return err
		}
		return t.Subscriptions().Seek(ctx, c.stored(), subscription.Position{Offset: offset})
	}, func(ctx context.Context, owner *client.Client, log names.Topic) error {
		return owner.ResetToTime(ctx, log, c.name, millis)
	})
}

func (s *server) resetToPosition(r *http.Request, c cursors) (any, error) {
	to, err := readPosition(r, noID)
	if err != nil {
		return nil, err
	}
	return s.oneCursor(r, c, func(ctx context.Context, t *topic.Topic) error {
		at, err := locate(ctx, t, to)
		if err != nil {
			return err
		}
		return t.Subscriptions().Seek(ctx, c.stored(), at)
	})
}

func (s *server) skip(r *http.Request, c cursors) (any, error) {
	entries, err := pathNumber(r, "entries")
	if err != nil {
		return nil, err
	} else if entries < 0 {
		return nil, refuse(errPrecondition, "the number of entries to skip cannot be negative")
	}
	var failure error
	return s.oneCursor(r, c, func(ctx context.Context, t *topic.Topic) error {
		// A skip that failed may have been saved, and a second would skip other entries.
		if failure != nil {
			return refuse(errPrecondition, "%s moved meanwhile, so the entries may or may not have been skipped; look at the backlog (%v)", c.topic, failure)
		}
		failure = t.Subscriptions().Skip(ctx, c.stored(), uint64(entries))
		return failure
	})
}

func (s *server) skipAll(r *http.Request, c cursors) (any, error) {
	return nil, s.clearBacklog(r.Context(), c)
}

func (s *server) clearBacklog(ctx context.Context, c cursors) error {
	return s.eachCursor(ctx, c, func(ctx context.Context, t *topic.Topic) error {
		return t.Subscriptions().Skip(ctx, c.stored(), math.MaxUint64)
	}, func(ctx context.Context, owner *client.Client, log names.Topic) error {
		return owner.ClearBacklog(ctx, log, c.name)
	})
}

func readAge(r *http.Request) (seconds int64, err error) {
	if seconds, err = pathNumber(r, "seconds"); err == nil && (seconds < 0 || seconds > math.MaxInt32) {
		err = refuse(errPrecondition, "the age must be from 0 to %d seconds", math.MaxInt32)
	}
	return seconds, err
}

func (s *server) expireByAge(r *http.Request, c cursors) (any, error) {
	seconds, err := readAge(r)
	if err != nil {
		return nil, err
	}
	return nil, s.expire(r.Context(), c, seconds)
}

func (s *server) expire(ctx context.Context, c cursors, seconds int64) error {
	since := time.Now().Add(time.Millisecond - time.Duration(seconds)*time.Second)
	return s.eachCursor(ctx, c, func(ctx context.Context, t *topic.Topic) error {
		end, err := t.AppendedSince(ctx, subscription.Earliest, since)
		if err == nil {
			_, err = t.Subscriptions().AckThrough(ctx, c.stored(), end)
		}
		return err
	}, func(ctx context.Context, owner *client.Client, log names.Topic) error {
		return owner.Expire(ctx, log, c.name, seconds)
	})
}

func (s *server) expireAll(r *http.Request, name names.Topic) (any, error) {
	seconds, err := readAge(r)
	if err != nil {
		return nil, err
	}
	logs, err := s.logsOf(r.Context(), name)
	if err != nil {
		return nil, err
	}
	return nil, s.eachSubscription(r.Context(), logs, name, func(ctx context.Context, c cursors) error { return s.expire(ctx, c, seconds) })
}

// eachSubscription does something to all subscriptions of a topic, in turn.
func (s *server) eachSubscription(ctx context.Context, logs logSet, name names.Topic, do func(context.Context, cursors) error) error {
	subs, err := s.subscriptionsOf(ctx, logs)
	if err != nil {
		return err
	}
	for _, sub := range subs {
		if err := do(ctx, cursors{logs, name, sub}); err != nil && !errors.Is(err, subscription.ErrNotFound) {
			return err
		}
	}
	return nil
}

// expireToPosition acks through a message. A batch that goes on after it stays.
func (s *server) expireToPosition(r *http.Request, c cursors) (any, error) {
	last, err := readPosition(r, noID)
	if err != nil {
		return nil, err
	}
	last.Excluded = true
	return s.oneCursor(r, c, func(ctx context.Context, t *topic.Topic) error {
		end, err := locate(ctx, t, last)
		if err == nil {
			_, err = t.Subscriptions().AckThrough(ctx, c.stored(), end.Offset)
		}
		return err
	})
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
