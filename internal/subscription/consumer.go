package subscription

import (
	"context"
	"time"
)

// Consumer is one attached consumer. Its methods are safe for concurrent use.
// Once it is closed or detached they do nothing, or give ErrConsumerClosed.
type Consumer struct {
	sub     *subscription
	since   time.Time
	founder bool

	// The rest is guarded by the subscription's lock.
	member member
	// untold is the reason of a detachment that came before Start.
	untold error
	// toldActive is the Failover consumer that was active at the last notice.
	toldActive  *member
	toldDrained bool
}

// Founder reports that attaching the consumer created its subscription.
func (c *Consumer) Founder() bool { return c.founder }

// Start allows calls of the Sink. Call it once the client has been answered.
func (c *Consumer) Start() {
	c.sub.mu.Lock()
	defer c.sub.mu.Unlock()
	c.member.started = true
	if c.member.left {
		c.end(c.untold)
		return
	}
	c.tellActive()
	c.sub.kick()
}

// end marks the consumer as gone, and tells it the reason unless that is nil.
func (c *Consumer) end(reason error) {
	c.member.left, c.untold = true, reason
	if reason != nil && c.member.started {
		c.untold = nil
		c.member.sink.Detached(reason)
	}
}

// tellActive sends a Failover consumer its state, at first and on each switch.
func (c *Consumer) tellActive() {
	if c.member.Type != Failover || !c.member.started {
		return
	}
	if active := c.sub.dispatcher.strategy.(*ordered).active; active != c.toldActive {
		c.toldActive = active
		c.member.sink.Active(active == &c.member)
	}
}

// update runs change under the lock if the consumer is still attached, and
// starts a pass if it returns true.
func (c *Consumer) update(change func(*dispatcher) bool) {
	c.sub.mu.Lock()
	defer c.sub.unlock()
	if !c.member.left && change(c.sub.dispatcher) {
		c.sub.kick()
	}
}

// Flow grants permits, which count messages. An entry is sent whole while any
// permit is left.
func (c *Consumer) Flow(permits uint32) {
	c.update(func(*dispatcher) bool {
		before := c.member.permits
		c.member.permits += int64(permits)
		c.member.lastFlow = time.Now()
		return before <= 0 && c.member.permits > 0
	})
}

// Resume says that the Sink has room again.
func (c *Consumer) Resume() {
	c.update(func(*dispatcher) bool { return c.member.permits > 0 })
}

// Ack acks entries, or parts of batches, whichever consumer they went to. Acks
// of entries that do not exist yet are ignored.
func (c *Consumer) Ack(acks []Position) {
	c.update(func(*dispatcher) (unblocked bool) {
		end := c.sub.bounds()
		for _, p := range acks {
			if p.Offset < end && c.sub.ack(p) {
				unblocked = true
			}
		}
		c.acked(uint64(len(acks)))
		return unblocked
	})
}

// AckCumulative acks a position and every entry before it. It is ignored on
// Shared and KeyShared, and for an entry that does not exist yet.
func (c *Consumer) AckCumulative(p Position) {
	c.update(func(d *dispatcher) bool {
		if !d.kind.ordered() || p.Offset >= c.sub.bounds() {
			return false
		}
		before := d.acks.Floor()
		d.acks.AckBelow(p.Offset)
		c.sub.ack(p)
		c.acked(d.acks.Floor() - before)
		// Dispatch may have been waiting behind a transaction's cumulative ack.
		return d.pending.fence > 0
	})
}

// acked follows so many acks.
func (c *Consumer) acked(n uint64) {
	own, all, now := &c.member.totals, &c.sub.totals, time.Now()
	own.acked, own.lastAcked = own.acked+n, now
	all.acked, all.lastAcked = all.acked+n, now
	c.sub.tellDrained()
}

// Sync calls done, which must not block, once the acks so far are durable.
func (c *Consumer) Sync(done func(error)) {
	c.sub.mu.Lock()
	left := c.member.left
	c.sub.mu.Unlock()
	switch {
	case left:
		done(ErrConsumerClosed)
	case c.sub.durable:
		c.sub.set.host.Sync(done)
	default:
		done(nil)
	}
}

// Redeliver returns the given entries that the consumer holds, or all of them
// if none is given. Exclusive and Failover always return all.
func (c *Consumer) Redeliver(offsets []uint64) {
	c.update(func(d *dispatcher) bool {
		d.redeliver(&c.member, offsets)
		return true
	})
}

// RedeliverAll returns all entries, and raises the epoch of later deliveries.
func (c *Consumer) RedeliverAll(epoch uint64) {
	c.update(func(d *dispatcher) bool {
		c.member.Epoch = max(c.member.Epoch, epoch)
		d.redeliver(&c.member, nil)
		return true
	})
}

// Seek detaches all consumers of the subscription with ErrSeek, this one too,
// and durably makes a position the next to deliver. Later acks are forgotten.
func (c *Consumer) Seek(ctx context.Context, to Position) error {
	return c.sub.set.seek(ctx, c.sub.name, c, to)
}

// Unsubscribe durably deletes the subscription and closes the consumer. Other
// consumers make it fail with ErrConsumerBusy, or with force get ErrDeleted.
func (c *Consumer) Unsubscribe(ctx context.Context, force bool) error {
	return c.sub.set.delete(ctx, c.sub.name, c, force)
}

// Last returns the last entry of the topic that is meant for this consumer.
func (c *Consumer) Last(ctx context.Context) (Last, error) {
	c.sub.mu.Lock()
	c.sub.bounds()
	left, floor := c.member.left, c.sub.acks.Floor()
	c.sub.unlock()
	if left {
		return Last{}, ErrConsumerClosed
	}
	var ranges []HashRange
	if c.member.Type == Exclusive {
		ranges = c.member.Ranges
	}
	find := lastEntry
	if c.member.ReadCompacted {
		find = lastSurvivor
	}
	last, err := find(ctx, c.sub.set.host, ranges)
	last.Floor = floor
	return last, err
}

// Stats describes the subscription, with only this one among its consumers.
func (c *Consumer) Stats() Stats {
	c.sub.mu.Lock()
	defer c.sub.mu.Unlock()
	return c.sub.stats([]*Consumer{c})
}

// Close detaches the consumer and returns what it holds to the subscription.
// The Sink is not called afterwards.
func (c *Consumer) Close() {
	sub, set := c.sub, c.sub.set
	if sub.durable {
		defer set.host.Changed()
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if c.member.left {
		c.untold = nil
		return
	}
	sub.detach(c, nil)
	set.counted(sub, -1)
	if !sub.durable && len(sub.consumers) == 0 {
		delete(set.subs, sub.name)
	}
}
