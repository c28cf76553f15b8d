package pulsar

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

// consumer is a client's consumer or reader, and the subscription.Sink of its
// subscription.
type consumer struct {
	conn         *conn
	id           uint64
	topicName    names.Topic
	subscription string
	partition    int32 // -1 if the topic is not a partition
	durable      bool
	hasEpoch     bool // the client wants messages stamped with its epoch
	topic        shadow.Topic
	// ids are those that the client gets, and known all that it may send back.
	ids   topic.Numbering
	known topic.Numberings

	// faultLogged belongs to the reader.
	faultLogged bool

	// These are guarded by the connection's mutex.
	handle relay.Consumer // nil while it is being created; then constant
	paused bool           // it is in output.paused
	// raisedEpoch is one that the client entered while the consumer was being created.
	raisedEpoch uint64
}

func (c *conn) subscribe(r *pb.Subscribe, size int) {
	k := &consumer{conn: c, id: r.GetConsumerId(), subscription: r.GetSubscription(), durable: r.GetDurable(), hasEpoch: r.ConsumerEpoch != nil}
	if err := k.identify(r); err != nil {
		c.refuse(r.GetRequestId(), err)
		return
	}
	if replaced, err := c.addConsumer(k); err != nil {
		c.refuse(r.GetRequestId(), err)
		return
	} else if replaced != nil {
		replaced.Close()
	}
	c.submit(size, func(ctx context.Context) error { return k.create(ctx, r) }, func(err error) {
		c.mu.Lock()
		k.remove()
		c.mu.Unlock()
		c.refuse(r.GetRequestId(), err)
	})
}

// identify checks a request, and takes the consumer's topic from it.
func (k *consumer) identify(r *pb.Subscribe) (err error) {
	if k.topicName, err = names.ParseTopic(r.GetTopic()); err != nil {
		return err
	}
	_, partition := k.topicName.SplitPartition()
	k.partition = int32(partition)
	if _, known := pb.Subscribe_Type_name[int32(r.GetType())]; !known {
		return unsupported(fmt.Sprintf("subscription type %v is", r.GetType()))
	}
	if name := r.GetConsumerName(); name != "" {
		err = names.CheckText("consumer", name)
	}
	return errors.Join(err, names.CheckText("subscription", k.subscription), checkProperties("consumer", r.Properties))
}

// addConsumer reserves the consumer's id. A request that repeats one that has
// succeeded replaces that attachment, which the caller must close: the client has
// thrown away its queue and its count of permits, so delivery must start again.
func (c *conn) addConsumer(k *consumer) (replaced relay.Consumer, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch old := c.consumers[k.id]; {
	case old == nil:
		if err = c.checkHandles(); err == nil {
			c.consumers[k.id] = k
		}
		return nil, err
	case old.topicName != k.topicName || old.subscription != k.subscription:
		return nil, fmt.Errorf("%w: consumer id %d is in use for %q on %s", errNotAllowed, k.id, old.subscription, old.topicName)
	case old.handle == nil:
		return nil, errPending
	default:
		c.consumers[k.id] = k
		return old.handle, nil
	}
}

func (k *consumer) create(ctx context.Context, r *pb.Subscribe) error {
	c := k.conn
	var handle relay.Consumer
	err := c.server.withTopic(ctx, k.topicName, r.GetCreateTopic(), func(t shadow.Topic) (err error) {
		handle, err = k.attach(ctx, t, r)
		return err
	})
	if err != nil {
		owner, redirect := c.redirectTo(err)
		if !redirect {
			return err
		}
		if err := c.subscribeAt(ctx, owner, r); err != nil {
			return err
		}
	}

	c.mu.Lock()
	wanted, epoch := c.consumers[k.id] == k, k.raisedEpoch
	if wanted {
		k.handle = handle
		c.queueCommand(success(r.GetRequestId()))
		if err != nil {
			k.queueClose(err)
		}
	}
	c.mu.Unlock()
	switch {
	case wanted && handle != nil:
		if epoch > 0 {
			handle.RedeliverAll(epoch)
		}
		handle.Start()
	case handle != nil:
		handle.Close()
	}
	if !wanted {
		return errWithdrawn
	}
	return nil
}

func (k *consumer) attach(ctx context.Context, t shadow.Topic, r *pb.Subscribe) (relay.Consumer, error) {
	k.topic = t
	if err := k.conn.consumerSchema(ctx, k.topicName, r.Schema); err != nil {
		return nil, err
	}
	// The owner itself finds either end for a durable subscription. Asking it for
	// the bounds first would only let more messages pass before "latest" is fixed.
	current := true
	if !r.GetDurable() || r.Start != nil || r.GetRollbackSeconds() > 0 {
		var err error
		if current, err = t.CatchUp(ctx); err != nil {
			return nil, err
		}
	}
	if err := k.chooseIDs(ctx, 0); err != nil {
		return nil, err
	}
	options, err := k.options(ctx, r)
	if err != nil && !current {
		// Its start may be an entry that has not reached this region.
		return nil, errCutOff
	} else if err != nil {
		return nil, err
	}
	return t.Subscribe(ctx, options, k)
}

// Probe implements relay.Prober. A client that answers does not vouch for a consumer that
// it has withdrawn, as after a timeout. That one is about to be closed, which is waited for.
func (k *consumer) Probe(ctx context.Context) {
	c := k.conn
	c.closeIfDead(ctx)
	c.mu.Lock()
	withdrawn := c.consumers != nil && c.consumers[k.id] != k
	c.mu.Unlock()
	if withdrawn {
		alarm.Sleep(ctx, withdrawalWait)
	}
}

// withdrawalWait outlasts the check that a new consumer of a durable subscription waits for.
const withdrawalWait = 3 * time.Second

func (k *consumer) options(ctx context.Context, r *pb.Subscribe) (o subscription.Options, err error) {
	o = subscription.Options{
		Subscription:    k.subscription,
		Type:            subscription.Type(r.GetType()),
		ReadCompacted:   r.GetReadCompacted(),
		Durable:         r.GetDurable(),
		Name:            r.GetConsumerName(),
		Priority:        r.GetPriority(),
		Partition:       int(k.partition),
		Epoch:           r.GetConsumerEpoch(),
		Sticky:          r.GetType() == pb.Subscribe_KEY_SHARED && r.KeySharing.GetMode() == pb.KeySharing_STICKY,
		AllowOutOfOrder: r.KeySharing.GetAllowOutOfOrder(),
		Address:         k.conn.socket.RemoteAddr().String(),
		ClientVersion:   k.conn.clientVersion,
		Properties:      propertyMap(r.Properties),

		SubscriptionProperties: propertyMap(r.SubscriptionProperties),
		Replicated:             r.GetReplicated(),
	}
	if o.Sticky || o.Type == subscription.Exclusive {
		for _, hashes := range r.KeySharing.GetRanges() {
			o.Ranges = append(o.Ranges, subscription.HashRange{Start: hashes.GetFirst(), End: hashes.GetLast()})
		}
	}
	switch {
	case r.GetRollbackSeconds() > 0:
		now := time.Now().UnixMilli()
		o.Start, err = k.topic.OffsetAt(ctx, now-1000*int64(min(r.GetRollbackSeconds(), uint64(now/1000))))
	case r.Start != nil:
		o.Start, err = k.resume(ctx, r.Start, o.Durable)
	case r.GetInitialPosition() == pb.Subscribe_EARLIEST:
		o.Start = subscription.Earliest
	default:
		o.Start = subscription.Latest
	}
	return o, err
}

// liveConsumer returns nil unless the consumer is attached.
func (c *conn) liveConsumer(id uint64) *consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k := c.consumers[id]; k != nil && k.handle != nil {
		return k
	}
	return nil
}

func (c *conn) closeConsumer(r *pb.CloseConsumer) {
	var handle relay.Consumer
	c.mu.Lock()
	if k := c.consumers[r.GetConsumerId()]; k != nil {
		handle = k.handle
		k.remove()
	}
	c.mu.Unlock()
	if handle != nil {
		handle.Close()
	}
	c.succeed(r.GetRequestId())
}

// Room implements subscription.Sink.
func (k *consumer) Room() int {
	k.conn.mu.Lock()
	defer k.conn.mu.Unlock()
	out := &k.conn.out
	if out.stopped {
		return 0
	}
	room := k.conn.window() - out.messageBytes
	if room <= 0 && !k.paused {
		k.paused = true
		out.paused = append(out.paused, k)
	}
	return room
}

// Deliver implements subscription.Sink.
func (k *consumer) Deliver(deliveries []subscription.Delivery) {
	message := wire.Message{Consumer: k.id, ID: wire.ID{Partition: k.partition}, HasEpoch: k.hasEpoch}
	k.conn.mu.Lock()
	defer k.conn.mu.Unlock()
	if k.conn.out.stopped {
		return
	}
	b, share := k.conn.batchFor(deliveries)
	for i := range deliveries {
		d := &deliveries[i]
		message.ID.Ledger, message.ID.Entry = k.ids.MessageID(d.Offset)
		message.Redeliveries, message.AckSet, message.Epoch = d.Redeliveries, d.Unacked, d.Epoch
		k.conn.queueMessage(b, share, &message, d.Data)
	}
	k.conn.charge(b)
}

// Active implements subscription.Sink.
func (k *consumer) Active(active bool) {
	k.conn.reply(&pb.Command{Type: pb.Command_ACTIVE_CONSUMER_CHANGE.Enum(), ActiveConsumerChange: &pb.ActiveConsumerChange{
		ConsumerId: &k.id, Active: &active,
	}})
}

// Drained implements subscription.Drainer. Only the Java client knows the command:
// the others hang up on it, whatever protocol version they announce.
func (k *consumer) Drained() {
	if strings.HasPrefix(k.conn.clientVersion, "Pulsar-Java") {
		k.conn.reply(&pb.Command{Type: pb.Command_REACHED_END_OF_TOPIC.Enum(), EndOfTopic: &pb.EndOfTopic{ConsumerId: &k.id}})
	}
}

// Detached implements subscription.Sink. The client subscribes again.
func (k *consumer) Detached(reason error) {
	k.conn.mu.Lock()
	defer k.conn.mu.Unlock()
	if k.conn.consumers[k.id] == k {
		k.queueClose(reason)
	}
}

// The methods below are called with the connection's mutex held.

func (k *consumer) queueClose(reason error) {
	url, urlTLS := k.conn.assignedURLs(reason)
	k.remove()
	k.conn.queueCommand(&pb.Command{Type: pb.Command_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CloseConsumer{
		ConsumerId: &k.id, RequestId: new(noRequest), ServiceUrl: url, ServiceUrlTls: urlTLS,
	}})
}

func (k *consumer) remove() {
	if k.conn.consumers[k.id] == k {
		delete(k.conn.consumers, k.id)
	}
}

var consumerCodes = []errorCode{
	{subscription.ErrConsumerBusy, pb.Code_ConsumerBusy},
	{subscription.ErrNotFound, pb.Code_SubscriptionNotFound},
	{subscription.ErrHashRanges, pb.Code_ConsumerAssignError},
	{subscription.ErrTxnEnded, pb.Code_InvalidTxnStatus},
	{subscription.ErrTooOften, pb.Code_TooManyRequests}, // a Go consumer that reconnects would close on NotAllowedError
	{subscription.ErrInvalid, pb.Code_NotAllowedError},
	{subscription.ErrConsumerClosed, pb.Code_ConsumerNotFound},
	{subscription.ErrTxnConflict, pb.Code_TransactionConflict},
}
