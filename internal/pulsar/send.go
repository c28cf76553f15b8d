package pulsar

import (
	"fmt"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// sendState collects the sends of one socket read. It belongs to the reader.
type sendState struct {
	// senders have sends waiting, and last is the one that sent most recently.
	senders []*producer
	last    *producer
	// Clients count producer ids upwards. One that is not above the highest may
	// belong to a producer that is gone.
	highestID uint64
	anyID     bool
}

func (s *sendState) learn(id uint64)      { s.highestID, s.anyID = max(s.highestID, id), true }
func (s *sendState) knows(id uint64) bool { return s.anyID && id <= s.highestID }

var sendLists = sync.Pool{New: func() any { return new([]topic.Send) }}

// send checks one SEND and keeps it for publish, without copying.
func (c *conn) send(frame *wire.Frame) error {
	var command wire.Send
	if err := command.Parse(frame.Body); err != nil {
		return err
	}
	p := c.sends.last
	if p == nil || p.id != command.Producer {
		if p = c.liveProducer(command.Producer); p == nil {
			if c.sends.knows(command.Producer) {
				return nil // it was sent before the client heard of the close, and will be resent
			}
			return fmt.Errorf("%w: SEND for unknown producer %d", errProtocol, command.Producer)
		}
		c.sends.last = p
	}
	send := topic.Send{Sequence: command.Sequence, HighestSequence: command.HighestSequence, Txn: command.Txn}
	if err := c.admit(&send, &command, frame.Payload); err != nil {
		return c.refuseSend(p, &command, err)
	}
	if p.sends == nil {
		p.sends = sendLists.Get().(*[]topic.Send)
		c.sends.senders = append(c.sends.senders, p)
	}
	*p.sends = append(*p.sends, send)
	return nil
}

func (c *conn) liveProducer(id uint64) *producer {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.producers[id]
	if p != nil && !p.ready {
		p.strayed = true
		return nil
	}
	if p == nil {
		if d, ok := c.detachments[id]; ok {
			d.at = time.Now()
			c.detachments[id] = d
		}
	}
	return p
}

// admit completes a send with its entry in the stored form, unless consumers
// could not read it.
func (c *conn) admit(send *topic.Send, command *wire.Send, payload []byte) error {
	var e wire.Entry
	if err := e.Parse(payload); err != nil {
		return err
	}
	if size := wire.EntrySize(e.Metadata, e.Payload); size > c.maxEntry() {
		return fmt.Errorf("%w: a message of %d bytes; the limit is %d", wire.ErrTooLarge, size, c.maxMessage)
	}
	if err := e.Verify(); err != nil {
		return err
	}
	summary, err := e.Summarize()
	switch {
	case err != nil:
		return err
	case (command.InTxn || summary.InTxn) && command.Txn == entry.Txn{}:
		return fmt.Errorf("%w: the message is part of a transaction, and SEND names none that can exist", errNotAllowed)
	case command.HasID:
		return unsupported("a message id chosen by the producer is")
	}
	if send.Data, send.Messages = e.Data, summary.Messages; e.Data == nil {
		// The Go client drops a message that has no checksum.
		send.Data = wire.AppendEntry(nil, e.Metadata, e.Payload)
	}
	if command.Chunk {
		send.Flags |= topic.Chunk
	}
	if command.Marker || summary.Marker {
		send.Flags |= topic.Marker
	}
	if command.InTxn && summary.Batch && c.goClient {
		send.Flags |= topic.TxnMayLinger
	}
	return nil
}

// publish hands each producer's collected sends to its topic.
func (c *conn) publish() {
	s := &c.sends
	for i, p := range s.senders {
		sends := *p.sends
		p.published += uint64(len(sends))
		p.handle.Publish(sends)
		clear(sends)
		*p.sends = sends[:0]
		sendLists.Put(p.sends)
		p.sends, s.senders[i] = nil, nil
	}
	s.senders, s.last = s.senders[:0], nil
}

// refuseSend tells the client why a send is unreadable, and returns the reason to
// close the connection with: no error code makes all clients skip one message
// and go on. The error follows the receipts of earlier sends, because clients
// apply it only to their oldest.
func (c *conn) refuseSend(p *producer, command *wire.Send, err error) error {
	reason := fmt.Errorf("refused message %d of producer %q on %s: %w", command.Sequence, p.name, p.topicName, err)
	c.publish()
	defer time.AfterFunc(farewellTimeout, func() { c.close(reason) }).Stop()
	if c.await(func() bool { return p.receipts == p.published || p.detached != nil }) == nil {
		c.reply(p.sendError(command.Sequence, command.HighestSequence, err))
		_ = c.await(func() bool { return c.out.replyBytes == 0 }) // it closes either way
	}
	return reason
}

func (p *producer) sendError(sequence, highestSequence uint64, err error) *pb.Command {
	code, message := explain(err)
	return &pb.Command{Type: pb.Command_SEND_ERROR.Enum(), SendError: &pb.SendError{
		ProducerId: &p.id, SequenceId: new(max(sequence, highestSequence)), Code: code, Message: message,
	}}
}
