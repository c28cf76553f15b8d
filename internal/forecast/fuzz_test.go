package forecast

import (
	"encoding/binary"
	"hash/crc32"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

// The input gets a good checksum.
func FuzzState(f *testing.F) {
	sample := NewTracker(Options{Models: 1})
	for since := time.Duration(0); since < 2*time.Hour; since += 5 * time.Minute {
		shop(sample, since)
	}
	saved, err := sample.MarshalBinary()
	require.NoError(f, err)
	require.Greater(f, len(saved), headSize+crc32.Size)
	fuzztest.Run(f, [][]byte{saved[:len(saved)-crc32.Size]}, func(t *testing.T, saved []byte) {
		tracker := NewTracker(Options{Models: 1})
		if tracker.UnmarshalBinary(binary.LittleEndian.AppendUint32(saved, crc32.ChecksumIEEE(saved))) != nil {
			return
		}
		again, err := tracker.MarshalBinary()
		require.NoError(t, err)
		require.LessOrEqual(t, len(again), len(saved)+crc32.Size)
		require.NoError(t, tracker.UnmarshalBinary(again))
	})
}
