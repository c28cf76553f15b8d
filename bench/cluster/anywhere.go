package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/internal/perf"
)

const (
	backlog = 200_000
	// distantBacklog is what the consumer that is sent to the east reads of it.
	distantBacklog = 2000
	speedUpTarget  = 10 // times
	nearTarget     = 80 // percent

	subscriptions  = 10
	history        = 20_000
	steadyMessages = 3000
	crossingTarget = 110 // percent

	followTarget = 30 * time.Second
	followEvery  = 10 * time.Millisecond
)

func rate(name, unit string, value, target float64) sample {
	return sample{measure{Name: name, Unit: unit, Target: target, HigherIsBetter: true}, value}
}

// delivery times one message at a time, from the east to the west.
func (f *flow) delivery(ctx context.Context) ([]sample, error) {
	from, err := f.newSource(ctx, "live")
	if err != nil {
		return nil, err
	}
	to, err := f.newSink("west", "", from.topic)
	if err != nil {
		return nil, err
	}
	var took []time.Duration
	for number := range latencySamples {
		var publishing errgroup.Group
		began := time.Now()
		publishing.Go(func() error { return from.publish(ctx, 1, 0) })
		err := to.reach(ctx, number+1)
		took = append(took, time.Since(began))
		if err := errors.Join(publishing.Wait(), err); err != nil {
			return nil, err
		}
	}
	above := timed("p50 above the one-way delay", median(took)-f.Network().Path("east", "west").Delay, latencyTarget)
	if !f.local {
		above.Target = 0 // Delivery waits for a second region.
	}
	return []sample{timed("p50", median(took), 0), above}, nil
}

// reading compares consumers of one backlog.
func (f *flow) reading(ctx context.Context) ([]sample, error) {
	from, err := f.newSource(ctx, "backlog")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(from.publish(ctx, backlog, 0), f.requireAbsent(backlog)); err != nil {
		return nil, err
	}
	var distant, east, first, second, eastAgain float64
	for _, read := range []struct {
		region, listener string
		messages         int
		rate             *float64
	}{
		{"west", "east", distantBacklog, &distant},
		{"east", "", backlog, &east},
		{"west", "", backlog, &first},
		{"west", "", backlog, &second},
		{"east", "", backlog, &eastAgain},
	} {
		if *read.rate, err = f.replay(ctx, read.region, read.listener, from.topic, read.messages); err != nil {
			return nil, err
		}
	}
	east = (east + eastAgain) / 2
	samples := []sample{rate("east", "msg/s", east, 0), rate("west, sent to the east", "msg/s", distant, 0)}
	for i, west := range []float64{first, second} {
		name := fmt.Sprint("west, read ", i+1)
		samples = append(samples, rate(name, "msg/s", west, 0),
			rate(name+" against sent to the east", "times", west/distant, speedUpTarget), rate(name+" against east", "%", 100*west/east, nearTarget))
	}
	return samples, nil
}

// crossing counts the bytes that arrive in the west, background traffic included.
func (f *flow) crossing(ctx context.Context) ([]sample, error) {
	from, err := f.newSource(ctx, "history")
	if err != nil {
		return nil, err
	}
	var samples []sample
	sinks := make([]*sink, subscriptions)
	// count runs publish while all sinks read what it adds, and what came before.
	count := func(name string, since float64, messages int, publish func() error) error {
		var group errgroup.Group
		for _, s := range sinks {
			group.Go(func() error { return s.reach(ctx, s.next+messages) })
		}
		err := errors.Join(publish(), group.Wait())
		crossed := 100 * (f.intoWest() - since) / float64(messages)
		stats, statsErr := f.admin.Stats(ctx, from.topic)
		// One copy of the data is what the producer sent: payloads and their Pulsar metadata.
		messageSize := float64(stats.BytesIn) / float64(from.sent)
		samples = append(samples, sample{measure{Name: name, Unit: "% of the messages", Target: crossingTarget}, crossed / messageSize},
			sample{measure{Name: name + ", without metadata", Unit: "% of the payloads"}, crossed / messageBytes})
		return errors.Join(err, statsErr)
	}
	before := f.intoWest()
	if err := errors.Join(from.publish(ctx, history, 0), f.requireAbsent(history)); err != nil {
		return nil, err
	}
	var subscribing []error
	for i := range sinks {
		sinks[i], err = f.newSink("west", "", from.topic)
		subscribing = append(subscribing, err)
	}
	if err := errors.Join(subscribing...); err != nil {
		return nil, err
	}
	if err := count("a backlog", before, history, func() error { return nil }); err != nil {
		return nil, err
	}
	if err := count("live, at full speed", f.intoWest(), history, func() error { return from.publish(ctx, history, 0) }); err != nil {
		return nil, err
	}
	if err := count("live, 1,000 a second", f.intoWest(), steadyMessages, func() error { return from.publish(ctx, steadyMessages, time.Millisecond) }); err != nil {
		return nil, err
	}
	for _, s := range sinks {
		s.Close()
	}
	again, err := f.replayAgain(ctx, from)
	return append(samples, again...), err
}

// replayAgain restarts the west, so that nothing is left in its memory, and
// compares a replay there with the idle network.
func (f *flow) replayAgain(ctx context.Context, from *source) ([]sample, error) {
	if err := errors.Join(f.Stop("west"), f.Start(ctx, "west"), sleep(ctx, warmUp)); err != nil {
		return nil, err
	}
	before := f.intoWest()
	if err := sleep(ctx, warmUp); err != nil {
		return nil, err
	}
	idle := (f.intoWest() - before) / warmUp.Seconds()
	before, began := f.intoWest(), time.Now()
	_, err := f.replay(ctx, "west", "", from.topic, from.sent)
	extra := f.intoWest() - before - idle*time.Since(began).Seconds()
	return []sample{{measure{Name: "idle", Unit: "kB/s"}, idle / 1000}, {measure{Name: "a second replay, beyond idle", Unit: "kB"}, extra / 1000}}, err
}

// following moves a topic's producer from the east to the west.
func (f *flow) following(ctx context.Context) ([]sample, error) {
	topic, err := createAt(ctx, f.Node("east"), "moving")
	if err != nil {
		return nil, err
	}
	s := &stream{topic: topic}
	l := &load{streams: []*stream{s}}
	if l.client, err = f.clientIn("west", ""); err != nil {
		return nil, err
	}
	if s.producer, err = f.producerIn("east", topic); err != nil {
		return nil, err
	}
	began := time.Now()
	l.start(ctx, followEvery)
	err = sleep(ctx, warmUp)
	l.stop()
	if err := errors.Join(err, s.producer.FlushWithCtx(ctx)); err != nil {
		return nil, err
	}
	s.producer.Close()

	moved := time.Now()
	if s.producer, err = f.producerIn("west", topic); err != nil {
		return nil, err
	}
	l.start(ctx, followEvery)
	err = await(ctx, 200*time.Millisecond, func() (bool, error) {
		where, err := f.admin.Where(ctx, topic)
		return where.Owner != nil && where.Owner.Region == "west", err
	})
	followed := time.Now()
	if err := errors.Join(err, sleep(ctx, warmUp), l.finish(ctx)); err != nil {
		return nil, err
	}
	p50 := func(name string, from, to time.Time) sample {
		var took []time.Duration
		for _, a := range s.acks {
			if a.sent.After(from) && a.sent.Before(to) {
				took = append(took, a.acked.Sub(a.sent))
			}
		}
		return timed("publish p50 "+name, median(took), 0)
	}
	return []sample{
		timed("the owner follows", followed.Sub(moved), followTarget), timed("longest pause", l.longestPause(moved, time.Now()), 0),
		p50("in the east", began, moved), p50("in the west, relayed", moved, followed), p50("in the west, afterwards", followed, time.Now()),
	}, nil
}

// relaying compares a producer at the owner with one that the west relays. Each
// stops before the owner would follow it.
func (f *flow) relaying(ctx context.Context) ([]sample, error) {
	var samples []sample
	for _, region := range []string{"east", "west"} {
		topic, err := createAt(ctx, f.Node("east"), "from-"+region)
		if err != nil {
			return nil, err
		}
		options := perf.Options{ServiceURL: f.Node(region).ServiceURL, Topic: string(topic), Duration: throughputTime, Window: window}
		produced, err := perf.Produce(ctx, perf.ProduceOptions{Options: options, Size: messageBytes})
		if err != nil {
			return nil, err
		}
		options.ServiceURL = f.Node("east").ServiceURL
		if err := readBack(ctx, options, produced.Messages); err != nil {
			return nil, err
		}
		samples = append(samples, rate("from the "+region, "MB/s", produced.BytesPerSecond/1e6, 0))
	}
	return append(samples, rate("west against east", "%", 100*samples[1].value/samples[0].value, 0)), nil
}
