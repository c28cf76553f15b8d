package relay

import (
	"context"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/topic"
	"github.com/longhaul-mq/longhaul/internal/varint"
)

// The messages of a producer's line. Numbers are uvarints.
const (
	// kindSends, to the owner: whether there is a transaction, then its coordinator and
	// sequence; then each: messages times 8 plus flags, sequence, highest sequence, data blob.
	kindSends = FirstKind + iota
	// kindSettle, to the owner: the receipts that the client has seen.
	kindSettle
	// kindRepeat, to the owner: the client has registered again.
	kindRepeat
	// kindReceipts, back, each: sequence, highest sequence, and offset plus 1, or else
	// 0 and an error.
	kindReceipts
	// kindGrant, back: queued, last sequence plus 1, topic epoch.
	kindGrant

	askClose = "close"
	flagBits = 3
)

// Producer is a producer, attached to its topic here or through a line. The
// methods are those of topic.Producer.
type Producer interface {
	Publish([]topic.Send)
	Settle(receipts uint64)
	Repeat()
	Close(done func())
	Abandon()
}

// nearProducer is a relayed producer at its client's broker.
type nearProducer struct {
	line   *Line
	budget *topic.Share

	// mu orders the calls of sink, which is nil once the producer has ended.
	mu       sync.Mutex
	sink     topic.ProducerSink
	receipts []topic.Receipt
}

// NewProducer relays a producer over a line that ServeProducer answers. What
// waits to be sent counts against budget. ended runs when the line has.
func NewProducer(line *Line, sink topic.ProducerSink, budget *topic.Share, ended func()) Producer {
	p := &nearProducer{line: line, sink: sink, budget: budget}
	line.Handle(Handler{Message: p.receive, Ask: answerProbes(sink), Ended: func(reason error) {
		p.end(reason)
		ended()
	}})
	return p
}

func (p *nearProducer) Publish(sends []topic.Send) {
	for len(sends) > 0 {
		n, size := topic.CutSends(sends)
		if err := p.budget.TakeSoon(p.line.Context(), size); err != nil {
			// The owner must not get the sends that follow.
			p.end(err)
			p.line.Close()
			return
		}
		message := Start(kindSends, 21+size+n*8)
		if txn := sends[0].Txn; txn == (entry.Txn{}) {
			message = append(message, 0)
		} else {
			message = varint.Append(message, 1, txn.Coordinator, txn.Sequence)
		}
		for i := range sends[:n] {
			s := &sends[i]
			message = varint.AppendBlob(varint.Append(message, uint64(s.Messages)<<flagBits|uint64(s.Flags), s.Sequence, s.HighestSequence), s.Data)
		}
		if release := func() { p.budget.Give(size) }; !p.line.SendThen(message, release) {
			release()
			return
		}
		sends = sends[n:]
	}
}

func (p *nearProducer) receive(kind Kind, d *varint.Decoder) error {
	if kind == kindGrant {
		p.granted(d)
		return nil
	}
	p.receipts = p.receipts[:0]
	for len(d.Rest) > 0 {
		r := topic.Receipt{Sequence: d.Number(), HighestSequence: d.Number(), Offset: d.Number() - 1}
		if r.Offset == topic.NotStored {
			r.Refusal = p.line.readError(d)
		}
		p.receipts = append(p.receipts, r)
	}
	if kind != kindReceipts {
		d.Fail()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sink != nil && d.Err == nil {
		p.sink.Receipts(p.receipts)
	}
	return nil
}

func (p *nearProducer) granted(d *varint.Decoder) {
	grant := topic.Grant{Queued: d.Number() != 0, LastSequence: int64(d.Number() - 1), TopicEpoch: d.Number()}
	p.mu.Lock()
	defer p.mu.Unlock()
	if sink, ok := p.sink.(topic.GrantSink); ok && d.Err == nil {
		sink.Granted(grant)
	}
}

// end stops the calls of the sink, with a last one if there is a reason.
func (p *nearProducer) end(reason error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sink != nil && reason != nil {
		p.sink.Detached(reason)
	}
	p.sink = nil
}

func (p *nearProducer) Settle(receipts uint64) {
	p.line.Send(varint.Append(Start(kindSettle, 10), receipts))
}

func (p *nearProducer) Repeat() { p.line.Send(Start(kindRepeat, 0)) }

func (p *nearProducer) Close(done func()) {
	p.line.AskThen(askClose, nil, func([]byte, error) {
		p.Abandon()
		done()
	})
}

func (p *nearProducer) Abandon() {
	p.end(nil)
	p.line.Close()
}

// farProducer is a relayed producer's sink at the owner.
type farProducer struct{ farSink }

func (s *farProducer) Receipts(receipts []topic.Receipt) {
	message := Start(kindReceipts, 12*len(receipts))
	for _, r := range receipts {
		message = varint.Append(message, r.Sequence, r.HighestSequence, r.Offset+1)
		if r.Offset == topic.NotStored {
			message = errorTable.Append(message, r.Refusal)
		}
	}
	s.line.Send(message)
}

func (s *farProducer) Granted(grant topic.Grant) {
	var queued uint64
	if grant.Queued {
		queued = 1
	}
	s.line.Send(varint.Append(Start(kindGrant, 21), queued, uint64(grant.LastSequence)+1, grant.TopicEpoch))
}

// ServeProducer attaches a producer for the broker at the other end of a line.
func ServeProducer(line *Line, attach func(topic.ProducerSink) (Producer, error)) (Handler, error) {
	sink := &farProducer{farSink{line: line, released: make(chan struct{})}}
	p, err := attach(sink)
	if err != nil {
		return Handler{}, err
	}
	var sends []topic.Send
	return Handler{
		Message: func(kind Kind, d *varint.Decoder) error {
			switch kind {
			case kindSettle:
				p.Settle(d.Number())
				return nil
			case kindRepeat:
				p.Repeat()
				return nil
			}
			defer func() { clear(sends) }()
			var txn entry.Txn
			if d.Number() != 0 {
				txn = entry.Txn{Coordinator: d.Number(), Sequence: d.Number()}
			}
			for sends = sends[:0]; len(d.Rest) > 0; {
				first := d.Number()
				s := topic.Send{
					Txn: txn, Messages: int32(first >> flagBits), Flags: topic.SendFlags(first & (1<<flagBits - 1)),
					Sequence: d.Number(), HighestSequence: d.Number(), Data: d.Blob(),
				}
				if sends = append(sends, s); kind != kindSends || s.Messages < 1 || len(s.Data) < entry.HeaderSize {
					return varint.ErrMalformed
				}
			}
			p.Publish(sends)
			return nil
		},
		Ask: func(context.Context, string, []byte) (any, error) {
			closed := make(chan struct{})
			p.Close(func() { close(closed) })
			<-closed
			return nil, nil
		},
		Ended: func(error) {
			p.Abandon()
			close(sink.released)
		},
	}, nil
}
