// Package prefetch brings a value into the processor's cache.
//
// With many topics, each message finds its topic's state cold. Code then misses
// the cache once for each line that it uses, one after another, because locks and
// pointers lie between them. Misses that are asked for together overlap.
package prefetch

import "unsafe"

const lineBytes = 64

// Value fetches all that p points at. It needs no lock, as it uses nothing that it reads.
func Value[T any](p *T) { lines(unsafe.Pointer(p), unsafe.Sizeof(*p)) }

// lines returns a sum only so that the compiler keeps the reads.
//
//go:noinline
//go:norace
func lines(p unsafe.Pointer, size uintptr) (sum byte) {
	for at := uintptr(0); at < size; at += lineBytes {
		sum += *(*byte)(unsafe.Add(p, at))
	}
	return sum
}
