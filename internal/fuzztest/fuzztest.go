// Package fuzztest makes one fuzz target of all the parsers of a package.
package fuzztest

import (
	"runtime/metrics"
	"slices"
	"testing"
)

// A check may allocate this much, and so much more for each byte of its input.
// That is far more than a parser needs, and far less than a false length asks for.
const (
	allowance        = 8 << 20
	allowancePerByte = 4 << 10
)

// Run gives each input to every check. It fails if one panics, or allocates out
// of proportion to the input. A check gets its own copy, with no spare capacity.
func Run[Seed string | []byte](f *testing.F, seeds []Seed, checks ...func(t *testing.T, input []byte)) {
	f.Add([]byte{})
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		for i, check := range checks {
			// The count is of the whole process, and a first call may fill pools,
			// so only an excess that repeats is the parser's.
			for try := 1; ; try++ {
				before := allocated()
				check(t, slices.Clip(slices.Clone(input)))
				if used := allocated() - before; used <= allowance+allowancePerByte*uint64(len(input)) {
					break
				} else if try == 3 {
					t.Fatalf("check %d allocated %d bytes for an input of %d", i+1, used, len(input))
				}
			}
		}
	})
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
