package pulsar

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

// submitFor runs a request about one consumer, off the reader.
func (c *conn) submitFor(id, request uint64, size int, run func(context.Context, *consumer) error) {
	k := c.liveConsumer(id)
	if k == nil {
		c.refuse(request, errNoConsumer)
		return
	}
	c.submit(size, func(ctx context.Context) error { return run(ctx, k) }, func(err error) { c.refuse(request, err) })
}

func (c *conn) unsubscribe(r *pb.Unsubscribe, size int) {
	c.submitFor(r.GetConsumerId(), r.GetRequestId(), size, func(ctx context.Context, k *consumer) error {
		err := k.handle.Unsubscribe(ctx, r.GetForce())
		if k.record(pb.Command_UNSUBSCRIBE, err); err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		k.remove()
		c.queueCommand(success(r.GetRequestId()))
		return nil
	})
}

// seek moves the subscription. That detaches its consumers, so the client gets
// CLOSE_CONSUMER before SUCCESS, which is the order that it relies on.
func (c *conn) seek(r *pb.Seek, size int) {
	k := c.liveConsumer(r.GetConsumerId())
	if k == nil {
		c.refuse(r.GetRequestId(), errNoConsumer)
		return
	}
	c.submit(size, func(ctx context.Context) (err error) {
		var to subscription.Position
		switch _, err = k.topic.CatchUp(ctx); {
		case err != nil:
		case r.MessageId != nil:
			to.Unacked = r.MessageId.AckSet
			to.Offset, err = k.startOf(ctx, r.MessageId)
		case r.PublishTime != nil:
			to.Offset, err = k.topic.OffsetAt(ctx, int64(r.GetPublishTime()))
		default:
			err = fmt.Errorf("%w: a seek needs a message id or a time", errNotAllowed)
		}
		if err == nil {
			err = k.handle.Seek(ctx, to)
		}
		if k.record(pb.Command_SEEK, err); err == nil {
			k.dismiss() // Word of the detachment may still be on its way from another broker.
			c.succeed(r.GetRequestId())
		}
		return err
	}, func(err error) {
		// The Go client drops messages when it begins a seek, and hands out no more until
		// it has reconnected. Only a durable subscription gives the dropped ones again.
		if c.goClient && k.durable {
			k.dismiss()
		}
		c.refuse(r.GetRequestId(), err)
	})
}

// dismiss has the client subscribe again, unless the consumer is already gone.
func (k *consumer) dismiss() {
	k.conn.mu.Lock()
	live := k.conn.consumers[k.id] == k
	k.conn.mu.Unlock()
	if live {
		k.handle.Close()
		k.Detached(subscription.ErrSeek)
	}
}

func (c *conn) lastMessageID(r *pb.LastMessageId, size int) {
	c.submitFor(r.GetConsumerId(), r.GetRequestId(), size, func(ctx context.Context, k *consumer) error {
		last, err := k.handle.Last(ctx)
		if err != nil {
			return err
		}
		minusOne := uint64(math.MaxUint64)
		id := &pb.MessageId{Ledger: &minusOne, Entry: &minusOne, Partition: &k.partition}
		if last.Found {
			id = k.idBefore(last.Offset + 1)
			id.BatchIndex = new(last.BatchSize - 1)
		}
		c.reply(&pb.Command{Type: pb.Command_GET_LAST_MESSAGE_ID_RESPONSE.Enum(), LastMessageIdResponse: &pb.LastMessageIdResponse{
			RequestId: r.RequestId, Last: id, AckedThrough: k.idBefore(last.Floor),
		}})
		return nil
	})
}

// consumerStats reports rates as averages since the consumer was attached.
func (c *conn) consumerStats(r *pb.ConsumerStats, size int) {
	response := &pb.ConsumerStatsResponse{RequestId: r.RequestId}
	reply := &pb.Command{Type: pb.Command_CONSUMER_STATS_RESPONSE.Enum(), ConsumerStatsResponse: response}
	k := c.liveConsumer(r.GetConsumerId())
	c.submit(size, func(ctx context.Context) error {
		if k == nil {
			return errNoConsumer
		}
		stats, err := k.handle.Describe(ctx)
		if err != nil {
			return err
		}
		own := &stats.Consumers[0]
		seconds := max(time.Since(own.Since).Seconds(), 1)
		response.MessageRate = new(float64(own.MessagesOut) / seconds)
		response.ByteRate = new(float64(own.BytesOut) / seconds)
		response.RedeliveryRate = new(float64(own.Redelivered) / seconds)
		response.AckRate = new(float64(own.Acked) / seconds)
		response.ConsumerName, response.Address, response.Blocked = &own.Name, &own.Address, &own.Blocked
		response.Permits = new(uint64(max(own.Permits, 0)))
		response.Unacked = new(uint64(own.Unacked))
		response.ConnectedSince = new(own.Since.UTC().Format(time.RFC3339Nano))
		response.Type, response.Backlog = new(stats.Type.String()), &stats.Backlog
		c.reply(reply)
		return nil
	}, func(err error) {
		response.Code, response.Message = explain(err)
		c.reply(reply)
	})
}
