package topic

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/catalog"
	"github.com/longhaul-mq/longhaul/internal/log"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/segment"
)

// doubtPoll is how often a request that waits for a doubtful owner looks again.
const doubtPoll = 20 * time.Millisecond

var errUnfenceable = errors.New("the stores that hold its latest messages cannot be reached")

// sendsClientsTo reports whether clients are redirected to another broker. They
// stay in their region, where a shadow serves them, unless this broker is going.
func (b *Broker) sendsClientsTo(to Location) bool {
	self, _ := b.cluster.Broker(b.env.Node)
	return to.Region == self.Region || !b.cluster.Accepting()
}

// Claimant describes the broker that a topic's head names. One outside the allowed
// regions counts as absent, so it never loads the topic, and another takes it over.
func (b *Broker) Claimant(name names.Topic, head log.Head) (Location, Presence) {
	location, presence := b.cluster.Broker(head.Owner)
	if !b.catalog.NamespacePolicy(name.Namespace()).Allows(location.Region) {
		presence = Absent
	}
	return location, presence
}

// Owner returns the live broker that a head names, waiting out any doubt. found
// is false if there is none.
func (b *Broker) Owner(ctx context.Context, name names.Topic, id segment.LogID) (location Location, found bool, err error) {
	for {
		head, _ := b.catalog.Logs().Head(id)
		if head.Owner == "" {
			return Location{}, false, nil
		}
		location, presence := b.Claimant(name, head)
		if presence != Doubtful {
			return location, presence == Present, nil
		}
		if err := pause(ctx); err != nil {
			return Location{}, false, fmt.Errorf("broker %s is not answering: %w", head.Owner, err)
		}
	}
}

func pause(ctx context.Context) error {
	alarm.Sleep(ctx, doubtPoll)
	return ctx.Err()
}

// Lookup returns the broker that serves a topic, or that will if a client asks
// it to. It does not create the topic. While there is no answer it holds the
// client, which would back off for up to a minute if it were refused.
func (b *Broker) Lookup(ctx context.Context, name names.Topic) (Location, error) {
	for {
		definition, _ := b.catalog.Cached(name)
		location, found, err := b.Owner(ctx, name, definition.Log)
		switch {
		case err != nil:
			return Location{}, err
		case b.cluster.Isolated() && (!found || location.Node == b.env.Node && b.topic(definition.Log) == nil):
			err = ErrIsolated
		case !found:
			location, err = b.cluster.Choose(name)
		}
		if err == nil || pause(ctx) != nil {
			return location, err
		}
	}
}

// Owns reports whether the topic is this broker's to serve: it is the owner, or
// there is none alive and it would be chosen.
func (b *Broker) Owns(name names.Topic) bool {
	definition, _ := b.catalog.Cached(name)
	head, _ := b.catalog.Logs().Head(definition.Log)
	return b.ownsBy(name, head)
}

func (b *Broker) ownsBy(name names.Topic, head log.Head) bool {
	if head.Owner != "" {
		if _, presence := b.Claimant(name, head); presence != Absent {
			return head.Owner == b.env.Node
		}
	}
	chosen, err := b.cluster.Choose(name)
	return err == nil && chosen.Node == b.env.Node
}

// Open returns a topic, taking it over if no live broker has it, and waits for
// that as long as the context allows. With create it makes a plain topic that
// does not exist. If another broker has it, the error is a *MovedError.
func (b *Broker) Open(ctx context.Context, name names.Topic, create bool) (*Topic, error) {
	for {
		definition, err := b.catalog.Resolve(ctx, name, create)
		if err != nil {
			return nil, err
		}
		t := b.topic(definition.Log)
		if t == nil {
			if t, err = b.load(ctx, name, definition); err != nil {
				return nil, err
			}
		}
		if err := t.waitFor(ctx, t.loaded); err != nil {
			return nil, err
		}
		if t.upkeep.idleSince.Store(0); t.is(serving) {
			return t, nil
		}
		if err := t.waitFor(ctx, t.life.Done()); err != nil {
			return nil, err
		}
		if errors.Is(t.failure, log.ErrLost) {
			err = b.catalog.Logs().Refresh(ctx, definition.Log)
		} else if !errors.Is(t.failure, ErrClosed) {
			err = t.failure
		}
		if err != nil {
			return nil, err
		}
	}
}

func (t *Topic) waitFor(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		if stall := t.log.Stall(); stall.Reason != nil {
			return fmt.Errorf("%s is waiting: %w: %w", t.name, stall.Reason, ctx.Err())
		}
		return ctx.Err()
	}
}

func (b *Broker) load(ctx context.Context, name names.Topic, definition catalog.Definition) (*Topic, error) {
	logs := b.catalog.Logs()
	for refreshed := false; ; refreshed = true {
		head, revision := logs.Head(definition.Log)
		if head.Deleted {
			return nil, fmt.Errorf("%w: %s", catalog.ErrTopicNotFound, name)
		}
		location, found, err := b.Owner(ctx, name, definition.Log)
		switch {
		case err != nil:
			return nil, err
		case (!found || location.Node == b.env.Node) && b.cluster.Isolated():
			// A client that another broker sent here must go back and ask again.
			return nil, ErrIsolated
		case !found && !b.cluster.MayOwn(name):
			if location, err = b.cluster.Choose(name); err == nil {
				err = &MovedError{To: location}
			}
			return nil, err
		case !found && head.Open != nil && !head.Open.Fenceable(b.cluster.Reachable):
			// A claim could not succeed, and would only depose an owner that is cut
			// off together with its stores and may be serving its region.
			b.noteUnclaimed(name)
			if err := pause(ctx); err != nil {
				return nil, fmt.Errorf("%s: %w: %w", name, errUnfenceable, err)
			}
		case !found || location.Node == b.env.Node:
			if _, now := logs.Head(definition.Log); now == revision {
				return b.startLoading(name, definition, head, revision)
			}
		case refreshed || !logs.Available():
			return nil, &MovedError{To: location}
		default:
			// The owner may have just handed the topic to this broker.
			if err := logs.Refresh(ctx, definition.Log); err != nil {
				return nil, err
			}
		}
	}
}

func (b *Broker) startLoading(name names.Topic, definition catalog.Definition, head log.Head, revision int64) (*Topic, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closing {
		return nil, ErrClosed
	}
	t := b.topics[definition.Log]
	if t == nil {
		t = newTopic(b, name, definition, head, revision)
		b.topics[definition.Log] = t
		b.announce(t, head.Owner)
		b.noteWaking(name, head)
	}
	return t, nil
}
