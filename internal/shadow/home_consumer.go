package shadow

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// homeConsumer is a consumer of a borrowed subscription. What changes more than
// its acks is done by the owner, whose farewell then ends the home.
type homeConsumer struct {
	reader
	home    *home
	sink    subscription.Sink
	outside bool
}

func (c *homeConsumer) Close() {
	if c.outside {
		c.home.mu.Lock()
		c.home.outsideLeft = time.Now()
		c.home.mu.Unlock()
	}
	c.reader.Close()
	c.home.returnIfUnused()
}

func (c *homeConsumer) AckInTxn(txn entry.Txn, acks []subscription.Position, cumulative bool, done func(error)) {
	// The question may outlive the caller's slices.
	a := subscription.TxnAck{Txn: txn, Acks: slices.Clone(acks), Cumulative: cumulative}
	for i := range a.Acks {
		a.Acks[i].Unacked = slices.Clone(acks[i].Unacked)
	}
	if err := c.CheckTxnAck(a); err != nil {
		done(err)
		return
	}
	c.home.confirm(askAckInTxn, a, done)
}

func (c *homeConsumer) Seek(ctx context.Context, to subscription.Position) error {
	return c.home.askOwner(ctx, askSeek, to)
}

func (c *homeConsumer) Unsubscribe(ctx context.Context, force bool) error {
	if !force && c.home.set.Load().Consumers() > 1 {
		return fmt.Errorf("%w: other consumers are attached to %q", subscription.ErrConsumerBusy, c.home.name)
	}
	// This consumer asked, so it is not told that the subscription is gone.
	c.Close()
	err := c.home.askOwner(ctx, askDelete, nil)
	if err != nil {
		c.sink.Detached(topic.ErrClosed)
	}
	return err
}
