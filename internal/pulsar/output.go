package pulsar

import (
	"context"
	"fmt"
	"math"
	"net"
	"runtime"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/budget"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
	"github.com/longhaul-mq/longhaul/internal/subscription"
)

const (
	// maxMessageBytes of unwritten messages pause a connection's consumers.
	// It falls towards minWindow as memory gets short.
	maxMessageBytes = 1 << 20
	minWindow       = 16 << 10
	// maxReplyBytes of unwritten receipts and replies pause its reader. Messages
	// do not count, so the acks of a slow consumer are still read. The Go client
	// stops reading while its PONG waits behind its sends, so this must hold the
	// receipts of all that a client has in flight, or each waits for the other.
	maxReplyBytes = 16 << 20
	// resumedTogether is how many paused consumers are resumed at a time.
	resumedTogether = 64
	// shareFrom is the size from which writing an entry from where it lies is
	// cheaper than copying it.
	shareFrom = 8 << 10
	// A shared entry keeps alive all that was read with it. So beyond its first
	// freelyShared a batch shares only deliveries of bulkDelivery bytes or more.
	freelyShared, bulkDelivery = 4, 128 << 10
	// freeBatch is the size up to which a batch is not counted in the pool.
	freeBatch = 2 << 10
	// messageHeader is about the most that a MESSAGE takes besides its entry and ack set.
	messageHeader = 48
)

// output is what waits to be written to a connection. Its mutex guards it.
type output struct {
	// next collects frames while the writer is busy with earlier ones.
	next    *batch
	writing bool
	stopped bool
	// The unwritten bytes, in next and in the writer's hands.
	messageBytes, replyBytes int
	account                  *budget.Account
	// lastSize is the length of the last batch's bytes.
	lastSize int
	// paused are the consumers that were told that there is no room.
	paused []*consumer
	// progress is signalled after each write, and when the output stops.
	progress sync.Cond
}

// batch is the frames of one write. An idle connection holds none.
type batch struct {
	// bytes lie in buf, until they outgrow it.
	bytes []byte
	buf   *[]byte
	// shared are entries that belong in bytes and were not copied there.
	shared                   []sharedEntry
	messageBytes, replyBytes int
	// sharedBytes is the size of shared, and charged what the account has been told.
	sharedBytes, charged int
	// vector is scratch space for writing, and unwritten what is left of it.
	vector, unwritten net.Buffers
}

type sharedEntry struct {
	at   int
	data []byte
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// batch returns where to append frames of about so many bytes, and sees to it that
// they get written. The caller holds mu, and calls charge afterwards.
func (c *conn) batch(size int) *batch {
	if c.out.next == nil {
		c.out.next, size = batches.Get().(*batch), max(size, min(c.out.lastSize, minWindow))
		if !c.out.writing {
			c.out.writing = true
			go c.write()
		}
	}
	b := c.out.next
	if cap(b.bytes)-len(b.bytes) < size {
		if b.buf != nil {
			*b.buf = b.bytes
		}
		b.buf = budget.Grow(b.buf, size)
		b.bytes = *b.buf
	}
	return b
}

// charge counts what a batch has grown by. The caller holds mu.
func (c *conn) charge(b *batch) {
	if size := cap(b.bytes) + b.sharedBytes; size > freeBatch {
		c.out.account.Add(size - b.charged)
		b.charged = size
	}
}

// window is how many bytes of messages may be unwritten now.
func (c *conn) window() int { return c.server.options.Memory.Allowance(minWindow, maxMessageBytes) }

// queue appends frames other than messages. The caller holds mu.
func (c *conn) queue(appendFrames func([]byte) []byte) {
	if c.out.stopped {
		return
	}
	b := c.batch(freeBatch / 4)
	before := len(b.bytes)
	b.bytes = appendFrames(b.bytes)
	c.charge(b)
	b.replyBytes += len(b.bytes) - before
	c.out.replyBytes += len(b.bytes) - before
}

// queueCommand appends one command. The caller holds mu.
func (c *conn) queueCommand(command *pb.Command) {
	c.queue(func(buf []byte) []byte { return wire.AppendCommand(buf, command) })
}

// reply sends one command.
func (c *conn) reply(command *pb.Command) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queueCommand(command)
}

// batchFor returns a batch with room for some deliveries, and the size from which
// it shares their entries. The caller holds mu.
func (c *conn) batchFor(deliveries []subscription.Delivery) (_ *batch, share int) {
	small, large := len(deliveries)*messageHeader, 0
	for i := range deliveries {
		if size := len(deliveries[i].Data); size < shareFrom {
			small += size
		} else {
			large += size
		}
	}
	if b := c.out.next; b != nil && len(b.shared) >= freelyShared && large < bulkDelivery {
		return c.batch(small + large), math.MaxInt
	}
	return c.batch(small), shareFrom
}

// queueMessage appends a MESSAGE frame to what batchFor gave. The caller holds mu.
func (c *conn) queueMessage(b *batch, share int, message *wire.Message, data []byte) {
	before := len(b.bytes)
	b.bytes = message.Append(b.bytes, len(data))
	if len(b.bytes)-before+len(data) > c.maxFrame() {
		// Clients hang up on such a frame. Without the ack set it fits, and
		// they merely see the batch's acked messages again.
		message.AckSet = nil
		b.bytes = message.Append(b.bytes[:before], len(data))
	}
	size := len(b.bytes) - before + len(data)
	if len(data) < share {
		b.bytes = append(b.bytes, data...)
	} else {
		b.shared = append(b.shared, sharedEntry{len(b.bytes), data})
		b.sharedBytes += len(data)
	}
	b.messageBytes += size
	c.out.messageBytes += size
}

// write is the connection's writer. It ends when nothing is left to write.
func (c *conn) write() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.resumeSome() || c.out.next != nil {
		if c.out.next != nil {
			c.writeNext()
		}
	}
	c.out.writing = false
}

// resumeSome resumes the consumers that have been paused longest, if there is room, and
// reports whether it did. It lets them use that room before more are resumed: most of
// a crowd would only find it gone. The caller holds mu, which is released meanwhile.
func (c *conn) resumeSome() bool {
	if len(c.out.paused) == 0 || c.out.messageBytes >= c.window() {
		return false
	}
	some := c.out.paused[:min(len(c.out.paused), resumedTogether)]
	for _, k := range some {
		k.paused = false
	}
	c.out.paused = c.out.paused[len(some):]
	more := len(c.out.paused) > 0
	c.mu.Unlock()
	defer c.mu.Lock()
	for _, k := range some {
		k.handle.Resume()
	}
	if clear(some); more {
		runtime.Gosched()
	}
	return true
}

// writeNext writes a batch. The caller holds mu, which is released meanwhile.
func (c *conn) writeNext() {
	b := c.out.next
	c.out.next = nil
	c.mu.Unlock()
	err := b.writeTo(c.socket, c.out.account)
	c.mu.Lock()
	if err != nil {
		c.close(err)
		c.stopOutput()
	}
	c.out.messageBytes -= b.messageBytes
	c.out.replyBytes -= b.replyBytes
	c.out.lastSize = len(b.bytes)
	c.out.account.Add(-b.charged)
	b.recycle()
	c.out.progress.Broadcast()
}

func (b *batch) writeTo(socket net.Conn, account *budget.Account) error {
	from := 0
	for _, s := range b.shared {
		b.vector, from = append(b.vector, b.bytes[from:s.at]), s.at
		for ; len(s.data) > budget.Piece; s.data = s.data[budget.Piece:] {
			if err := b.flush(socket, account, s.data[:budget.Piece]); err != nil {
				return err
			}
		}
		b.vector = append(b.vector, s.data)
	}
	return b.flush(socket, account, b.bytes[from:])
}

// flush writes the vector and one more part.
func (b *batch) flush(socket net.Conn, account *budget.Account, last []byte) error {
	b.vector = append(b.vector, last)
	b.unwritten = b.vector
	_, err := b.unwritten.WriteTo(socket)
	clear(b.vector)
	b.vector = b.vector[:0]
	account.Moved()
	return err
}

func (b *batch) recycle() {
	budget.PutBuffer(b.buf)
	clear(b.shared)
	*b = batch{shared: b.shared[:0], vector: b.vector}
	batches.Put(b)
}

// stopOutput drops what is unwritten, and all that comes later. The caller
// holds mu.
func (c *conn) stopOutput() {
	c.out.stopped, c.out.next, c.out.paused = true, nil, nil
	c.out.progress.Broadcast()
}

// await blocks until ready, which is called with mu held after each write, or
// until the connection closes.
func (c *conn) await(ready func() bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.out.stopped && !ready() {
		c.out.progress.Wait()
	}
	if c.out.stopped {
		return context.Cause(c.ctx)
	}
	return nil
}

// awaitRoom holds the reader back while the client does not read its replies: at
// the limit, and before that while memory is short.
func (c *conn) awaitRoom() error {
	var unread int
	if err := c.await(func() bool { unread = c.out.replyBytes; return unread < maxReplyBytes }); err != nil {
		return err
	} else if unread <= c.window() {
		return nil
	} else if err := c.out.account.Await(c.ctx, unread); err != nil {
		return fmt.Errorf("%d bytes of replies are unread: %w", unread, err)
	}
	return nil
}
