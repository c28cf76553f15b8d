package topic

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/longhaul-mq/longhaul/internal/fifo"
)

// ProducerInfo describes a producer.
type ProducerInfo struct {
	Name string
	// ID is the client's number for it.
	ID uint64
	// Epoch rises each time the client reconnects the producer.
	Epoch uint64
	// Generated says that a server chose the name.
	Generated bool
	Access    Access
	// TopicEpoch is that of an exclusive producer's last Grant, or 0.
	TopicEpoch uint64
	// Encrypted says that it may be encrypting its messages.
	Encrypted bool
	// SkipsRefused says that the client can fail one send and go on with the next,
	// so a refusal comes in a Receipt. Any other producer is detached with it.
	SkipsRefused           bool
	Address, ClientVersion string
	// Relay names the broker that relays the producer, if one does, and Region is
	// where the producer's own broker is.
	Relay, Region string
	Since         time.Time
	Properties    map[string]string
}

// ProducerSink is a producer's end of a connection. Its methods are called
// under the topic's lock: they must neither block nor call into this package.
type ProducerSink interface {
	// Receipts come in the order of the sends. The slice is reused.
	Receipts([]Receipt)
	// Detached is the last call, when the topic ends the producer. After
	// ErrNotAllowed and ErrTerminated no send without a receipt is stored. After
	// other reasons it may be.
	Detached(reason error)
}

// Producer is one attachment of a producer to a topic.
type Producer struct {
	topic     *Topic
	info      ProducerInfo
	textBytes int
	// detached is set, under the topic's lock, once no more sends are taken.
	detached atomic.Bool

	// The rest is guarded by the topic's lock. sink is nil after its last call, and
	// trail while the producer is queued.
	sink  ProducerSink
	trail *trail
	// resending is true until the first frame is stored anew. Resent frames are
	// looked for from offset resendFrom on, and searched is the work of the misses.
	resending  bool
	repeated   bool // Repeat was called
	resendFrom uint64
	searched   int
	pending    fifo.Queue[Receipt]
	// appended counts the entries that this attachment added to the trail, and
	// passed the sends that it answered without doing so.
	appended, passed        uint64
	messages, bytes, chunks uint64

	// echo belongs to the goroutine that publishes. It is nil but after Repeat.
	echo *echo
	// held is set by that goroutine, once the topic has had a publish rate.
	held *heldSends
}

func (p *Producer) deliver(receipts int) {
	if p.sink != nil && receipts > 0 {
		p.sink.Receipts(p.pending.All()[:receipts])
		p.pending.Drop(receipts)
	}
}

// Settle says that the client has certainly seen this attachment's first n
// receipts, and so will not send those frames again.
func (p *Producer) Settle(receipts uint64) {
	p.topic.mu.Lock()
	defer p.topic.mu.Unlock()
	if p.detached.Load() || p.trail == nil || receipts <= p.passed {
		return
	}
	// This attachment's entries are the newest in the trail, and a client sends
	// nothing new before it has resent all that is pending.
	unsettled := p.appended - min(receipts-p.passed, p.appended)
	if held := uint64(p.trail.sent.Len()); held > unsettled {
		p.trail.sent.Drop(int(held - unsettled))
	}
}

// Close ends the producer at its own wish. done runs after its last receipt,
// and must not block.
func (p *Producer) Close(done func()) {
	if p.held != nil && p.afterHeld(func() { p.Close(done) }) {
		return
	}
	t := p.topic
	t.mu.Lock()
	defer t.unlock()
	repeated := p.repeated
	t.afterConfirmed(func(error) {
		t.mu.Lock()
		// Clients also close a registration whose answer came too late, and then resend.
		// Such a one has sent nothing, or was registered twice.
		if !p.detached.Load() && p.trail != nil && p.appended+p.passed > 0 && !repeated {
			p.trail.sent, p.trail.txn = fifo.Queue[sent]{}, nil
		}
		p.leave(false)
		t.unlock()
		done()
	})
}

// Abandon ends a producer whose connection broke. It may come back and resend.
func (p *Producer) Abandon() {
	p.topic.mu.Lock()
	defer p.topic.unlock()
	p.leave(false)
}

// turnAway ends a producer that was not admitted. Without room its receipts may
// be long in coming, so then it does not wait for them.
func (p *Producer) turnAway(reason error) {
	if errors.Is(reason, ErrOverloaded) || errors.Is(reason, ErrFull) {
		p.detach(reason)
	} else {
		p.dismiss(reason)
	}
}

// dismiss takes no more sends, and detaches the producer after its last receipt.
// If the log is lost first, that is the reason given.
func (p *Producer) dismiss(reason error) {
	if p.detached.Swap(true) {
		return
	}
	t := p.topic
	t.vacate(p, true)
	t.afterConfirmed(func(err error) {
		t.mu.Lock()
		defer t.unlock()
		if err == nil {
			err = reason
		}
		p.detach(err)
	})
}

func (p *Producer) detach(reason error) {
	if sink := p.sink; sink != nil {
		p.leave(true)
		sink.Detached(reason)
	}
}

// leave ends the producer without a word. expected says that it did not choose to go.
func (p *Producer) leave(expected bool) {
	p.sink, p.pending = nil, fifo.Queue[Receipt]{}
	if !p.detached.Swap(true) {
		p.topic.vacate(p, expected)
	}
}

// ProducerStats describes a producer.
type ProducerStats struct {
	ProducerInfo
	// Waiting says that it is queued for exclusive access.
	Waiting bool
	// These count what was stored since it was attached.
	Messages, Bytes, Chunks uint64
}

// Producers returns the attached producers by name, and then the queued ones in order.
func (t *Topic) Producers() []ProducerStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make([]ProducerStats, 0, len(t.producers)+len(t.access.queue))
	for _, p := range t.producers {
		all = append(all, ProducerStats{ProducerInfo: p.info, Messages: p.messages, Bytes: p.bytes, Chunks: p.chunks})
	}
	slices.SortFunc(all, func(a, b ProducerStats) int { return strings.Compare(a.Name, b.Name) })
	for _, p := range t.access.queue {
		all = append(all, ProducerStats{ProducerInfo: p.info, Waiting: true})
	}
	return all
}
