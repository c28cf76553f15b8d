package budget

import (
	"math/bits"
	"sync"
)

// Buffers are pooled by powers of two, from 64 bytes to 8 MiB.
const minBufferBits, maxBufferBits = 6, 23

var buffers [maxBufferBits + 1]sync.Pool

// BufferSize is the capacity of a buffer with room for size bytes.
func BufferSize(size int) int {
	if size > 1<<maxBufferBits {
		return size
	}
	return 1 << max(minBufferBits, bits.Len(uint(max(size, 1)-1)))
}

// GetBuffer returns an empty buffer with room for size bytes.
func GetBuffer(size int) *[]byte {
	if size = BufferSize(size); size <= 1<<maxBufferBits {
		if buf, ok := buffers[bits.Len(uint(size-1))].Get().(*[]byte); ok {
			return buf
		}
	}
	buf := make([]byte, 0, size)
	return &buf
}

// PutBuffer keeps a buffer for reuse. It may be nil, or have been grown by append.
func PutBuffer(buf *[]byte) {
	if buf != nil && cap(*buf) <= 1<<maxBufferBits && cap(*buf) == BufferSize(cap(*buf)) {
		*buf = (*buf)[:0]
		buffers[bits.Len(uint(cap(*buf)-1))].Put(buf)
	}
}

// Grow returns a buffer with the bytes of buf, which may be nil, and room for n more.
func Grow(buf *[]byte, n int) *[]byte {
	if buf == nil {
		return GetBuffer(n)
	} else if cap(*buf)-len(*buf) >= n {
		return buf
	}
	size := len(*buf) + n
	if size > 1<<maxBufferBits {
		size += len(*buf) / 4
	}
	grown := GetBuffer(size)
	*grown = append(*grown, *buf...)
	PutBuffer(buf)
	return grown
}
