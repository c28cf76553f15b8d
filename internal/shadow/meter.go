package shadow

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// meteredSink counts what a client of this broker is sent, wherever its
// subscription is dispatched.
type meteredSink struct {
	subscription.Sink
	meter *topic.Meter
}

func (s meteredSink) Deliver(deliveries []subscription.Delivery) {
	flow := topic.Flow{Entries: uint64(len(deliveries))}
	var messages uint64
	for i := range deliveries {
		messages += uint64(deliveries[i].Messages)
		flow.Bytes += uint64(len(deliveries[i].Data))
	}
	s.meter.Consumed(flow, messages)
	s.Sink.Deliver(deliveries)
}

func (s meteredSink) Drained()                  { subscription.TellDrained(s.Sink) }
func (s meteredSink) Probe(ctx context.Context) { relay.Probe(ctx, s.Sink) }
