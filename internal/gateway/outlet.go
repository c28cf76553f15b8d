package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/longhaul-mq/longhaul/internal/fifo"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

var errUnconfirmed = errors.New("the message was not confirmed in time, and may or may not be stored")

// outlet publishes to one partition, through as many attachments as that takes.
type outlet struct {
	*publisher
	name      names.Topic
	partition int32
	inbox     *mailbox[*outgoing]

	// The rest belongs to run.
	current *attachment // nil while detached
	epoch   uint64
	// fresh messages are not yet in an entry. Each of sends holds the next Messages of pending.
	fresh    []*outgoing
	pending  fifo.Queue[*outgoing]
	sends    fifo.Queue[topic.Send]
	sequence uint64 // the next
	scratch  []byte
}

// attachment is one stay of a producer at its topic, and the sink of that.
type attachment struct {
	handle   relay.Producer
	ids      topic.Numbering
	maxSize  int
	granted  chan topic.Grant
	receipts *mailbox[topic.Receipt]
	detached chan error
	// sent counts the outlet's sends that it has been given, and confirmed all its receipts.
	sent      int
	confirmed uint64
}

func (a *attachment) Receipts(receipts []topic.Receipt) { a.receipts.post(receipts...) }
func (a *attachment) Detached(reason error)             { a.detached <- reason }

func (a *attachment) Granted(grant topic.Grant) {
	select {
	case a.granted <- grant:
	default:
	}
}

func (p *publisher) newOutlet(index int) *outlet {
	o := &outlet{publisher: p, name: p.topic, inbox: newMailbox[*outgoing]()}
	if p.partitions > 0 {
		o.name = p.topic.Partition(index)
	}
	_, partition := o.name.SplitPartition()
	o.partition, p.outlets[index] = int32(partition), o
	if p.firstSequence != nil {
		o.sequence = *p.firstSequence
	}
	return o
}

func (o *outlet) attach(ctx context.Context, first bool) (a *attachment, err error) {
	info := o.info
	info.Epoch = o.epoch
	err = o.gateway.reach(ctx, o.name, first, func(t shadow.Topic) (err error) {
		a = &attachment{
			ids: t.Numbering(), maxSize: t.Policy().MaxMessageSize,
			granted: make(chan topic.Grant, 1), receipts: newMailbox[topic.Receipt](), detached: make(chan error, 1),
		}
		if a.handle, err = t.Produce(ctx, info, a); err != nil {
			return err
		}
		select {
		case grant := <-a.granted:
			if o.firstSequence == nil {
				o.sequence = max(o.sequence, uint64(grant.LastSequence+1))
			}
			return nil
		case err = <-a.detached:
		case <-ctx.Done():
			err = ctx.Err()
		}
		a.handle.Abandon()
		return err
	})
	if err != nil {
		return nil, err
	}
	o.epoch++
	return a, nil
}

// deadline is when the oldest message times out, or zero.
func (o *outlet) deadline() time.Time {
	switch {
	case o.timeout > 0 && o.pending.Len() > 0:
		return (*o.pending.At(0)).submitted.Add(o.timeout)
	case o.timeout > 0 && len(o.fresh) > 0:
		return o.fresh[0].submitted.Add(o.timeout)
	}
	return time.Time{}
}

func (o *outlet) run() {
	var arrived []*outgoing
	var receipts []topic.Receipt
	var armed bool
	alarm := time.NewTimer(time.Hour)
	alarm.Stop()
	for leaving := o.leaving; ; {
		arrived = o.inbox.take(arrived)
		o.fresh = append(o.fresh, arrived...)
		busy := len(o.fresh) > 0 || o.pending.Len() > 0
		if !busy && leaving == nil {
			o.leave()
			return
		} else if busy && o.current == nil {
			o.reattach()
			continue
		}
		var confirmed <-chan struct{}
		var detached <-chan error
		if o.current != nil {
			o.publish()
			confirmed, detached = o.current.receipts.ready, o.current.detached
		}
		if deadline := o.deadline(); !armed && !deadline.IsZero() {
			alarm.Reset(time.Until(deadline))
			armed = true
		}
		select {
		case <-o.inbox.ready:
		case <-leaving:
			leaving = nil
		case <-confirmed:
			receipts = o.confirm(receipts)
		case reason := <-detached:
			receipts = o.confirm(receipts)
			if o.drop(); isRefusal(reason) {
				o.fail(reason)
			}
		case <-alarm.C:
			if armed = false; o.current != nil {
				receipts = o.confirm(receipts)
			}
			if deadline := o.deadline(); !deadline.IsZero() && !time.Now().Before(deadline) {
				o.drop()
				o.fail(errUnconfirmed)
			}
		case <-o.ctx.Done():
			o.drop()
			o.fail(errUnconfirmed)
		}
	}
}

// reattach fails what is waiting if the topic refuses, or cannot be reached in time.
func (o *outlet) reattach() {
	ctx := o.ctx
	if deadline := o.deadline(); !deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	var err error
	if o.current, err = o.attach(ctx, false); isRefusal(err) {
		o.fail(err)
	} else if err != nil && ctx.Err() != nil {
		o.fail(fmt.Errorf("%w: %w", errUnconfirmed, err))
	}
}

func (o *outlet) publish() {
	for rest := o.fresh; len(rest) > 0; {
		send := o.pack(rest)
		for _, m := range rest[:send.Messages] {
			o.pending.Push(m)
		}
		o.sends.Push(send)
		rest = rest[send.Messages:]
	}
	clear(o.fresh)
	if o.fresh = o.fresh[:0]; o.current.sent < o.sends.Len() {
		o.current.handle.Publish(o.sends.All()[o.current.sent:])
		o.current.sent = o.sends.Len()
	}
}

func (o *outlet) confirm(spent []topic.Receipt) []topic.Receipt {
	a := o.current
	receipts := a.receipts.take(spent)
	for _, r := range receipts {
		count := o.sends.Pop().Messages
		id := messageID{ledger: -1, entry: -1, partition: o.partition, index: -1, batchSize: count}
		if r.Offset != topic.NotStored {
			id.ledger, id.entry = a.ids.MessageID(r.Offset)
		}
		for i := range count {
			if count > 1 {
				id.index = i
			}
			o.finish(o.pending.Pop(), id, r.Refusal)
		}
	}
	a.sent, a.confirmed = a.sent-len(receipts), a.confirmed+uint64(len(receipts))
	a.handle.Settle(a.confirmed)
	return receipts
}

func (o *outlet) finish(m *outgoing, id messageID, err error) {
	m.done(m, id, err)
	o.release(m)
}

func (o *outlet) fail(err error) {
	for _, m := range append(o.pending.All(), o.fresh...) {
		o.finish(m, messageID{}, err)
	}
	o.fresh, o.pending, o.sends = nil, fifo.Queue[*outgoing]{}, fifo.Queue[topic.Send]{}
}

func (o *outlet) drop() {
	if o.current != nil {
		o.current.handle.Abandon()
		o.current = nil
	}
}

func (o *outlet) leave() {
	if o.current == nil {
		return
	}
	closed := make(chan struct{})
	o.current.handle.Close(func() { close(closed) })
	if o.info.Generated {
		return // Nobody waits for its name.
	}
	select {
	case <-closed:
	case <-o.ctx.Done():
		o.drop()
	}
}
