package pulsar

import (
	"context"
	"net"
	"runtime"
	"sync"

	"github.com/longhaul-mq/longhaul/internal/pulsar/wire"
	"github.com/longhaul-mq/longhaul/internal/pulsar/wire/pb"
)

const (
	// maxMessageBytes of unwritten messages pause a connection's consumers.
	maxMessageBytes = 1 << 20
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
)

// output is what waits to be written to a connection. Its mutex guards it.
type output struct {
	// next collects frames while the writer is busy with earlier ones.
	next    *batch
	writing bool
	stopped bool
	// The unwritten bytes, in next and in the writer's hands.
	messageBytes, replyBytes int
	// paused are the consumers that were told that there is no room.
	paused []*consumer
	// progress is signalled after each write, and when the output stops.
	progress sync.Cond
}

// batch is the frames of one write. An idle connection holds none.
type batch struct {
	bytes []byte
	// shared are entries that belong in bytes and were not copied there.
	shared                   []sharedEntry
	messageBytes, replyBytes int
	// vector is scratch space for writing, and unwritten what is left of it.
	vector, unwritten net.Buffers
}

type sharedEntry struct {
	at   int
	data []byte
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// batch returns where to append frames, and sees to it that they get written.
// The caller holds mu.
func (c *conn) batch() *batch {
	if c.out.next == nil {
		c.out.next = batches.Get().(*batch)
		if !c.out.writing {
			c.out.writing = true
			go c.write()
		}
	}
	return c.out.next
}

// queue appends frames other than messages. The caller holds mu.
func (c *conn) queue(appendFrames func([]byte) []byte) {
	if c.out.stopped {
		return
	}
	b := c.batch()
	before := len(b.bytes)
	b.bytes = appendFrames(b.bytes)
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

// queueMessage appends a MESSAGE frame. The caller holds mu.
func (c *conn) queueMessage(message *wire.Message, data []byte) {
	if c.out.stopped {
		return
	}
	b := c.batch()
	before := len(b.bytes)
	b.bytes = message.Append(b.bytes, len(data))
	if len(b.bytes)-before+len(data) > c.maxFrame() {
		// Clients hang up on such a frame. Without the ack set it fits, and
		// they merely see the batch's acked messages again.
		message.AckSet = nil
		b.bytes = message.Append(b.bytes[:before], len(data))
	}
	size := len(b.bytes) - before + len(data)
	if len(data) < shareFrom {
		b.bytes = append(b.bytes, data...)
	} else {
		b.shared = append(b.shared, sharedEntry{len(b.bytes), data})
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
	if len(c.out.paused) == 0 || c.out.messageBytes >= maxMessageBytes {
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
	err := b.writeTo(c.socket)
	c.mu.Lock()
	if err != nil {
		c.close(err)
		c.stopOutput()
	}
	c.out.messageBytes -= b.messageBytes
	c.out.replyBytes -= b.replyBytes
	b.recycle()
	c.out.progress.Broadcast()
}

func (b *batch) writeTo(socket net.Conn) error {
	from := 0
	for _, s := range b.shared {
		b.vector = append(b.vector, b.bytes[from:s.at], s.data)
		from = s.at
	}
	b.vector = append(b.vector, b.bytes[from:])
	b.unwritten = b.vector
	_, err := b.unwritten.WriteTo(socket)
	return err
}

func (b *batch) recycle() {
	clear(b.shared)
	clear(b.vector)
	*b = batch{bytes: b.bytes[:0], shared: b.shared[:0], vector: b.vector[:0]}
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

// awaitRoom holds the reader back while the client does not read its replies.
func (c *conn) awaitRoom() error {
	return c.await(func() bool { return c.out.replyBytes < maxReplyBytes })
}
