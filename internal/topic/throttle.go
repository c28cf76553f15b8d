package topic

import (
	"bytes"
	"fmt"
	"sync"
	"time"

	"github.com/longhaul-mq/longhaul/internal/alarm"
	"github.com/longhaul-mq/longhaul/internal/fifo"
)

// Pulsar has no credit for producers, and a connection that is not read also stops
// its other producers and its acks. So sends beyond the publish rate wait in memory,
// and the producer slows down because its receipts are late.
//
// If it sends more than may wait, the rest is dropped, and the producer is closed
// once those that waited are confirmed. Its client then sends the rest again.
const (
	// maxHeld bounds the bytes that wait for one producer.
	maxHeld = 8 << 20
	// heldOverhead is what a waiting send takes besides its data.
	heldOverhead = 128
	// A full queue holds up the connection only while its sends leave it this fast.
	maxHeldDelay = 500 * time.Millisecond
	// burstsPerPeriod is how many parts one period's allowance is let through in.
	burstsPerPeriod = 16
	// maxDrain is the most waiting sends that are published at a time.
	maxDrain = 4096
	// drainPoll bounds a wait, so that a new rate and the producer's end are noticed.
	drainPoll = 100 * time.Millisecond
)

var errOutran = fmt.Errorf("%w: the producer is far ahead of the topic's publish rate", ErrOverloaded)

// heldSends are the sends of one producer that wait for the publish rate.
type heldSends struct {
	// moved is signalled when some have left.
	moved chan struct{}

	mu    sync.Mutex
	queue fifo.Queue[heldSend]
	bytes int64
	// draining says that a goroutine is publishing them, and cut that no more are taken.
	draining, cut bool
	// then runs when the last has left.
	then func()
}

type heldSend struct {
	Send
	since time.Time
}

func heldSize(s *Send) int64 { return int64(len(s.Data)) + heldOverhead }

// throttle takes the sends over if there is, or has been, a publish rate.
func (p *Producer) throttle(sends []Send) (taken bool) {
	if p.held == nil {
		if !p.topic.Policy().PublishRate.Limited() {
			return false
		}
		p.held = &heldSends{moved: make(chan struct{}, 1)}
	}
	h := p.held
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.draining && !h.cut {
		h.mu.Unlock()
		n, _ := p.publishAllowed(sends)
		sends = sends[n:]
		h.mu.Lock()
	}
	for i := 0; i < len(sends) && !h.cut; i++ {
		if size := heldSize(&sends[i]); p.makeRoom(size) {
			held := heldSend{sends[i], time.Now()}
			held.Data = bytes.Clone(held.Data)
			h.queue.Push(held)
			h.bytes += size
		} else {
			h.cut = true
		}
		if !h.draining {
			h.draining = true
			go p.drain()
		}
	}
	return true
}

// makeRoom takes memory for one more send. It releases the queue's lock while it waits.
func (p *Producer) makeRoom(size int64) bool {
	h, b, tenant := p.held, p.topic.broker, &p.topic.share.tenant.throttled
	for {
		if h.bytes == 0 || h.bytes+size <= maxHeld {
			all, own := b.throttled.Add(size), tenant.Add(size)
			if all <= max(b.topicShare*4/3, size) && own <= max(b.topicShare, size) {
				return true
			}
			b.throttled.Add(-size)
			tenant.Add(-size)
		}
		if h.queue.Len() == 0 {
			return false
		}
		patience := maxHeldDelay - time.Since(h.queue.At(0).since)
		if patience <= 0 {
			return false
		}
		h.mu.Unlock()
		select {
		case <-h.moved:
		case <-time.After(patience):
		}
		h.mu.Lock()
	}
}

// publishAllowed publishes as many of the sends as the rate allows now, and says how
// long the next must wait.
func (p *Producer) publishAllowed(sends []Send) (published int, wait time.Duration) {
	for published < len(sends) && !p.detached.Load() {
		n, wait := p.topic.allow(sends[published:])
		if n == 0 {
			return published, wait
		}
		p.publish(sends[published : published+n])
		published += n
	}
	return len(sends), 0
}

// allow spends the publish rate on the first few of the sends.
func (t *Topic) allow(sends []Send) (n int, wait time.Duration) {
	rate, now := t.Policy().PublishRate, time.Now()
	t.upkeep.mu.Lock()
	defer t.upkeep.mu.Unlock()
	if wait := t.upkeep.limiter.Wait(rate, now); wait > 0 {
		return 0, wait
	}
	within := func(spent, limit int64) bool { return limit <= 0 || spent <= limit/burstsPerPeriod }
	var messages, size int64
	for ; n < len(sends) && within(messages, rate.Messages) && within(size, rate.Bytes); n++ {
		messages, size = messages+int64(sends[n].Messages), size+int64(len(sends[n].Data))
	}
	t.upkeep.limiter.Spend(rate, now, messages, size)
	return n, 0
}

// drain publishes the waiting sends as the rate allows, until there are none.
func (p *Producer) drain() {
	h, t := p.held, p.topic
	var sends []Send
	h.mu.Lock()
	for h.queue.Len() > 0 {
		sends = sends[:0]
		for i := range min(h.queue.Len(), maxDrain) {
			sends = append(sends, h.queue.At(i).Send)
		}
		h.mu.Unlock()
		n, wait := p.publishAllowed(sends)
		var size int64
		for i := range n {
			size += heldSize(&sends[i])
		}
		clear(sends)
		t.broker.throttled.Add(-size)
		t.share.tenant.throttled.Add(-size)
		h.mu.Lock()
		h.queue.Drop(n)
		h.bytes -= size
		alarm.Wake(h.moved)
		h.mu.Unlock()
		time.Sleep(min(wait, drainPoll))
		h.mu.Lock()
	}
	cut, then := h.cut, h.then
	h.queue, h.draining, h.then = fifo.Queue[heldSend]{}, false, nil
	h.mu.Unlock()
	if then != nil {
		then()
	} else if cut {
		t.mu.Lock()
		defer t.unlock()
		p.dismiss(errOutran)
	}
}

// whileHeld changes the queue if sends are waiting, and reports whether they are.
func (p *Producer) whileHeld(change func(*heldSends)) bool {
	h := p.held
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.draining {
		change(h)
	}
	return h.draining
}

// afterHeld has then run once the waiting sends are published, if there are any.
func (p *Producer) afterHeld(then func()) bool {
	return p.whileHeld(func(h *heldSends) { h.then = then })
}

// dropHeld takes no more sends if any are waiting, because the client is about to
// repeat them.
func (p *Producer) dropHeld() bool {
	return p.whileHeld(func(h *heldSends) { h.cut = true })
}
