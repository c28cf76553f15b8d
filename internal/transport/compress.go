package transport

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

const (
	minPacked = 256 // fewer bytes are not worth trying
	maxPacked = maxBatch
	maxSkips  = 64
	// maxEncoders bounds the memory of each level, which is some MB an encoder.
	maxEncoders = 8

	// A lane looks at its effort each time that it has compressed for effortSpan.
	// It goes up if it waited for the path idleRatio times as long, and down if it
	// waited less than busyRatio times as long.
	effortSpan           = 10 * time.Millisecond
	idleRatio, busyRatio = 20, 5
)

// levels go from fast to thorough. A run is sent compressed if that saves one
// part in so many.
var levels = []struct {
	encoder func() *zstd.Encoder
	part    int
}{
	{fastest, 10},
	{fastest, 100},
	{newEncoder(zstd.SpeedBetterCompression), 100},
}

var fastest = newEncoder(zstd.SpeedFastest)

// newEncoder and decoder ignore errors, which only invalid options cause.
func newEncoder(level zstd.EncoderLevel) func() *zstd.Encoder {
	return sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithWindowSize(maxPacked), zstd.WithEncoderCRC(false),
			zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), maxEncoders)), zstd.WithLowerEncoderMem(true))
		return e
	})
}

var decoder = sync.OnceValue(func() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxMemory(maxBatch), zstd.WithDecodeAllCapLimit(true))
	return d
})

// effort is how hard a lane compresses. Time that the lane would spend waiting
// for a narrow path is better spent on making the data smaller.
type effort struct {
	level          int
	worked, waited time.Duration
}

func (e *effort) adjust() {
	switch {
	case e.waited > idleRatio*max(e.worked, effortSpan):
		e.level = min(e.level+1, len(levels)-1)
	case e.worked < effortSpan:
		return
	case e.waited < busyRatio*e.worked:
		e.level = max(e.level-1, 0)
	}
	e.worked, e.waited = 0, 0
}

// packing is a stream's memory of whether compression pays. Each failure
// doubles the number of turns that go without it.
type packing struct{ skips, backoff atomic.Int32 }

func (p *packing) due() bool {
	if p.skips.Load() > 0 {
		p.skips.Add(-1)
		return false
	}
	return true
}

func (p *packing) record(paid bool) {
	var backoff int32
	if !paid {
		backoff = min(2*p.backoff.Load()+1, maxSkips)
	}
	p.backoff.Store(backoff)
	p.skips.Store(backoff)
}

// run is the part of a batch that one turn of one stream filled. Streams are
// compressed apart, so the size of one's traffic says nothing about another's.
type run struct {
	start, end int
	packing    *packing
}

// pack replaces, in place, each run that shrinks enough with a packed frame.
func (e *effort) pack(batch []byte, runs []run) []byte {
	if len(runs) == 0 {
		return batch
	}
	e.adjust()
	level, began := levels[e.level], time.Now()
	defer func() { e.worked += time.Since(began) }()
	scratch := budget.GetBuffer(len(batch) + len(batch)/256 + 64)
	defer budget.PutBuffer(scratch)
	out, next := batch[:0], 0
	for _, r := range runs {
		plain := batch[r.start:r.end]
		packed := level.encoder().EncodeAll(plain, *scratch)
		paid := len(packed)+maxFrameHeader < len(plain)-len(plain)/level.part
		r.packing.record(paid)
		if paid {
			out = append(out, batch[next:r.start]...)
			out = append(appendFrameHeader(out, framePacked, 0, uint64(len(plain)), len(packed)), packed...)
			next = r.end
		}
	}
	return append(out, batch[next:]...)
}

// unpack returns the frames inside a packed frame, in a pooled buffer.
func unpack(f frame) (*[]byte, error) {
	if f.value > maxPacked {
		return nil, fmt.Errorf("%w: a compressed frame claims %d bytes", errProtocol, f.value)
	}
	buf := budget.GetBuffer(int(f.value) + 64) // the decoder is faster with room to spare
	plain, err := decoder().DecodeAll(f.payload, *buf)
	if err != nil || uint64(len(plain)) != f.value {
		return nil, fmt.Errorf("%w: a compressed frame is damaged", errProtocol)
	}
	*buf = plain
	return buf, nil
}
