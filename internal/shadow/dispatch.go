package shadow

import (
	"context"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// followPolicies has every subscription that this broker dispatches look at its
// policy after each change, and ends the shadows and feeds that it bars, until the
// context ends.
func (r *Router) followPolicies(ctx context.Context) {
	changed := make(chan struct{}, 1)
	defer r.options.Catalog.WatchPolicies(func() { alarm.Wake(changed) })()
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		r.region.Expel()
		for _, t := range r.options.Broker.Loaded() {
			t.Subscriptions().PolicyChanged()
		}
		for _, s := range r.allShadows() {
			if s.barred() {
				r.background.Go(s.close)
			}
			s.readers.PolicyChanged()
			for _, h := range *s.homeList.Load() {
				if set := h.set.Load(); set != nil {
					set.PolicyChanged()
				}
			}
		}
	}
}

// Drained implements subscription.Drainer.
func (s namedSink) Drained() { subscription.TellDrained(s.Sink) }
