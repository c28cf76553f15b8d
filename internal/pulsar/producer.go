package pulsar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/longhaul-mq/longhaul/internal/names"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/relay"
	"github.com/longhaul-mq/longhaul/internal/shadow"
	"github.com/longhaul-mq/longhaul/internal/subscription"
	"github.com/longhaul-mq/longhaul/internal/topic"
)

const (
	// returnDelay is how long a detached producer must have sent nothing before
	// it is attached again on the same connection.
	returnDelay = 100 * time.Millisecond
	// maxReturnDelays bounds that wait.
	maxReturnDelays = 20
	// detachMemory is how long after a detachment a return is delayed.
	detachMemory = 10 * time.Second
	// redirectMemory takes its place for a producer that was sent to another
	// broker. That one comes back only after a detour, and not for overload.
	redirectMemory = 5 * returnDelay
)

// detachment is the server's closing of a producer.
type detachment struct {
	// at is when that was, or when the producer's last send came after it.
	at     time.Time
	memory time.Duration
}

func (d detachment) recent() bool { return time.Since(d.at) < d.memory }

// producer is a client's producer, and the topic.ProducerSink of its topic.
type producer struct {
	conn          *conn
	id            uint64
	topicName     names.Topic
	name          string
	ids           topic.Numbering
	schemaVersion []byte

	// These belong to the reader.
	sends     *[]topic.Send // collected from the current socket read
	published uint64

	// These are guarded by the connection's mutex.
	handle    relay.Producer // nil while it is being created; then constant
	detached  error
	strayed   bool // a send came while it was being created
	receipts  uint64
	unsettled bool // it is in pingState.unsettled
}

func (c *conn) createProducer(r *pb.Producer, size int) {
	p := &producer{conn: c, id: r.GetProducerId()}
	if err := p.identify(r); err != nil {
		c.refuse(r.GetRequestId(), err)
		return
	}
	returning := c.justDetached(p.id)
	c.sends.learn(p.id)
	if isNew, err := c.addProducer(p, r); err != nil {
		c.refuse(r.GetRequestId(), err)
		return
	} else if !isNew {
		if live := c.liveProducer(p.id); live != nil {
			live.handle.Repeat()
		}
		return
	}
	c.submit(size, func(ctx context.Context) error {
		if returning {
			if err := p.awaitQuiet(ctx); err != nil {
				return err
			}
		}
		return p.create(ctx, r)
	}, func(err error) {
		c.mu.Lock()
		p.remove()
		c.mu.Unlock()
		c.refuse(r.GetRequestId(), err)
	})
}

// identify checks a request, and takes the producer's names from it.
func (p *producer) identify(r *pb.Producer) (err error) {
	if p.topicName, err = names.ParseTopic(r.GetTopic()); err != nil {
		return err
	}
	if p.name = r.GetName(); p.name == "" {
		p.name = p.conn.server.generateName()
	}
	return errors.Join(names.CheckText("producer", p.name), checkProducerFeatures(r))
}

// addProducer reserves the producer's id. If the request repeats one that has
// succeeded, it answers again and returns false.
func (c *conn) addProducer(p *producer, r *pb.Producer) (isNew bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch old := c.producers[p.id]; {
	case old == nil:
		if err = c.checkHandles(); err == nil {
			c.producers[p.id] = p
		}
		return true, err
	case old.topicName != p.topicName:
		return false, fmt.Errorf("%w: producer id %d is in use for %s", errNotAllowed, p.id, old.topicName)
	case old.handle == nil:
		return false, errPending
	default:
		old.queueSuccess(r)
		return false, nil
	}
}

func (c *conn) justDetached(id uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.detachments[id].recent()
}

// forgetDetachments drops the old ones. The caller holds mu.
func (c *conn) forgetDetachments() {
	maps.DeleteFunc(c.detachments, func(_ uint64, d detachment) bool { return !d.recent() })
}

// awaitQuiet delays the return of a producer that the server detached. That
// relieves an overloaded node. It also keeps order: the Go client's PRODUCER can
// overtake sends that it queued earlier, which must not be stored ahead of the
// older ones that it is about to resend.
func (p *producer) awaitQuiet(ctx context.Context) error {
	for range maxReturnDelays {
		if err := sleep(ctx, returnDelay); err != nil {
			return err
		}
		p.conn.mu.Lock()
		strayed := p.strayed
		p.strayed = false
		p.conn.mu.Unlock()
		if !strayed {
			break
		}
	}
	return nil
}

func (p *producer) create(ctx context.Context, r *pb.Producer) error {
	c := p.conn
	info := topic.ProducerInfo{
		Name:          p.name,
		Epoch:         r.GetEpoch(),
		Generated:     r.GetName() == "" || !r.GetNamedByUser(),
		Address:       c.socket.RemoteAddr().String(),
		ClientVersion: c.clientVersion,
		Since:         time.Now(),
		Properties:    propertyMap(r.Properties),
	}
	var handle relay.Producer
	err := c.server.withTopic(ctx, p.topicName, true, func(t shadow.Topic) (err error) {
		if p.schemaVersion, err = c.producerSchema(ctx, p.topicName, r.Schema); err != nil {
			return err
		}
		if name := r.GetInitialSubscription(); name != "" {
			if err := t.CreateSubscription(ctx, name, subscription.Earliest); err != nil {
				return err
			}
		}
		if err := p.checkWanted(); err != nil {
			return err
		}
		p.ids = t.Numbering()
		handle, err = t.Produce(ctx, info, p)
		return err
	})
	if _, redirect := c.redirectTo(err); err != nil && !redirect {
		return err
	}

	c.mu.Lock()
	wanted := c.producers[p.id] == p
	if wanted {
		p.queueSuccess(r)
		if err != nil {
			p.detached = err
		}
		if p.detached != nil {
			p.queueClose()
		} else {
			p.handle = handle
		}
	}
	c.mu.Unlock()
	if wanted {
		return nil
	}
	if handle != nil {
		handle.Abandon()
	}
	return errWithdrawn
}

// Probe implements relay.Prober.
func (p *producer) Probe(ctx context.Context) { p.conn.closeIfDead(ctx) }

func (p *producer) checkWanted() error {
	p.conn.mu.Lock()
	defer p.conn.mu.Unlock()
	if p.conn.producers[p.id] != p {
		return errWithdrawn
	}
	return nil
}

func (c *conn) closeProducer(r *pb.CloseProducer) {
	var handle relay.Producer
	c.mu.Lock()
	p := c.producers[r.GetProducerId()]
	if p != nil {
		handle = p.handle
		p.remove()
	}
	c.mu.Unlock()
	if handle == nil {
		c.succeed(r.GetRequestId())
		return
	}
	handle.Close(func() { c.succeed(r.GetRequestId()) })
}

// Receipts implements topic.ProducerSink.
func (p *producer) Receipts(receipts []topic.Receipt) {
	c := p.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(func(buf []byte) []byte {
		for i := range receipts {
			r := &receipts[i]
			frame := wire.Receipt{Producer: p.id, Sequence: r.Sequence, HighestSequence: r.HighestSequence}
			frame.Ledger, frame.Entry = p.ids.MessageID(r.Offset)
			buf = frame.Append(buf)
		}
		return buf
	})
	c.noteReceipts(p, len(receipts))
}

// Detached implements topic.ProducerSink. The client registers again and resends.
// If the reason still holds, that request is refused with it.
func (p *producer) Detached(reason error) {
	p.conn.mu.Lock()
	defer p.conn.mu.Unlock()
	p.detached = reason
	if p.handle != nil && p.conn.producers[p.id] == p {
		p.queueClose()
	}
}

// The methods below are called with the connection's mutex held.

func (p *producer) queueSuccess(r *pb.Producer) {
	p.conn.queueCommand(&pb.Command{Type: pb.Command_PRODUCER_SUCCESS.Enum(), ProducerSuccess: &pb.ProducerSuccess{
		RequestId: r.RequestId, Name: &p.name, LastSequenceId: new(int64(-1)), SchemaVersion: append([]byte{}, p.schemaVersion...),
	}})
}

func (p *producer) queueClose() {
	p.remove()
	url, memory := p.conn.assignedURL(p.detached), detachMemory
	if url != nil {
		memory = redirectMemory
	}
	p.conn.detachments[p.id] = detachment{time.Now(), memory}
	p.conn.queueCommand(&pb.Command{Type: pb.Command_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CloseProducer{
		ProducerId: &p.id, RequestId: new(noRequest), ServiceUrl: url,
	}})
}

func (p *producer) remove() {
	if p.conn.producers[p.id] == p {
		delete(p.conn.producers, p.id)
	}
}

var producerCodes = []errorCode{
	{topic.ErrProducerBusy, pb.Code_ProducerBusy},
	{topic.ErrFull, pb.Code_ProducerBlockedQuotaExceededException}, // fails pending sends, so the application sees it
	{topic.ErrFenced, pb.Code_ProducerFenced},
	{topic.ErrTerminated, pb.Code_TopicTerminatedError},
	{topic.ErrNotAllowed, pb.Code_NotAllowedError},
	{topic.ErrQuotaHold, pb.Code_ProducerBlockedQuotaExceededError},
	{topic.ErrQuotaFail, pb.Code_ProducerBlockedQuotaExceededException},
}

func checkProducerFeatures(r *pb.Producer) error {
	switch {
	case r.GetAccess() != pb.Producer_SHARED:
		return unsupported(fmt.Sprintf("producer access mode %v is", r.GetAccess()))
	case r.GetTxnEnabled():
		return unsupported("transactions are")
	}
	return nil
}
