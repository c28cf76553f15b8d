package pulsar

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/entry"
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
	// refusal is why one of its messages was refused, until the client has been told.
	refusal error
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
	// request is the PRODUCER, until it has its last answer.
	request *pb.Producer

	// These belong to the reader.
	sends     *[]topic.Send // collected from the current socket read
	published uint64

	// These are guarded by the connection's mutex.
	handle    relay.Producer // nil until it is attached or queued; constant once ready
	grant     *topic.Grant
	queued    bool // the client was told that it must wait
	ready     bool // the client was told that it may send
	detached  error
	strayed   bool // a send came while it was being created
	receipts  uint64
	unsettled bool // it is in pingState.unsettled
}

func (c *conn) createProducer(r *pb.Producer, size int) {
	p := &producer{conn: c, id: r.GetProducerId(), request: r}
	if err := p.identify(r); err != nil {
		c.refuse(r.GetRequestId(), err)
		return
	}
	returning, err := c.justDetached(p.id)
	if err != nil {
		c.refuse(r.GetRequestId(), p.keepingSends(err))
		return
	}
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
		return p.create(ctx, r, false)
	}, p.failure(r))
}

func (p *producer) failure(r *pb.Producer) func(error) {
	return func(err error) {
		p.conn.mu.Lock()
		p.remove()
		p.conn.mu.Unlock()
		p.conn.refuse(r.GetRequestId(), p.keepingSends(err))
	}
}

// keepingSends turns a refusal that would make a replicator fail its pending sends
// into one that has it try them again. Its later entries must not overtake them.
func (p *producer) keepingSends(err error) error {
	code, message := explain(err)
	if *code != pb.Code_ProducerBlockedQuotaExceededException || topic.Forwards(p.name) == "" {
		return err
	}
	return refusal{&pb.Error{Code: pb.Code_ProducerBlockedQuotaExceededError.Enum(), Message: message}}
}

// identify checks a request, and takes the producer's names from it.
func (p *producer) identify(r *pb.Producer) (err error) {
	if p.topicName, err = names.ParseTopic(r.GetTopic()); err != nil {
		return err
	}
	if p.name = r.GetName(); p.name == "" {
		p.name = p.conn.server.generateName()
	}
	return errors.Join(names.CheckText("producer", p.name), checkProperties("producer", r.Properties))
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
	case !old.ready:
		return false, errPending
	default:
		old.queueSuccess(r)
		return false, nil
	}
}

// justDetached reports whether the server lately closed a producer. If that was
// for a refused message, it returns what to refuse this one registration with.
//
// Only Java's client can fail one send and go on. The others resend it until it
// times out, whatever SEND_ERROR says. A quota's code makes them fail all that is
// pending, none of which was stored, and register again.
func (c *conn) justDetached(id uint64) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.detachments[id]
	if d.refusal == nil {
		return d.recent(), nil
	}
	c.detachments[id] = detachment{at: time.Now(), memory: d.memory}
	return true, refusal{&pb.Error{Code: pb.Code_ProducerBlockedQuotaExceededException.Enum(), Message: new(d.refusal.Error())}}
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
		if !alarm.Sleep(ctx, returnDelay) {
			return ctx.Err()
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

func (p *producer) describe(r *pb.Producer) topic.ProducerInfo {
	c := p.conn
	return topic.ProducerInfo{
		Name:       p.name,
		ID:         p.id,
		Epoch:      r.GetEpoch(),
		Generated:  r.GetName() == "" || !r.GetNamedByUser(),
		Access:     topic.Access(min(uint32(r.GetAccess()), 255)),
		TopicEpoch: r.GetTopicEpoch(),
		// The Go client never says that it encrypts. Each message is checked anyway.
		Encrypted:     r.GetEncrypted() || c.goClient,
		SkipsRefused:  strings.HasPrefix(c.clientVersion, "Pulsar-Java"),
		Address:       c.socket.RemoteAddr().String(),
		ClientVersion: c.clientVersion,
		Since:         time.Now(),
		Properties:    propertyMap(r.Properties),
	}
}

// create attaches the producer, or queues it. stays says that it must be relayed
// if its topic is elsewhere. The client is answered once there is a grant too.
func (p *producer) create(ctx context.Context, r *pb.Producer, stays bool) error {
	c, info := p.conn, p.describe(r)
	var handle relay.Producer
	attach := func(t shadow.Topic) (err error) {
		if name := r.GetInitialSubscription(); name != "" {
			if err := t.CreateSubscription(ctx, name, subscription.Earliest); err != nil {
				return err
			}
		}
		if p.schemaVersion, err = c.producerSchema(ctx, p.topicName, r.Schema); err != nil {
			return err
		}
		if err := p.checkWanted(); err != nil {
			return err
		}
		p.ids = t.Numbering()
		handle, err = t.Produce(ctx, info, p)
		return err
	}
	err := c.server.withTopic(ctx, p.topicName, true, attach)
	_, redirect := c.redirectTo(err)
	if gone(err) && (stays || redirect && p.needsGrant(&info)) {
		err, redirect = p.reach(ctx, attach), false
	}
	if err != nil && !redirect {
		return err
	}

	c.mu.Lock()
	wanted := c.producers[p.id] == p
	switch {
	case !wanted:
	case redirect:
		p.grant, p.detached = &topic.Grant{LastSequence: -1}, err
		p.queueSuccess(r)
		p.queueClose()
	default:
		p.handle = handle
		p.answer()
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

// gone reports whether err says that the topic is no longer where it was.
func gone(err error) bool {
	_, moved := errors.AsType[*topic.MovedError](err)
	return moved || errors.Is(err, topic.ErrClosed)
}

// needsGrant reports whether a success that only redirects would mislead the
// client: into thinking that it is alone, or into numbering its messages from 0.
func (p *producer) needsGrant(info *topic.ProducerInfo) bool {
	return info.Access != topic.Shared || !info.Generated && p.conn.server.options.Catalog.Track(p.topicName).Get().Deduplication
}

// reach attaches the producer through this broker, wherever the topic is.
func (p *producer) reach(ctx context.Context, attach func(shadow.Topic) error) error {
	for {
		t, err := p.conn.server.options.Broker.Reach(ctx, p.topicName, true)
		if err == nil {
			err = attach(t)
		}
		if !gone(err) || !alarm.Sleep(ctx, returnDelay) {
			return err
		}
	}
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
		if handle = p.handle; handle != nil && !p.ready {
			c.queueCommand(failure(p.request.GetRequestId(), errWithdrawn))
		}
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
			if r.Refusal != nil {
				buf = wire.AppendCommand(buf, p.sendError(r.Sequence, r.HighestSequence, r.Refusal))
				continue
			}
			frame := wire.Receipt{Producer: p.id, Sequence: r.Sequence, HighestSequence: r.HighestSequence, Ledger: -1, Entry: -1}
			if r.Offset != topic.NotStored {
				frame.Ledger, frame.Entry = p.ids.MessageID(r.Offset)
			}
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
	if !p.ready {
		p.answer()
	} else if p.conn.producers[p.id] == p {
		p.queueClose()
	}
}

// Granted implements topic.GrantSink.
func (p *producer) Granted(grant topic.Grant) {
	p.conn.mu.Lock()
	defer p.conn.mu.Unlock()
	p.grant = &grant
	p.answer()
}

// The methods below are called with the connection's mutex held.

// answer tells the client how its PRODUCER stands, if there is news.
func (p *producer) answer() {
	c, r := p.conn, p.request
	switch {
	case p.handle == nil || p.ready || c.producers[p.id] != p:
	case gone(p.detached):
		// The client cannot be asked to try again: it may have waited for days, and
		// an error would be final. So it joins the queue at the next owner.
		p.handle, p.grant, p.detached = nil, nil, nil
		c.server.running.Go(func() {
			c.submit(r.SizeVT(), func(ctx context.Context) error { return p.create(ctx, r, true) }, p.failure(r))
		})
	case p.detached != nil:
		p.remove()
		c.queueCommand(failure(r.GetRequestId(), p.detached))
	case p.grant == nil:
	case !p.grant.Queued:
		p.ready, p.request = true, nil
		p.queueSuccess(r)
	case !p.queued:
		p.queued = true
		p.queueSuccess(r)
	}
}

func (p *producer) queueSuccess(r *pb.Producer) {
	success := &pb.ProducerSuccess{RequestId: r.RequestId, Name: &p.name, SchemaVersion: append([]byte{}, p.schemaVersion...)}
	if p.grant.Queued {
		success.Ready = new(false)
	} else {
		success.LastSequenceId = &p.grant.LastSequence
	}
	if p.grant.TopicEpoch != 0 {
		success.TopicEpoch = &p.grant.TopicEpoch
	}
	p.conn.queueCommand(&pb.Command{Type: pb.Command_PRODUCER_SUCCESS.Enum(), ProducerSuccess: success})
}

func (p *producer) queueClose() {
	p.remove()
	url, urlTLS := p.conn.assignedURLs(p.detached)
	memory := detachMemory
	if url != nil || urlTLS != nil {
		memory = redirectMemory
	}
	d := detachment{at: time.Now(), memory: memory}
	if errors.Is(p.detached, topic.ErrNotAllowed) {
		d.refusal = p.detached
		if strings.HasPrefix(p.name, entry.ImporterPrefix) { // It does not come back on this connection.
			p.conn.queueCommand(p.sendError(0, 0, p.detached))
		}
	}
	p.conn.detachments[p.id] = d
	p.conn.queueCommand(&pb.Command{Type: pb.Command_CLOSE_PRODUCER.Enum(), CloseProducer: &pb.CloseProducer{
		ProducerId: &p.id, RequestId: new(noRequest), ServiceUrl: url, ServiceUrlTls: urlTLS,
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
