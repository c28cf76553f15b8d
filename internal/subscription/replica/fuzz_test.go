package replica

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/longhaul-mq/longhaul/internal/fuzztest"
	"github.com/longhaul-mq/longhaul/internal/subscription/ackset"
)

func FuzzDecode(f *testing.F) {
	east := Origin{"east", 7}
	sample := Update{Whole: true, Starts: Starts{east: 3}, Acks: Acks{east: {
		Runs: []ackset.Run{{From: 3, End: 9}, {From: 20, End: 21}}, Parts: []ackset.Part{{At: 10, Unacked: []int64{5}}},
	}}}
	fuzztest.Run(f, [][]byte{sample.Encode()}, func(t *testing.T, message []byte) {
		if u, err := Decode(message); err == nil {
			again, err := Decode(u.Encode())
			require.NoError(t, err)
			require.Equal(t, u, again)
		}
	})
}
