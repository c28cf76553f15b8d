package workload

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"golang.org/x/sync/errgroup"

	"github.com/longhaul-mq/longhaul/test/faults/check"
)

// watcher follows one log in one of several linked clusters, to tell their progress.
type watcher struct {
	site   site
	log    *log
	client pulsar.Consumer
	// newest has the send time of the latest message from each origin that is routed
	// here, in Unix milliseconds.
	newest map[string]*atomic.Int64
}

func (w *Workload) addWatchers(l *log) {
	for _, s := range w.sites {
		c := &watcher{site: s, log: l, newest: map[string]*atomic.Int64{}}
		for _, origin := range w.sites {
			if origin.Region == s.Region || w.routed(origin.Region, s.Region) {
				c.newest[origin.Region] = new(atomic.Int64)
			}
		}
		w.watchers = append(w.watchers, c)
	}
}

func (c *watcher) open() (err error) {
	c.client, err = c.site.client.Subscribe(pulsar.ConsumerOptions{
		Topic: c.log.name, SubscriptionName: "watcher", Type: pulsar.Shared, BackOffPolicyFunc: newSteadyBackoff,
	})
	if err != nil {
		return fmt.Errorf("%s: subscribe in %s: %w", c.log.name, c.site.Region, err)
	}
	return nil
}

func (c *watcher) run(ctx context.Context) {
	for {
		m, err := c.client.Receive(ctx)
		if err != nil {
			return
		}
		if newest := c.newest[m.Properties()[regionKey]]; newest != nil {
			newest.Store(m.EventTime().UnixMilli())
		}
		_ = c.client.Ack(m) // Without it the message only comes again.
	}
}

// behind names the origins that have brought nothing sent since a time.
func (c *watcher) behind(since time.Time) (err error) {
	for origin, newest := range c.newest {
		if newest.Load() < since.UnixMilli() {
			err = errors.Join(err, fmt.Errorf("%s: %s has no new message from %s", c.log.name, c.site.Region, origin))
		}
	}
	return err
}

// VerifyCopies is Verify for linked clusters. It reads every log back in every
// cluster once settle, which must wait for the links, has returned.
func (w *Workload) VerifyCopies(ctx context.Context, settle func()) check.Findings {
	w.flush(ctx)
	settle()
	var reading errgroup.Group
	for _, l := range w.logs {
		reading.Go(func() error { return w.compareCopies(ctx, l) })
	}
	if err := reading.Wait(); err != nil {
		w.Report(check.Stalled, "%v", err)
	}
	return w.Findings()
}

// compareCopies ends the log in each cluster with a message that must stay there.
func (w *Workload) compareCopies(ctx context.Context, l *log) error {
	var mu sync.Mutex
	var reading errgroup.Group
	copies := map[string][]check.Message{}
	for _, s := range w.sites {
		reading.Go(func() error {
			last := &pulsar.ProducerMessage{Payload: []byte("the end in " + s.Region), DisableReplication: true}
			messages, err := l.endWith(ctx, s.client, last, func(check.ID) {})
			if err != nil {
				return fmt.Errorf("%s: read it back in %s: %w", l.name, s.Region, err)
			}
			mu.Lock()
			defer mu.Unlock()
			copies[s.Region] = messages[:len(messages)-1]
			return nil
		})
	}
	if err := reading.Wait(); err != nil {
		return err
	}
	l.history.CompareCopies(copies, w.routed)
	return nil
}
