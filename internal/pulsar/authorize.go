package pulsar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/auth"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// catchUpPause is the least time between two waits of one connection for
	// grants that may be on their way.
	catchUpPause = 100 * time.Millisecond
	// reviewPause is the least time between two reviews of all connections.
	reviewPause = 100 * time.Millisecond
)

// authorize decides on every command that is not about a message. A command
// that it does not list is refused.
func (c *conn) authorize(command *pb.Command) error {
	err := c.checkCommand(command)
	if errors.Is(err, auth.ErrDenied) && time.Since(c.caughtUp) > catchUpPause {
		c.server.options.Guard.CatchUp(c.ctx)
		c.caughtUp = time.Now()
		err = c.checkCommand(command)
	}
	return err
}

func (c *conn) checkCommand(command *pb.Command) error {
	switch command.GetType() {
	case pb.Command_CLOSE_PRODUCER, pb.Command_CLOSE_CONSUMER, pb.Command_UNSUBSCRIBE, pb.Command_REDELIVER_UNACKNOWLEDGED_MESSAGES,
		pb.Command_SEEK, pb.Command_GET_LAST_MESSAGE_ID, pb.Command_CONSUMER_STATS:
		return nil // Like SEND, ACK and FLOW, they reach only this connection's producers and consumers.
	case pb.Command_AUTH_RESPONSE, pb.Command_TC_CLIENT_CONNECT_REQUEST, pb.Command_NEW_TXN, pb.Command_END_TXN:
		return nil // A transaction's coordinator knows which role began it.
	case pb.Command_PARTITIONED_METADATA:
		return c.checkLookup(command.Partitions.GetTopic())
	case pb.Command_LOOKUP:
		return c.checkLookup(command.Lookup.GetTopic())
	case pb.Command_GET_SCHEMA:
		return c.checkTopic(auth.Lookup, command.FetchSchema.GetTopic(), "")
	case pb.Command_GET_OR_CREATE_SCHEMA:
		return c.checkTopic(auth.Produce, command.RegisterSchema.GetTopic(), "")
	case pb.Command_PRODUCER:
		r := command.Producer
		if err := c.checkTopic(auth.Produce, r.GetTopic(), ""); err != nil || r.GetInitialSubscription() == "" {
			return err
		}
		return c.checkTopic(auth.Consume, r.GetTopic(), r.GetInitialSubscription())
	case pb.Command_SUBSCRIBE:
		return c.checkTopic(auth.Consume, command.Subscribe.GetTopic(), command.Subscribe.GetSubscription())
	case pb.Command_ADD_PARTITION_TO_TXN:
		for _, partition := range command.AddPartitionToTxn.Partitions {
			if err := c.checkTopic(auth.Produce, partition, ""); err != nil {
				return err
			}
		}
		return nil
	case pb.Command_ADD_SUBSCRIPTION_TO_TXN:
		for _, target := range command.AddSubscriptionToTxn.Targets {
			if err := c.checkTopic(auth.Consume, target.GetTopic(), target.GetSubscription()); err != nil {
				return err
			}
		}
		return nil
	case pb.Command_GET_TOPICS_OF_NAMESPACE:
		return c.checkNamespace(command.Topics.GetNamespace())
	case pb.Command_WATCH_TOPIC_LIST:
		return c.checkWatcher(command.WatchTopics)
	case pb.Command_WATCH_TOPIC_LIST_CLOSE:
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watched, command.WatchTopicsClose.GetWatcherId())
		return nil
	}
	return fmt.Errorf("%w: a connected client does not send command %v", errProtocol, command.GetType())
}

func (c *conn) checkTopic(action auth.Action, topic, subscription string) error {
	if c.id.Super {
		return nil
	}
	name, err := names.ParseTopic(topic)
	if err != nil {
		return err
	}
	return c.server.options.Guard.Check(c.id, action, auth.OnTopic(name, subscription))
}

// checkLookup leaves it to the lookup to refuse an invalid name, which each client
// must be told in its own way.
func (c *conn) checkLookup(topic string) error {
	if err := c.checkTopic(auth.Lookup, topic, ""); !errors.Is(err, names.ErrInvalid) {
		return err
	}
	return nil
}

func (c *conn) checkNamespace(namespace string) error {
	ns, err := names.ParseNamespace(namespace)
	if err != nil {
		return err
	}
	return c.server.options.Guard.Check(c.id, auth.Lookup, auth.OnNamespace(ns))
}

// checkWatcher also notes the watcher's namespace, for review.
func (c *conn) checkWatcher(r *pb.WatchTopics) error {
	if err := c.checkNamespace(r.GetNamespace()); err != nil || c.id.Super {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch old, known := c.watched[r.GetWatcherId()]; {
	case known && old != r.GetNamespace():
		return fmt.Errorf("%w: watcher id %d is in use for %s", errNotAllowed, r.GetWatcherId(), old)
	case len(c.watched) >= maxHandles:
		return fmt.Errorf("%w: one connection may have %d watchers", errNotAllowed, maxHandles)
	case c.watched == nil:
		c.watched = map[uint64]string{}
	}
	c.watched[r.GetWatcherId()] = r.GetNamespace()
	return nil
}

// denial answers a command that authorize refused, in the form that its sender
// waits for. It is nil for a command that has no answer.
func denial(command *pb.Command, err error) *pb.Command {
	// Each of these responses is numbered one above its request.
	answer := &pb.Command{Type: (command.GetType() + 1).Enum()}
	code, message := explain(err)
	switch command.GetType() {
	case pb.Command_PARTITIONED_METADATA:
		answer.PartitionsResponse = &pb.PartitionsResponse{
			RequestId: command.Partitions.RequestId, Outcome: pb.PartitionsResponse_FAILED.Enum(), Code: code, Message: message,
		}
	case pb.Command_LOOKUP:
		answer.LookupResponse = &pb.LookupResponse{RequestId: command.Lookup.RequestId, Outcome: pb.LookupResponse_FAILED.Enum(), Code: code, Message: message}
	case pb.Command_GET_SCHEMA:
		answer.FetchSchemaResponse = &pb.FetchSchemaResponse{RequestId: command.FetchSchema.RequestId, Code: code, Message: message}
	case pb.Command_GET_OR_CREATE_SCHEMA:
		answer.RegisterSchemaResponse = &pb.RegisterSchemaResponse{RequestId: command.RegisterSchema.RequestId, Code: code, Message: message}
	case pb.Command_ADD_PARTITION_TO_TXN:
		r := command.AddPartitionToTxn
		answer.AddPartitionToTxnResponse = &pb.TxnResponse{RequestId: r.RequestId, TxnLow: r.TxnLow, TxnHigh: r.TxnHigh, Code: code, Message: message}
	case pb.Command_ADD_SUBSCRIPTION_TO_TXN:
		r := command.AddSubscriptionToTxn
		answer.AddSubscriptionToTxnResponse = &pb.TxnResponse{RequestId: r.RequestId, TxnLow: r.TxnLow, TxnHigh: r.TxnHigh, Code: code, Message: message}
	case pb.Command_PRODUCER:
		return failure(command.Producer.GetRequestId(), err)
	case pb.Command_SUBSCRIBE:
		return failure(command.Subscribe.GetRequestId(), err)
	case pb.Command_GET_TOPICS_OF_NAMESPACE:
		return failure(command.Topics.GetRequestId(), err)
	case pb.Command_WATCH_TOPIC_LIST:
		return failure(command.WatchTopics.GetRequestId(), err)
	default:
		return nil
	}
	return answer
}

// review closes the connection if its role has lost the right to one of its
// producers, consumers or watchers. The client comes back with the others.
func (c *conn) review() {
	type claim struct {
		action   auth.Action
		resource auth.Resource
	}
	var claims []claim
	c.mu.Lock()
	for _, p := range c.producers {
		claims = append(claims, claim{auth.Produce, auth.Resource{Topic: p.topicName}})
	}
	for _, k := range c.consumers {
		claims = append(claims, claim{auth.Consume, auth.Resource{Topic: k.topicName, Subscription: k.subscription}})
	}
	for _, ns := range c.watched {
		claims = append(claims, claim{auth.Lookup, auth.Resource{Namespace: names.Namespace(ns)}})
	}
	c.mu.Unlock()
	for _, held := range claims {
		if err := c.server.options.Guard.Check(c.id, held.action, held.resource); err != nil {
			c.close(err)
			return
		}
	}
}

// rightsWatch reviews the connections whose rights can be revoked.
type rightsWatch struct {
	// changes counts the changes of policy, and changed holds a token after one.
	changes atomic.Uint64
	changed chan struct{}

	mu    sync.Mutex
	conns map[*conn]struct{}
}

func (w *rightsWatch) add(c *conn) {
	if !c.id.Super {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.conns[c] = struct{}{}
	}
}

func (w *rightsWatch) remove(c *conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.conns, c)
}

func (w *rightsWatch) notify() {
	w.changes.Add(1)
	w.again()
}

// again asks for one more review.
func (w *rightsWatch) again() {
	alarm.Wake(w.changed)
}

func (w *rightsWatch) run(ctx context.Context) {
	for alarm.Sleep(ctx, reviewPause) {
		select {
		case <-w.changed:
		case <-ctx.Done():
			return
		}
		w.mu.Lock()
		conns := slices.Collect(maps.Keys(w.conns))
		w.mu.Unlock()
		for _, c := range conns {
			c.review()
		}
	}
}
