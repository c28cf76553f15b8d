package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"sync"
)

const (
	// idleBuffer is what a quiet connection holds.
	idleBuffer = 1 << 10
	// busyBuffer is the most that one read takes, unless a frame is larger. It
	// fits in a core's cache, where the checksum and the copy then find it.
	busyBuffer = 256 << 10
)

// buffers holds spare read buffers, by the logarithm of their size.
var buffers [bits.UintSize]sync.Pool

// Reader cuts a stream into frames, in place:
//
//	for r.Fill() == nil {
//		for r.Next(&frame) { ... }
//		// Every frame of this read is still valid here.
//	}
//
// Its buffer follows the traffic. It grows only once it is full of bytes that
// have arrived, whatever length a frame announces, and shrinks when reads do.
type Reader struct {
	// Limit is the largest frame, not counting its leading length. It may be
	// changed between frames.
	Limit int

	source     io.Reader
	buf        *[]byte
	start, end int // the bytes that Next has not yet consumed
	lastRead   int
	failed     error // from the stream; reported after the frames before it
	err        error
}

// NewReader returns a Reader whose Limit is MaxFrameSize.
func NewReader(source io.Reader) *Reader { return &Reader{source: source, Limit: MaxFrameSize} }

// Fill waits for one read of the stream. Call it once Next has returned false;
// the frames that Next gave before become invalid. Its error is final: the
// stream's own, io.ErrUnexpectedEOF if that ended inside a frame, or one that
// wraps ErrMalformed or ErrTooLarge.
func (r *Reader) Fill() error {
	if r.err == nil && r.failed == nil {
		r.makeRoom()
		r.lastRead, r.failed = r.source.Read((*r.buf)[r.end:])
		r.end += r.lastRead
		if r.lastRead > 0 {
			return nil
		}
	}
	if r.err == nil {
		r.err = r.failed
		if errors.Is(r.err, io.EOF) && r.start < r.end {
			r.err = io.ErrUnexpectedEOF
		}
	}
	return r.err
}

// Size is the memory that the Reader holds, once it has been filled.
func (r *Reader) Size() int { return len(*r.buf) }

// Next sets f to the next frame that has fully arrived, and reports whether
// there was one. A bad frame makes it return false, and Fill an error.
func (r *Reader) Next(f *Frame) bool {
	if r.end-r.start < 4 || r.err != nil {
		return false
	}
	b := (*r.buf)[r.start:r.end]
	size := binary.BigEndian.Uint32(b)
	if uint64(size) > uint64(r.Limit) {
		r.err = fmt.Errorf("%w: it announces %d bytes (it starts with %q); the limit is %d", ErrTooLarge, size, b[:4], r.Limit)
		return false
	}
	total := 4 + int(size)
	if total > len(b) {
		return false
	}
	r.start += total
	r.err = f.parse(b[4:total:total])
	return r.err == nil
}

// makeRoom moves a partial frame to the front of a buffer of the right size.
func (r *Reader) makeRoom() {
	if r.buf == nil {
		r.buf = takeBuffer(idleBuffer)
		return
	}
	old := r.buf
	size, partial := len(*old), (*old)[r.start:r.end]
	if r.end == size && size < busyBuffer {
		r.buf = takeBuffer(min(8*size, busyBuffer))
	} else if len(partial) == size {
		r.buf = takeBuffer(2 * size)
	} else if enough := max(idleBuffer/2, 8*r.lastRead, 2*len(partial)); 4*enough <= size && r.end < size {
		r.buf = takeBuffer(max(enough, idleBuffer))
	}
	if r.start > 0 || r.buf != old {
		r.start, r.end = 0, copy(*r.buf, partial)
	}
	if r.buf != old {
		buffers[bits.Len(uint(size-1))].Put(old)
	}
}

// takeBuffer returns a buffer whose size is the power of two at or above size.
func takeBuffer(size int) *[]byte {
	class := bits.Len(uint(size - 1))
	if buf, ok := buffers[class].Get().(*[]byte); ok {
		return buf
	}
	buf := make([]byte, 1<<class)
	return &buf
}
