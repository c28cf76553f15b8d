package shadow

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/policy"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// Topic is a topic as a client sees it, at its owner or at a shadow. After an
// error that is a topic.ErrClosed, open it again.
type Topic interface {
	Name() names.Topic
	Numbering() topic.Numbering
	// Policy returns the policies that apply now: for a shadow topic, its source's.
	Policy() *policy.Effective
	// Bounds returns the offsets that are known to be readable. It takes no lock.
	Bounds() (start, end uint64)
	// Terminated reports whether the end of Bounds is known to be final, which a
	// shadow learns only while it has consumers. It takes no lock.
	Terminated() bool
	// CatchUp makes Bounds include every entry that was confirmed before the call,
	// or reports that it cannot because the region is cut off.
	CatchUp(context.Context) (current bool, err error)
	// OffsetAt returns the first entry published at or after a Unix millisecond.
	OffsetAt(ctx context.Context, publishTime int64) (uint64, error)

	// Produce attaches a producer, and Subscribe a consumer. Each takes the place
	// of a holder whose client no longer answers a relay.Prober.
	Produce(context.Context, topic.ProducerInfo, topic.ProducerSink) (relay.Producer, error)
	Subscribe(context.Context, subscription.Options, subscription.Sink) (relay.Consumer, error)
	// CreateSubscription durably adds a subscription, unless it exists.
	CreateSubscription(ctx context.Context, name string, start uint64) error
}

const (
	// probeTimeout bounds the wait for holders to answer.
	probeTimeout = 7 * time.Second
	// probeRounds is more than one, because the place that a probe frees may go to an
	// earlier request of the same client, which has given up on it.
	probeRounds = 4
	retryPause  = 20 * time.Millisecond
)

// attached is a consumer of a subscription.Set on this broker.
type attached struct{ *subscription.Consumer }

func (c attached) Describe(context.Context) (subscription.Stats, error) { return c.Stats(), nil }

// attach joins a subscription of a set, also in place of consumers that are dead:
// a Go consumer that is refused while reconnecting gives up for good.
func attach(ctx context.Context, set *subscription.Set, o subscription.Options, sink subscription.Sink) (attached, error) {
	c, err := set.Attach(ctx, o, sink)
	var probed []subscription.Sink
	for range probeRounds {
		busy, ok := errors.AsType[*subscription.BusyError](err)
		if !ok || len(busy.Holders) == 0 || slices.Contains(probed, busy.Holders[0]) {
			break
		}
		probed = busy.Holders
		probe(ctx, probed...)
		c, err = set.Attach(ctx, o, sink)
	}
	return attached{c}, err
}

// vouchWaits are how long two checks in a row are waited for. The first is too
// short for a takeover to fit in, and the second long enough to hear of one.
var vouchWaits = [...]time.Duration{500 * time.Millisecond, 2500 * time.Millisecond}

// vouch checks that a cursor is still the subscription's, before anyone new is
// served from it. A broker that was frozen does not know yet that another has
// taken over, and would deliver messages whose acks have had their receipts. An
// answer that is slow may be from before the freeze, so it is asked for again.
// With no answer at all the consumer is let in: it may be what frees a full disk.
func vouch(ctx context.Context, check func(done func(error))) error {
	for _, wait := range vouchWaits {
		start := time.Now()
		limited, cancel := context.WithTimeout(ctx, wait)
		err := relay.Await(limited, check)
		cancel()
		if ctx.Err() != nil || time.Since(start) < wait {
			return err
		}
	}
	return nil
}

// attachVouched is attach for a subscription whose cursor check can vouch for.
func attachVouched(ctx context.Context, set *subscription.Set, check func(func(error)), o subscription.Options, sink subscription.Sink) (attached, error) {
	start := time.Now()
	c, err := attach(ctx, set, o, sink)
	// Saving a new subscription is such a check, if it was as prompt.
	if err == nil && o.Durable && (!c.Founder() || time.Since(start) >= vouchWaits[0]) {
		if err = vouch(ctx, check); err != nil {
			c.Close()
		}
	}
	return c, err
}

func probe[Sink any](ctx context.Context, holders ...Sink) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	done := make(chan struct{}, len(holders))
	for _, holder := range holders {
		go func() {
			relay.Probe(ctx, holder)
			done <- struct{}{}
		}()
	}
	for range holders {
		<-done
	}
}

// persist repeats an attempt for as long as it fails because something is not
// where it was, unless over says that the caller's own topic is gone too.
func persist[T any](ctx context.Context, over func() bool, attempt func() (T, error)) (T, error) {
	for {
		result, err := attempt()
		if !errors.Is(err, topic.ErrClosed) || over() {
			return result, err
		}
		if !alarm.Sleep(ctx, retryPause) {
			return result, errors.Join(ctx.Err(), err)
		}
	}
}
