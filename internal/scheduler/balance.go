package scheduler

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/meta"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/navigator"
	"github.com/longhaul-mq/longhaul/internal/netmap"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	balanceEvery = time.Second
	// recheckEvery catches what changes unannounced, such as a doubt that clears.
	recheckEvery = 30 * time.Second
	// smoothing is the weight of the latest second in the broker's traffic.
	smoothing = 0.4
)

// Usage is what a broker's topics amount to.
type Usage struct {
	Topics  int
	Traffic float64
}

// Usage is the latest measure of this broker's topics.
func (s *Scheduler) Usage() Usage { return *s.usage.Load() }

// arrival is a topic that began to load here, and the broker that it was taken
// over from, if any.
type arrival struct {
	topic *topic.Topic
	from  string
}

// keeper sends away the topics that may not stay on a broker.
type keeper struct {
	*Scheduler
	broker *topic.Broker
	// stale says that every topic needs a look.
	stale atomic.Bool

	mu       sync.Mutex
	arrivals []arrival
}

// Balance measures the broker until the context ends, and moves the topics that
// may not stay: all when it is draining or outside the cluster's owner regions, and
// those that are pinned elsewhere. That needs no plan, so it goes on without the
// pilot. It looks at a topic only when that arrives or something has changed.
func (s *Scheduler) Balance(ctx context.Context, broker *topic.Broker) {
	k := &keeper{Scheduler: s, broker: broker}
	changed := func() { k.stale.Store(true) }
	changed()
	s.nodes.Subscribe(func(*netmap.View) { changed() })
	defer s.catalog.WatchPolicies(changed)()
	defer s.pins.Watch(func(string, meta.Item[navigator.Pin], meta.Item[navigator.Pin]) { changed() })()
	ignore := func(*topic.Topic) {}
	defer broker.Watch(topic.Observer{Grew: ignore, Closed: ignore, Arrived: func(t *topic.Topic, from string) { k.await(arrival{t, from}) }})()

	ticker := time.NewTicker(balanceEvery)
	defer ticker.Stop()
	last, rechecked, traffic := time.Now(), time.Now(), broker.Traffic()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now, total, usage := time.Now(), broker.Traffic(), s.Usage()
		usage.Topics = broker.Count()
		if usage.Traffic += smoothing * (float64(total-traffic)/now.Sub(last).Seconds() - usage.Traffic); usage.Traffic < 1 {
			usage.Traffic = 0
		}
		s.usage.Store(&usage)
		last, traffic = now, total
		if now.Sub(rechecked) >= recheckEvery {
			rechecked = now
			changed()
		}
		k.tend(ctx)
	}
}

func (k *keeper) await(a arrival) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.arrivals = append(k.arrivals, a)
}

// arrived returns the topics that have begun to serve, and logs the takeovers.
func (k *keeper) arrived() (topics []*topic.Topic) {
	k.mu.Lock()
	arrivals := k.arrivals
	k.arrivals = nil
	k.mu.Unlock()
	var takeovers []navigator.Move
	self := k.nodes.View().Self.Name
	for _, a := range arrivals {
		if k.broker.Serving(a.topic.Origin().Log) != a.topic {
			if !a.topic.Closed() {
				k.await(a)
			}
			continue
		}
		if topics = append(topics, a.topic); a.from != "" {
			takeovers = append(takeovers, navigator.Move{
				Topic: string(a.topic.Name()), From: a.from, To: self, Reason: ReasonTakeover, Why: a.from + " stopped answering",
			})
		}
	}
	k.NoteMoves(takeovers...)
	return topics
}

func (k *keeper) tend(ctx context.Context) {
	topics := k.arrived()
	if !k.store.Available() {
		k.stale.Store(true)
		return
	}
	v := k.nodes.View()
	if everything := k.stale.Swap(false); k.pins.Len() == 0 && slices.Contains(owners(v, k.ownerRegions()), v.Self) {
		return
	} else if everything {
		topics = k.broker.Loaded()
	}
	var moves []navigator.Move
	for _, t := range topics {
		if k.MayOwn(t.Name()) {
			continue
		}
		k.stale.Store(true) // Until it has gone.
		if to, err := k.choose(t.Name()); err == nil && takesTopics(to) {
			reason, why := k.whyNotHere(v.Self, t.Name(), to)
			moves = append(moves, navigator.Move{Topic: string(t.Name()), To: to.Name, Reason: reason, Why: why})
		}
	}
	k.Carry(ctx, k.broker, moves)
}

func (s *Scheduler) whyNotHere(self *netmap.Node, name names.Topic, to *netmap.Node) (navigator.Reason, string) {
	switch pin := s.PinOf(name); {
	case self.Draining:
		return navigator.ReasonClosed, self.Name + " is draining"
	case !s.Admits(name.Namespace(), self.Region):
		return navigator.ReasonNotAllowed, fmt.Sprintf("region %s is not allowed for its namespace", self.Region)
	case honours(to, pin):
		return navigator.ReasonPinned, "it is pinned to " + describePin(pin)
	}
	return navigator.ReasonClosed, fmt.Sprintf("region %s is not among the cluster's ownerRegions", self.Region)
}
