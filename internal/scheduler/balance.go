package scheduler

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	balanceEvery = time.Second
	// shedEvery leaves time for the last moves to show in the brokers' reports.
	shedEvery = 10 * time.Second
	// settleFor is how long a topic stays after it came to a broker.
	settleFor = 15 * time.Second
	// smoothing is the weight of the latest second in a topic's traffic.
	smoothing = 0.4

	moveTimeout     = 10 * time.Second
	moveConcurrency = 128
)

// Usage is what a broker's topics amount to.
type Usage struct {
	Topics  int
	Traffic float64
}

// Usage is the latest measure of this broker's topics.
func (s *Scheduler) Usage() Usage { return *s.usage.Load() }

// meter follows one topic's traffic.
type meter struct {
	since   time.Time
	total   uint64
	traffic float64
	// producers follows where its messages come from.
	producers Pull
}

// Balance measures the broker's topics until the context ends, moves each to the
// region of its producers, some away when the broker is much busier than its
// neighbours, and all when it is draining or outside the cluster's owner regions.
func (s *Scheduler) Balance(ctx context.Context, broker *topic.Broker) {
	ticker := time.NewTicker(balanceEvery)
	defer ticker.Stop()
	meters := map[*topic.Topic]meter{}
	lastRound, lastShed := time.Now(), time.Now()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now, loaded := time.Now(), broker.Loaded()
		demands, usage, before := make([]demand, len(loaded)), Usage{Topics: len(loaded)}, meters
		meters = make(map[*topic.Topic]meter, len(loaded))
		v, preferred := s.nodes.View(), s.ownerRegions()
		eligible := owners(v, preferred)
		var follows []move
		for i, t := range loaded {
			m, known := before[t]
			if !known {
				m.since = now
			}
			total := t.Traffic()
			m.traffic += smoothing * (float64(total-m.total)/now.Sub(lastRound).Seconds() - m.traffic)
			m.total = total
			if region, ok := m.producers.Observe(now, v.Self.Region, t.TakeSources()); ok {
				if to, err := chooseShadow(v, t.Name(), region); err == nil && to.Region == region && takesTopics(to) && slices.Contains(eligible, to) {
					follows = append(follows, move{t.Name(), to})
				}
			}
			meters[t] = m
			usage.Traffic += m.traffic
			demands[i] = demand{topic: t.Name(), traffic: m.traffic, settled: now.Sub(m.since) >= settleFor}
		}
		lastRound = now
		s.usage.Store(&usage)

		var moves []move
		switch {
		case !s.catalog.Logs().Available():
		case v.Self.Draining, takesTopics(v.Self) && !slices.Contains(eligible, v.Self):
			for _, d := range demands {
				if to, err := chooseBroker(v, d.topic, preferred); err == nil && takesTopics(to) {
					moves = append(moves, move{d.topic, to})
				}
			}
		case len(follows) > 0:
			moves = follows
		case now.Sub(lastShed) >= shedEvery:
			moves = shed(v, demands)
		}
		if len(moves) > 0 {
			s.carryOut(ctx, broker, moves)
			lastShed = time.Now()
		}
	}
}

func (s *Scheduler) carryOut(ctx context.Context, broker *topic.Broker, moves []move) {
	var group errgroup.Group
	group.SetLimit(moveConcurrency)
	for _, m := range moves {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), moveTimeout)
			defer cancel()
			return broker.Move(ctx, m.topic, locationOf(m.to))
		})
	}
	if err := group.Wait(); err != nil {
		s.logger.Warn("could not move every topic", "error", err)
	} else {
		s.logger.Info("moved topics to other brokers", "count", len(moves))
	}
}
