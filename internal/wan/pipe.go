package wan

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/longhaul-mq/longhaul/internal/alarm"
)

const (
	// window bounds the memory of one direction of a connection. It allows
	// 1 GB/s at a round trip of 60 ms.
	window = 32 << 20
	// chunkCost is what a chunk's bookkeeping counts against the window.
	chunkCost = 64
	blockSize = 256 << 10
)

// block is a buffer that consecutive reads fill, so that small reads waste nothing.
type block [blockSize]byte

var blocks = sync.Pool{New: func() any { return new(block) }}

// chunk is a piece of the stream on its way.
type chunk struct {
	data    []byte
	due     time.Time
	release *block // the block that this chunk is the last user of
	end     bool   // the sender closed
}

// pipe is one direction of a connection. One goroutine runs send, another deliver.
type pipe struct {
	path     *path
	room     *semaphore.Weighted
	queued   chan struct{} // signalled when queue has grown
	refused  chan struct{} // closed when the receiver turns out to be gone
	finished chan struct{} // closed when the sender's close has been delivered

	mu    sync.Mutex
	queue []chunk
}

func newPipe(p *path) *pipe {
	return &pipe{
		path:     p,
		room:     semaphore.NewWeighted(window),
		queued:   make(chan struct{}, 1),
		refused:  make(chan struct{}),
		finished: make(chan struct{}),
	}
}

// send puts all that it reads on the path. However reading ends, that travels as a close.
func (p *pipe) send(ctx context.Context, from io.Reader) error {
	clock := alarm.New(ctx)
	defer clock.Close()
	current, used := blocks.Get().(*block), 0
	for {
		n, readErr := from.Read(current[used:])
		read := chunk{data: current[used : used+n], end: readErr != nil}
		if used += n; used == blockSize || read.end {
			read.release = current
		}
		if err := p.push(ctx, clock, read); err != nil || read.end {
			return err
		}
		if read.release != nil {
			current, used = blocks.Get().(*block), 0
		}
	}
}

// push queues rest in as many bursts as the path asks for.
func (p *pipe) push(ctx context.Context, clock *alarm.Alarm, rest chunk) error {
	for {
		sent, err := p.path.depart(ctx, len(rest.data))
		if err != nil {
			return err
		}
		if err := p.room.Acquire(ctx, int64(sent.bytes+chunkCost)); err != nil {
			return err
		}
		last := sent.bytes == len(rest.data)
		burst := chunk{data: rest.data[:sent.bytes], due: sent.arrive}
		if last {
			burst.release, burst.end = rest.release, rest.end
		}
		rest.data = rest.data[sent.bytes:]
		p.mu.Lock()
		p.queue = append(p.queue, burst)
		p.mu.Unlock()
		alarm.Wake(p.queued)
		if err := clock.Sleep(time.Until(sent.resume)); err != nil || last {
			return err
		}
	}
}

// deliver writes each chunk when it is due. Once the receiver is gone it
// discards them, as the far end's kernel would.
func (p *pipe) deliver(ctx context.Context, to *net.TCPConn) error {
	clock := alarm.New(ctx)
	defer clock.Close()
	var (
		taken           []chunk
		vector, writing net.Buffers
		gone            bool
	)
	for await(ctx, p.queued) {
		p.mu.Lock()
		taken, p.queue = p.queue, taken[:0]
		p.mu.Unlock()
		for rest := taken; len(rest) > 0; {
			if err := p.path.arrive(ctx, clock, rest[0].due); err != nil {
				return err
			}
			arrived := rest[:countDue(rest, time.Now())]
			rest = rest[len(arrived):]
			if !gone {
				vector = vector[:0]
				for _, c := range arrived {
					vector = append(vector, c.data)
				}
				writing = vector // WriteTo consumes its receiver.
				n, err := writing.WriteTo(to)
				p.path.delivered.Add(uint64(n))
				if gone = err != nil; gone {
					close(p.refused)
				}
			}
			if p.retire(arrived) {
				_ = to.CloseWrite() // The receiver may be gone already.
				close(p.finished)
				return nil
			}
		}
	}
	return ctx.Err()
}

// countDue counts the leading chunks that are due; the first is known to be.
func countDue(chunks []chunk, now time.Time) int {
	n := 1
	for n < len(chunks) && !chunks[n].due.After(now) {
		n++
	}
	return n
}

// retire frees delivered chunks and reports whether they ended the stream.
func (p *pipe) retire(chunks []chunk) (end bool) {
	cost := 0
	for _, c := range chunks {
		cost += len(c.data) + chunkCost
		if c.release != nil {
			blocks.Put(c.release)
		}
		end = c.end
	}
	clear(chunks)
	p.room.Release(int64(cost))
	return end
}
