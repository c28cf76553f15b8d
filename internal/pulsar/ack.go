package pulsar

import (
	"fmt"
	"log/slog"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const (
	// maxKeptAck is the longest ACK whose scratch space is kept for the next.
	maxKeptAck = 32 << 10
	// maxAckReceipts is how many acks of a connection may wait to become durable.
	maxAckReceipts = 1 << 16
)

// ackState is the reader's scratch space.
type ackState struct {
	command   wire.Ack
	positions []subscription.Position
}

// Acks, permits and redelivery requests for a consumer that is gone are dropped:
// they crossed its close on the wire.

func (c *conn) flow(frame *wire.Frame) error {
	var flow wire.Flow
	if err := flow.Parse(frame.Body); err != nil {
		return err
	}
	if k := c.liveConsumer(flow.Consumer); k != nil {
		k.handle.Flow(flow.Permits)
	}
	return nil
}

func (c *conn) ack(frame *wire.Frame) error {
	ack := &c.acks.command
	if err := ack.Parse(frame.Body); err != nil {
		return err
	}
	if ack.Cumulative && len(ack.IDs) != 1 {
		return fmt.Errorf("%w: a cumulative ACK with %d message ids", errProtocol, len(ack.IDs))
	}
	answer := ackAnswer{conn: c, consumer: ack.Consumer, request: ack.Request, wanted: ack.HasRequest}
	if k := c.liveConsumer(ack.Consumer); k == nil {
		answer.send(errNoConsumer)
	} else if ack.InTxn {
		k.ackInTxn(ack, answer)
	} else if err := k.ack(ack); err != nil {
		answer.send(err)
	} else if ack.HasRequest {
		answer.after(k.handle.Sync)
	}
	if len(frame.Body) > maxKeptAck {
		c.acks = ackState{}
	}
	return nil
}

// positions returns the ids that belong to the consumer's topic, in scratch
// space, and reports any other.
func (k *consumer) positions(ack *wire.Ack) (_ []subscription.Position, err error) {
	positions := k.conn.acks.positions[:0]
	for i := range ack.IDs {
		id := &ack.IDs[i]
		if offset, ok := k.offsetOf(id.Ledger, id.Entry); ok && (id.Entry >= 0 || ack.Cumulative) {
			positions = append(positions, subscription.Position{Offset: offset, Unacked: id.AckSet, BatchSize: max(id.BatchSize, 0)})
		} else if id.Entry >= 0 && err == nil { // entry -1 is a cumulative ack of nothing
			err = foreignID(k.topic, id.Ledger, id.Entry)
		}
	}
	k.conn.acks.positions = positions
	return positions, err
}

// ack applies as much of an ack as it can.
func (k *consumer) ack(ack *wire.Ack) error {
	positions, err := k.positions(ack)
	if len(positions) == 0 {
		return err
	}
	if ack.HasFault && !k.faultLogged {
		k.faultLogged = true
		k.conn.log(slog.LevelWarn, "a consumer dropped a message that it could not read",
			"topic", k.topicName, "subscription", k.subscription, "offset", positions[0].Offset, "fault", ack.Fault)
	}
	if ack.Cumulative {
		k.handle.AckCumulative(positions[0])
	} else {
		k.handle.Ack(positions)
	}
	return err
}

// ackInTxn applies all of an ack or none.
func (k *consumer) ackInTxn(ack *wire.Ack, answer ackAnswer) {
	answer.txn = new(ack.Txn)
	positions, err := k.positions(ack)
	if err == nil && ack.Txn == (entry.Txn{}) {
		err = fmt.Errorf("%w: there is no transaction %v", errNotAllowed, ack.Txn)
	}
	if err != nil {
		answer.send(err)
		return
	}
	answer.after(func(done func(error)) { k.handle.AckInTxn(ack.Txn, positions, ack.Cumulative, done) })
}

// ackAnswer is the ACK_RESPONSE that an ack may want.
type ackAnswer struct {
	conn              *conn
	consumer, request uint64
	wanted            bool
	txn               *entry.Txn
}

// after starts something, and answers with its outcome.
func (a ackAnswer) after(start func(done func(error))) {
	waiting := &a.conn.ackReceipts
	if waiting.Add(1) > maxAckReceipts {
		waiting.Add(-1)
		a.send(fmt.Errorf("%w: %d acks are waiting for their receipt", errTooManyRequests, maxAckReceipts))
		return
	}
	start(func(err error) {
		waiting.Add(-1)
		a.send(err)
	})
}

func (a ackAnswer) send(err error) {
	if !a.wanted {
		return
	}
	response := &pb.AckResponse{ConsumerId: new(a.consumer), RequestId: new(a.request)}
	if a.txn != nil {
		response.TxnHigh, response.TxnLow = &a.txn.Coordinator, &a.txn.Sequence
	}
	if err != nil {
		response.Code, response.Message = explain(err)
	}
	a.conn.reply(&pb.Command{Type: pb.Command_ACK_RESPONSE.Enum(), AckResponse: response})
}

func (c *conn) redeliver(r *pb.Redeliver) {
	c.mu.Lock()
	k := c.consumers[r.GetConsumerId()]
	pending := k != nil && k.handle == nil
	if pending {
		// The client now drops messages of the epoch that it subscribed with.
		k.raisedEpoch = max(k.raisedEpoch, r.GetConsumerEpoch())
	}
	c.mu.Unlock()
	if k == nil || pending {
		return
	}
	var offsets []uint64
	for _, id := range r.MessageIds {
		if offset, ok := k.offsetOf(int64(id.GetLedger()), int64(id.GetEntry())); ok {
			offsets = append(offsets, offset)
		}
	}
	switch {
	case len(r.MessageIds) == 0 && r.ConsumerEpoch != nil:
		k.handle.RedeliverAll(r.GetConsumerEpoch())
	case len(r.MessageIds) == 0 || len(offsets) > 0:
		k.handle.Redeliver(offsets)
	}
}
