package shadow

import (
	"context"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/regional"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/scheduler"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// What brokers ask of each other. A service's name carries the version of its
// messages.
const (
	// produceService and consumeService are the lines of package relay.
	produceService = "produce/1"
	consumeService = "consume/1"
	createService  = "create-subscription/1"
	statusService  = "shadow-status/1"
)

type produceHello struct {
	regional.Ref
	Producer topic.ProducerInfo `json:"producer"`
}

type consumeHello struct {
	regional.Ref
	Options subscription.Options `json:"options"`
}

// creation asks the owner for a subscription.
type creation struct {
	regional.Ref
	Subscription string `json:"subscription"`
	Start        uint64 `json:"start"`
}

func (r *Router) serve() {
	o := &r.options
	relay.Listen(o.Transport, o.Nodes, produceService, r.acceptProducer)
	relay.Listen(o.Transport, o.Nodes, consumeService, r.acceptConsumer)
	relay.Listen(o.Transport, o.Nodes, borrowService, r.lend)
	relay.Answer(o.Transport, createService, r.create)
	relay.Answer(o.Transport, viewService, r.answerView)
	relay.Answer(o.Transport, statusService, r.answerStatus)
}

func (r *Router) acceptProducer(ctx context.Context, line *relay.Line, hello produceHello) (any, relay.Handler, error) {
	t, err := r.owned(ctx, hello.Ref)
	if err != nil {
		return nil, relay.Handler{}, err
	}
	handler, err := relay.ServeProducer(line, func(sink topic.ProducerSink) (relay.Producer, error) {
		return owned{r, t}.Produce(ctx, hello.Producer, sink)
	})
	return struct{}{}, handler, err
}

// relayConsumer attaches a consumer of this broker at a home on another. tie binds
// the line to whatever supplies read.
func (r *Router) relayConsumer(ctx context.Context, home string, ref regional.Ref, o subscription.Options, sink subscription.Sink,
	read relay.Reader, tie func(*relay.Line) (ended func()),
) (relay.Consumer, error) {
	node := r.options.Nodes.View().Node(home)
	if node == nil {
		return nil, fmt.Errorf("%w: broker %s has left", topic.ErrClosed, home)
	}
	node = r.detours.Route(ref.Topic.Namespace(), node, scheduler.Inbound)
	line, err := relay.Dial(ctx, r.options.Nodes, node, consumeService, consumeHello{ref, o}, new(struct{}))
	if err != nil {
		return nil, err
	}
	return relay.NewConsumer(line, sink, read, r.options.Memory, tie(line)), nil
}

// acceptConsumer never passes a consumer on: if this is not the home, the
// consumer's broker asks the owner again.
func (r *Router) acceptConsumer(ctx context.Context, line *relay.Line, hello consumeHello) (any, relay.Handler, error) {
	o := hello.Options
	handler, err := relay.ServeConsumer(line, func(sink subscription.Sink) (c relay.Consumer, err error) {
		var at site
		if h := r.homeHere(hello.Ref, o.Subscription); h != nil && o.Durable {
			at = h
			c, err = h.attachRelayed(ctx, o, sink)
		} else if head, _ := r.options.Catalog.Logs().Head(hello.Log); head.Owner != r.self {
			err = topic.ErrClosed
		} else if t, openErr := r.owned(ctx, hello.Ref); openErr != nil {
			err = openErr
		} else {
			at = owned{r, t}
			c, err = owned{r, t}.attachHere(ctx, o, sink)
		}
		if err == nil && o.Durable {
			r.watch(subscriptionKey{hello.Log, o.Subscription}, at)
		}
		return c, err
	})
	return struct{}{}, handler, err
}

func (r *Router) homeHere(ref regional.Ref, name string) *home {
	r.mu.Lock()
	s := r.shadows[ref.Log]
	r.mu.Unlock()
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.homes[name]
}

func (r *Router) create(ctx context.Context, c creation) ([]byte, error) {
	t, err := r.owned(ctx, c.Ref)
	if err != nil {
		return nil, err
	}
	return nil, owned{r, t}.CreateSubscription(ctx, c.Subscription, c.Start)
}
