package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/longhaul-mq/longhaul/internal/budget"
)

const (
	// IdleBuffer is what a quiet connection holds.
	IdleBuffer = 1 << 10
	// busyBuffer is the most that one read takes, unless a frame is larger. It
	// fits in a core's cache, where the checksum and the copy then find it.
	busyBuffer = 256 << 10
)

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
	// Reserve, if set, is asked before each read, and may wait. frame is the size of
	// the frame that has begun to arrive, or 0. It returns how much of wanted one read
	// may take. The buffer is no larger than the power of two that holds either.
	Reserve func(frame, wanted int) (int, error)

	source     io.Reader
	buf        *[]byte
	start, end int // the bytes that Next has not yet consumed
	lastRead   int
	// pace is how much one read may take, and limit where the last one had to stop.
	pace, limit int
	failed      error // from the stream; reported after the frames before it
	err         error
}

// NewReader returns a Reader whose Limit is MaxFrameSize.
func NewReader(source io.Reader) *Reader { return &Reader{source: source, Limit: MaxFrameSize} }

// Fill waits for one read of the stream. Call it once Next has returned false;
// the frames that Next gave before become invalid. Its error is final: the
// stream's own, io.ErrUnexpectedEOF if that ended inside a frame, or one that
// wraps ErrMalformed or ErrTooLarge.
func (r *Reader) Fill() error {
	if r.err == nil && r.failed == nil {
		if r.err = r.makeRoom(); r.err != nil {
			return r.err
		}
		r.lastRead, r.failed = r.source.Read((*r.buf)[r.end:r.limit])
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
func (r *Reader) makeRoom() (err error) {
	var partial []byte
	if r.buf == nil {
		r.pace = IdleBuffer
	} else if partial = (*r.buf)[r.start:r.end]; r.end == r.limit {
		r.pace = min(8*r.pace, busyBuffer)
	} else if enough := max(IdleBuffer/2, 8*r.lastRead); 4*enough <= r.pace {
		r.pace = budget.BufferSize(max(enough, IdleBuffer))
	}
	frame := 0
	if len(partial) >= 4 {
		frame = max(4+int(min(uint64(binary.BigEndian.Uint32(partial)), uint64(r.Limit))), len(partial)+1)
	}
	if r.Reserve != nil {
		if r.pace, err = r.Reserve(frame, r.pace); err != nil {
			return err
		}
	}
	// A long frame gets all its room once a good part of it has come.
	if r.limit = max(r.pace, frame); len(partial) < busyBuffer/8 {
		r.limit = max(r.pace, min(frame, budget.BufferSize(2*len(partial))))
	}
	old := r.buf
	if old == nil || cap(*old) != budget.BufferSize(r.limit) {
		r.buf = budget.GetBuffer(r.limit)
		*r.buf = (*r.buf)[:cap(*r.buf)]
	}
	if r.start > 0 || r.buf != old {
		r.start, r.end = 0, copy(*r.buf, partial)
	}
	if r.buf != old {
		budget.PutBuffer(old)
	}
	return nil
}
