package topic

import (
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/entry"
	"github.com/longhaul-mq/longhaul/internal/fifo"
)

// ProducerInfo describes a producer.
type ProducerInfo struct {
	Name string
	// Epoch rises each time the client reconnects the producer.
	Epoch uint64
	// Generated says that a server chose the name.
	Generated              bool
	Address, ClientVersion string
	// Relay names the broker that relays the producer, if one does, and Region is
	// where the producer's own broker is.
	Relay, Region string
	Since         time.Time
	Properties    map[string]string
}

// Send is an entry on its way in.
type Send struct {
	// Data is in the form of package entry, with its checksum verified.
	Data                      []byte
	Messages                  int32
	Sequence, HighestSequence uint64
}

// Receipt tells a producer that a Send is confirmed.
type Receipt struct {
	Sequence, HighestSequence uint64
	Offset                    uint64
}

// ProducerSink is a producer's end of a connection. Its methods are called
// under the topic's lock: they must neither block nor call into this package.
type ProducerSink interface {
	// Receipts come in the order of the sends. The slice is reused.
	Receipts([]Receipt)
	// Detached is the last call, when the topic ends the producer. Sends that
	// have no receipt may or may not be stored.
	Detached(reason error)
}

// Producer is one attachment of a producer to a topic.
type Producer struct {
	topic *Topic
	info  ProducerInfo
	// detached spares the sends that still arrive from waiting for memory.
	detached atomic.Bool

	// The rest is guarded by the topic's lock. sink is nil once detached.
	sink  ProducerSink
	trail *trail
	// resending is true until the first frame that is not in the trail. Resent
	// frames are looked for from offset resendFrom on.
	resending  bool
	resendFrom uint64
	pending    fifo.Queue[Receipt]
	// appended counts the entries that this attachment added to the trail, and
	// repeated the frames that it found there.
	appended, repeated uint64

	// echo belongs to the goroutine that publishes. It is nil but after Repeat.
	echo *echo
}

// BusyError is the ErrProducerBusy of AttachProducer. It names the holder, so
// that the caller can close it if its connection is dead, and try again.
type BusyError struct {
	Holder ProducerSink
	info   ProducerInfo
}

func (e *BusyError) Error() string {
	return fmt.Sprintf("%v: %q from %s", ErrProducerBusy, e.info.Name, e.info.Address)
}

// Unwrap returns ErrProducerBusy.
func (e *BusyError) Unwrap() error { return ErrProducerBusy }

// AttachProducer adds a producer. A newcomer with a higher epoch replaces the
// holder of its name, whose connection the client has evidently given up. It
// blocks for a moment if memory is full.
func (t *Topic) AttachProducer(info ProducerInfo, sink ProducerSink) (*Producer, error) {
	if err := t.admitProducer(); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.unlock()
	if t.phase != serving {
		return nil, ErrClosed
	}
	if holder := t.producers[info.Name]; holder != nil {
		busy := &BusyError{Holder: holder.sink, info: holder.info}
		if info.Epoch <= holder.info.Epoch || !info.Generated && !sameHost(info.Address, holder.info.Address) {
			return nil, busy
		}
		holder.detach(busy)
	}
	p := &Producer{topic: t, info: info, sink: sink, trail: t.state.trailOf(info.Name)}
	p.trail.waitingSince, p.resending = time.Time{}, p.trail.sent.Len() > 0
	put(&t.producers, info.Name, p)
	return p, nil
}

// sameHost tells a client that reconnects from a rival with the same chosen
// name, whose epoch also rises with each failed attempt.
func sameHost(a, b string) bool {
	hostA, _, _ := net.SplitHostPort(a)
	hostB, _, _ := net.SplitHostPort(b)
	return hostA == hostB
}

// Publish appends the sends, which it copies. It is called from one goroutine,
// and blocks for a moment if memory is full. A failure detaches the producer,
// so no send is stored after one that was not.
func (p *Producer) Publish(sends []Send) {
	t := p.topic
	if p.echo != nil {
		sends = p.dropEchoes(sends)
	}
	for len(sends) > 0 {
		n, size := CutSends(sends)
		if p.detached.Load() {
			return
		}
		if err := t.admit(size, countMessages(sends[:n])); err != nil {
			t.mu.Lock()
			defer t.unlock()
			p.detach(err)
			return
		}
		if !p.append(sends[:n], size) {
			return
		}
		sends = sends[n:]
	}
}

// CutSends returns how many of the sends go into one record, and their size.
func CutSends(sends []Send) (count, size int) {
	return cutRun(len(sends), func(i int) int { return len(sends[i].Data) })
}

func countMessages(sends []Send) (n int64) {
	for i := range sends {
		n += int64(sends[i].Messages)
	}
	return n
}

func (p *Producer) append(sends []Send, size int) bool {
	t := p.topic
	t.mu.Lock()
	defer t.unlock()
	if p.sink == nil || t.phase != serving {
		t.share.Give(size)
		return false
	}
	fresh := p.skipResent(sends)
	if len(fresh) > 0 {
		s, offset := &t.state, t.next.Offset
		body := newOwnRun(offset, s.own, p.info.Name, p.trail.settled(offset), fresh[0].Data, size)
		for i := range fresh {
			send := &fresh[i]
			body, s.own = appendEntry(body, send.Data, send.Messages, send.Sequence), s.own.Add(send.Data)
			s.count(send.Messages, len(send.Data))
			p.trail.add(sent{sequence: send.Sequence, offset: offset, checksum: entry.Checksum(send.Data)})
			p.pending.Push(Receipt{Sequence: send.Sequence, HighestSequence: send.HighestSequence, Offset: offset})
			offset++
		}
		p.appended += uint64(len(fresh))
		t.appendRecord(body, len(fresh))
		t.countSource(p.info.Region, len(body))
	}
	t.wait(waiter{bytes: size, producer: p, receipts: len(sends)})
	t.checkpointIfDue()
	return true
}

// skipResent queues receipts for the leading sends that are already stored,
// and returns the others.
func (p *Producer) skipResent(sends []Send) []Send {
	for p.resending && len(sends) > 0 {
		send := &sends[0]
		offset, found := p.trail.find(p.resendFrom, send.Sequence, entry.Checksum(send.Data))
		if p.resending = found; found {
			p.pending.Push(Receipt{Sequence: send.Sequence, HighestSequence: send.HighestSequence, Offset: offset})
			p.resendFrom, sends = offset+1, sends[1:]
			p.repeated++
		}
	}
	return sends
}

func (p *Producer) deliver(receipts int) {
	if p.sink != nil {
		p.sink.Receipts(p.pending.All()[:receipts])
		p.pending.Drop(receipts)
	}
}

// Settle says that the client has certainly seen this attachment's first n
// receipts, and so will not send those frames again.
func (p *Producer) Settle(receipts uint64) {
	p.topic.mu.Lock()
	defer p.topic.mu.Unlock()
	if p.sink == nil || receipts <= p.repeated {
		return
	}
	// This attachment's entries are the newest in the trail, and a client sends
	// nothing new before it has resent all that is pending.
	unsettled := p.appended - min(receipts-p.repeated, p.appended)
	if held := uint64(p.trail.sent.Len()); held > unsettled {
		p.trail.sent.Drop(int(held - unsettled))
	}
}

// Close ends the producer at its own wish. done runs after its last receipt,
// and must not block.
func (p *Producer) Close(done func()) {
	t := p.topic
	t.mu.Lock()
	defer t.unlock()
	t.afterConfirmed(func(error) {
		t.mu.Lock()
		if p.sink != nil {
			p.trail.sent = fifo.Queue[sent]{}
			p.leave()
		}
		t.mu.Unlock()
		done()
	})
}

// Abandon ends a producer whose connection broke. It may come back and resend.
func (p *Producer) Abandon() {
	p.topic.mu.Lock()
	defer p.topic.mu.Unlock()
	if p.sink != nil {
		p.leave()
	}
}

func (p *Producer) detach(reason error) {
	if sink := p.sink; sink != nil {
		p.leave()
		sink.Detached(reason)
	}
}

func (p *Producer) leave() {
	t := p.topic
	p.detached.Store(true)
	p.sink, p.pending = nil, fifo.Queue[Receipt]{}
	delete(t.producers, p.info.Name)
	if p.trail.waitingSince = time.Now(); p.trail.sent.Len() == 0 {
		delete(t.state.trails, p.info.Name)
	}
}
