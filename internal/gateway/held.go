package gateway

import (
	"math"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const (
	maxKnown = 1 << 18
	// alarmPeriod is how often acks are made durable, and due messages looked for.
	alarmPeriod = 50 * time.Millisecond
)

// state is where a message that a feed knows of stands.
type state uint8

const (
	unknown state = iota
	// atClient takes up the window.
	atClient
	// delayed waits to be redelivered, and wanted has been asked for.
	delayed
	wanted
	// dying is on its way to the dead-letter topic.
	dying
	// acked is remembered until that is durable.
	acked
)

// held is what a feed knows of a message.
type held struct {
	state        state
	batchSize    int32
	redeliveries uint32
	// due is when it is to be redelivered, in Unix milliseconds, or 0.
	due int64
	// chunks are the offsets of its other chunks.
	chunks []uint64
}

func (h held) firstChunk() uint64 {
	if len(h.chunks) == 0 {
		return math.MaxUint64
	}
	return h.chunks[0]
}

// set moves a message from the state in h to another, which it leaves after wait if that is not 0.
func (c *consumer) set(f *feed, s slot, h held, to state, wait time.Duration) {
	switch h.state {
	case atClient:
		c.out--
	case unknown:
		c.known++
	}
	if h.state, h.due = to, 0; to == atClient {
		c.out++
	}
	if wait > 0 {
		due := time.Now().Add(wait)
		if h.due = due.UnixMilli() + 1; c.due.IsZero() || due.Before(c.due) {
			c.due = due
		}
	}
	if f.known[s] = h; to == unknown {
		c.known--
		delete(f.known, s)
	}
}

func (c *consumer) forget(f *feed, s slot) { c.set(f, s, f.known[s], unknown, 0) }

func (c *consumer) ack(f *feed, s slot, h held) {
	f.ack(s, h)
	if !c.options.Durable {
		c.set(f, s, h, unknown, 0)
	} else if h.state != acked {
		c.set(f, s, h, acked, 0)
		f.unsynced = append(f.unsynced, s)
	}
}

// answer takes the client's ack, or its negative ack.
func (c *consumer) answer(id messageID, positive bool) error {
	f := c.feeds[0]
	if c.partitioned && id.partition >= 0 && int(id.partition) < len(c.feeds) {
		f = c.feeds[id.partition]
	}
	offset, ok := f.ids.Offset(id.ledger, id.entry, math.MaxUint64)
	if !ok || offset < 0 || id.partition != f.partition {
		return invalid("message %s is not from this topic", id)
	}
	s := slot{uint64(offset), id.index}
	h, known := f.known[s]
	switch {
	case known && positive:
		c.ack(f, s, h)
	case h.state == atClient:
		c.set(f, s, h, delayed, max(c.nackDelay, 1))
	case positive && id.index < id.batchSize: // It came in another session, or another consumer has it now.
		f.ack(s, held{batchSize: id.batchSize})
		f.flush()
	case positive && id.index >= 0:
		return invalid("message %s is in a batch, and its id lacks the batch's size", id)
	}
	return nil
}

func (c *consumer) arm() {
	if !c.armed {
		c.alarm.Reset(alarmPeriod)
		c.armed = true
	}
}

func (c *consumer) redeliverDue() {
	now := time.Now()
	if c.due.IsZero() || now.Before(c.due) {
		return
	}
	next := int64(math.MaxInt64)
	ordered := c.options.Type == subscription.Exclusive || c.options.Type == subscription.Failover
	for _, f := range c.feeds {
		var offsets []uint64
		for s, h := range f.known {
			if h.due > now.UnixMilli() {
				next = min(next, h.due)
			} else if h.due != 0 {
				offsets = append(append(offsets, h.chunks...), s.offset)
				if h.redeliveries++; ordered { // These come back here, and their subscription does not count.
					c.set(f, s, h, wanted, 0)
				} else {
					c.set(f, s, h, unknown, 0)
				}
			}
		}
		if len(offsets) == 0 || f.current == nil {
			continue
		}
		if f.flush(); ordered {
			c.discard(f)
			f.epoch++
			f.current.handle.RedeliverAll(f.epoch)
		} else {
			slices.Sort(offsets)
			f.current.handle.Redeliver(slices.Compact(offsets))
		}
	}
	if c.due = (time.Time{}); next != math.MaxInt64 {
		c.due = time.UnixMilli(next)
	}
}

// syncAcks forgets acked messages once that is durable, and no copy of them waits in the queue.
func (c *consumer) syncAcks() {
	for _, f := range c.feeds {
		t := f.current
		if t == nil || len(f.unsynced) == 0 || f.syncing != nil {
			continue
		}
		f.flush()
		slots := f.unsynced
		f.unsynced, f.syncing = nil, slots
		t.handle.Sync(func(err error) {
			t.then(func() {
				if f.syncing = nil; err != nil {
					f.unsynced = append(f.unsynced, slots...)
					return
				}
				c.queue.Push(event{do: func() {
					for _, s := range slots {
						if h := f.known[s]; h.state == acked {
							c.set(f, s, h, unknown, 0)
						}
					}
				}})
			})
		})
	}
}
