package shadow

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/regional"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// owned is a Topic at its owner.
type owned struct {
	router *Router
	*topic.Topic
}

func (t owned) ref() regional.Ref { return regional.Ref{Topic: t.Name(), Log: t.Origin().Log} }

func (t owned) CatchUp(context.Context) (bool, error) { return true, nil }

func (t owned) OffsetAt(ctx context.Context, publishTime int64) (uint64, error) {
	return t.Subscriptions().OffsetAt(ctx, publishTime)
}

func (t owned) Produce(ctx context.Context, info topic.ProducerInfo, sink topic.ProducerSink) (relay.Producer, error) {
	if info.Relay == "" {
		info.Region = t.router.here
	}
	p, err := t.AttachProducer(info, sink)
	if busy, ok := errors.AsType[*topic.BusyError](err); ok {
		probe(ctx, busy.Holder)
		p, err = t.AttachProducer(info, sink)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (t owned) CreateSubscription(ctx context.Context, name string, start uint64) error {
	// Only a shadow topic's subscriptions may have names that fail this.
	if err := names.CheckText("subscription", name); err != nil {
		return fmt.Errorf("%w: %w", subscription.ErrInvalid, err)
	}
	if _, exists := t.Subscriptions().Properties(name); !exists && !t.Policy().AutoCreateSubscriptions {
		return fmt.Errorf("%w: the topic's policy does not let clients create subscription %q", subscription.ErrInvalid, name)
	}
	if err := t.Subscriptions().Create(ctx, name, start); !errors.Is(err, subscription.ErrExists) {
		return err
	}
	return nil
}

func (t owned) Subscribe(ctx context.Context, o subscription.Options, sink subscription.Sink) (relay.Consumer, error) {
	o.Region, o.Transient = t.router.here, !t.Name().Persistent()
	sink = meteredSink{sink, t.Meter()}
	read := t.Read
	if o.ReadCompacted {
		read = t.ReadView
	}
	return persist(ctx, t.Closed, func() (relay.Consumer, error) {
		c, err := t.attachHere(ctx, o, sink)
		if elsewhere, ok := errors.AsType[*subscription.ElsewhereError](err); ok {
			return t.router.relayConsumer(ctx, elsewhere.Home, t.ref(), o, sink, read, t.tie)
		}
		return c, err
	})
}

// tie ends a relayed consumer when the topic that it reads from is closed.
func (t owned) tie(line *relay.Line) (ended func()) {
	stop := context.AfterFunc(t.Context(), line.Close)
	return func() { stop() }
}

// attachHere makes the owner the subscription's home, unless it has another.
func (t owned) attachHere(ctx context.Context, o subscription.Options, sink subscription.Sink) (relay.Consumer, error) {
	if err := t.router.awaitTurn(ctx, subscriptionKey{t.Origin().Log, o.Subscription}, t.router.here); err != nil {
		return nil, err
	}
	c, err := attachVouched(ctx, t.Subscriptions(), t.Vouch, o, sink)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (t owned) stats(name string) (subscription.Stats, bool) { return statsOf(t.Subscriptions(), name) }

func (t owned) handOver(name, region string) {
	t.router.reserve(subscriptionKey{t.Origin().Log, name}, region)
	t.Subscriptions().Dismiss(name, errHomeMoved)
}
