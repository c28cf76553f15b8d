package traffic

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
)

// A region's orders a second, by night and at noon.
const (
	nightRate = 1
	NoonRate  = 60
)

const (
	sunTick = 20 * time.Millisecond
	// shiftRetry is the wait before a region's consumer tries again to begin its shift.
	shiftRetry = 250 * time.Millisecond
)

// Sun is running traffic that moves through the regions once a day. Every region
// publishes orders, most of them around its noon. One subscription takes them all,
// and its consumer works in the region that is nearest to noon.
type Sun struct {
	sites   []Site
	orders  []*Traffic // of each site
	day     time.Duration
	started time.Time
}

// SunSite is one region of a Sun at one moment. Its Report is of the orders published there.
type SunSite struct {
	Region string
	Hour   float64 // local time, from 0 to 24
	Rate   float64 // orders a second
	// Consuming says that the consumer is meant to be here.
	Consuming bool
	Report
}

// StartSun begins at noon in the first site, and runs until the context ends. Noon
// comes to the others in their order. Retry paces the clients' reconnects.
func StartSun(ctx context.Context, sites []Site, day time.Duration, retry func() backoff.Policy) (*Sun, error) {
	options := pulsar.ConsumerOptions{Topic: Topic, SubscriptionName: "demo-screen", BackOffPolicyFunc: retry}
	consumer, err := sites[0].Client.Subscribe(options)
	if err != nil {
		return nil, fmt.Errorf("subscribe to the sample traffic: %w", err)
	}
	s := &Sun{sites: sites, day: day, started: time.Now()}
	for i, site := range sites {
		producer, err := site.Client.CreateProducer(pulsar.ProducerOptions{Topic: Topic, DisableBatching: true, SendTimeout: -1, BackOffPolicyFunc: retry})
		if err != nil {
			return nil, fmt.Errorf("publish the sample traffic in %s: %w", site.Region, err)
		}
		orders := &Traffic{run: rand.Text(), started: s.started}
		s.orders = append(s.orders, orders)
		go s.produce(ctx, i, orders, producer)
	}
	go s.consume(ctx, consumer, options)
	return s, nil
}

// Report says how each region is doing.
func (s *Sun) Report() []SunSite {
	now := time.Since(s.started)
	sites := make([]SunSite, len(s.sites))
	for i, site := range s.sites {
		sites[i] = SunSite{site.Region, s.hour(i, now), s.rate(i, now), int(s.shift(now))%len(sites) == i, s.orders[i].Report()}
	}
	return sites
}

func (s *Sun) hour(site int, now time.Duration) float64 {
	return 24 * math.Mod(now.Seconds()/s.day.Seconds()+1.5-float64(site)/float64(len(s.sites)), 1)
}

// rate rises from 6 o'clock and is back at nightRate by 18.
func (s *Sun) rate(site int, now time.Duration) float64 {
	light := max(0, -math.Cos(s.hour(site, now)/24*2*math.Pi))
	return nightRate + (NoonRate-nightRate)*light*light
}

// shift counts the consumer's moves, and with its fraction the way to the next.
func (s *Sun) shift(now time.Duration) float64 {
	return now.Seconds()/s.day.Seconds()*float64(len(s.sites)) + 0.5
}

func (s *Sun) produce(ctx context.Context, site int, t *Traffic, producer pulsar.Producer) {
	ticker := time.NewTicker(sunTick)
	defer ticker.Stop()
	for due, number := 0.0, uint64(1); t.tally.pause(ctx, ticker); {
		sent := time.Since(s.started)
		for due += s.rate(site, sent) * sunTick.Seconds(); due >= 1; due, number = due-1, number+1 {
			number := number
			producer.SendAsync(ctx, order(t.run, number, sent), func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
				if err == nil {
					t.tally.publish(number, sent)
					t.tally.receipt(time.Since(s.started) - sent)
				} else if ctx.Err() == nil {
					t.tally.fail(fmt.Errorf("publishing failed: %w", err))
				}
			})
		}
	}
}

func (s *Sun) consume(ctx context.Context, consumer pulsar.Consumer, options pulsar.ConsumerOptions) {
	last := &cursor{-1, -1}
	for ctx.Err() == nil {
		if consumer != nil {
			_, done := math.Modf(s.shift(time.Since(s.started)))
			shift, cancel := context.WithTimeout(ctx, time.Duration((1-done)*float64(s.day)/float64(len(s.sites))))
			// It ends with the shift. After any other end, a new consumer goes on.
			_ = last.receive(shift, consumer, func(message pulsar.Message) error {
				for _, t := range s.orders {
					t.count(message)
				}
				return nil
			})
			cancel()
			consumer.Close()
		}
		var err error
		if consumer, err = s.sites[int(s.shift(time.Since(s.started)))%len(s.sites)].Client.Subscribe(options); err != nil {
			consumer = nil // The region may be cut off, or the last consumer not yet gone.
			time.Sleep(shiftRetry)
		}
	}
}
