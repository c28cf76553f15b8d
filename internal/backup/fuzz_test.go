package backup

import (
	"crypto/sha256"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/meta"
)

// The input gets a good checksum.
func FuzzFile(f *testing.F) {
	sample, err := (&File{Cluster: "east", Metadata: meta.Snapshot{Entries: []meta.Entry{{Key: "k", Value: []byte("v")}}}}).Encode()
	require.NoError(f, err)
	fuzztest.Run(f, [][]byte{sample[:len(sample)-sha256.Size]}, func(t *testing.T, data []byte) {
		sum := sha256.Sum256(data)
		file, err := Decode(append(data, sum[:]...))
		if err != nil {
			return
		}
		if data, err = file.Encode(); err != nil {
			return // JSON reads times that it will not write.
		}
		again, err := Decode(data)
		require.NoError(t, err)
		require.Equal(t, file.Metadata.Entries, again.Metadata.Entries)
	})
}
