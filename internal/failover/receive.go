package failover

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul-mq/longhaul/internal/link"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/subscription/replica"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// receive answers opAcks, once what it has taken is durable.
func (f *follower) receive(ctx context.Context, from string, m acksMessage) (reply acksReply, err error) {
	if err := f.s.noteLedger(ctx, f.t.Name(), m.Ledger); err != nil {
		return reply, err
	}
	f.reconfigureIfChanged()
	err = f.working(func() error {
		defer f.settle()
		for _, u := range m.Updates {
			verdict, err := f.merge(ctx, u)
			switch o := f.outboxTo(from); {
			case errors.Is(err, subscription.ErrInvalid):
				if reply.Refused == nil {
					reply.Refused = map[string]string{}
				}
				reply.Refused[u.Name] = err.Error()
			case err != nil:
				return err
			case verdict == subscription.Incomplete:
				reply.Incomplete = append(reply.Incomplete, u.Name)
			case verdict == subscription.Outdated && o != nil:
				o.forget(u.Name)
				f.poke()
			}
		}
		return nil
	})
	if err != nil {
		f.poke()
		return reply, err
	}
	return reply, f.t.Subscriptions().Sync(ctx)
}

func (f *follower) merge(ctx context.Context, sent update) (subscription.Verdict, error) {
	u, err := replica.Decode(sent.Body)
	if err = errors.Join(err, names.CheckText("subscription", sent.Name)); err != nil {
		return 0, fmt.Errorf("%w: %w", subscription.ErrInvalid, err)
	}
	set := f.t.Subscriptions()
	for {
		var before replica.Header
		set.ViewReplica(sent.Name, func(r *replica.State) { before = r.Header })
		verdict, news, err := set.Receive(sent.Name, u)
		if before.Off() && u.Switches > before.Switches {
			f.await(sent.Name, nil)
		}
		if err != nil || verdict != subscription.Newer {
			if len(news) > 0 {
				err = f.apply(ctx, sent.Name, news)
			}
			return verdict, err
		}
		local, later, err := f.translator.toOffsets(ctx, u.WithStarts(), f.translator.start)
		if err != nil {
			return 0, err
		}
		delete(f.awaited, sent.Name)
		if installed, err := set.Install(sent.Name, u, local, f.expect(sent.Name, later)); installed || err != nil {
			return subscription.Merged, err
		}
		f.await(sent.Name, nil)
	}
}

// held is how much a cluster has of an origin.
type held struct {
	Origin topic.Origin `json:"origin"`
	Mark   topic.Mark   `json:"mark"`
}

func (f *follower) holdings(ctx context.Context) (all []held, err error) {
	marks, err := f.t.Marks(ctx)
	for origin, mark := range marks {
		all = append(all, held{origin, mark})
	}
	return all, err
}

// checkOrigins makes sure that another cluster means the same entries by each origin.
// One that was restored from an older copy gives out sequences again, and until the
// link has renamed the old ones, an ack of one would hit the other.
func (f *follower) checkOrigins(ctx context.Context, cluster string) error {
	ours, err := f.holdings(ctx)
	if err != nil {
		return err
	}
	theirs, err := link.Ask[[]held](ctx, f.s.links, cluster, link.OfTopic(f.t.Name()), opAgree, ours)
	if err == nil {
		_, err = f.agree(ctx, cluster, theirs)
	}
	return err
}

// agree answers opAgree. Of each origin, whoever has more can compare.
func (f *follower) agree(ctx context.Context, from string, theirs []held) ([]held, error) {
	for _, h := range theirs {
		if h.Mark.Next == 0 {
			continue
		}
		switch mark, err := f.t.MarkAt(ctx, h.Origin, h.Mark.Next); {
		case errors.Is(err, topic.ErrTrimmed), errors.Is(err, topic.ErrNotYet) && h.Origin != f.t.Origin():
		case errors.Is(err, topic.ErrNotYet), err == nil && !mark.Matches(h.Mark):
			return nil, fmt.Errorf("clusters %s and %s disagree on the messages published in %s", f.s.cluster, from, h.Origin.Cluster)
		case err != nil:
			return nil, err
		}
	}
	return f.holdings(ctx)
}
