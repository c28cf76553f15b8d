package perf

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
)

func FuzzStamp(f *testing.F) {
	fuzztest.Run(f, []string{stampHead + "0123456789abcdef"}, func(t *testing.T, metadata []byte) {
		if !bytes.Contains(metadata, []byte(stampHead)) {
			require.Equal(t, int64(7e6), sentAt(metadata, 7))
		}
		sentAt(metadata, 7)
		require.Equal(t, int64(255), sentAt(append(metadata, stampHead+"00000000000000ff"...), 7))
	})
}
