package topic

import (
	"context"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const replayBytes = 1 << 20

// newTopic starts to take over a topic whose head is as given.
func newTopic(b *Broker, name names.Topic, definition catalog.Definition, head log.Head, revision int64) *Topic {
	t := &Topic{
		broker: b, name: name, definition: definition,
		origin:    Origin{Cluster: b.catalog.Cluster(), Log: definition.Log},
		placement: b.cluster.Placement(name),
		policy:    *b.catalog.Track(name),
		share:     *b.NewShare(name),
		meter:     *b.NewMeter(name, definition.Log),
		journal:   name.IsCoordinator(),
		arrived:   time.Now(),
		loaded:    make(chan struct{}),
	}
	t.life, t.endLife = context.WithCancel(context.Background())
	t.state = state{origin: t.origin, subscriptions: subscription.NewSet((*host)(t), b.logger).Within(b.clients)}
	t.state.subscriptions.RunBy(&b.runner)
	t.mu.Lock()
	defer t.mu.Unlock()
	open := log.Open
	if !name.Persistent() {
		open = log.OpenVolatile
	}
	t.log = open(b.env, definition.Log, head, revision, t.placement, (*listener)(t))
	return t
}

// replay rebuilds the state from a log that ends at the edge, and opens the
// topic to clients.
func (t *Topic) replay(end log.Edge) {
	t.start.Store(t.log.Extent().Start)
	t.end.Store(end.Offset)
	t.written.Store(end.Offset)
	if err := t.replayRecords(end); err != nil {
		t.log.Close(fmt.Errorf("cannot load %s: %w", t.name, err))
		return
	}
	t.mu.Lock()
	if t.phase != replaying {
		t.mu.Unlock()
		return
	}
	t.phase, t.next, t.confirmed = serving, end, end.Position
	if end.Position == 0 && t.name.Persistent() {
		t.checkpoint() // for its label
	}
	t.horizon.end = end.Offset
	t.reveal(t.nextHorizon())
	if t.state.tenure.held {
		t.reserve()
	}
	t.mu.Unlock()
	close(t.loaded)
	t.broker.grew(t)
}

func (t *Topic) replayRecords(end log.Edge) error {
	if end.Position == 0 {
		return nil
	}
	t.broker.replays <- struct{}{}
	defer func() { <-t.broker.replays }()
	for position := end.Checkpoint; position < end.Position; {
		query := log.Query{From: position, MaxBytes: replayBytes}
		var records []segment.Record
		var err error
		// A takeover has just read the last records, which may be all.
		if !t.log.Cached(query, func(r *segment.Record) { records = append(records, *r) }) {
			if records, err = t.readStored(context.Background(), query); err != nil {
				return err
			}
		}
		t.mu.Lock()
		for i := 0; i < len(records) && err == nil && t.phase == replaying; i++ {
			if err = t.state.replay(&records[i]); err != nil {
				err = fmt.Errorf("position %d: %w", records[i].Position, err)
			}
			t.sinceCheckpoint += len(records[i].Body)
		}
		t.mu.Unlock()
		if err != nil {
			return err
		}
		position += uint64(len(records))
	}
	return nil
}

// leave saves the topic and hands it to another broker, or with nil leaves it
// for this one to load again. Clients are let go only afterwards, so that they
// find the new owner at the first try.
func (t *Topic) leave(ctx context.Context, successor *Location) error {
	t.mu.Lock()
	wasServing := t.phase == serving
	if wasServing {
		if t.save(); t.sinceCheckpoint > minReplay/16 {
			t.checkpoint()
		}
		t.phase, t.successor = leaving, successor
	}
	t.unlock()
	if wasServing {
		node := t.broker.env.Node
		if successor != nil {
			node = successor.Node
		}
		t.log.Release(node)
	}
	for {
		var err error
		select {
		case <-t.life.Done():
			return nil
		case <-ctx.Done():
			err = ctx.Err()
		case <-time.After(stallGrace):
			err = t.log.Stall().Reason
		}
		if err != nil {
			t.log.Close(ErrClosed)
			return fmt.Errorf("could not hand over %s: %w", t.name, err)
		}
	}
}
