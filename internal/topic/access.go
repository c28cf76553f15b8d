package topic

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/longhaul-mq/longhaul/internal/varint"
)

// Access is how a producer shares its topic. The values are Pulsar's.
type Access uint8

// The access modes.
const (
	// Shared is refused while an exclusive producer holds the topic or waits for it.
	Shared Access = iota
	// Exclusive is refused unless it is alone.
	Exclusive
	// WaitForExclusive waits until it is alone.
	WaitForExclusive
	// ExclusiveWithFencing ends all others.
	ExclusiveWithFencing
)

// String returns Pulsar's name for the mode.
func (a Access) String() string {
	return [...]string{"Shared", "Exclusive", "WaitForExclusive", "ExclusiveWithFencing"}[a]
}

const (
	// maxQueued bounds the producers that wait for one topic.
	maxQueued = 10_000
	// maxQueuedBytes bounds their names and properties.
	maxQueuedBytes = 8 << 20
	// reserveFor is how long a topic waits for its exclusive producer to return
	// after a takeover, a move, or any other parting that was not the client's doing.
	reserveFor = 5 * time.Second
)

// Grant is what a producer is told when it is attached.
type Grant struct {
	// Queued says that it must wait for another Grant, and leaves the rest unset.
	Queued bool
	// LastSequence is the highest confirmed sequence id under its name, or -1.
	// Only deduplication keeps one.
	LastSequence int64
	// TopicEpoch is what an exclusive producer must present when it reconnects.
	TopicEpoch uint64
}

// GrantSink is a ProducerSink that wants its Grant. Only a Shared producer may
// publish before it.
type GrantSink interface {
	// Granted may be called before AttachProducer returns.
	Granted(Grant)
}

// tenure is the durable part of exclusive access: the epoch, then whether it is held.
type tenure struct {
	// epoch rises with each new exclusive producer. The first has 1, because the
	// Go client presents 0 when it has none.
	epoch uint64
	held  bool
}

func (n tenure) appendTo(b []byte) []byte { return appendFlag(varint.Append(b, n.epoch), n.held) }

func readTenure(d *varint.Decoder) tenure { return tenure{epoch: d.Number(), held: d.Number() != 0} }

// access is who has the topic to itself, and who waits to.
type access struct {
	holder *Producer
	queue  []*Producer
	// reservation runs while the tenure is held and there is no holder.
	reservation *time.Timer
}

func (a *access) queuedBytes() (bytes int) {
	for _, p := range a.queue {
		bytes += p.textBytes
	}
	return bytes
}

// textBytes is the memory of what the client chose.
func (info *ProducerInfo) textBytes() int {
	const propertyOverhead = 48
	bytes := len(info.Name) + len(info.ClientVersion)
	for key, value := range info.Properties {
		bytes += len(key) + len(value) + propertyOverhead
	}
	return bytes
}

// BusyError is a refusal by AttachProducer that is due to one other producer. It
// names the holder, so that the caller can close it if its connection is dead,
// and try again.
type BusyError struct {
	Holder ProducerSink
	reason error
}

func (e *BusyError) Error() string { return e.reason.Error() }

// Unwrap returns an ErrProducerBusy or an ErrFenced.
func (e *BusyError) Unwrap() error { return e.reason }

func (p *Producer) inTheWay(kind error) error {
	return &BusyError{p.sink, fmt.Errorf("%w: %q from %s has %v access", kind, p.info.Name, p.info.Address, p.info.Access)}
}

// AttachProducer adds a producer, or queues it. It blocks for a moment if memory
// is full.
func (t *Topic) AttachProducer(info ProducerInfo, sink ProducerSink) (*Producer, error) {
	if t.Terminated() {
		return nil, ErrTerminated
	}
	if err := t.admitProducer(); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.unlock()
	p := &Producer{topic: t, info: info, textBytes: info.textBytes(), sink: sink}
	var err error
	switch {
	case t.phase != serving:
		err = ErrClosed
	case t.state.terminated:
		err = ErrTerminated
	case info.Access > ExclusiveWithFencing:
		err = fmt.Errorf("%w: there is no access mode %d", ErrNotAllowed, info.Access)
	case t.Policy().EncryptionRequired && !info.Encrypted:
		err = errNotEncrypted
	case info.Access == Shared:
		err = t.attachShared(p)
	default:
		err = t.attachExclusive(p)
	}
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (t *Topic) attachShared(p *Producer) error {
	p.info.TopicEpoch = 0
	old, limit := t.producers[p.info.Name], t.Policy().MaxProducers
	switch {
	case t.state.tenure.held:
		return t.taken(ErrProducerBusy)
	case old != nil && !p.info.succeeds(&old.info):
		return old.inTheWay(ErrProducerBusy)
	case old == nil && len(t.access.queue) > 0:
		return fmt.Errorf("%w: an exclusive producer is waiting for the topic", ErrProducerBusy)
	case old == nil && limit > 0 && !p.info.replicates() && t.localProducers() >= limit:
		return fmt.Errorf("%w: the topic reached max producers limit of %d", ErrProducerBusy, limit)
	}
	t.install(p)
	return nil
}

// succeeds reports whether a newcomer is the holder of its name, whose old
// connection the client has evidently given up. The host tells that from a rival
// with the same chosen name, whose epoch also rises with each failed attempt.
func (info *ProducerInfo) succeeds(old *ProducerInfo) bool {
	host, _, _ := net.SplitHostPort(info.Address)
	oldHost, _, _ := net.SplitHostPort(old.Address)
	return info.Epoch > old.Epoch && (info.Generated || host == oldHost)
}

func (t *Topic) localProducers() (n int) {
	for _, p := range t.producers {
		if !p.info.replicates() {
			n++
		}
	}
	return n
}

// taken says who keeps a newcomer out.
func (t *Topic) taken(kind error) error {
	for _, p := range t.producers {
		return p.inTheWay(kind)
	}
	return fmt.Errorf("%w: the topic is waiting up to %v for its exclusive producer to reconnect", kind, reserveFor)
}

// checkEpoch refuses a producer that has had the topic and lost it to another.
func (t *Topic) checkEpoch(info *ProducerInfo) error {
	if epoch := t.state.tenure.epoch; info.TopicEpoch != 0 && info.TopicEpoch < epoch {
		return fmt.Errorf("%w: this one's topic epoch is %d, and the other's %d", ErrFenced, info.TopicEpoch, epoch)
	}
	return nil
}

func (t *Topic) attachExclusive(p *Producer) error {
	info, now, holder := &p.info, t.state.tenure, t.access.holder
	if err := t.checkEpoch(info); err != nil {
		return err
	}
	returning := now.held && info.TopicEpoch == now.epoch && (holder == nil || holder.info.Name == info.Name)
	switch {
	case returning || !now.held && len(t.producers) == 0:
	case info.Access == ExclusiveWithFencing:
		t.dismissAll(fmt.Errorf("%w: %q from %s has taken the topic", ErrFenced, info.Name, info.Address), (*Producer).dismiss)
	case info.Access == Exclusive:
		return t.taken(ErrFenced)
	case len(t.access.queue) >= maxQueued:
		return fmt.Errorf("%w: %d producers are waiting for the topic, which is the limit", ErrProducerBusy, maxQueued)
	case t.access.queuedBytes()+p.textBytes > maxQueuedBytes:
		return fmt.Errorf("%w: the names and properties of the producers that wait for the topic would exceed %d bytes", ErrProducerBusy, maxQueuedBytes)
	default:
		t.access.queue = append(t.access.queue, p)
		p.grant(Grant{Queued: true})
		return nil
	}
	t.installExclusive(p, returning)
	return nil
}

// installExclusive starts a producer's tenure, or resumes it. An epoch above the
// topic's comes from before the topic was deleted and made again.
func (t *Topic) installExclusive(p *Producer, returning bool) {
	epoch := p.info.TopicEpoch
	if now := t.state.tenure; epoch == 0 || now.held && !returning {
		epoch = max(epoch, now.epoch+1)
	}
	t.endReservation()
	t.setTenure(tenure{epoch: epoch, held: true})
	t.access.holder, p.info.TopicEpoch = p, epoch
	t.install(p)
}

func (t *Topic) setTenure(n tenure) {
	t.state.tenure = n
	t.appendRecord(n.appendTo(newBody(kindTenure, 11)), 0)
	t.checkpointIfDue()
}

// install lets a producer publish, in place of any other of its name. What it is
// told must outlast a takeover, so a Grant with any news waits for the log.
func (t *Topic) install(p *Producer) {
	old := t.producers[p.info.Name]
	put(&t.producers, p.info.Name, p)
	if old != nil {
		old.detach(p.inTheWay(ErrProducerBusy))
	}
	t.deduplicating()
	p.trail = t.state.trailOf(p.info.Name)
	p.trail.waitingSince, p.resending = time.Time{}, p.trail.sent.Len() > 0
	grant := Grant{LastSequence: -1}
	if p.trail.marked {
		grant.LastSequence = p.trail.mark
	}
	if p.info.Access != Shared {
		grant.TopicEpoch = p.info.TopicEpoch
	} else if !p.trail.marked {
		p.grant(grant)
		return
	}
	t.afterConfirmed(func(err error) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if err == nil && !p.detached.Load() {
			p.grant(grant)
		}
	})
}

func (p *Producer) grant(g Grant) {
	if sink, ok := p.sink.(GrantSink); ok {
		sink.Granted(g)
	}
}

// vacate takes a producer off the topic's lists, and lets in the next that waits.
// An exclusive producer that is expected back keeps its place for a while.
func (t *Topic) vacate(p *Producer, expected bool) {
	if p.trail == nil {
		t.access.queue = slices.DeleteFunc(t.access.queue, func(other *Producer) bool { return other == p })
		return
	}
	if t.producers[p.info.Name] != p {
		return
	}
	delete(t.producers, p.info.Name)
	if p.trail.waitingSince = time.Now(); p.trail.empty() {
		delete(t.state.trails, p.info.Name)
	}
	if t.access.holder == p {
		t.access.holder = nil
		if expected {
			t.reserve()
			return
		}
	}
	t.promote()
}

// promote passes a topic that has no producer to the first that waits, or
// leaves it free.
func (t *Topic) promote() {
	if t.phase != serving || len(t.producers) > 0 {
		return
	}
	for a := &t.access; len(a.queue) > 0; {
		next := a.queue[0]
		if err := t.checkEpoch(&next.info); err != nil {
			next.detach(err)
			continue
		}
		a.queue = slices.Delete(a.queue, 0, 1)
		t.installExclusive(next, false)
		return
	}
	if t.state.tenure.held {
		t.setTenure(tenure{epoch: t.state.tenure.epoch})
	}
}

func (t *Topic) reserve() {
	if t.phase != serving {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(reserveFor, func() {
		t.mu.Lock()
		defer t.unlock()
		if t.access.reservation == timer {
			t.access.reservation = nil
			t.promote()
		}
	})
	t.access.reservation = timer
}

func (t *Topic) endReservation() {
	if timer := t.access.reservation; timer != nil {
		timer.Stop()
		t.access.reservation = nil
	}
}

// dismissAll ends every producer with dismiss or detach. Those that wait go
// first, so that none is let in.
func (t *Topic) dismissAll(reason error, end func(*Producer, error)) {
	queue := t.access.queue
	t.access.queue = nil
	for _, p := range queue {
		p.detach(reason)
	}
	for _, p := range t.producers {
		end(p, reason)
	}
	t.endReservation()
}

// Epoch returns the topic epoch of the latest exclusive producer, or 0 if there
// never was one.
func (t *Topic) Epoch() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state.tenure.epoch
}
